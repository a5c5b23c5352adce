"""Finds a tool call or a result that a provider would refuse, by the wire layer's pairing."""

from collections.abc import Iterator, Mapping

from turncontext.testing.errors import BrokenPromise
from turncontext.testing.sent import SentRequest
from turncontext.wire.format import Format
from turncontext.wire.message import Message
from turncontext.wire.pairing import Exchange, OpenCalls, pair_calls

# The index in the request of each message and each call, by its `id()`.
_Places = Mapping[int, int]
_Faults = Iterator[tuple[int, str]]


def first_unpaired(sent: SentRequest) -> BrokenPromise | None:
    format, messages = sent.shape.format, sent.messages
    places = {id(one): at for at, m in enumerate(messages) for one in (m, *m.calls)}
    pairing = pair_calls(format, messages)
    faults = [
        (at, f"the output at item {at} answers no open call ({result.label!r})")
        for message, result in pairing.strays
        for at in [places[id(message)]]
    ]
    faults += [fault for e in pairing.exchanges for fault in _splits(format, e, places)]
    # A call with no output is often only the other half of one of those.
    faults = faults or [fault for e in pairing.exchanges for fault in _unanswered(e, places)]
    if not faults:
        return None
    index, problem = min(faults)
    return BrokenPromise("pairs", problem, None, index)


def _unanswered(exchange: Exchange, places: _Places) -> _Faults:
    texts = [message for message in (*exchange.answers, *exchange.inputs) if message.texts]
    for call in exchange.unanswered:
        at = places[id(call)]
        if call.answered == "now":
            yield at, f"the call {call.label!r} at item {at} has no output"
        elif texts:
            where = places[id(texts[0])]
            yield where, f"item {where} sends text while the server's call {call.label!r} is open"


def _splits(format: Format, exchange: Exchange, places: _Places) -> _Faults:
    calls, lost = OpenCalls(), set(map(id, exchange.unanswered))
    for reply in exchange.replies:
        calls.take(reply)
    for message in sorted((*exchange.answers, *exchange.inputs), key=lambda m: places[id(m)]):
        if _opens_with_results(format, message):
            calls.take(message)
        if message.speaker == "tool" and not format.results_come_together:
            continue
        if owed := [c for c in calls.waiting() if c.answered == "now" and id(c) not in lost]:
            at, call = places[id(message)], owed[0]
            problem = f"the {message.speaker} message at item {at} splits the call {call.label!r}"
            problem += f" at item {places[id(call)]} from its output"
            advice = "; all results of a reply go in one message" * (message.speaker == "tool")
            yield at, problem + advice
            return


def _opens_with_results(format: Format, message: Message) -> bool:
    if message.speaker == "tool" or not message.results:
        return True
    first_parts = format.get_parts(message.raw)
    return all(r.part is part for r, part in zip(message.results, first_parts, strict=False))
