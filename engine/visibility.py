"""What a person should see of a conversation. None of this affects what the model reads."""

from collections.abc import Iterable

from turncontext.fragments.base import Fragment, Item
from turncontext.fragments.events import HookPrompt
from turncontext.wire.delivery import Delivery
from turncontext.wire.format import Format
from turncontext.wire.formats import format_of
from turncontext.wire.items import as_dict
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shown import (
    AgentMessage,
    HookPrompts,
    ImageGeneration,
    Reasoning,
    Summary,
    TurnItem,
    UserMessage,
    WebSearch,
)
from turncontext.wire.words import own_words, users_own

__all__ = [
    "AgentMessage",
    "HookPrompts",
    "ImageGeneration",
    "Reasoning",
    "Summary",
    "TurnItem",
    "UserMessage",
    "WebSearch",
    "parse_turn_item",
    "typed_by_user",
]


def parse_turn_item(item: object, also: Iterable[type[Fragment]] = ()) -> TurnItem | None:
    """The item as a UI shows it, or None. One part of injected context hides a whole message.

    `also` names fragment classes of your own to hide.
    """
    format = format_of(item)
    message, also = format.read(format.storable(item)), tuple(also)
    if message.speaker == "model":
        return next(reversed(format.shown(message.raw)), None)  # the words, if it thought first
    if message.speaker != "user":
        return None
    delivery = Delivery(format, format.roles[0])
    injected = [text for text in message.texts if text and not own_words(delivery, text, also)]
    if not injected:
        return typed_in(format, users_own(delivery, message) or message.raw)
    prompts = tuple(filter(None, map(HookPrompt.parse, injected)))
    if prompts and len(injected) == len(format.parts(message.raw)):
        return HookPrompts(prompts, message.raw.get("id"))
    return None


def typed_by_user(item: Item) -> UserMessage:
    """A user's message, whatever it looks like, without the labels around its media."""
    return typed_in(format_of(item) if "role" in item else RESPONSES, item)


def typed_in(format: Format, item: Item) -> UserMessage:
    return UserMessage(tuple(map(as_dict, format.users_parts(item))), item.get("id"))
