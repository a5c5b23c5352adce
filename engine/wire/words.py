"""Tells the user's own words from the context that was injected beside them."""

from collections.abc import Iterable
from typing import Any

from turncontext.fragments.base import Fragment
from turncontext.fragments.blocks import (
    find_whole_blocks,
    is_contextual_user_fragment,
    remove_blocks,
    select_edge_blocks,
)
from turncontext.wire.items import as_dict
from turncontext.wire.message import Message
from turncontext.wire.shape import Shape


def strip_context(shape: Shape, message: Message) -> Any:
    """The message as a UI may show it: itself, a copy without injected context, or None."""
    if message.speaker == "developer" or message.speaker == "system":
        return None
    if message.by_user or all(
        strip_context_from_text(shape, text) is text for text in message.texts
    ):
        return message.raw
    format, kept = shape.format, []
    for part in format.get_parts(message.raw):
        text = format.get_text(part)
        if text is None or (words := strip_context_from_text(shape, text)) is text:
            kept.append(part)
        elif words:
            kept.append(as_dict(part) | format.build_text_part(words))
    if len(kept) == 1 and format.is_plain(message.raw):
        return format.replace_content(message.raw, str(format.get_text(kept[0])))
    return format.replace_content(message.raw, kept) if kept else None


def strip_context_from_text(shape: Shape, text: str, also: Iterable[type[Fragment]] = ()) -> str:
    """A text in the user's role without its injected blocks: `text` itself, if it has none."""
    falls_back = shape.format.roles[0] == "user"  # to user text, where no other role fits
    ours = [b for b in find_whole_blocks(text) if falls_back or shape.can_state("user", b)]
    ours = ours and select_edge_blocks(text, ours)
    words = remove_blocks(text, ours) if ours else text
    return "" if is_contextual_user_fragment(words, also) else words
