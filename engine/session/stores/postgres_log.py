"""One open log in PostgreSQL, and what a store remembers of the logs that it has closed.

A log's rows have the positions 0, 1, 2 and so on, and the primary key lets one row have each.

- A writer inserts at the position after the last one that it knows. If that position is taken,
  another writer was first, and nothing is stored. No lock is needed.
- Each row carries the random id of the open log that wrote it. So a writer that repeats an insert
  after a lost answer can tell its own row from a rival's, even if their bytes are equal.
- Each row has a stamp, a number that changes if the row is edited or restored. A store may reuse
  what it remembers of a closed log only while the sum of those rows' stamps is the same.

For example, two workers open a log that ends at position 4, and both insert position 5. One
succeeds. The other finds a row with a foreign id there, and raises `SessionConflict`.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID, uuid4

from psycopg import errors

from turncontext.session.errors import SessionConflict
from turncontext.session.records import is_checkpoint
from turncontext.session.stores import postgres_sql as sql
from turncontext.session.stores.forks import after_fork
from turncontext.session.stores.interface import Bookmark, BookmarkedLog
from turncontext.session.stores.postgres_connections import Attempt, Database, Row

_MAX_REMEMBERED_BYTES = 16_000_000
_OVERHEAD_BYTES = 2_000  # counted for each remembered log, so that tiny ones are bounded too


class Extent(NamedTuple):
    """Where a log ends, and a summary of its live rows: those from the newest checkpoint on."""

    session: UUID  # the log's id, which differs from that of any earlier log of the same name
    last: int  # the position of the last row
    checkpoint: int | None  # the position of the newest checkpoint
    stamp: int  # the sum of the live rows' stamps
    size: int  # the bytes in the live rows' lines

    def add_line(self, position: int, stamp: int, line: bytes) -> "Extent":
        """Return the extent of this log with one more row."""
        if is_checkpoint(line):
            return self._replace(last=position, checkpoint=position, stamp=stamp, size=len(line))
        return self._replace(last=position, stamp=self.stamp + stamp, size=self.size + len(line))


class KnownLog(NamedTuple):
    """What is known of a log without asking the server again."""

    extent: Extent
    lines: dict[int, bytes]  # by position: the header, and perhaps others
    bookmark: Bookmark | None = None


class ClosedLogs:
    """The logs that a store closed last, by name, up to a total size. The oldest is dropped first.

    A bookmark's state is taken to be as large as the live lines that it was derived from.
    """

    def __init__(self) -> None:
        self._reset()
        after_fork(self, ClosedLogs._reset)  # another thread may have been changing it

    def get(self, name: str) -> KnownLog | None:
        return self._logs.get(name)

    def put(self, name: str, log: KnownLog) -> None:
        with self._lock:
            self._remove(name)
            if _weigh(log) > _MAX_REMEMBERED_BYTES:
                return
            self._logs[name] = log
            self._bytes += _weigh(log)
            while self._bytes > _MAX_REMEMBERED_BYTES:
                oldest = next(iter(self._logs))
                self._remove(oldest)

    def discard(self, name: str) -> None:
        with self._lock:
            self._remove(name)

    def _remove(self, name: str) -> None:
        if name in self._logs:
            self._bytes -= _weigh(self._logs.pop(name))

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._logs = OrderedDict[str, KnownLog]()
        self._bytes = 0


def _weigh(log: KnownLog) -> int:
    return log.extent.size + _OVERHEAD_BYTES


class PostgresLog(BookmarkedLog):
    """An open log. It holds no connection and no lock, so it has nothing to close."""

    def __init__(
        self, database: Database, name: str, known: KnownLog, closed_logs: ClosedLogs
    ) -> None:
        self._database = database
        self._name = name
        self._closed_logs = closed_logs
        self._extent = known.extent
        self._known_lines = known.lines
        self.bookmark = known.bookmark
        self._renew_writer_id()
        after_fork(self, PostgresLog._renew_writer_id)  # a child is another writer

    def read(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        last = self._extent.last
        position = start
        while position <= last:
            if position in self._known_lines:
                rows = [(position, self._known_lines[position])]
            else:
                # Many callers want only one line, so the first request does not ask for a page.
                rows = self._fetch_rows(position, last, wants_page=position != start)
            yield from rows
            position = rows[-1][0] + 1

    def checkpoints(self) -> Iterator[int]:
        if self._extent.checkpoint is None:
            return
        positions = [self._extent.checkpoint]
        while positions:
            yield from positions
            rows = self._database.select(sql.CHECKPOINTS, (self._extent.session, positions[-1]))
            positions = [position for (position,) in rows]

    def append(self, line: bytes) -> None:
        position = self._extent.last + 1
        stamp = self._database.run(lambda attempt: self._insert(attempt, position, line))
        self._extent = self._extent.add_line(position, stamp, line)
        # The session has read the lines that came with the opening, so free their memory.
        self._known_lines = self._header_only()

    def leave_bookmark(self, state: object, records: int) -> None:
        if records == self._extent.last:
            bookmark = Bookmark(state, position=records + 1)
            self._closed_logs.put(self._name, KnownLog(self._extent, self._header_only(), bookmark))

    def _fetch_rows(self, first: int, last: int, *, wants_page: bool) -> list[Row]:
        """Return one or more rows from the position `first` on."""
        span = {"session": self._extent.session, "first": first, "last": last}
        rows = []
        if wants_page:
            rows = self._database.select(sql.PAGE, span)
        if not rows:
            # A page is empty where many rows were deleted by hand. This query crosses such a gap.
            rows = self._database.select(sql.ONE_LINE, span)
        if not rows:
            raise self._deleted_error()
        return rows

    def _insert(self, attempt: Attempt, position: int, line: bytes) -> int:
        """Insert a row, unless an earlier attempt of ours did, and return its stamp."""
        session = self._extent.session
        values = (session, position, self._writer_id, is_checkpoint(line), line)
        try:
            inserted = attempt.execute(sql.APPEND, values).fetchone()
        except errors.ForeignKeyViolation:
            raise self._deleted_error() from None
        if inserted:
            return int(inserted[0])

        existing = attempt.execute(sql.WHO_WROTE, (line, session, position)).fetchone()
        if existing is None:
            raise self._deleted_error()
        writer_id, is_same_line, stamp = existing
        if writer_id != self._writer_id:
            raise SessionConflict(f"another writer has advanced the session {self._name!r}")
        if not is_same_line:
            raise SessionConflict(
                f"a call that was cut off did advance the session {self._name!r}; open it again"
            )
        return int(stamp)

    def _header_only(self) -> dict[int, bytes]:
        return {0: self._known_lines[0]}

    def _renew_writer_id(self) -> None:
        self._writer_id = uuid4()

    def _deleted_error(self) -> SessionConflict:
        return SessionConflict(f"the session {self._name!r} has been deleted")
