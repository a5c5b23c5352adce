"""The live history as an immutable value, and the one way in which it grows."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
from pyrsistent import PVector, pvector

from turncontext.session.calls import Call, call_in, is_output
from turncontext.session.entries import entry, item_of
from turncontext.session.records import Entry
from turncontext.told import Told, after_reading


class Standing(msgspec.Struct, frozen=True):
    """All that follows from the first `size` entries. Its mappings are never changed in place."""

    size: int = 0
    told: Mapping[str, Told] = {}
    open_calls: tuple[Call, ...] = ()
    # Messages that arrived while a call was open. They go in after its output (P4).
    held: tuple[Entry, ...] = ()
    durable: Mapping[str, Entry] = {}


class Window(msgspec.Struct, frozen=True):
    """The entries since the last checkpoint."""

    entries: PVector[Entry] = pvector()
    standing: Standing = Standing()

    def everything(self) -> list[Entry]:
        return [*self.entries, *self.standing.held]

    def count(self) -> int:
        return self.standing.size + len(self.standing.held)

    def aborted_outputs(self) -> list[Entry]:
        return [entry("model", call.aborted_output()) for call in self.standing.open_calls]

    def amended(self, **changes: object) -> "Window":
        return Window(self.entries, msgspec.structs.replace(self.standing, **changes))

    def rewound(self, earlier: Standing) -> "Window":
        return Window(self.entries[: earlier.size], earlier)


def extend(window: Window, entries: Iterable[Entry]) -> tuple[Window, list[Entry]]:
    """The window with `entries` added, and those left out: outputs that answer no call."""
    before = window.standing
    open_calls, held, durable = list(before.open_calls), list(before.held), before.durable
    added, unpaired, read = [], [], []
    for new in entries:
        item = item_of(new)
        if new.durable is not None:
            durable = {**durable, new.durable: new}
        if open_calls and new.by != "model":
            held.append(new)
            continue
        if call := call_in(item):
            open_calls.append(call)
        elif is_output(item):
            call = next((call for call in open_calls if call.is_answered_by(item)), None)
            if call is None:
                unpaired.append(new)
                continue
            open_calls.remove(call)
        added.append(new)
        read.append(item)
        if held and not open_calls:
            added += held
            read += map(item_of, held)
            held = []
    told = after_reading(before.told, read)
    standing = Standing(
        size=before.size + len(added),
        told=before.told if told == before.told else told,  # shared, as each turn keeps one
        open_calls=tuple(open_calls),
        held=tuple(held),
        durable=durable,
    )
    return Window(window.entries.extend(added), standing), unpaired


def split_answers(window: Window, entries: Sequence[Entry]) -> tuple[list[Entry], list[Entry]]:
    """The outputs among `entries` that answer the window's open calls, and all the rest."""
    waiting = list(window.standing.open_calls)
    answers, rest = [], []
    for new in entries:
        call = next((call for call in waiting if call.is_answered_by(item_of(new))), None)
        if call is None:
            rest.append(new)
        else:
            waiting.remove(call)
            answers.append(new)
    return answers, rest
