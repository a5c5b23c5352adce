"""Keeps logs in memory. It is the shortest model for a store of your own."""

import threading
from collections.abc import Iterable, Iterator

from turncontext.session.errors import SessionConflict, SessionExists, SessionNotFound
from turncontext.session.records import HEADER, is_checkpoint
from turncontext.session.stores.forks import after_fork
from turncontext.session.stores.interface import Log, Store


class MemoryStore(Store):
    """Keeps logs for as long as this object lives. A name is any text.

    Threads can share it. Several writers may open a log: the first to append wins, and the others
    get `SessionConflict`. After a `fork()`, each process has a separate copy of the store.
    """

    def __init__(self) -> None:
        # Only appending needs the lock. Every other change is one atomic call on this dict.
        self._logs: dict[str, list[bytes]] = {}
        self._renew_lock()
        after_fork(self, MemoryStore._renew_lock)  # a thread that held it is not in the child

    def open(self, name: str, *, read_only: bool = False) -> Log:
        if not read_only:
            return _MemoryLog(self, name, self._logs.setdefault(name, [HEADER]))
        lines = self._logs.get(name)
        if lines is None:
            raise _not_found(name)
        return _MemoryLog(self, name, lines)

    def create(self, name: str, lines: Iterable[bytes]) -> None:
        new_lines = list(lines)
        stored_lines = self._logs.setdefault(name, new_lines)
        if stored_lines is not new_lines:
            raise SessionExists(f"the session {name!r} already exists")

    def names(self) -> Iterator[str]:
        return iter(sorted(self._logs))

    def delete(self, name: str) -> None:
        if self._logs.pop(name, None) is None:
            raise _not_found(name)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()


class _MemoryLog(Log):
    """The first `_length` lines of a list that all who have opened the log share."""

    def __init__(self, store: MemoryStore, name: str, lines: list[bytes]) -> None:
        self._store = store
        self._name = name
        self._lines = lines
        self._length = len(lines)

    def read(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        return ((position, self._lines[position]) for position in range(start, self._length))

    def checkpoints(self) -> Iterator[int]:
        newest_first = reversed(range(self._length))
        return (position for position in newest_first if is_checkpoint(self._lines[position]))

    def append(self, line: bytes) -> None:
        with self._store._lock:
            if self._store._logs.get(self._name) is not self._lines:
                raise SessionConflict(f"the session {self._name!r} has been deleted")
            if len(self._lines) != self._length:
                raise SessionConflict(f"another writer has advanced the session {self._name!r}")
            self._lines.append(line)
            self._length += 1


def _not_found(name: str) -> SessionNotFound:
    return SessionNotFound(f"there is no session {name!r} in this store")
