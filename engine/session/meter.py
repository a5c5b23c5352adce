"""Counts a growing history's tokens without counting any item twice."""

from collections.abc import Callable, Iterable, Sequence

from turncontext.fragments.base import Item
from turncontext.session.entries import items_of
from turncontext.session.records import LogEntry


class TokenMeter:
    def __init__(self, count_tokens: Callable[[Item], int]) -> None:
        self._count_tokens = count_tokens
        self._size = self._tokens = 0
        self._last: LogEntry | None = None

    def count(self, entries: Iterable[LogEntry]) -> int:
        return sum(map(self._count_tokens, items_of(entries)))

    def total(self, entries: Sequence[LogEntry]) -> int:
        # The same object in the same place means that the history has only grown since.
        if not 0 < self._size <= len(entries) or entries[self._size - 1] is not self._last:
            self._size = self._tokens = 0
        self._tokens += self.count(entries[self._size :])
        self._size, self._last = len(entries), entries[-1] if entries else None
        return self._tokens
