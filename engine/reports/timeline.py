"""What `timeline` returns: turns, the settings in force in them, and the events between.

Lines and turns are counted from 1. `chart` builds these values.
"""

from collections.abc import Collection
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from turncontext.changes import FieldChange
from turncontext.fragments.errors import InvalidValue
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


_TurnOrRequest = TypeVar("_TurnOrRequest", TimelineTurn, TimelineRequest)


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
        without: The sections that `leave_out` has taken out.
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
    without: list[str] = []


def leave_out(timeline: Timeline, sections: Collection[str]) -> Timeline:
    """Return a timeline without the values, changes and statements of some sections.

    Every turn and request keeps its number, and every finding stays, with what it cites.

    Raises:
        InvalidValue: The timeline has no section of one of those names.
    """
    if not sections:
        return timeline
    known = {value.section for value in timeline.settings}
    for turn in timeline.turns:
        for request in turn.requests:
            known.update(statement.section for statement in request.statements)
    for section in sections:
        if section not in known:
            names = ", ".join(sorted(known)) or "none"
            raise InvalidValue(f"{timeline.path} has no section {section!r}; it has {names}")

    turns = []
    for turn in timeline.turns:
        requests = [_leave_out_of(request, sections) for request in turn.requests]
        turns.append(replace(_leave_out_of(turn, sections), requests=requests))
    settings = [value for value in timeline.settings if value.section not in sections]
    without = sorted({*timeline.without, *sections})
    return replace(timeline, turns=turns, settings=settings, without=without)


def _leave_out_of(part: _TurnOrRequest, sections: Collection[str]) -> _TurnOrRequest:
    changes = [change for change in part.changes if change.section not in sections]
    statements = tuple(one for one in part.statements if one.section not in sections)
    return replace(part, changes=changes, statements=statements)
