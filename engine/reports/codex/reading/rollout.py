"""A rollout and the parents that it continues, read as one run of lines.

A *position* is an offset into that run: the parents' prefixes, oldest first, then the file.
"""

import os
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from turncontext.reports.codex.errors import NotARollout, UnreadableRollout
from turncontext.reports.codex.reading.header import RolloutHeader, read_header
from turncontext.reports.codex.reading.line_file import Line, LineFile
from turncontext.reports.codex.reading.records import text

SESSION_FOLDERS = ("sessions", "archived_sessions")


class Piece(NamedTuple):
    """The first `length` bytes of one file."""

    file: LineFile
    header: RolloutHeader
    length: int
    start: int = 0

    def lines(self, offset: int) -> Iterator[Line]:
        return self.file.lines(offset, self.length)


class Rollout:
    def __init__(self, file: LineFile) -> None:
        self.path: str = file.path
        self.header: RolloutHeader = read_header(file)
        self.pieces: list[Piece] = []
        start = 0
        for piece in reversed(list(_lineage(Piece(file, self.header, sys.maxsize)))):
            self.pieces.append(piece._replace(start=start))
            start += piece.length

    def piece_at(self, position: int) -> Piece:
        return self.pieces[bisect_right(self.pieces, position, key=lambda p: p.start) - 1]

    def parent_at(self, position: int) -> str | None:
        """The path of the parent that holds a position, or None if the file itself does."""
        return self.piece_at(position).file.path if position < self.pieces[-1].start else None

    def lines_at(self, positions: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        for _, group in groupby(sorted(set(positions)), lambda at: self.piece_at(at).start):
            wanted = list(group)
            piece = self.piece_at(wanted[0])
            lines = piece.file.lines_at(position - piece.start for position in wanted)
            yield from zip(wanted, lines, strict=True)


def rollouts_under(folder: str, on_error: Callable[[OSError], None] | None = None) -> Iterator[str]:
    """Files named like rollouts, in order. Where both forms exist, the plain one wins."""
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders.sort()
        present = set(names)
        for name in sorted(names):
            if name.endswith(".jsonl") or (
                name.endswith(".jsonl.zst") and name.removesuffix(".zst") not in present
            ):
                yield os.path.join(parent, name)


def cut_past_end(child: str, parent: str) -> UnreadableRollout:
    return UnreadableRollout(child, "its parent is shorter than the part that it continues", parent)


def _lineage(piece: Piece) -> Iterator[Piece]:
    """The file, then each ancestor."""
    path, seen = piece.file.path, {os.path.realpath(piece.file.path)}
    relatives = _Relatives(path)
    yield piece
    while base := piece.header.history_base:
        rollout_id, length = text(base.get("thread_id")), base.get("end_byte_offset")
        if (
            not rollout_id
            or type(length) is not int
            or not 0 < length < sys.maxsize
            or base.get("end_ordinal_exclusive") == 0
        ):
            raise UnreadableRollout(path, "its history_base names no part of a parent")
        parent = relatives.find(rollout_id)
        if parent is None:
            detail = f"no file named *{rollout_id[:200]}.jsonl is beside it or in its Codex home"
            raise UnreadableRollout(path, "its parent rollout is missing", detail)
        if os.path.realpath(parent) in seen:
            raise UnreadableRollout(path, "its parents form a cycle", parent)
        seen.add(os.path.realpath(parent))
        piece = _parent_piece(path, parent, length)
        yield piece


def _parent_piece(child: str, parent: str, length: int) -> Piece:
    try:
        file = LineFile(parent)
        header = read_header(file)
    except NotARollout:
        raise UnreadableRollout(child, "its parent is not a rollout", parent) from None
    if header.history_mode != "paginated":
        raise UnreadableRollout(child, "its parent is not a paginated rollout", parent)
    if length > file.stored_size and not file.is_compressed:
        raise cut_past_end(child, parent)
    return Piece(file, header, length)


class _Relatives:
    """The rollouts beside one, then those in the Codex home that it lies in.

    A home can hold many thousands, so it is listed only when a parent is not beside the file.
    """

    def __init__(self, path: str) -> None:
        self._folder = os.path.dirname(os.path.abspath(path))

    def find(self, rollout_id: str) -> str | None:
        endings = (f"{rollout_id}.jsonl", f"{rollout_id}.jsonl.zst")

        def first(paths: list[str]) -> str | None:
            return next((path for path in paths if path.endswith(endings)), None)

        return first(self._beside) or first(self._in_home)

    @cached_property
    def _beside(self) -> list[str]:
        return sorted(os.path.join(self._folder, name) for name in os.listdir(self._folder))

    @cached_property
    def _in_home(self) -> list[str]:
        folder = self._folder
        while folder != (above := os.path.dirname(folder)):
            if os.path.basename(folder) in SESSION_FOLDERS:
                folders = (os.path.join(above, name) for name in SESSION_FOLDERS)
                return [path for one in folders for path in rollouts_under(one)]
            folder = above
        return []
