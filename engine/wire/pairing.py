"""Pairs tool calls with their results, and cuts a history into exchanges.

The rules:

1. A result answers the oldest open call of its kind that has its id. Some servers reuse ids.
2. Where the call or the result has no id, the tool's name decides. With no name either, the result
   answers the oldest open call of its kind, and one with no id before any other.
3. A call is *due* if nothing else may be said until it is answered. Otherwise it is *deferred*, and
   its result may come at any time. `message.Answered` lists the cases.
4. A due call is *abandoned* once the model has spoken again after someone else. A result that comes
   later is a *stray*, like one that has no call at all.
5. An exact copy of a call that is due is a *twin*. It holds nothing up, and may get a result of its
   own until the model's next reply.

For example, `[user, call a, call b, result a, user, reply]` has three exchanges: `[user]`,
`[call a, call b, result a, user]` and `[reply]`. The second has b as its unanswered call.
"""

from collections.abc import Callable, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace
from pyrsistent import PDeque, pdeque

from turncontext.wire.format import Format
from turncontext.wire.message import UNSEEN, Call, Exchange, Message, Result

# A call, after a number that says how many calls were made before it.
Numbered = tuple[int, Call]
# The open calls that share a kind and a label, oldest first. Copies of `OpenCalls` share these, so
# they are immutable. One call, which is usual, is a tuple. More are a `PDeque`.
Queues = MutableMapping[tuple[str, str], Sequence[Numbered]]
# An index by name also lists every call under the first of these, and those with no id under the
# second. No tool's name has a space.
_ANY_NAME = "any name"
_NO_ID = "no id"


@dataclass(slots=True)
class OpenCalls:
    """The calls that have no result yet, at some point in a history."""

    due: Queues = field(default_factory=dict)
    deferred: Queues = field(default_factory=dict)
    made: int = 0  # How many calls have been opened.
    has_twins: bool = False
    # The due calls by kind and name, once a result has needed rule 2. It may list closed calls.
    by_name: Queues | None = field(default=None, compare=False, repr=False)

    def copy(self, copy_queues: Callable[[Queues], Queues]) -> "OpenCalls":
        """Return a copy that can be changed on its own."""
        copied = OpenCalls(copy_queues(self.due), copy_queues(self.deferred), self.made)
        copied.has_twins = self.has_twins
        if self.by_name is not None and self.due:
            copied.by_name = copy_queues(self.by_name)
        return copied

    def take(self, message: Message) -> list[Result]:
        """Open the calls of `message`, close those that it answers, and return its strays."""
        if self.has_twins and message.speaker == "model" and not self.due:
            self.drop_twins()
        for call in message.calls:
            self.open(call)
        strays = []
        for result in message.results:
            if self.answer(result) is None:
                strays.append(result)
        return strays

    def open(self, call: Call) -> None:
        """Note a call, under the number `made`."""
        if call.answered != "now" and call.answered != "paused":
            self._add(self.deferred, call)
        elif self.due and self._is_twin(call):
            self.has_twins = True
            self._add(self.deferred, replace(call, answered="twin"))
        else:
            self._add(self.due, call)

    def answer(self, result: Result) -> Numbered | None:
        """Close the call that `result` answers and return it, or return None for a stray."""
        for queues in (self.due, self.deferred):
            key: tuple[str, str] | None = (result.kind, result.label)
            if key not in queues:
                key = self._find_other_key(queues, result)
            if key is not None:
                number, call = _pop_oldest(queues, key)
                if not result.is_final:
                    self.open(replace(call, answered="later"))
                return number, call
        # An item that only the server holds may be the call.
        unseen = self.deferred.get((UNSEEN, ""))
        return unseen[0] if unseen else None

    def drop_twins(self) -> list[Call]:
        """Close the twins that have got no result, and return them."""
        if not self.has_twins:
            return []
        self.has_twins = False
        numbered = [one for queue in self.deferred.values() for one in queue]
        self.deferred.clear()
        twins = []
        for number, call in numbered:
            if call.answered == "twin":
                twins.append(call)
            else:
                _append(self.deferred, (call.kind, call.label), (number, call))
        return twins

    def waiting(self) -> list[Call]:
        """Return the calls that are due, oldest first."""
        return _sort_calls(self.due)

    def all(self) -> list[Call]:
        """Return every open call, oldest first."""
        return _sort_calls(self.due, self.deferred)

    def abandon(self) -> list[Call]:
        """Stop waiting for the calls that are due, and return them.

        A server may still finish a call of its own, so such a call stays open as a deferred one.
        """
        calls = self.waiting()
        self.due.clear()
        for call in calls:
            if call.answered == "paused":
                self._add(self.deferred, call)
        return calls

    def _is_twin(self, call: Call) -> bool:
        """Two equal calls with no id are both meant, since nothing else could tell them apart."""
        queue = self.due.get((call.kind, call.id)) if call.id else None
        return queue is not None and call.part in (queue[0][1].part, queue[-1][1].part)

    def _add(self, queues: Queues, call: Call) -> None:
        numbered = (self.made, call)
        self.made += 1
        if call.kind == UNSEEN:  # These are never closed, so one stands for them all.
            queues[UNSEEN, ""] = (numbered,)
            return
        _append(queues, (call.kind, call.label), numbered)
        if self.by_name is not None and queues is self.due:
            _index_by_name(self.by_name, numbered)

    def _find_other_key(self, queues: Queues, result: Result) -> tuple[str, str] | None:
        """Return the key in `queues` of a call that `result` answers without having its label."""
        if not queues:
            return None
        if result.id is not None:
            for kind in result.other_kinds:
                if (kind, result.id) in queues:
                    return kind, result.id
            by_name = (result.kind, result.name or "")
            return by_name if result.name is not None and by_name in queues else None
        # The result has no id, and the calls may have. Take the oldest whose name fits.
        if queues is not self.due:
            return _find_oldest_key(queues, _build_name_index(queues), result)
        if self.by_name is None:
            self.by_name = _build_name_index(queues)
        return _find_oldest_key(queues, self.by_name, result)


