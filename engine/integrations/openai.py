"""The dialects of OpenAI's two APIs, which other servers speak too."""

from collections.abc import Iterable, Iterator
from typing import Any

from turncontext.context import TurnContext
from turncontext.fragments.base import Item, message
from turncontext.integrations.dialect import Dialect, field
from turncontext.integrations.reading import COMPACTED, Said
from turncontext.items import COMPACTION_TYPES


class Responses(Dialect):
    """The `input` list of the Responses API. A `compaction` item hides what precedes it."""

    _roles = ("developer", "system", "user")

    def _message(self, role: str, texts: list[str]) -> Item:
        return message(role, texts)

    def _said(self, message: object) -> Iterator[Said]:
        if field(message, "type") in COMPACTION_TYPES:
            return iter((COMPACTED,))
        return super()._said(message)

    def _as_items(self, messages: Iterable[Any], context: TurnContext) -> Iterable[Any]:
        # The engine reads its own shape as it is.
        return messages if self.role == "developer" else super()._as_items(messages, context)

    def _open_calls(self, messages: list[Any]) -> list[str]:
        calls, answered = [], set()
        for item in reversed(messages):
            if field(item, "role") == "user":
                break
            kind, call_id = field(item, "type") or "", field(item, "call_id")
            if kind.endswith("_output"):
                answered.add(call_id or field(item, "id"))  # a local shell output has only `id`
            elif kind.endswith("_call") and call_id and _is_awaited(item):
                calls.append(call_id)
        return [call for call in reversed(calls) if call not in answered]


class ChatCompletions(Dialect):
    """The `messages` list of the Chat Completions API, which has no compaction of its own."""

    _roles = ("developer", "system", "user")

    def _message(self, role: str, texts: list[str]) -> Item:
        return {"role": role, "content": [{"type": "text", "text": text} for text in texts]}

    def _open_calls(self, messages: list[Any]) -> list[str]:
        answered = set()
        for last in reversed(messages):
            if field(last, "role") != "tool":
                calls = (field(call, "id") for call in field(last, "tool_calls") or ())
                return [call for call in calls if call not in answered]
            answered.add(field(last, "tool_call_id"))
        return []


def _is_awaited(call: object) -> bool:
    """False for a call that the server runs, or whose output may come in a later turn."""
    is_async = field(call, "async") or field(call, "async_")
    return not is_async and field(call, "execution") != "server"
