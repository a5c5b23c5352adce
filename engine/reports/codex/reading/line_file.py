"""Lines from a plain or zstd file, forwards or backwards, within the stated limits."""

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
# Past these, a compressed file is a bomb. Real ones expand about tenfold.
MAX_EXPANSION = 1_000
_FREE_BYTES, _FREE_LINES = MAX_LINE_BYTES, 100_000

_BLOCK = 1 << 18
_MEASURE_FROM = 32 * 1024 * 1024  # a longer line is measured before more of it is held
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

Line = bytes | bytearray


class LineFile:
    """Offsets count uncompressed bytes. Each method opens the file anew, for reading only."""

    def __init__(self, path: str) -> None:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise NotARollout(path, f"this is {kind}, and a file is needed")
        self.path, self.stored_size = path, status.st_size
        with open(path, "rb") as file:
            self.is_compressed = file.read(len(_ZSTD_MAGIC)) == _ZSTD_MAGIC

    def lines(self, start: int = 0, end: int = sys.maxsize) -> Iterator[Line]:
        """The lines between two offsets, with their line ends."""
        return chain.from_iterable(self._batches(start, end))

    def lines_backwards(self, end: int) -> Iterator[tuple[int, Line]]:
        """Each offset and line before `end`, last first. The file must be plain."""
        with self._open() as stream:
            end = min(end, self.stored_size)
            while end:
                start = self._line_start(stream, max(0, end - _BLOCK))
                for line in reversed(list(self.lines(start, end))):
                    end -= len(line)
                    yield end, line
                end = start

    def lines_at(self, offsets: Iterable[int]) -> Iterator[bytes]:
        """The lines at rising offsets that `lines` has been through."""
        with self._open() as stream:
            for offset in offsets:
                stream.seek(offset)
                yield stream.readline(MAX_LINE_BYTES + 1)

    def _batches(self, offset: int, end: int) -> Iterator[list[Line]]:
        with self._open() as stream:
            stream.seek(offset)
            unfinished, count = bytearray(), 0
            while block := stream.read(min(_BLOCK, end - offset)):
                offset += len(block)
                lines = cast(list[Line], io.BytesIO(block).readlines())
                count += len(lines)
                self._refuse_bomb(offset, count)
                rest = b"" if block.endswith(b"\n") else lines.pop()
                if lines and unfinished:
                    unfinished += lines[0]
                    lines[0], unfinished = unfinished, bytearray()
                unfinished += rest
                if len(unfinished) - len(rest) < _MEASURE_FROM <= len(unfinished):
                    self._measure_line(stream, len(unfinished))
                yield lines
            if unfinished:
                yield [unfinished]

    def _measure_line(self, stream: BinaryIO, length: int) -> None:
        here, found = stream.tell(), -1
        while found < 0 and (block := stream.read(_BLOCK)):
            found = block.find(b"\n")
            length += len(block) if found < 0 else found
            self._refuse_long_line(length)
        stream.seek(here)

    def _line_start(self, stream: BinaryIO, offset: int) -> int:
        for stop in range(offset, 0, -_BLOCK):
            self._refuse_long_line(offset - stop)
            start = stream.seek(max(0, stop - _BLOCK))
            if (found := stream.read(stop - start).rfind(b"\n")) >= 0:
                return start + found + 1
        return 0

    def _refuse_long_line(self, length: int) -> None:
        if length > MAX_LINE_BYTES:
            limit = MAX_LINE_BYTES >> 20
            raise UnreadableRollout(self.path, f"a line is longer than the limit of {limit} MB")

    def _refuse_bomb(self, size: int, lines: int) -> None:
        if self.is_compressed and (
            size > _FREE_BYTES + MAX_EXPANSION * self.stored_size
            or lines > _FREE_LINES + self.stored_size
        ):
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
