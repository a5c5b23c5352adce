r"""Marks a compaction's summary, so that it is known for one in any list of messages.

The marker opens the text and gives the length of the rest:

    <compaction_summary length="16"/>\nThey said hello.

So a summary's message ends with the summary's own words, and the summary can still be cut out of a
text that a store or an inline request has joined to the user's. The marker gives a text no
authority, and so it is not among those that `defuse` escapes.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from turncontext.fragments.markers import defuse
from turncontext.fragments.wording import BUILT_IN_WORDING, Wording

_MARKER_START = '<compaction_summary length="'
_MARKER = re.compile(rf'^{_MARKER_START}([0-9]{{1,10}})"/>\r?\n', re.MULTILINE)


class FoundSummary(NamedTuple):
    """A summary in a text.

    Attributes:
        text: The summary, without its marker and the built-in words that introduce it.
        start: The offset of its marker.
        end: The offset after its last character.
    """

    text: str
    start: int
    end: int


def render_summary(summary: str, wording: Wording) -> str:
    """Return the text that marks, introduces and holds `summary`."""
    body = defuse(wording.render("summary", {"summary": summary}))
    return f'{_MARKER_START}{len(body)}"/>\n{body}'


def find_summaries(text: str) -> Iterator[FoundSummary]:
    """Yield the summaries in `text`, in order."""
    if _MARKER_START not in text:
        return
    introduction = BUILT_IN_WORDING.render("summary", {"summary": ""})
    end = 0
    while marker := _MARKER.search(text, end):
        # A store may have changed the length a little, so a summary runs to the end of its line.
        end = text.find("\n", marker.end() + int(marker[1]))
        if end < 0:
            end = len(text)
        body = text[marker.end() : end]
        yield FoundSummary(body.removeprefix(introduction), marker.start(), end)


def split_around_summaries(text: str) -> list[str]:
    """Return the text before each summary, and then the text after the last."""
    pieces = []
    position = 0
    for summary in find_summaries(text):
        pieces.append(text[position : summary.start])
        position = summary.end
    return [*pieces, text[position:]]
