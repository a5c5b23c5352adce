"""A log's file as one process holds it: its descriptor, its lock, and the path that names it."""

import contextlib
import io
import os
import stat
import sys
from pathlib import Path

from turncontext.session.errors import SessionConflict, SessionError, UnreadableLog
from turncontext.session.stores.forks import NO_FORK, after_fork

# `_set_lock` takes or releases the lock that keeps out a second writer, but never a reader. It does
# not wait: if another writer has the lock, it raises `BlockingIOError` or `PermissionError`.
if sys.platform == "win32":
    import msvcrt

    # Windows denies reads of a locked byte, so this one lies past the end of any log.
    _LOCKED_BYTE = 1 << 40

    def _set_lock(file: io.FileIO, *, locked: bool) -> None:
        file.seek(_LOCKED_BYTE)
        mode = msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK
        msvcrt.locking(file.fileno(), mode, 1)

else:
    import fcntl

    def _set_lock(file: io.FileIO, *, locked: bool) -> None:
        # Every release uses `flock`. A lock of another kind would not keep an older writer out.
        if locked:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        else:
            fcntl.flock(file, fcntl.LOCK_UN)


class OpenFile:
    """An unbuffered regular file. Unless `read_only`, a missing one is created, for its owner only.

    A forked child opens the file again, so it has its own offset, and no lock until it takes one.

    Raises:
        UnreadableLog: The path names a pipe, a device or the like.
        OSError: The system cannot open it.
    """

    def __init__(self, name: str, *, read_only: bool) -> None:
        self.name = name
        self.read_only = read_only
        self.is_locked = False
        self._was_lost_at_fork = False
        self._path = name
        if not os.path.isabs(name):  # the process may change its directory
            self._path = str(Path(name).absolute())
        mode = "r" if read_only else "a+"
        with NO_FORK:
            self._file = io.FileIO(name, mode, opener=_open_privately)
            self._identity = os.fstat(self._file.fileno())
            after_fork(self, OpenFile._reopen_in_child)
        if not stat.S_ISREG(self._identity.st_mode):
            self.close()
            raise UnreadableLog(f"{name} is not a regular file")

    def lock(self) -> None:
        """Become the file's only writer, or raise `SessionConflict` at once."""
        try:
            _set_lock(self._usable_file(), locked=True)
        except (BlockingIOError, PermissionError):
            raise SessionConflict(
                f"another writer has {self.name} open; use read_only=True to look"
            ) from None
        self.is_locked = True

    def unlock(self) -> None:
        if self.is_locked:
            self.is_locked = False
            _set_lock(self._file, locked=False)

    def close(self) -> None:
        with contextlib.closing(self._file):
            # Closing alone would leave the lock with a child that has not yet reopened the file.
            self.unlock()

    def size(self) -> int:
        return self._usable_file().seek(0, os.SEEK_END)

    def read(self, start: int, stop: int) -> bytes:
        """Return the bytes between two offsets, or fewer if the file ends before `stop`."""
        file = self._usable_file()
        file.seek(start)
        return file.read(stop - start)

    def append(self, data: bytes, *, sync: bool) -> None:
        """Write all of `data` at the end. If this raises, a part of it may have been written."""
        descriptor = self._usable_file().fileno()
        unwritten = memoryview(data)
        while unwritten:
            written = os.write(descriptor, unwritten)
            unwritten = unwritten[written:]
        if sync:
            os.fsync(descriptor)

    def truncate(self, size: int) -> None:
        self._usable_file().truncate(size)

    def check_path(self) -> None:
        """Raise `SessionConflict` unless the path still names this file.

        Otherwise, whoever opens the path next would not find what is written here.
        """
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(os.stat(self._path), self._identity):
                return
        raise self._moved_error()

    def _usable_file(self) -> io.FileIO:
        if self._was_lost_at_fork:
            raise self._moved_error()
        if self._file.closed:
            raise SessionError(f"{self.name} is closed")
        return self._file

    def _moved_error(self) -> SessionConflict:
        return SessionConflict(f"{self.name} was moved, replaced or removed; open it again")

    def _reopen_in_child(self) -> None:
        """Replace the inherited descriptor, which shares the parent's offset and its lock."""
        if self._file.closed:
            return
        self.is_locked = False
        is_same_file = False
        with self._file as inherited, contextlib.suppress(OSError):
            self._file = io.FileIO(self._path, inherited.mode, opener=_open_existing)
            is_same_file = os.path.samestat(os.fstat(self._file.fileno()), self._identity)
        if not is_same_file:
            self._was_lost_at_fork = True
            self._file.close()


def _open_privately(path: str, flags: int) -> int:
    # Without O_NONBLOCK, opening a pipe would wait for its other end, and hold up every fork.
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)


def _open_existing(path: str, flags: int) -> int:
    return _open_privately(path, flags & ~os.O_CREAT)
