"""Runs work on a PostgreSQL connection, within a time limit, and again if the connection is lost.

`Database.run` is given a function that sends statements. It guarantees that:

- The function runs in autocommit mode, whatever the pool's settings are. They are restored after.
- After a lost connection, a deadlock or a serialization failure, the function runs again until the
  timeout has passed. The first run may have been committed, so it must be safe to repeat.
- No statement is waited for much longer than the timeout. psycopg has no setting for that, so a
  watchdog thread cancels the statement and shuts the socket down, which ends the wait.
- Only turncontext's errors come out, and they quote no row and no password.

For example, the server commits an INSERT and the connection drops before the answer arrives. The
function runs again on a new connection, finds its own row, and returns.
"""

import contextlib
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import Params
from psycopg.rows import tuple_row
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout, TooManyRequests

from turncontext.session.errors import SessionError, StoreUnavailable
from turncontext.session.stores import postgres_sql as sql
from turncontext.session.stores.forks import after_fork
from turncontext.session.stores.postgres_pools import Connection, make_pool, start_thread

T = TypeVar("T")
Row = tuple[Any, ...]

_MIN_ATTEMPT_SECONDS = 1  # so that `timeout=0` still means one attempt
_CANCEL_SECONDS = 0.2
_WATCHDOG_INTERVAL_SECONDS = 0.1


class TablesMissing(SessionError):
    """Nothing has been written to this database yet."""


class _Retryable(Exception):
    """A failure that another attempt may not meet."""


class Attempt:
    """One run of some work on one connection. Each statement gets `seconds` to be answered.

    A tracer may have wrapped the connection in a proxy, so only its public interface is used.
    """

    def __init__(self, connection: Connection, seconds: float) -> None:
        self.seconds = seconds
        self.has_timed_out = False
        self._connection = connection
        # Not `connection.cursor()`: a user's pool may have other row and cursor factories.
        self._cursor = psycopg.Cursor(connection, row_factory=tuple_row)
        self._has_ended = False
        self._lock = threading.Lock()  # keeps `time_out` and `end` apart
        self._restart_clock()

    def execute(
        self, query: str, values: Params | None = None, **options: Any
    ) -> "psycopg.Cursor[Row]":
        """Send a statement, with the options of `Cursor.execute`, and return the cursor."""
        self._restart_clock()
        self._cursor.execute(query, values, **options)
        return self._cursor

    def copy(self, statement: str, types: Sequence[str], rows: Iterable[Row]) -> None:
        """Send rows by COPY. Each row restarts the clock, so a copy that moves can take longer."""
        self._restart_clock()
        with self._cursor.copy(statement) as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)
                self._restart_clock()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the statements of a `with` block together, or roll them back if it raises."""
        with self._connection.transaction():
            yield
            self._restart_clock()  # for the COMMIT

    def time_out(self) -> None:
        """From another thread, make the statement that is being waited for fail."""
        with self._lock:
            if self._has_ended:  # the connection may already serve somebody else
                return
            self.has_timed_out = True
            # A statement that waits for a lock would keep its server process until it got the
            # lock. An older libpq can cancel only without a time limit, so it is not asked to.
            if psycopg.capabilities.has_cancel_safe():
                with contextlib.suppress(psycopg.Error):
                    self._connection.cancel_safe(timeout=_CANCEL_SECONDS)
            _shut_down_socket(self._connection)

    def end(self) -> None:
        """Put the connection out of the reach of `time_out`, and close it if that has run."""
        with self._lock:
            self._has_ended = True
        if self.has_timed_out:
            # Not `close()`, which a pool can be set to take as the return of a sound connection.
            self._connection.pgconn.finish()

    def _restart_clock(self) -> None:
        self.deadline = time.monotonic() + self.seconds


class _Watchdog:
    """Times out the attempts that pass their deadlines.

    One thread serves them all, because starting a thread can take as long as a statement. The
    thread ends when it finds nothing to watch, so a store that is idle or dropped has none.
    """

    def __init__(self) -> None:
        self._reset()
        after_fork(self, _Watchdog._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._attempts: set[Attempt] = set()
        self._is_running = False

    @contextlib.contextmanager
    def watch(self, attempt: Attempt) -> Iterator[None]:
        """Enforce the attempt's deadline during a `with` block, and then end the attempt."""
        try:
            with self._lock:
                self._attempts.add(attempt)
                if not self._is_running:
                    self._is_running = start_thread(self._run, "turncontext-watchdog")
            yield
        finally:
            with self._lock:
                self._attempts.discard(attempt)
            attempt.end()

    def _run(self) -> None:
        while True:
            time.sleep(_WATCHDOG_INTERVAL_SECONDS)
            with self._lock:
                if not self._attempts:
                    self._is_running = False
                    return
                now = time.monotonic()
                overdue = [attempt for attempt in self._attempts if attempt.deadline <= now]
                self._attempts.difference_update(overdue)
            # Cancelling waits for the server too, so one attempt must not hold up the next.
            for attempt in overdue:
                if not start_thread(attempt.time_out, "turncontext-cancel"):
                    attempt.time_out()


