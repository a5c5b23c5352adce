"""`PostgresStore`, which keeps logs in PostgreSQL so that any worker can take the next turn.

It is not exported from `turncontext.session`, because it needs the extra `postgres`.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, Self, TypeVar
from uuid import UUID, uuid4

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
from turncontext.session.stores.interface import Log, Store
from turncontext.session.stores.postgres_connections import Attempt, Database, Row, TablesMissing
from turncontext.session.stores.postgres_log import ClosedLogs, Extent, KnownLog, PostgresLog

__all__ = ["PostgresStore"]

T = TypeVar("T")

_MAX_NAME_BYTES = 1024  # an entry of PostgreSQL's index holds about 2,700
_MAX_SPOOL_BYTES = 8 * 1024 * 1024  # a larger new log waits in a temporary file


class PostgresStore(Store):
    """Keeps logs in two tables, which the first write creates. Each line is a row.

    Make one store for each process. It connects on first use, and threads can share it. An open
    log holds no connection and no lock: of two writers, the first to append wins, and the other
    gets `SessionConflict`. A name is any text of 1 to 1,024 bytes in UTF-8.

    A call whose connection is lost reconnects, and takes effect once. Besides the errors that
    `Store` names, any call can raise `StoreUnavailable` when `timeout` has passed, and
    `SessionError` if the server refuses a statement or the store is closed.

    Args:
        database: A URL or a libpq `key=value` string, from which the store opens up to 10
            connections. Or your own pool, whose settings the store leaves as they are.
        timeout: Seconds after which a call gives up on a lost, silent or busy connection.

    Raises:
        InvalidValue: An argument is unusable. No error shows the URL or its password.
    """

    def __init__(self, database: str | ConnectionPool[Any], *, timeout: float = 30) -> None:
        if not isinstance(timeout, int | float) or not 0 <= timeout <= 86_400:
            raise invalid("timeout", timeout, "seconds, from 0 to 86400")
        self._database = Database(database, timeout)
        self._closed_logs = ClosedLogs()

    def close(self) -> None:
        """Close the store's own connections and refuse further calls. Your own pool stays open."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self, name: str, *, read_only: bool = False) -> Log:
        if not read_only:
            return self.open_with(name, HEADER)
        known = self._find_log(name)
        if known is None:
            raise _not_found(name)
        return PostgresLog(self._database, name, known, self._closed_logs)

    def open_with(self, name: str, header: bytes) -> Log:
        # Read first, so that opening an existing log takes one round trip.
        known = self._find_log(name)
        if known is None:
            self.ensure(name, header)
            known = self._read_log(name)
        if known is None:
            raise SessionConflict(f"the session {name!r} was deleted while it was being opened")
        return PostgresLog(self._database, name, known, self._closed_logs)

    def ensure(self, name: str, header: bytes) -> None:
        values = (uuid4(), _encode_name(name), header)
        self._write(lambda attempt: attempt.execute(sql.ADD_EMPTY_SESSION, values))

    def create(self, name: str, lines: Iterable[bytes]) -> None:
        key = _encode_name(name)
        session = uuid4()
        # Put the lines aside before taking a connection. A second attempt needs them again, and
        # reading them may itself need the pool's last connection.
        with tempfile.SpooledTemporaryFile(_MAX_SPOOL_BYTES) as spool:
            for line in lines:
                spool.write(line + b"\n")
            is_stored = self._write(lambda attempt: _insert_log(attempt, session, key, spool))
        if not is_stored:
            raise SessionExists(f"the session {name!r} already exists")

    def names(self) -> Iterator[str]:
        last_key = b""
        while page := self._select(sql.NAMES, (last_key,)):
            for (key,) in page:
                yield key.decode()
            last_key = page[-1][0]

    def delete(self, name: str) -> None:
        rows = self._select(sql.FIND_SESSION, (_encode_name(name),))
        if not rows:
            raise _not_found(name)
        self._closed_logs.discard(name)
        # Delete by id, so that a second attempt cannot remove a new session of the same name.
        (session,) = rows[0]
        self._database.run(lambda attempt: attempt.execute(sql.DELETE_SESSION, (session,)))

    def _find_log(self, name: str) -> KnownLog | None:
        return self._update_closed_log(name) or self._read_log(name)

    def _read_log(self, name: str) -> KnownLog | None:
        """Read a log's extent, its header and its first live lines. Return None if it is absent."""
        rows = self._select(sql.OPEN, (_encode_name(name),))
        if not rows:
            return None
        lines = {position: line for *_, position, line in rows}
        if 0 not in lines:
            raise UnreadableLog(f"the session {name!r} has lost its first row, the header")
        *extent, _, _ = rows[0]
        return KnownLog(Extent(*extent), lines)

    def _update_closed_log(self, name: str) -> KnownLog | None:
        """Add to a log that this store remembers the lines that were written since it was closed.

        Returns:
            None if the log is not remembered, or has changed so that it must be read in full.
        """
        key = _encode_name(name)
        closed = self._closed_logs.get(name)
        if closed is None:
            return None
        extent = closed.extent
        values = {
            "name": key,
            "session": extent.session,
            "first": extent.checkpoint or 0,
            "last": extent.last,
        }
        rows = sorted(self._select(sql.REOPEN, values))
        if not rows:
            return None
        (_, stamp_of_known_rows, _), *new_rows = rows
        if stamp_of_known_rows != extent.stamp or len(new_rows) >= sql.MAX_NEW_LINES:
            return None
        lines = dict(closed.lines)
        for position, stamp, line in new_rows:
            if line is None:  # a checkpoint, or a long line
                return None
            extent = extent.add_line(position, stamp, line)
            lines[position] = line
        return KnownLog(extent, lines, closed.bookmark)

    def _select(self, query: str, values: Params) -> list[Row]:
        """Run a query. A database without our tables has no rows, and reading creates none."""
        try:
            return self._database.select(query, values)
        except TablesMissing:
            return []

    def _write(self, work: Callable[[Attempt], T]) -> T:
        """Run `work`, and create the tables for it if they are missing."""
        try:
            return self._database.run(work)
        except TablesMissing:
            self._database.run(_create_tables)
            return self._database.run(work)


