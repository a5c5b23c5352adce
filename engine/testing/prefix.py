"""P3: a request starts with the one before it."""

from collections.abc import Iterator, Sequence

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import find_section_blocks, remove_blocks
from turncontext.testing.errors import BrokenPromise
from turncontext.testing.explaining import as_json, printable, side_by_side
from turncontext.testing.sent import SentRequest
from turncontext.wire.bodies import RequestBody, has_cache_mark, strip_cache_marks
from turncontext.wire.items import iter_strings
from turncontext.wire.message import Message


def first_rewrite(
    before: Sequence[Item], after: Sequence[Item], name: str = "the request"
) -> BrokenPromise | None:
    for index, old in enumerate(before):
        if index == len(after):
            problem = f"{name} ends before item {index} of the one before it"
            return BrokenPromise(
                "P3", f"{problem}\n  before: {printable(as_json(old))}", None, index
            )
        if difference := _difference(old, after[index]):
            how, *lines = difference
            problem = f"{name} does not start with the one before it: item {index} has {how}"
            section = _first_section(old, after[index])
            problem += f" ({section})" if section else ""
            return BrokenPromise("P3", "\n".join([problem, *lines]), section, index)
    return None


def first_rewrite_ahead(before: RequestBody, after: RequestBody, name: str) -> BrokenPromise | None:
    """In what comes ahead of the messages."""
    for field, old, new in zip(("tools", "system"), before, after, strict=False):
        if difference := _difference(old, new):
            how, *lines = difference
            problem = f"{name} does not start with the one before it: `{field}` has {how}"
            return BrokenPromise("P3", "\n".join([problem, *lines]), _first_section(old, new))
    return None


def is_sent_again(before: SentRequest, after: SentRequest, differs_at: int) -> bool:
    """Whether only messages that were never answered differ, and only by what they gained.

    An update goes ahead of them or inside them, and inline the user's next words join them too.
    """
    replies = (at + 1 for at, message in enumerate(before.messages) if message.speaker == "model")
    start = max(replies, default=0)
    old, new = before.messages[start:], after.messages[start:]
    if differs_at < start or any(message.speaker == "model" for message in new):
        return False
    had, has = list(_pieces(old)), list(_pieces(new))
    gained = [piece for piece in has if piece not in had]
    if not (after.is_inline or after.has_one_system_turn or any(map(find_section_blocks, gained))):
        return False
    if after.has_one_system_turn:  # it is written afresh, behind the latest input
        had = list(_pieces([message for message in old if message.speaker != "system"]))
    return bool(gained) and all(any(piece in longer for longer in has) for piece in had)


def _pieces(messages: Sequence[Message]) -> Iterator[str]:
    for text in iter_strings([message.raw for message in messages]):
        blocks = find_section_blocks(text)
        yield remove_blocks(text, blocks)
        yield from (block.text for block in blocks)


def _difference(old: Item, new: Item) -> list[str]:
    """How they differ, and then the lines that show it. A cache mark is no part of the prompt."""
    was, now = as_json(old), as_json(new)
    if was != now and has_cache_mark([old, new]):
        old, new = strip_cache_marks(old), strip_cache_marks(new)
        was, now = as_json(old), as_json(new)
    if was == now:
        return []
    is_same_data = as_json(old, sort=True) == as_json(new, sort=True)
    how = "its keys in another order" if is_same_data else "changed"
    return [how, *side_by_side(("before", "now"), was, now)]


def _first_section(old: Item, new: Item) -> str | None:
    was, now = (
        {(str(b.section), b.text) for text in iter_strings(item) for b in find_section_blocks(text)}
        for item in (old, new)
    )
    return min((section for section, _ in was ^ now), default=None)
