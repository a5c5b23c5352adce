"""Keeps each log in a JSONL file. A session's name is the file's path, or its name in a folder."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.session.errors import (
    SessionConflict,
    SessionExists,
    SessionNotFound,
    UnreadableLog,
)
from turncontext.session.records import (
    CHECKPOINT_START,
    HEADER,
    MAX_LINE_BYTES,
    check_header,
    format_version,
    is_torn,
)
from turncontext.session.stores.interface import Log, Store
from turncontext.session.stores.open_file import OpenFile

_CHUNK = 1 << 16
_MOST_HEADER_BYTES = 1024
_HEADER_START = HEADER.rstrip(b"0123456789}")
_DRAFT_PREFIX = ".turncontext-"


class FileStore(Store):
    """With a `folder`, names are file names in it and cannot lead out of it.

    `sync=False` skips fsync: a killed process still loses nothing, but a power cut may.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, *, sync: bool = True) -> None:
        self._folder, self._sync = folder, sync

    def open(self, name: str, *, read_only: bool = False) -> Log:
        return self._open(name, read_only, HEADER)

    def ensure(self, name: str, header: bytes) -> None:
        # Opening takes the lock, so it is only for a log that lacks its header.
        with (
            contextlib.suppress(SessionNotFound),
            contextlib.closing(self._open(name, True, header)) as log,
        ):
            if log.has_header():
                return
        with contextlib.suppress(SessionConflict):  # that writer gives it a header
            self._open(name, False, header).close()

    def _open(self, name: str, read_only: bool, header: bytes) -> "_FileLog":
        name = self._path(name)
        try:
            file = OpenFile(name, read_only=read_only)
        except FileNotFoundError:
            what = "does not exist" if read_only else "cannot be created: its folder does not exist"
            raise SessionNotFound(f"{name} {what}") from None
        try:
            return _FileLog(file, self._sync, header)
        except BaseException:
            file.close()
            raise

    def create(self, name: str, lines: Iterable[bytes]) -> None:
        import tempfile

        name = self._path(name)
        exists = SessionExists(f"{name} already exists")
        if os.path.lexists(name):
            raise exists
        if not Path(name).parent.is_dir():
            raise SessionNotFound(f"{name} cannot be created: its folder does not exist")
        # The name appears only once the file is whole, and `link` never overwrites.
        with tempfile.NamedTemporaryFile(dir=Path(name).parent, prefix=_DRAFT_PREFIX) as draft:
            draft.writelines(line + b"\n" for line in lines)
            draft.flush()
            if self._sync:
                os.fsync(draft.fileno())
            try:
                os.link(draft.name, name)
            except FileExistsError:
                raise exists from None
        if self._sync:
            _sync_folder_of(name)

    def names(self) -> Iterator[str]:
        """The logs in the folder, or else in the current directory. Other files are left out."""
        for path in sorted(Path(self._folder or ".").iterdir()):
            if not path.name.startswith(_DRAFT_PREFIX) and _is_log(path):
                yield path.name

    def delete(self, name: str) -> None:
        path = self._path(name)
        self.open(name, read_only=True).close()  # refuses a file that is not a log
        os.unlink(path)
        if self._sync:
            _sync_folder_of(path)

    def _path(self, name: str) -> str:
        if name.startswith(("postgresql://", "postgres://")):  # not shown: it may hold a password
            raise InvalidValue("a database URL is not a session's name; pass it to PostgresStore")
        if self._folder is None:
            return name
        if name in ("", "..") or Path(name).name != name or "\0" in name:
            raise invalid("name", name, "a file's name, with no folder in it")
        return os.path.join(self._folder, name)


