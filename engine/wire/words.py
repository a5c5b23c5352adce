"""Tells the user's own words from the context that was injected beside them."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from turncontext.fragments.base import Fragment
from turncontext.fragments.blocks import (
    Block,
    find_injected_blocks,
    find_whole_blocks,
    is_contextual_user_fragment,
    remove_blocks,
    select_edge_blocks,
)
from turncontext.fragments.summaries import split_around_summaries
from turncontext.wire.format import BETWEEN_TEXTS, Format
from turncontext.wire.items import as_dict
from turncontext.wire.message import Message
from turncontext.wire.shape import Shape


def strip_context(shape: Shape, message: Message) -> Any:
    """Return the message as a UI may show it: itself, a copy without injected context, or None.

    Only what we could have written is taken out, so that none of the user's own words are lost.
    """
    if message.speaker == "developer" or message.speaker == "system":
        return None
    if message.by_user:
        return message.raw
    return edit_texts(shape.format, message, partial(_strip_blocks, shape))


def edit_texts(format: Format, message: Message, edit: Callable[[str], str]) -> Any:
    """Return the message with its texts edited: itself, a copy, or None if nothing is left.

    `edit` returns its own argument to leave a text alone, and an empty one to drop its part.
    """
    if all(edit(text) is text for text in message.texts):
        return message.raw
    kept = []
    for part in format.get_parts(message.raw):
        text = format.get_text(part)
        words = None if text is None else edit(text)
        if words is text:
            kept.append(part)
        elif words:
            kept.append(as_dict(part) | format.build_text_part(words))
    if all(map(format.is_bare_mark, kept)):
        return None
    if len(kept) == 1 and format.is_plain(message.raw):
        return format.replace_content(message.raw, str(format.get_text(kept[0])))
    return format.replace_content(message.raw, kept)


def looks_injected(shape: Shape, text: str, also: Iterable[type[Fragment]] = ()) -> bool:
    """Return whether a text in the user's role is all injected context, by Codex's looser rules.

    They go by markers alone, and know forms that only Codex writes.

    Args:
        also: Fragment classes of the caller's own that count as injected.
    """
    if text.isspace():
        return False
    text = BETWEEN_TEXTS.join(split_around_summaries(text)).strip()
    blocks = _select_user_text_blocks(shape, find_whole_blocks(text))
    if blocks:
        text = remove_blocks(text, select_edge_blocks(text, blocks))
    return not text or is_contextual_user_fragment(text, also)


def _strip_blocks(shape: Shape, text: str) -> str:
    """Return user text without our blocks and summaries, or `text` itself if it has none."""
    if "<" not in text:
        return text
    around_summaries = split_around_summaries(text)
    if len(around_summaries) > 1:
        pieces = (_strip_blocks(shape, piece).strip() for piece in around_summaries)
        return BETWEEN_TEXTS.join(filter(None, pieces))
    blocks = _select_user_text_blocks(shape, find_injected_blocks(text))
    return remove_blocks(text, blocks) if blocks else text


def _select_user_text_blocks(shape: Shape, blocks: list[Block]) -> list[Block]:
    """Return the blocks that we can have sent in the user's role."""
    # Where user text is the default role, any of our blocks may travel in it, whatever the shape.
    if shape.format.roles[0] == "user":
        return blocks
    return [block for block in blocks if shape.can_state("user", block)]
