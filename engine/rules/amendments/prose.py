"""Amends prose by quoting the lines that go and come.

A quotation always takes in a line that occurs once in the text, so it can mean only one place.
The edits of one amendment all speak of the text as it was before any of them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from turncontext.fragments.errors import Unfit
from turncontext.rules.amendments.line_diff import Hunk, find_hunks

_REMOVE, _REPLACE, _WITH = "Remove these lines:", "Replace these lines:", "with these:"
_AFTER, _BEFORE, _ADD = "After these lines:", "Before these lines:", "add these:"
_APPEND = "Add these lines at the end:"
HEADINGS = frozenset({_REMOVE, _REPLACE, _AFTER, _BEFORE, _APPEND})

_MOST_CONTEXT = 20  # lines to look through, on either side, for one that occurs once


def changes(old: str, new: str, start: int) -> list[str]:
    counts = Counter(old.split("\n"))
    before, after = old[start:].split("\n")[:-1], new[start:].split("\n")[:-1]
    is_landmark = [counts[line] == 1 and bool(line.strip()) for line in before]
    lines = []
    for first, end, hunks in _quotations(find_hunks(before, after), is_landmark):
        result, position = [], first
        for hunk in hunks:
            result += before[position : hunk.start] + hunk.lines
            position = hunk.end
        lines += _worded(before[first:end], result + before[position:end])
    return lines


def apply(text: str, amendments: Iterable[list[str]]) -> str:
    chain = _Chain(text.split("\n"))
    for lines in amendments:
        edits = [(chain.find(old), new) for old, new in _edits_in(lines)]
        quoted = [link for links, _ in edits for link in links]
        if len(quoted) != len(set(quoted)):
            raise Unfit
        for links, new in edits:
            chain.replace(links, new)
    return "\n".join(chain)


def _quotations(
    hunks: Iterable[Hunk], is_landmark: Sequence[bool]
) -> list[tuple[int, int, list[Hunk]]]:
    """The ranges of old lines to quote, each with the hunks inside it. No two overlap."""
    merged: list[tuple[int, int, list[Hunk]]] = []
    for hunk in hunks:
        (start, end), inside = _widened(hunk, is_landmark), [hunk]
        while merged and start < merged[-1][1]:
            last_start, last_end, earlier = merged.pop()
            earlier += inside
            start, end, inside = min(start, last_start), max(end, last_end), earlier
        merged.append((start, end, inside))
    return merged


def _widened(hunk: Hunk, is_landmark: Sequence[bool]) -> tuple[int, int]:
    start, end, _ = hunk
    if start == len(is_landmark) or any(is_landmark[start:end]):
        return start, end
    for distance in range(1, _MOST_CONTEXT + 1):
        if start >= distance and is_landmark[start - distance]:
            return start - distance, end
        if end + distance <= len(is_landmark) and is_landmark[end + distance - 1]:
            return start, end + distance
    raise Unfit


def _worded(old: list[str], new: list[str]) -> list[str]:
    if not old:
        parts = {_APPEND: new}
    elif not new:
        parts = {_REMOVE: old}
    elif new[: len(old)] == old:
        parts = {_AFTER: old, _ADD: new[len(old) :]}
    elif new[-len(old) :] == old:
        parts = {_BEFORE: old, _ADD: new[: -len(old)]}
    else:
        parts = {_REPLACE: old, _WITH: new}
    lines = []
    for heading, quoted in parts.items():
        lines += [heading, *(f"> {line}" if line else ">" for line in quoted)]
    return lines


def _edits_in(lines: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """The old and the new lines of each edit."""
    parts: list[tuple[str, list[str]]] = []
    for line in lines:
        if line == ">" or line.startswith("> "):
            parts[-1][1].append(line[2:])
        else:
            parts.append((line, []))
    if not all(quoted for _, quoted in parts):
        raise Unfit
    remaining = iter(parts)
    for heading, quoted in remaining:
        if heading in (_APPEND, _REMOVE):
            yield ([], quoted) if heading == _APPEND else (quoted, [])
            continue
        second, more = next(remaining, ("", []))
        results = {
            (_REPLACE, _WITH): more,
            (_AFTER, _ADD): quoted + more,
            (_BEFORE, _ADD): more + quoted,
        }
        if (heading, second) not in results:
            raise Unfit
        yield quoted, results[heading, second]


class _Chain:
    """Lines as a linked list with an index, so that an edit costs its own size and not the text's.

    A link is a line's number in the order of arrival. The first and last lines are the markers.
    """

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._last = len(lines) - 1
        self._next = list(range(1, len(lines) + 1))
        self._previous = list(range(-1, len(lines) - 1))
        self._links: defaultdict[str, set[int]] = defaultdict(set)
        for link, line in enumerate(lines):
            self._links[line].add(link)

    def __iter__(self) -> Iterator[str]:
        link = 0
        while link != self._last:
            yield self._lines[link]
            link = self._next[link]
        yield self._lines[link]

    def find(self, quoted: list[str]) -> list[int]:
        """The links of the one place that reads `quoted`."""
        if not quoted:
            return []
        at = next((at for at, line in enumerate(quoted) if len(self._links[line]) == 1), None)
        if at is None:
            raise Unfit
        [link] = self._links[quoted[at]]
        for _ in range(at):
            link = link and self._previous[link]
        links = []
        for line in quoted:
            if link in (0, self._last) or self._lines[link] != line:
                raise Unfit
            links.append(link)
            link = self._next[link]
        return links

    def replace(self, links: list[int], lines: list[str]) -> None:
        """With no `links`, add `lines` before the end marker."""
        after = self._next[links[-1]] if links else self._last
        before = self._previous[links[0] if links else after]
        for link in links:
            self._links[self._lines[link]].remove(link)
        for line in lines:
            self._links[line].add(link := len(self._lines))
            self._lines.append(line)
            self._previous.append(before)
            self._next.append(after)
            self._next[before], before = link, link
        self._next[before], self._previous[after] = after, before
