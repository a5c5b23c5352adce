"""Mends a history that a crash, a stream or a trimmer left in a state that providers refuse.

After `mend`:

1. No reply is empty, and none ends in reasoning.
2. Every result has its call. Strays are dropped.
3. Every call that was due has a result, right after its reply. A missing one says "aborted".
4. A server's own call that text has interrupted is dropped, since it has no aborted form.
5. Where results are parts of a user turn, one turn opens with all of a reply's results.
6. Where calls must follow the user, they are in one turn, and that turn is not the first.

A mend changes only the outgoing copy. It is the same in every later request, so the prefix holds
(P3). For example, `[call a, user "Stop"]` is always sent as `[call a, result a, user "Stop"]`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from turncontext.templates.mends import START_LEFT_OUT
from turncontext.wire.format import Format
from turncontext.wire.message import UNSEEN, Call, Message
from turncontext.wire.pairing import Exchange, OpenCalls, pair_calls

# A message, and one of its parts that has to go. The part may be the whole message.
Removal = tuple[Message, Any]


def mend(format: Format, messages: Sequence[Message]) -> list[Exchange]:
    """Return a history as exchanges that keep the module's rules."""
    messages = _drop_unfinished(format, messages)
    pairing = pair_calls(format, messages)
    removals = [(message, result.part) for message, result in pairing.strays]
    removals += _find_interrupted_server_calls(pairing.exchanges)
    if removals:
        # Dropping a part may leave a reply empty, or ending in reasoning.
        return mend(format, drop_parts(format, messages, removals))
    exchanges: list[Exchange] = []
    for exchange in pairing.exchanges:
        if exchange.unanswered or (format.results_are_parts and _is_scattered(format, exchange)):
            exchanges += _complete(format, exchange)
        else:
            exchanges.append(exchange)
    if format.calls_follow_the_user:
        return _put_calls_after_the_user(format, exchanges)
    return exchanges


def abort_abandoned_calls(format: Format, messages: Sequence[Message]) -> list[Message]:
    """Return a history to keep, with rules 3 and 4 applied to the calls that it went on without.

    The calls at its end stay open, since their results may yet come.
    """
    pairing = pair_calls(format, messages)
    removals = _find_interrupted_server_calls(pairing.exchanges)
    if removals:
        return abort_abandoned_calls(format, drop_parts(format, messages, removals))
    waiting = set(map(id, pairing.waiting))
    settled: list[Exchange] = []
    for exchange in pairing.exchanges:
        exchange.unanswered = tuple(call for call in exchange.unanswered if id(call) not in waiting)
        if exchange.unanswered:
            settled += _complete(format, exchange)
        else:
            settled.append(exchange)
    return _flatten(settled)


def drop_open_calls(format: Format, messages: Sequence[Message]) -> list[Message]:
    """Return the history, mended, as if the model had never made the calls that are still open."""
    open_calls = pair_calls(format, messages).open
    open_parts = {id(call.part) for call in open_calls if call.kind != UNSEEN}
    removals = [
        (message, call.part)
        for message in messages
        for call in message.calls
        if id(call.part) in open_parts
    ]
    return _flatten(mend(format, drop_parts(format, messages, removals)))


def abort_calls(format: Format, calls: Iterable[Call]) -> list[Message]:
    """Return an aborted result for each of `calls` that the harness has to answer at once."""
    due = (call for call in calls if call.answered == "now")
    return [format.read(format.build_aborted_result(call)) for call in due]


def drop_parts(
    format: Format, messages: Iterable[Message], removals: Iterable[Removal]
) -> list[Message]:
    """Return `messages` without those parts, and without any message that has nothing else."""
    unwanted: dict[int, list[Any]] = {}
    for message, part in removals:
        unwanted.setdefault(id(message), []).append(part)
    kept = []
    for message in messages:
        if id(message) not in unwanted:
            kept.append(message)
            continue
        rest = format.drop_parts(message.raw, unwanted[id(message)])
        if rest is not None:
            kept.append(reread(format, message, rest))
    return kept


def split_results(format: Format, message: Message) -> list[Message]:
    """Return a message that holds both results and the user's words as two, the results first."""
    if message.speaker != "user" or not message.results:
        return [message]
    parts = [result.part for result in message.results]
    words = drop_parts(format, [message], [(message, part) for part in parts])
    return [format.read(format.build_message("user", parts)), *words]


