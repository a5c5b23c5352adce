"""Where connections come from: the store's own pool, or the user's."""

import contextlib
import math
import os
import queue
import threading
import time
import weakref
from concurrent.futures import Future
from typing import Any

import psycopg
from psycopg.conninfo import timeout_from_conninfo
from psycopg_pool import ConnectionPool, NullConnectionPool, PoolClosed, PoolTimeout

from turncontext.session.errors import SessionError
from turncontext.session.stores.forks import after_fork

Connection = psycopg.Connection[Any]

_MOST_CONNECTIONS = 10


class OwnPool:
    """Connects on demand, in the caller's thread.

    psycopg's pool connects in threads of its own, so it reports a wrong password only as a
    timeout, and does not survive the `fork` of a pre-forking web server.
    """

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._parameters, self._is_closed = parameters, False
        self._start_afresh()
        after_fork(self, OwnPool._leave_to_parent)

    def take(self, seconds: float) -> Connection:
        if self._is_closed:
            raise PoolClosed("this store is closed")
        deadline = time.monotonic() + seconds
        try:
            self._permits.get(timeout=seconds)
        except queue.Empty:
            raise PoolTimeout(f"all {_MOST_CONNECTIONS} stayed busy") from None
        try:
            with contextlib.suppress(IndexError):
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
        # What broke or silenced one connection has usually done so to the others.
        if connection.closed or self._is_closed:
            _close_all(self._idle)
        self._permits.put(None)

    def close(self) -> None:
        self._is_closed = True
        _close_all(self._idle)

    def _connect(self, seconds: float) -> Connection:
        limit = min(timeout_from_conninfo(self._parameters), max(math.ceil(seconds), 1))
        parameters = {**self._parameters, "connect_timeout": limit}
        connection = psycopg.connect(autocommit=True, **parameters)
        self._made.add(connection)
        return connection

    def _start_afresh(self) -> None:
        self._made = weakref.WeakSet[Connection]()
        self._idle: list[Connection] = []
        self._when_dropped = weakref.finalize(self, _close_all, self._idle)
        self._permits = queue.SimpleQueue[None]()
        for _ in range(_MOST_CONNECTIONS):
            self._permits.put(None)

    def _leave_to_parent(self) -> None:
        """Let go of the sockets without a goodbye, which would end them for the parent too.

        If they stayed open, a transaction that the parent dies in would keep its locks.
        """
        self._when_dropped.detach()
        with open(os.devnull, "r+b") as nothing:
            for connection in self._made:
                if not connection.closed:
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
        self._start_afresh()


class UsersPool:
    """psycopg's pool has no public way to show its threads or its `check`, so this looks inside."""

    def __init__(self, pool: ConnectionPool[Any]) -> None:
        self._pool = pool

    def take(self, seconds: float) -> Connection:
        if self._has_crossed_a_fork():
            raise SessionError(
                "this pool was opened before the process was forked, so its connections are the "
                "parent's; open it after the fork, or give PostgresStore a URL"
            )
        seconds = min(seconds, self._pool.timeout)
        if getattr(self._pool, "_check", None):
            return self._take_in_thread(seconds)
        connection: Connection = self._pool.getconn(seconds)
        return connection

    def give_back(self, connection: Connection) -> None:
        self._pool.putconn(connection)

    def close(self) -> None:
        """The pool is its owner's to close."""

    def _has_crossed_a_fork(self) -> bool:
        threads = getattr(self._pool, "_workers", [])[:1]
        keeps_connections = not isinstance(self._pool, NullConnectionPool)
        return keeps_connections and not all(thread.is_alive() for thread in threads)

    def _take_in_thread(self, seconds: float) -> Connection:
        """A pool's `check` talks to the server, and no timeout of the pool's covers that."""
        taken = Future[Connection]()

        def take() -> None:
            try:
                taken.set_result(self._pool.getconn(seconds))
            except Exception as error:
                taken.set_exception(error)

        def give_back(_: object) -> None:
            if not taken.exception():
                self.give_back(taken.result())

        threading.Thread(target=take, name="turncontext-pool", daemon=True).start()
        try:
            return taken.result(seconds)
        except BaseException as error:
            taken.add_done_callback(give_back)
            if isinstance(error, TimeoutError):
                raise PoolTimeout("the pool's check of a connection did not end") from None
            raise


def _close_all(connections: list[Connection]) -> None:
    with contextlib.suppress(IndexError):  # other threads take from the list too
        while True:
            connections.pop().close()
