"""Sends signed thinking only behind the prefix that it was made after.

Claude signs its thinking together with all that came before it, and newer models refuse a request
in which any of that differs. So where the library itself changes an earlier part of a request, the
replies from there on are *unbound*. They go without their signed thinking from then on. A later
reply was made after the changed prefix, and keeps its own.

Whatever changes a prefix sets `Message.is_unbound`, and `drop_unbound_thinking` does the rest. The
kept history still has the thinking. If the place of the change is not known, `find_unbound` gets it
from the requests before and after.

A *tool round* is a series of replies with calls, and their results. It is *open* until a reply
makes no call. A provider may need the thinking of the open round, so a body that asks the provider
to drop unbound thinking keeps that round's. For example, a compaction has this effect:

    before    "Hi.", [thinking, text], "Run it.", [thinking, call]
    after     "Hi.", "Run it.", summary, [call]
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

from turncontext.wire.format import Format
from turncontext.wire.mending import drop_parts
from turncontext.wire.message import Message


def drop_unbound_thinking(
    format: Format, history: Sequence[Message], *, spares_open_round: bool = False
) -> Sequence[Message]:
    """Return `history` without the signed thinking of its unbound replies."""
    end = find_open_round(history) if spares_open_round else len(history)
    removals = [
        (message, part)
        for message in history[:end]
        if message.is_unbound
        for part in format.find_signed_thinking(message.raw)
    ]
    if not removals:
        return history
    return drop_parts(format, history, removals)


def has_unbound_open_round(format: Format, history: Sequence[Message]) -> bool:
    """Return whether a tool round is open, and has thinking that is unbound."""
    open_round = history[find_open_round(history) :]
    return any(one.is_unbound and format.find_signed_thinking(one.raw) for one in open_round)


def find_open_round(history: Sequence[Message]) -> int:
    """Return the position of the first of the replies with calls that end `history`.

    It is the length of `history` if the last reply waits for no result.
    """
    start = len(history)
    for position in reversed(range(len(history))):
        message = history[position]
        if message.speaker == "model":
            answered = {result.id for result in message.results}
            if all(call.id in answered for call in message.calls):
                break
            start = position
    return start


def find_unbound(
    format: Format, history: Sequence[Message], request: Sequence[Any], earlier: Sequence[Any]
) -> list[Message]:
    """Return the replies of `history` that have become unbound, and are not marked so yet.

    Args:
        request: What `build_request` makes of `history`.
        earlier: A request from before the change, in which all thinking had its prefix.
    """
    still_bound: deque[Any] = deque()
    for new, old in zip(request, earlier, strict=False):
        if new != old:
            break
        still_bound += format.find_signed_thinking(new)
    # A mend may have left some thinking out of both requests, so counting the parts would not do.
    unbound = []
    for message in history:
        if message.is_unbound:
            continue
        thinking = format.find_signed_thinking(format.from_json(message.raw))
        if thinking and not still_bound:
            unbound.append(message)
        for part in thinking:
            if still_bound and part == still_bound[0]:
                still_bound.popleft()
    return unbound
