"""Where PostgreSQL connections come from: a URL and the store's own pool, or the user's pool.

Both pools have `take(seconds)`, `give_back(connection)` and `close()`. `take` returns or raises
in about that many seconds, and never returns a connection that another process opened.
"""

import contextlib
import contextvars
import math
import os
import queue
import re
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, NullConnectionPool, PoolClosed, PoolTimeout

from turncontext.fragments.errors import InvalidValue
from turncontext.session.errors import SessionError
from turncontext.session.stores.forks import after_fork

Connection = psycopg.Connection[Any]
Job = Callable[[], None]

_MAX_CONNECTIONS = 10
_HELPER_IDLE_SECONDS = 1
_URL_SCHEMES = ("postgresql://", "postgres://")
# Without the timeouts and keepalives, a host that stops answering holds a worker for many minutes.
_DEFAULT_PARAMETERS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "turncontext",
}


def make_pool(source: str | ConnectionPool[Any]) -> "OwnPool | UsersPool":
    """Return the pool for what a caller gave to `PostgresStore`, or raise `InvalidValue`."""
    if isinstance(source, str):
        return OwnPool(_parse_url(source))
    if isinstance(source, ConnectionPool):
        return UsersPool(source)
    # Show only the type, because the value's repr may hold a password.
    raise InvalidValue(
        "PostgresStore takes a URL as a str, or a psycopg_pool.ConnectionPool; got "
        f"{type(source).__name__}. An AsyncSession also needs one of these, and not an async pool"
    )


class OwnPool:
    """Connects on demand, in the caller's thread.

    psycopg's pool connects in threads of its own. It therefore reports a wrong password only as a
    timeout, and does not survive the `fork()` of a pre-forking web server.
    """

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._parameters = parameters
        self._is_closed = False
        self._reset()
        after_fork(self, OwnPool._drop_inherited_connections)

    def take(self, seconds: float) -> Connection:
        self._refuse_if_closed()
        deadline = time.monotonic() + seconds
        try:
            self._permits.get(timeout=seconds)
        except queue.Empty:
            raise PoolTimeout(
                f"all {_MAX_CONNECTIONS} of the store's connections were in use for "
                f"{seconds:.1f} seconds"
            ) from None
        try:
            self._refuse_if_closed()  # another thread may have closed it during the wait
            with contextlib.suppress(IndexError):  # none is idle
                return self._idle.pop()
            return self._connect(deadline - time.monotonic())
        except BaseException:
            self._permits.put(None)
            raise

    def give_back(self, connection: Connection) -> None:
        if connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            connection.close()
        # If this connection was lost or timed out, the cause (a restart of the server, or a network
        # fault) has usually made the idle ones useless too.
        if connection.closed or self._is_closed:
            _close_all(self._idle)
        self._permits.put(None)

    def close(self) -> None:
        """Close the idle connections now, and the others when they are given back."""
        self._is_closed = True
        _close_all(self._idle)

    def _refuse_if_closed(self) -> None:
        if self._is_closed:
            raise PoolClosed("this store is closed")

    def _connect(self, seconds: float) -> Connection:
        """Connect within `seconds` or the URL's `connect_timeout`, whichever is shorter."""
        parameters = dict(self._parameters)
        limit = max(math.ceil(seconds), 1)
        with contextlib.suppress(ValueError):  # psycopg reports a value that is no number
            # To libpq, a value below 1 means no limit.
            if not 1 <= float(parameters["connect_timeout"]) <= limit:
                parameters["connect_timeout"] = limit
        connection = psycopg.connect(autocommit=True, **parameters)
        self._connections.add(connection)
        return connection

    def _reset(self) -> None:
        self._connections = weakref.WeakSet[Connection]()  # both idle and taken
        self._idle: list[Connection] = []
        self._finalizer = weakref.finalize(self, _close_all, self._idle)
        # A caller holds one permit for as long as it holds a connection.
        self._permits = queue.SimpleQueue[None]()
        for _ in range(_MAX_CONNECTIONS):
            self._permits.put(None)

    def _drop_inherited_connections(self) -> None:
        """In a forked child, point the descriptors of the parent's sockets at the null device.

        The child must not close the connections, since that tells the server to end them, for the
        parent too. Nor may it keep the sockets open: if the parent died within a transaction, the
        server would not see the socket close, and would go on holding that transaction's locks.
        """
        self._finalizer.detach()
        with open(os.devnull, "r+b") as null:
            for connection in self._connections:
                if not connection.closed:
                    os.dup2(null.fileno(), connection.fileno(), inheritable=False)
        self._reset()


