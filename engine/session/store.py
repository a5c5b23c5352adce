"""The interface between a session and wherever its log is kept, and a store in memory."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

from turncontext.session.errors import SessionConflict, SessionExists, SessionNotFound
from turncontext.session.records import HEADER, is_checkpoint


class Log(ABC):
    """An open log: the lines that it had when it was opened, and those appended through it.

    A line is bytes without a newline. Its position is any integer that rises from 0.
    """

    @abstractmethod
    def read(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        """Each position and line from the position `start` on. The caller may stop early."""

    @abstractmethod
    def checkpoints(self) -> Iterator[int]:
        """The positions of the lines for which `is_checkpoint` holds, newest first."""

    @abstractmethod
    def append(self, line: bytes) -> None:
        """Store the line, or raise and store nothing.

        Raises `SessionConflict` if another writer has appended since this log was opened.
        """

    def line_number(self, position: int) -> int:
        return position + 1

    def close(self) -> None:  # noqa: B027  # not every log holds something to release
        """Release what the log holds. It may be called more than once."""


class Store(ABC):
    """A place that keeps logs by name."""

    @abstractmethod
    def open(self, name: str, *, read_only: bool = False) -> Log:
        """A missing log is created, holding `HEADER`; if `read_only`, it is `SessionNotFound`."""

    @abstractmethod
    def create(self, name: str, lines: Iterable[bytes]) -> None:
        """Store a whole new log or nothing. Raises `SessionExists` and never overwrites."""

    @abstractmethod
    def names(self) -> Iterator[str]:
        """The name of every log, in sorted order."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a log, or raise `SessionNotFound`.

        A writer that has it open gets `SessionConflict`, even if the name is used again.
        """

    def lines(self, name: str) -> Generator[bytes, None, None]:
        """A log's lines, header first, read as they are asked for. It works beside a writer."""
        with closing(self.open(name, read_only=True)) as log:
            for _, line in log.read():
                yield line


class MemoryStore(Store):
    """Keeps logs for as long as this object lives."""

    def __init__(self) -> None:
        self._logs: dict[str, list[bytes]] = {}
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
