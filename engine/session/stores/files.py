"""Keeps each log in a JSONL file. A line's position is its offset in bytes.

The rules of a log's file:

- One writer at a time holds its lock, from opening to closing. Readers take no lock.
- A line is written and synced before `append` returns. If either fails, the line is cut off again.
- A crash can leave a torn line: a part of the last line, with no newline. Readers leave it out, and
  the next append cuts it off. Nothing else is ever removed.
- A file that is empty, or holds only a part of a header, is a log with no records.
- A writer refuses to go on if the file's size has changed, or if the path names another file.

For example, a process is killed after writing `{"op":"tu` behind three whole lines. The next
opening reads three lines, and its first append replaces those nine bytes.
"""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from turncontext.fragments.checks import invalid
from turncontext.fragments.passwords import refuse_database_as_path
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

_CHUNK = 64 * 1024  # bytes that are read at a time
_MAX_HEADER_BYTES = 1024
_HEADER_START = HEADER.rstrip(b"0123456789}")  # what the headers of all versions begin with
_DRAFT_PREFIX = ".turncontext-"


class FileStore(Store):
    """Keeps each log in a file that only its owner can read. This is the default store.

    A writer locks its file, so a second writer gets `SessionConflict` when it opens the log.
    Besides the errors that `Store` names, a call raises `UnreadableLog` for a file that is not a
    log, which it leaves as it is, and `SessionNotFound` if a new log's folder does not exist. The
    system's own errors, such as a full disk, are raised as `OSError`.

    Args:
        folder: With a folder, a name is a file's name in it, and a name that would lead out of it
            is `InvalidValue`. Without one, a name is a path.
        sync: Whether each write waits for fsync. Without it, a killed process still loses nothing,
            but a power cut may.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, *, sync: bool = True) -> None:
        if folder is not None:
            refuse_database_as_path(os.fspath(folder))
        self._folder = folder
        self._sync = sync

    def open(self, name: str, *, read_only: bool = False) -> Log:
        return self._open(name, HEADER, read_only=read_only)

    def open_with(self, name: str, header: bytes) -> Log:
        return self._open(name, header, read_only=False)

    def ensure(self, name: str, header: bytes) -> None:
        # Look first as a reader, because opening as a writer would lock other writers out.
        with (
            contextlib.suppress(SessionNotFound),
            contextlib.closing(self._open(name, header, read_only=True)) as log,
        ):
            if log.has_header():
                return
        with contextlib.suppress(SessionConflict):  # the other writer gives it a header
            self._open(name, header, read_only=False).close()

    def create(self, name: str, lines: Iterable[bytes]) -> None:
        import tempfile  # it is slow to import, and most programs never fork or copy a session

        path = self._resolve(name)
        folder = Path(path).parent
        if os.path.lexists(path):
            raise _already_exists(path)
        if not folder.is_dir():
            raise _no_folder(path)
        # Write a draft, so that the name appears only once the file is whole.
        with tempfile.NamedTemporaryFile(dir=folder, prefix=_DRAFT_PREFIX) as draft:
            draft.writelines(line + b"\n" for line in lines)
            draft.flush()
            if self._sync:
                os.fsync(draft.fileno())
            try:
                os.link(draft.name, path)  # unlike a rename, this never overwrites
            except FileExistsError:
                raise _already_exists(path) from None
        if self._sync:
            _sync_folder_of(path)

    def names(self) -> Iterator[str]:
        """Yield the sorted names of the logs in the folder, or else in the current directory.

        Other files are left out.
        """
        for path in sorted(Path(self._folder or ".").iterdir()):
            if not path.name.startswith(_DRAFT_PREFIX) and _is_log(path):
                yield path.name

    def delete(self, name: str) -> None:
        path = self._resolve(name)
        self.open(name, read_only=True).close()  # refuses a file that is not a log
        os.unlink(path)
        if self._sync:
            _sync_folder_of(path)

    def _open(self, name: str, header: bytes, *, read_only: bool) -> "_FileLog":
        path = self._resolve(name)
        try:
            file = OpenFile(path, read_only=read_only)
        except FileNotFoundError:
            if read_only:
                raise SessionNotFound(f"{path} does not exist") from None
            raise _no_folder(path) from None
        try:
            return _FileLog(file, header, sync=self._sync)
        except BaseException:
            file.close()
            raise

    def _resolve(self, name: str) -> str:
        """Return the path of a session's file, or raise `InvalidValue`."""
        refuse_database_as_path(os.fspath(name), self._folder)
        if self._folder is None:
            return name
        if name in ("", "..") or Path(name).name != name or "\0" in name:
            raise invalid("name", name, "a file's name, with no folder in it")
        return os.path.join(self._folder, name)


