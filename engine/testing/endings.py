"""Holds a request to the durable contexts, such as a goal, that have ended."""

from collections.abc import Iterator
from itertools import pairwise

from turncontext.fragments.blocks import find_whole_blocks
from turncontext.fragments.internal import Ending, InternalContext
from turncontext.testing.errors import BrokenPromise
from turncontext.testing.obligations import Obligations
from turncontext.testing.sent import SentRequest


def ending_faults(sent: SentRequest, owed: Obligations, start: int) -> Iterator[BrokenPromise]:
    """The items from `start` on are new."""
    for source in sorted(owed.sources.ended):
        said = list(_said_of(source, sent))
        if said and not said[-1][1]:
            at = said[-1][0]
            problem = (
                f"{source} no longer applies, but item {at} says it does, with no ending after"
            )
            yield BrokenPromise("P1", problem, None, at)
        if not said and source in owed.sources.untold:
            yield BrokenPromise("P1", f"{source} has ended, and the model was never told")
        for (first, ended), (at, ends) in pairwise(said):
            may_be_unrecognised = owed.rewritten and first < start
            if ended and ends and at >= start and not may_be_unrecognised:
                problem = f"{source} is ended twice, at the items {first} and {at}"
                yield BrokenPromise("P2", problem, None, at)


def _said_of(source: str, sent: SentRequest) -> Iterator[tuple[int, bool]]:
    """Each place where the model can read of the source, and whether that is an ending."""
    opening, ending = (kind(source, "").frame()[0] for kind in (InternalContext, Ending))
    start = max((at for at, message in enumerate(sent.messages) if message.compacts), default=0)
    for at, message in enumerate(sent.messages[start:], start):
        for text in sent.stating_texts(message):
            for block in find_whole_blocks(text):
                if block.text.startswith(opening):
                    yield at, block.text.startswith(ending)
