"""Gets a connection, runs work on it, and does so again when the connection is lost."""

import contextlib
import os
import queue
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import Params
from psycopg.rows import tuple_row
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout, TooManyRequests

from turncontext.fragments.errors import InvalidValue
from turncontext.session.errors import SessionError, StoreUnavailable
from turncontext.session.stores.postgres_url import connection_parameters

T = TypeVar("T")
Connection = psycopg.Connection[Any]
Cursor = psycopg.Cursor[tuple[Any, ...]]

_MOST_CONNECTIONS = 10


class TablesMissing(SessionError):
    """Nothing has been written to this database yet."""


class Database:
    """The one way to the server. It turns psycopg's errors into ours."""

    def __init__(self, source: str | ConnectionPool[Any], timeout: float) -> None:
        self._pool: _OwnPool | ConnectionPool[Any]
        if isinstance(source, str):
            self._pool = _OwnPool(connection_parameters(source), timeout)
        elif isinstance(source, ConnectionPool):
            self._pool = source
        else:  # only its type is shown, since its repr may hold a password
            raise InvalidValue(
                "PostgresStore takes a URL as a str, or a psycopg_pool.ConnectionPool (with "
                f"AsyncSession too); got {type(source).__name__}"
            )
        self._timeout = timeout
        self._has_connected = self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        if isinstance(self._pool, _OwnPool):
            self._pool.close()

    def rows(self, query: str, values: Params) -> list[tuple[Any, ...]]:
        return self.run(lambda cursor: cursor.execute(query, values, binary=True).fetchall())

    def run(self, work: Callable[[Cursor], T]) -> T:
        """Run `work` in autocommit mode. It may run again after it has taken effect."""
        if self._is_closed:
            raise SessionError("this store is closed")
        first_failure = None
        while True:
            try:
                return self._attempt(work)
            except errors.UndefinedTable:
                raise TablesMissing("turncontext's tables are not in this database") from None
            except _Passing as error:
                first_failure = first_failure or time.monotonic()
                waited = time.monotonic() - first_failure
                # A server that has never answered is more likely a wrong URL than a restart.
                if waited >= self._timeout or not self._has_connected:
                    raise StoreUnavailable(f"PostgreSQL is unavailable: {error}") from None
                # Short at first, since a pool may hold many dead connections to get through.
                time.sleep(min(0.002 + waited / 10, 1))
            except psycopg.Error as error:
                # The detail, which is left out, can quote a row.
                reason = error.diag.message_primary or error
                # An attempt that was cut off may have taken effect, which a plain refusal denies.
                kind = StoreUnavailable if first_failure else SessionError
                raise kind(f"PostgreSQL refused: {reason}") from None

    def _attempt(self, work: Callable[[Cursor], T]) -> T:
        try:
            connection = self._pool.getconn()
        except (PoolClosed, PoolTimeout, TooManyRequests) as error:  # the pool has done the waiting
            raise StoreUnavailable(f"no connection to PostgreSQL: {error}") from None
        except psycopg.OperationalError as error:
            raise _Passing(error) from None
        self._has_connected = True
        was_autocommit = connection.autocommit
        try:
            # One round trip, and a client that vanishes leaves no transaction holding a lock.
            if not was_autocommit:
                connection.autocommit = True
            # Not `connection.cursor()`: a user's pool may have other row and cursor factories.
            return work(psycopg.Cursor(connection, row_factory=tuple_row))
        except psycopg.Error as error:
            lost_a_race = isinstance(error, errors.SerializationFailure | errors.DeadlockDetected)
            if connection.closed or lost_a_race:
                raise _Passing(error) from None
            raise
        finally:
            if not was_autocommit:
                with contextlib.suppress(psycopg.Error):  # the pool discards a broken one
                    connection.autocommit = False
            self._pool.putconn(connection)


class _Passing(Exception):
    """A failure that another attempt may not meet."""


class _OwnPool:
    """Connects on demand, in the caller's thread.

    psycopg's pool connects in threads of its own, so it reports a wrong password only as a
    timeout, and does not survive the `fork` of a pre-forking web server.
    """

    def __init__(self, parameters: dict[str, Any], timeout: float) -> None:
        self._parameters, self._timeout = parameters, timeout
        self._start_afresh()

    def _start_afresh(self) -> None:
        # A free slot holds an idle connection, or None.
        slots = queue.LifoQueue[Connection | None]()
        for _ in range(_MOST_CONNECTIONS):
            slots.put(None)
        self._close_idle = weakref.finalize(self, _close_idle, slots, os.getpid())
        self._slots, self._process = slots, os.getpid()

    def getconn(self) -> Connection:
        if self._process != os.getpid():
            self._start_afresh()
        if not self._close_idle.alive:
            raise PoolClosed("this store is closed")
        try:
            idle = self._slots.get(timeout=self._timeout)
        except queue.Empty:
            raise PoolTimeout(f"all {_MOST_CONNECTIONS} stayed busy") from None
        try:
            return idle or psycopg.connect(autocommit=True, **self._parameters)
        except BaseException:
            self._slots.put(None)
            raise

    def putconn(self, connection: Connection) -> None:
        is_idle = connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE
        if is_idle and self._close_idle.alive:
            self._slots.put(connection)
        else:
            connection.close()
            self._slots.put(None)

    def close(self) -> None:
        self._close_idle()


def _close_idle(slots: queue.LifoQueue[Connection | None], process: int) -> None:
    if process == os.getpid():  # a child that closed one would close it for its parent too
        with contextlib.suppress(queue.Empty):
            while True:
                if connection := slots.get_nowait():
                    connection.close()
