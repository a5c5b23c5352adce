"""The interface between a session and wherever its log is kept, and a store in memory."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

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


class MemoryStore(Store):
    """Keeps logs for as long as this object lives."""

    def __init__(self) -> None:
        self._logs: dict[str, list[bytes]] = {}
        self._lock = threading.Lock()

    def open(self, name: str, *, read_only: bool = False) -> Log:
        if read_only and name not in self._logs:
            raise SessionNotFound(f"there is no session {name!r} in this store")
        return _MemoryLog(name, self._logs.setdefault(name, [HEADER]), self._lock)

    def create(self, name: str, lines: Iterable[bytes]) -> None:
        new = list(lines)
        if self._logs.setdefault(name, new) is not new:
            raise SessionExists(f"the session {name!r} already exists")


class _MemoryLog(Log):
    def __init__(self, name: str, lines: list[bytes], lock: threading.Lock) -> None:
        self._name, self._lines, self._lock = name, lines, lock
        self._length = len(lines)

    def read(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        return ((index, self._lines[index]) for index in range(start, self._length))

    def checkpoints(self) -> Iterator[int]:
        return (i for i in reversed(range(self._length)) if is_checkpoint(self._lines[i]))

    def append(self, line: bytes) -> None:
        with self._lock:
            if len(self._lines) != self._length:
                raise SessionConflict(f"another writer has advanced the session {self._name!r}")
            self._lines.append(line)
            self._length += 1
