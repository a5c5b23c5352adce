"""The interface between a session and the place where its log is kept.

A store keeps lines of bytes under a name. It needs to know two things about their content: a new
log starts with `HEADER`, and `is_checkpoint` tells at which lines reading can start.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from turncontext.session.errors import SessionExists


class Log(ABC):
    """An open log: the lines that it had when it was opened, and those appended through it.

    Lines that other writers add later are not part of it. A line is bytes without a newline. Its
    position is an integer that the store chooses: 0 for the header, and higher for each later line.

    A session calls its log from one thread at a time, though not always from the same thread.
    """

    @abstractmethod
    def read(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        """Yield the position and the bytes of each line, in order.

        The caller may stop early, and may interleave several reads.

        Args:
            start: The position of the first line to yield.

        Raises:
            SessionConflict: The log was deleted or cut short, so the lines cannot be read.
        """

    @abstractmethod
    def checkpoints(self) -> Iterator[int]:
        """Yield the positions of the lines for which `is_checkpoint` is true, newest first."""

    @abstractmethod
    def append(self, line: bytes) -> None:
        """Store a line at the end of the log, or raise and store nothing.

        Raises:
            SessionConflict: Since this log was opened, another writer has appended to it, or it
                was deleted.
            StoreUnavailable: The store's server cannot be reached. After this error alone, the
                line may be stored. Appending the same line again must not store it twice.
        """

    def line_number(self, position: int) -> int:
        """Return the number of the line at `position`, counted from 1, for use in a warning.

        Override this if positions are not 0, 1, 2 and so on.
        """
        return position + 1

    def close(self) -> None:  # noqa: B027  # not every log holds something to release
        """Release what the log holds, such as a lock. A second call does nothing."""


class Store(ABC):
    """A place that keeps logs by name. Threads can share one store.

    To write your own, subclass this and `Log`, and run `turncontext.testing.stores.StoreSuite`.
    """

    @abstractmethod
    def open(self, name: str, *, read_only: bool = False) -> Log:
        """Open a log, which the caller must close.

        Args:
            read_only: If false, a missing log is created with `HEADER` as its only line. If true,
                nothing is created, and a writer that has the log open is not disturbed.

        Raises:
            SessionNotFound: The log is missing and `read_only` is true.
            SessionConflict: Another writer has the log open. A store that takes no locks raises
                this from `Log.append` instead.
        """

    @abstractmethod
    def create(self, name: str, lines: Iterable[bytes]) -> None:
        """Store a whole new log, or raise and store nothing.

        Args:
            lines: Every line, header first. It can be read only once, and reading it may raise.

        Raises:
            SessionExists: The name is taken. That log is left as it is.
        """

    @abstractmethod
    def names(self) -> Iterator[str]:
        """Yield the name of every log, in sorted order."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a log.

        A writer that has it open gets `SessionConflict`, even if the name is used again.

        Raises:
            SessionNotFound: There is no such log.
        """

    def ensure(self, name: str, header: bytes) -> None:
        """Create a missing log with `header` as its only line. Leave an existing log alone."""
        with suppress(SessionExists):
            self.create(name, [header])

    def open_with(self, name: str, header: bytes) -> Log:
        """Open a log for writing, as `open` does, but start a missing one with `header`.

        A store on a network can override this to save a round trip.
        """
        self.ensure(name, header)
        return self.open(name)

    def lines(self, name: str) -> Generator[bytes, None, None]:
        """Yield a log's lines, header first, without loading it whole or disturbing its writer.

        Raises:
            SessionNotFound: There is no such log. It is raised when the first line is asked for.
        """
        with closing(self.open(name, read_only=True)) as log:
            for _, line in log.read():
                yield line


class Bookmark(NamedTuple):
    """A session's state as it was when the session was closed, and where to go on reading."""

    state: object  # what the session derived from the lines before `position`
    position: int


class BookmarkedLog(Log):
    """A log that lets a process reopen a session by reading only the lines that are new to it.

    Its store must be able to tell that the lines before a bookmark have not changed.
    """

    # The bookmark that this process left last. It is None if there is none, if an earlier line has
    # changed, or if a checkpoint has been written since.
    bookmark: Bookmark | None = None

    @abstractmethod
    def leave_bookmark(self, state: object, records: int) -> None:
        """Offer a session's state for the next opening of this log.

        Args:
            records: How many records `state` was derived from. The store keeps the state only if
                these are all the lines after the header.
        """
