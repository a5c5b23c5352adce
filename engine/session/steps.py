"""Each operation as a pure function from the state to the one record that it logs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from turncontext.fragments.events import TurnAborted
from turncontext.fragments.wording import Wording
from turncontext.session.entries import entry, from_fragment, with_abandoned_calls_aborted
from turncontext.session.records import Entry, Op, Record
from turncontext.session.state import State
from turncontext.session.window import Window, extend, split_answers
from turncontext.statements import Statement
from turncontext.told import Told, messages_for, updates_needed

Settings = Mapping[str, Statement]


def start_turn(state: State, wanted: Settings, given: Sequence[Entry], wording: Wording) -> Record:
    answers, rest = split_answers(state.window, given)
    window = extend(state.window, answers)[0] if answers else state.window
    return next_record(
        state,
        "turn",
        turns=state.turns + 1,
        started=state.started + 1,
        settings=_changes(state.settings, wanted),
        entries=(*answers, *missing(window, wanted, wording), *with_abandoned_calls_aborted(rest)),
    )


def prompt(state: State, wanted: Settings, wording: Wording) -> Record | None:
    entries = missing(state.window, wanted, wording)
    settings = _changes(state.settings, wanted)
    if not entries and not settings:
        return None
    return next_record(state, "prompt", settings=settings, entries=tuple(entries))


def update(state: State, wanted: Settings) -> Record | None:
    settings = _changes(state.settings, wanted)
    return next_record(state, "settings", settings=settings) if settings else None


def append(state: State, op: Op, entries: Sequence[Entry]) -> Record | None:
    return next_record(state, op, entries=tuple(entries)) if entries else None


def interrupt(state: State, wording: Wording) -> Record:
    entries = (*state.window.aborted_outputs(), from_fragment(TurnAborted(), wording))
    return next_record(state, "interrupt", entries=entries)


def release(state: State, source: str) -> Record | None:
    is_durable = source in state.window.standing.durable
    return next_record(state, "release", released=(source,)) if is_durable else None


def rollback(state: State, turns: int) -> Record:
    """Leave `turns` turns, where the first to go began in the live window."""
    return next_record(state, "rollback", turns=turns)


def rollback_to(state: State, turns: int, earlier: Window) -> Record:
    """Go back across a checkpoint. The result is one too, so that opening never looks further."""
    entries, standing = earlier.everything(), earlier.standing
    sources = {entry.durable for entry in entries if entry.durable is not None}
    return checkpoint(
        state,
        entries,
        standing.told,
        reason="rollback",
        turns=turns,
        released=tuple(sorted(sources.difference(standing.durable))),
    )


def checkpoint(
    state: State, entries: Iterable[Entry], told: Mapping[str, Told], **fields: Any
) -> Record:
    """A record that needs no earlier one. `told` is what stands after `entries`."""
    unknown = {section: last.role for section, last in told.items() if last.status == "unknown"}
    fields = {"settings": dict(state.settings), **fields}
    return next_record(state, "checkpoint", entries=tuple(entries), unknown=unknown, **fields)


def missing(window: Window, wanted: Settings, wording: Wording) -> list[Entry]:
    """What a request needs first: an output for each open call, then the updates."""
    outputs = window.aborted_outputs()
    if outputs:
        window, _ = extend(window, outputs)  # lets in held messages, which may be look-alikes
    updates = updates_needed(window.standing.told, wanted)
    return [*outputs, *(entry("harness", item) for item in messages_for(updates, wording))]


def ready_to_send(state: State, wanted: Settings, wording: Wording) -> Window:
    return extend(state.window, missing(state.window, wanted, wording))[0]


def next_record(state: State, op: Op, **fields: Any) -> Record:
    return Record(op, state.seq + 1, **{"turns": state.turns, "started": state.started, **fields})


def _changes(old: Settings, new: Settings) -> dict[str, Statement | None]:
    if old is new:
        return {}
    changed = {section: new[section] for section in new if old.get(section) != new[section]}
    return {**changed, **dict.fromkeys(section for section in old if section not in new)}
