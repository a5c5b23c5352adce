"""Turns a timeline into the JSON that the page's script reads.

Thousands of requests cite the same few statements, so whatever repeats is stored once, in a table,
and is referred to by its index there:

    request --> finding
            --> statement --> text
                          --> last amendment --> the amendment before it --> ...
                                             --> version of the text with it applied
    lane --> value --> version

The rows that a page has many of are JSON arrays. `data.js` gives their fields names again.
"""

import os
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import astuple

from turncontext.fragments.catalog import rank_for_sending
from turncontext.fragments.extras import State
from turncontext.reports.labels import (
    MAX_VALUE_LENGTH,
    describe_mark,
    describe_setting_change,
    describe_size,
    describe_source,
    label_paths,
    label_value,
)
from turncontext.reports.page.versions import Versions, format_in_full
from turncontext.reports.timeline import (
    BASE_INSTRUCTIONS,
    WITHIN_THE_TURN,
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

_Key = TypeVar("_Key", bound=Hashable)

# A change's summary shows text of this length whole, between its two quotes.
_MAX_UNCUT_LENGTH = MAX_VALUE_LENGTH - 2


class _StatementRow(NamedTuple):
    section: str
    line: int
    in_parent: bool
    is_base_instructions: bool
    text_index: int
    last_amendment_index: int | None


class _AmendmentRow(NamedTuple):
    line: int
    text_index: int
    previous_index: int | None
    version_index: int | None  # None if this amendment or an earlier one does not fit


class _FaultRow(NamedTuple):
    finding_index: int
    cited_indexes: list[int]


class _LongFieldRow(NamedTuple):
    name: str
    old_text_index: int
    new_text_index: int


class _ChangeRow(NamedTuple):
    section: str
    line: int
    summary: str
    long_fields: list[_LongFieldRow]  # those that the summary has cut


class _ValueRow(NamedTuple):
    turn: int
    request: int
    label: str | None  # None once the section is withdrawn
    colour: int  # a number that equal values share
    version_index: int | None  # of the whole value, unless the label says it all
    is_state: bool


def build_page_data(timeline: Timeline) -> dict[str, Any]:
    """Return everything that the page shows, ready to be encoded as JSON."""
    tables = _Tables(timeline)
    # The order matters: turns fill the table of statements, and those fill the other tables.
    turns = [tables.encode_turn(turn) for turn in timeline.turns]
    statements = [tables.encode_statement(statement) for statement in tables.statements]
    lanes = _build_lanes(timeline, tables.versions)
    sizes = [(kind, size, describe_size(size)) for kind, size in timeline.bytes_by_type.items()]
    return {
        "name": os.path.basename(timeline.path),
        "source": describe_source(timeline),
        "without": timeline.without,
        "notJudged": timeline.not_judged,
        "turns": turns,
        "statements": statements,
        "amendments": tables.amendments,
        "texts": list(tables.texts),
        "versions": tables.versions.rows,
        "lanes": lanes,
        "marks": [_encode_mark(mark) for mark in timeline.marks],
        "findings": timeline.findings,
        "sizes": sizes,
        "usage": [astuple(request) for request in timeline.usage],
    }


class _Tables:
    """Encodes the parts of a timeline, and collects what they refer to by index."""

    def __init__(self, timeline: Timeline) -> None:
        self.statements: dict[Citation, int] = {}
        self.texts: dict[str, int] = {}
        self.amendments: list[_AmendmentRow] = []
        self.versions = Versions()
        # These two are keyed by `id`. Equal amendments can follow different statements.
        self._amendment_indexes: dict[int, int] = {}
        self._finding_indexes = {
            id(finding): index for index, finding in enumerate(timeline.findings)
        }

    def encode_turn(self, turn: TimelineTurn) -> dict[str, Any]:
        encoded = {
            "number": turn.number,
            "id": turn.turn_id,
            "line": turn.line,
            "requests": [self._encode_request(request) for request in turn.requests],
        }
        if turn.rolled_back:
            encoded["rolledBack"] = True
        if turn.inherited:
            encoded["inherited"] = True
        return encoded

    def encode_statement(self, statement: Citation) -> _StatementRow:
        return _StatementRow(
            section=statement.section,
            line=statement.line,
            in_parent=statement.in_parent,
            is_base_instructions=statement.section == BASE_INSTRUCTIONS,
            text_index=_intern(self.texts, statement.text),
            last_amendment_index=self._add_amendments(statement),
        )

    def _encode_request(self, request: TimelineRequest) -> dict[str, Any]:
        encoded = {
            "line": request.line,
            "tokens": request.tokens,
            "said": self._add_statements(request.statements),
            "changes": [self._encode_change(change) for change in request.changes],
            "faults": [self._encode_fault(fault) for fault in request.faults],
        }
        if request.outlives_turn:
            encoded["outlivesTurn"] = True
        return encoded

    def _encode_fault(self, fault: RequestFault) -> _FaultRow:
        finding_index = self._finding_indexes[id(fault.finding)]
        return _FaultRow(finding_index, self._add_statements(fault.cited))

    def _encode_change(self, change: SettingChange) -> _ChangeRow:
        long_fields = []
        if change.kind != "withdrawn":
            for field in change.fields:
                old = format_in_full(field.old)
                new = format_in_full(field.new)
                if max(len(old), len(new)) > _MAX_UNCUT_LENGTH:
                    old_index = _intern(self.texts, old)
                    new_index = _intern(self.texts, new)
                    long_fields.append(_LongFieldRow(field.name, old_index, new_index))
        return _ChangeRow(change.section, change.line, describe_setting_change(change), long_fields)

    def _add_statements(self, statements: Iterable[Citation]) -> list[int]:
        return [_intern(self.statements, statement) for statement in statements]

    def _add_amendments(self, statement: Citation) -> int | None:
        """Add the amendments that the table lacks, and return the index of the last, if any.

        A statement's amendments begin with those that it had in the previous request. So only the
        newest need rows, and each row points to the one before it.
        """
        amendments = statement.amendments
        seen = len(amendments)
        while seen and id(amendments[seen - 1]) not in self._amendment_indexes:
            seen -= 1
        last_index = None
        version_index = None
        if seen:
            last_index = self._amendment_indexes[id(amendments[seen - 1])]
            version_index = self.amendments[last_index].version_index
        for count, amendment in enumerate(amendments[seen:], start=seen + 1):
            earlier_ones_fit = count == 1 or version_index is not None
            if earlier_ones_fit:
                version_index = self.versions.add_folded(statement, count, version_index)
            text_index = _intern(self.texts, amendment.text)
            row = _AmendmentRow(amendment.line, text_index, last_index, version_index)
            last_index = len(self.amendments)
            self.amendments.append(row)
            self._amendment_indexes[id(amendment)] = last_index
        return last_index


def _intern(table: dict[_Key, int], key: _Key) -> int:
    """Return the index of `key` in `table`. A new key gets the next one."""
    return table.setdefault(key, len(table))


def _encode_mark(mark: Mark) -> dict[str, Any]:
    return {
        "kind": mark.kind,
        "turn": mark.turn,
        "line": mark.line,
        "isWithin": mark.detail == WITHIN_THE_TURN,
        "text": describe_mark(mark),
    }


def _build_lanes(timeline: Timeline, versions: Versions) -> list[tuple[str, list[_ValueRow]]]:
    """Return a lane for each section that has a value or a finding, in the order of sending."""
    values_by_section: dict[str, list[SettingValue]] = {}
    for finding in timeline.findings:
        if finding.section and finding.section not in timeline.without:
            values_by_section[finding.section] = []
    for value in timeline.settings:
        values_by_section.setdefault(value.section, []).append(value)
    sections = sorted(values_by_section, key=lambda section: rank_for_sending(section, "developer"))
    return [(section, _build_lane(values_by_section[section], versions)) for section in sections]


def _build_lane(values: list[SettingValue], versions: Versions) -> list[_ValueRow]:
    rows = []
    colours: dict[str, int] = {}
    version_indexes = list(versions.add_values(values))
    for index, value in enumerate(values):
        if value.fields is None:
            label = None
            colour = 0
        elif value.paths:
            label = label_paths(value.paths)
            colour = index  # The whole value is not at hand, so each counts as a new one.
        else:
            label = label_value(value.fields, _get_neighbour_fields(values, index))
            colour = _intern(colours, repr(value.fields))
        is_state = bool(value.paths) or is_value_of(State, value.fields)
        version_index = version_indexes[index]
        rows.append(_ValueRow(value.turn, value.request, label, colour, version_index, is_state))
    return rows


def _get_neighbour_fields(values: list[SettingValue], index: int) -> SectionFields:
    """Return the fields of the previous value. The first value's neighbour is the second."""
    if len(values) == 1:
        return {}
    neighbour = values[1] if index == 0 else values[index - 1]
    return neighbour.fields or {}
