"""The settings diff: what a history has told the model, and what it still lacks.

These are all the rules. Baselines, dialects, sessions and adapters all follow them.
"""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import replace
from pyrsistent import PVector, pvector

from turncontext.fragments.base import Role
from turncontext.rules.amendments import fold, is_amendment
from turncontext.rules.statements import Statement, is_withdrawal

# The amendments since a whole statement may take this many times its length. Past that, a fresh
# statement costs little beside them, and spares the model a long fold.
_NO_AMENDMENTS: PVector[str] = pvector()


class Belief(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The last thing said of a section. `value` is the setting behind `text`, where known."""

    status: Literal["stated", "withdrawn", "unknown"]
    role: Role
    text: str | None = None
    value: Any = None
    in_either_role: bool = False  # an extra section, where both roles travel as user text
    amended: int = 0  # the length of the amendments since the last whole statement
    # Those yet to be applied to `text`. Most are overtaken by a whole statement first,
    # and folding each as it is read would cost the length of the section every time.
    amendments: PVector[str] = _NO_AMENDMENTS


def fold_belief(last: Belief) -> Belief:
    """What the model believes: its last whole statement, with the amendments after it applied."""
    if not last.amendments or last.text is None:
        return last
    text = fold(last.text, last.amendments)
    return _unknown(last) if text is None else replace(last, text=text, amendments=_NO_AMENDMENTS)


def is_current(last: Belief, statement: Statement) -> bool:
    return has_role(last, statement.role) and statement.is_told_by(fold_belief(last).text)


def apply_compaction(told: Mapping[str, Belief]) -> dict[str, Belief]:
    """What was in force becomes unknown, since the summary may still speak of it."""
    return doubt_all(
        {section: last for section, last in told.items() if last.status != "withdrawn"}
    )


def doubt_all(told: Mapping[str, Belief]) -> dict[str, Belief]:
    """Everything becomes unknown. A lost withdrawal would leave its statement standing."""
    return {section: _unknown(last) for section, last in told.items()}


def apply_block(last: Belief | None, section: str, heard: Belief) -> Belief:
    """What has been told of a section once a whole block follows, whose text is in `heard`."""
    text = heard.text or ""
    if is_withdrawal(section, text):
        return replace(heard, status="withdrawn", text=None)
    if not is_amendment(text):
        return heard
    if (
        last is None
        or last.text is None
        or not (heard.in_either_role or has_role(last, heard.role))
    ):
        return _unknown(heard)
    amended, amendments = last.amended + len(text), last.amendments.append(text)
    return replace(heard, text=last.text, amended=amended, amendments=amendments)


def outranks(last: Belief, role: Role) -> bool:
    """User text cannot displace a developer statement with the same id (P6)."""
    is_developers = last.role == "developer" and not last.in_either_role
    return is_developers and role == "user" and last.status != "withdrawn"


def has_role(last: Belief, role: Role) -> bool:
    return last.in_either_role or last.role == role


def _unknown(last: Belief) -> Belief:
    return Belief("unknown", "user" if last.in_either_role else last.role)
