"""The request that a kept history stands for. It is a pure function of that history."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from turncontext.wire.inlining import inline_updates
from turncontext.wire.mending import mend
from turncontext.wire.message import Message
from turncontext.wire.pairing import Exchange
from turncontext.wire.placing import move_after_input, move_before_input, move_system_turn_last
from turncontext.wire.shape import Shape

Kept = Literal["before", "after"]


def build_request(shape: Shape, messages: Sequence[Message], kept: Kept) -> list[Any]:
    """`kept` is where the history itself has a turn's updates, next to the user's message."""
    last = [message.raw for message in _since_the_reply(messages) if message.must_be_last][-1:]
    # Such an item has had its effect once the model has answered it.
    exchanges = mend(shape.format, [m for m in messages if not m.must_be_last])
    request: list[Any] = []
    for exchange in exchanges:
        for reply in exchange.replies:
            request.append(reply.raw)
        request += _placed(shape, exchange, exchange is exchanges[0], kept)
    return request + last


def find_merged_messages(
    shape: Shape, messages: Sequence[Message], kept: Kept
) -> Iterator[tuple[Any, list[Message]]]:
    """Each message that placing makes anew, with those that went into it."""
    exchanges = mend(shape.format, messages)
    for exchange in exchanges:
        placed = _placed(shape, exchange, exchange is exchanges[0], kept)
        run = exchange.answers + exchange.inputs
        as_they_were = set(map(id, placed)) & {id(message.raw) for message in run}
        made = [raw for raw in placed if id(raw) not in as_they_were]
        sources = [message for message in run if id(message.raw) not in as_they_were]
        for raw in made[:-1]:  # an earlier one stands for one message, and the last for the rest
            yield raw, sources[:1]
            sources = sources[1:]
        if made:
            yield made[-1], sources


def _placed(shape: Shape, exchange: Exchange, is_first: bool, kept: Kept) -> list[Any]:
    """All that follows the exchange's reply."""
    format, placement = shape.format, shape.placement
    run = exchange.answers + exchange.inputs
    if placement == "inline":
        return inline_updates(shape, run, opens_history=is_first, only_the_last=kept == "before")
    if len(exchange.inputs) > 1 and placement != kept:
        run = (
            move_before_input(format, run)
            if placement == "before"
            else move_after_input(format, run)
        )
    if format.system_turn_is_last and shape.role == "system":
        run = move_system_turn_last(format, run)
    return [message.raw for message in run]


def _since_the_reply(messages: Sequence[Message]) -> Sequence[Message]:
    start = len(messages)
    while start and messages[start - 1].speaker != "model":
        start -= 1
    return messages[start:]
