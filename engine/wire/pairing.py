"""Pairs tool calls with their results, and cuts a history into exchanges.

A call is *open* until it is answered. Its *kind* is the sort of tool, such as a function or a
server's own tool. Its *label* is its id, or with no id, the tool's name. An *exchange* is one reply
of the model's and all that follows until the next.

The rules:

1. A call is *due* if nothing else may be said until it is answered: its `answered` is "now" or
   "paused". Otherwise it is *deferred*, and its result may come at any time.
2. A result answers the oldest open call of its kind, or else of one of its `other_kinds`, that has
   its id. Some servers reuse ids. Here and in rule 3, due calls come before deferred ones.
3. Failing that, where the call or the result has no id, the tool's name decides. With no name
   either, the result answers the oldest open call of its kind, and one with no id before any other.
4. A result that is not `is_final` reports progress. Its call stays open, as a deferred one.
5. A due call is *abandoned* once the model speaks again after any message that is no result. Where
   a reply is one message (`Format.whole_turns`), speaking after only some results does that too.
6. A result that `needs_call` and answers no open call is a *stray*. But after a reference to an
   item that only the server holds (a call of the kind `UNSEEN`), none is: that may be its call.
7. An exact copy of a due call that has an id is a *twin*. It holds nothing up, and may get a result
   of its own until the model's next reply.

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

# A serial number and a call. Calls are numbered from 0, in the order in which they are opened.
Numbered = tuple[int, Call]
# The open calls that share a kind and a label, oldest first. Copies of `OpenCalls` share these, so
# they are immutable. One call, which is usual, is a tuple. More are a `PDeque`.
Queues = MutableMapping[tuple[str, str], Sequence[Numbered]]
# An index by name lists each call under its tool's name, under `_ANY_NAME`, and if it has no id,
# under `_NO_ID`. These two cannot clash with a tool's name, which has no space.
_ANY_NAME = "any name"
_NO_ID = "no id"
# If more due calls than this share an id, only the first and the last can have a twin. Comparing
# each new call with them all would take quadratic time.
_MOST_CALLS_TO_COMPARE = 32


@dataclass(slots=True)
class OpenCalls:
    """The calls that have no result yet, at some point in a history."""

    due: Queues = field(default_factory=dict)
    deferred: Queues = field(default_factory=dict)
    made: int = 0  # How many calls have been opened.
    has_twins: bool = False
    # The due calls by kind and name, once a result has needed rule 3. It may list closed calls.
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
            if self.answer(result) is None and result.needs_call:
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
        if result.id is not None:
            for queues in (self.due, self.deferred):
                for kind in (result.kind, *result.other_kinds):
                    if (kind, result.label) in queues:
                        return self._close(queues, (kind, result.label), result)
        for queues in (self.due, self.deferred):
            key = self._find_key_by_name(queues, result)
            if key is not None:
                return self._close(queues, key, result)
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
        """Apply rule 7. With no id, an equal call is no twin: the model may want it run twice."""
        queue = self.due.get((call.kind, call.id)) if call.id else None
        if queue is None:
            return False
        if len(queue) > _MOST_CALLS_TO_COMPARE:
            queue = (queue[0], queue[-1])
        return call.part in [earlier.part for _, earlier in queue]

    def _close(self, queues: Queues, key: tuple[str, str], result: Result) -> Numbered:
        """Take out the oldest call under `key` and return it. Reopen it if more results follow."""
        number, call = _pop_oldest(queues, key)
        if not result.is_final:
            self.open(replace(call, answered="later"))
        return number, call

    def _add(self, queues: Queues, call: Call) -> None:
        numbered = (self.made, call)
        self.made += 1
        if call.kind == UNSEEN:  # These are never closed, so one stands for them all.
            queues[UNSEEN, ""] = (numbered,)
            return
        _append(queues, (call.kind, call.label), numbered)
        if self.by_name is not None and queues is self.due:
            _index_by_name(self.by_name, numbered)

    def _find_key_by_name(self, queues: Queues, result: Result) -> tuple[str, str] | None:
        """Return the key in `queues` of the call that `result` answers by rule 3, if any."""
        if not queues:
            return None
        key_with_no_id = (result.kind, result.name or "")  # Such a call has its name as its label.
        if result.id is not None:
            if result.name is not None and key_with_no_id in queues:
                return key_with_no_id
            return None
        if key_with_no_id in queues:
            return key_with_no_id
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
    """Apply rule 3 to a result with no id. Closed calls are taken out of `index` on the way."""
    names = [result.name] if result.name else [_NO_ID, _ANY_NAME]
    for name in names:
        while (result.kind, name) in index:
            number, call = index[result.kind, name][0]
            key = (call.kind, call.label)
            if key in queues:
                # A queue is closed oldest first, so the call is open unless a newer one heads it.
                oldest_open_number, _ = queues[key][0]
                if oldest_open_number <= number:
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
    current = Exchange(replies=[], answers=[], inputs=[])
    exchanges = [current]
    unsettled: list[Exchange] = []  # The earlier exchanges whose calls may still be answered.
    is_paired = False  # Whether this message is the result of the call just before it.
    history = list(messages)
    for message, following in zip(history, [*history[1:], None], strict=False):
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
            current = Exchange(replies=[message], answers=[], inputs=[])
            exchanges.append(current)
        if is_paired:
            is_paired = False
        elif message.calls and _is_answered_at_once(message, following, calls):
            is_paired = True  # Most calls are, and need not be opened and closed.
        elif message.calls or message.results:
            for result in calls.take(message):
                strays.append((message, result))
    twins += calls.drop_twins()
    waiting = calls.waiting()
    _note_unanswered([*unsettled, current], waiting)
    open_calls = calls.all()
    _forget_late_answered(exchanges, open_calls)
    return Pairing(exchanges, strays, twins, waiting, open_calls)


def _is_answered_at_once(reply: Message, following: Message | None, calls: OpenCalls) -> bool:
    """Whether `reply` makes the only call that is due, and `following` has just its result."""
    if calls.due or calls.has_twins or reply.results or len(reply.calls) != 1:
        return False
    if following is None or following.speaker != "tool" or len(following.results) != 1:
        return False
    (call,) = reply.calls
    (result,) = following.results
    if result.kind != call.kind or result.id != call.id:
        return False
    if not call.id and result.name != call.name:
        return False
    return result.is_final and call.answered == "now"


def _is_answer(message: Message, exchange: Exchange, calls: OpenCalls) -> bool:
    """Return whether `message` is one of the exchange's answers, which go before its inputs.

    A result that came after an input is one only if a due call or a twin may be waiting for it.
    """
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
