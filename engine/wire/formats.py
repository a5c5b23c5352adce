"""The list of formats, and the reading of a message whose format nobody has named."""

from typing import Any

from turncontext.wire.anthropic import ANTHROPIC
from turncontext.wire.chat import CHAT
from turncontext.wire.converse import CONVERSE
from turncontext.wire.format import Format
from turncontext.wire.gemini import GEMINI
from turncontext.wire.items import get_fields
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES

# A message that fits several formats is guessed to be in the first.
FORMATS: tuple[Format, ...] = (RESPONSES, CHAT, ANTHROPIC, GEMINI, CONVERSE)


def find_formats(raw: Any) -> tuple[Format, ...]:
    """Return the formats that a message or a part can be in. Plain text fits several."""
    item = get_fields(raw)
    is_plain = item.keys() == {"role", "content"} and type(item["content"]) is str
    if is_plain:
        candidates = tuple(format for format in FORMATS if format.takes_string_content)
    elif sure := tuple(format for format in FORMATS if format.recognises(item)):
        return sure
    else:
        candidates = tuple(format for format in FORMATS if format.could_hold(item))
    if "role" not in item:
        return candidates
    with_the_role = tuple(one for one in candidates if item["role"] in one.speaking_roles)
    return with_the_role or candidates


def guess_format(raw: Any) -> Format:
    """Return the likeliest format, for code that looks at one message and was given no dialect."""
    return find_formats(raw)[0]


def read_any(raw: Any) -> Message:
    """Read the speaker, the texts and any compaction of a message in any format.

    It may miss calls and results. In return, the commonest layouts are read much more quickly than
    by `guess_format`, which all others are left to.
    """
    item = raw if type(raw) is dict else get_fields(raw)
    if "type" in item:
        return RESPONSES.skim(raw)
    if "parts" in item:
        return GEMINI.read(raw)
    content = item.get("content")
    has_untyped_parts = type(content) is list and any(map(_is_untyped, content))
    if "content" not in item or has_untyped_parts:
        return guess_format(raw).read(raw)
    # A reply's blocks may hold Anthropic's compaction.
    has_blocks = item.get("role") == "assistant" and not isinstance(content, str)
    if has_blocks or "clear_at" in item:
        return ANTHROPIC.read(raw)
    return RESPONSES.read(raw)


def _is_untyped(part: object) -> bool:
    return type(part) is dict and "type" not in part
