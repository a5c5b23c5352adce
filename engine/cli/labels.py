"""Short wordings of settings and sizes, which the commands and the page share."""

import json
from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from turncontext.changes import FieldChange
    from turncontext.reports.findings import FileReport
    from turncontext.reports.timeline import Mark, SettingChange, Timeline

_LONGEST_VALUE = 48
_MOST_FIELDS = 20  # in a change
_MOST_PATHS = 3  # in a lane
_LEAD_IN = 16  # characters shown before the first that differs
# A lane's label has these only if it has nothing else, or if nothing else has changed.
_MINOR_FIELDS = ("instructions", "in_system_prompt", "role", "own_message", "keys", "description")
# What a section of the user's own has unless it says otherwise.
_DEFAULTS: tuple[tuple[str, object], ...] = (
    ("role", "developer"),
    ("own_message", False),
    ("keys", {}),
    ("description", None),
)


def describe_setting(change: "SettingChange") -> str:
    if change.kind == "withdrawn":
        return f"{change.section} withdrawn"
    if change.kind == "added":
        return describe_fields(f"{change.section} added", {f.name: f.new for f in change.fields})
    fields = list(map(describe_field, change.fields[:_MOST_FIELDS]))
    if (more := len(change.fields) - _MOST_FIELDS) > 0:
        fields.append(f"and {more:,} more")
    return f"{change.section} changed: {'; '.join(fields)}"


def describe_field(field: "FieldChange") -> str:
    if field.kind == "removed":
        return f"{field.name} removed"
    if field.kind == "added":
        return f"{field.name} added {brief(field.new)}"
    return f"{field.name} {brief(field.old, field.new)} -> {brief(field.new, field.old)}"


def describe_source(report: "FileReport | Timeline") -> list[str]:
    """What wrote a file, as far as it says."""
    dialect = report.dialect and f"{report.dialect} dialect"
    return list(filter(None, (report.release and f"Codex {report.release}", dialect)))


def describe_fields(section: str, fields: dict[str, Any]) -> str:
    shown = (f"{name} {brief(value)}" for name, value in _without_defaults(fields).items())
    return f"{section}: {'; '.join(shown)}"


def _without_defaults(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if (name, value) not in _DEFAULTS}


def describe_mark(mark: "Mark") -> str:
    return f"{mark.kind}, line {mark.line}" + (f": {mark.detail}" if mark.detail else "")


def brief(value: object, unlike: object = None) -> str:
    """As JSON. A long value is cut so that the part that differs from `unlike` stays."""
    return _excerpt(_json(value), "" if unlike is None else _json(unlike))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _excerpt(text: str, unlike: str) -> str:
    shared = 0 if text == unlike else sum(takewhile(bool, map(eq, text, unlike)))
    if max(len(text), len(unlike)) > _LONGEST_VALUE and shared > _LONGEST_VALUE - _LEAD_IN:
        text = "…" + text[shared - _LEAD_IN :]
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"


def size_label(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def lane_label(fields: dict[str, Any], unlike: dict[str, Any]) -> str:
    """A section's value in a few words, which tell it from its neighbour `unlike`."""
    shown = {n: v for n, v in _without_defaults(fields).items() if v or n == "value"}
    major = {name: value for name, value in shown.items() if name not in _MINOR_FIELDS}
    if major and major != {n: v for n, v in unlike.items() if v and n not in _MINOR_FIELDS}:
        shown = major
    return " · ".join(_words(shown, unlike)) or "off"


def paths_label(paths: Sequence["FieldChange"]) -> str:
    """For a later value of a `State`."""
    more = ["…"] * (len(paths) > _MOST_PATHS)
    return " · ".join([*map(describe_field, paths[:_MOST_PATHS]), *more])


def _words(fields: dict[str, Any], unlike: dict[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        other = unlike.get(name)
        if isinstance(value, str):
            yield " ".join(_excerpt(value, other if isinstance(other, str) else "").split())
        else:
            yield name.replace("_", " ") if value is True else brief(value, other)
