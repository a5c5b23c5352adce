"""What `timeline` returns: turns, the settings in force in them, and the events between.

Lines and turns are counted from 1. `chart` builds these values.
"""

from typing import Any, Literal

import msgspec

from turncontext.changes import FieldChange
from turncontext.reports.findings import Finding

SectionFields = dict[str, Any]  # a section's value, by the names of its fields

WITHIN_THE_TURN = "within the turn"  # the `detail` of a compaction between two requests of a turn
BASE_INSTRUCTIONS = "base instructions"  # the `section` of a citation of the base instructions


class SettingChange(msgspec.Struct, frozen=True):
    """How a section differs from the previous request's, and the line that changed it.

    If the section was added or withdrawn, `fields` has every field that is or was set.
    """

    section: str
    kind: Literal["added", "changed", "withdrawn"]
    line: int
    fields: tuple[FieldChange, ...]


class SettingValue(msgspec.Struct, frozen=True):
    """A section's value, which is in force until that section's next.

    Attributes:
        turn: The turn in which it begins, or 0 if it was in force before the first.
        request: The first request that had it, counted from 1 within the turn, or 0 for turn 0.
        fields: The whole value, or None once the section is withdrawn.
        paths: What changed in a `State`. A state can be large and change on every turn, so after
            its first value it has these, and `fields` is empty.
    """

    section: str
    turn: int
    request: int
    fields: SectionFields | None
    paths: tuple[FieldChange, ...] = ()


class Citation(msgspec.Struct, frozen=True, gc=False):
    """A statement in a request, and the line that holds it."""

    section: str
    line: int
    text: str
    in_parent: bool = False  # The line is in a rollout that this one continues.
    amendments: "tuple[Citation, ...]" = ()  # those that followed it, oldest first


class RequestFault(msgspec.Struct):
    """A finding that holds in a request, and the statements at fault. A missing one has none."""

    finding: Finding
    cited: tuple[Citation, ...]


class TimelineRequest(msgspec.Struct, gc=False):
    """A request to the model, with the statements in force in it and what is wrong with them."""

    line: int  # the turn's own or, for a later request, the last line that made it differ
    tokens: int  # an estimate
    statements: tuple[Citation, ...]
    changes: list[SettingChange] = []  # since the previous request
    faults: list[RequestFault] = []
    outlives_turn: bool = False  # It was made after its turn's rollback, and still stands.


class TimelineTurn(msgspec.Struct, gc=False):
    """A turn and its requests. One that was rolled back keeps its place and its number."""

    number: int
    turn_id: str | None
    line: int
    changes: list[SettingChange] = []  # of all its requests
    tokens: int = 0  # an estimate of the first request
    statements: tuple[Citation, ...] = ()  # those in force at the first request
    rolled_back: bool = False
    inherited: bool = False  # A fork copied it from its parent.
    requests: list[TimelineRequest] = []  # the first, and each that differs from the one before


class Mark(msgspec.Struct):
    """An event during or after `turn`, which is 0 before the first turn.

    A "spawn" begins a sub-agent, a "session" is another session in the same file, and an
    "adoption" takes over a history that was kept elsewhere.
    """

    kind: Literal["compaction", "rollback", "fork", "spawn", "session", "adoption"]
    turn: int
    line: int
    detail: str = ""
    parent: str | None = None  # the thread or session that a fork or a sub-agent came from


class RequestUsage(msgspec.Struct, frozen=True, gc=False):
    """The tokens that the provider reported for a request during or after `turn`.

    `cache_read` and `cache_write` are parts of `input`.
    """

    turn: int
    line: int  # the one that holds the report
    input: int
    cache_read: int
    cache_write: int
    output: int


class Timeline(msgspec.Struct):
    """The settings of one rollout or session log over time.

    `path`, `release`, `findings`, `not_judged` and `dialect` are those of its `FileReport`.

    Attributes:
        turns: Every turn in the file, in order.
        marks: Compactions, rollbacks, forks and other events.
        bytes_by_type: The bytes that each type of record takes, the largest first.
        settings: Every value that a section took, in order.
        usage: Each request whose usage the file holds, in order, rolled-back ones included.
    """

    path: str
    release: str | None
    turns: list[TimelineTurn]
    marks: list[Mark]
    findings: list[Finding]
    bytes_by_type: dict[str, int]
    settings: list[SettingValue] = []
    not_judged: list[str] = []
    dialect: str | None = None
    usage: list[RequestUsage] = []
