"""Compares two lists of lines, in a time that stays nearly linear whatever they hold."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple


class Hunk(NamedTuple):
    """The old lines from `start` up to `end` give way to `lines`."""

    start: int
    end: int
    lines: list[str]


def find_hunks(old: list[str], new: list[str]) -> Iterator[Hunk]:
    """A patience diff of one level. difflib can take minutes on long text with repeated lines."""
    kept = [(-1, -1), *_lines_that_stay(old, new), (len(old), len(new))]
    for (start, new_start), (end, new_end) in pairwise(kept):
        start, new_start = start + 1, new_start + 1
        while start < end and new_start < new_end and old[start] == new[new_start]:
            start, new_start = start + 1, new_start + 1
        while start < end and new_start < new_end and old[end - 1] == new[new_end - 1]:
            end, new_end = end - 1, new_end - 1
        if start < end or new_start < new_end:
            yield Hunk(start, end, new[new_start:new_end])


def _lines_that_stay(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The two positions of the most lines that occur once in each text, and in the same order."""
    old_counts, new_counts = Counter(old), Counter(new)
    new_position = {line: position for position, line in enumerate(new)}
    ends: list[int] = []  # for each length, the lowest new position at which such a run can end
    earlier: dict[int, tuple[int, int]] = {}
    for position, line in enumerate(old):
        if old_counts[line] == 1 == new_counts[line]:
            length = bisect_left(ends, moved := new_position[line])
            earlier[moved] = position, ends[length - 1] if length else -1
            ends[length : length + 1] = [moved]
    run, moved = [], ends[-1] if ends else -1
    while moved >= 0:
        position, previous = earlier[moved]
        run.append((position, moved))
        moved = previous
    return run[::-1]
