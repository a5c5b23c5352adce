"""Checks what a caller hands over to be kept, and makes plain messages of it."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.wire.chat import CHAT
from turncontext.wire.format import Format
from turncontext.wire.formats import FORMATS, find_formats
from turncontext.wire.gemini import GEMINI
from turncontext.wire.items import as_dict, get_fields, is_record, refusing_malformed
from turncontext.wire.responses import RESPONSES, is_message
from turncontext.wire.shape import Shape

_SAMPLE = 8


def parse_input(
    shape: Shape, pieces: Sequence[Any], speaker: Literal["user", "model"]
) -> Iterator[Item]:
    """The messages in `pieces`. Neighbouring parts make one, which is `speaker`'s or a tool's."""
    format = shape.format
    with refusing_malformed():
        opened = [one for piece in pieces for one in _opened(shape, piece)]
    for are_parts, group in groupby(opened, lambda one: _is_part(format, one)):
        run = list(group)
        if not are_parts:
            yield from run
        elif speaker == "user":
            yield format.build_input(run)
        elif format.results_are_parts and all(map(is_record, run)):
            as_users = format.build_message("user", run)
            is_output = format.read(as_users).results
            yield as_users if is_output else format.build_message(format.model_role, run)
        else:
            raise invalid("message", run[0], "a whole message, or the client's response")


def require_format(format: Format, history: Sequence[Any]) -> None:
    """Refuses a list that would be misread. Its two ends tell, and reading all would be slow."""
    for raw in filter(is_record, [*history[:_SAMPLE], *history[-_SAMPLE:]]):
        with refusing_malformed():
            possible = find_formats(raw)
            if format in possible:
                continue
            message = possible[0].read(raw)
        # Some servers take another format's images or thinking, which is no concern of ours.
        if message.calls or message.results or GEMINI in (format, *possible):
            raise _wrong_format(format, raw, possible)


def _opened(shape: Shape, piece: object) -> list[Any]:
    if isinstance(piece, str):
        return [piece]
    format = shape.format
    for own in FORMATS:
        if (messages := own.unpack_response(get_fields(piece))) is not None:
            if own is not format:
                raise _wrong_format(format, piece, (own,))
            return [_checked(shape, format.to_json(message)) for message in messages]
    return [_checked(shape, format.to_json(piece))]


def _checked(shape: Shape, item: Item) -> Item:
    format = shape.format
    possible = (format,) if format.recognises(item) else find_formats(item)
    if format not in possible and not _is_let_through(shape, item, possible):
        raise _wrong_format(format, item, possible)
    if not format.is_part(item) and not format.is_message(item):
        raise invalid("message", item, f"a message of {format.dialect}, or the client's response")
    format.read(item)  # a malformed message must fail now, and not when its log is read
    return item


def _is_let_through(shape: Shape, item: Item, possible: Sequence[Format]) -> bool:
    """A session with no dialect has always kept Chat messages that have nothing to pair."""
    if shape != Shape() or CHAT not in possible or "role" not in item:
        return False
    message = CHAT.read(item)
    return not message.calls and not message.results


def _is_part(format: Format, piece: str | Item) -> bool:
    return isinstance(piece, str) or format.is_part(piece)


def _wrong_format(format: Format, given: object, possible: Sequence[Format]) -> Exception:
    right = " or ".join(f"dialect={other.dialect}()" for other in possible)
    return invalid("message", given, f"the format of {format.dialect}; this one needs {right}")


def parse_fragment_item(given: object) -> Item:
    item = as_dict(given)
    message = RESPONSES.read(item)
    is_text = RESPONSES.is_only_text(message)
    if not (is_message(item) and message.speaker in ("developer", "user") and is_text):
        raise invalid("item", item, "a developer or user message that holds only text")
    return RESPONSES.build_text_message(message.speaker, message.texts)
