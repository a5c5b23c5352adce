"""The live history as an immutable value, and the one way in which it grows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce

import msgspec
from pyrsistent import PMap, pmap

from turncontext.fragments.base import Item
from turncontext.rules.beliefs import Belief
from turncontext.rules.reading import read_beliefs
from turncontext.session.entries import entry, messages_of
from turncontext.session.open_calls import FrozenCalls
from turncontext.session.records import LogEntry
from turncontext.session.stack import Stack
from turncontext.wire.mending import abort_calls
from turncontext.wire.message import Call, Message, Result
from turncontext.wire.request import build_request
from turncontext.wire.shape import Shape

_EMPTY: Stack[LogEntry] = Stack()


class Ledger(msgspec.Struct, frozen=True):
    """All that follows from the first `size` entries. Its mappings are never changed in place."""

    size: int = 0
    told: Mapping[str, Belief] = {}
    calls: FrozenCalls = FrozenCalls()
    # Messages that arrived while a call was due. They go in after its output (P4).
    held: Stack[LogEntry] = _EMPTY
    durable: PMap[str, LogEntry] = pmap()
    endings_owed: frozenset[str] = frozenset()  # released sources, until the history says so


class History(msgspec.Struct, frozen=True):
    """The entries since the last checkpoint."""

    shape: Shape = Shape()
    entries: Stack[LogEntry] = _EMPTY
    standing: Ledger = Ledger()

    def everything(self) -> list[LogEntry]:
        return [*self.entries, *self.standing.held]

    def request(self) -> list[Item]:
        """Fresh copies of the entries, placed and repaired."""
        return build_request(self.shape, messages_of(self.shape, self.entries), kept="before")

    def due_calls(self) -> list[Call]:
        return self.standing.calls.thawed().waiting() if self.standing.calls.due else []

    def aborted_outputs(self) -> list[LogEntry]:
        return [entry("model", m.raw) for m in abort_calls(self.shape.format, self.due_calls())]

    def amended(self, **changes: object) -> "History":
        standing = msgspec.structs.replace(self.standing, **changes)
        return History(self.shape, self.entries, standing)

    def released(self, sources: Collection[str]) -> "History":
        durable, owed = self.standing.durable, self.standing.endings_owed
        return self.amended(
            durable=reduce(PMap.discard, sources, durable), endings_owed=owed.union(sources)
        )

    def carried(self) -> list[LogEntry]:
        """The latest durable entry of each source, in the order of the history."""
        durable = self.standing.durable
        return [old for old in self.everything() if old.durable and durable.get(old.durable) is old]

    def rewound(self, earlier: Ledger) -> "History":
        return History(self.shape, self.entries.first(earlier.size), earlier)


def extend(window: History, entries: Iterable[LogEntry]) -> History:
    """The window with `entries` added, except for outputs that answer no call."""
    before, shape = window.standing, window.shape
    calls, held = before.calls.thawed(), before.held
    durable, owed = before.durable, before.endings_owed
    added: list[Message] = []
    for message in messages_of(shape, entries):
        new: LogEntry = message.entry
        if new.durable is not None:
            durable, owed = durable.set(new.durable, new), owed - {new.durable}
        elif new.ends is not None:
            durable, owed = durable.discard(new.ends), owed - {new.ends}
        if calls.due and new.by != "model" and not message.results:
            held = held.extended([new])
            continue
        lost = calls.take(message)
        if lost and message.speaker == "tool" and len(lost) == len(message.results):
            continue
        added.append(message)
        if held and not calls.due:
            added += messages_of(shape, held)
            held = _EMPTY
    told = read_beliefs(before.told, added, shape, authors_known=True)
    standing = Ledger(
        size=before.size + len(added),
        told=before.told if told == before.told else told,  # shared, as each turn keeps one
        calls=FrozenCalls.of(calls),
        held=held,
        durable=durable,
        endings_owed=owed,
    )
    return History(shape, window.entries.extended(m.entry for m in added), standing)


def find_stray_results(window: History, entries: Iterable[LogEntry]) -> list[Result]:
    """The results that would answer no call."""
    calls, outputs = window.standing.calls.thawed(), (new for new in entries if new.by == "model")
    return [lost for m in messages_of(window.shape, outputs) for lost in calls.take(m)]


def gone_on(window: History) -> History:
    """Stop waiting for a server to finish its own call, and let in what was held for it."""
    standing = window.standing
    if not standing.calls.due:
        return window
    calls = standing.calls.thawed()
    calls.abandon()
    window = extend(window.amended(calls=FrozenCalls.of(calls), held=_EMPTY), standing.held)
    return window.amended(durable=standing.durable, endings_owed=standing.endings_owed)


def split_answers(
    window: History, entries: Sequence[LogEntry]
) -> tuple[list[LogEntry], list[LogEntry]]:
    """Those of `entries` that answer the calls that are due, and all the rest."""
    if not window.standing.calls.due:
        return [], list(entries)
    calls = FrozenCalls(window.standing.calls.due).thawed()
    answers: list[LogEntry] = []
    rest: list[LogEntry] = []
    for message in messages_of(window.shape, entries):
        found = [calls.answer(result) for result in message.results]
        (answers if any(found) else rest).append(message.entry)
    return answers, rest
