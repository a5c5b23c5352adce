"""Makes a history valid that a crash or a trimmer left unpaired."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from turncontext.wire.format import Format
from turncontext.wire.message import UNSEEN, Call, Message
from turncontext.wire.pairing import Exchange, OpenCalls, pair_calls

# Each message, with one of its parts that has to go.
Removals = Iterable[tuple[Message, Any]]
_LEFT_OUT = "(Earlier messages are left out.)"


def mend(format: Format, messages: Sequence[Message]) -> list[Exchange]:
    """Each call that was due has its result, right after the reply, and each result its call."""
    messages = _without_unfinished(format, messages)
    pairing = pair_calls(format, messages)
    unwanted = [(message, result.part) for message, result in pairing.strays]
    for exchange in pairing.exchanges:
        if exchange.unanswered:
            unwanted += _interrupted_server_calls(exchange)
    if unwanted:
        return mend(format, drop_parts(format, messages, unwanted))
    exchanges: list[Exchange] = []
    for exchange in pairing.exchanges:
        if exchange.unanswered or (format.results_are_parts and _is_scattered(format, exchange)):
            exchanges += _completed(format, exchange)
        else:
            exchanges.append(exchange)
    return (
        _with_calls_after_the_user(format, exchanges) if format.calls_follow_the_user else exchanges
    )


def abort_abandoned_calls(format: Format, messages: Sequence[Message]) -> list[Message]:
    """Settles only the calls that a history went on without. Its last ones may yet be answered."""
    pairing = pair_calls(format, messages)
    if unwanted := [one for e in pairing.exchanges for one in _interrupted_server_calls(e)]:
        return abort_abandoned_calls(format, drop_parts(format, messages, unwanted))
    waiting, settled = set(map(id, pairing.waiting)), []
    for exchange in pairing.exchanges:
        exchange.unanswered = tuple(c for c in exchange.unanswered if id(c) not in waiting)
        for one in _completed(format, exchange) if exchange.unanswered else [exchange]:
            settled += one.messages()
    return settled


def drop_open_calls(format: Format, messages: Sequence[Message]) -> list[Message]:
    """The history as if the model had never made the calls that are still open."""
    is_open = {id(call.part) for call in pair_calls(format, messages).open if call.kind != UNSEEN}
    unwanted = [(m, call.part) for m in messages for call in m.calls if id(call.part) in is_open]
    exchanges = mend(format, drop_parts(format, messages, unwanted))
    return [message for exchange in exchanges for message in exchange.messages()]


def drop_parts(format: Format, messages: Iterable[Message], unwanted: Removals) -> list[Message]:
    """`messages` without those parts, and without any message that has nothing else."""
    parts: dict[int, list[Any]] = {}
    for message, part in unwanted:
        parts.setdefault(id(message), []).append(part)
    kept = []
    for message in messages:
        if id(message) not in parts:
            kept.append(message)
        elif (raw := format.drop_parts(message.raw, parts[id(message)])) is not None:
            kept.append(reread(format, message, raw))
    return kept


def split_results(format: Format, message: Message) -> list[Message]:
    """A message of results and the user's words as two, the results first."""
    if message.speaker != "user" or not message.results:
        return [message]
    parts = [result.part for result in message.results]
    words = drop_parts(format, [message], [(message, part) for part in parts])
    return [format.read(format.build_message("user", parts)), *words]


def reread(format: Format, message: Message, raw: Any) -> Message:
    return replace(
        format.read(raw), by_user=message.by_user, entry=message.entry, side=message.side
    )


def _interrupted_server_calls(exchange: Exchange) -> Removals:
    """A server's own call has no aborted form. Once text follows it, it can only be left out."""
    paused = {id(call) for call in exchange.unanswered if call.answered == "paused"}
    if not paused or not any(message.texts for message in (*exchange.answers, *exchange.inputs)):
        return []
    return [(m, call.part) for m in exchange.replies for call in m.calls if id(call) in paused]


def abort_calls(format: Format, calls: Iterable[Call]) -> list[Message]:
    return [
        format.read(format.build_aborted_result(call)) for call in calls if call.answered == "now"
    ]


def _without_unfinished(format: Format, messages: Sequence[Message]) -> Sequence[Message]:
    """Reasoning with nothing after it, and empty replies."""
    unwanted: list[tuple[Message, Any]] = []
    followed = False
    for message in reversed(messages):
        if message.unfinished and not followed:
            unwanted += [(message, part) for part in message.unfinished]
            followed = format.drop_parts(message.raw, message.unfinished) is not None
        else:
            followed = message.speaker == "model" and not message.compacts
    return drop_parts(format, messages, unwanted) if unwanted else messages


def _with_calls_after_the_user(format: Format, exchanges: list[Exchange]) -> list[Exchange]:
    """A stream leaves a reply in pieces, and a trimmer may leave it first."""
    for exchange in exchanges:
        if len(exchange.replies) > 1 and any(reply.calls for reply in exchange.replies[1:]):
            parts = [part for reply in exchange.replies for part in format.get_parts(reply.raw)]
            exchange.replies = [format.read(format.build_message(format.model_role, parts))]
    if exchanges[0].replies and exchanges[0].replies[0].calls:
        return [Exchange([], [], [format.read(format.build_input([_LEFT_OUT]))]), *exchanges]
    return exchanges


def _is_scattered(format: Format, exchange: Exchange) -> bool:
    """Whether the results have yet to be brought together at the start of one message."""
    if len(exchange.answers) != 1:
        return bool(exchange.answers)
    (only,) = exchange.answers
    if only.speaker == "tool":
        return False
    first_parts = format.get_parts(only.raw)[: len(only.results)]
    return any(part is not r.part for part, r in zip(first_parts, only.results, strict=True))


def _completed(format: Format, exchange: Exchange) -> Iterator[Exchange]:
    """Aborted results stand where the first request after the crash had them (P3)."""
    lost = {id(call) for call in exchange.unanswered if call.answered == "now"}
    replies: list[Message] = []
    due: list[Call] = []
    is_all_lost = True
    for reply in exchange.replies:
        if due and is_all_lost and (format.whole_turns or not reply.calls):
            yield _gathered(format, Exchange(replies, abort_calls(format, due), []))
            replies, due = [], []
        replies.append(reply)
        due += [call for call in reply.calls if id(call) in lost]
        is_all_lost &= all(id(call) in lost for call in reply.calls if call.answered == "now")
    answers = [*exchange.answers, *abort_calls(format, due)]
    yield _gathered(format, Exchange(replies, answers, exchange.inputs))


def _gathered(format: Format, exchange: Exchange) -> Exchange:
    """All results in one message, in the order of their calls, which may have no ids."""
    if not format.results_are_parts or not exchange.answers:
        return exchange
    calls = OpenCalls()
    for reply in exchange.replies:
        calls.take(reply)
    results = [result for message in exchange.answers for result in message.results]
    order = {id(result): (calls.answer(result) or (calls.made,))[0] for result in results}
    parts = [result.part for result in sorted(results, key=lambda result: order[id(result)])]
    words = [own for message in exchange.answers for own in split_results(format, message)[1:]]
    together = format.read(format.build_message("user", parts))
    return Exchange(exchange.replies, [together], [*words, *exchange.inputs])
