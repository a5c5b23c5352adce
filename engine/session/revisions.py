"""Logs a changed statement as its difference from the last, so a log grows only by the change.

The record then holds two things for the section:

- A *stand-in*: the statement with no value, whose text says that the content is not available.
- A *revision*: the edits that turn the last statement's text and value into the new ones.

A reader applies the revision and checks the result against a checksum. If damage took the
statement that the revision was made for, the reader keeps the stand-in, which is never false.

    last text   "tea = 1"
    new text    "tea = 3"
    edit        (6, 7, "3")
"""

import re
import zlib
from bisect import bisect
from itertools import accumulate

import msgspec
from msgspec.structs import replace
from pyrsistent import thaw

from turncontext.fragments.markers import defuse
from turncontext.fragments.wording import Wording
from turncontext.rules.amendments.line_diff import find_hunks
from turncontext.rules.statements import Statement

# A start and an end in the old text, in code points, and the text that replaces that span.
Edit = tuple[int, int, str]

_LINE = re.compile(r"[^\n]*+\n?")
# Compact JSON has no newlines. It is cut after each entry, and at each escape in a string.
_PIECE_OF_JSON = re.compile(r"[^,\\]*+[,\\]?")


class Revision(msgspec.Struct, frozen=True):
    """The edits from one statement to the next. Session logs store it."""

    text: list[Edit]
    value: list[Edit]  # to the value as compact JSON with sorted keys
    crc: int  # of the new text and value, joined


def build_revision(
    old: Statement | None, new: Statement, wording: Wording
) -> tuple[Statement, Revision | None]:
    """Return what to log for `new`: a stand-in and its revision, or `new` itself and None.

    Only a statement that can be amended is revised, and only where that is shorter.
    """
    if old is None or new.form is None:
        return new, None
    value = _encode(new.value)
    revision = Revision(
        text=_find_edits(old.text, new.text, _LINE),
        value=_find_edits(_encode(old.value), value, _PIECE_OF_JSON),
        crc=_compute_checksum(new.text, value),
    )
    notice = defuse(wording.render("unavailable", {}))
    if len(_encode(revision)) + len(notice) >= len(new.text) + len(value):
        return new, None
    stand_in = replace(new, text=new.head + notice + new.tail, value=None)
    return stand_in, revision


def apply_revision(old: Statement | None, stand_in: Statement, revision: Revision) -> Statement:
    """Return the whole statement, or the stand-in if the revision was not made for `old`."""
    if old is not None:
        text = _apply_edits(old.text, revision.text)
        value = _apply_edits(_encode(old.value), revision.value)
        if _compute_checksum(text, value) == revision.crc:
            return replace(stand_in, text=text, value=msgspec.json.decode(value))
    return replace(stand_in, form=None)  # with no form, it is sent whole and not as an amendment


def _find_edits(old: str, new: str, piece: re.Pattern[str]) -> list[Edit]:
    """Skip the start and the end that both texts share, and compare the rest piece by piece."""
    shared_start = _measure_shared_start(old, new)
    shared_end = _measure_shared_start(old[shared_start:][::-1], new[shared_start:][::-1])
    old_pieces = piece.findall(old, shared_start, len(old) - shared_end)
    new_pieces = piece.findall(new, shared_start, len(new) - shared_end)
    offsets = list(accumulate(map(len, old_pieces), initial=shared_start))
    return [
        (offsets[hunk.start], offsets[hunk.end], "".join(hunk.lines))
        for hunk in find_hunks(old_pieces, new_pieces)
    ]


def _measure_shared_start(first: str, second: str) -> int:
    """Bisect with `startswith`, which is far quicker than a Python loop over the characters."""
    lengths = range(1, len(second) + 1)
    return bisect(lengths, False, key=lambda length: not first.startswith(second[:length]))


def _apply_edits(old: str, edits: list[Edit]) -> str:
    parts = []
    position = 0
    for start, end, replacement in edits:
        parts += [old[position:start], replacement]
        position = end
    return "".join([*parts, old[position:]])


def _encode(value: object) -> str:
    return msgspec.json.encode(value, enc_hook=thaw, order="sorted").decode()


def _compute_checksum(text: str, value: str) -> int:
    return zlib.crc32((text + value).encode())
