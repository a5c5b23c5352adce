"""Pairs tool calls with their results, and cuts a history into exchanges.

The rules:

1. A result answers the oldest open call of its kind that has its id. Some servers reuse ids.
2. Where the call or the result has no id, the tool's name decides. With no name either, the result
   answers the oldest open call of its kind.
3. A call is *due* if nothing else may be said until it is answered. Otherwise it is *deferred*, and
   its result may come at any time. `message.Answered` lists the cases.
4. A due call is *abandoned* once the model has spoken again after someone else. A result that comes
   later is a *stray*, like one that has no call at all.

For example, `[user, call a, call b, result a, user, reply]` has three exchanges: `[user]`,
`[call a, call b, result a, user]` and `[reply]`. The second has b as its unanswered call.
"""

from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from turncontext.wire.format import Format
from turncontext.wire.message import UNSEEN, Call, Message, Result

# A call, after a number that says how many calls were made before it.
Numbered = tuple[int, Call]
# The open calls that share a kind and a label, oldest first.
Queues = MutableMapping[tuple[str, str], tuple[Numbered, ...]]


@dataclass(slots=True)
class OpenCalls:
    """The calls that have no result yet, at some point in a history."""

    due: Queues = field(default_factory=dict)
    deferred: Queues = field(default_factory=dict)
    made: int = 0  # How many calls have been opened.

    def take(self, message: Message) -> list[Result]:
        """Open the calls of `message`, close those that it answers, and return its strays."""
        for call in message.calls:
            self._open(call)
        return [result for result in message.results if self.answer(result) is None]

    def answer(self, result: Result) -> Numbered | None:
        """Close the call that `result` answers and return it, or return None for a stray."""
        for queues in (self.due, self.deferred):
            key = (result.kind, result.label)
            may_pair_without_id = result.name is not None or result.id is None
            if key not in queues and may_pair_without_id:
                key = _find_key_by_name(queues, result)
            if key in queues:
                number, call = _pop_oldest(queues, key)
                if not result.is_final:
                    self._open(replace(call, answered="later"))
                return number, call
        # An item that only the server holds may be the call.
        unseen = self.deferred.get((UNSEEN, ""))
        return unseen[0] if unseen else None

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

    def _open(self, call: Call) -> None:
        is_due = call.answered == "now" or call.answered == "paused"
        self._add(self.due if is_due else self.deferred, call)

    def _add(self, queues: Queues, call: Call) -> None:
        key = (call.kind, call.label)
        # Unseen calls are never closed, so one stands for them all.
        earlier = () if call.kind == UNSEEN else queues.get(key, ())
        queues[key] = (*earlier, (self.made, call))
        self.made += 1


def _find_key_by_name(queues: Queues, result: Result) -> tuple[str, str]:
    """Return the key of the call that `result` answers by rule 2. It may be in no queue."""
    key = (result.kind, result.name or "")
    if result.id is not None or key in queues:
        return key
    # The result has no id, and the calls have. Take the oldest whose name fits.
    oldest_of_each = (queue[0] for (kind, _), queue in queues.items() if kind == result.kind)
    fitting = [one for one in oldest_of_each if result.name in (None, one[1].name)]
    if not fitting:
        return key
    _, call = min(fitting, key=_get_number)
    return (result.kind, call.label)


def _pop_oldest(queues: Queues, key: tuple[str, str]) -> Numbered:
    queue = queues[key]
    if len(queue) == 1:
        del queues[key]
    else:
        queues[key] = queue[1:]
    return queue[0]


def _sort_calls(*all_queues: Queues) -> list[Call]:
    numbered = [one for queues in all_queues for queue in queues.values() for one in queue]
    return [call for _, call in sorted(numbered, key=_get_number)]


def _get_number(numbered: Numbered) -> int:
    return numbered[0]


class Exchange(msgspec.Struct, gc=False):
    """The model's reply, and all that follows until its next one.

    Attributes:
        replies: The model's messages. The first exchange has none if someone else speaks first.
        answers: The messages that hold results, even those that came after one of the inputs.
        inputs: The other messages: the user's words, updates and events.
        unanswered: The calls of `replies` that were due and got no result.
    """

    replies: list[Message]
    answers: list[Message]
    inputs: list[Message]
    unanswered: tuple[Call, ...] = ()

    def messages(self) -> list[Message]:
        """Return its messages as providers want them, with the results right after the calls."""
        return [*self.replies, *self.answers, *self.inputs]


class Pairing(msgspec.Struct):
    """A history, paired.

    Attributes:
        strays: Each result that answers no call, with its message.
        waiting: The calls that are due at the end of the history.
        open: Those, and the deferred calls that have no result.
    """

    exchanges: list[Exchange]
    strays: list[tuple[Message, Result]]
    waiting: list[Call]
    open: list[Call]


def pair_calls(format: Format, messages: Iterable[Message]) -> Pairing:
    """Apply the module's rules to a history."""
    calls = OpenCalls()
    strays = []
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
            current = Exchange([message], [], [])
            exchanges.append(current)
        if message.calls or message.results:
            for result in calls.take(message):
                strays.append((message, result))
    waiting = calls.waiting()
    _note_unanswered([*unsettled, current], waiting)
    open_calls = calls.all()
    _forget_late_answered(exchanges, open_calls)
    return Pairing(exchanges, strays, waiting, open_calls)


def _is_answer(message: Message, exchange: Exchange, calls: OpenCalls) -> bool:
    """A result moves up past the inputs only if a call is waiting for it."""
    if exchange.inputs:
        return bool(message.results and calls.due)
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
