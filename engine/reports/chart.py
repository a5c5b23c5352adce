"""Builds a timeline from the requests of each turn, whichever kind of file they come from.

A file's reader calls `add_turn` for each turn and `add_request` for each of its requests, in order.
The chart compares each request's settings with those of the request before, and guarantees that:

- A change is listed under the first request that had it. One that no request had is not listed.
- A turn keeps its first request, and each later one that differs from the one before it.
- A `State` is kept whole once, and after that as the paths that changed.

For example, a turn has three requests, and the sandbox changes between the second and the third.
The timeline keeps the first and the third, and lists the change under the third.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec

from turncontext.changes import FieldChange, find_changed_fields
from turncontext.fragments.extras import State
from turncontext.reports.findings import FileReport
from turncontext.reports.labels import ToolsByName
from turncontext.reports.timeline import (
    Citation,
    Mark,
    RequestFault,
    RequestUsage,
    SectionFields,
    SettingChange,
    SettingValue,
    Timeline,
    TimelineRequest,
    TimelineTurn,
)
from turncontext.rules.statements import is_value_of
from turncontext.wire.usage import Usage

SettingsBySection = Mapping[str, SectionFields]


class SeenRequest(msgspec.Struct):
    """What a file's reader knows of one request."""

    line: int
    tokens: int  # an estimate
    statements: tuple[Citation, ...]  # those in force
    settings: SettingsBySection | None  # None if the file does not say
    settings_lines: Mapping[str, int] | int  # the line that gave each section its value, or all
    faults: list[RequestFault] = []

    def get_line_of(self, section: str) -> int:
        """Return the line on which a section got its value."""
        if isinstance(self.settings_lines, int):
            return self.settings_lines
        return self.settings_lines[section]


class Chart:
    """A timeline under construction.

    Attributes:
        turns: The turns so far. The reader flags those that are rolled back or inherited.
        marks: The reader appends compactions, rollbacks and forks here.
        bytes: The reader adds each record's size here, under its type.
    """

    def __init__(self) -> None:
        self.turns: list[TimelineTurn] = []
        self.marks: list[Mark] = []
        self.bytes: Counter[str] = Counter()
        self._usage: list[RequestUsage] = []
        self._values: list[SettingValue] = []
        self._settings: SettingsBySection = {}  # those of the last request
        self._starts_afresh = False

    def inherit(self, settings: SettingsBySection) -> None:
        """Set what was in force before the first turn. A later call replaces an earlier one."""
        self._settings = settings
        self._values = [
            SettingValue(section, turn=0, request=0, fields=fields)
            for section, fields in settings.items()
        ]

    def start_afresh(self) -> None:
        """Note that another session follows in the file, whose settings all count as added."""
        self._starts_afresh = True

    def add_turn(self, number: int, turn_id: str | None, line: int) -> TimelineTurn:
        """Begin a turn, and return its entry in the timeline."""
        turn = TimelineTurn(number, turn_id, line)
        self.turns.append(turn)
        return turn

    def add_request(self, seen: SeenRequest) -> None:
        """Add a request to the last turn, unless it is like that turn's previous request."""
        turn = self.turns[-1]
        changes = self._advance_settings(seen, turn)
        if not turn.requests:
            turn.tokens = seen.tokens
            turn.statements = seen.statements
            line = turn.line
        elif changes or not _is_alike(turn.requests[-1], seen):
            line = seen.line
        else:
            return
        request = TimelineRequest(line, seen.tokens, seen.statements, changes, seen.faults)
        turn.requests.append(request)
        turn.changes += changes

    def add_usage(self, turn: int, line: int, usage: Usage) -> None:
        """Add what the provider reported for a request, whether or not that request is kept."""
        self._usage.append(RequestUsage(turn, line, **msgspec.structs.asdict(usage)))

    def finish(self, report: FileReport) -> Timeline:
        """Finish the timeline with the file's audit. Faults that it does not report are dropped."""
        reported = {id(finding) for finding in report.findings}
        for turn in self.turns:
            for request in turn.requests:
                request.faults = [
                    fault for fault in request.faults if id(fault.finding) in reported
                ]
        return Timeline(
            path=report.path,
            release=report.release,
            turns=self.turns,
            marks=self.marks,
            findings=report.findings,
            bytes_by_type=dict(self.bytes.most_common()),
            settings=self._values,
            not_judged=report.not_judged,
            dialect=report.dialect,
            usage=self._usage,
        )

    def _advance_settings(self, seen: SeenRequest, turn: TimelineTurn) -> list[SettingChange]:
        """Put a request's settings in force, record each new value, and return the changes."""
        old = self._settings
        if self._starts_afresh:
            new = seen.settings or {}
            changes = self._open_session(old, new, seen, turn)
        elif seen.settings is None or seen.settings is old:
            return []
        else:
            new = seen.settings
            changes = self._continue_session(old, new, seen, turn)
        self._settings = new
        self._starts_afresh = False
        return changes

    def _open_session(
        self, old: SettingsBySection, new: SettingsBySection, seen: SeenRequest, turn: TimelineTurn
    ) -> list[SettingChange]:
        """List every section as added. A lane still gets a new value only where it differs."""
        for section in _find_differing_sections(old, new):
            self._record_value(turn, section, new.get(section))
        return [
            _build_change(section, seen.get_line_of(section), None, fields)
            for section, fields in new.items()
        ]

    def _continue_session(
        self, old: SettingsBySection, new: SettingsBySection, seen: SeenRequest, turn: TimelineTurn
    ) -> list[SettingChange]:
        changes = []
        for section in _find_differing_sections(old, new):
            before = old.get(section)
            after = new.get(section)
            change = _build_change(section, seen.get_line_of(section), before, after)
            if not _are_states(before, after):
                self._record_value(turn, section, after)
            elif change.fields:
                self._record_value(turn, section, {}, paths=change.fields)
            else:
                continue  # A keyed list in another order is the same state.
            changes.append(change)
        return changes

    def _record_value(
        self,
        turn: TimelineTurn,
        section: str,
        fields: SectionFields | None,
        paths: tuple[FieldChange, ...] = (),
    ) -> None:
        """Record a value that begins with the request that is being added to `turn`."""
        request_number = len(turn.requests) + 1
        self._values.append(SettingValue(section, turn.number, request_number, fields, paths))


