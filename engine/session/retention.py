"""Which of the user's messages a compaction keeps."""

from collections.abc import Callable, Iterator

import msgspec

from turncontext.fragments.base import Item
from turncontext.fragments.wording import Wording
from turncontext.session.entries import entry, messages_of, users_words
from turncontext.session.records import LogEntry
from turncontext.session.window import History
from turncontext.wire.format import Format


class Retention(msgspec.Struct, frozen=True):
    tokens: int
    count_tokens: Callable[[Item], int]


def recent_user_messages(window: History, retention: Retention, wording: Wording) -> list[LogEntry]:
    shape, room = window.shape, retention.tokens
    kept: list[LogEntry] = []
    for old in reversed(window.everything()):
        if old.by == "model":
            continue
        own = users_words(shape, *messages_of(shape, [old]))
        if own is None:
            continue
        room -= retention.count_tokens(own)
        if room < 0:
            # The latest message is the task in hand, so part of it is better than none.
            return kept[::-1] or _shortened(shape.format, own, retention, wording)
        kept.append(entry("user", own))
    return kept[::-1]


def _shortened(
    format: Format, item: Item, retention: Retention, wording: Wording
) -> list[LogEntry]:
    """A message with the middle of its text cut out to fit, and its attachments if they fit too."""
    text = "\n".join(format.read(item).texts)
    if not text:
        return []
    for attachments in (
        [part for part in format.get_parts(item) if format.get_text(part) is None],
        [],
    ):
        for shorter in _ever_shorter(text, wording):
            kept = format.build_input([shorter, *attachments])
            if retention.count_tokens(kept) <= retention.tokens:
                return [entry("user", kept)]
    return []


def _ever_shorter(text: str, wording: Wording) -> Iterator[str]:
    yield text
    keep = len(text) // 2
    while keep := keep * 3 // 4:
        gap = wording.render("omission", {"characters": len(text) - 2 * keep})
        yield f"{text[:keep]}\n{gap}\n{text[-keep:]}"
