"""What a person should see of a conversation. None of this affects what the model reads."""

from collections.abc import Iterable

from turncontext.fragments.base import Fragment, Item
from turncontext.fragments.events import HookPrompt
from turncontext.wire.format import Format
from turncontext.wire.formats import guess_format
from turncontext.wire.items import as_dict
from turncontext.wire.shape import Shape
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
from turncontext.wire.words import strip_context, strip_context_from_text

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
]


def parse_turn_item(item: object, also: Iterable[type[Fragment]] = ()) -> TurnItem | None:
    """The item as a UI shows it, or None. One part of injected context hides a whole message.

    `also` names fragment classes of your own to hide.
    """
    format = guess_format(item)
    message, also = format.read(format.to_json(item)), tuple(also)
    if message.speaker == "model":
        return next(reversed(format.show(message.raw)), None)  # the words, if it thought first
    if message.speaker != "user":
        return None
    shape = Shape(format, format.roles[0])
    injected = [
        text for text in message.texts if text and not strip_context_from_text(shape, text, also)
    ]
    if not injected:
        return build_user_message(format, strip_context(shape, message) or message.raw)
    prompts = tuple(filter(None, map(HookPrompt.parse, injected)))
    if prompts and len(injected) == len(format.get_parts(message.raw)):
        return HookPrompts(prompts, message.raw.get("id"))
    return None


def build_user_message(format: Format, item: Item) -> UserMessage:
    return UserMessage(tuple(map(as_dict, format.get_user_parts(item))), item.get("id"))