class Database:
    """A store's one way to the server. Threads can share it."""

    def __init__(self, source: str | ConnectionPool[Any], timeout: float) -> None:
        self._pool = make_pool(source)
        self._timeout = timeout
        self._watchdog = _Watchdog()
        self._has_connected = False
        self._is_closed = False
        self._pooler_by_connection = weakref.WeakKeyDictionary[Connection, bool]()

    def close(self) -> None:
        self._is_closed = True
        self._pool.close()

    def select(self, query: str, values: Params) -> list[Row]:
        """Return all the rows of one query. It raises what `run` raises."""
        return self.run(lambda attempt: attempt.execute(query, values, binary=True).fetchall())

    def run(self, work: Callable[[Attempt], T]) -> T:
        """Return the result of `work`, which may be run again after it has taken effect.

        Raises:
            TablesMissing: A statement names a table that does not exist.
            StoreUnavailable: No attempt succeeded, but one may have taken effect.
            SessionError: The store is closed, or the server refused a statement.
        """
        if self._is_closed:
            raise SessionError("this store is closed")
        start = time.monotonic()
        is_retry = False
        while True:
            try:
                return self._run_once(work, deadline=start + self._timeout)
            except errors.UndefinedTable:
                raise TablesMissing("turncontext's tables are not in this database") from None
            except _Retryable as error:
                waited = time.monotonic() - start
                # If the server has never answered, a wrong URL is more likely than a restart.
                if waited >= self._timeout or not self._has_connected:
                    raise StoreUnavailable(f"PostgreSQL is unavailable: {error}") from None
                pause = min(0.002 + waited / 10, 1)
                time.sleep(min(pause, self._timeout - waited))
                is_retry = True
            except psycopg.Error as error:
                # Leave out the error's detail, which can quote a row.
                message = f"PostgreSQL refused: {error.diag.message_primary or error}"
                if is_retry:  # the attempt that was cut off may have taken effect
                    raise StoreUnavailable(message) from None
                raise SessionError(message) from None

    def _run_once(self, work: Callable[[Attempt], T], deadline: float) -> T:
        with self._borrow_connection(_seconds_until(deadline)) as connection:
            attempt = Attempt(connection, _seconds_until(deadline))
            try:
                with _in_autocommit(connection), self._watchdog.watch(attempt):
                    # Behind a pooler, the next statement may reach another server process, which
                    # would not know a prepared statement.
                    if self._is_behind_pooler(connection, attempt):
                        connection.prepare_threshold = None
                    return work(attempt)
            except psycopg.Error as error:
                if attempt.has_timed_out:
                    reason = f"it gave no answer in {attempt.seconds:.1f} seconds"
                    raise _Retryable(reason) from None
                lost_race = isinstance(error, errors.SerializationFailure | errors.DeadlockDetected)
                if connection.closed or lost_race:
                    raise _Retryable(error) from None
                raise

    @contextlib.contextmanager
    def _borrow_connection(self, seconds: float) -> Iterator[Connection]:
        """Take a connection for a `with` block, and give it back with its `prepare_threshold`."""
        try:
            connection = self._pool.take(seconds)
        except (PoolClosed, PoolTimeout, TooManyRequests) as error:  # the pool has done the waiting
            raise StoreUnavailable(f"no connection to PostgreSQL: {error}") from None
        except psycopg.OperationalError as error:
            raise _Retryable(error) from None
        self._has_connected = True
        prepare_threshold = connection.prepare_threshold
        try:
            yield connection
        finally:
            connection.prepare_threshold = prepare_threshold
            self._pool.give_back(connection)

    def _is_behind_pooler(self, connection: Connection, attempt: Attempt) -> bool:
        """Ask, once for each connection, whether a pooler such as PgBouncer stands between.

        A pooler greets its client with a made-up process id, which differs from the server's.
        """
        if connection not in self._pooler_by_connection:
            answer = attempt.execute(sql.SERVER_PROCESS, prepare=False).fetchone()
            self._pooler_by_connection[connection] = answer != (connection.info.backend_pid,)
        return self._pooler_by_connection[connection]


@contextlib.contextmanager
def _in_autocommit(connection: Connection) -> Iterator[None]:
    """Make each statement one round trip, which leaves no lock behind if the client vanishes."""
    if connection.autocommit:
        yield
        return
    connection.autocommit = True
    try:
        yield
    finally:
        with contextlib.suppress(psycopg.Error):  # a broken connection, which the pool discards
            connection.autocommit = False


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), _MIN_ATTEMPT_SECONDS)


def _shut_down_socket(connection: Connection) -> None:
    """Wake the thread that waits on a connection. That thread finds the connection lost."""
    # Either error means that the connection is lost already.
    with contextlib.suppress(psycopg.Error, OSError):
        descriptor = connection.fileno()
        # `fromfd` duplicates the descriptor. The family makes no difference to `shutdown`.
        with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as duplicate:
            # Ask again: if libpq has just closed the descriptor, its number may be another file's.
            if connection.fileno() == descriptor:
                duplicate.shutdown(socket.SHUT_RDWR)
