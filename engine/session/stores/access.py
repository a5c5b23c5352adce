"""How a caller gets at a log: by a name and a store, to copy it or to hold it open."""

import os
import threading
from collections.abc import Iterable
from contextlib import closing
from typing import NoReturn

from turncontext.fragments.checks import invalid, invalid_type
from turncontext.session.errors import SessionConflict, SessionError
from turncontext.session.records import check_header
from turncontext.session.stores.files import FileStore
from turncontext.session.stores.forks import after_fork
from turncontext.session.stores.interface import BookmarkedLog, Log, Store
from turncontext.session.stores.memory import MemoryStore

Name = str | os.PathLike[str]


class UnnamedStore(MemoryStore):
    """Holds the one log of a session to which the caller gave no name and no store."""

    NAME = "session"


def checked_name(name: Name) -> str:
    """Return a session's name as text, or raise `InvalidValue` if it is neither text nor a path."""
    if not isinstance(name, str | os.PathLike):
        raise invalid_type("name", name, "a string or a Path")
    return os.fspath(name)


def store_or_files(store: Store | None) -> Store:
    """Return `store`, or a `FileStore` for None. Raise `InvalidValue` for anything else."""
    if store is None:
        return FileStore()
    if not isinstance(store, Store):
        # Show only the type. The value is probably a URL, which may hold a password.
        raise invalid_type("store", store, "a Store, such as PostgresStore(url)")
    return store


def create_log(name: Name | None, store: Store | None, lines: Iterable[bytes]) -> tuple[str, Store]:
    """Store `lines` as a new log, in memory if it has no name. Return its name and its store.

    Raises:
        InvalidValue: There is a `store` but no `name`.
        SessionExists: The name is taken.
    """
    if name is None:
        if store is not None:
            raise invalid("name", name, "a name for the new session in that store")
        name = UnnamedStore.NAME
        store = UnnamedStore()
    store = store_or_files(store)
    name = checked_name(name)
    store.create(name, lines)
    return name, store


def copy_session(
    name: Name,
    new_name: Name | None = None,
    *,
    source: Store | None = None,
    target: Store | None = None,
) -> None:
    """Copy a session's whole log, line for line, or raise and copy nothing.

    A writer may have the session open. The copy then has the lines that were there at the start.

    Args:
        name: The session's name in `source`.
        new_name: The copy's name in `target`. The default is `name`.
        source: The store to read. The default is files, where a name is a path.
        target: The store to write. The default is files.

    Raises:
        SessionNotFound: `source` has no such session.
        SessionExists: `target` already has a session of the new name.
        UnreadableLog: It is not a turncontext log, or a newer release wrote it.
    """
    source = store_or_files(source)
    target = store_or_files(target)
    name = checked_name(name)
    if new_name is None:
        new_name = name
    with closing(source.open(name, read_only=True)) as log:
        _, header = next(log.read())
        check_header(header, name)
        target.create(checked_name(new_name), (line for _, line in log.read()))


class Hold:
    """A session's open log, and the reentrant lock that `with hold:` takes.

    A store keeps two open logs from both writing. This class does the same for two session objects
    that share one open log, after `copy.copy` or a `fork()`. Copies share their `Hold`.

    Attributes:
        log: The open log, or None once the session is closed.
        seq: The number of the log's last record. The session sets it after each write.
        is_damaged: Whether the session found damaged lines when it read the log.
    """

    def __init__(self, log: Log) -> None:
        self.log: Log | None = log
        self.seq = 0
        self.is_damaged = False
        self._lock = threading.RLock()
        self._was_forked_in_use = False
        after_fork(self, Hold._free_lock)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a session cannot be pickled or deep-copied: pass its name and open it there, or use "
            "its fork()"
        )

    def log_at(self, seq: int) -> Log:
        """Return the log to a session object whose last record has the number `seq`.

        Raises:
            SessionError: The session is closed.
            SessionConflict: The object's state may not match the log.
        """
        if self.log is None:
            raise SessionError("this session is closed")
        if self._was_forked_in_use:
            raise SessionConflict(
                "another thread was using this session when the process was forked; open it again"
            )
        if seq != self.seq:
            raise SessionConflict("a copy of this session has advanced it; use fork(), not a copy")
        return self.log

    def close(self, state: object, seq: int) -> None:
        """Close the log, and offer it `state`, derived from `seq` records, as a bookmark."""
        log = self.log
        if log is None:
            return
        self.log = None
        # A damaged log gets no bookmark, so that each opening reads the damage and warns of it.
        if isinstance(log, BookmarkedLog) and not self.is_damaged:
            log.leave_bookmark(state, seq)
        log.close()

    def _free_lock(self) -> None:
        """In a forked child, replace the lock if another thread of the parent held it."""
        if self._lock.acquire(blocking=False):
            self._lock.release()
            return
        # That thread does not exist in the child, and may have left the session half changed.
        self._lock = threading.RLock()
        self._was_forked_in_use = True
