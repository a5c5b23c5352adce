"""Gives the page each section's whole text at each request, in the space that the changes take.

A large section may change a little on every turn. So a *version* of a text is stored as the lines
that differ from the version before it, and `data.js` puts it together when it is shown:

    version 0    no previous    lines 0 to 0 become ["{", ' "qty": 1', "}"]
    version 1    previous 0     lines 1 to 2 become [' "qty": 3']

Two kinds of text have versions: a section's recorded value, and a statement with its amendments
applied. Only the newest text of each is kept in memory.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from turncontext.changes import FieldChange
from turncontext.fragments.extras import State, index_keyed_lists
from turncontext.fragments.json_text import encode_sorted, format_table, parse_path
from turncontext.reports.labels import MAX_VALUE_LENGTH, ToolsByName, drop_default_options
from turncontext.reports.timeline import Citation, SectionFields, SettingValue
from turncontext.rules.amendments import fold
from turncontext.rules.amendments.line_diff import Hunk, find_hunks
from turncontext.rules.statements import is_value_of


class VersionRow(NamedTuple):
    """A text, as the hunks that lead to it from an earlier row's text, or from no text."""

    previous_index: int | None
    hunks: list[Hunk]


class _Version(NamedTuple):
    row_index: int
    text: str


class Versions:
    """Collects the versions of texts.

    Attributes:
        rows: The table so far. The methods return indexes into it.
    """

    def __init__(self) -> None:
        self.rows: list[VersionRow] = []
        self._last_folded: dict[str, _Version] = {}  # by section
        self._statement_indexes: dict[str, int] = {}  # by the text before any amendment

    def add_values(self, values: Sequence[SettingValue]) -> Iterator[int | None]:
        """Yield the version of each of one section's values, or None if its label says it all."""
        last = None
        data: dict[str, Any] = {}  # of a `State`, whose later values have only the changed paths
        for value in values:
            if value.fields is None:
                last = None
            elif value.paths:
                _apply_paths(data, value.paths)
                last = self._add(_format_data(data), last)
            elif is_value_of(State, value.fields):
                data = _copy(index_keyed_lists(value.fields["value"], value.fields["keys"]))
                last = self._add(_format_data(data), last)
            elif isinstance(value.fields, ToolsByName) or _has_long_field(value.fields):
                last = self._add(_format_fields(value.fields), last)
            else:
                last = None
            yield last.row_index if last else None

    def add_folded(self, statement: Citation, count: int, previous_index: int | None) -> int | None:
        """Return the version of a statement after its first `count` amendments.

        Args:
            previous_index: Its version after one amendment fewer. None if `count` is 1.

        Returns:
            None if the last of those amendments does not fit.
        """
        if previous_index is None:
            previous_index = self._add_statement(statement.text)
        previous = self._last_folded.get(statement.section)
        if previous is None or previous.row_index != previous_index:
            # The statement is new, or a rollback has gone back to an earlier amendment.
            earlier = (amendment.text for amendment in statement.amendments[: count - 1])
            previous = _Version(previous_index, fold(statement.text, earlier) or "")
        text = fold(previous.text, [statement.amendments[count - 1].text])
        if text is None:
            return None
        version = self._add(text, previous)
        self._last_folded[statement.section] = version
        return version.row_index

    def _add_statement(self, text: str) -> int:
        if text not in self._statement_indexes:
            self._statement_indexes[text] = self._add(text, None).row_index
        return self._statement_indexes[text]

    def _add(self, text: str, previous: _Version | None) -> _Version:
        lines = text.split("\n")
        if previous is None:
            row = VersionRow(None, [Hunk(0, 0, lines)])
        else:
            row = VersionRow(previous.row_index, list(find_hunks(previous.text.split("\n"), lines)))
        self.rows.append(row)
        return _Version(len(self.rows) - 1, text)


def format_in_full(value: object) -> str:
    """Return a field's whole value: text as it is, None as no text, and the rest as JSON."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, indent=1)


def _has_long_field(fields: SectionFields) -> bool:
    return any(len(repr(value)) > MAX_VALUE_LENGTH for value in fields.values())


def _format_fields(fields: SectionFields) -> str:
    """Return each field's name on a line, and its value indented below."""
    lines = []
    for name, value in drop_default_options(fields).items():
        if value is not None:
            lines.append(f"{name}:")
            lines += [f"  {line}" for line in format_in_full(value).split("\n")]
    return "\n".join(lines)


def _format_data(data: dict[str, Any]) -> str:
    if not data:
        return "{}"
    return format_table(data)


def _apply_paths(data: dict[str, Any], paths: Sequence[FieldChange]) -> None:
    """Change a state's data in place."""
    for path in paths:
        is_other_argument = path.name.startswith("(")  # such as "(description)"
        if is_other_argument:
            continue
        *parent_keys, key = parse_path(path.name)
        table = data
        for parent_key in parent_keys:
            table = table[parent_key]
        if path.kind == "removed":
            del table[key]
        else:
            table[key] = _copy(path.new)


def _copy(data: Any) -> Any:
    return msgspec.json.decode(encode_sorted(data))
