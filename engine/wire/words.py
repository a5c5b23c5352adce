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
from turncontext.fragments.summaries import split_around_summaries
from turncontext.wire.format import BETWEEN_TEXTS
from turncontext.wire.items import as_dict
from turncontext.wire.message import Message
from turncontext.wire.shape import Shape


def strip_context(shape: Shape, message: Message) -> Any:
    """Return the message as a UI may show it: itself, a copy without injected context, or None."""
    if message.speaker == "developer" or message.speaker == "system":
        return None
    if message.by_user:
        return message.raw
    if all(strip_context_from_text(shape, text) is text for text in message.texts):
        return message.raw
    format = shape.format
    kept = []
    for part in format.get_parts(message.raw):
        text = format.get_text(part)
        words = None if text is None else strip_context_from_text(shape, text)
        if words is text:
            kept.append(part)
        elif words:
            kept.append(as_dict(part) | format.build_text_part(words))
    if all(map(format.is_bare_mark, kept)):
        return None
    if len(kept) == 1 and format.is_plain(message.raw):
        return format.replace_content(message.raw, str(format.get_text(kept[0])))
    return format.replace_content(message.raw, kept)


def strip_context_from_text(shape: Shape, text: str, also: Iterable[type[Fragment]] = ()) -> str:
    """Return user text without injected blocks and summaries, or `text` itself if it has none.

    A store may have joined our blocks to the start or the end of the user's words. A block in the
    middle of the words is the user's own quotation, and stays.

    Args:
        also: Fragment classes of the caller's own that count as injected.
    """
    around_summaries = split_around_summaries(text)
    if len(around_summaries) > 1:
        pieces = (_strip_blocks(shape, piece, also).strip() for piece in around_summaries)
        return BETWEEN_TEXTS.join(filter(None, pieces))
    return _strip_blocks(shape, text, also)


def _strip_blocks(shape: Shape, text: str, also: Iterable[type[Fragment]]) -> str:
    blocks = find_whole_blocks(text)
    # Where user text is the default role, any of our blocks may travel in it, whatever the shape.
    if shape.format.roles[0] != "user":
        blocks = [block for block in blocks if shape.can_state("user", block)]
    if blocks:
        blocks = select_edge_blocks(text, blocks)
    words = remove_blocks(text, blocks) if blocks else text
    return "" if is_contextual_user_fragment(words, also) else words
