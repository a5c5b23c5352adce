"""Keeps logs in PostgreSQL, a row a line, so that any worker can take a session's next turn."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar
from uuid import UUID, uuid4

try:
    from psycopg import errors
    from psycopg_pool import ConnectionPool
except ImportError as error:
    raise ImportError(
        "PostgresStore needs psycopg and its pool, which turncontext's extra `postgres` installs: "
        'run pip install ".[postgres]" in a clone'
    ) from error

from turncontext.fragments.checks import invalid
from turncontext.session.errors import (
    SessionConflict,
    SessionExists,
    SessionNotFound,
    UnreadableLog,
)
from turncontext.session.records import HEADER, is_checkpoint
from turncontext.session.stores import postgres_sql as sql
from turncontext.session.stores.forks import after_fork
from turncontext.session.stores.interface import Log, Store
from turncontext.session.stores.postgres_connections import Cursor, Database, TablesMissing

T = TypeVar("T")

_MOST_NAME_BYTES = 1024  # an index entry holds about 2,700
_MOST_BYTES_IN_MEMORY = 1 << 23


class PostgresStore(Store):
    """Takes a URL or your own pool, and connects on first use. Threads can share one store.

    A call that loses its connection, or gets no answer, gives up after about `timeout` seconds.
    """

    def __init__(self, database: str | ConnectionPool[Any], *, timeout: float = 30) -> None:
        if not isinstance(timeout, int | float) or not 0 <= timeout <= 86_400:
            raise invalid("timeout", timeout, "seconds, from 0 to 86400")
        self._database = Database(database, timeout)

    def close(self) -> None:
        """Close the store's own connections. A pool that was passed in stays open."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self, name: str, *, read_only: bool = False) -> Log:
        key = _key(name)
        rows = self._find(sql.OPEN, key)
        if not rows and not read_only:
            self.ensure(name, HEADER)
            if not (rows := self._find(sql.OPEN, key)):
                raise SessionConflict(f"the session {name!r} was deleted while it was being opened")
        if not rows:
            raise _not_found(name)
        return _PostgresLog(self._database, name, rows)

    def ensure(self, name: str, header: bytes) -> None:
        values = (uuid4(), _key(name), header)
        self._write(lambda cursor: cursor.execute(sql.ADD_EMPTY_SESSION, values))

    def create(self, name: str, lines: Iterable[bytes]) -> None:
        key, session = _key(name), uuid4()

        def insert(cursor: Cursor) -> bool:
            with cursor.connection.transaction():
                if not cursor.execute(sql.ADD_SESSION, (session, key)).rowcount:
                    # It is ours if an earlier attempt committed and its answer was lost.
                    return cursor.execute(sql.FIND_SESSION, (key,)).fetchone() == (session,)
                spool.seek(0)
                with cursor.copy(sql.COPY_LINES) as copy:
                    copy.set_types(sql.COPY_TYPES)
                    for position, line in enumerate(spool):
                        copy.write_row((session, position, session, is_checkpoint(line), line[:-1]))
            return True

        # `lines` can be read only once, and reading it may need the pool's last connection.
        with tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY) as spool:
            for line in lines:
                spool.write(line + b"\n")
            if not self._write(insert):
                raise SessionExists(f"the session {name!r} already exists")

    def names(self) -> Iterator[str]:
        key = b""
        while rows := self._find(sql.NAMES, key):
            for (key,) in rows:
                yield key.decode()

    def delete(self, name: str) -> None:
        # By id, so that a second attempt cannot remove a new session of the same name.
        if not (rows := self._find(sql.FIND_SESSION, _key(name))):
            raise _not_found(name)
        self._database.run(lambda cursor: cursor.execute(sql.DELETE_SESSION, rows[0]))

    def _find(self, query: str, key: bytes) -> list[tuple[Any, ...]]:
        try:
            return self._database.rows(query, (key,))
        except TablesMissing:  # reading creates nothing
            return []

    def _write(self, work: Callable[[Cursor], T]) -> T:
        try:
            return self._database.run(work)
        except TablesMissing:
            self._database.run(_create_tables)
            return self._database.run(work)


