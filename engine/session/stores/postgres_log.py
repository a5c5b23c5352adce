"""One open log in PostgreSQL."""

from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID, uuid4

from psycopg import errors

from turncontext.session.errors import SessionConflict
from turncontext.session.records import is_checkpoint
from turncontext.session.stores import postgres_sql as sql
from turncontext.session.stores.bookmarks import Shelf
from turncontext.session.stores.forks import after_fork
from turncontext.session.stores.interface import Bookmark, BookmarkedLog
from turncontext.session.stores.postgres_connections import Cursor, Database


class Extent(NamedTuple):
    """Where a log ends. `stamp` and `size` are sums over the rows from its newest checkpoint on."""

    session: UUID
    last: int
    checkpoint: int | None
    stamp: int
    size: int

    def after(self, position: int, stamp: int, line: bytes) -> "Extent":
        if is_checkpoint(line):
            return Extent(self.session, position, position, stamp, len(line))
        stamp, size = self.stamp + stamp, self.size + len(line)
        return Extent(self.session, position, self.checkpoint, stamp, size)


class Known(NamedTuple):
    """What is known of a log without asking the server again."""

    extent: Extent
    lines: dict[int, bytes]  # by position: the header, and perhaps others
    bookmark: Bookmark | None = None


class PostgresLog(BookmarkedLog):
    """Holds no connection and no lock. The primary key decides between two writers."""

    def __init__(self, database: Database, name: str, known: Known, shelf: Shelf[Known]) -> None:
        self._database, self._name, self._shelf = database, name, shelf
        self._extent, self._fetched, self.bookmark = known
        self._renew_writer()
        after_fork(self, PostgresLog._renew_writer)

    def read(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        position, session, last = start, self._extent.session, self._extent.last
        while position <= last:
            if position in self._fetched:
                rows = [(position, self._fetched[position])]
            else:
                span = {"session": session, "first": position, "last": last}
                # Many callers want only one line. Asking for one also crosses any gap in the rows.
                rows = [] if position == start else self._database.rows(sql.PAGE, span)
                if not (rows := rows or self._database.rows(sql.ONE_LINE, span)):
                    raise self._deleted()
            yield from rows
            position = rows[-1][0] + 1

    def checkpoints(self) -> Iterator[int]:
        positions = [] if self._extent.checkpoint is None else [self._extent.checkpoint]
        while positions:
            yield from positions
            rows = self._database.rows(sql.CHECKPOINTS, (self._extent.session, positions[-1]))
            positions = [position for (position,) in rows]

    def append(self, line: bytes) -> None:
        session, position = self._extent.session, self._extent.last + 1
        values = (session, position, self._writer, is_checkpoint(line), line)

        def insert(cursor: Cursor) -> int:
            try:
                added = cursor.execute(sql.APPEND, values).fetchone()
            except errors.ForeignKeyViolation:
                raise self._deleted() from None
            return int(added[0]) if added else self._stamp_if_ours(cursor, position, line)

        self._extent = self._extent.after(position, self._database.run(insert), line)
        self._fetched = {0: self._fetched[0]}

    def leave_bookmark(self, state: object, records: int) -> None:
        if records == self._extent.last:
            known = Known(self._extent, {0: self._fetched[0]}, Bookmark(state, records + 1))
            self._shelf.put(self._name, known, self._extent.size)

    def _renew_writer(self) -> None:
        self._writer = uuid4()

    def _stamp_if_ours(self, cursor: Cursor, position: int, line: bytes) -> int:
        """The position is taken, perhaps by an attempt of ours whose answer was lost.

        The bytes alone cannot tell, since two workers that are given one message write the same.
        """
        row = cursor.execute(sql.WHO_WROTE, (line, self._extent.session, position)).fetchone()
        if row is None:
            raise self._deleted()
        writer, is_same_line, stamp = row
        if writer != self._writer:
            raise SessionConflict(f"another writer has advanced the session {self._name!r}")
        if not is_same_line:
            raise SessionConflict(
                f"a call that was cut off did advance the session {self._name!r}; open it again"
            )
        return int(stamp)

    def _deleted(self) -> SessionConflict:
        return SessionConflict(f"the session {self._name!r} has been deleted")
