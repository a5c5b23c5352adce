"""Turns a timeline into the JSON that the page's script reads.

Thousands of requests cite the same few statements, so whatever repeats is stored once, in a table,
and is referred to by its index there:

    request --> finding
            --> statement --> text
                          --> last amendment --> the amendment before it --> ...

The rows that a page has many of are JSON arrays. `data.js` gives their fields names again.
"""

import json
import os
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import astuple

from turncontext.fragments.catalog import rank_for_sending
from turncontext.reports.labels import (
    MAX_VALUE_LENGTH,
    describe_mark,
    describe_setting_change,
    describe_size,
    describe_source,
    label_paths,
    label_value,
)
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


class _FaultRow(NamedTuple):
    finding_index: int
    cited_indexes: list[int]


class _LongFieldRow(NamedTuple):
    name: str
    old_text_index: int
    new_text_index: int


class _ChangeRow(NamedTuple):
    line: int
    summary: str
    long_fields: list[_LongFieldRow]  # those that the summary has cut


class _ValueRow(NamedTuple):
    turn: int
    request: int
    label: str | None  # None once the section is withdrawn
    colour: int  # a number that equal values share


def build_page_data(timeline: Timeline) -> dict[str, Any]:
    """Return everything that the page shows, ready to be encoded as JSON."""
    tables = _Tables(timeline)
    # The order matters: turns fill the table of statements, and those fill the other tables.
    turns = [tables.encode_turn(turn) for turn in timeline.turns]
    statements = [tables.encode_statement(statement) for statement in tables.statements]
    sizes = [(kind, size, describe_size(size)) for kind, size in timeline.bytes_by_type.items()]
    return {
        "name": os.path.basename(timeline.path),
        "source": describe_source(timeline),
        "notJudged": timeline.not_judged,
        "turns": turns,
        "statements": statements,
        "amendments": tables.amendments,
        "texts": list(tables.texts),
        "lanes": _build_lanes(timeline),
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
        # These two are keyed by `id`. Equal amendments can follow different statements.
        self._amendment_indexes: dict[int, int] = {}
        self._finding_indexes = {
            id(finding): index for index, finding in enumerate(timeline.findings)
        }

    def encode_turn(self, turn: TimelineTurn) -> dict[str, Any]:
        return {
            "number": turn.number,
            "id": turn.turn_id,
            "line": turn.line,
            "rolledBack": turn.rolled_back,
            "inherited": turn.inherited,
            "requests": [self._encode_request(request) for request in turn.requests],
        }

    def encode_statement(self, statement: Citation) -> _StatementRow:
        return _StatementRow(
            section=statement.section,
            line=statement.line,
            in_parent=statement.in_parent,
            is_base_instructions=statement.section == BASE_INSTRUCTIONS,
            text_index=_intern(self.texts, statement.text),
            last_amendment_index=self._add_amendments(statement.amendments),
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
                old = _format_in_full(field.old)
                new = _format_in_full(field.new)
                if max(len(old), len(new)) > _MAX_UNCUT_LENGTH:
                    old_index = _intern(self.texts, old)
                    new_index = _intern(self.texts, new)
                    long_fields.append(_LongFieldRow(field.name, old_index, new_index))
        return _ChangeRow(change.line, describe_setting_change(change), long_fields)

    def _add_statements(self, statements: Iterable[Citation]) -> list[int]:
        return [_intern(self.statements, statement) for statement in statements]

    def _add_amendments(self, amendments: Sequence[Citation]) -> int | None:
        """Add the amendments that the table lacks, and return the index of the last, if any.

        A statement's amendments begin with those that it had in the previous request. So only the
        newest need rows, and each row points to the one before it.
        """
        last_index = None
        unseen = []
        for amendment in reversed(amendments):
            last_index = self._amendment_indexes.get(id(amendment))
            if last_index is not None:
                break
            unseen.append(amendment)
        for amendment in reversed(unseen):
            text_index = _intern(self.texts, amendment.text)
            self.amendments.append(_AmendmentRow(amendment.line, text_index, last_index))
            last_index = len(self.amendments) - 1
            self._amendment_indexes[id(amendment)] = last_index
        return last_index


def _intern(table: dict[_Key, int], key: _Key) -> int:
    """Return the index of `key` in `table`. A new key gets the next one."""
    return table.setdefault(key, len(table))


def _format_in_full(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, indent=1)


def _encode_mark(mark: Mark) -> dict[str, Any]:
    return {
        "kind": mark.kind,
        "turn": mark.turn,
        "line": mark.line,
        "isWithin": mark.detail == WITHIN_THE_TURN,
        "text": describe_mark(mark),
    }


def _build_lanes(timeline: Timeline) -> list[tuple[str, list[_ValueRow]]]:
    """Return a lane for each section that has a value or a finding, in the order of sending."""
    values_by_section: dict[str, list[SettingValue]] = {}
    for finding in timeline.findings:
        if finding.section:
            values_by_section[finding.section] = []
    for value in timeline.settings:
        values_by_section.setdefault(value.section, []).append(value)
    sections = sorted(values_by_section, key=lambda section: rank_for_sending(section, "developer"))
    return [(section, _build_lane(values_by_section[section])) for section in sections]


def _build_lane(values: list[SettingValue]) -> list[_ValueRow]:
    rows = []
    colours: dict[str, int] = {}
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
        rows.append(_ValueRow(value.turn, value.request, label, colour))
    return rows


def _get_neighbour_fields(values: list[SettingValue], index: int) -> SectionFields:
    """Return the fields of the previous value. The first value's neighbour is the second."""
    if len(values) == 1:
        return {}
    neighbour = values[1] if index == 0 else values[index - 1]
    return neighbour.fields or {}
