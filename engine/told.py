"""What a history has told the model, and the table that says what it still lacks.

These are all the rules. `TurnContextItem` and `Session` both follow them.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from turncontext.fragments.base import Item, Role, group_into_messages
from turncontext.fragments.catalog import send_order
from turncontext.fragments.recognition import section_of
from turncontext.fragments.wording import Wording
from turncontext.items import COMPACTION_TYPES, as_dict, require_items
from turncontext.statements import Statement, is_withdrawal, withdrawal

ChangeKind = Literal["added", "changed", "restated", "withdrawn"]


class Told(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The last thing said of a section. `value` is the setting behind `text`, where known."""

    status: Literal["stated", "withdrawn", "unknown"]
    role: Role
    text: str | None = None
    value: Any = None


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
    # A dict is several times quicker to look up than a PMap.
    known = told if type(told) is dict else dict(told.items())
    for section, statement in wanted.items():
        last = known.get(section)
        if last is None:
            if not statement.implied:
                updates.append(Update(section, statement.role, "added", statement))
        elif not is_current(last, statement):
            kind: ChangeKind = "restated" if last.status == "unknown" else "changed"
            updates.append(Update(section, statement.role, kind, statement))
    for section, last in known.items():
        successor = wanted.get(section)
        if last.status != "withdrawn" and (successor is None or _outranks(last, successor.role)):
            updates.append(Update(section, last.role, "withdrawn", None))
    return sorted(updates, key=lambda update: send_order(update.section, update.role))


def is_current(last: Told, statement: Statement) -> bool:
    return last.role == statement.role and statement.is_told_by(last.text)


def messages_for(updates: Iterable[Update], wording: Wording) -> list[Item]:
    return group_into_messages(
        (update.role, update.text(wording), bool(update.statement and update.statement.own_message))
        for update in updates
    )


def after_compaction(told: Mapping[str, Told]) -> dict[str, Told]:
    """What was in force becomes unknown, since the summary may still speak of it."""
    return {
        section: Told("unknown", last.role)
        for section, last in told.items()
        if last.status != "withdrawn"
    }


def in_doubt(told: Mapping[str, Told]) -> dict[str, Told]:
    """Everything becomes unknown. A lost withdrawal would leave its statement standing."""
    return {section: Told("unknown", last.role) for section, last in told.items()}


def after_reading(told: Mapping[str, Told], items: Iterable[object]) -> dict[str, Told]:
    """What has been told once `items` follow.

    This runs over a whole history before each request, so the loop avoids calls.
    """
    known = dict(told.items())
    for item in require_items(items):
        if type(item) is not dict:
            if getattr(item, "role", None) == "assistant":
                continue
            item = as_dict(item)
        role = item.get("role")
        if role != "user" and role != "developer":
            if role is None and item.get("type") in COMPACTION_TYPES:
                known = after_compaction(known)
            continue
        content = item.get("content")
        if isinstance(content, str):
            if content.lstrip()[:1] in "<#":
                _read_part(known, role, content)
        elif isinstance(content, (list, tuple)):
            for part in content:
                if type(part) is not dict:
                    part = as_dict(part)
                text = part.get("text")
                if (
                    isinstance(text, str)
                    and text.lstrip()[:1] in "<#"
                    and part.get("type") == "input_text"
                ):
                    _read_part(known, role, text)
    return known


def _read_part(known: dict[str, Told], role: Role, text: str) -> None:
    found = section_of(role, text)
    if found is None:
        return
    last = known.get(found.section)
    if last is not None and _outranks(last, role):
        return
    text = text.strip()
    if not found.whole:
        known[found.section] = Told("unknown", role)
    elif is_withdrawal(found.section, text):
        known[found.section] = Told("withdrawn", role)
    else:
        known[found.section] = Told("stated", role, text)


def _outranks(last: Told, role: Role) -> bool:
    """User text cannot displace a developer statement with the same id (P6)."""
    return last.role == "developer" and role == "user" and last.status != "withdrawn"