class UsersPool:
    """Adds a time limit and a guard against `fork()` to a `psycopg_pool.ConnectionPool`."""

    def __init__(self, pool: ConnectionPool[Any]) -> None:
        self._pool = pool
        self._helpers = _HelperThreads()
        self._checked_pid: int | None = None  # the process in which the pool is known to be safe

    def take(self, seconds: float) -> Connection:
        self._refuse_inherited_pool()
        seconds = min(seconds, self._pool.timeout)
        # A pool may have a `check` that talks to the server, and the pool's timeout does not cover
        # it. Nothing public tells whether it has one, so another thread always does the asking.
        taken = Future[Connection]()

        def ask_pool() -> None:
            try:
                taken.set_result(self._pool.getconn(seconds))
            except Exception as error:
                taken.set_exception(error)

        def give_back_unused(_: object) -> None:
            if not taken.exception():
                self.give_back(taken.result())

        # The pool's callbacks see the caller's context variables, such as a tracer's span.
        context = contextvars.copy_context()
        try:
            self._helpers.run(lambda: context.run(ask_pool))
            return taken.result(seconds)
        except BaseException as error:
            taken.add_done_callback(give_back_unused)
            if isinstance(error, TimeoutError):
                message = f"the pool supplied no connection within {seconds:.1f} seconds"
                raise PoolTimeout(message) from None
            raise

    def give_back(self, connection: Connection) -> None:
        self._pool.putconn(connection)

    def close(self) -> None:
        """Do nothing. The pool's owner closes it."""

    def _refuse_inherited_pool(self) -> None:
        """Raise if the pool was opened before a `fork()`, so that it shares the parent's sockets.

        An open pool runs threads that are named after it, and a fork copies no thread.
        """
        has_no_connections = self._pool.closed or isinstance(self._pool, NullConnectionPool)
        if has_no_connections or self._checked_pid == os.getpid():
            return
        prefix = f"{self._pool.name}-"
        if not any(thread.name.startswith(prefix) for thread in threading.enumerate()):
            raise SessionError(
                "this pool was opened before the process was forked, so its connections are the "
                "parent's; open it after the fork, or give PostgresStore a URL"
            )
        self._checked_pid = os.getpid()


class _HelperThreads:
    """Runs each job at once, in an idle thread or a new one. A thread that stays idle ends.

    `ThreadPoolExecutor` would not do: a job that hangs in it keeps the process from exiting.
    """

    def __init__(self) -> None:
        self._idle_inboxes: list[queue.SimpleQueue[Job]] = []
        after_fork(self, _HelperThreads._forget_threads)

    def run(self, job: Job) -> None:
        """Start `job`, which must not raise. If no thread can be started, run it in this one."""
        try:
            inbox = self._idle_inboxes.pop()
        except IndexError:
            inbox = queue.SimpleQueue[Job]()
            if not start_thread(lambda: self._serve(inbox), "turncontext-pool"):
                job()
                return
        inbox.put(job)

    def _serve(self, inbox: queue.SimpleQueue[Job]) -> None:
        while True:
            try:
                job = inbox.get(timeout=_HELPER_IDLE_SECONDS)
            except queue.Empty:
                # If the inbox is not on the list, a caller has taken it and is about to fill it.
                with contextlib.suppress(ValueError):
                    self._idle_inboxes.remove(inbox)
                    return
            else:
                job()
                self._idle_inboxes.append(inbox)

    def _forget_threads(self) -> None:
        self._idle_inboxes.clear()


def start_thread(target: Job, name: str) -> bool:
    """Run `target` in a daemon thread, and return whether the thread could be started.

    Python 3.12 starts none in an `atexit` handler, where a session must still be able to write.
    """
    try:
        threading.Thread(target=target, name=name, daemon=True).start()
    except RuntimeError:
        return False
    return True


def _close_all(connections: list[Connection]) -> None:
    with contextlib.suppress(IndexError):  # other threads take from the list too
        while True:
            connections.pop().close()


def _parse_url(url: str) -> dict[str, Any]:
    """Return the connection parameters in a URL or a libpq `key=value` string, with our defaults.

    Raises:
        InvalidValue: The text is empty or unreadable, or libpq would misread it so that a later
            error could show the password.
    """
    if not url.strip():  # most likely an unset variable, and libpq would pick a database itself
        raise InvalidValue("the database URL is empty")
    given = None
    # libpq's errors quote the text, so none may become the cause or the context of ours.
    with contextlib.suppress(psycopg.Error, UnicodeError):
        given = conninfo_to_dict(url)
    if given is None or "\0" in url or _splits_password(url) or _misplaces_password(given):
        raise InvalidValue(
            "the database URL cannot be read, and is not shown because it may hold a password; "
            "expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @ / ? or % within "
            "a part written as %40 %2F %3F or %25"
        )
    return {**_DEFAULT_PARAMETERS, **given}


def _splits_password(url: str) -> bool:
    """Whether libpq would take a piece of the password for a host or port, which errors name."""
    if not url.startswith(_URL_SCHEMES):
        return False
    _, _, after_scheme = url.partition("://")
    address, _, query = after_scheme.partition("?")
    if "@" in address:
        login, _, _ = address.rpartition("@")
        return "@" in login or "/" in login
    # With no "/" before the "?", libpq takes all that comes before an "@" for the login.
    return "@" in query and "/" not in address


def _misplaces_password(given: dict[str, Any]) -> bool:
    """Whether a parameter that errors quote may hold the password."""
    # `user= password=x` is read as a user called `password=x`.
    if any("password=" in value for key, value in given.items() if "password" not in key):
        return True
    if "://" in given.get("host", "") or "://" in given.get("dbname", ""):
        return True
    # In a URL that has lost its "@", the password is read as the port. A true port is a number, or
    # for several hosts a list of numbers, such as "5432,5433".
    return not re.fullmatch(r"[0-9, ]*", given.get("port", ""))