class _FileLog(Log):
    def __init__(self, file: OpenFile, sync: bool, header: bytes) -> None:
        self._name, self._file, self._sync = file.name, file, sync
        if not file.read_only:
            file.lock()
        # `_end` is where the log ends. The file is longer while a torn write remains in it.
        self._size: int | None = file.size()
        self._end = self._size
        self._lacks_newline = False
        opening = self._file.read(0, _MOST_HEADER_BYTES)
        if _is_torn_header(opening):
            self._end = 0
            if not file.read_only:
                self.append(header)
                if sync:
                    _sync_folder_of(file.name)
        else:
            check_header(opening.partition(b"\n")[0], file.name)
            self._inspect_tail()

    def has_header(self) -> bool:
        return self._end > 0

    def read(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        if not self.has_header():  # its writer has not finished the header yet
            yield 0, HEADER
        position, end = start, self._end
        pieces: list[bytes] = []
        for offset in range(start, end, _CHUNK):
            stop = min(offset + _CHUNK, end)
            if len(chunk := self._file.read(offset, stop)) < stop - offset:
                raise self._changed()
            *finished, rest = chunk.split(b"\n")
            for piece in finished:
                line = b"".join((*pieces, piece))
                yield position, line
                position, pieces = position + len(line) + 1, []
            pieces.append(rest)
            self._check_length(offset - position)
        if position < end:
            yield position, b"".join(pieces)

    def checkpoints(self) -> Iterator[int]:
        return (found + 1 for found in self._find_backwards(b"\n" + CHECKPOINT_START))

    def append(self, line: bytes) -> None:
        self._file.check_path()
        if not self._file.is_locked:
            self._take_over()
        if self._size not in (None, size := self._file.size()):
            raise self._changed()
        data = b"\n" * self._lacks_newline + line + b"\n"
        self._size = None  # unknown, until the write has succeeded or been taken back
        try:
            if size != self._end:
                self._file.truncate(self._end)
            self._file.append(data, sync=self._sync)
            self._file.check_path()  # a sync is long enough for the file to be moved meanwhile
        except BaseException:
            with contextlib.suppress(OSError):
                self._size = self._file.truncate(self._end)
            raise
        self._size = self._end = self._end + len(data)
        self._lacks_newline = False

    def line_number(self, position: int) -> int:
        chunks = (
            self._file.read(at, min(at + _CHUNK, position)) for at in range(0, position, _CHUNK)
        )
        return 1 + sum(chunk.count(b"\n") for chunk in chunks)

    def close(self) -> None:
        self._file.close()

    def _take_over(self) -> None:
        """A forked child may write once its parent has let go, if nobody has written since."""
        try:
            self._file.lock()
        except SessionConflict:
            raise SessionConflict(
                f"{self._name} was opened before this process was forked, and another process is "
                "its writer; open sessions after the fork"
            ) from None
        if self._file.size() != self._end:
            self._file.unlock()
            raise self._changed()
        self._size = self._end

    def _changed(self) -> SessionConflict:
        return SessionConflict(f"{self._name} was changed by someone else; open it again")

    def _inspect_tail(self) -> None:
        start = next(self._find_backwards(b"\n"), -1) + 1
        self._check_length(self._end - start)
        if start < self._end:
            if start and is_torn(self._file.read(start, self._end)):
                self._end = start
            else:
                self._lacks_newline = True

    def _find_backwards(self, needle: bytes) -> Iterator[int]:
        end = self._end
        for stop in range(end, 0, -_CHUNK):
            start = max(0, stop - _CHUNK)
            chunk = self._file.read(start, min(stop + len(needle) - 1, end))
            found = len(chunk)
            while (found := chunk.rfind(needle, 0, found)) >= 0:
                yield start + found

    def _check_length(self, length: int) -> None:
        if length > MAX_LINE_BYTES:
            raise UnreadableLog(
                f"{self._name} has a line past the limit of {MAX_LINE_BYTES:,} bytes"
            )


def _is_torn_header(opening: bytes) -> bool:
    """Whether a file that starts so holds only a part of a header, of any version, or nothing."""
    if b"\n" in opening or len(opening) == _MOST_HEADER_BYTES:
        return False
    try:
        json.JSONDecoder().raw_decode(opening.decode(errors="replace"))
    except (ValueError, RecursionError):
        return _HEADER_START.startswith(opening[: len(_HEADER_START)])
    return False


def _is_log(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):  # deleted since it was listed
        if path.is_file():
            with path.open("rb") as file:
                return format_version(file.readline(_MOST_HEADER_BYTES)) is not None
    return False


def _sync_folder_of(name: str) -> None:
    """A new file's name is durable only once its folder is synced."""
    if os.name == "posix":
        folder = os.open(Path(name).parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
