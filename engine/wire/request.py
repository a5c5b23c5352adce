"""The one function that makes a request of a kept history, for lists, sessions and adapters.

    history --> expire --> unbind thinking --> mend --> add tool changes --> place updates
            --> limit marks --> request

The request is a pure function of the history and its shape, and is never kept. Each stage treats a
run by what it holds and what came before. So once the model has answered a run, later requests
repeat it byte for byte (P3), until a `Temporary` in it expires.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from turncontext.wire.binding import drop_unbound_thinking
from turncontext.wire.cache_marks import limit_cache_marks
from turncontext.wire.expiry import drop_expired
from turncontext.wire.inlining import inline_updates
from turncontext.wire.mending import mend
from turncontext.wire.message import Exchange, Message
from turncontext.wire.placing import (
    join_user_turns,
    move_after_input,
    move_before_input,
    move_system_turn_last,
    move_to_labelled_sides,
)
from turncontext.wire.shape import Shape
from turncontext.wire.tool_changes import (
    NOTHING_TOLD,
    Told,
    add_tool_changes,
    read_told,
    unbind_replies,
)

# Where a history has each turn's updates:
#   before    before the user's message, as in a session
#   after     after the user's message, as in a list
#   labelled  after it, each with the `side` on which it was first sent, as in an adapter's history
Kept = Literal["before", "after", "labelled"]


def build_request(
    shape: Shape,
    history: Sequence[Message],
    kept: Kept,
    *,
    told: Told | None = None,
    spares_open_round: bool = False,
    limits_marks: bool = True,
) -> list[Any]:
    """Return the messages to send for `history`.

    A message that needs no change is the caller's own object. The others are new.

    Args:
        told: What `history` says of its tools, if the caller has read that already.
        spares_open_round: Keep the unbound thinking of an open tool round. See `binding.py`.
        limits_marks: False if the caller limits the cache marks, with those of the rest of a body.
    """
    told = told or read_told(history)
    history, closing_item = _split_closing_item(unbind_replies(history, told.rewritten_at))
    if kept == "labelled":
        history = move_to_labelled_sides(history)
    history = drop_expired(shape.format, history)
    sendable = drop_unbound_thinking(shape.format, history, spares_open_round=spares_open_round)
    exchanges = mend(shape, sendable)
    if told is not NOTHING_TOLD:
        add_tool_changes(shape, exchanges)
    request: list[Any] = []
    for exchange in exchanges:
        for reply in exchange.replies:
            request.append(reply.raw)
        request += _place(shape, exchange, kept, opens_history=exchange is exchanges[0])
    request += closing_item
    if limits_marks:
        limit_cache_marks(shape.format, request)
    return list(map(shape.format.from_json, request))


def find_merged_messages(
    shape: Shape, history: Sequence[Message], kept: Kept
) -> Iterator[tuple[Any, list[Message]]]:
    """Yield each message that placing makes anew, with the kept messages that went into it.

    A summariser may hand back part of its request. This leads from there to what was kept.
    """
    exchanges = mend(shape, drop_expired(shape.format, history))
    for exchange in exchanges:
        run = exchange.answers + exchange.inputs
        placed = _place(shape, exchange, kept, opens_history=exchange is exchanges[0])
        unchanged = {id(raw) for raw in placed} & {id(message.raw) for message in run}
        made = [raw for raw in placed if id(raw) not in unchanged]
        sources = [message for message in run if id(message.raw) not in unchanged]
        # Only the last new message of a run can be a merge. Each earlier one has one source.
        for raw in made[:-1]:
            yield raw, sources[:1]
            sources = sources[1:]
        if made:
            yield made[-1], sources


def _place(shape: Shape, exchange: Exchange, kept: Kept, *, opens_history: bool) -> list[Any]:
    """Return all that follows the exchange's reply, with the updates in their places."""
    format = shape.format
    run = exchange.answers + exchange.inputs
    if shape.placement == "inline":
        run = inline_updates(shape, run, opens_history=opens_history, is_placed=kept != "after")
    elif len(exchange.inputs) > 1:
        if kept == "after" and shape.placement == "before":
            run = move_before_input(format, run)
        elif kept == "before" and shape.placement == "after":
            run = move_after_input(format, run)
    if len(run) == 1 and run[0].speaker in ("user", "tool"):  # Most runs need nothing more.
        return [run[0].raw]
    if format.system_turn_is_last:
        run = move_system_turn_last(shape, run, opens_history=opens_history)
    if format.turns_alternate:
        run = join_user_turns(format, run)
    return [message.raw for message in run]


def _split_closing_item(history: Sequence[Message]) -> tuple[list[Message], list[Any]]:
    """Take out the items that must end a request, such as a trigger for a compaction.

    Such an item has had its effect once the model has answered. So only the newest is returned, and
    only if no reply follows it.
    """
    closing_item = []
    for message in reversed(history):
        if message.speaker == "model":
            break
        if message.must_be_last:
            closing_item.append(message.raw)
            break
    return [message for message in history if not message.must_be_last], closing_item
