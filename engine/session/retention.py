"""Chooses the user's messages that a compaction keeps.

It keeps the newest messages that fit the budget together, each whole. If the newest one alone is
too large, its middle is left out, since it is the task in hand and part of it is better than none.
"""

from collections.abc import Callable, Iterator

import msgspec

from turncontext.fragments.base import Item
from turncontext.fragments.wording import Wording
from turncontext.session.entries import build_entry, extract_user_words, read_messages
from turncontext.session.history import History
from turncontext.session.records import LogEntry
from turncontext.wire.format import Format


class Retention(msgspec.Struct, frozen=True):
    """The budget for the user's messages, and the function that measures one against it."""

    tokens: int
    count_tokens: Callable[[Item], int]


def select_user_messages(
    history: History, retention: Retention, wording: Wording
) -> list[LogEntry]:
    """Return the user's messages to keep, oldest first, without any context injected into them."""
    shape = history.shape
    room = retention.tokens
    newest_first: list[LogEntry] = []
    for entry in reversed(history.list_all_entries()):
        if entry.by == "model":
            continue
        [message] = read_messages(shape, [entry])
        words = extract_user_words(shape, message)
        if words is None:
            continue
        room -= retention.count_tokens(words)
        if room < 0:
            if not newest_first:
                return _shorten_to_fit(shape.format, words, retention, wording)
            break
        newest_first.append(build_entry("user", words))
    return newest_first[::-1]


def _shorten_to_fit(
    format: Format, item: Item, retention: Retention, wording: Wording
) -> list[LogEntry]:
    """Return the message with less text, or nothing. Its attachments stay if they can fit too."""
    text = "\n".join(format.read(item).texts)
    if not text:
        return []
    attachments = [part for part in format.get_parts(item) if format.get_text(part) is None]
    for kept_attachments in (attachments, []):
        for shorter in _iter_shorter_texts(text, wording):
            message = format.build_input([shorter, *kept_attachments])
            if retention.count_tokens(message) <= retention.tokens:
                return [build_entry("user", message)]
    return []


def _iter_shorter_texts(text: str, wording: Wording) -> Iterator[str]:
    """Yield `text`, and then its two ends around an omission mark, a quarter shorter each time."""
    yield text
    end_length = len(text) // 2 * 3 // 4
    while end_length:
        mark = wording.render("omission", {"characters": len(text) - 2 * end_length})
        yield f"{text[:end_length]}\n{mark}\n{text[-end_length:]}"
        end_length = end_length * 3 // 4
