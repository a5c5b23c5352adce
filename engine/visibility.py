"""What a person should see of a conversation. None of this affects what the model reads."""

from collections.abc import Iterable

from turncontext.fragments.base import Fragment, Item
from turncontext.fragments.events import HookPrompt
from turncontext.fragments.summaries import find_summaries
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
from turncontext.wire.words import looks_injected, strip_context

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
    """Return one message of any format as a UI shows it, or None if it is not for showing.

    Instructions, tool calls and tool results give None. So does a user message in which any part
    is nothing but injected context. A compaction's summary gives a `Summary`.

    Args:
        item: A dict, or an object of the provider's client.
        also: Fragment classes of your own to hide.
    """
    format = guess_format(item)
    message = format.read(format.to_json(item))
    if message.speaker == "model":
        shown = format.show(message.raw)
        return shown[-1] if shown else None  # The words, if reasoning came before them.
    if message.speaker != "user":
        return None
    shape = Shape(format, format.roles[0])
    also = tuple(also)
    injected = [text for text in message.texts if text and looks_injected(shape, text, also)]
    if not injected:
        return build_user_message(format, strip_context(shape, message) or message.raw)
    summaries = [found.text for text in injected for found in find_summaries(text)]
    if summaries:
        words = strip_context(shape, message)
        return Summary(summaries[-1]) if words is None else build_user_message(format, words)
    prompts = tuple(filter(None, map(HookPrompt.parse, injected)))
    is_all_injected = len(injected) == len(format.get_parts(message.raw))
    if prompts and is_all_injected:
        return HookPrompts(prompts, message.raw.get("id"))
    return None


def build_user_message(format: Format, item: Item) -> UserMessage:
    """Return a message that is known to be the user's as a UI shows it, whatever it looks like."""
    parts = tuple(as_dict(part) for part in format.get_user_parts(format.from_json(item)))
    return UserMessage(parts, item.get("id"))