def reread(format: Format, message: Message, raw: Any) -> Message:
    """Read `raw`, an edited copy of `message`, and keep what is known of where that came from."""
    edited = format.read(raw)
    return replace(edited, by_user=message.by_user, entry=message.entry, side=message.side)


def _flatten(exchanges: Iterable[Exchange]) -> list[Message]:
    return [message for exchange in exchanges for message in exchange.messages()]


def _drop_unfinished(format: Format, messages: Sequence[Message]) -> Sequence[Message]:
    """Rule 1. It walks backwards, to know whether more of the same reply follows each message."""
    removals: list[Removal] = []
    reply_goes_on = False
    for message in reversed(messages):
        if message.unfinished and not reply_goes_on:
            removals += [(message, part) for part in message.unfinished]
            reply_goes_on = format.drop_parts(message.raw, message.unfinished) is not None
        else:
            reply_goes_on = message.speaker == "model" and not message.compacts
    if not removals:
        return messages
    return drop_parts(format, messages, removals)


def _find_interrupted_server_calls(exchanges: Iterable[Exchange]) -> list[Removal]:
    """Rule 4."""
    removals: list[Removal] = []
    for exchange in exchanges:
        if not exchange.unanswered:
            continue
        if not any(message.texts for message in (*exchange.answers, *exchange.inputs)):
            continue
        paused = {id(call) for call in exchange.unanswered if call.answered == "paused"}
        for reply in exchange.replies:
            removals += [(reply, call.part) for call in reply.calls if id(call) in paused]
    return removals


def _complete(format: Format, exchange: Exchange) -> Iterator[Exchange]:
    """Rules 3 and 5. It may cut the exchange in several.

    After a crash, a history can have a call and then the model's next reply, with nothing between.
    The request for that reply had an aborted result there, so the result must stay there (P3).
    """
    lost = {id(call) for call in exchange.unanswered if call.answered == "now"}
    replies: list[Message] = []
    to_abort: list[Call] = []
    none_was_answered = True
    for reply in exchange.replies:
        # Where a reply is a series of items, another call is still part of the same reply.
        opens_a_new_reply = format.whole_turns or not reply.calls
        if to_abort and none_was_answered and opens_a_new_reply:
            yield _gather_results(format, Exchange(replies, abort_calls(format, to_abort), []))
            replies = []
            to_abort = []
        replies.append(reply)
        for call in reply.calls:
            if id(call) in lost:
                to_abort.append(call)
            elif call.answered == "now":
                none_was_answered = False
    answers = [*exchange.answers, *abort_calls(format, to_abort)]
    yield _gather_results(format, Exchange(replies, answers, exchange.inputs))


def _is_scattered(format: Format, exchange: Exchange) -> bool:
    """Whether the exchange breaks rule 5."""
    if len(exchange.answers) != 1:
        return bool(exchange.answers)
    (message,) = exchange.answers
    if message.speaker == "tool":
        return False
    parts = format.get_parts(message.raw)
    return any(result.part is not parts[at] for at, result in enumerate(message.results))


def _gather_results(format: Format, exchange: Exchange) -> Exchange:
    """Rule 5. The results go in the order of their calls, since they may have no ids."""
    if not format.results_are_parts or not exchange.answers:
        return exchange
    calls = OpenCalls()
    for reply in exchange.replies:
        calls.take(reply)
    numbered_parts = []
    words = []
    for message in exchange.answers:
        for result in message.results:
            answered = calls.answer(result)
            number = answered[0] if answered else calls.made  # An older call's result goes last.
            numbered_parts.append((number, result.part))
        words += split_results(format, message)[1:]
    numbered_parts.sort(key=lambda numbered: numbered[0])
    together = format.build_message("user", [part for _, part in numbered_parts])
    return Exchange(exchange.replies, [format.read(together)], [*words, *exchange.inputs])


def _put_calls_after_the_user(format: Format, exchanges: list[Exchange]) -> list[Exchange]:
    """Rule 6. A stream leaves a reply in pieces, and a trimmer may leave a reply first."""
    for exchange in exchanges:
        replies = exchange.replies
        if len(replies) > 1 and any(reply.calls for reply in replies[1:]):
            parts = [part for reply in replies for part in format.get_parts(reply.raw)]
            exchange.replies = [format.read(format.build_message(format.model_role, parts))]
    opening_replies = exchanges[0].replies
    if opening_replies and opening_replies[0].calls:
        opening = format.read(format.build_input([START_LEFT_OUT]))
        return [Exchange([], [], [opening]), *exchanges]
    return exchanges
