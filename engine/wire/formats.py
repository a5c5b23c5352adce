"""Tells which format a message is in."""

from typing import Any

from turncontext.wire.anthropic import ANTHROPIC
from turncontext.wire.chat import CHAT
from turncontext.wire.format import Format, part_types
from turncontext.wire.gemini import GEMINI
from turncontext.wire.items import get_fields
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES

FORMATS: tuple[Format, ...] = (RESPONSES, CHAT, ANTHROPIC, GEMINI)


def find_formats(raw: Any) -> tuple[Format, ...]:
    """The formats that a message or a part can be in. Plain text fits several."""
    item = get_fields(raw)
    if "parts" not in item and len(item) == 2 and type(item.get("content")) is str:
        candidates = FORMATS[:-1]
    elif sure := tuple(format for format in FORMATS if format.recognises(item)):
        return sure
    elif "role" not in item:
        return (CHAT, ANTHROPIC) if item.get("type") == "text" else FORMATS
    else:
        candidates = (CHAT, ANTHROPIC) if "text" in part_types(item) else FORMATS[:-1]
    role = item.get("role")
    return tuple(format for format in candidates if role in format.speaking_roles) or candidates


def guess_format(raw: Any) -> Format:
    """The likeliest format, for code that looks at one message and was given no dialect."""
    return find_formats(raw)[0]


def read_any(raw: Any) -> Message:
    """Reads a message of any format well enough to know what it tells the model, and quickly."""
    item = raw if type(raw) is dict else get_fields(raw)
    if "type" in item:
        return RESPONSES.read(raw)
    if "parts" in item:
        return GEMINI.read(raw)
    has_blocks = item.get("role") == "assistant" and not isinstance(item.get("content"), str)
    return (ANTHROPIC if has_blocks or "clear_at" in item else RESPONSES).read(raw)
