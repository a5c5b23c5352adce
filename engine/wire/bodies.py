"""Reads the parts of a whole request body that a provider's cache is keyed on."""

from typing import Any, NamedTuple

from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.wire.chat import CHAT
from turncontext.wire.gemini import GEMINI
from turncontext.wire.items import as_dict, get_fields, is_record

# The providers' names for each field of a body.
_MESSAGES = ("messages", "input", "contents")
_SYSTEM = ("system", "instructions", "system_instruction", "systemInstruction")
_TOOLS = ("tools", "functions")
_HELD_BY_THE_SERVER = ("previous_response_id", "conversation")

_CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
# Marks are looked for only under these fields. Elsewhere, as in a tool's schema, the name is data.
_PART_LISTS = ("content", "output")


class RequestBody(NamedTuple):
    """A body, in the order of the prompt.

    `tools` and `system` are each wrapped as `{"content": ...}`, so they can be treated as messages.
    """

    tools: Item
    system: Item
    messages: Any


def parse_body(given: object) -> RequestBody:
    """Read the JSON body of a request in any format, or the keyword arguments of its client.

    Raises:
        InvalidValue: It has no messages, or the server holds some of the conversation.
    """
    fields = get_fields(given)
    config = fields.get("config")
    if is_record(config):  # Gemini's client has the tools and the system prompt there.
        fields = get_fields(config) | fields
    messages = _get_first(fields, _MESSAGES)
    if messages is None or _get_first(fields, _HELD_BY_THE_SERVER):
        expected = f"a body that holds the whole conversation, in {' or '.join(_MESSAGES)}"
        raise invalid("request", given, expected)
    if isinstance(messages, str):
        format = GEMINI if "contents" in fields else CHAT
        messages = [format.build_input([messages])]
    elif is_record(messages):
        messages = [messages]
    return RequestBody(
        tools={"content": _get_first(fields, _TOOLS) or None},
        system={"content": _get_first(fields, _SYSTEM) or None},
        messages=messages,
    )


def has_cache_mark(value: Any) -> bool:
    """Return whether a message, a part or a list of them carries a cache mark."""
    if isinstance(value, list | tuple):
        return any(map(has_cache_mark, value))
    if not is_record(value):
        return False
    fields = get_fields(value)
    if any(mark in fields for mark in _CACHE_MARKS):
        return True
    return any(has_cache_mark(fields.get(name)) for name in _PART_LISTS)


def strip_cache_marks(value: Any) -> Any:
    """Return a copy without cache marks, for comparing with another request.

    A lone text part becomes a string, since callers turn a string into a part to mark it.
    """
    if isinstance(value, list | tuple):
        parts = [strip_cache_marks(part) for part in value]
        is_lone_text = len(parts) == 1 and is_record(parts[0]) and set(parts[0]) == {"type", "text"}
        return parts[0]["text"] if is_lone_text else parts
    if not is_record(value):
        return value
    stripped = {}
    for name, field in as_dict(value).items():
        if name in _PART_LISTS:
            stripped[name] = strip_cache_marks(field)
        elif name not in _CACHE_MARKS:
            stripped[name] = field
    return stripped


def _get_first(fields: Item, names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)
