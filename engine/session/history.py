"""A session's history as an immutable value, and the one way in which it grows.

`extend_history` is given entries in the order in which they arrived. It guarantees that:

- Nothing comes between a tool call and its result (P4). While a call is *due*, which means that
  the provider takes nothing else before its result, other messages are *held*. They go in once
  the last due call is answered.
- A message of results that answer no call is left out.
- The history's `Ledger` agrees with its entries.

    arrives   call, "Hurry.", result, result for no call
    history   call, result, "Hurry."

Entries are kept in a persistent list, newest first. A longer history shares the whole of a shorter
one, so keeping the history from before each turn is cheap, and a rollback just returns to it.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from itertools import islice

import msgspec
from msgspec.structs import replace
from pyrsistent import PList, PMap, plist, pmap

from turncontext.fragments.base import Item
from turncontext.rules.beliefs import Belief
from turncontext.rules.reading import read_beliefs
from turncontext.session.entries import build_entry, decode_items, get_entry, read_messages
from turncontext.session.records import LogEntry
from turncontext.tokens import Tally
from turncontext.wire.binding import find_unbound
from turncontext.wire.mending import abort_calls
from turncontext.wire.message import Call, Message, Result
from turncontext.wire.pairing import OpenCalls
from turncontext.wire.request import build_request
from turncontext.wire.shape import Shape

# `OpenCalls` keeps a queue of numbered calls for each kind and label.
_QueueKey = tuple[str, str]
_Queue = Sequence[tuple[int, Call]]

_NO_ENTRIES: PList[LogEntry] = plist()


class Reading(msgspec.Struct, frozen=True):
    """The size of a history's first `entries` entries, by a provider's count."""

    tally: Tally = Tally()
    entries: int = 0


class Ledger(msgspec.Struct, frozen=True):
    """What is derived from a history's entries. Ledgers share their parts, so never change one.

    Attributes:
        beliefs: What the model has been told, by section.
        calls: The tool calls that have no result yet.
        held: The entries that wait for the result of a due call, newest first.
        durable: The latest entry of each durable context, such as a goal, by its source.
        endings_owed: The sources that were released, until the model is told that they ended.
        calls_predate_resume: Whether the due calls were open when the session was resumed.
        reading: The provider's latest count. It covers no entries if there has been none.
    """

    beliefs: Mapping[str, Belief] = {}
    calls: OpenCalls = msgspec.field(default_factory=OpenCalls)
    held: PList[LogEntry] = _NO_ENTRIES
    durable: PMap[str, LogEntry] = pmap()
    endings_owed: frozenset[str] = frozenset()
    calls_predate_resume: bool = False
    reading: Reading = Reading()


class History(msgspec.Struct, frozen=True):
    """The entries since the last checkpoint, as they are read and sent in one shape.

    `answered_in` is the shape in which the model last read them, if it has.
    """

    shape: Shape
    newest_first: PList[LogEntry] = _NO_ENTRIES
    size: int = 0  # the length of `newest_first`, which a `PList` would have to count
    ledger: Ledger = Ledger()
    answered_in: Shape | None = None

    def list_entries(self, start: int = 0) -> list[LogEntry]:
        """Return the entries from the index `start` on, oldest first, without the held ones."""
        return list(islice(self.newest_first, max(0, self.size - start)))[::-1]

    def list_all_entries(self) -> list[LogEntry]:
        """Return the entries and then the held ones, oldest first."""
        return self.list_entries() + _list_oldest_first(self.ledger.held)

    def list_durable_entries(self) -> list[LogEntry]:
        """Return the latest entry of each durable context, in the order of the history."""
        latest = self.ledger.durable
        if not latest:
            return []
        return [
            entry
            for entry in self.list_all_entries()
            if entry.durable and latest.get(entry.durable) is entry
        ]

    def build_request(self) -> list[Item]:
        """Return the messages to send for this history, as fresh copies."""
        return build_request(self.shape, self.read_for_request(), kept="before")

    def read_for_request(self) -> list[Message]:
        """Return fresh copies of the messages that a request is made of."""
        return read_messages(self.shape, settle_thinking(self).list_entries())

    def replace_ledger(self, **changes: object) -> "History":
        """Return this history with some fields of its ledger replaced."""
        return replace(self, ledger=replace(self.ledger, **changes))


def extend_history(history: History, entries: Iterable[LogEntry]) -> History:
    """Return `history` with `entries` added, by the rules at the top of this module."""
    shape = history.shape
    messages = read_messages(shape, entries)
    if not messages:
        return history
    old = history.ledger
    calls = old.calls
    if any(message.calls or message.results for message in messages):
        calls = _copy_calls(calls)
    held = old.held
    durable = old.durable
    endings_owed = old.endings_owed
    calls_predate_resume = old.calls_predate_resume
    added: list[Message] = []
    for message in messages:
        entry = get_entry(message)
        if entry.durable is not None:
            durable = durable.set(entry.durable, entry)
            endings_owed -= {entry.durable}
        elif entry.ends is not None:
            durable = durable.discard(entry.ends)
            endings_owed -= {entry.ends}

        if calls.due and entry.by != "model" and not message.results:
            held = held.cons(entry)
            continue
        strays = calls.take(message)
        if strays and message.speaker == "tool" and len(strays) == len(message.results):
            continue
        added.append(message)
        if not calls.due:
            calls_predate_resume = False
        if held and not calls.due:
            added += read_messages(shape, _list_oldest_first(held))
            held = _NO_ENTRIES

    beliefs = read_beliefs(old.beliefs, added, shape, authors_known=True)
    ledger = Ledger(
        # A ledger is kept for each turn, so an equal mapping is shared and not kept twice.
        beliefs=old.beliefs if beliefs == old.beliefs else beliefs,
        calls=_reset_if_none_open(calls),
        held=held,
        durable=durable,
        endings_owed=endings_owed,
        calls_predate_resume=calls_predate_resume,
        reading=old.reading,
    )
    newest_first = history.newest_first.mcons(map(get_entry, added))
    return History(shape, newest_first, history.size + len(added), ledger, history.answered_in)


def settle_thinking(history: History, shape: Shape | None = None) -> History:
    """Return `history` for requests in `shape`, by default its own, with unbound replies flagged.

    Another shape may move or merge earlier messages, which signed thinking depends on.
    """
    shape = shape or history.shape
    if history.answered_in is shape or history.answered_in == shape:
        return history
    if history.answered_in is None:
        return replace(history, answered_in=shape)
    entries = flag_unbound(replace(history, shape=shape), history.list_entries())
    newest_first = history.newest_first
    if any(entry.unbound for entry in entries):
        newest_first = plist(entries, reverse=True)
    return replace(history, newest_first=newest_first, answered_in=shape)


def flag_unbound(
    old: History, entries: Sequence[LogEntry], spared: Iterable[LogEntry] = ()
) -> list[LogEntry]:
    """Return the entries that replace `old`, flagging each reply that they give another prefix.

    Args:
        spared: Those of `entries` that the model made behind their present prefix.
    """
    format = old.shape.format
    replies = decode_items(entry for entry in entries if entry.by == "model")
    if not any(map(format.find_signed_thinking, replies)):
        return list(entries)
    old_shape = old.answered_in or old.shape
    earlier = build_request(old_shape, read_messages(old_shape, old.list_entries()), kept="before")
    messages = read_messages(old.shape, entries)
    request = build_request(old.shape, messages, kept="before")
    unbound = set(map(id, find_unbound(format, messages, request, earlier)))
    is_spared = set(map(id, spared))
    flagged = []
    for entry, message in zip(entries, messages, strict=True):
        if id(message) in unbound and id(entry) not in is_spared:
            entry = replace(entry, unbound=True)
        flagged.append(entry)
    return flagged


def build_aborted_results(history: History) -> list[LogEntry]:
    """Return an aborted result for each due call that the harness has to answer."""
    calls = history.ledger.calls
    if not calls.due:
        return []
    results = abort_calls(history.shape.format, calls.waiting())
    return [build_entry("model", result.raw) for result in results]


def abandon_due_calls(history: History) -> History:
    """Stop waiting for the calls that are due, and let in the entries that were held for them.

    This is for a server's own call, which cannot be given an aborted result.
    """
    ledger = history.ledger
    if not ledger.calls.due:
        return history
    calls = _copy_calls(ledger.calls)
    calls.abandon()
    history = history.replace_ledger(
        calls=_reset_if_none_open(calls), held=_NO_ENTRIES, calls_predate_resume=False
    )
    history = extend_history(history, _list_oldest_first(ledger.held))
    # A held entry began or ended its durable context on arrival, and must not do so again.
    return history.replace_ledger(durable=ledger.durable, endings_owed=ledger.endings_owed)


def release_sources(history: History, sources: Collection[str]) -> History:
    """Stop keeping the durable contexts of `sources`, and note that each is owed an ending."""
    durable = history.ledger.durable
    for source in sources:
        durable = durable.discard(source)
    endings_owed = history.ledger.endings_owed.union(sources)
    return history.replace_ledger(durable=durable, endings_owed=endings_owed)


def split_answers(
    history: History, entries: Sequence[LogEntry]
) -> tuple[list[LogEntry], list[LogEntry]]:
    """Return the entries that answer a call that is due, and then all the others."""
    if not history.ledger.calls.due:
        return [], list(entries)
    calls = OpenCalls(due=_SharedQueues(history.ledger.calls.due))
    answers = []
    others = []
    for message in read_messages(history.shape, entries):
        answered_calls = [calls.answer(result) for result in message.results]
        if any(answered_calls):
            answers.append(get_entry(message))
        else:
            others.append(get_entry(message))
    return answers, others


def find_stray_results(history: History, entries: Iterable[LogEntry]) -> list[Result]:
    """Return the tool results in `entries` that would answer no call if they were added."""
    messages = read_messages(history.shape, (entry for entry in entries if entry.by == "model"))
    if not any(message.results for message in messages):
        return []
    calls = _copy_calls(history.ledger.calls)
    return [stray for message in messages for stray in calls.take(message)]


def _list_oldest_first(newest_first: PList[LogEntry]) -> list[LogEntry]:
    return list(newest_first)[::-1]


def _copy_calls(calls: OpenCalls) -> OpenCalls:
    """Return a copy that may be changed, which a ledger's own may not."""
    if not calls.due and not calls.deferred:
        return OpenCalls()  # Its plain dicts are quicker, and are shared from the next copy on.
    return calls.copy(_SharedQueues)


def _reset_if_none_open(calls: OpenCalls) -> OpenCalls:
    """Number calls from 0 again once none is open, and let go of the emptied maps."""
    return calls if calls.due or calls.deferred else OpenCalls()


class _SharedQueues(MutableMapping[_QueueKey, _Queue]):
    """A mutable mapping for `OpenCalls`, over a `PMap` that its copies share.

    Copying a dict for each result would take time quadratic in the number of parallel calls.
    """

    def __init__(self, source: Mapping[_QueueKey, _Queue]) -> None:
        self._map: PMap[_QueueKey, _Queue]
        if isinstance(source, _SharedQueues):
            self._map = source._map
        else:
            self._map = pmap(source)

    def __getitem__(self, key: _QueueKey) -> _Queue:
        return self._map[key]

    def __setitem__(self, key: _QueueKey, queue: _Queue) -> None:
        self._map = self._map.set(key, queue)

    def __delitem__(self, key: _QueueKey) -> None:
        self._map = self._map.remove(key) or pmap()  # an emptied map would keep all its buckets

    def __iter__(self) -> Iterator[_QueueKey]:
        return iter(self._map)

    def __len__(self) -> int:
        return len(self._map)

    def clear(self) -> None:
        self._map = pmap()
