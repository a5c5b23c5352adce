"""What the model believes of one section, and how each thing that it is told changes that.

A section that was never mentioned has no belief. Otherwise:

    the model reads              and its belief becomes
    a whole statement            "stated", with that text
    an amendment                 "stated", with the amendment applied; "unknown" if it does not fit
    a withdrawal                 "withdrawn"
    a compaction's summary       "unknown", unless the section was withdrawn, which is forgotten

"unknown" means that the model may believe anything, so the next update states or withdraws the
section in full.
"""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import replace
from pyrsistent import PVector, pvector

from turncontext.fragments.base import Role
from turncontext.fragments.tool_blocks import read_names
from turncontext.rules.amendments import fold, is_amendment
from turncontext.rules.statements import Statement, is_withdrawal

_NO_AMENDMENTS: PVector[str] = pvector()


class Belief(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What the model was last told of a section. Baselines store it, so its fields are a format.

    Attributes:
        status: See the table above.
        role: The authority with which it was told.
        text: The last whole statement. None unless the status is "stated".
        value: The setting behind `text`. None if only the text is known.
        in_either_role: Whether `role` is a guess. An extra section has one marker for both roles,
            so its role does not show where both travel as user text.
        may_be_quoted: Whether the user may have written `text`. No amendment is then built on it,
            since the model may not have taken it for a statement.
        amended: The total length of the amendments since the last whole statement.
        amendments: Those that `fold_belief` has yet to apply to `text`. They wait because applying
            one costs the length of the section, and a later whole statement often spares that.
        tools: The names of the tools that a `Tools` section may have offered. They outlast doubt,
            so that the next update can say which have gone.
    """

    status: Literal["stated", "withdrawn", "unknown"]
    role: Role
    text: str | None = None
    value: Any = None
    in_either_role: bool = False
    amended: int = 0
    amendments: PVector[str] = _NO_AMENDMENTS
    may_be_quoted: bool = False
    tools: tuple[str, ...] = ()


def apply_block(last: Belief | None, section: str, heard: Belief) -> Belief:
    """Return the belief after the model has read one whole block.

    Args:
        last: The belief before it, if there was one.
        heard: The block's text and role, as a "stated" belief.
    """
    text = heard.text or ""
    if is_withdrawal(section, text):
        return replace(heard, status="withdrawn", text=None, tools=())
    if not is_amendment(text):
        names = read_names(text)
        return heard if names == heard.tools else replace(heard, tools=names)
    if last is None or last.text is None:
        return doubt(heard)  # There is nothing to amend.
    if not heard.in_either_role and not has_role(last, heard.role):
        return doubt(heard)
    return replace(
        heard,
        text=last.text,
        may_be_quoted=last.may_be_quoted or heard.may_be_quoted,
        amended=last.amended + len(text),
        amendments=last.amendments.append(text),
    )


def apply_compaction(beliefs: Mapping[str, Belief]) -> dict[str, Belief]:
    """Return the beliefs after a compaction, whose summary may speak of what was in force."""
    return {
        section: doubt(belief)
        for section, belief in beliefs.items()
        if belief.status != "withdrawn"
    }


def doubt_all(beliefs: Mapping[str, Belief]) -> dict[str, Belief]:
    """Return the beliefs after messages were lost, and nobody knows which.

    Withdrawn sections are in doubt too: a lost withdrawal leaves the statement before it standing.
    """
    return {section: doubt(belief) for section, belief in beliefs.items()}


def doubt(belief: Belief) -> Belief:
    """Return `belief` as "unknown". A guessed role becomes "user", which any statement replaces."""
    return Belief("unknown", "user" if belief.in_either_role else belief.role, tools=belief.tools)


def fold_belief(belief: Belief) -> Belief:
    """Return `belief` with its amendments applied to its text, or "unknown" if they do not fit."""
    if not belief.amendments or belief.text is None:
        return belief
    text = fold(belief.text, belief.amendments)
    if text is None:
        return doubt(belief)
    return replace(belief, text=text, amendments=_NO_AMENDMENTS)


def is_current(belief: Belief, statement: Statement) -> bool:
    """Return whether the model already believes `statement`, with the right authority."""
    return has_role(belief, statement.role) and statement.is_told_by(fold_belief(belief).text)


def has_role(belief: Belief, role: Role) -> bool:
    """Return whether the section was told in `role`, or may have been."""
    return belief.in_either_role or belief.role == role


def outranks(belief: Belief, role: Role) -> bool:
    """Return whether text in `role` is too weak to replace `belief`.

    User text cannot replace a developer's section that is still in force (P6).
    """
    is_developers = belief.role == "developer" and not belief.in_either_role
    return is_developers and role == "user" and belief.status != "withdrawn"
