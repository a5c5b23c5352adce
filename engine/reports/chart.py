"""Builds a timeline from the requests of each turn, whichever kind of file they come from."""

from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec

from turncontext.changes import FieldChange, find_changed_fields
from turncontext.fragments.extras import State
from turncontext.reports.findings import FileReport
from turncontext.reports.timeline import (
    Citation,
    Mark,
    RequestFault,
    SectionFields,
    SettingChange,
    SettingValue,
    Timeline,
    TimelineRequest,
    TimelineTurn,
)
from turncontext.rules.statements import is_value_of

SettingsBySection = Mapping[str, SectionFields]


class SeenRequest(msgspec.Struct):
    line: int
    tokens: int
    statements: tuple[Citation, ...]
    settings: SettingsBySection | None  # None if the file does not say
    settings_lines: Mapping[str, int] | int  # where each section, or all, got its value
    faults: list[RequestFault] = []


class Chart:
    def __init__(self) -> None:
        self.turns: list[TimelineTurn] = []
        self.marks: list[Mark] = []
        self.bytes: Counter[str] = Counter()
        self._values: list[SettingValue] = []
        self._settings: SettingsBySection = {}
        self._starts_afresh = False

    def inherit(self, settings: SettingsBySection) -> None:
        """What was in force before the first turn."""
        self._settings = settings
        self._values = [SettingValue(name, 0, 0, fields) for name, fields in settings.items()]

    def start_afresh(self) -> None:
        """Another session follows in the file. Its settings are not changes of the last one's."""
        self._starts_afresh = True

    def add_turn(self, number: int, turn_id: str | None, line: int) -> TimelineTurn:
        self.turns.append(TimelineTurn(number, turn_id, line))
        return self.turns[-1]

    def add_request(self, seen: SeenRequest) -> None:
        """To the last turn. One that says and assumes the same as the one before is left out."""
        turn = self.turns[-1]
        changes = self._move_on(seen, turn)
        if not turn.requests:
            turn.tokens, turn.statements = seen.tokens, seen.statements
        elif not changes and _is_alike(turn.requests[-1], seen):
            return
        line = seen.line if turn.requests else turn.line
        turn.requests.append(
            TimelineRequest(line, seen.tokens, seen.statements, changes, seen.faults)
        )
        turn.changes += changes

    def timeline(self, report: FileReport) -> Timeline:
        reported = set(map(id, report.findings))
        for turn in self.turns:
            for request in turn.requests:
                request.faults = [f for f in request.faults if id(f.finding) in reported]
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
        )

    def _move_on(self, seen: SeenRequest, turn: TimelineTurn) -> list[SettingChange]:
        old, new, afresh = self._settings, seen.settings, self._starts_afresh
        if new is None:
            new = {} if afresh else old
        self._settings, self._starts_afresh = new, False
        if new is old and not afresh:
            return []
        changes, lines = [], seen.settings_lines
        for section in {**new, **old}:
            before, after = old.get(section), new.get(section)
            is_same = _is_same(before, after)
            is_news = (after is not None) if afresh else not is_same
            paths: tuple[FieldChange, ...] = ()
            if is_news:
                line = lines if isinstance(lines, int) else lines[section]
                change = _change(section, line, None if afresh else before, after)
                if change.kind == "changed" and _are_states(before, after):
                    if not change.fields:
                        continue  # a keyed list in another order
                    paths, after = change.fields, {}
                changes.append(change)
            if not is_same:
                request = len(turn.requests) + 1
                self._values.append(SettingValue(section, turn.number, request, after, paths))
        return changes


def _are_states(one: SectionFields | None, other: SectionFields | None) -> bool:
    return is_value_of(State, one) and is_value_of(State, other)


def _is_same(one: SectionFields | None, other: SectionFields | None) -> bool:
    return one is other or repr(one) == repr(other)  # `==` takes 1 for True


def _is_alike(earlier: TimelineRequest, seen: SeenRequest) -> bool:
    return earlier.statements == seen.statements and earlier.faults == seen.faults


def _change(
    section: str, line: int, before: SectionFields | None, after: SectionFields | None
) -> SettingChange:
    if before is None:
        added = (FieldChange(n, None, v) for n, v in (after or {}).items() if v is not None)
        return SettingChange(section, "added", line, tuple(added))
    if after is None:
        gone = (FieldChange(n, v, None) for n, v in before.items() if v is not None)
        return SettingChange(section, "withdrawn", line, tuple(gone))
    return SettingChange(section, "changed", line, tuple(_changed(before, after)))


def _changed(before: SectionFields, after: SectionFields) -> Iterator[FieldChange]:
    """In the order of the section's fields. deepdiff is slow, so it gets only unequal tables."""
    if _are_states(before, after):
        yield from find_changed_fields(before, after)
        return
    for name in {**after, **before}:
        old, new = before.get(name), after.get(name)
        if old == new:
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            yield from find_changed_fields({name: old}, {name: new})
        else:
            yield FieldChange(name, old, new)
