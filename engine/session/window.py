"""The live history as an immutable value, and the one way in which it grows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce

import msgspec
from pyrsistent import PMap, pmap

from turncontext.fragments.base import Item
from turncontext.reading import after_reading
from turncontext.session.entries import entry, messages_of
from turncontext.session.open_calls import FrozenCalls
from turncontext.session.records import LoggedItem
from turncontext.session.stack import Stack
from turncontext.settings_diff import Told
from turncontext.wire.delivery import Delivery
from turncontext.wire.message import Call, Message, Result
from turncontext.wire.repair import aborted
from turncontext.wire.request import request_for

_EMPTY: Stack[LoggedItem] = Stack()


class Standing(msgspec.Struct, frozen=True):
    """All that follows from the first `size` entries. Its mappings are never changed in place."""

    size: int = 0
    told: Mapping[str, Told] = {}
    calls: FrozenCalls = FrozenCalls()
    # Messages that arrived while a call was due. They go in after its output (P4).
    held: Stack[LoggedItem] = _EMPTY
    durable: PMap[str, LoggedItem] = pmap()
    endings_owed: frozenset[str] = frozenset()  # released sources, until the history says so


class Window(msgspec.Struct, frozen=True):
    """The entries since the last checkpoint."""

    delivery: Delivery = Delivery()
    entries: Stack[LoggedItem] = _EMPTY
    standing: Standing = Standing()

    def everything(self) -> list[LoggedItem]:
        return [*self.entries, *self.standing.held]

    def request(self) -> list[Item]:
        """Fresh copies of the entries, placed and repaired."""
        return request_for(self.delivery, messages_of(self.delivery, self.entries), kept="before")

    def due_calls(self) -> list[Call]:
        return self.standing.calls.thawed().waiting() if self.standing.calls.due else []

    def aborted_outputs(self) -> list[LoggedItem]:
        return [entry("model", m.raw) for m in aborted(self.delivery.format, self.due_calls())]

    def amended(self, **changes: object) -> "Window":
        standing = msgspec.structs.replace(self.standing, **changes)
        return Window(self.delivery, self.entries, standing)

    def released(self, sources: Collection[str]) -> "Window":
        durable, owed = self.standing.durable, self.standing.endings_owed
        return self.amended(
            durable=reduce(PMap.discard, sources, durable), endings_owed=owed.union(sources)
        )

    def carried(self) -> list[LoggedItem]:
        """The latest durable entry of each source, in the order of the history."""
        durable = self.standing.durable
        return [old for old in self.everything() if old.durable and durable.get(old.durable) is old]

    def rewound(self, earlier: Standing) -> "Window":
        return Window(self.delivery, self.entries.first(earlier.size), earlier)


def extend(window: Window, entries: Iterable[LoggedItem]) -> Window:
    """The window with `entries` added, except for outputs that answer no call."""
    before, delivery = window.standing, window.delivery
    calls, held = before.calls.thawed(), before.held
    durable, owed = before.durable, before.endings_owed
    added: list[Message] = []
    for message in messages_of(delivery, entries):
        new: LoggedItem = message.origin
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
            added += messages_of(delivery, held)
            held = _EMPTY
    told = after_reading(before.told, added, delivery, authors_known=True)
    standing = Standing(
        size=before.size + len(added),
        told=before.told if told == before.told else told,  # shared, as each turn keeps one
        calls=FrozenCalls.of(calls),
        held=held,
        durable=durable,
        endings_owed=owed,
    )
    return Window(delivery, window.entries.extended(m.origin for m in added), standing)


def strays_among(window: Window, entries: Iterable[LoggedItem]) -> list[Result]:
    """The results that would answer no call."""
    calls, outputs = window.standing.calls.thawed(), (new for new in entries if new.by == "model")
    return [lost for m in messages_of(window.delivery, outputs) for lost in calls.take(m)]


def gone_on(window: Window) -> Window:
    """Stop waiting for a server to finish its own call, and let in what was held for it."""
    standing = window.standing
    if not standing.calls.due:
        return window
    calls = standing.calls.thawed()
    calls.abandon()
    window = extend(window.amended(calls=FrozenCalls.of(calls), held=_EMPTY), standing.held)
    return window.amended(durable=standing.durable, endings_owed=standing.endings_owed)


def split_answers(
    window: Window, entries: Sequence[LoggedItem]
) -> tuple[list[LoggedItem], list[LoggedItem]]:
    """Those of `entries` that answer the calls that are due, and all the rest."""
    if not window.standing.calls.due:
        return [], list(entries)
    calls = FrozenCalls(window.standing.calls.due).thawed()
    answers: list[LoggedItem] = []
    rest: list[LoggedItem] = []
    for message in messages_of(window.delivery, entries):
        found = [calls.answer(result) for result in message.results]
        (answers if any(found) else rest).append(message.origin)
    return answers, rest
