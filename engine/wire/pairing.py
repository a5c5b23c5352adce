"""The one rule by which results answer calls, and a history cut up by that rule."""

from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from turncontext.wire.format import Format
from turncontext.wire.message import UNSEEN, Call, Message, Result

# Each call comes after a number that says how many were made before it.
Numbered = tuple[int, Call]
# The calls of one kind and label, oldest first, since some servers reuse ids.
Queues = MutableMapping[tuple[str, str], tuple[Numbered, ...]]


@dataclass(slots=True)
class OpenCalls:
    """The calls that have no result yet. `due` are those that hold up other messages."""

    due: Queues = field(default_factory=dict)
    deferred: Queues = field(default_factory=dict)
    made: int = 0

    def take(self, message: Message) -> list[Result]:
        """Note what `message` calls and answers. Returns its results that answer nothing."""
        for call in message.calls:
            self._open(call)
        return [result for result in message.results if self.answer(result) is None]

    def answer(self, result: Result) -> Numbered | None:
        """Close the oldest call with the result's id or, where either has none, that fits it."""
        for queues in (self.due, self.deferred):
            key = (result.kind, result.label)
            if key not in queues and (result.name is not None or result.id is None):
                key = _by_name(queues, result)
            if key in queues:
                found = _pop(queues, key)
                if not result.is_final:
                    self._open(replace(found[1], answered="later"))
                return found
        return self.deferred.get((UNSEEN, ""), (None,))[0]

    def waiting(self) -> list[Call]:
        return _in_order(self.due)

    def all(self) -> list[Call]:
        return _in_order(self.due, self.deferred)

    def abandon(self) -> list[Call]:
        """The conversation has gone on without the calls that were due. A server may yet answer."""
        calls = self.waiting()
        self.due.clear()
        for call in calls:
            if call.answered == "paused":
                self._add(self.deferred, call)
        return calls

    def _open(self, call: Call) -> None:
        is_due = call.answered == "now" or call.answered == "paused"
        self._add(self.due if is_due else self.deferred, call)

    def _add(self, queues: Queues, call: Call) -> None:
        key = (call.kind, call.label)
        earlier = () if call.kind == UNSEEN else queues.get(key, ())  # one stands for them all
        queues[key] = (*earlier, (self.made, call))
        self.made += 1


def _by_name(queues: Queues, result: Result) -> tuple[str, str]:
    key = (result.kind, result.name or "")
    if result.id is not None or key in queues:
        return key
    firsts = (queue[0] for (kind, _), queue in queues.items() if kind == result.kind)
    named = (first for first in firsts if result.name in (None, first[1].name))
    oldest = min(named, key=lambda numbered: numbered[0], default=None)
    return key if oldest is None else (result.kind, oldest[1].label)


def _pop(queues: Queues, key: tuple[str, str]) -> Numbered:
    queue = queues[key]
    if len(queue) == 1:
        del queues[key]
    else:
        queues[key] = queue[1:]
    return queue[0]


def _in_order(*all_queues: Queues) -> list[Call]:
    numbered = (one for queues in all_queues for queue in queues.values() for one in queue)
    return [call for _, call in sorted(numbered, key=lambda one: one[0])]


class Exchange(msgspec.Struct, gc=False):
    """A run of the model's messages, and all that follows until its next. The first has no run."""

    replies: list[Message]
    answers: list[Message]  # the results, even those that came after one of the inputs
    inputs: list[Message]
    unanswered: tuple[Call, ...] = ()  # the calls of `replies` that were due and got no result

    def messages(self) -> list[Message]:
        return [*self.replies, *self.answers, *self.inputs]


class Pairing(msgspec.Struct):
    exchanges: list[Exchange]
    strays: list[tuple[Message, Result]]  # results that answer nothing
    waiting: list[Call]  # those of the unanswered calls whose result could still come
    open: list[Call]  # those, and the ones that may be answered at any time


def pair_calls(format: Format, messages: Iterable[Message]) -> Pairing:
    """A call is abandoned once the model has spoken after someone else did.

    Where replies are runs of items, it may go on with a run while the first results come in.
    """
    calls, strays = OpenCalls(), []
    current = Exchange([], [], [])
    exchanges, due = [current], calls.due
    unsettled: list[Exchange] = []  # those that were left with calls due
    for message in messages:
        if message.speaker == "model":
            if current.inputs or current.answers:
                if due:
                    unsettled.append(current)
                    if current.inputs or _is_too_late(format, calls):
                        _note_unanswered(unsettled, calls.abandon())
                        unsettled = []
                current = Exchange([message], [], [])
                exchanges.append(current)
            else:
                current.replies.append(message)
        elif (message.results and due) or (
            not current.inputs and (message.results or message.speaker == "tool")
        ):
            current.answers.append(message)
        else:
            current.inputs.append(message)
        if (message.calls or message.results) and (lost := calls.take(message)):
            strays += [(message, result) for result in lost]
    waiting = calls.waiting()
    _note_unanswered([*unsettled, current], waiting)
    open_calls = calls.all()
    still_open = set(map(id, open_calls))
    for exchange in exchanges:
        if exchange.unanswered:
            left = (c for c in exchange.unanswered if c.answered == "now" or id(c) in still_open)
            exchange.unanswered = tuple(left)
    return Pairing(exchanges, strays, waiting, open_calls)


def _is_too_late(format: Format, calls: OpenCalls) -> bool:
    return format.whole_turns and any(call.answered == "now" for call in calls.waiting())


def _note_unanswered(exchanges: list[Exchange], calls: list[Call]) -> None:
    lost = set(map(id, calls))
    for exchange in exchanges if lost else ():
        made = (call for reply in exchange.replies for call in reply.calls)
        exchange.unanswered = tuple(call for call in made if id(call) in lost)


class HistoryEnd(msgspec.Struct):
    """How a history ends, from the model's last reply on."""

    start: int  # of what follows the reply
    has_input: bool  # whether anything does
    waiting: list[Call]  # the calls that are due, unless the user has gone on


def read_history_end(format: Format, raws: Sequence[Any]) -> HistoryEnd:
    """It reads back only as far as the last words of the user's."""
    tail: list[Message] = []
    start = None
    for at in reversed(range(len(raws))):
        message = format.read(raws[at])
        if start is None and message.speaker == "model":
            start = at + 1
        tail.append(message)
        if message.speaker == "user" and start is not None:
            break
    pairing = pair_calls(format, reversed(tail))
    last = pairing.exchanges[-1]
    gone_on = any(message.speaker == "user" for message in (*last.answers, *last.inputs))
    has_input = bool(last.answers or last.inputs)
    return HistoryEnd(start or 0, has_input, [] if gone_on else pairing.waiting)