class _PostgresLog(Log):
    """Holds no connection and no lock. The primary key decides between two writers."""

    def __init__(self, database: Database, name: str, rows: list[tuple[Any, ...]]) -> None:
        self._database, self._name = database, name
        self._renew_writer()
        after_fork(self, _PostgresLog._renew_writer)
        self._session: UUID
        self._last: int
        self._newest_checkpoint: int | None
        self._session, self._last, self._newest_checkpoint = rows[0][:3]
        self._fetched: dict[int, bytes] = dict(row[3:] for row in rows)
        if 0 not in self._fetched:
            raise UnreadableLog(f"the session {name!r} has lost its first row, the header")

    def read(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        position, last = start, self._last
        while position <= last:
            if position in self._fetched:
                rows = [(position, self._fetched[position])]
            else:
                span = {"session": self._session, "first": position, "last": last}
                # Many callers want only one line. Asking for one also crosses any gap in the rows.
                rows = [] if position == start else self._database.rows(sql.PAGE, span)
                if not (rows := rows or self._database.rows(sql.ONE_LINE, span)):
                    raise self._deleted()
            yield from rows
            position = rows[-1][0] + 1

    def checkpoints(self) -> Iterator[int]:
        positions = [] if self._newest_checkpoint is None else [self._newest_checkpoint]
        while positions:
            yield from positions
            rows = self._database.rows(sql.CHECKPOINTS, (self._session, positions[-1]))
            positions = [position for (position,) in rows]

    def append(self, line: bytes) -> None:
        session, position, checkpoint = self._session, self._last + 1, is_checkpoint(line)

        def insert(cursor: Cursor) -> None:
            try:
                cursor.execute(sql.APPEND, (session, position, self._writer, checkpoint, line))
            except errors.ForeignKeyViolation:
                raise self._deleted() from None
            if not cursor.rowcount:
                self._check_ours(
                    cursor.execute(sql.WHO_WROTE, (line, session, position)).fetchone()
                )

        self._database.run(insert)
        self._last, self._fetched = position, {}
        if checkpoint:
            self._newest_checkpoint = position

    def _renew_writer(self) -> None:
        self._writer = uuid4()

    def _check_ours(self, row: tuple[Any, ...] | None) -> None:
        """The position is taken, perhaps by an attempt of ours whose answer was lost.

        The bytes alone cannot tell, since two workers that are given one message write the same.
        """
        if row is None:
            raise self._deleted()
        writer, is_same_line = row
        if writer != self._writer:
            raise SessionConflict(f"another writer has advanced the session {self._name!r}")
        if not is_same_line:
            raise SessionConflict(
                f"a call that was cut off did advance the session {self._name!r}; open it again"
            )

    def _deleted(self) -> SessionConflict:
        return SessionConflict(f"the session {self._name!r} has been deleted")


def _create_tables(cursor: Cursor) -> None:
    # Of workers that start together, the others wait for the first to commit and then fail in one
    # of these ways. IF NOT EXISTS would not prevent that.
    exists = (errors.DuplicateTable, errors.DuplicateObject, errors.UniqueViolation)
    with contextlib.suppress(*exists), cursor.connection.transaction():
        cursor.execute(sql.CREATE_TABLES)


def _key(name: str) -> bytes:
    with contextlib.suppress(UnicodeEncodeError):
        if isinstance(name, str) and 0 < len(key := name.encode()) <= _MOST_NAME_BYTES:
            return key
    raise invalid("name", name, f"text of 1 to {_MOST_NAME_BYTES:,} bytes in UTF-8")


def _not_found(name: str) -> SessionNotFound:
    return SessionNotFound(f"there is no session {name!r} in this database")
