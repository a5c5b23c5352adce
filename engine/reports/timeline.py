"""What `timeline` returns: turns, the settings in force in them, and the events between."""

from typing import Any, Literal

import msgspec

from turncontext.changes import FieldChange
from turncontext.reports.findings import Finding

SectionFields = dict[str, Any]


class SettingChange(msgspec.Struct, frozen=True):
    section: str
    kind: Literal["added", "changed", "withdrawn"]
    line: int
    fields: tuple[FieldChange, ...]


class SettingValue(msgspec.Struct, frozen=True):
    """A section's whole value, which is in force until its next one."""

    section: str
    turn: int  # 0 if it was inherited
    request: int  # the first that had it, counted from 1 within the turn; 0 if it was inherited
    fields: SectionFields | None  # None once it is withdrawn
    # A `State` can be large and change on every turn, so a later value has these and no fields.
    paths: tuple[FieldChange, ...] = ()


class Citation(msgspec.Struct, frozen=True, gc=False):
    """A statement in a request, and the line that holds it."""

    section: str
    line: int
    text: str
    in_parent: bool = False
    amendments: "tuple[Citation, ...]" = ()  # those that followed it, oldest first


class RequestFault(msgspec.Struct):
    """A finding that holds in a request. It cites nothing if nothing was in force."""

    finding: Finding
    cited: tuple[Citation, ...]


class TimelineRequest(msgspec.Struct, gc=False):
    line: int  # the turn's own or, for a later request, the last line that made it differ
    tokens: int  # an estimate
    statements: tuple[Citation, ...]
    changes: list[SettingChange] = []
    faults: list[RequestFault] = []
    outlives_turn: bool = False  # made after its turn was rolled back, and not undone itself


class TimelineTurn(msgspec.Struct, gc=False):
    number: int
    turn_id: str | None
    line: int
    changes: list[SettingChange] = []  # of all its requests
    tokens: int = 0  # an estimate of the first request
    statements: tuple[Citation, ...] = ()  # those in force at the first request
    rolled_back: bool = False
    inherited: bool = False  # copied from the thread that this one was forked from
    requests: list[TimelineRequest] = []  # the first, and each that differs from the one before


class Mark(msgspec.Struct):
    """Something that happened during or after `turn`, which is 0 before the first."""

    kind: Literal["compaction", "rollback", "fork", "spawn", "session", "adoption"]
    turn: int
    line: int
    detail: str = ""
    parent: str | None = None  # the thread or session that a fork or a sub-agent came from


class Timeline(msgspec.Struct):
    path: str
    release: str | None
    turns: list[TimelineTurn]
    marks: list[Mark]
    findings: list[Finding]
    bytes_by_type: dict[str, int]
    settings: list[SettingValue] = []
    not_judged: list[str] = []
    dialect: str | None = None


WITHIN_THE_TURN = "within the turn"  # a mark's detail
BASE_INSTRUCTIONS = "base instructions"  # stands for a section where a finding cites them
