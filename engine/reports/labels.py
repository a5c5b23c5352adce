"""Short descriptions of settings, changes and sizes, which the commands and the page share.

A long value is cut. Where it stands beside another, the cut keeps the part in which they differ.

In a timeline's labels, each text or key that has right-to-left letters stands between Unicode's
isolates, so that the page can draw it as one piece. `remove_isolates` takes them out for a
terminal. Isolates that the file itself holds are spelled out. Nothing else is escaped: the caller
does that.
"""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from turncontext.changes import Change, FieldChange
    from turncontext.reports.findings import FileReport
    from turncontext.reports.timeline import Mark, SettingChange, Timeline

MAX_VALUE_LENGTH = 48  # in characters; a longer value is cut
_LEAD_IN_LENGTH = 16  # characters that a cut keeps ahead of the first that differs
_MAX_LISTED = 20  # of the fields in a change, or the tools in a section
_MAX_PATHS_IN_A_LANE = 3

_LEFT_TO_RIGHT_ISOLATE = "\u2066"
_RIGHT_TO_LEFT_ISOLATE = "\u2067"
_END_OF_ISOLATE = "\u2069"
_ANY_ISOLATE = re.compile("[\u2066-\u2069]")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_KEY_IN_A_PATH = re.compile(rf'{_JSON_STRING.pattern}|[^.\[\]"]+')

# A lane's label shows these fields only if the others do not tell its value from its neighbour.
_MINOR_FIELDS = ("instructions", "in_system_prompt", "role", "own_message", "keys", "description")
# The options of a user's own section, which are left out while they have these defaults.
_DEFAULT_OPTIONS: tuple[tuple[str, object], ...] = (
    ("own_message", False),
    ("keys", {}),
    ("description", None),
)


class ToolsByName(dict[str, Any]):
    """The fields of a `Tools` section: each tool's definition. Labels give only the names."""


def describe_count(count: int, noun: str) -> str:
    """Return, for example, "1 turn" or "1,200 turns"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def describe_size(byte_count: int) -> str:
    """Return, for example, "512 B" or "1.5 MB"."""
    if byte_count < 1000:
        return f"{byte_count} B"
    size = byte_count / 1000
    for unit in ("kB", "MB"):
        if size < 1000:
            return f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def describe_source(report: "FileReport | Timeline") -> list[str]:
    """Return what a file says of its writer, such as ["Codex 0.136.0"] or ["chat dialect"]."""
    facts = []
    if report.release:
        facts.append(f"Codex {report.release}")
    if report.dialect:
        facts.append(f"{report.dialect} dialect")
    return facts


def describe_mark(mark: "Mark") -> str:
    """Return, for example, "rollback, line 40: 1 turn(s)"."""
    heading = f"{mark.kind}, line {mark.line}"
    if not mark.detail:
        return heading
    detail = _spell_out_isolates(mark.detail)
    if mark.parent:
        detail = detail.replace(_spell_out_isolates(mark.parent), _isolate(mark.parent), 1)
    return f"{heading}: {detail}"


def describe_change(change: "Change") -> str:
    """Describe a result of `diff`, with all of its fields and no isolates."""
    summary = f"{change.section} {change.kind}"
    if change.fields:
        summary += ": " + "; ".join(map(_describe_field_change, change.fields))
    return remove_isolates(summary)


def describe_setting_change(change: "SettingChange") -> str:
    """Describe a change in a timeline. Of very many changed fields, the last are only counted."""
    section = _isolate(change.section)
    if change.kind == "withdrawn":
        return f"{section} withdrawn"
    if change.kind == "added":
        fields = {field.name: field.new for field in change.fields}
        are_tools = any(field.kind == "added" for field in change.fields)
        if are_tools:
            fields = ToolsByName(fields)
        return f"{section} added: {describe_value(fields)}"
    shown = [_describe_field_change(field) for field in change.fields[:_MAX_LISTED]]
    return f"{section} changed: {'; '.join(_count_the_rest(shown, len(change.fields)))}"


def describe_value(fields: dict[str, Any]) -> str:
    """Describe a section's whole value, as in `sandbox "read-only"; approval "never"`."""
    if isinstance(fields, ToolsByName):
        return f"tools {_list_names(fields)}"
    shown = drop_default_options(fields)
    return "; ".join(f"{_isolate(name)} {_abbreviate(value)}" for name, value in shown.items())


def label_value(fields: dict[str, Any], neighbour: dict[str, Any]) -> str:
    """Name a section's value in a few words for its lane, as in "read-only · never".

    Args:
        neighbour: The fields of the value beside it in the lane, from which the label must tell it.
            Tools that it lacks, or defines in another way, are named first.
    """
    if isinstance(fields, ToolsByName):
        return _list_names(sorted(fields, key=lambda name: fields[name] == neighbour.get(name)))
    shown = {}
    for name, value in drop_default_options(fields).items():
        is_state_data = name == "value"  # An empty cart is worth showing.
        if value or is_state_data:
            shown[name] = value

    major = _drop_minor_fields(shown)
    set_in_neighbour = {name: value for name, value in neighbour.items() if value}
    if major and major != _drop_minor_fields(set_in_neighbour):
        shown = major
    words = [_label_field(name, value, neighbour.get(name)) for name, value in shown.items()]
    return " · ".join(words) or "off"


