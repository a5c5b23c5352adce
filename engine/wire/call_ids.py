"""Gives each call an id that the provider takes, and makes each result name its call.

An id is replaced if it is missing, ill-formed or repeated. Of two calls that share one, the first
keeps it. The new id follows from the old one and from the calls before it, so it is the same in
every later request, which keeps the cache. For example, with ids that must be unique:

    kept:  [call a, result a, call a,         result with no id]
    sent:  [call a, result a, call 5b1e07c2d, result 5b1e07c2d]
"""

import hashlib
import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from turncontext.wire.format import Format, log_mend
from turncontext.wire.message import Call, Exchange, Message, Result
from turncontext.wire.pairing import OpenCalls

# Nine letters and digits suit every provider. Mistral takes nothing else.
_ID_LENGTH = 9


def mend_call_ids(format: Format, exchanges: list[Exchange]) -> None:
    """Change `exchanges` in place. Every call in them that is due must have its result already."""
    if format.call_id_pattern is None:
        return
    new_ids = _choose_new_ids(format, exchanges)
    if not new_ids and not _has_loose_result(exchanges):
        return
    renamer = _Renamer(format, new_ids)
    for exchange in exchanges:
        for messages in (exchange.replies, exchange.answers, exchange.inputs):
            messages[:] = map(renamer.edit, messages)


def _choose_new_ids(format: Format, exchanges: Iterable[Exchange]) -> dict[int, str]:
    """Return the ids to replace, by how many calls precede each in the history."""
    assert format.call_id_pattern is not None
    is_well_formed = format.call_id_pattern.fullmatch
    new_ids = {}
    used: set[str] = set()
    attempts: Counter[str | None] = Counter()
    position = -1
    for exchange in exchanges:
        for reply in exchange.replies:
            for call in reply.calls:
                position += 1
                if call.kind not in format.own_call_kinds:
                    continue
                call_id = call.id
                if not isinstance(call_id, str) or call_id in used or not is_well_formed(call_id):
                    log_mend("replaced the call id %r", call_id)
                    call_id = _make_id(call.id, used, attempts)
                    new_ids[position] = call_id
                used.add(call_id)
        if used and not format.call_ids_are_unique:
            used.clear()
    return new_ids


def _make_id(old: str | None, used: set[str], attempts: Counter[str | None]) -> str:
    while True:
        attempts[old] += 1
        seed = ascii((old, attempts[old]))
        new = hashlib.sha256(seed.encode()).hexdigest()[:_ID_LENGTH]
        if new not in used:
            return new


def _has_loose_result(exchanges: Iterable[Exchange]) -> bool:
    """Whether a result lacks the id or the kind of its call. It is much quicker than pairing."""
    kinds: dict[str | None, str] = {}
    for exchange in exchanges:
        for reply in exchange.replies:
            for call in reply.calls:
                kinds[call.id] = call.kind
        for message in exchange.answers + exchange.inputs:
            for result in message.results:
                if kinds.get(result.id) != result.kind:
                    return True
    return False


class _Renamer:
    """Edits the messages of a history, which it must be given in order."""

    def __init__(self, format: Format, new_ids: Mapping[int, str]) -> None:
        self._format = format
        self._new_ids = new_ids
        self._calls_seen = 0
        self._open = OpenCalls()
        # The id under which each call is sent, by the number that `_open` has given the call.
        self._sent_ids: dict[int, str | None] = {}

    def edit(self, message: Message) -> Message:
        old = [call.part for call in message.calls] + [result.part for result in message.results]
        new = [*map(self._edit_call, message.calls), *map(self._edit_result, message.results)]
        if all(map(operator.is_, old, new)):
            return message
        if old[0] is message.raw:
            return self._format.reread(message, new[0])
        # Unchanged parts are listed too, since a caller may use one part object twice. A reply's
        # results are the server's own, which never change.
        changes = list(zip(old, new, strict=True))
        if message.calls:
            changes = changes[: len(message.calls)]
        return self._format.reread(message, self._format.replace_parts(message.raw, changes))

    def _edit_call(self, call: Call) -> Any:
        new_id = self._new_ids.get(self._calls_seen)
        self._calls_seen += 1
        self._sent_ids[self._open.made] = new_id or call.id
        self._open.open(call)
        if new_id is None:
            return call.part
        return self._format.replace_call_id(call.part, new_id)

    def _edit_result(self, result: Result) -> Any:
        answered = self._open.answer(result)
        if answered is None or answered[1].kind not in self._format.own_call_kinds:
            return result.part
        number, call = answered
        call_id = self._sent_ids[number]
        if not result.is_final:  # The call was opened again, under the next number.
            self._sent_ids[self._open.made - 1] = call_id
        part = result.part
        if result.kind != call.kind:
            log_mend("gave a result the type that its call takes")
            part = self._format.replace_result_kind(part, call.kind)
        if call_id is not None and call_id != result.id:
            log_mend("gave a result the id of its call")
            part = self._format.replace_call_id(part, call_id)
        return part