def _build_name_index(queues: Queues) -> Queues:
    index: Queues = {}
    for numbered in _sort_numbered(queues):
        _index_by_name(index, numbered)
    return index


def _index_by_name(index: Queues, numbered: Numbered) -> None:
    _, call = numbered
    _append(index, (call.kind, _ANY_NAME), numbered)
    if call.name:
        _append(index, (call.kind, call.name), numbered)
    if not call.id:
        _append(index, (call.kind, _NO_ID), numbered)


def _find_oldest_key(queues: Queues, index: Queues, result: Result) -> tuple[str, str] | None:
    """Apply rule 2 to a result with no id. Closed calls are taken out of `index` on the way."""
    names = [result.name] if result.name else [_NO_ID, _ANY_NAME]
    for name in names:
        while (result.kind, name) in index:
            number, call = index[result.kind, name][0]
            key = (call.kind, call.label)
            is_still_open = key in queues and queues[key][0][0] <= number
            if is_still_open:
                return key
            _pop_oldest(index, (result.kind, name))
    return None


def _append(queues: Queues, key: tuple[str, str], numbered: Numbered) -> None:
    earlier = queues.get(key)
    if earlier is None:
        queues[key] = (numbered,)
    elif isinstance(earlier, PDeque):
        queues[key] = earlier.append(numbered)
    else:
        queues[key] = pdeque([*earlier, numbered])


def _pop_oldest(queues: Queues, key: tuple[str, str]) -> Numbered:
    queue = queues[key]
    if len(queue) == 1:
        del queues[key]
    else:
        assert isinstance(queue, PDeque)
        queues[key] = queue.popleft()
    return queue[0]


def _sort_calls(*all_queues: Queues) -> list[Call]:
    return [call for _, call in _sort_numbered(*all_queues)]


def _sort_numbered(*all_queues: Queues) -> list[Numbered]:
    numbered = [one for queues in all_queues for queue in queues.values() for one in queue]
    return sorted(numbered, key=lambda one: one[0])