def _is_alike(earlier: TimelineRequest, seen: SeenRequest) -> bool:
    return earlier.statements == seen.statements and earlier.faults == seen.faults


def _are_states(one: SectionFields | None, other: SectionFields | None) -> bool:
    return is_value_of(State, one) and is_value_of(State, other)


def _find_differing_sections(old: SettingsBySection, new: SettingsBySection) -> Iterator[str]:
    """Yield the sections that were added or changed, and then those that were withdrawn."""
    for section in {**new, **old}:
        before = old.get(section)
        after = new.get(section)
        # Compare by `repr`, since `==` takes 1 for True.
        if before is not after and repr(before) != repr(after):
            yield section


def _build_change(
    section: str, line: int, before: SectionFields | None, after: SectionFields | None
) -> SettingChange:
    if before is None:
        return SettingChange(section, "added", line, tuple(_compare_fields({}, after or {})))
    if after is None:
        return SettingChange(section, "withdrawn", line, tuple(_compare_fields(before, {})))
    return SettingChange(section, "changed", line, tuple(_compare_fields(before, after)))


def _compare_fields(before: SectionFields, after: SectionFields) -> Iterator[FieldChange]:
    """Yield the fields that differ, in the section's own order, or the paths into a `State`."""
    if _are_states(before, after):
        yield from find_changed_fields(before, after)
        return
    for name in {**after, **before}:
        old = before.get(name)
        new = after.get(name)
        if repr(old) == repr(new):  # `==` takes 1 for True.
            continue
        # `find_changed_fields` uses deepdiff, which is slow, so it gets only tables that differ.
        if isinstance(old, dict) and isinstance(new, dict):
            yield from find_changed_fields({name: old}, {name: new})
        elif old is None and isinstance(after, ToolsByName):
            yield FieldChange(name, None, new, "added")
        elif new is None and isinstance(before, ToolsByName):
            yield FieldChange(name, old, None, "removed")
        else:
            yield FieldChange(name, old, new)
