"""Sizes a session's next request: the provider's last count, and an estimate of what came since.

`record` logs a `Tally` of the whole history with each response that reports usage. The history's
ledger keeps the latest as its `Reading`. So a reading survives a resume, a rollback returns to the
one before, and a compaction, which begins a new history, has none.

    record    input 9,000, output 200     reading 9,200
    record    a tool's result             9,200 and the result, by `count_tokens`
    compact                               the new history, by `count_tokens`

A reading includes the `Tools` that its request listed. Their estimated size is logged with it, so a
later request counts only the difference.

The meter remembers the histories that it has sized, so the work follows what is new, and not the
length of the history.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace
from pyrsistent import PList

from turncontext.fragments.base import Item
from turncontext.session.entries import parse_items, read_messages
from turncontext.session.history import History, Reading
from turncontext.session.records import LogEntry
from turncontext.session.sizing import count_listed_tools
from turncontext.session.state import SessionState
from turncontext.tokens import Tally
from turncontext.wire.content import is_for_one_request
from turncontext.wire.expiry import list_temporaries
from turncontext.wire.items import get_fields, is_record
from turncontext.wire.message import Message
from turncontext.wire.shape import Shape
from turncontext.wire.usage import Footprint


class Report(NamedTuple):
    """What the last response among some output says about tokens."""

    footprint: Footprint
    response: Any
    later: Sequence[LogEntry]  # the entries that were recorded behind it, such as results


def find_report(shape: Shape, pieces: Sequence[Any]) -> Report | None:
    """Return the report of the last response in what `record` was given, if it counts any input.

    Args:
        pieces: Responses, messages and parts that `parse_items` has accepted.
    """
    for index, piece in reversed(list(enumerate(pieces))):
        if not is_record(piece) or shape.format.unpack_response(get_fields(piece)) is None:
            continue
        footprint = shape.format.read_usage(get_fields(piece))
        if footprint is not None and footprint.request:
            later = parse_items(shape, pieces[index + 1 :])
            return Report(footprint, piece, later)
    return None


class _Sized(NamedTuple):
    entries: PList[LogEntry]  # a history's, newest first
    tally: Tally


class TokenMeter:
    """Sizes one session's histories, without counting an entry twice."""

    def __init__(self, count_tokens: Callable[[Item], int]) -> None:
        self._count_tokens = count_tokens
        self._reading = Reading()
        self._sized: list[_Sized] = []  # the history after each entry that follows `_reading`
        self._requested: SessionState | None = None

    def note_request(self, state: SessionState) -> None:
        """Note what a request held. The provider's count will lack whatever is added after it."""
        self._requested = state

    def measure(self, state: SessionState, coming: Iterable[LogEntry] = ()) -> int:
        """Return the tokens of a request with the state's tools and history, and then `coming`."""
        tally = self._add(self._measure_history(state.history), state.history.shape, coming)
        return max(tally.tokens - tally.tools, 0) + self._count_tools(state)

    def _measure_history(self, history: History) -> Tally:
        """Return the size of the history's entries, without the held ones."""
        reading = history.ledger.reading
        if reading is not self._reading:
            self._reading = reading
            self._sized = []
        unsized = []  # each history that is one entry shorter, back to one that has been sized
        older = history.newest_first
        index = history.size - reading.entries
        while index:
            if index <= len(self._sized) and self._sized[index - 1].entries is older:
                break
            unsized.append(older)
            older = older.rest
            index -= 1
        del self._sized[index:]

        tally = self._sized[-1].tally if self._sized else reading.tally
        unsized.reverse()
        messages = read_messages(history.shape, (entries.first for entries in unsized))
        for entries, message in zip(unsized, messages, strict=True):
            tally = tally.add(message, self._count_tokens(message.raw))
            self._sized.append(_Sized(entries, tally))
        return tally

    def measure_response(self, state: SessionState, report: Report) -> Tally:
        """Return the size of the history once the output that `report` is about has followed."""
        history = state.history
        footprint = report.footprint
        tokens = footprint.request + footprint.reply
        requested = self._find_requested_state(state)
        if footprint.passes > 1:
            # The count adds up the passes, so it is only an upper bound. Their mean is near the
            # request, and so is our own figure, which may lack the system prompt and the tools.
            request = max(footprint.request // footprint.passes, self.measure(state))
            reply_entries = parse_items(history.shape, report.response)
            reply = self._add(Tally(), history.shape, reply_entries).tokens
            tokens = min(tokens, request + max(reply, footprint.reply))

        # What the request held and the provider will clear is still part of the count.
        reading = history.ledger.reading
        clearing = reading.tally
        since_reading = history.list_entries(start=reading.entries)
        for message in read_messages(history.shape, since_reading):
            clearing = clearing.add(message, self._count_if_cleared(message))
        unsent = history.list_entries(start=requested.history.size)
        tally = self._add(Tally(tokens, tools=self._count_tools(requested)), history.shape, unsent)
        tally = replace(
            tally,
            until_user=clearing.until_user + footprint.turn_reasoning,
            until_input=clearing.until_input,
            temporary=0,
            expiring=clearing.temporary + clearing.expiring,
        )
        return self._add(tally, history.shape, report.later)

    def _find_requested_state(self, state: SessionState) -> SessionState:
        """Return the state at the request that is being answered, or `state` if that is not known.

        Input, events and settings may have arrived since.
        """
        requested = self._requested
        if requested is None or requested.started != state.started:
            return state
        older = state.history.newest_first
        for _ in range(state.history.size - requested.history.size):
            if older.first.by == "model":
                return state  # That request has been answered, so this response is to a later one.
            older = older.rest
        if older is not requested.history.newest_first:
            return state
        return requested

    def _count_tools(self, state: SessionState) -> int:
        return count_listed_tools(state.history.shape, state.settings, self._count_tokens)

    def _add(self, tally: Tally, shape: Shape, entries: Iterable[LogEntry]) -> Tally:
        for message in read_messages(shape, entries):
            tally = tally.add(message, self._count_tokens(message.raw))
        return tally

    def _count_if_cleared(self, message: Message) -> int:
        is_cleared = is_for_one_request(message) or list_temporaries(message)
        return self._count_tokens(message.raw) if is_cleared else 0
