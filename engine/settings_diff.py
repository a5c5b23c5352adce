"""The settings diff: what a history has told the model, and what it still lacks.

These are all the rules. Baselines, dialects, sessions and adapters all follow them.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace
from pyrsistent import PVector, pvector

from turncontext.fragments.amendments import fold, is_amendment
from turncontext.fragments.base import Item, Role, group_into_messages
from turncontext.fragments.catalog import SECTIONS, send_order
from turncontext.fragments.wording import Wording
from turncontext.statements import Statement, Statements, is_withdrawal, withdrawal

ChangeKind = Literal["added", "changed", "restated", "withdrawn"]

# The amendments since a whole statement may take this many times its length. Past that, a fresh
# statement costs little beside them, and spares the model a long fold.
_MOST_AMENDED = 4
_NO_AMENDMENTS: PVector[str] = pvector()


class Told(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The last thing said of a section. `value` is the setting behind `text`, where known."""

    status: Literal["stated", "withdrawn", "unknown"]
    role: Role
    text: str | None = None
    value: Any = None
    in_either_role: bool = False  # an extra section, where both roles travel as user text
    amended: int = 0  # the length of the amendments since the last whole statement
    # Those that `folded` has yet to apply to `text`. Most are overtaken by a whole statement first,
    # and folding each as it is read would cost the length of the section every time.
    amendments: PVector[str] = _NO_AMENDMENTS


class Update(NamedTuple):
    section: str
    role: Role
    kind: ChangeKind
    statement: Statement | None
    amendment: str | None = None  # sent in place of the statement

    def text(self, wording: Wording) -> str:
        if self.statement is None:
            return withdrawal(self.section, wording)
        if self.amendment is not None:
            return self.amendment
        return self.statement.text if self.kind == "added" else self.statement.replacing


def updates_needed(told: Mapping[str, Told], wanted: Statements) -> list[Update]:
    """What must be said to make `wanted` true (P1) and nothing more (P2), in order (P4)."""
    updates = []
    told = _presumed(wanted) | {section: folded(last) for section, last in told.items()}
    for section, statement in wanted.items():
        last = told.get(section)
        if last is None:
            if not statement.implied:
                updates.append(Update(section, statement.role, "added", statement))
        elif not is_current(last, statement):
            kind: ChangeKind = "restated" if last.status == "unknown" else "changed"
            updates.append(
                Update(section, statement.role, kind, statement, _amendment(last, statement))
            )
    for section, last in told.items():
        successor = wanted.get(section)
        if last.status != "withdrawn" and (successor is None or outranks(last, successor.role)):
            updates.append(Update(section, last.role, "withdrawn", None))
    return sorted(updates, key=lambda update: send_order(update.section, update.role))


def folded(last: Told) -> Told:
    """What the model believes: its last whole statement, with the amendments after it applied."""
    if not last.amendments or last.text is None:
        return last
    text = fold(last.text, last.amendments)
    return _unknown(last) if text is None else replace(last, text=text, amendments=_NO_AMENDMENTS)


def is_current(last: Told, statement: Statement) -> bool:
    return _has_role(last, statement.role) and statement.is_told_by(folded(last).text)


def messages_for(updates: Iterable[Update], wording: Wording) -> list[Item]:
    return group_into_messages(
        (update.role, update.text(wording), bool(update.statement and update.statement.own_message))
        for update in updates
    )


def after_compaction(told: Mapping[str, Told]) -> dict[str, Told]:
    """What was in force becomes unknown, since the summary may still speak of it."""
    return in_doubt({section: last for section, last in told.items() if last.status != "withdrawn"})


def in_doubt(told: Mapping[str, Told]) -> dict[str, Told]:
    """Everything becomes unknown. A lost withdrawal would leave its statement standing."""
    return {section: _unknown(last) for section, last in told.items()}


def after_block(last: Told | None, section: str, heard: Told) -> Told:
    """What has been told of a section once a whole block follows, whose text is in `heard`."""
    text = heard.text or ""
    if is_withdrawal(section, text):
        return replace(heard, status="withdrawn", text=None)
    if not is_amendment(text):
        return heard
    if (
        last is None
        or last.text is None
        or not (heard.in_either_role or _has_role(last, heard.role))
    ):
        return _unknown(heard)
    amended, amendments = last.amended + len(text), last.amendments.append(text)
    return replace(heard, text=last.text, amended=amended, amendments=amendments)


def outranks(last: Told, role: Role) -> bool:
    """User text cannot displace a developer statement with the same id (P6)."""
    is_developers = last.role == "developer" and not last.in_either_role
    return is_developers and role == "user" and last.status != "withdrawn"


def _amendment(last: Told, statement: Statement) -> str | None:
    if last.text is None or not _has_role(last, statement.role):
        return None
    block, whole = statement.amending(last.text), len(statement.text)
    if block is None or len(block) >= whole or last.amended + len(block) > _MOST_AMENDED * whole:
        return None
    return block


def _presumed(wanted: Statements) -> dict[str, Told]:
    """A history may speak of the sections of `always_state` in words that we cannot read."""
    presumed = {}
    for section in wanted.options.always_state:
        known = wanted.get(section) or SECTIONS.get(section)
        presumed[section] = Told("unknown", known.role if known else "developer")
    return presumed


def _has_role(last: Told, role: Role) -> bool:
    return last.in_either_role or last.role == role


def _unknown(last: Told) -> Told:
    return Told("unknown", "user" if last.in_either_role else last.role)