class _FileLog(Log):
    """An open log. A writer takes the lock, and writes `header` to a file that has none."""

    def __init__(self, file: OpenFile, header: bytes, *, sync: bool) -> None:
        self._file = file
        self._sync = sync
        if not file.read_only:
            file.lock()
        # Where the log ends. The file is longer while a torn line remains in it.
        self._end = file.size()
        # The size that the file has unless somebody else changes it. None after a failed write that
        # could not be cut off.
        self._expected_size: int | None = self._end
        # Whether the last line is kept although no newline follows it.
        self._lacks_newline = False

        first_bytes = file.read(0, _MAX_HEADER_BYTES)
        if _is_torn_header(first_bytes):
            self._end = 0
            if not file.read_only:
                self.append(header)
                if sync:
                    _sync_folder_of(file.name)
        else:
            first_line, _, _ = first_bytes.partition(b"\n")
            check_header(first_line, file.name)
            self._inspect_last_line()

    def has_header(self) -> bool:
        return self._end > 0

    def read(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        if not self.has_header():  # its writer has not finished the header yet
            yield 0, HEADER
        end = self._end
        position = start  # of the line that is being read
        pieces: list[bytes] = []  # what earlier chunks held of that line
        for offset in range(start, end, _CHUNK):
            stop = min(offset + _CHUNK, end)
            chunk = self._file.read(offset, stop)
            if len(chunk) < stop - offset:
                raise self._changed_error()
            *last_pieces, unfinished = chunk.split(b"\n")
            for last_piece in last_pieces:
                line = b"".join((*pieces, last_piece))
                yield position, line
                position += len(line) + 1
                pieces = []
            pieces.append(unfinished)
            self._check_line_length(offset - position)
        if position < end:  # the last line has no newline
            yield position, b"".join(pieces)

    def checkpoints(self) -> Iterator[int]:
        return (newline + 1 for newline in self._find_backwards(b"\n" + CHECKPOINT_START))

    def append(self, line: bytes) -> None:
        self._file.check_path()
        if not self._file.is_locked:
            self._take_over_from_parent()
        size = self._file.size()
        if self._expected_size is not None and size != self._expected_size:
            raise self._changed_error()
        data = line + b"\n"
        if self._lacks_newline:
            data = b"\n" + data

        self._expected_size = None
        try:
            if size != self._end:
                self._file.truncate(self._end)  # cut off a torn line
            self._file.append(data, sync=self._sync)
            self._file.check_path()  # a sync is long enough for the file to be moved meanwhile
        except BaseException:
            with contextlib.suppress(OSError):
                self._file.truncate(self._end)
                self._expected_size = self._end
            raise
        self._end += len(data)
        self._expected_size = self._end
        self._lacks_newline = False

    def line_number(self, position: int) -> int:
        newlines = 0
        for offset in range(0, position, _CHUNK):
            newlines += self._file.read(offset, min(offset + _CHUNK, position)).count(b"\n")
        return newlines + 1

    def close(self) -> None:
        self._file.close()

    def _take_over_from_parent(self) -> None:
        """In a forked child, take the lock if the parent has let go and nobody has written."""
        try:
            self._file.lock()
        except SessionConflict:
            raise SessionConflict(
                f"{self._file.name} was opened before this process was forked, and another process "
                "is its writer; open sessions after the fork"
            ) from None
        # Not `_expected_size`: a torn line may have been replaced by a line of the same length.
        if self._file.size() != self._end:
            self._file.unlock()
            raise self._changed_error()
        self._expected_size = self._end

    def _inspect_last_line(self) -> None:
        """If the file does not end in a newline, decide whether its last line is in the log."""
        last_newline = next(self._find_backwards(b"\n"), -1)
        start = last_newline + 1
        if start == self._end:
            return
        self._check_line_length(self._end - start)
        is_header = start == 0
        if not is_header and is_torn(self._file.read(start, self._end)):
            self._end = start
        else:
            self._lacks_newline = True

    def _find_backwards(self, needle: bytes) -> Iterator[int]:
        """Yield the offset of each occurrence of `needle` in the log, the last one first."""
        end = self._end
        for stop in range(end, 0, -_CHUNK):
            start = max(0, stop - _CHUNK)
            # Read on past `stop`, to find a needle that lies across two chunks.
            chunk = self._file.read(start, min(stop + len(needle) - 1, end))
            found = chunk.rfind(needle)
            while found >= 0:
                yield start + found
                found = chunk.rfind(needle, 0, found)

    def _check_line_length(self, length: int) -> None:
        if length > MAX_LINE_BYTES:
            raise UnreadableLog(
                f"{self._file.name} has a line past the limit of {MAX_LINE_BYTES:,} bytes"
            )

    def _changed_error(self) -> SessionConflict:
        return SessionConflict(f"{self._file.name} was changed by someone else; open it again")


def _is_torn_header(first_bytes: bytes) -> bool:
    """Whether a file with these first bytes is empty, or holds only a part of some header."""
    if b"\n" in first_bytes or len(first_bytes) == _MAX_HEADER_BYTES:
        return False
    try:
        json.JSONDecoder().raw_decode(first_bytes.decode(errors="replace"))
    except (ValueError, RecursionError):
        return _HEADER_START.startswith(first_bytes[: len(_HEADER_START)])
    return False  # a whole JSON value: either a whole header, or not ours


def _is_log(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):  # deleted since it was listed
        if path.is_file():
            with path.open("rb") as file:
                return format_version(file.readline(_MAX_HEADER_BYTES)) is not None
    return False


def _sync_folder_of(path: str) -> None:
    """Make a file's creation or removal durable. Syncing the file itself does not."""
    if os.name == "posix":
        folder = os.open(Path(path).parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _already_exists(path: str) -> SessionExists:
    return SessionExists(f"{path} already exists")


def _no_folder(path: str) -> SessionNotFound:
    return SessionNotFound(f"{path} cannot be created: its folder does not exist")
