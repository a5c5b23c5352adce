"""Finds what a harness has lost: its system prompt, a compaction, or the place of its thinking."""

import re
from collections.abc import Collection, Iterable, Sequence

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import find_whole_blocks, remove_blocks
from turncontext.testing.errors import BrokenPromise, format_detail
from turncontext.testing.requests import SentRequest, dump_json
from turncontext.testing.turn import Thinking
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


def check_thinking_order(
    request: SentRequest, thinking: Thinking, holders: Iterable[int]
) -> BrokenPromise | None:
    """Check that thinking does not stand behind the reply that it led to.

    Args:
        holders: The index of each item that holds either of the two.
    """
    has_replied = False
    for index in sorted(holders):
        message = request.messages[index]
        parts = request.get_format(message).get_parts(message.raw) or [message.raw]
        for part in map(dump_json, parts):
            if has_replied and dump_json(thinking) in part:
                problem = f"the model's thinking is out of order: item {index} has it behind"
                return BrokenPromise("history", f"{problem} {thinking.leads_to!r}", None, index)
            has_replied = has_replied or dump_json(thinking.leads_to) in part
    return None


def check_saved_compaction(
    reloaded: Sequence[Sequence[Item]], uninterrupted: Sequence[Sequence[Item]]
) -> BrokenPromise | None:
    """Check that a resume or a fork right after a compaction changes none of the texts sent.

    A harness may trim and use no summary, so only its own requests show what a compaction keeps.

    Args:
        reloaded: The requests of a story.
        uninterrupted: Those of the same story without that resume or fork.
    """
    for sent, expected in zip(reloaded, uninterrupted, strict=False):
        sent_texts = _NUMBERED_TEXT.findall(dump_json(sent))
        expected_texts = _NUMBERED_TEXT.findall(dump_json(expected))
        for text in sent_texts:
            if text not in expected_texts:
                problem = f"the compaction was not saved: a resume or a fork brought {text!r} back"
                return BrokenPromise("history", problem)
        for text in expected_texts:
            if text not in sent_texts:
                problem = f"{text!r} is sent after the compaction, but a resume or a fork lost it"
                return BrokenPromise("history", problem)
    return None
