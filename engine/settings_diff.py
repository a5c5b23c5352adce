"""The settings diff: what a history has told the model, and what it still lacks.

These are all the rules. Baselines, dialects, sessions and adapters all follow them.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from turncontext.fragments.base import Item, Role, group_into_messages
from turncontext.fragments.catalog import send_order
from turncontext.fragments.wording import Wording
from turncontext.statements import Statement, is_withdrawal, withdrawal

ChangeKind = Literal["added", "changed", "restated", "withdrawn"]


class Told(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The last thing said of a section. `value` is the setting behind `text`, where known."""

    status: Literal["stated", "withdrawn", "unknown"]
    role: Role
    text: str | None = None
    value: Any = None
    in_either_role: bool = False  # an extra section, where both roles travel as user text


class Update(NamedTuple):
    section: str
    role: Role
    kind: ChangeKind
    statement: Statement | None

    def text(self, wording: Wording) -> str:
        if self.statement is None:
            return withdrawal(self.section, wording)
        return self.statement.text if self.kind == "added" else self.statement.replacing


def updates_needed(told: Mapping[str, Told], wanted: Mapping[str, Statement]) -> list[Update]:
    """What must be said to make `wanted` true (P1) and nothing more (P2), in order (P4)."""
    updates = []
    for section, statement in wanted.items():
        last = told.get(section)
        if last is None:
            if not statement.implied:
                updates.append(Update(section, statement.role, "added", statement))
        elif not is_current(last, statement):
            kind: ChangeKind = "restated" if last.status == "unknown" else "changed"
            updates.append(Update(section, statement.role, kind, statement))
    for section, last in told.items():
        successor = wanted.get(section)
        if last.status != "withdrawn" and (successor is None or outranks(last, successor.role)):
            updates.append(Update(section, last.role, "withdrawn", None))
    return sorted(updates, key=lambda update: send_order(update.section, update.role))


def is_current(last: Told, statement: Statement) -> bool:
    return (last.in_either_role or last.role == statement.role) and statement.is_told_by(last.text)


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
    return {
        section: Told("unknown", "user" if last.in_either_role else last.role)
        for section, last in told.items()
    }


def after_block(last: Told | None, section: str, heard: Told) -> Told:
    """What has been told of a section once a whole block follows, whose text is in `heard`."""
    if heard.text is not None and is_withdrawal(section, heard.text):
        return msgspec.structs.replace(heard, status="withdrawn", text=None)
    return heard


def outranks(last: Told, role: Role) -> bool:
    """User text cannot displace a developer statement with the same id (P6)."""
    is_developers = last.role == "developer" and not last.in_either_role
    return is_developers and role == "user" and last.status != "withdrawn"
