"""Finds what a resume or a compaction has lost: the system prompt, or the compaction itself."""

import re
from collections.abc import Collection, Iterable, Sequence

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import find_whole_blocks, remove_blocks
from turncontext.testing.errors import BrokenPromise, format_detail
from turncontext.testing.requests import SentRequest, dump_json
from turncontext.wire.shape import is_update

_SUMMARY = re.compile(r"Summary \d+\.")
_NUMBERED_TEXT = re.compile(r"(?:Summary|Message|Reply|Result|Steering) \d+\.")


def find_summaries(texts: Iterable[str]) -> set[str]:
    """Return the kit's numbered summaries that occur in `texts`."""
    return {summary for text in texts for summary in _SUMMARY.findall(text)}


def find_system_prompt(request: SentRequest, statements: Collection[str]) -> tuple[str, ...]:
    """Return the harness's own instructions that open a request, without blocks or a summary.

    Args:
        statements: The texts that state a section in the harness's own words. They do not count.
    """
    texts = list(request.list_system_texts())
    for message in request.messages:
        if message.speaker in ("system", "developer"):
            texts += message.texts
        elif not is_update(request.shape.format, message):
            break
    own_texts = [text for text in texts if text.strip() not in statements]
    words = [remove_blocks(text, find_whole_blocks(text)) for text in own_texts]
    return tuple(text for text in words if text.strip() and not _SUMMARY.search(text))


def check_system_prompt(
    request: SentRequest, earlier: Sequence[str], statements: Collection[str]
) -> BrokenPromise | None:
    """Check that a request has the `earlier` system prompt, or another in its place."""
    if not earlier or find_system_prompt(request, statements):
        return None
    texts = [*request.list_system_texts()]
    for message in request.messages:
        texts += message.texts
    if any(earlier[0] in text for text in texts):
        return None
    lines = ["the system prompt is lost", format_detail("before", earlier[0])]
    return BrokenPromise("history", "\n".join(lines))


def check_saved_compaction(
    resumed: Sequence[Sequence[Item]], uninterrupted: Sequence[Sequence[Item]]
) -> BrokenPromise | None:
    """Check that a resume right after a compaction changes none of the texts that are sent.

    A harness may trim and use no summary, so only its own requests show what a compaction keeps.

    Args:
        resumed: The requests of a story.
        uninterrupted: Those of the same story without that resume.
    """
    for sent, expected in zip(resumed, uninterrupted, strict=False):
        sent_texts = _NUMBERED_TEXT.findall(dump_json(sent))
        expected_texts = _NUMBERED_TEXT.findall(dump_json(expected))
        for text in sent_texts:
            if text not in expected_texts:
                problem = f"the compaction was not saved: the resume brought {text!r} back"
                return BrokenPromise("history", problem)
        for text in expected_texts:
            if text not in sent_texts:
                problem = f"{text!r} is sent after the compaction, but the resume lost it"
                return BrokenPromise("history", problem)
    return None
