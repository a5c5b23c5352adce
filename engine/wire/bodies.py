"""The parts of a whole request body that a provider's cache is keyed on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.wire.items import as_dict, get_fields, is_record

_MESSAGES = ("messages", "input", "contents")
_SYSTEM = ("system", "instructions", "system_instruction", "systemInstruction")
_TOOLS = ("tools", "functions")
_HELD_BY_THE_SERVER = ("previous_response_id", "conversation")
_CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
# Marks are looked for only here. Anywhere else, such as in a tool's schema, the name is data.
_PART_LISTS = ("content", "output")


class RequestBody(NamedTuple):
    """In the order of the prompt. The first two are one part with `content`, as a message is."""

    tools: Item
    system: Item
    messages: Any


def parse_body(given: object) -> RequestBody:
    """From the JSON of any format, or the keyword arguments of its client."""
    fields = get_fields(given)
    if is_record(config := fields.get("config")):  # Gemini's client
        fields = {**get_fields(config), **fields}
    messages = _first(fields, _MESSAGES)
    if messages is None or _first(fields, _HELD_BY_THE_SERVER):
        expected = f"a body that holds the whole conversation, in {' or '.join(_MESSAGES)}"
        raise invalid("request", given, expected)
    if isinstance(messages, str):
        is_gemini = "contents" in fields
        content = {"parts": [{"text": messages}]} if is_gemini else {"content": messages}
        messages = [{"role": "user", **content}]
    tools, system = ({"content": _first(fields, names) or None} for names in (_TOOLS, _SYSTEM))
    return RequestBody(tools, system, [messages] if is_record(messages) else messages)


def has_cache_mark(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(has_cache_mark, value))
    if not is_record(value):
        return False
    fields = get_fields(value)
    inner = map(fields.get, _PART_LISTS)
    return any(mark in fields for mark in _CACHE_MARKS) or any(map(has_cache_mark, inner))


def strip_cache_marks(value: Any) -> Any:
    """A lone text part becomes a string again, since only a part can carry a mark."""
    if isinstance(value, list | tuple):
        parts = list(map(strip_cache_marks, value))
        is_lone_text = len(parts) == 1 and is_record(parts[0]) and set(parts[0]) == {"type", "text"}
        return parts[0]["text"] if is_lone_text else parts
    if not is_record(value):
        return value
    return {
        name: strip_cache_marks(field) if name in _PART_LISTS else field
        for name, field in as_dict(value).items()
        if name not in _CACHE_MARKS
    }


def _first(fields: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)