def label_paths(paths: Sequence["FieldChange"]) -> str:
    """Name a later value of a `State` for its lane, by the first paths that changed."""
    words = [_describe_field_change(path) for path in paths[:_MAX_PATHS_IN_A_LANE]]
    if len(paths) > _MAX_PATHS_IN_A_LANE:
        words.append("…")
    return " · ".join(words)


def remove_isolates(label: str) -> str:
    """Return a label for a terminal, where isolates would show as stray characters."""
    return _ANY_ISOLATE.sub("", label)


def _list_names(names: Collection[str]) -> str:
    """List the names of tools, which are ASCII. Of very many, the last are only counted."""
    return ", ".join(_count_the_rest(list(names)[:_MAX_LISTED], len(names)))


def _count_the_rest(shown: list[str], total: int) -> list[str]:
    if len(shown) < total:
        return [*shown, f"and {total - len(shown):,} more"]
    return shown


def _label_field(name: str, value: object, neighbour: object) -> str:
    """Show text without quotes and on one line, a true flag by its name, and the rest as JSON."""
    if value is True:
        return _isolate(name.replace("_", " "))
    if not isinstance(value, str):
        return _abbreviate(value, beside=neighbour)
    neighbour_text = neighbour if isinstance(neighbour, str) else ""
    start, end = _choose_cut(value, beside=neighbour_text)
    shown = _add_ellipses(value[start:end], start, end, len(value))
    return _isolate(" ".join(shown.split()), whole=value)


def _describe_field_change(field: "FieldChange") -> str:
    name = _KEY_IN_A_PATH.sub(lambda key: _isolate(key[0]), field.name)
    if field.kind == "removed":
        return f"{name} removed"
    if field.kind == "added":
        return f"{name} added {_abbreviate(field.new)}"
    old = _abbreviate(field.old, beside=field.new)
    new = _abbreviate(field.new, beside=field.old)
    return f"{name} {old} -> {new}"


def drop_default_options(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a section's fields without the options, such as `role`, that have their defaults."""
    is_a_state = "value" in fields and "keys" in fields
    defaults = (*_DEFAULT_OPTIONS, ("role", "user" if is_a_state else "developer"))
    return {name: value for name, value in fields.items() if (name, value) not in defaults}


def _drop_minor_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _MINOR_FIELDS}


def _abbreviate(value: object, beside: object = None) -> str:
    """Return `value` as JSON, cut so that the part which differs from `beside` stays."""
    text = json.dumps(value, ensure_ascii=False)
    beside_text = "" if beside is None else json.dumps(beside, ensure_ascii=False)
    start, end = _choose_cut(text, beside_text)
    shown = text[start:end]
    if not shown.isascii():
        shown = _isolate_strings(text, start, end)
    return _add_ellipses(shown, start, end, len(text))


def _choose_cut(text: str, beside: str) -> tuple[int, int]:
    """Return the start and end of the part to show, leaving room for an ellipsis at each cut.

    The end of a long text is cut, and also its start if `beside` has much the same start.
    """
    start = 0
    room = MAX_VALUE_LENGTH
    either_is_long = max(len(text), len(beside)) > MAX_VALUE_LENGTH
    if either_is_long and text != beside:
        shared_length = _measure_shared_start(text, beside)
        if shared_length > MAX_VALUE_LENGTH - _LEAD_IN_LENGTH:
            start = shared_length - _LEAD_IN_LENGTH
            room -= 1
    if len(text) - start > room:
        return start, start + room - 1
    return start, len(text)


def _add_ellipses(shown: str, start: int, end: int, whole_length: int) -> str:
    if start > 0:
        shown = "…" + shown
    if end < whole_length:
        shown += "…"
    return shown


def _measure_shared_start(one: str, other: str) -> int:
    for index, (left, right) in enumerate(zip(one, other, strict=False)):
        if left != right:
            return index
    return min(len(one), len(other))


def _isolate_strings(json_text: str, start: int, end: int) -> str:
    """Return a part of some JSON, with each string isolated, even one that the cut goes through."""
    pieces = []
    position = start
    for string in _JSON_STRING.finditer(json_text):
        if string.start() >= end:
            break
        if string.end() <= start:
            continue
        shown_from = max(string.start(), start)
        pieces.append(json_text[position:shown_from])
        position = min(string.end(), end)
        pieces.append(_isolate(json_text[shown_from:position], whole=json.loads(string[0])))
    pieces.append(json_text[position:end])
    return "".join(pieces)


def _isolate(text: str, whole: str | None = None) -> str:
    """Return `text` between isolates if it has right-to-left characters.

    Args:
        whole: The value that `text` was cut from. Its first letter gives the direction.
    """
    if text.isascii():
        return text
    text = _spell_out_isolates(text)
    if {"R", "AL", "AN"}.isdisjoint(map(unicodedata.bidirectional, text)):
        return text
    letters = filter(str.isalpha, whole or text)
    is_right_to_left = unicodedata.bidirectional(next(letters, "a")) in ("R", "AL")
    opening = _RIGHT_TO_LEFT_ISOLATE if is_right_to_left else _LEFT_TO_RIGHT_ISOLATE
    return opening + text + _END_OF_ISOLATE


def _spell_out_isolates(text: str) -> str:
    return _ANY_ISOLATE.sub(lambda isolate: f"\\u{ord(isolate[0]):04x}", text)
