"""The dialect of Gemini's generateContent API."""

from collections.abc import Iterator
from typing import Any

from turncontext.fragments.base import Item
from turncontext.integrations.dialect import Dialect, blocks_of, field, is_record, texts_of
from turncontext.integrations.reading import Said


class Gemini(Dialect):
    """The `contents` list. It has only user and model turns, and no compaction of its own."""

    _roles = ("user",)

    def _message(self, role: str, texts: list[str]) -> Item:
        return {"role": role, "parts": [{"text": text} for text in texts]}

    def _said(self, message: object) -> Iterator[Said]:
        if not is_record(message) or field(message, "role") != "model":
            for text in texts_of(_parts(message)):
                yield "user", text

    def _is_hidden(self, message: object) -> bool:
        return self._holds_context(message)

    def _open_calls(self, messages: list[Any]) -> list[str]:
        answers = 0  # ids are optional, so calls are answered in order
        for message in reversed(messages):
            parts = _parts(message)
            calls = [call for part in parts if (call := _either(part, "call"))]
            if calls:
                return [field(call, "id") or field(call, "name") for call in calls[answers:]]
            responses = sum(bool(_either(part, "response")) for part in parts)
            if not responses:
                break
            answers += responses
        return []


def _parts(message: object) -> list[Any]:
    """The client also takes a string, a part, a PIL image or a list of those for a turn."""
    parts = field(message, "parts") if is_record(message) else None
    return list(filter(is_record, blocks_of(parts or message)))


def _either(part: object, kind: str) -> Any:
    """The client spells a field in snake case, and the REST API in camel case."""
    return field(part, f"function_{kind}") or field(part, f"function{kind.title()}")
