"""Lays a message out as headings and texts, for a person who wants to see all that it holds."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from turncontext.fragments.base import Item
from turncontext.wire.format import Format
from turncontext.wire.items import get_fields, is_record
from turncontext.wire.message import Call, Result

# The formats' names for a call's arguments.
_ARGUMENT_FIELDS = ("arguments", "input", "args")
# What a Chat reply can say outside its content.
_BESIDE_THE_CONTENT = ("refusal", "audio")
# The fields of a Responses item that make its heading, and those that are left out.
_HEADING_FIELDS = ("type", "role", "name", "call_id")
_HIDDEN_FIELDS = ("id", "status", "phase")


class Passage(NamedTuple):
    """Some texts under a heading, such as "user" or "call search c1"."""

    heading: str
    texts: list[str]


def outline_message(format: Format, item: Item) -> list[Passage]:
    """Return a message as one passage or more. Each call, result and thought gets its own."""
    if not format.whole_turns:
        return [_outline_item(item)]
    role = str(item.get("role") or "user")
    passages: list[Passage] = []
    for passage in _outline_turn(format, item, role):
        if passages and passages[-1].heading == passage.heading == role:
            passages[-1].texts.extend(passage.texts)
        else:
            passages.append(passage)
    return passages or [Passage(role, [])]


def part_as_text(part: Item) -> str:
    """Return a part's text or, for an image and the like, its values in brackets."""
    text = part.get("text")
    if isinstance(text, str):
        return text
    values = [as_text(value) for value in part.values() if value is not None]
    return f"({' '.join(values)})"


def as_text(value: object) -> str:
    """Return a string as it is, and anything else as JSON, with bytes in base64."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=msgspec.to_builtins)


def _outline_item(item: Item) -> Passage:
    """Outline a Responses item field by field, which works for types that we do not know."""
    names = [item[key] for key in _HEADING_FIELDS if item.get(key) not in (None, "message")]
    texts = []
    for key, value in item.items():
        if key in _HEADING_FIELDS or key in _HIDDEN_FIELDS or value in (None, [], ""):
            continue
        if key == "encrypted_content":
            texts.append(f"({len(str(value)):,} encrypted characters)")
        elif key in ("content", "output") or (key == "summary" and isinstance(value, list)):
            texts += _list_texts(value)
        elif key in _ARGUMENT_FIELDS:
            texts.append(as_text(value))
        else:
            texts.append(f"{key}: {as_text(value)}")
    return Passage(" ".join(map(str, names)), texts)


def _outline_turn(format: Format, item: Item, role: str) -> Iterator[Passage]:
    message = format.read(item)
    by_part = {id(call.part): _outline_call(format, call) for call in message.calls}
    by_part |= {id(result.part): _outline_result(format, result) for result in message.results}
    if id(item) in by_part:  # The whole message is one result.
        yield by_part[id(item)]
        return
    if thought := format.get_thought(item):
        yield Passage("reasoning", [thought])
    for part in format.get_parts(item):
        thought = format.get_thought(part)
        if id(part) in by_part:
            yield by_part.pop(id(part))
        elif thought is not None:
            yield Passage("reasoning", [thought])
        else:
            yield Passage(role, [part_as_text(part)])
    for key in _BESIDE_THE_CONTENT:
        if item.get(key):
            yield Passage(role, [f"{key}: {as_text(item[key])}"])
    yield from by_part.values()  # The calls that are fields of the message, and not parts.


def _outline_call(format: Format, call: Call) -> Passage:
    fields = format.get_call_fields(call)
    arguments = [as_text(fields[key]) for key in _ARGUMENT_FIELDS if fields.get(key) is not None]
    return Passage(_join_words("call", fields.get("name"), call.id), arguments)


def _outline_result(format: Format, result: Result) -> Passage:
    part = get_fields(result.part)
    error_mark = "(error)" if format.is_error(result) else None
    heading = _join_words("result", result.name, result.id, error_mark)
    # A server's own result has no `output`, since no update can go there.
    output = part.get("content") if result.output is None else result.output
    return Passage(heading, [] if output is None else _list_texts(output))


def _list_texts(content: Any) -> list[str]:
    if not isinstance(content, list):
        return [as_text(content)]
    return [part_as_text(part) if is_record(part) else as_text(part) for part in content]


def _join_words(*words: object) -> str:
    return " ".join(str(word) for word in words if word)
