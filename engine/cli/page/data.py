"""A timeline as the JSON that the page's script reads."""

import json
import os
from collections.abc import Hashable
from typing import Any, TypeVar

from turncontext.cli.labels import (
    describe_mark,
    describe_setting,
    describe_source,
    lane_label,
    paths_label,
    size_label,
)
from turncontext.fragments.catalog import send_order
from turncontext.reports.timeline import (
    BASE_INSTRUCTIONS,
    WITHIN_THE_TURN,
    Citation,
    SettingChange,
    SettingValue,
    Timeline,
    TimelineRequest,
)

T = TypeVar("T", bound=Hashable)

_SHORT = 46  # a value of this length is whole in a change's summary


def page_data(timeline: Timeline) -> dict[str, Any]:
    tables = _Tables(timeline)
    turns = [
        {
            "number": turn.number,
            "id": turn.turn_id,
            "line": turn.line,
            "rolledBack": turn.rolled_back,
            "inherited": turn.inherited,
            "requests": list(map(tables.request, turn.requests)),
        }
        for turn in timeline.turns
    ]
    statements = list(map(tables.statement, tables.statements))
    return {
        "name": os.path.basename(timeline.path),
        "source": describe_source(timeline),
        "notJudged": timeline.not_judged,
        "turns": turns,
        "statements": statements,
        "amendments": tables.amendments,
        "texts": list(tables.texts),
        "lanes": _lanes(timeline),
        "marks": [
            {
                "kind": mark.kind,
                "turn": mark.turn,
                "line": mark.line,
                "isWithin": mark.detail == WITHIN_THE_TURN,
                "text": describe_mark(mark),
            }
            for mark in timeline.marks
        ],
        "findings": timeline.findings,
        "sizes": [[kind, n, size_label(n)] for kind, n in timeline.bytes_by_type.items()],
    }


class _Tables:
    """Requests refer to findings and statements, and those to texts, by index: most repeat."""

    def __init__(self, timeline: Timeline) -> None:
        self.statements: dict[Citation, int] = {}
        self.texts: dict[str, int] = {}
        self.amendments: list[list[int | None]] = []
        self._amendment_rows: dict[int, int] = {}
        self._findings = {id(finding): at for at, finding in enumerate(timeline.findings)}

    def request(self, request: TimelineRequest) -> dict[str, Any]:
        return {
            **({"outlivesTurn": True} if request.outlives_turn else {}),
            "line": request.line,
            "tokens": request.tokens,
            "said": self._indexes(request.statements),
            "changes": list(map(self._change, request.changes)),
            "faults": [
                [self._findings[id(f.finding)], self._indexes(f.cited)] for f in request.faults
            ],
        }

    def statement(self, said: Citation) -> list[Any]:
        text, is_base = _index(self.texts, said.text), said.section == BASE_INSTRUCTIONS
        return [said.section, said.line, said.in_parent, is_base, text, self._last_amendment(said)]

    def _last_amendment(self, said: Citation) -> int | None:
        """Each row points to the one before it, so the statements that share them stay small."""
        known = len(said.amendments)
        while known and id(said.amendments[known - 1]) not in self._amendment_rows:
            known -= 1
        row = self._amendment_rows[id(said.amendments[known - 1])] if known else None
        for amendment in said.amendments[known:]:
            self.amendments.append([amendment.line, _index(self.texts, amendment.text), row])
            row = self._amendment_rows[id(amendment)] = len(self.amendments) - 1
        return row

    def _indexes(self, statements: tuple[Citation, ...]) -> list[int]:
        return [_index(self.statements, said) for said in statements]

    def _change(self, change: SettingChange) -> list[Any]:
        """Its summary, and both sides of each field that the summary has cut."""
        sides = [(field.name, _text(field.old), _text(field.new)) for field in change.fields]
        long_fields = [
            [name, _index(self.texts, old), _index(self.texts, new)]
            for name, old, new in sides
            if change.kind != "withdrawn" and max(len(old), len(new)) > _SHORT
        ]
        return [change.line, describe_setting(change), long_fields]


def _index(table: dict[T, int], value: T) -> int:
    return table.setdefault(value, len(table))


def _text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, indent=1)


def _lanes(timeline: Timeline) -> list[tuple[str, list[list[Any]]]]:
    values: dict[str, list[SettingValue]] = {f.section: [] for f in timeline.findings if f.section}
    for value in timeline.settings:
        values.setdefault(value.section, []).append(value)
    in_order = sorted(values, key=lambda section: send_order(section, "developer"))
    return [(section, _lane(values[section])) for section in in_order]


def _lane(values: list[SettingValue]) -> list[list[Any]]:
    """Each value's turn and request, its label, and a number that equal values share."""
    spans: list[list[Any]] = []
    kinds: dict[str, int] = {}
    for at, value in enumerate(values):
        neighbour = values[at - 1] if at else values[1] if len(values) > 1 else None
        if value.fields is None:
            spans.append([value.turn, value.request, None, 0])
        elif value.paths:
            spans.append([value.turn, value.request, paths_label(value.paths), at])
        else:
            label = lane_label(value.fields, (neighbour and neighbour.fields) or {})
            spans.append([value.turn, value.request, label, _index(kinds, repr(value.fields))])
    return spans
