"""The request that a kept history stands for. It is a pure function of that history."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from turncontext.wire.delivery import Delivery
from turncontext.wire.inlining import inlined
from turncontext.wire.message import Message
from turncontext.wire.pairing import Exchange
from turncontext.wire.placing import ahead, behind, with_system_turn_last
from turncontext.wire.repair import repaired

Kept = Literal["before", "after"]


def request_for(delivery: Delivery, messages: Sequence[Message], kept: Kept) -> list[Any]:
    """`kept` is where the history itself has a turn's updates, next to the user's message."""
    last = [message.raw for message in _since_the_reply(messages) if message.must_be_last][-1:]
    # Such an item has had its effect once the model has answered it.
    exchanges = repaired(delivery.format, [m for m in messages if not m.must_be_last])
    request: list[Any] = []
    for exchange in exchanges:
        for reply in exchange.replies:
            request.append(reply.raw)
        request += _placed(delivery, exchange, exchange is exchanges[0], kept)
    return request + last


def merged_messages(
    delivery: Delivery, messages: Sequence[Message], kept: Kept
) -> Iterator[tuple[Any, list[Message]]]:
    """Each message that placing makes anew, with those that went into it."""
    exchanges = repaired(delivery.format, messages)
    for exchange in exchanges:
        placed = _placed(delivery, exchange, exchange is exchanges[0], kept)
        run = exchange.answers + exchange.inputs
        as_they_were = set(map(id, placed)) & {id(message.raw) for message in run}
        made = [raw for raw in placed if id(raw) not in as_they_were]
        sources = [message for message in run if id(message.raw) not in as_they_were]
        for raw in made[:-1]:  # an earlier one stands for one message, and the last for the rest
            yield raw, sources[:1]
            sources = sources[1:]
        if made:
            yield made[-1], sources


def _placed(delivery: Delivery, exchange: Exchange, is_first: bool, kept: Kept) -> list[Any]:
    """All that follows the exchange's reply."""
    format, placement = delivery.format, delivery.placement
    run = exchange.answers + exchange.inputs
    if placement == "inline":
        return inlined(delivery, run, opens_history=is_first, only_the_last=kept == "before")
    if len(exchange.inputs) > 1 and placement != kept:
        run = ahead(format, run) if placement == "before" else behind(format, run)
    if format.system_turn_is_last and delivery.role == "system":
        run = with_system_turn_last(format, run)
    return [message.raw for message in run]


def _since_the_reply(messages: Sequence[Message]) -> Sequence[Message]:
    start = len(messages)
    while start and messages[start - 1].speaker != "model":
        start -= 1
    return messages[start:]
