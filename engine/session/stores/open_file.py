"""A log's file as one process holds it: its descriptor, its lock, and the path that names it."""

import contextlib
import io
import os
import stat
from pathlib import Path

from turncontext.session.errors import SessionConflict, SessionError, UnreadableLog
from turncontext.session.stores import file_lock
from turncontext.session.stores.forks import NO_FORK, after_fork


class OpenFile:
    """In a forked child it has a descriptor of its own, and no lock until it asks for one."""

    def __init__(self, name: str, *, read_only: bool) -> None:
        self.name, self.read_only = name, read_only
        self.is_locked = self._is_lost = False
        self._path = str(Path(name).absolute())  # the process may change its directory
        with NO_FORK:
            self._file = io.FileIO(name, "r" if read_only else "a+", opener=_open_privately)
            self._identity = os.fstat(self._file.fileno())
            after_fork(self, OpenFile._stop_sharing)
        if not stat.S_ISREG(self._identity.st_mode):
            self.close()
            raise UnreadableLog(f"{name} is not a regular file")

    def lock(self) -> None:
        if not file_lock.try_lock(self._usable()):
            raise SessionConflict(
                f"another writer has {self.name} open; use read_only=True to look"
            )
        self.is_locked = True

    def unlock(self) -> None:
        if self.is_locked:
            self.is_locked = False
            file_lock.unlock(self._file)

    def close(self) -> None:
        with contextlib.closing(self._file):
            self.unlock()  # a child that is only just starting still shares the descriptor

    def size(self) -> int:
        return self._usable().seek(0, os.SEEK_END)

    def read(self, start: int, stop: int) -> bytes:
        file = self._usable()
        file.seek(start)
        return file.read(stop - start)

    def append(self, data: bytes, *, sync: bool) -> None:
        descriptor, unwritten = self._usable().fileno(), memoryview(data)
        while unwritten:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
        if sync:
            os.fsync(descriptor)

    def truncate(self, size: int) -> int:
        return self._usable().truncate(size)

    def check_path(self) -> None:
        """Whoever opens the path next must find what is written to this file."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(os.stat(self._path), self._identity):
                return
        raise self._moved()

    def _usable(self) -> io.FileIO:
        if self._file.closed:
            raise self._moved() if self._is_lost else SessionError(f"{self.name} is closed")
        return self._file

    def _moved(self) -> SessionConflict:
        return SessionConflict(f"{self.name} was moved, replaced or removed; open it again")

    def _stop_sharing(self) -> None:
        """The inherited descriptor carries the parent's offset and keeps its lock alive."""
        if self._file.closed:
            return
        self.is_locked, self._is_lost = False, True
        with self._file as inherited, contextlib.suppress(OSError):
            self._file = io.FileIO(self._path, inherited.mode, opener=_open_existing)
            self._is_lost = not os.path.samestat(os.fstat(self._file.fileno()), self._identity)
        if self._is_lost:
            self._file.close()


def _open_privately(path: str, flags: int) -> int:
    # Opening a pipe would otherwise wait for its other end, and every fork with it.
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)


def _open_existing(path: str, flags: int) -> int:
    return _open_privately(path, flags & ~os.O_CREAT)
