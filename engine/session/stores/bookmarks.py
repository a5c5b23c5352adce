"""Lets a process that reopens a session go on from where it left it, and read only what is new."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

from turncontext.session.stores.forks import after_fork

T = TypeVar("T")

MOST_BYTES = 16_000_000
_BYTES_PER_ENTRY = 2_000  # so that small entries are bounded too


class Shelf(Generic[T]):
    """Values by name, within `MOST_BYTES`. The one that was put there longest ago goes first."""

    def __init__(self) -> None:
        self._start_empty()
        after_fork(self, Shelf._start_empty)  # another thread may have been changing it

    def _start_empty(self) -> None:
        self._lock = threading.Lock()
        self._entries, self._bytes = OrderedDict[str, tuple[T, int]](), 0

    def get(self, name: str) -> T | None:
        entry = self._entries.get(name)
        return entry[0] if entry else None

    def put(self, name: str, value: T, size: int) -> None:
        with self._lock:
            self._remove(name)
            if (size := size + _BYTES_PER_ENTRY) <= MOST_BYTES:
                self._entries[name] = value, size
                self._bytes += size
            while self._bytes > MOST_BYTES:
                self._remove(next(iter(self._entries)))

    def discard(self, name: str) -> None:
        with self._lock:
            self._remove(name)

    def _remove(self, name: str) -> None:
        if entry := self._entries.pop(name, None):
            self._bytes -= entry[1]
