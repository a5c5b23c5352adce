"""Recognises the model's output when a caller hands it over a second time."""

import json
from collections.abc import Sequence

from turncontext.wire.format import Format
from turncontext.wire.items import get_fields, is_record
from turncontext.wire.message import Message


def is_whole_response(format: Format, given: object) -> bool:
    """Return whether `given` is a client's finished response, and not a message or a chunk."""
    if not is_record(given):
        return False
    fields = get_fields(given)
    if format.unpack_response(fields) is None:
        return False
    # Each chunk of a Gemini stream has the shape of a response. Only the last says why it ended.
    candidates = map(get_fields, fields.get("candidates") or ())
    return all(one.get("finish_reason") or one.get("finishReason") for one in candidates)


def find_repeats(
    format: Format, earlier: Sequence[Message], output: Sequence[Message], is_whole: bool
) -> set[int]:
    """Return the indexes of the messages in `output` that `earlier` surely holds already.

    Args:
        earlier: The replies and results at the end of the history, oldest first.
        is_whole: Whether `output` is a whole response.
    """
    replies = [message for message in earlier if message.speaker == "model"]
    last_reply: list[Message] = []
    for message in earlier:
        if message.speaker == "model":
            last_reply.append(message)
        else:
            last_reply = []

    repeats: set[int] = set()
    if is_whole and last_reply:
        # A stream may have given the first items of the response already.
        pairs = zip(last_reply, output, strict=False)
        if len(last_reply) <= len(output) and all(_is_same(old, new) for old, new in pairs):
            repeats.update(range(len(last_reply)))
    known = {_encode(message) for message in replies if _is_unique(format, message)}
    for index, message in enumerate(output):
        if known and _encode(message) in known:
            repeats.add(index)
    return repeats


def _is_unique(format: Format, message: Message) -> bool:
    """A provider never reuses the id of an item, and never repeats a whole compacting reply."""
    if format.whole_turns:
        return message.compacts
    return bool(_get_id(message))


def _is_same(old: Message, new: Message) -> bool:
    """A stream's item may differ from the response's in its status, or in what is encrypted."""
    if old.raw == new.raw:
        return True
    if _get_id(old) is None or _get_id(old) != _get_id(new):
        return False
    has_same_calls = [call.id for call in old.calls] == [call.id for call in new.calls]
    fields = ("content", "arguments")
    return has_same_calls and all(old.raw.get(field) == new.raw.get(field) for field in fields)


def _get_id(message: Message) -> object:
    return message.raw.get("id")


def _encode(message: Message) -> str:
    return json.dumps(message.raw, sort_keys=True)
