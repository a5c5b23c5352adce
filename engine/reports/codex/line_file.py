"""Reads the lines of a plain or zstd file, forwards or backwards, within the stated limits."""

import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import BinaryIO, cast

from turncontext.reports.codex.errors import NotARollout, UnreadableRollout

MAX_LINE_BYTES = 256 * 1024 * 1024

# A compressed file is taken for a decompression bomb if it expands to more than these allowances
# plus, for each stored byte, `MAX_EXPANSION` bytes or one line. Real ones expand about tenfold.
MAX_EXPANSION = 1_000
_ALLOWED_BYTES = MAX_LINE_BYTES
_ALLOWED_LINES = 100_000

_BLOCK_BYTES = 256 * 1024
# Once this much of a line is in memory, its length is checked before any more of it is kept.
_LONG_LINE_BYTES = 32 * 1024 * 1024
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

# A line that spans blocks stays the bytearray that it was gathered in, which saves a copy.
Line = bytes | bytearray


class LineFile:
    """A file of lines. Offsets count uncompressed bytes, and lines keep their line ends.

    Each method opens the file anew, for reading only, so there is nothing to close. Reading
    raises `UnreadableRollout` if the file is past a limit or its zstd data is damaged.

    Raises:
        NotARollout: The path is a folder, a pipe or a device.
    """

    def __init__(self, path: str) -> None:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise NotARollout(path, "this is a folder, and a file is needed")
        if not stat.S_ISREG(status.st_mode):
            raise NotARollout(path, "this is a pipe or a device, and a file is needed")
        self.path = path
        self.stored_size = status.st_size
        with open(path, "rb") as file:
            self.is_compressed = file.read(len(_ZSTD_MAGIC)) == _ZSTD_MAGIC

    def lines(self, start: int = 0, end: int = sys.maxsize) -> Iterator[Line]:
        """Yield the lines between two offsets."""
        return chain.from_iterable(self._read_blocks(start, end))

    def lines_backwards(self, end: int) -> Iterator[tuple[int, Line]]:
        """Yield each line before `end` with its offset, last first. The file must be plain."""
        with self._open() as stream:
            end = min(end, self.stored_size)
            while end:
                start = self._find_line_start(stream, max(0, end - _BLOCK_BYTES))
                offset = end
                for line in reversed(list(self.lines(start, end))):
                    offset -= len(line)
                    yield offset, line
                end = start

    def lines_at(self, offsets: Iterable[int]) -> Iterator[bytes]:
        """Yield the line at each of some rising offsets, which `lines` has already checked."""
        with self._open() as stream:
            for offset in offsets:
                stream.seek(offset)
                yield stream.readline(MAX_LINE_BYTES + 1)

    def _read_blocks(self, offset: int, end: int) -> Iterator[list[Line]]:
        """Yield, for each block, the lines that end in it."""
        with self._open() as stream:
            stream.seek(offset)
            unfinished = bytearray()  # the start of a line that goes on in the next block
            line_count = 0
            while block := stream.read(min(_BLOCK_BYTES, end - offset)):
                offset += len(block)
                lines = cast(list[Line], io.BytesIO(block).readlines())
                line_count += len(lines)
                self._check_expansion(offset, line_count)

                tail: Line = b""
                if not block.endswith(b"\n"):
                    tail = lines.pop()
                if lines and unfinished:
                    unfinished += lines[0]
                    lines[0] = unfinished
                    unfinished = bytearray()

                was_long = len(unfinished) >= _LONG_LINE_BYTES
                unfinished += tail
                if len(unfinished) >= _LONG_LINE_BYTES and not was_long:
                    self._check_rest_of_line(stream, len(unfinished))
                yield lines
            if unfinished:
                yield [unfinished]

    def _check_rest_of_line(self, stream: BinaryIO, length: int) -> None:
        """Look ahead to the end of a line of which `length` bytes are read, keeping nothing."""
        resume_at = stream.tell()
        while block := stream.read(_BLOCK_BYTES):
            line_end = block.find(b"\n")
            if line_end >= 0:
                self._check_line_length(length + line_end)
                break
            length += len(block)
            self._check_line_length(length)
        stream.seek(resume_at)

    def _find_line_start(self, stream: BinaryIO, offset: int) -> int:
        """Return the offset of the line that holds the byte at `offset`."""
        for block_end in range(offset, 0, -_BLOCK_BYTES):
            self._check_line_length(offset - block_end)
            block_start = stream.seek(max(0, block_end - _BLOCK_BYTES))
            line_end = stream.read(block_end - block_start).rfind(b"\n")
            if line_end >= 0:
                return block_start + line_end + 1
        return 0

    def _check_line_length(self, length: int) -> None:
        if length > MAX_LINE_BYTES:
            limit = MAX_LINE_BYTES // 2**20
            raise UnreadableRollout(self.path, f"a line is longer than the limit of {limit} MB")

    def _check_expansion(self, byte_count: int, line_count: int) -> None:
        if not self.is_compressed:
            return
        has_too_many_bytes = byte_count > _ALLOWED_BYTES + MAX_EXPANSION * self.stored_size
        has_too_many_lines = line_count > _ALLOWED_LINES + self.stored_size
        if has_too_many_bytes or has_too_many_lines:
            problem = "it expands past the limit for a compressed file, like a decompression bomb"
            raise UnreadableRollout(self.path, problem, "if you trust it, run unzstd on it first")

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        if not self.is_compressed:
            with open(self.path, "rb") as file:
                yield file
            return
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        try:
            with zstd.ZstdFile(self.path) as expanded:
                yield cast(BinaryIO, expanded)
        except (zstd.ZstdError, EOFError) as error:
            raise UnreadableRollout(self.path, "its zstd data is damaged", str(error)) from None
