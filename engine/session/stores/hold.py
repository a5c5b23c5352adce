"""A session's hold on its log, which keeps one session object from writing in two places."""

import threading
from typing import NoReturn

from turncontext.session.errors import SessionConflict, SessionError
from turncontext.session.stores.bookmarks import BookmarkedLog
from turncontext.session.stores.forks import after_fork
from turncontext.session.stores.interface import Log


class Hold:
    """The open log and, in a `with` block, the lock. Copies of a session share their `Hold`.

    `seq` is the number of the log's last record, so a copy that has fallen behind can be told.
    """

    def __init__(self, log: Log) -> None:
        self.log: Log | None = log
        self.seq, self.is_damaged = 0, False
        self._lock, self._was_forked_in_use = threading.RLock(), False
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
        """The log, for a session whose last record is `seq`."""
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
        log, self.log = self.log, None
        # Damage must be reported at every opening, so it is read again.
        if isinstance(log, BookmarkedLog) and not self.is_damaged:
            log.leave_bookmark(state, seq)
        if log is not None:
            log.close()

    def _free_lock(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:  # its thread is not in the child, and may have left the session half changed
            self._lock, self._was_forked_in_use = threading.RLock(), True
