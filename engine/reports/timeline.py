"""What `timeline` returns: turns, the changes of settings in them, and the events between."""

from typing import Any, Literal

import msgspec

from turncontext.changes import FieldChange
from turncontext.reports.findings import Finding


class SettingChange(msgspec.Struct, frozen=True):
    section: str
    kind: Literal["added", "changed", "withdrawn"]
    line: int
    fields: tuple[FieldChange, ...]


class Said(msgspec.Struct, frozen=True):
    """A statement in a request, and the line that holds it."""

    section: str
    line: int
    text: str
    in_parent: bool = False


class TimelineTurn(msgspec.Struct):
    number: int
    turn_id: str | None
    line: int
    changes: list[SettingChange] = []
    tokens: int = 0  # an estimate of the first request
    statements: tuple[Said, ...] = ()  # those in force at the first request
    rolled_back: bool = False
    inherited: bool = False  # copied from the thread that this one was forked from


class Mark(msgspec.Struct):
    """Something that happened during or after `turn`, which is 0 before the first."""

    kind: Literal["compaction", "rollback", "fork", "session", "adoption"]
    turn: int
    line: int
    detail: str = ""


class Timeline(msgspec.Struct):
    path: str
    release: str | None
    turns: list[TimelineTurn]
    marks: list[Mark]
    findings: list[Finding]
    bytes_by_type: dict[str, int]


def setting_changes(
    old: dict[str, dict[str, Any]], new: dict[str, dict[str, Any]], line: int
) -> list[SettingChange]:
    """Compare two sets of sections, each a table of fields."""
    changes = []
    for section in {**new, **old}:
        before, after = old.get(section), new.get(section)
        if before == after:
            continue
        fields = tuple(
            FieldChange(name, was, now)
            for name in {**(after or {}), **(before or {})}
            if (was := (before or {}).get(name)) != (now := (after or {}).get(name))
        )
        if before is None:
            changes.append(SettingChange(section, "added", line, fields))
        else:
            kind: Literal["changed", "withdrawn"] = "withdrawn" if after is None else "changed"
            changes.append(SettingChange(section, kind, line, fields))
    return changes
