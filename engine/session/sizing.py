"""Measures entries, and shortens them to a number of tokens.

A text is shortened by leaving out its middle, and the omission mark says how much is missing. The
longest texts lose the most, and a message keeps its other fields, such as its author's name.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from turncontext.fragments.base import Item
from turncontext.fragments.wording import Wording
from turncontext.rules.offers import build_offer
from turncontext.rules.statements import Statements
from turncontext.session.entries import build_summary_entry, decode_items, read_messages
from turncontext.session.records import LogEntry, encode_item
from turncontext.wire.format import BETWEEN_TEXTS
from turncontext.wire.shape import Shape
from turncontext.wire.shortening import map_prose

# No text is cut to fewer characters, since little more than the mark would be left.
_SHORTEST_TEXT = 40
# Hardly any tokenizer puts more characters into a token, so longer texts are not tried.
_MOST_CHARACTERS_PER_TOKEN = 16


class Sizer(msgspec.Struct, frozen=True):
    """Counts and shortens in one session's format, with its token counter and its wording."""

    shape: Shape
    count_tokens: Callable[[Item], int]
    wording: Wording

    def count(self, entries: Iterable[LogEntry]) -> int:
        """Return the tokens of `entries`."""
        return self.count_items(decode_items(entries))

    def count_items(self, items: Iterable[Item]) -> int:
        """Return the tokens of a request."""
        return sum(map(self.count_tokens, items))

    def shorten(self, entries: Sequence[LogEntry], tokens: int) -> list[LogEntry] | None:
        """Return `entries` in at most `tokens`, or None if cutting their texts is not enough."""
        items = decode_items(entries)
        if self.count_items(items) <= tokens:
            return list(entries)
        for length in _iter_lengths(tokens):
            shorter = map_prose(self.shape.format, items, partial(self._cut, length=length))
            if self.count_items(shorter) <= tokens:
                return list(map(_replace_item, entries, shorter))
        return None

    def shorten_input(self, entries: Sequence[LogEntry], tokens: int) -> list[LogEntry] | None:
        """As `shorten`, but if that is not enough, the user's messages lose their attachments."""
        shorter = self.shorten(entries, tokens)
        if shorter is None:
            return self.shorten(list(map(self._reduce_to_text, entries)), tokens)
        return shorter

    def shorten_summary(self, summary: str, tokens: int) -> LogEntry | None:
        """Return the entry for as much of `summary` as fits in `tokens`, or None if none does."""
        for length in (len(summary), *_iter_lengths(tokens)):
            entry = build_summary_entry(self.shape, self._cut(summary, length), self.wording)
            if self.count([entry]) <= tokens:
                return entry
        return None

    def _cut(self, text: str, length: int) -> str:
        """Return the first and last characters of `text`, `length` in all, around the mark."""
        if len(text) <= length:
            return text
        half = length // 2
        shorter = f"{text[:half]}\n{self._mark(len(text) - 2 * half)}\n{text[-half:]}"
        return min(text, shorter, key=len)

    def _mark(self, characters: int) -> str:
        return self.wording.render("omission", {"characters": characters})

    def _reduce_to_text(self, entry: LogEntry) -> LogEntry:
        """Return a user's message as one text, with a mark in place of its attachments."""
        format = self.shape.format
        [message] = read_messages(self.shape, [entry])
        if message.speaker != "user" or message.results:
            return entry
        texts = list(message.texts)
        others = [part for part in format.get_parts(message.raw) if format.get_text(part) is None]
        if others:
            texts.append(self._mark(sum(len(encode_item(part)) for part in others)))
        parts = format.to_parts(BETWEEN_TEXTS.join(texts))
        return _replace_item(entry, format.replace_content(message.raw, parts))


def count_listed_tools(
    shape: Shape, settings: Statements, count_tokens: Callable[[Item], int]
) -> int:
    """Return the tokens that the `Tools` in `settings` add to a body's tool list."""
    if shape.tools == "append":  # The history has their definitions.
        return 0
    definitions = build_offer(shape, settings).definitions.values()
    if not definitions:
        return 0
    # A caller's `count_tokens` takes only messages.
    text = msgspec.json.encode(list(definitions)).decode()
    return count_tokens(shape.format.build_input([text]))


def _iter_lengths(tokens: int) -> Iterator[int]:
    """Yield the lengths to try for the longest texts, each a fifth less than the one before."""
    length = tokens * _MOST_CHARACTERS_PER_TOKEN
    while length >= _SHORTEST_TEXT:
        yield length
        length = length * 4 // 5


def _replace_item(entry: LogEntry, item: Item) -> LogEntry:
    return replace(entry, item=msgspec.Raw(encode_item(item)))
