"""The dialect of Anthropic's Messages API."""

from collections.abc import Iterable, Iterator
from typing import Any

from turncontext.context import TurnContext
from turncontext.fragments.base import Item
from turncontext.fragments.recognition import section_of
from turncontext.integrations.dialect import Dialect, blocks_of, field
from turncontext.integrations.reading import COMPACTED, Said, is_injected
from turncontext.items import require_items


class AnthropicMessages(Dialect):
    """The `messages` list. Pass `role="system"` if your model takes system turns within it.

    A system turn must follow a user turn, and be last or precede an assistant turn. So in that
    role the user sections go first, and the developer sections follow as one turn.
    """

    _roles = ("user", "system")

    def prepare(self, messages: Iterable[Any], context: TurnContext) -> list[Any]:
        history = list(require_items(messages))
        if _is_paused(history):
            return history  # a paused turn has to go back as it came
        if self.role == "system":
            history = _without_unanswered_updates(history)
        updates = self.convert(self._missing(history, context))
        if updates and updates[0]["role"] == "system" and not _takes_system_turn(history):
            # User text is true for this request. The next one restates it in the system role.
            updates[0]["role"] = "user"
        return history + updates

    def convert(self, items: Iterable[object]) -> list[Any]:
        messages = super().convert(items)
        system = [part for m in messages if m["role"] == "system" for part in m["content"]]
        user = [message for message in messages if message["role"] == "user"]
        return [*user, {"role": "system", "content": system}] if system else user

    def _message(self, role: str, texts: list[str]) -> Item:
        return {"role": role, "content": [{"type": "text", "text": text} for text in texts]}

    def _said(self, message: object) -> Iterator[Said]:
        role = field(message, "role")
        if field(message, "clear_at") == "next_user_message":
            return  # the model stops seeing it
        for block in blocks_of(field(message, "content")):
            if field(block, "type") == "compaction":
                if field(block, "content") is not None:  # None is a compaction that failed
                    yield COMPACTED
            elif role != "assistant" and isinstance(text := field(block, "text"), str):
                yield "user" if role == "user" else "developer", text

    def _is_hidden(self, message: object) -> bool:
        # Even with system turns, an update is user text where no user turn precedes it.
        return field(message, "role") == "system" or any(
            is_injected(text, "user") for _, text in self._said(message)
        )

    def _open_calls(self, messages: list[Any]) -> list[str]:
        return _unanswered(messages, ("tool_use",))


def _unanswered(messages: list[Any], kinds: tuple[str, ...]) -> list[str]:
    """The calls of those kinds in the last assistant turn that nothing answers."""
    answered: set[str] = set()
    for message in reversed(messages):
        blocks = blocks_of(field(message, "content"))
        answered.update(field(block, "tool_use_id") for block in blocks)
        if field(message, "role") == "assistant":
            calls = (field(block, "id") for block in blocks if field(block, "type") in kinds)
            return [call for call in calls if call not in answered]
    return []


def _is_paused(messages: list[Any]) -> bool:
    last = messages[-1:]
    return bool(_unanswered(last, ("server_tool_use", "mcp_tool_use")))


def _takes_system_turn(messages: list[Any]) -> bool:
    return bool(messages) and field(messages[-1], "role") != "assistant"


def _without_unanswered_updates(messages: list[Any]) -> list[Any]:
    """Drop the system turn of a call that failed, which no user turn may follow.

    What it said is then missing, and is said again in the right place.
    """
    start = len(messages)
    while start and field(messages[start - 1], "role") != "assistant":
        start -= 1
    return messages[:start] + [message for message in messages[start:] if not _is_update(message)]


def _is_update(message: object) -> bool:
    texts = [field(block, "text") for block in blocks_of(field(message, "content"))]
    return (
        field(message, "role") == "system"
        and bool(texts)
        and all(text and section_of("developer", text) for text in texts)
    )
