"""Replaces the call ids that a provider would refuse: missing, ill-formed or repeated ones.

A call and its result get the same new id. It follows from the old id and from the calls before it,
so it is the same in every later request (P3). Of two calls that share an id, the first keeps it.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence

from turncontext.wire.format import Format, log_mend
from turncontext.wire.message import Call, Exchange, Message, Result
from turncontext.wire.pairing import OpenCalls

# Nine letters and digits suit every provider. Mistral takes nothing else.
_ID_LENGTH = 9


def mend_call_ids(format: Format, exchanges: list[Exchange]) -> None:
    """Change `exchanges` in place. Every call in them must have its result already."""
    if format.call_id_pattern is None:
        return
    is_well_formed = format.call_id_pattern.fullmatch
    used: set[str] = set()
    attempts: Counter[str | None] = Counter()
    # The latest replacement of each id, for a result that comes in a later exchange.
    latest: dict[str | None, str] = {}
    for exchange in exchanges:
        new_ids: dict[int, str] = {}  # By the identity of the `Call`.
        for reply in exchange.replies:
            for call in reply.calls:
                if call.kind != "tool":  # A server's own call has an id that the server made.
                    continue
                call_id = call.id
                if not isinstance(call_id, str) or call_id in used or not is_well_formed(call_id):
                    log_mend("replaced the call id %r", call_id)
                    call_id = _make_id(call.id, used, attempts)
                    new_ids[id(call)] = call_id
                    latest[call.id] = call_id
                used.add(call_id)
        if new_ids or (latest and format.call_ids_are_unique):
            _replace_ids(format, exchange, new_ids, latest)
        if used and not format.call_ids_are_unique:
            used = set()


def _make_id(old: str | None, used: set[str], attempts: Counter[str | None]) -> str:
    while True:
        attempts[old] += 1
        seed = ascii((old, attempts[old]))
        new = hashlib.sha256(seed.encode()).hexdigest()[:_ID_LENGTH]
        if new not in used:
            return new


def _replace_ids(
    format: Format, exchange: Exchange, new_ids: dict[int, str], latest: dict[str | None, str]
) -> None:
    calls = OpenCalls()
    made: list[Call] = []  # In the order in which `calls` numbers them.
    for at, reply in enumerate(exchange.replies):
        calls.take(reply)
        made += reply.calls
        exchange.replies[at] = _edit(format, reply, reply.calls, new_ids)
    for messages in (exchange.answers, exchange.inputs):
        for at, message in enumerate(messages):
            for result in message.results:
                answered = calls.answer(result)
                if answered is not None and answered[0] < len(made):
                    call = made[answered[0]]
                    new_id = new_ids.get(id(call), call.id)
                else:
                    new_id = latest.get(result.id)
                if new_id is not None and new_id != result.id:
                    new_ids[id(result)] = new_id
            messages[at] = _edit(format, message, message.results, new_ids)


def _edit(
    format: Format, message: Message, held: Sequence[Call | Result], new_ids: dict[int, str]
) -> Message:
    """Return `message` with the new ids of those calls or results."""
    if not any(id(one) in new_ids for one in held):
        return message
    # Unchanged parts are listed too, since a caller may use one part object twice.
    changes = []
    for one in held:
        new_id = new_ids.get(id(one))
        changes.append(
            (one.part, one.part if new_id is None else format.replace_call_id(one.part, new_id))
        )
    return format.reread(message, format.replace_parts(message.raw, changes))
