"""Compares what the model believes with what it should, and returns the updates that are missing.

For each section:

    the model believes     the context has      the update is
    nothing                a statement          "added", unless the statement goes without saying
    the same statement     a statement          none (P2)
    something else         a statement          "changed", as an amendment where that is shorter
    "unknown"              a statement          "restated"
    anything in force      no statement         "withdrawn"

Once the updates are sent, every belief is true (P1). They come in one fixed order (P4).
"""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from turncontext.fragments.base import Item, Role, group_into_messages
from turncontext.fragments.catalog import SECTIONS, rank_for_sending
from turncontext.fragments.wording import Wording
from turncontext.rules.beliefs import Belief, fold_belief, has_role, is_current, outranks
from turncontext.rules.statements import (
    Statement,
    Statements,
    render_move,
    render_tools_change,
    render_withdrawal,
)

ChangeKind = Literal["added", "changed", "restated", "withdrawn"]

# The amendments since a whole statement may add up to this many times its length. Past that, a
# fresh statement costs little beside them, and spares the model from applying them all.
_MAX_AMENDED_RATIO = 4


class Update(NamedTuple):
    """One thing that the model has to be told of a section."""

    section: str
    role: Role
    kind: ChangeKind
    statement: Statement | None  # None for a withdrawal.
    amendment: str | None = None  # If there is one, it is sent in place of the statement.
    moves: bool = False  # Whether a withdrawal makes way for a statement in the user's role.
    told_tools: tuple[str, ...] = ()  # The tools that the model may know from this section.
    removed_tools: tuple[str, ...] = ()  # Those of them that no section has.

    def render(self, wording: Wording) -> str:
        """Return the block that the model reads."""
        if self.told_tools:
            names = self.statement.tool_names if self.statement else ()
            added = sorted(set(names).difference(self.told_tools))
            return render_tools_change(
                self.section, self.statement, added, self.removed_tools, wording
            )
        if self.moves:
            return render_move(self.section, wording)
        if self.statement is None:
            return render_withdrawal(self.section, wording)
        if self.amendment is not None:
            return self.amendment
        if self.kind == "added":
            return self.statement.text
        return self.statement.replacing


def find_missing_items(
    beliefs: Mapping[str, Belief], wanted: Statements, wording: Wording
) -> list[Item]:
    """Return the messages that make the model believe `wanted`, as Responses items."""
    return render_updates(find_updates(beliefs, wanted), wording)


def find_updates(beliefs: Mapping[str, Belief], wanted: Statements) -> list[Update]:
    """Return the updates that make the model believe `wanted`, in the order of sending."""
    folded = {section: fold_belief(belief) for section, belief in beliefs.items()}
    beliefs = _presume_unknown(wanted) | folded
    updates = []
    for section, statement in wanted.items():
        belief = beliefs.get(section)
        if belief is None:
            if not statement.implied:
                updates.append(Update(section, statement.role, "added", statement))
        elif not is_current(belief, statement):
            kind: ChangeKind = "restated" if belief.status == "unknown" else "changed"
            amendment = _choose_amendment(belief, statement)
            updates.append(Update(section, statement.role, kind, statement, amendment))
    for section, belief in beliefs.items():
        if _needs_withdrawal(belief, wanted.get(section)):
            updates.append(Update(section, belief.role, "withdrawn", None, moves=section in wanted))
    updates = [_name_tools(update, beliefs.get(update.section), wanted) for update in updates]
    # The sort is stable, so a section's withdrawal stays before what takes its place.
    updates.sort(key=lambda update: update.statement is not None)
    return sorted(updates, key=lambda update: rank_for_sending(update.section, update.role))


def render_updates(updates: Iterable[Update], wording: Wording) -> list[Item]:
    """Return `updates` as Responses items. Neighbours with the same role share a message."""
    pieces = []
    for update in updates:
        own_message = update.statement is not None and update.statement.own_message
        pieces.append((update.role, update.render(wording), own_message))
    return group_into_messages(pieces)


def _presume_unknown(wanted: Statements) -> dict[str, Belief]:
    """A history may speak of the sections in `always_state` in words that we cannot read."""
    presumed = {}
    for section in wanted.options.always_state:
        known = wanted.get(section) or SECTIONS.get(section)
        presumed[section] = Belief("unknown", known.role if known else "developer")
    return presumed


def _needs_withdrawal(belief: Belief, successor: Statement | None) -> bool:
    """A section that moves to the user's role is withdrawn first, or the old text would win.

    So is a section of tools whose id goes to a section of another kind.
    """
    if belief.status == "withdrawn":
        return False
    if successor is None or outranks(belief, successor.role):
        return True
    return bool(belief.tools) and not successor.tool_names


def _name_tools(update: Update, belief: Belief | None, wanted: Statements) -> Update:
    """Return `update` with the tools that it replaces, if it restates or withdraws any."""
    if belief is None or not belief.tools:
        return update
    if update.statement is not None and not update.statement.tool_names:
        return update
    offered = {name for statement in wanted.values() for name in statement.tool_names}
    removed = tuple(name for name in belief.tools if name not in offered)
    return update._replace(told_tools=belief.tools, removed_tools=removed)


def _choose_amendment(belief: Belief, statement: Statement) -> str | None:
    """Return an amendment from `belief` to `statement`, or None if a whole statement is better."""
    if belief.text is None or belief.may_be_quoted or not has_role(belief, statement.role):
        return None
    amendment = statement.write_amendment(belief.text)
    if amendment is None or len(amendment) >= len(statement.text):
        return None
    if belief.amended + len(amendment) > _MAX_AMENDED_RATIO * len(statement.text):
        return None
    return amendment