class Pairing(msgspec.Struct):
    """A history, paired.

    Attributes:
        strays: Each result that answers no call, with its message.
        twins: The twins that got no result.
        waiting: The calls that are due at the end of the history.
        open: Those, and the deferred calls that have no result.
    """

    exchanges: list[Exchange]
    strays: list[tuple[Message, Result]]
    twins: list[Call]
    waiting: list[Call]
    open: list[Call]


def pair_calls(format: Format, messages: Iterable[Message]) -> Pairing:
    """Apply the module's rules to a history."""
    calls = OpenCalls()
    strays = []
    twins: list[Call] = []
    current = Exchange([], [], [])
    exchanges = [current]
    unsettled: list[Exchange] = []  # The earlier exchanges whose calls may still be answered.
    for message in messages:
        if message.speaker != "model":
            if _is_answer(message, current, calls):
                current.answers.append(message)
            else:
                current.inputs.append(message)
        elif not current.inputs and not current.answers:
            current.replies.append(message)
        else:
            if calls.due:
                unsettled.append(current)
                if current.inputs or _is_too_late(format, calls):
                    _note_unanswered(unsettled, calls.abandon())
                    unsettled = []
            if calls.has_twins and not calls.due:
                twins += calls.drop_twins()
            current = Exchange([message], [], [])
            exchanges.append(current)
        if message.calls or message.results:
            for result in calls.take(message):
                strays.append((message, result))
    twins += calls.drop_twins()
    waiting = calls.waiting()
    _note_unanswered([*unsettled, current], waiting)
    open_calls = calls.all()
    _forget_late_answered(exchanges, open_calls)
    return Pairing(exchanges, strays, twins, waiting, open_calls)


def _is_answer(message: Message, exchange: Exchange, calls: OpenCalls) -> bool:
    """A result moves up past the inputs only if a call is waiting for it."""
    if exchange.inputs:
        return bool(message.results) and (bool(calls.due) or calls.has_twins)
    return message.speaker == "tool" or bool(message.results)


def _is_too_late(format: Format, calls: OpenCalls) -> bool:
    """Whether the model's next message, after only some results, abandons the other calls.

    Where a reply is a series of items, the model may go on with it while the first results come in.
    """
    return format.whole_turns and any(call.answered == "now" for call in calls.waiting())


def _note_unanswered(exchanges: list[Exchange], calls: list[Call]) -> None:
    """Put each of `calls` on the exchange that made it."""
    if not calls:
        return
    unanswered = set(map(id, calls))
    for exchange in exchanges:
        made = (call for reply in exchange.replies for call in reply.calls)
        exchange.unanswered = tuple(call for call in made if id(call) in unanswered)


def _forget_late_answered(exchanges: list[Exchange], open_calls: list[Call]) -> None:
    """A server's own call that was abandoned may have got its result in a later reply."""
    still_open = set(map(id, open_calls))
    for exchange in exchanges:
        if exchange.unanswered:
            exchange.unanswered = tuple(
                call
                for call in exchange.unanswered
                if call.answered == "now" or id(call) in still_open
            )


class HistoryEnd(msgspec.Struct):
    """How a history ends.

    Attributes:
        start: The index of the first message after the model's last reply.
        has_input: Whether there is such a message.
        waiting: The calls that are due. There are none once the user has spoken.
    """

    start: int
    has_input: bool
    waiting: list[Call]


def read_history_end(format: Format, raws: Sequence[Any]) -> HistoryEnd:
    """Return how a caller's list ends. It reads back only to the user's last answered message."""
    tail: list[Message] = []
    start = 0
    for at in reversed(range(len(raws))):
        message = format.read(raws[at])
        tail.append(message)
        if message.speaker == "model" and start == 0:
            start = at + 1
        if message.speaker == "user" and start > 0:
            break
    pairing = pair_calls(format, reversed(tail))
    last = pairing.exchanges[-1]
    run = [*last.answers, *last.inputs]
    user_has_spoken = any(message.speaker == "user" for message in run)
    return HistoryEnd(start, bool(run), [] if user_has_spoken else pairing.waiting)
