"""Writes a change to any text as edits that quote its lines, and applies such edits.

A *statement* is the whole text of one section, as the model reads it. Its first and last lines are
its *markers*, such as `<skills_instructions>` and `</skills_instructions>`. Its *body* is the lines
between them that may change. An *amendment* is a series of edits to the body, such as:

    Replace these lines:
    > Rule 5: keep each change small.
    with these:
    > Rule 5: ask before you delete.

The rules:

- Each quotation of old lines includes a *landmark*: a line that is not blank and occurs once in the
  statement. So it can mean only one place. Lines that are added at the end need no quotation.
- If the changed lines have no landmark, the quotation is widened to the nearest one, by at most 20
  lines. With none that near, the change is not written.
- A model may overlook white space and invisible characters, so a line that differs from another
  only in those is no landmark. Quotations are exact all the same, and are applied by exact match.
- All edits of one amendment speak of the text as it was before any of them, and no two of them
  quote the same line.
- The markers are never quoted.

Writing and applying both raise `Unfit` when they cannot keep these rules. The section is then
stated whole.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from turncontext.fragments.errors import Unfit
from turncontext.rules.amendments.line_diff import Hunk, find_hunks

# `apply_changes` has to recognise these headings in stored histories. So they are fixed here, and
# are not in the templates, which a user can reword.
_APPEND = "Add these lines at the end:"
_REMOVE = "Remove these lines:"
_REPLACE = "Replace these lines:"
_AFTER = "After these lines:"
_BEFORE = "Before these lines:"
HEADINGS = frozenset({_APPEND, _REMOVE, _REPLACE, _AFTER, _BEFORE})  # those that open an edit
_WITH = "with these:"  # follows `_REPLACE`
_ADD = "add these:"  # follows `_AFTER` and `_BEFORE`

_MOST_LINES_TO_LANDMARK = 20  # how far a quotation may be widened
_ZERO_WIDTH = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")


class _Edit(NamedTuple):
    """The lines `old` are replaced by `new`. With no old lines, the new ones go at the end."""

    old: list[str]
    new: list[str]


class _Quotation(NamedTuple):
    """A range of old lines to quote, and the hunks (runs of changed lines) that lie within it."""

    start: int
    end: int
    hunks: list[Hunk]


def write_changes(old: str, new: str, body_at: int) -> list[str]:
    """Return the lines of the amendment that turns the statement `old` into `new`.

    Args:
        body_at: The offset in characters at which the body starts, in both statements.

    Raises:
        Unfit: A change has no landmark near enough.
    """
    old_lines = _split_body(old, body_at)
    hunks = find_hunks(old_lines, _split_body(new, body_at))
    counts = Counter(map(_remove_invisible, old.split("\n")))
    is_landmark = [bool(line) and counts[line] == 1 for line in map(_remove_invisible, old_lines)]
    lines = []
    for quotation in _choose_quotations(hunks, is_landmark):
        lines += _write_edit(_make_edit(quotation, old_lines))
    return lines


def apply_changes(text: str, amendments: Iterable[list[str]]) -> str:
    """Return the statement `text` with the edits of each amendment made in it.

    Args:
        amendments: The lines of each. The caller has checked that the first is one of `HEADINGS`.

    Raises:
        Unfit: An edit is malformed, its quotation does not match exactly one place in the body, or
            two edits of one amendment quote the same line.
    """
    linked_lines = _LinkedLines(text.split("\n"))
    for lines in amendments:
        # Find every place before changing any, since all edits speak of the same earlier text.
        edits = list(_read_edits(lines))
        places = [linked_lines.find(edit.old) for edit in edits]
        quoted_ids = [line_id for place in places for line_id in place]
        if len(quoted_ids) != len(set(quoted_ids)):
            raise Unfit
        for place, edit in zip(places, edits, strict=True):
            linked_lines.replace(place, edit.new)
    return "\n".join(linked_lines)


def _remove_invisible(line: str) -> str:
    """Return a line without its white space and its characters of zero width."""
    if not line.isascii():
        line = _ZERO_WIDTH.sub("", line)
    return "".join(line.split())


def _split_body(statement: str, body_at: int) -> list[str]:
    """Return the lines from the offset `body_at` up to the end marker."""
    return statement[body_at:].split("\n")[:-1]


def _choose_quotations(hunks: Iterable[Hunk], is_landmark: Sequence[bool]) -> list[_Quotation]:
    """Widen each hunk to a landmark, and merge the ranges that then overlap."""
    quotations: list[_Quotation] = []
    for hunk in hunks:
        start, end = _widen_to_landmark(hunk, is_landmark)
        hunks_within = [hunk]
        while quotations and start < quotations[-1].end:
            earlier = quotations.pop()
            start = min(start, earlier.start)
            end = max(end, earlier.end)
            earlier.hunks.extend(hunks_within)  # in place, or a long run of merges is quadratic
            hunks_within = earlier.hunks
        quotations.append(_Quotation(start, end, hunks_within))
    return quotations


def _widen_to_landmark(hunk: Hunk, is_landmark: Sequence[bool]) -> tuple[int, int]:
    """Return the smallest range of old lines that holds the hunk and a landmark."""
    adds_at_the_end = hunk.start == len(is_landmark)
    if adds_at_the_end or any(is_landmark[hunk.start : hunk.end]):
        return hunk.start, hunk.end
    for distance in range(1, _MOST_LINES_TO_LANDMARK + 1):
        start = hunk.start - distance
        if start >= 0 and is_landmark[start]:
            return start, hunk.end
        end = hunk.end + distance
        if end <= len(is_landmark) and is_landmark[end - 1]:
            return hunk.start, end
    raise Unfit


def _make_edit(quotation: _Quotation, old_lines: list[str]) -> _Edit:
    """Return the quoted lines, and what they become once the quotation's hunks are applied."""
    new_lines = []
    position = quotation.start
    for hunk in quotation.hunks:
        new_lines += old_lines[position : hunk.start]
        new_lines += hunk.lines
        position = hunk.end
    new_lines += old_lines[position : quotation.end]
    return _Edit(old_lines[quotation.start : quotation.end], new_lines)


