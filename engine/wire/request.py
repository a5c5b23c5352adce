"""The request that a kept history stands for. It is a pure function of that history."""

from collections.abc import Sequence
from typing import Any, Literal

from turncontext.wire.delivery import Delivery
from turncontext.wire.inlining import inlined
from turncontext.wire.message import Message
from turncontext.wire.placing import ahead, behind, with_system_turn_last
from turncontext.wire.repair import repaired


def request_for(
    delivery: Delivery, messages: Sequence[Message], kept: Literal["before", "after"]
) -> list[Any]:
    """`kept` is where the history itself has a turn's updates, next to the user's message."""
    format, placement = delivery.format, delivery.placement
    last = [message.raw for message in _since_the_reply(messages) if message.must_be_last][-1:]
    # Such an item has had its effect once the model has answered it.
    exchanges = repaired(format, [message for message in messages if not message.must_be_last])
    request: list[Any] = []
    for exchange in exchanges:
        for reply in exchange.replies:
            request.append(reply.raw)
        run = exchange.answers + exchange.inputs
        if placement == "inline":
            opens = exchange is exchanges[0]
            request += inlined(delivery, run, opens_history=opens, only_the_last=kept == "before")
            continue
        if len(exchange.inputs) > 1 and placement != kept:
            run = ahead(format, run) if placement == "before" else behind(format, run)
        if format.system_turn_is_last and delivery.role == "system":
            run = with_system_turn_last(format, run)
        for message in run:
            request.append(message.raw)
    return request + last


def _since_the_reply(messages: Sequence[Message]) -> Sequence[Message]:
    start = len(messages)
    while start and messages[start - 1].speaker != "model":
        start -= 1
    return messages[start:]
