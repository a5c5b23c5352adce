"""The settings diff: what a history has told the model, and what it still lacks.

These are all the rules. Baselines, dialects, sessions and adapters all follow them.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from turncontext.fragments.base import Item, Role, group_into_messages
from turncontext.fragments.catalog import SECTIONS, send_order
from turncontext.fragments.wording import Wording
from turncontext.rules.beliefs import Belief, fold_belief, has_role, is_current, outranks
from turncontext.rules.statements import Statement, Statements, render_withdrawal

ChangeKind = Literal["added", "changed", "restated", "withdrawn"]

# The amendments since a whole statement may take this many times its length. Past that, a fresh
# statement costs little beside them, and spares the model a long fold.
_MOST_AMENDED = 4


class Update(NamedTuple):
    section: str
    role: Role
    kind: ChangeKind
    statement: Statement | None
    amendment: str | None = None  # sent in place of the statement

    def text(self, wording: Wording) -> str:
        if self.statement is None:
            return render_withdrawal(self.section, wording)
        if self.amendment is not None:
            return self.amendment
        return self.statement.text if self.kind == "added" else self.statement.replacing


def find_updates(told: Mapping[str, Belief], wanted: Statements) -> list[Update]:
    """What must be said to make `wanted` true (P1) and nothing more (P2), in order (P4)."""
    updates = []
    told = _presumed(wanted) | {section: fold_belief(last) for section, last in told.items()}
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


def render_updates(updates: Iterable[Update], wording: Wording) -> list[Item]:
    return group_into_messages(
        (update.role, update.text(wording), bool(update.statement and update.statement.own_message))
        for update in updates
    )


def _amendment(last: Belief, statement: Statement) -> str | None:
    if last.text is None or not has_role(last, statement.role):
        return None
    block, whole = statement.write_amendment(last.text), len(statement.text)
    if block is None or len(block) >= whole or last.amended + len(block) > _MOST_AMENDED * whole:
        return None
    return block


def _presumed(wanted: Statements) -> dict[str, Belief]:
    """A history may speak of the sections of `always_state` in words that we cannot read."""
    presumed = {}
    for section in wanted.options.always_state:
        known = wanted.get(section) or SECTIONS.get(section)
        presumed[section] = Belief("unknown", known.role if known else "developer")
    return presumed
