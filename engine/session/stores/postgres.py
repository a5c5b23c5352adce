"""Keeps logs in PostgreSQL, a row a line, so that any worker can take a session's next turn."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar
from uuid import uuid4

try:
    from psycopg import errors
    from psycopg.abc import Params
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
from turncontext.session.stores.bookmarks import Shelf
from turncontext.session.stores.interface import Log, Store
from turncontext.session.stores.postgres_connections import Cursor, Database, TablesMissing
from turncontext.session.stores.postgres_log import Extent, Known, PostgresLog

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
        self._left = Shelf[Known]()

    def close(self) -> None:
        """Close the store's own connections. A pool that was passed in stays open."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self, name: str, *, read_only: bool = False) -> Log:
        return self._open(name, None if read_only else HEADER)

    def open_with(self, name: str, header: bytes) -> Log:
        return self._open(name, header)

    def ensure(self, name: str, header: bytes) -> None:
        self._add(_key(name), header)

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
        while rows := self._find(sql.NAMES, (key,)):
            for (key,) in rows:
                yield key.decode()

    def delete(self, name: str) -> None:
        # By id, so that a second attempt cannot remove a new session of the same name.
        if not (rows := self._find(sql.FIND_SESSION, (_key(name),))):
            raise _not_found(name)
        self._left.discard(name)
        self._database.run(lambda cursor: cursor.execute(sql.DELETE_SESSION, rows[0]))

    def _open(self, name: str, header_if_new: bytes | None) -> Log:
        key = _key(name)
        known = self._reopen(name, key) or self._read(name, key)
        if not known and header_if_new is not None:
            self._add(key, header_if_new)
            if not (known := self._read(name, key)):
                raise SessionConflict(f"the session {name!r} was deleted while it was being opened")
        if not known:
            raise _not_found(name)
        return PostgresLog(self._database, name, known, self._left)

    def _add(self, key: bytes, header: bytes) -> None:
        values = (uuid4(), key, header)
        self._write(lambda cursor: cursor.execute(sql.ADD_EMPTY_SESSION, values))

    def _read(self, name: str, key: bytes) -> Known | None:
        if not (rows := self._find(sql.OPEN, (key,))):
            return None
        lines = dict(row[-2:] for row in rows)
        if 0 not in lines:
            raise UnreadableLog(f"the session {name!r} has lost its first row, the header")
        return Known(Extent(*rows[0][:-2]), lines)

    def _reopen(self, name: str, key: bytes) -> Known | None:
        """What this store knew of the log, brought up to date, unless that cannot be done."""
        if not (left := self._left.get(name)):
            return None
        extent, lines = left.extent, dict(left.lines)
        span = {"session": extent.session, "first": extent.checkpoint or 0, "last": extent.last}
        rows = sorted(self._find(sql.REOPEN, {"name": key, **span}))
        if not 0 < len(rows) <= sql.MOST_NEW_LINES or rows[0][1] != extent.stamp:
            return None
        for position, stamp, line in rows[1:]:
            if line is None:
                return None
            extent, lines[position] = extent.after(position, stamp, line), line
        return Known(extent, lines, left.bookmark)

    def _find(self, query: str, values: Params) -> list[tuple[Any, ...]]:
        try:
            return self._database.rows(query, values)
        except TablesMissing:  # reading creates nothing
            return []

    def _write(self, work: Callable[[Cursor], T]) -> T:
        try:
            return self._database.run(work)
        except TablesMissing:
            self._database.run(_create_tables)
            return self._database.run(work)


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
