"""Short wordings of settings and sizes, which the commands and the page share."""

import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from turncontext.reports.timeline import SettingChange

_LONGEST_VALUE = 48


def describe_setting(change: "SettingChange") -> str:
    if change.kind == "withdrawn":
        return f"{change.section} withdrawn"
    fields = (
        f"{field.name} {brief(field.new)}"
        if change.kind == "added"
        else f"{field.name} {brief(field.old)} -> {brief(field.new)}"
        for field in change.fields
    )
    return f"{change.section} {change.kind}: {'; '.join(fields)}"


def brief(value: object) -> str:
    text = json.dumps(
        value[: _LONGEST_VALUE * 2] if isinstance(value, str) else value, ensure_ascii=False
    )
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"


def size_label(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def lane_label(fields: dict[str, Any]) -> str:
    """A section's value in a few words. Prose is shown only where there is nothing else."""
    shown = {name: value for name, value in fields.items() if value}
    words = [
        value
        if isinstance(value, str)
        else name.replace("_", " ")
        if value is True
        else brief(value)
        for name, value in shown.items()
        if name not in ("instructions", "in_system_prompt") or len(shown) == 1
    ]
    return " · ".join(" ".join(word[:_LONGEST_VALUE].split()) for word in words) or "off"
