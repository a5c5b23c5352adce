"""A message as headings and texts, for a person who wants to see all that it holds."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from turncontext.fragments.base import Item
from turncontext.wire.format import Format
from turncontext.wire.items import get_fields, is_record
from turncontext.wire.message import Call, Result

# Chat Completions and Gemini put a call's name and arguments one level down.
_CALL_HOLDERS = ("function", "custom", "function_call", "functionCall")
_ARGUMENTS = ("arguments", "input", "args")
_BESIDE_THE_CONTENT = ("refusal", "audio")
# The fields of a Responses item.
_IDENTIFYING = ("type", "role", "name", "call_id")
_UNINTERESTING = ("id", "status", "phase")


class Passage(NamedTuple):
    heading: str
    texts: list[str]


def outline_message(format: Format, item: Item) -> list[Passage]:
    """In a format whose turns hold several things, each call, result and thought stands apart."""
    if not format.whole_turns:
        names = [item[key] for key in _IDENTIFYING if item.get(key) not in (None, "message")]
        return [Passage(" ".join(map(str, names)), list(_fields(item)))]
    role, passages = str(item.get("role") or "user"), list[Passage]()
    for heading, texts in _pieces(format, item):
        if heading is None and passages and passages[-1].heading == role:
            passages[-1].texts.extend(texts)
        else:
            passages.append(Passage(heading or role, texts))
    return passages or [Passage(role, [])]


def part_as_text(part: Item) -> str:
    """A part's text or, for an image and the like, its values."""
    if isinstance(text := part.get("text"), str):
        return text
    return "(" + " ".join(as_text(value) for value in part.values() if value is not None) + ")"


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _pieces(format: Format, item: Item) -> Iterator[tuple[str | None, list[str]]]:
    """What the speaker itself says has no heading."""
    message = format.read(item)
    tools = {id(call.part): _call(call) for call in message.calls}
    tools |= {id(result.part): _result(result) for result in message.results}
    if id(item) not in tools:
        if thought := format.get_thought(item):
            yield "reasoning", [thought]
        for part in format.get_parts(item):
            if id(part) in tools:
                yield tools.pop(id(part))
            elif (thought := format.get_thought(part)) is not None:
                yield "reasoning", [thought]
            else:
                yield None, [part_as_text(part)]
        if beside := [
            f"{key}: {as_text(item[key])}" for key in _BESIDE_THE_CONTENT if item.get(key)
        ]:
            yield None, beside
    yield from tools.values()


def _call(call: Call) -> Passage:
    part = get_fields(call.part)
    fields = next(
        (get_fields(part[key]) for key in _CALL_HOLDERS if is_record(part.get(key))), part
    )
    arguments = [as_text(fields[key]) for key in _ARGUMENTS if fields.get(key) is not None]
    return Passage(_words("call", fields.get("name"), call.id), arguments)


def _result(result: Result) -> Passage:
    part = get_fields(result.part)
    output = part.get("content") if result.output is None else result.output
    heading = _words("result", result.name, result.id, part.get("is_error") and "(error)")
    return Passage(heading, [] if output is None else _output(output))


def _output(output: Any) -> list[str]:
    if isinstance(output, list):
        return [part_as_text(part) if is_record(part) else as_text(part) for part in output]
    return [as_text(output)]


def _fields(item: Item) -> Iterator[str]:
    for key, value in item.items():
        if key in _IDENTIFYING or key in _UNINTERESTING or value in (None, [], ""):
            continue
        if key == "encrypted_content":
            yield f"({len(str(value)):,} encrypted characters)"
        elif key in ("content", "output") or (key == "summary" and isinstance(value, list)):
            yield from _output(value)
        elif key in _ARGUMENTS:
            yield as_text(value)
        else:
            yield f"{key}: {as_text(value)}"


def _words(*words: object) -> str:
    return " ".join(str(word) for word in words if word)