def _write_edit(edit: _Edit) -> list[str]:
    """Word an edit in the way that repeats the fewest lines."""
    old, new = edit
    if not old:
        return _quote(_APPEND, new)
    if not new:
        return _quote(_REMOVE, old)
    if new[: len(old)] == old:
        return _quote(_AFTER, old) + _quote(_ADD, new[len(old) :])
    if new[-len(old) :] == old:
        return _quote(_BEFORE, old) + _quote(_ADD, new[: -len(old)])
    return _quote(_REPLACE, old) + _quote(_WITH, new)


def _quote(heading: str, lines: list[str]) -> list[str]:
    return [heading, *(f"> {line}" if line else ">" for line in lines)]


def _read_edits(lines: list[str]) -> Iterator[_Edit]:
    """Yield the edits that `_write_edit` worded as `lines`."""
    parts = iter(_split_at_headings(lines))
    for heading, quoted in parts:
        if heading == _APPEND:
            yield _Edit([], quoted)
            continue
        if heading == _REMOVE:
            yield _Edit(quoted, [])
            continue
        second_heading, added = next(parts, ("", []))
        if heading == _REPLACE and second_heading == _WITH:
            yield _Edit(quoted, added)
        elif heading == _AFTER and second_heading == _ADD:
            yield _Edit(quoted, quoted + added)
        elif heading == _BEFORE and second_heading == _ADD:
            yield _Edit(quoted, added + quoted)
        else:
            raise Unfit


def _split_at_headings(lines: list[str]) -> list[tuple[str, list[str]]]:
    """Return each heading with the lines that it quotes, of which there must be at least one."""
    parts: list[tuple[str, list[str]]] = []
    quoted: list[str] = []
    for line in lines:
        if line == ">" or line.startswith("> "):
            quoted.append(line[2:])
        else:
            quoted = []
            parts.append((line, quoted))
    if not all(quoted for _, quoted in parts):
        raise Unfit
    return parts


class _LinkedLines:
    """A statement's lines as a doubly linked list, with an index from a line's text to its ids.

    An edit then costs its own size and not the statement's. Each line keeps one id for good: the
    first lines are numbered in order, and a line that is added gets the next free number.
    """

    _START_MARKER_ID = 0

    def __init__(self, lines: list[str]) -> None:
        self._end_marker_id = len(lines) - 1
        # These three lists are indexed by id.
        self._texts = lines
        self._next = list(range(1, len(lines) + 1))
        self._previous = list(range(-1, len(lines) - 1))
        self._ids_by_text: defaultdict[str, set[int]] = defaultdict(set)
        for line_id, text in enumerate(lines):
            self._ids_by_text[text].add(line_id)

    def __iter__(self) -> Iterator[str]:
        line_id = self._START_MARKER_ID
        while line_id != self._end_marker_id:
            yield self._texts[line_id]
            line_id = self._next[line_id]
        yield self._texts[line_id]

    def find(self, quoted: list[str]) -> list[int]:
        """Return the ids of the lines at the one place that reads `quoted`, or raise `Unfit`."""
        if not quoted:
            return []
        line_id = self._find_first_line(quoted)
        place = []
        for text in quoted:
            is_marker = line_id in (self._START_MARKER_ID, self._end_marker_id)
            if is_marker or self._texts[line_id] != text:
                raise Unfit
            place.append(line_id)
            line_id = self._next[line_id]
        return place

    def replace(self, place: list[int], texts: list[str]) -> None:
        """Put new lines in place of the lines with those ids, or with no ids, at the body's end."""
        if place:
            before = self._previous[place[0]]
            after = self._next[place[-1]]
        else:
            before = self._previous[self._end_marker_id]
            after = self._end_marker_id
        for line_id in place:
            self._ids_by_text[self._texts[line_id]].remove(line_id)
        for text in texts:
            line_id = len(self._texts)
            self._texts.append(text)
            self._previous.append(before)
            self._next.append(after)
            self._ids_by_text[text].add(line_id)
            self._next[before] = line_id
            before = line_id
        self._next[before] = after
        self._previous[after] = before

    def _find_first_line(self, quoted: list[str]) -> int:
        """Return the id at which `quoted` must start, by going back from a line that is unique."""
        for lines_before, text in enumerate(quoted):
            if len(self._ids_by_text[text]) != 1:
                continue
            [line_id] = self._ids_by_text[text]
            for _ in range(lines_before):
                if line_id == self._START_MARKER_ID:
                    raise Unfit
                line_id = self._previous[line_id]
            return line_id
        raise Unfit
