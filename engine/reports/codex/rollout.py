"""Opens a rollout: reads its header, and finds the parents that it continues.

A paginated fork does not copy its parent. Its header names the parent, and how many of the
parent's bytes it continues. A `Rollout` joins those prefixes, oldest first, and the file itself
into one run of lines. A *position* is a byte offset into that run. A line number counts within
one file.
"""

import codecs
import os
import re
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import filterfalse, groupby, islice
from typing import Any, NamedTuple

from turncontext.reports.codex.errors import (
    NotARollout,
    UnreadableRollout,
    nested_too_deeply,
    parent_too_short,
)
from turncontext.reports.codex.line_file import LineFile
from turncontext.reports.codex.records import DamagedLine, as_table, as_text, decode_whole, is_blank

# The folders of a Codex home that hold rollouts.
SESSION_FOLDERS = ("sessions", "archived_sessions")

_LINES_TO_FIND_HEADER = 100
_NEWEST_VERSION = (10**9, 0)


class ReleaseRules(NamedTuple):
    """The behaviours in which Codex's releases differ. docs/reference/codex.md has the table."""

    compaction_keeps_bundle: bool
    rollback_drops_first_model_switch: bool
    rollback_undoes_compaction: bool
    sends_shell_results_as_text: bool = False


class RolloutHeader(NamedTuple):
    """The record that opens a session. A field is None if the file does not say."""

    id: str | None = None
    release: str | None = None
    forked_from: str | None = None
    history_mode: str | None = None
    history_base: dict[str, Any] | None = None  # the parent that a paginated fork continues
    base_instructions: str | None = None  # the system prompt
    base_model: str | None = None  # the model that the base instructions were written for
    has_custom_instructions: bool = False  # the base instructions are the user's own
    is_lost: bool = False  # damage destroyed the header, and this blank one stands in

    @property
    def version(self) -> tuple[int, int]:
        """The major and minor release. No release, or a source build's 0.0.0, is the newest."""
        found = re.match(r"\D{0,20}(\d{1,9})\.(\d{1,9})", self.release or "")
        if found is None:
            return _NEWEST_VERSION
        version = (int(found[1]), int(found[2]))
        if version == (0, 0):
            return _NEWEST_VERSION
        return version

    @property
    def rules(self) -> ReleaseRules:
        version = self.version
        return ReleaseRules(
            compaction_keeps_bundle=version < (0, 111),
            rollback_drops_first_model_switch=version >= (0, 147),
            rollback_undoes_compaction=version >= (0, 153),
            sends_shell_results_as_text=(0, 45) <= version < (0, 132),
        )


class Piece(NamedTuple):
    """The first `length` bytes of one file, which lie at position `start` in a rollout."""

    file: LineFile
    header: RolloutHeader
    length: int
    start: int

    @property
    def end(self) -> int:
        return self.start + self.length