def _create_tables(attempt: Attempt) -> None:
    # When workers start together, the others wait for the first to commit, and then fail with one
    # of these errors. IF NOT EXISTS would not prevent that.
    already_created = (errors.DuplicateTable, errors.DuplicateObject, errors.UniqueViolation)
    with contextlib.suppress(*already_created), attempt.transaction():
        attempt.execute(sql.CREATE_TABLES)


def _insert_log(attempt: Attempt, session: UUID, key: bytes, spool: IO[bytes]) -> bool:
    """Store the lines of `spool` in one transaction. Return False if another log has the name."""
    with attempt.transaction():
        was_name_free = attempt.execute(sql.ADD_SESSION, (session, key)).rowcount > 0
        if not was_name_free:
            # The log is ours if an earlier attempt committed and its answer was lost.
            return attempt.execute(sql.FIND_SESSION, (key,)).fetchone() == (session,)
        spool.seek(0)
        rows = (
            (session, position, session, is_checkpoint(line), line.removesuffix(b"\n"))
            for position, line in enumerate(spool)
        )
        attempt.copy(sql.COPY_LINES, sql.COPY_TYPES, rows)
    return True


def _encode_name(name: str) -> bytes:
    """Return a session's name as the table holds it, or raise `InvalidValue`."""
    if isinstance(name, str):
        with contextlib.suppress(UnicodeEncodeError):
            key = name.encode()
            if 0 < len(key) <= _MAX_NAME_BYTES:
                return key
    raise invalid("name", name, f"text of 1 to {_MAX_NAME_BYTES:,} bytes in UTF-8")


def _not_found(name: str) -> SessionNotFound:
    return SessionNotFound(f"there is no session {name!r} in this database")
