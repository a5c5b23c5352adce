"""Runs work on a connection within a time limit, and again when the connection is lost."""

import contextlib
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import Params, PQGen
from psycopg.rows import tuple_row
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout, TooManyRequests

from turncontext.fragments.errors import InvalidValue
from turncontext.session.errors import SessionError, StoreUnavailable
from turncontext.session.stores import postgres_sql as sql
from turncontext.session.stores.postgres_pools import Connection, OwnPool, UsersPool
from turncontext.session.stores.postgres_url import connection_parameters

T = TypeVar("T")
Cursor = psycopg.Cursor[tuple[Any, ...]]

_LEAST_PATIENCE = 1  # seconds, so that `timeout=0` still means one attempt
_SECONDS_TO_CANCEL = 0.2


class TablesMissing(SessionError):
    """Nothing has been written to this database yet."""


class Database:
    """The one way to the server. It turns psycopg's errors into ours."""

    def __init__(self, source: str | ConnectionPool[Any], timeout: float) -> None:
        self._pool: OwnPool | UsersPool
        if isinstance(source, str):
            self._pool = OwnPool(connection_parameters(source))
        elif isinstance(source, ConnectionPool):
            self._pool = UsersPool(source)
        else:  # only its type is shown, since its repr may hold a password
            raise InvalidValue(
                "PostgresStore takes a URL as a str, or a psycopg_pool.ConnectionPool (with "
                f"AsyncSession too); got {type(source).__name__}"
            )
        self._timeout = timeout
        self._has_connected = self._is_closed = False
        self._is_direct = weakref.WeakKeyDictionary[Connection, bool]()

    def close(self) -> None:
        self._is_closed = True
        self._pool.close()

    def rows(self, query: str, values: Params) -> list[tuple[Any, ...]]:
        return self.run(lambda cursor: cursor.execute(query, values, binary=True).fetchall())

    def run(self, work: Callable[[Cursor], T]) -> T:
        """Run `work` in autocommit mode. It may run again after it has taken effect."""
        if self._is_closed:
            raise SessionError("this store is closed")
        start, has_failed = time.monotonic(), False
        while True:
            try:
                return self._attempt(work, start + self._timeout)
            except errors.UndefinedTable:
                raise TablesMissing("turncontext's tables are not in this database") from None
            except _Passing as error:
                waited, has_failed = time.monotonic() - start, True
                # A server that has never answered is more likely a wrong URL than a restart.
                if waited >= self._timeout or not self._has_connected:
                    raise StoreUnavailable(f"PostgreSQL is unavailable: {error}") from None
                time.sleep(min(0.002 + waited / 10, 1, self._timeout - waited))
            except psycopg.Error as error:
                # The detail, which is left out, can quote a row.
                reason = error.diag.message_primary or error
                # An attempt that was cut off may have taken effect, which a plain refusal denies.
                kind = StoreUnavailable if has_failed else SessionError
                raise kind(f"PostgreSQL refused: {reason}") from None

    def _attempt(self, work: Callable[[Cursor], T], deadline: float) -> T:
        try:
            connection = self._pool.take(_patience(deadline))
        except (PoolClosed, PoolTimeout, TooManyRequests) as error:  # the pool has done the waiting
            raise StoreUnavailable(f"no connection to PostgreSQL: {error}") from None
        except psycopg.OperationalError as error:
            raise _Passing(error) from None
        self._has_connected = True
        was_autocommit, threshold = connection.autocommit, connection.prepare_threshold
        # psycopg does all its waiting in this method, and has no setting that limits it.
        vars(connection)["wait"] = partial(_wait, connection, _patience(deadline))
        try:
            # One round trip, and a client that vanishes leaves no transaction holding a lock.
            if not was_autocommit:
                connection.autocommit = True
            # Not `connection.cursor()`: a user's pool may have other row and cursor factories.
            cursor = psycopg.Cursor(connection, row_factory=tuple_row)
            if not self._may_prepare(cursor):
                connection.prepare_threshold = None
            return work(cursor)
        except psycopg.Error as error:
            lost_a_race = isinstance(error, errors.SerializationFailure | errors.DeadlockDetected)
            if connection.closed or lost_a_race:
                raise _Passing(error) from None
            raise
        finally:
            if not was_autocommit:
                with contextlib.suppress(psycopg.Error):  # the pool discards a broken one
                    connection.autocommit = False
            connection.prepare_threshold = threshold
            del vars(connection)["wait"]
            self._pool.give_back(connection)

    def _may_prepare(self, cursor: Cursor) -> bool:
        """Behind a pooler, the next statement may reach a server process that lacks it.

        A pooler shows itself by greeting its client with a process id that it has made up.
        """
        connection = cursor.connection
        if connection not in self._is_direct:
            answer = cursor.execute(sql.SERVER_PROCESS, prepare=False).fetchone()
            self._is_direct[connection] = answer == (connection.info.backend_pid,)
        return self._is_direct[connection]


class _Passing(Exception):
    """A failure that another attempt may not meet."""


def _patience(deadline: float) -> float:
    return max(deadline - time.monotonic(), _LEAST_PATIENCE)


def _wait(connection: Connection, seconds: float, exchange: PQGen[T], **options: Any) -> T:
    """`Connection.wait`, which drops the connection if the server has not answered in time."""
    try:
        return type(connection).wait(connection, exchange, **{**options, "timeout": seconds})
    except psycopg.OperationalError:
        if connection.pgconn.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
            raise
    # A statement that waits for a lock would otherwise keep its server process until it gets it.
    if psycopg.capabilities.has_cancel_safe():
        with contextlib.suppress(psycopg.Error):
            connection.cancel_safe(timeout=_SECONDS_TO_CANCEL)
    connection.pgconn.finish()
    raise psycopg.OperationalError(f"it gave no answer in {seconds:.1f} seconds")
