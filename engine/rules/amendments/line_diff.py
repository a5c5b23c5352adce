"""Compares two lists of lines, in a time that stays nearly linear whatever they hold.

difflib can take minutes on long text with repeated lines, so this is a patience diff of one level:

1. Take the lines that occur exactly once in each text.
2. Keep as many of them as stand in the same order in both. These are the anchors.
3. Between two anchors, pass over the equal lines at either end. What is left is a hunk.

The hunks always turn the old lines into the new, but need not be the smallest that do. For example,
from the lines `a b c` to `a x c` the anchors are `a` and `c`, and the hunk is `Hunk(1, 2, ["x"])`.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple


class Hunk(NamedTuple):
    """One change: `old[start:end]` is replaced by `lines`. Either may be empty."""

    start: int
    end: int
    lines: list[str]


def find_hunks(old: list[str], new: list[str]) -> Iterator[Hunk]:
    """Yield the changes from `old` to `new`, in order. No two of them overlap."""
    before_the_start = (-1, -1)
    after_the_end = (len(old), len(new))
    anchors = [before_the_start, *_find_anchors(old, new), after_the_end]
    for (old_anchor, new_anchor), (old_end, new_end) in pairwise(anchors):
        old_start = old_anchor + 1
        new_start = new_anchor + 1
        while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
            old_start += 1
            new_start += 1
        while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
            old_end -= 1
            new_end -= 1
        if old_start < old_end or new_start < new_end:
            yield Hunk(old_start, old_end, new[new_start:new_end])


def _find_anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Return the old and the new index of each anchor."""
    old_counts = Counter(old)
    new_counts = Counter(new)
    new_indexes = {line: index for index, line in enumerate(new)}
    old_index_by_new = {
        new_indexes[line]: index
        for index, line in enumerate(old)
        if old_counts[line] == 1 and new_counts[line] == 1
    }
    in_order = _find_longest_increasing(list(old_index_by_new))
    return [(old_index_by_new[new_index], new_index) for new_index in in_order]


def _find_longest_increasing(numbers: list[int]) -> list[int]:
    """Return a longest increasing subsequence of distinct numbers, in O(n log n) time."""
    # `lowest_ends[k]` is the lowest number so far that ends a subsequence of k + 1 numbers.
    lowest_ends: list[int] = []
    predecessors: dict[int, int] = {}
    for number in numbers:
        length = bisect_left(lowest_ends, number)  # of the longest one that `number` can extend
        if length > 0:
            predecessors[number] = lowest_ends[length - 1]
        if length == len(lowest_ends):
            lowest_ends.append(number)
        else:
            lowest_ends[length] = number

    backwards = lowest_ends[-1:]
    while len(backwards) < len(lowest_ends):
        backwards.append(predecessors[backwards[-1]])
    return backwards[::-1]
