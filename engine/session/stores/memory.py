"""Keeps logs in memory."""

import threading
from collections.abc import Iterable, Iterator

from turncontext.session.errors import SessionConflict, SessionExists, SessionNotFound
from turncontext.session.records import HEADER, is_checkpoint
from turncontext.session.stores.forks import after_fork
from turncontext.session.stores.interface import Log, Store


class MemoryStore(Store):
    """Keeps logs for as long as this object lives."""

    def __init__(self) -> None:
        self._logs: dict[str, list[bytes]] = {}
        self._renew_lock()
        after_fork(self, MemoryStore._renew_lock)  # the thread that held it is not in the child

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    def open(self, name: str, *, read_only: bool = False) -> Log:
        lines = self._logs.get(name) if read_only else self._logs.setdefault(name, [HEADER])
        if lines is None:
            raise _not_found(name)
        return _MemoryLog(self, name, lines)

    def create(self, name: str, lines: Iterable[bytes]) -> None:
        new = list(lines)
        if self._logs.setdefault(name, new) is not new:
            raise SessionExists(f"the session {name!r} already exists")

    def names(self) -> Iterator[str]:
        return iter(sorted(self._logs))

    def delete(self, name: str) -> None:
        if self._logs.pop(name, None) is None:
            raise _not_found(name)


class _MemoryLog(Log):
    def __init__(self, store: MemoryStore, name: str, lines: list[bytes]) -> None:
        self._store, self._name, self._lines = store, name, lines
        self._length = len(lines)

    def read(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        return ((index, self._lines[index]) for index in range(start, self._length))

    def checkpoints(self) -> Iterator[int]:
        return (i for i in reversed(range(self._length)) if is_checkpoint(self._lines[i]))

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
