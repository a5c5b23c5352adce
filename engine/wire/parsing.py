"""Checks what a caller hands over, and makes plain messages of it."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.wire.format import Format
from turncontext.wire.formats import FORMATS, find_formats
from turncontext.wire.items import as_dict, get_fields, is_record, refusing_malformed
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES, is_message
from turncontext.wire.shape import Shape

# What LangChain's dumps have in place of a role.
_FRAMEWORK_TYPES = ("human", "ai", "system", "tool")
# What other APIs have in place of `content`. Such a message would be dropped as an empty one.
_FOREIGN_CONTENT_FIELDS = ("text", "message", "contents", "blocks")
# How other SDKs spell a call and a result. Taken for plain parts, they would get an update between.
_FOREIGN_TOOL_PARTS = (
    "tool-call",
    "tool-result",
    "tool-invocation",
    "toolCall",
    "toolResult",
    "tool_call",
    "tool_call_response",
    "function_call",
    "function_result",
)


def parse_input(
    shape: Shape, pieces: Sequence[Any], speaker: Literal["user", "model"]
) -> Iterator[Item]:
    """Yield the messages that `pieces` stand for, as plain JSON values.

    Args:
        pieces: Strings, parts, messages and whole responses, in any mix.
        speaker: Whose message neighbouring strings and parts make.

    Raises:
        InvalidValue: A piece is malformed, or is in another format.
    """
    format = shape.format
    with refusing_malformed():
        parsed = [one for piece in pieces for one in _parse_piece(format, piece)]
    for are_parts, group in groupby(parsed, lambda one: _is_part(format, one)):
        if not are_parts:
            yield from group
        elif speaker == "user":
            yield format.build_input(list(group))
        else:
            yield _build_output(format, list(group))


def parse_fragment_item(given: object) -> Item:
    """Return an item such as `Fragment.to_item` makes, with its role and texts only.

    Raises:
        InvalidValue: It is not a developer or user message that holds only text.
    """
    item = as_dict(given)
    message = RESPONSES.read(item)
    has_our_role = is_message(item) and message.speaker in ("developer", "user")
    if not has_our_role or not RESPONSES.is_only_text(message):
        raise invalid("item", item, "a developer or user message that holds only text")
    return RESPONSES.build_text_message(message.speaker, message.texts)


def require_format(format: Format, history: Sequence[Message]) -> None:
    """Raise `InvalidValue` for a list that `format` has misread.

    Another format's images or thinking pass, since some servers take them and they change nothing
    that we read. Calls, results, roles and layouts that are not this format's do not.

    Checking every message would be slow. `Format.read` marks a message as odd if it has a role or
    a part that is not usual. So those are checked, and one message for each set of fields.
    """
    examples: dict[object, Any] = {}
    suspects = []
    for message in history:
        raw = message.raw
        if message.is_odd:
            suspects.append(raw)
        elif type(raw) is dict:
            examples[tuple(raw)] = raw
        else:
            examples[type(raw)] = raw
    with refusing_malformed():
        for raw in (*suspects, *examples.values()):
            if is_record(raw):
                _require_readable(format, raw)
            else:
                _require_known_parts(format, raw)


def _require_readable(format: Format, raw: Any) -> None:
    possible = find_formats(raw)
    if format not in possible:
        foreign = possible[0].read(raw)
        has_our_layout = all(one.takes_string_content for one in (format, *possible))
        if foreign.calls or foreign.results or not has_our_layout:
            raise _build_format_error(format, raw, possible)
    _require_known_shape(format, get_fields(raw))


def _require_known_shape(format: Format, item: Item) -> None:
    """Refuse what no provider has, such as the messages of a framework or of another SDK."""
    expected = f"a message of {format.dialect}"
    role = item.get("role")
    # A store may keep any instruction in the role "developer".
    if role not in format.speaking_roles and role != "developer":
        roles = ", ".join(filter(None, format.speaking_roles))
        raise invalid("message", item, f"{expected}, whose role is one of {roles}")
    if role is None and "content" in item and item.get("type") in _FRAMEWORK_TYPES:
        raise invalid("message", item, f"{expected}; for a framework's messages, use its adapter")
    has_words_elsewhere = role is not None and any(map(item.get, _FOREIGN_CONTENT_FIELDS))
    if not format.is_message(item) or (has_words_elsewhere and not format.get_parts(item)):
        raise invalid("message", item, expected)
    _require_known_parts(format, item)


def _require_known_parts(format: Format, raw: Any) -> None:
    for part in format.get_parts(raw):
        if is_record(part):
            fields = get_fields(part)
            is_known = fields.get("type") not in _FOREIGN_TOOL_PARTS and format.knows_part(fields)
        else:
            is_known = hasattr(part, "getpixel")  # Gemini's client takes a PIL image.
        if not is_known:
            raise invalid("part", part, f"a part of a message of {format.dialect}")


def _parse_piece(format: Format, piece: object) -> list[Any]:
    """Return the strings, parts or messages in one piece. Only a response can hold several."""
    if isinstance(piece, str):
        return [piece]
    for other in FORMATS:
        messages = other.unpack_response(get_fields(piece))
        if messages is None:
            continue
        if other is not format:
            raise _build_format_error(format, piece, (other,))
        return [_parse_item(format, message) for message in messages]
    return [_parse_item(format, piece)]


def _parse_item(format: Format, given: object) -> Item:
    item = format.to_json(given)
    if not format.recognises(item):
        possible = find_formats(item)
        if format not in possible:
            raise _build_format_error(format, item, possible)
    if not format.is_part(item) and not format.is_message(item):
        raise invalid("message", item, f"a message of {format.dialect}, or the client's response")
    if format.is_part(item) and item.get("type") not in _FRAMEWORK_TYPES:
        _require_known_parts(format, format.build_message("user", [item]))
    else:
        _require_known_shape(format, item)
    format.read(item)  # A malformed message must fail now, and not when its log is read.
    return item


def _is_part(format: Format, piece: str | Item) -> bool:
    return isinstance(piece, str) or format.is_part(piece)


def _build_output(format: Format, parts: list[Any]) -> Item:
    """Return the message for loose parts: the user's if they hold results, or else a reply."""
    if not format.results_are_parts or not all(map(is_record, parts)):
        raise invalid("message", parts[0], "a whole message, or the client's response")
    user_turn = format.build_message("user", parts)
    if format.read(user_turn).results:
        return user_turn
    return format.build_message(format.model_role, parts)


def _build_format_error(format: Format, given: object, possible: Sequence[Format]) -> Exception:
    right = " or ".join(f"dialect={other.dialect}()" for other in possible)
    return invalid("message", given, f"the format of {format.dialect}; this one needs {right}")
