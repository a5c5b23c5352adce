"""Mends a history that a crash, a stream, a trimmer or another server left in a refused state.

`pairing.py` defines a due call, a stray, a twin and an exchange. After `mend`:

1. No reply is empty, and none ends in reasoning.
2. Every result has its call. Strays are dropped, and so are twins that got no result.
3. Every call that was due has a result, right after its reply. A missing one says "aborted".
4. A server's own call that is open when other input follows is dropped. It has no aborted form.
5. Where results are parts of a user turn, one turn opens with all of a reply's results.
6. No message holds what its format refuses, such as blank text or cut-off arguments.
7. A reply in pieces is one message, where its format needs that.
8. Every call has an id that its format takes, and its result has that id and the right type.

A format may add rules of its own, in `Format.mend_exchanges`.

A mend changes only the outgoing copy. It is the same in every later request, which keeps the cache.
For example, `[call a, user "Stop"]` is always sent as `[call a, result a, user "Stop"]`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from turncontext.templates.mends import NO_INPUT
from turncontext.wire.call_ids import mend_call_ids
from turncontext.wire.format import Format, log_mend
from turncontext.wire.items import get_fields, is_record
from turncontext.wire.message import UNSEEN, Call, Exchange, Message
from turncontext.wire.pairing import OpenCalls, Pairing, pair_calls
from turncontext.wire.shape import Shape

# A message, and one of its parts that has to go. The part may be the whole message.
Removal = tuple[Message, Any]


def mend(shape: Shape, messages: Sequence[Message]) -> list[Exchange]:
    """Return a history as exchanges that keep the module's rules."""
    format = shape.format
    cleaned, stand_ins = _clean(format, _join_streamed_calls(format, messages))
    exchanges = _pair_up(format, cleaned)
    if stand_ins:
        _drop_needless_stand_ins(exchanges, stand_ins)
    for exchange in exchanges:
        if len(exchange.replies) > 1:
            _join_replies(format, exchange, is_inline=shape.placement == "inline")
    mend_call_ids(format, exchanges)
    return format.mend_exchanges(exchanges)


def abort_abandoned_calls(format: Format, messages: Sequence[Message]) -> list[Message]:
    """Return a history to keep, with the calls settled that it went on without.

    The calls at its end stay open, since their results may yet come.
    """
    pairing = pair_calls(format, messages)
    # An aborted result between a call and its twin would make the twin a call of its own.
    unsettled = (exchange for exchange in pairing.exchanges[:-1] if exchange.unanswered)
    to_settle = {id(reply) for exchange in unsettled for reply in exchange.replies}
    removals = [twin for twin in _find_twins(pairing) if id(twin[0]) in to_settle]
    removals += _find_interrupted_server_calls(pairing.exchanges)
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
    """Return a history to keep, as if the model had never made the calls that are still open."""
    pairing = pair_calls(format, messages)
    open_parts = {id(call.part) for call in pairing.open if call.kind != UNSEEN}
    last = pairing.exchanges[-1]
    if pairing.waiting and len(last.replies) > 1:
        # A call that goes may have the signature for the pieces after it.
        _join_replies(format, last, is_inline=False)
        messages = _flatten(pairing.exchanges)
    removals = [
        (message, call.part)
        for message in messages
        for call in message.calls
        if id(call.part) in open_parts
    ]
    return _flatten(_pair_up(format, drop_parts(format, messages, removals)))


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
            kept.append(format.reread(message, rest))
    return kept


def split_results(format: Format, message: Message) -> list[Message]:
    """Return a message that holds both results and the user's words as two, the results first."""
    if message.speaker != "user" or not message.results:
        return [message]
    parts = [result.part for result in message.results]
    words = drop_parts(format, [message], [(message, part) for part in parts])
    return [format.read(format.build_message("user", parts)), *words]


def _flatten(exchanges: Iterable[Exchange]) -> list[Message]:
    return [message for exchange in exchanges for message in exchange.messages()]


