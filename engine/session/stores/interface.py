"""The interface between a session and wherever its log is kept."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress

from turncontext.session.errors import SessionExists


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

    def ensure(self, name: str, header: bytes) -> None:
        """Make sure that the log exists. A new one holds `header`, and an old one is left alone."""
        with suppress(SessionExists):
            self.create(name, [header])

    def open_with(self, name: str, header: bytes) -> Log:
        """`ensure`, then `open`. A store on a network may save a round trip."""
        self.ensure(name, header)
        return self.open(name)

    def lines(self, name: str) -> Generator[bytes, None, None]:
        """A log's lines, header first, read as they are asked for. It works beside a writer."""
        with closing(self.open(name, read_only=True)) as log:
            for _, line in log.read():
                yield line