class Rollout:
    """A file and the parents that it continues.

    Attributes:
        header: The first header in the file itself.
        pieces: The parents' prefixes, oldest first, and then the file, whose length has no bound.

    Raises:
        NotARollout: The file does not start with a header.
        UnreadableRollout: The file is past a limit, or a parent is missing or unusable.
    """

    def __init__(self, file: LineFile) -> None:
        self.path: str = file.path
        self.header: RolloutHeader = _read_header(file)
        self.pieces: list[Piece] = []
        start = 0
        for parent in reversed(_open_parents(self.path, self.header)):
            self.pieces.append(parent._replace(start=start))
            start += parent.length
        self.pieces.append(Piece(file, self.header, sys.maxsize, start))

    def is_own(self, position: int) -> bool:
        """Return whether a position lies in the file itself, and not in a parent."""
        return position >= self.pieces[-1].start

    def lines_at(self, positions: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        """Yield each distinct position, in order, with the line that starts there."""
        for index, group in groupby(sorted(set(positions)), self._find_piece_index):
            piece = self.pieces[index]
            in_piece = list(group)
            lines = piece.file.lines_at(position - piece.start for position in in_piece)
            yield from zip(in_piece, lines, strict=True)

    def _find_piece_index(self, position: int) -> int:
        return bisect_right(self.pieces, position, key=lambda piece: piece.start) - 1


def find_rollouts(folder: str, on_error: Callable[[OSError], None] | None = None) -> Iterator[str]:
    """Yield the .jsonl and .jsonl.zst files under a folder, in order.

    A compressed file is skipped if its plain form lies beside it. `on_error` is called for each
    folder that cannot be listed.
    """
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders.sort()
        present = set(names)
        for name in sorted(names):
            has_plain_form = name.removesuffix(".zst") in present
            if name.endswith(".jsonl") or (name.endswith(".jsonl.zst") and not has_plain_form):
                yield os.path.join(parent, name)


def parse_header(record: dict[str, Any]) -> RolloutHeader | None:
    """Return the header that a decoded line holds, or None if it is another kind of record."""
    if record.get("type") == "session_meta":
        meta = as_table(record.get("payload"))
    elif _is_bare_header(record):
        meta = record
    else:
        return None
    base = as_table(meta.get("base_instructions"))
    provenance = as_table(base.get("provenance"))
    return RolloutHeader(
        id=as_text(meta.get("id")),
        release=as_text(meta.get("cli_version")),
        forked_from=as_text(meta.get("forked_from_id")),
        history_mode=as_text(meta.get("history_mode")),
        history_base=as_table(meta.get("history_base")) or None,
        base_instructions=as_text(base.get("text")),
        base_model=as_text(provenance.get("model")),
        has_custom_instructions=provenance.get("type") == "custom",
    )


def _is_bare_header(record: dict[str, Any]) -> bool:
    """Return whether a record is a header in the format of 2025, which has no envelopes."""
    if "type" in record or "timestamp" not in record or not as_text(record.get("id")):
        return False
    # Many other JSONL files have an id and a time on each line, so those two are not enough.
    return "instructions" in record or record.keys() <= {"id", "timestamp", "git"}


def _read_header(file: LineFile) -> RolloutHeader:
    """Return the file's first header, or a blank one if the records follow a damaged line."""
    problem = "it is empty"
    starts_damaged = False
    has_records = False
    for line in islice(filterfalse(is_blank, file.lines()), _LINES_TO_FIND_HEADER):
        if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not starts_damaged:
            problem = "it is in UTF-16; save it as UTF-8"
            break
        problem = "it does not start with a session header, one JSON record a line"
        try:
            record = decode_whole(line)
        except DamagedLine:
            if not has_records:
                starts_damaged = True
            continue
        except RecursionError:
            raise nested_too_deeply(file.path) from None

        header = parse_header(record)
        if header is not None:
            mode = header.history_mode
            if mode not in (None, "legacy", "paginated"):
                raise UnreadableRollout(file.path, "its history_mode is unknown", repr(mode[:40]))
            return header
        if record.get("type") in ("response_item", "event_msg"):
            if starts_damaged:
                return RolloutHeader(is_lost=True)
            has_records = True
    raise NotARollout(file.path, f"not a Codex rollout: {problem}")


def _open_parents(path: str, header: RolloutHeader) -> list[Piece]:
    """Return the part of each ancestor that a file continues, newest first, each at position 0."""
    parents = []
    finder = _ParentFinder(path)
    seen = {os.path.realpath(path)}
    while header.history_base:
        parent_id, length = _parse_history_base(path, header.history_base)
        parent_path = finder.find(parent_id)
        if parent_path is None:
            detail = f"no file named *{parent_id[:200]}.jsonl is beside it or in its Codex home"
            raise UnreadableRollout(path, "its parent rollout is missing", detail)
        if os.path.realpath(parent_path) in seen:
            raise UnreadableRollout(path, "its parents form a cycle", parent_path)
        seen.add(os.path.realpath(parent_path))
        parent = _open_parent(path, parent_path, length)
        parents.append(parent)
        header = parent.header
    return parents


def _parse_history_base(path: str, base: dict[str, Any]) -> tuple[str, int]:
    """Return the parent's id, and how many of its bytes are continued."""
    parent_id = as_text(base.get("thread_id"))
    length = base.get("end_byte_offset")
    has_records = base.get("end_ordinal_exclusive") != 0
    if parent_id and has_records and type(length) is int and 0 < length < sys.maxsize:
        return parent_id, length
    raise UnreadableRollout(path, "its history_base names no part of a parent")


def _open_parent(child: str, parent: str, length: int) -> Piece:
    try:
        file = LineFile(parent)
        header = _read_header(file)
    except NotARollout:
        raise UnreadableRollout(child, "its parent is not a rollout", parent) from None
    if header.history_mode != "paginated":
        raise UnreadableRollout(child, "its parent is not a paginated rollout", parent)
    # A compressed parent's length is not known until it is read, so `Thread` checks that one.
    if length > file.stored_size and not file.is_compressed:
        raise parent_too_short(child, parent)
    return Piece(file, header, length, start=0)


class _ParentFinder:
    """Looks for a rollout beside a file, and then in the Codex home that the file lies in.

    A home can hold many thousands, so it is listed only when a parent is not beside the file.
    """

    def __init__(self, path: str) -> None:
        self._folder = os.path.dirname(os.path.abspath(path))

    def find(self, rollout_id: str) -> str | None:
        endings = (f"{rollout_id}.jsonl", f"{rollout_id}.jsonl.zst")
        for path in self._paths_beside:
            if path.endswith(endings):
                return path
        for path in self._paths_in_home:
            if path.endswith(endings):
                return path
        return None

    @cached_property
    def _paths_beside(self) -> list[str]:
        return sorted(os.path.join(self._folder, name) for name in os.listdir(self._folder))

    @cached_property
    def _paths_in_home(self) -> list[str]:
        home, name = os.path.split(self._folder)
        while name and name not in SESSION_FOLDERS:
            home, name = os.path.split(home)
        paths: list[str] = []
        if name:
            for folder in SESSION_FOLDERS:
                paths += find_rollouts(os.path.join(home, folder))
        return paths
