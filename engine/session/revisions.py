"""Logs a statement as its difference from the one before, so that a log grows by the change."""

import re
import zlib
from bisect import bisect
from itertools import accumulate

import msgspec
from msgspec.structs import replace
from pyrsistent import thaw

from turncontext.rules.amendments.line_diff import find_hunks
from turncontext.rules.statements import Statement

# The code points of the old text from a start up to an end, and what takes their place.
Splice = tuple[int, int, str]

_NOT_AVAILABLE = "This section's content is not available. Earlier statements may be out of date."
_LINE = re.compile(r"[^\n]*+\n?")
_PIECE_OF_JSON = re.compile(r"[^,\\]*+[,\\]?")  # an entry, or a line of a string


class Revision(msgspec.Struct, frozen=True):
    """Turns the last statement's text, and the JSON of its value, into the next one's."""

    text: list[Splice]
    value: list[Splice]
    crc: int  # of the result, since damage may have taken the statement that it was made for


def as_logged(old: Statement | None, new: Statement) -> tuple[Statement, Revision | None]:
    """`new` itself, or if that is longer, a stand-in for it and the revision that completes it.

    The stand-in is true whatever the value. A release that knows nothing of revisions uses it as it
    is, and so does this one if the revision does not fit.
    """
    if old is None or new.form is None:
        return new, None
    value = _json(new.value)
    revision = Revision(
        _splices(old.text, new.text, _LINE),
        _splices(_json(old.value), value, _PIECE_OF_JSON),
        _checksum(new.text, value),
    )
    if len(_json(revision)) + len(_NOT_AVAILABLE) >= len(new.text) + len(value):
        return new, None
    return replace(new, text=new.head + _NOT_AVAILABLE + new.tail, value=None), revision


def completed(old: Statement | None, stand_in: Statement, revision: Revision) -> Statement:
    if old is not None:
        text, value = _spliced(old.text, revision.text), _spliced(_json(old.value), revision.value)
        if _checksum(text, value) == revision.crc:
            return replace(stand_in, text=text, value=msgspec.json.decode(value))
    return replace(stand_in, form=None)


def _splices(old: str, new: str, piece: re.Pattern[str]) -> list[Splice]:
    start = _shared_length(old, new)
    end = _shared_length(old[start:][::-1], new[start:][::-1])
    before, after = (piece.findall(text, start, len(text) - end) for text in (old, new))
    offsets = list(accumulate(map(len, before), initial=start))
    return [
        (offsets[hunk.start], offsets[hunk.end], "".join(hunk.lines))
        for hunk in find_hunks(before, after)
    ]


def _shared_length(first: str, second: str) -> int:
    """How far they start alike. Bisecting compares at the speed of C."""
    lengths = range(1, len(second) + 1)
    return bisect(lengths, False, key=lambda length: not first.startswith(second[:length]))


def _spliced(old: str, splices: list[Splice]) -> str:
    parts, position = [], 0
    for start, end, added in splices:
        parts += [old[position:start], added]
        position = end
    return "".join([*parts, old[position:]])


def _json(value: object) -> str:
    return msgspec.json.encode(value, enc_hook=thaw, order="sorted").decode()


def _checksum(text: str, value: str) -> int:
    return zlib.crc32((text + value).encode())
