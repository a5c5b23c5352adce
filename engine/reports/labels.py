"""Short descriptions of settings, changes and sizes, which the commands and the page share.

A long value is cut. Where it stands beside another, the cut keeps the part in which they differ.
Nothing here is escaped: the caller does that for the terminal or the page.
"""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from turncontext.changes import Change, FieldChange
    from turncontext.reports.findings import FileReport
    from turncontext.reports.timeline import Mark, SettingChange, Timeline

MAX_VALUE_LENGTH = 48  # in characters; a longer value is cut
_LEAD_IN_LENGTH = 16  # characters that a cut keeps ahead of the first that differs
_MAX_FIELDS_IN_A_CHANGE = 20
_MAX_PATHS_IN_A_LANE = 3

# A lane's label shows these fields only if the others do not tell its value from its neighbour.
_MINOR_FIELDS = ("instructions", "in_system_prompt", "role", "own_message", "keys", "description")
# The options of a user's own section, which are left out while they have these defaults.
_DEFAULT_OPTIONS: tuple[tuple[str, object], ...] = (
    ("own_message", False),
    ("keys", {}),
    ("description", None),
)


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
    if mark.detail:
        return f"{mark.kind}, line {mark.line}: {mark.detail}"
    return f"{mark.kind}, line {mark.line}"


def describe_change(change: "Change") -> str:
    """Describe a result of `diff`, with all of its fields."""
    summary = f"{change.section} {change.kind}"
    if change.fields:
        summary += ": " + "; ".join(map(_describe_field_change, change.fields))
    return summary


def describe_setting_change(change: "SettingChange") -> str:
    """Describe a change in a timeline. Of very many changed fields, the last are only counted."""
    if change.kind == "withdrawn":
        return f"{change.section} withdrawn"
    if change.kind == "added":
        fields = {field.name: field.new for field in change.fields}
        return f"{change.section} added: {describe_value(fields)}"
    shown = [_describe_field_change(field) for field in change.fields[:_MAX_FIELDS_IN_A_CHANGE]]
    left_out = len(change.fields) - len(shown)
    if left_out:
        shown.append(f"and {left_out:,} more")
    return f"{change.section} changed: {'; '.join(shown)}"


def describe_value(fields: dict[str, Any]) -> str:
    """Describe a section's whole value, as in `sandbox "read-only"; approval "never"`."""
    shown = _drop_default_options(fields)
    return "; ".join(f"{name} {_abbreviate(value)}" for name, value in shown.items())


def label_value(fields: dict[str, Any], neighbour: dict[str, Any]) -> str:
    """Name a section's value in a few words for its lane, as in "read-only · never".

    Args:
        neighbour: The fields of the value beside it in the lane, from which the label must tell it.
    """
    shown = {}
    for name, value in _drop_default_options(fields).items():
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


def _label_field(name: str, value: object, neighbour: object) -> str:
    """Show text without quotes and on one line, a true flag by its name, and the rest as JSON."""
    if value is True:
        return name.replace("_", " ")
    if not isinstance(value, str):
        return _abbreviate(value, beside=neighbour)
    neighbour_text = neighbour if isinstance(neighbour, str) else ""
    return " ".join(_cut_text(value, beside=neighbour_text).split())


def _describe_field_change(field: "FieldChange") -> str:
    if field.kind == "removed":
        return f"{field.name} removed"
    if field.kind == "added":
        return f"{field.name} added {_abbreviate(field.new)}"
    old = _abbreviate(field.old, beside=field.new)
    new = _abbreviate(field.new, beside=field.old)
    return f"{field.name} {old} -> {new}"


def _drop_default_options(fields: dict[str, Any]) -> dict[str, Any]:
    is_a_state = "value" in fields and "keys" in fields
    defaults = (*_DEFAULT_OPTIONS, ("role", "user" if is_a_state else "developer"))
    return {name: value for name, value in fields.items() if (name, value) not in defaults}


def _drop_minor_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _MINOR_FIELDS}


def _abbreviate(value: object, beside: object = None) -> str:
    """Return `value` as JSON, cut so that the part which differs from `beside` stays."""
    text = json.dumps(value, ensure_ascii=False)
    if beside is None:
        return _cut_text(text, beside="")
    return _cut_text(text, beside=json.dumps(beside, ensure_ascii=False))


def _cut_text(text: str, beside: str) -> str:
    """Cut the end of a long text, and also its start if `beside` has much the same start."""
    either_is_long = max(len(text), len(beside)) > MAX_VALUE_LENGTH
    if either_is_long and text != beside:
        shared_length = _measure_shared_start(text, beside)
        if shared_length > MAX_VALUE_LENGTH - _LEAD_IN_LENGTH:
            text = "…" + text[shared_length - _LEAD_IN_LENGTH :]
    if len(text) > MAX_VALUE_LENGTH:
        return text[: MAX_VALUE_LENGTH - 1] + "…"
    return text


def _measure_shared_start(one: str, other: str) -> int:
    for index, (left, right) in enumerate(zip(one, other, strict=False)):
        if left != right:
            return index
    return min(len(one), len(other))