def _join_streamed_calls(format: Format, messages: Sequence[Message]) -> Sequence[Message]:
    """Join each message that holds more of a call to the reply that began the call."""
    pieces = {id(one) for one in messages if one.is_odd and format.continues_a_call(one)}
    if not pieces:
        return messages
    groups: list[list[Message]] = []
    for message in messages:
        if id(message) in pieces and groups and groups[-1][0].speaker == "model":
            groups[-1].append(message)
        else:
            groups.append([message])
    return [_join(format, group) if len(group) > 1 else group[0] for group in groups]


def _clean(format: Format, messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """Rule 6. Return the messages, and those of them that stand in for a blank turn of the user's.

    Without a stand-in, the replies on both sides of such a turn would pass for one.
    """
    checks_calls = format.arguments_are_text
    cleaned: list[Message] = []
    stand_ins: list[Message] = []
    for message in messages:
        if not message.is_odd and not (checks_calls and message.calls):
            cleaned.append(message)
            continue
        raw = format.clean(message)
        if raw is message.raw:
            cleaned.append(message)
        elif raw is not None:
            cleaned.append(format.reread(message, raw))
        elif message.speaker == "user":
            stand_ins.append(format.reread(message, format.build_input([NO_INPUT])))
            cleaned.append(stand_ins[-1])
    return cleaned, stand_ins


def _drop_needless_stand_ins(exchanges: Iterable[Exchange], stand_ins: Iterable[Message]) -> None:
    """Keep a stand-in only where no other turn of a user or a tool follows the reply."""
    is_stand_in = set(map(id, stand_ins))
    for exchange in exchanges:
        run = exchange.answers + exchange.inputs
        turns = [message for message in run if message.speaker in ("user", "tool")]
        needless = is_stand_in.intersection(map(id, turns))
        if turns and len(needless) == len(turns):
            needless.remove(id(turns[-1]))
        exchange.inputs = [message for message in exchange.inputs if id(message) not in needless]


def _pair_up(format: Format, messages: Sequence[Message]) -> list[Exchange]:
    """Rules 1 to 5."""
    messages = _drop_unfinished(format, messages)
    pairing = pair_calls(format, messages)
    removals = [
        *_find_strays(pairing),
        *_find_twins(pairing),
        *_find_interrupted_server_calls(pairing.exchanges),
    ]
    if removals:
        # Dropping a part may leave a reply empty, or ending in reasoning.
        return _pair_up(format, drop_parts(format, messages, removals))
    exchanges: list[Exchange] = []
    for exchange in pairing.exchanges:
        if exchange.unanswered:
            exchanges += _complete(format, exchange)
        else:
            exchanges.append(exchange)
    if not format.results_are_parts:
        return exchanges
    return [
        _gather_results(format, one) if _is_scattered(format, one) else one for one in exchanges
    ]


def _find_strays(pairing: Pairing) -> Iterator[Removal]:
    for message, result in pairing.strays:
        log_mend("dropped the result %r, which answers no call", result.label)
        yield message, result.part


def _find_twins(pairing: Pairing) -> Iterator[Removal]:
    """It walks backwards, since a twin and the call that it repeats may be one part object."""
    to_find = Counter(id(twin.part) for twin in pairing.twins)
    if not to_find:
        return
    replies = [reply for exchange in pairing.exchanges for reply in exchange.replies]
    for at, reply in reversed(list(enumerate(replies))):
        is_a_copy = at > 0 and reply.raw == replies[at - 1].raw
        twins = []
        for call in reversed(reply.calls):
            if to_find[id(call.part)]:
                to_find[id(call.part)] -= 1
                log_mend("dropped a second copy of the call %r", call.label)
                twins.append((reply, call.part))
        if twins and is_a_copy and len(twins) == len(reply.calls):
            yield reply, reply.raw
        else:
            yield from twins


def _drop_unfinished(format: Format, messages: Sequence[Message]) -> Sequence[Message]:
    """Rule 1. It walks backwards, to know whether more of the same reply follows each message."""
    removals: list[Removal] = []
    reply_goes_on = False
    for message in reversed(messages):
        if message.unfinished and (not reply_goes_on or _is_empty_turn(format, message)):
            log_mend("dropped an empty reply, or reasoning that nothing follows")
            removals += [(message, part) for part in message.unfinished]
            rest = format.drop_parts(message.raw, message.unfinished)
            reply_goes_on = reply_goes_on or rest is not None
        else:
            reply_goes_on = message.speaker == "model" and not message.compacts
    if not removals:
        return messages
    return drop_parts(format, messages, removals)


def _is_empty_turn(format: Format, reply: Message) -> bool:
    """Whether it says nothing at all. Reasoning alone may be the first piece of a reply."""
    if not format.whole_turns or reply.unfinished[0] is not reply.raw:
        return False
    return not is_record(reply.raw) or not format.get_thought(get_fields(reply.raw))


def _find_interrupted_server_calls(exchanges: Sequence[Exchange]) -> list[Removal]:
    """Rule 4. Such a call may stay open through any number of rounds that hold only results."""
    removals: list[Removal] = []
    input_follows = False
    for exchange in reversed(exchanges):
        if not input_follows:
            input_follows = any(one.speaker != "tool" for one in exchange.answers + exchange.inputs)
        if not input_follows or not exchange.unanswered:
            continue
        paused = {id(call) for call in exchange.unanswered if call.answered == "paused"}
        if paused:
            log_mend("dropped a server's own call that was interrupted")
        for reply in exchange.replies:
            removals += [(reply, call.part) for call in reply.calls if id(call) in paused]
    return removals


def _complete(format: Format, exchange: Exchange) -> Iterator[Exchange]:
    """Rule 3. It may cut the exchange in several.

    After a crash, a history can have a call and then the model's next reply, with nothing between.
    The request for that reply had an aborted result there, so the result must stay there.
    """
    lost = {id(call) for call in exchange.unanswered if call.answered == "now"}
    if lost:
        log_mend("answered %d call(s) that had no result", len(lost))
    replies: list[Message] = []
    to_abort: list[Call] = []
    none_was_answered = True
    for reply in exchange.replies:
        # Where a reply is a series of items, another call is still part of the same reply.
        opens_a_new_reply = format.whole_turns or not reply.calls
        if reply.is_odd and format.continues_a_call(reply):
            opens_a_new_reply = False
        if to_abort and none_was_answered and opens_a_new_reply:
            yield Exchange(replies, abort_calls(format, to_abort), [])
            replies = []
            to_abort = []
        replies.append(reply)
        for call in reply.calls:
            if id(call) in lost:
                to_abort.append(call)
            elif call.answered == "now":
                none_was_answered = False
    answers = [*exchange.answers, *abort_calls(format, to_abort)]
    yield Exchange(replies, answers, exchange.inputs)


def _is_scattered(format: Format, exchange: Exchange) -> bool:
    """Whether the exchange breaks rule 5."""
    if len(exchange.answers) != 1:
        return bool(exchange.answers)
    (message,) = exchange.answers
    if message.speaker == "tool":
        return False
    if format.results_stand_alone and message.texts:
        return True
    parts = format.get_parts(message.raw)
    return any(result.part is not parts[at] for at, result in enumerate(message.results))


def _gather_results(format: Format, exchange: Exchange) -> Exchange:
    """Rule 5. The results go in the order of their calls, since they may have no ids."""
    log_mend("put a reply's results in one turn")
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


def _join_replies(format: Format, exchange: Exchange, *, is_inline: bool) -> None:
    """Rule 7."""
    if format.needs_joining(exchange.replies, is_inline=is_inline):
        log_mend("joined the pieces of a reply")
        exchange.replies = [_join(format, exchange.replies)]


def _join(format: Format, replies: Iterable[Message]) -> Message:
    return format.read(format.join_messages(format.model_role, [reply.raw for reply in replies]))
