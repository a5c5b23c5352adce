"""The dialects of the four formats that the library knows."""

from collections.abc import Iterable
from typing import Any

from turncontext.context import TurnContext
from turncontext.dialect import Dialect
from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.wire.accepting import require_format
from turncontext.wire.anthropic import ANTHROPIC
from turncontext.wire.chat import CHAT
from turncontext.wire.delivery import PLACEMENTS, Delivery, is_update
from turncontext.wire.gemini import GEMINI
from turncontext.wire.items import require_items
from turncontext.wire.pairing import end_of
from turncontext.wire.request import request_for
from turncontext.wire.responses import RESPONSES


class _BuiltIn(Dialect):
    _placements = PLACEMENTS

    def prepare(self, messages: Iterable[Any], context: TurnContext) -> list[Any]:
        return super().prepare(self._checked(messages), context)

    def request(self, messages: Iterable[Any]) -> list[Any]:
        delivery = self._delivery
        return request_for(delivery, delivery.read(self._checked(messages)), kept="after")

    def _checked(self, messages: Iterable[Any]) -> list[Any]:
        history = list(require_items(messages))
        if type(self)._said is Dialect._said:  # or it reads a shape of its own
            require_format(self._format, history)
        return history

    def _message(self, role: str, texts: list[str]) -> Item:
        return self._format.of_texts(role, texts)

    def _open_calls(self, messages: list[Any]) -> list[str]:
        return [c.label for c in end_of(self._format, messages).waiting if c.answered == "now"]

    def _with_updates(self, history: list[Any], updates: list[Item]) -> list[Any]:
        format = self._format
        ending = end_of(format, history)
        if ending.waiting:
            return history  # the server is in the middle of its own call, and takes no text
        added = self.convert(updates)
        if self.placement == "inline" and not ending.has_input:
            # With nothing before it, user text would be taken for the user's own, and defused.
            role = next((role for role in format.roles if role != "user"), "developer")
            added = [self._message(role, list(format.read(new).texts)) for new in added]
        end = len(history)
        while end and format.read(history[end - 1]).must_be_last:
            end -= 1
        return [*history[:end], *added, *history[end:]]


class Responses(_BuiltIn):
    """The `input` list of OpenAI's Responses API. A `compaction` item hides what precedes it."""

    _format, _roles = RESPONSES, RESPONSES.roles


class ChatCompletions(_BuiltIn):
    """The `messages` list of the Chat Completions API, which has no compaction of its own."""

    _format, _roles = CHAT, CHAT.roles


class Gemini(_BuiltIn):
    """The `contents` list. It has only user and model turns, and no compaction of its own."""

    _format, _roles = GEMINI, GEMINI.roles


class AnthropicMessages(_BuiltIn):
    """The `messages` list. Pass `role="system"` if your model takes system turns within it.

    A system turn must follow a user turn, and be last or precede an assistant turn. `request` sees
    to that. So does `prepare` where it can, for programs that send its result as it is.
    """

    _format, _roles = ANTHROPIC, ANTHROPIC.roles

    def prepare(self, messages: Iterable[Any], context: TurnContext) -> list[Any]:
        history = list(require_items(messages))
        if self._sends_system_turns:
            # That of a failed call is dropped, and so is said again behind the user's next message.
            start = end_of(self._format, history).start
            unanswered = map(self._format.read, history[start:])
            history[start:] = [
                message.raw
                for message in unanswered
                if message.speaker != "system" or not is_update(self._format, message)
            ]
        return super().prepare(history, context)

    def convert(self, items: Iterable[object]) -> list[Any]:
        messages = super().convert(items)
        if not self._sends_system_turns:
            return messages
        read = list(map(self._format.read, messages))
        system = [text for m in read if m.speaker == "system" for text in m.texts]
        user = [message.raw for message in read if message.speaker == "user"]
        return [*user, self._message("system", system)] if system else user

    def _with_updates(self, history: list[Any], updates: list[Item]) -> list[Any]:
        prepared = super()._with_updates(history, updates)
        is_alone = len(prepared) == len(history) + 1
        if self._sends_system_turns and is_alone and not end_of(self._format, history).has_input:
            # User text is true for this request. The next one restates it in the system role.
            prepared[-1] = self._message("user", list(self._format.read(prepared[-1]).texts))
        return prepared

    @property
    def _sends_system_turns(self) -> bool:
        return self.role == "system" and self.placement != "inline"


DIALECTS = (Responses, ChatCompletions, AnthropicMessages, Gemini)


def delivery_of(dialect: object) -> Delivery:
    """For code that needs a format that the library knows. None is the default, Responses."""
    if dialect is None:
        return Delivery()
    if not isinstance(dialect, _BuiltIn):
        expected = "Responses(), ChatCompletions(), AnthropicMessages() or Gemini()"
        raise invalid("dialect", dialect, expected)
    return dialect._delivery


def dialect_for(delivery: Delivery) -> Dialect:
    kind = next(kind for kind in DIALECTS if kind._format is delivery.format)
    return kind(role=delivery.role, placement=delivery.placement)
