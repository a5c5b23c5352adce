"""Checks that the tool calls of a request pair with their outputs, as a provider would."""

from collections.abc import Iterator, Mapping

from turncontext.testing.errors import BrokenPromise
from turncontext.testing.requests import SentRequest
from turncontext.wire.format import Format
from turncontext.wire.message import Exchange, Message
from turncontext.wire.pairing import OpenCalls, pair_calls

# The index in the request of each message, each call and each call's part, by its `id()`.
_Indexes = Mapping[int, int]
# The index of an item, and what is wrong with it.
_Fault = tuple[int, str]


def check_pairs(request: SentRequest) -> BrokenPromise | None:
    """Check that each tool call has one output, and that no other message comes between them.

    The request has been sent, so nothing that `wire` would mend is excused.
    """
    format = request.shape.format
    indexes = {}
    for index, message in enumerate(request.messages):
        indexes[id(message)] = index
        for call in message.calls:
            indexes[id(call)] = index
            indexes[id(call.part)] = index
    pairing = pair_calls(format, request.messages)

    faults: list[_Fault] = []
    for message, result in pairing.strays:
        index = indexes[id(message)]
        faults.append(
            (index, f"the output at item {index} answers no open call ({result.label!r})")
        )
    for exchange in pairing.exchanges:
        faults += _find_split(format, exchange, indexes)
    # A call with no output is often only the other half of a fault above, which explains more.
    if not faults:
        for exchange in pairing.exchanges:
            faults += _find_unanswered(exchange, indexes)
        for twin in pairing.twins:
            index = indexes[id(twin.part)]
            faults.append(
                (index, f"the repeated call {twin.label!r} at item {index} has no output")
            )
    faults += _find_mismatched_outputs(request)
    if format.call_ids_are_unique:
        faults += _find_reused_ids(request)
    if not faults:
        return None
    index, problem = min(faults)
    return BrokenPromise("pairs", problem, None, index)


def _find_unanswered(exchange: Exchange, indexes: _Indexes) -> Iterator[_Fault]:
    """Yield each call that has no output. A server's call may stay open until text follows."""
    with_text = [message for message in (*exchange.answers, *exchange.inputs) if message.texts]
    for call in exchange.unanswered:
        if call.answered == "now":
            index = indexes[id(call)]
            yield index, f"the call {call.label!r} at item {index} has no output"
        elif with_text:
            index = indexes[id(with_text[0])]
            yield index, f"item {index} sends text while the server's call {call.label!r} is open"


def _find_mismatched_outputs(request: SentRequest) -> Iterator[_Fault]:
    """Yield each output that pairs with a call only loosely: it lacks that call's kind or id."""
    open_calls = OpenCalls()
    for index, message in enumerate(request.messages):
        for call in message.calls:
            open_calls.open(call)
        for result in message.results:
            format = request.get_format(message)
            answered = open_calls.answer(result)
            if answered is None or answered[1].kind not in format.own_call_kinds:
                continue
            _, call = answered
            problem = f"the output at item {index} answers no open call"
            if result.kind != call.kind:
                yield index, f"{problem}: {call.label!r} takes a {call.kind}"
            elif format.call_id_pattern is not None and result.id != call.id:
                yield index, f"{problem}: it lacks the id {call.label!r}"


def _find_reused_ids(request: SentRequest) -> Iterator[_Fault]:
    """Yield each call that has the id of an earlier one."""
    first_uses: dict[str, int] = {}
    for index, message in enumerate(request.messages):
        for call in message.calls:
            if call.id in first_uses:
                first = first_uses[call.id]
                yield index, f"the call {call.id!r} at item {index} reuses an id from item {first}"
            elif call.id and call.kind in request.shape.format.own_call_kinds:
                first_uses[call.id] = index


def _find_split(format: Format, exchange: Exchange, indexes: _Indexes) -> Iterator[_Fault]:
    """Yield the first message that comes between a call and its output, if there is one."""
    never_answered = {id(call) for call in exchange.unanswered}
    open_calls = OpenCalls()
    for reply in exchange.replies:
        open_calls.take(reply)

    following = [*exchange.answers, *exchange.inputs]
    for message in sorted(following, key=lambda message: indexes[id(message)]):
        if _has_results_first(format, message):
            open_calls.take(message)
        if message.speaker == "tool" and not format.results_come_together:
            continue
        for call in open_calls.waiting():
            if call.answered != "now" or id(call) in never_answered:
                continue
            index = indexes[id(message)]
            problem = (
                f"the {message.speaker} message at item {index} splits the call {call.label!r}"
                f" at item {indexes[id(call)]} from its output"
            )
            if message.speaker == "tool":
                problem += "; all results of a reply go in one message"
            yield index, problem
            return


def _has_results_first(format: Format, message: Message) -> bool:
    """Whether no text in the message comes ahead of one of its tool results."""
    if message.speaker == "tool" or not message.results:
        return True
    parts = format.get_parts(message.raw)
    return all(result.part is part for result, part in zip(message.results, parts, strict=False))
