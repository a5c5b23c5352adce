"""Each operation as a pure function from the state to the one record that it logs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from turncontext.fragments.checks import invalid
from turncontext.fragments.events import TurnAborted
from turncontext.fragments.internal import Ending
from turncontext.fragments.wording import Wording
from turncontext.rules.beliefs import Belief
from turncontext.rules.statements import Options, Statement, Statements
from turncontext.rules.updates import find_updates, render_updates
from turncontext.session.entries import active_sources, entry, with_abandoned_calls_aborted
from turncontext.session.given import from_fragment
from turncontext.session.records import LogEntry, Op, Record
from turncontext.session.revisions import as_logged
from turncontext.session.state import SessionState
from turncontext.session.window import History, extend, gone_on, split_answers


def start_turn(
    state: SessionState, wanted: Statements, given: Sequence[LogEntry], wording: Wording
) -> Record:
    answers, rest = split_answers(state.window, given)
    window = extend(state.window, answers) if answers else state.window
    outputs, window = _answered(window)
    updates = updates_for(gone_on(window), wanted, wording)
    # The input may word an ending itself, or begin the source anew.
    updates += _endings(extend(window, rest) if window.standing.endings_owed else window, wording)
    return next_record(
        state,
        "turn",
        turns=state.turns + 1,
        started=state.started + 1,
        entries=(
            *answers,
            *outputs,
            *updates,
            *with_abandoned_calls_aborted(window.shape, rest),
        ),
        **_changes(state.settings, wanted),
    )


def prompt(state: SessionState, wanted: Statements, wording: Wording) -> Record | None:
    entries = missing(state.window, wanted, wording)
    changes = _changes(state.settings, wanted)
    if not entries and not changes:
        return None
    return next_record(state, "prompt", entries=tuple(entries), **changes)


def update(state: SessionState, wanted: Statements) -> Record | None:
    changes = _changes(state.settings, wanted)
    return next_record(state, "settings", **changes) if changes else None


def append(state: SessionState, op: Op, entries: Sequence[LogEntry]) -> Record | None:
    return next_record(state, op, entries=tuple(entries)) if entries else None


def interrupt(state: SessionState, wording: Wording) -> Record:
    window = state.window
    entries = (*window.aborted_outputs(), from_fragment(window.shape, TurnAborted(), wording))
    return next_record(state, "interrupt", entries=entries)


def release(state: SessionState, source: str) -> Record | None:
    window = state.window
    if not isinstance(source, str):
        raise invalid("source", source, 'the source of an InternalContext, such as "goal"')
    # An adopted history does not show what was durable, only what it last said.
    is_active = source in window.standing.durable or (
        source not in window.standing.endings_owed
        and source in active_sources(window.shape, window.everything())
    )
    return next_record(state, "release", released=(source,)) if is_active else None


def rollback(state: SessionState, turns: int) -> Record:
    """Leave `turns` turns, where the first to go began in the live window."""
    return next_record(state, "rollback", turns=turns)


def rollback_to(state: SessionState, turns: int, earlier: History) -> Record:
    """Go back across a checkpoint. The result is one too, so that opening never looks further."""
    entries = with_abandoned_calls_aborted(earlier.shape, earlier.everything())
    standing = earlier.standing
    return checkpoint(
        state,
        entries,
        standing.told,
        reason="rollback",
        turns=turns,
        released=tuple(sorted(standing.endings_owed)),
    )


def checkpoint(
    state: SessionState, entries: Iterable[LogEntry], told: Mapping[str, Belief], **fields: Any
) -> Record:
    """A record that needs no earlier one. `told` is what stands after `entries`."""
    unknown = {section: last.role for section, last in told.items() if last.status == "unknown"}
    fields |= _changes(Statements({}, Options()), state.settings)
    return next_record(state, "checkpoint", entries=tuple(entries), unknown=unknown, **fields)


def missing(window: History, wanted: Statements, wording: Wording) -> list[LogEntry]:
    """What a request needs first: an output for each open call, then the updates."""
    outputs, window = _answered(window)
    if window.standing.calls.due:
        return outputs  # the server is in the middle of its own call, and takes no text
    return [*outputs, *updates_for(window, wanted, wording), *_endings(window, wording)]


def updates_for(window: History, wanted: Statements, wording: Wording) -> list[LogEntry]:
    items = render_updates(find_updates(window.standing.told, wanted), wording)
    return [entry("harness", window.shape.convert(item)) for item in items]


def _endings(window: History, wording: Wording) -> list[LogEntry]:
    endings = (Ending.of(source, wording) for source in sorted(window.standing.endings_owed))
    return [from_fragment(window.shape, ending, wording) for ending in endings]


def _answered(window: History) -> tuple[list[LogEntry], History]:
    outputs = window.aborted_outputs()
    # That lets in held messages, which may be look-alikes.
    return outputs, extend(window, outputs) if outputs else window


def ready_to_send(state: SessionState, wanted: Statements, wording: Wording) -> History:
    return extend(state.window, missing(state.window, wanted, wording))


def next_record(state: SessionState, op: Op, **fields: Any) -> Record:
    if op != "checkpoint":  # a reader that knows no endings has to stop carrying their sources too
        last = {new.durable or new.ends: new for new in fields.get("entries", ())}
        fields.setdefault("released", tuple(new.ends for new in last.values() if new.ends))
    return Record(op, state.seq + 1, **{"turns": state.turns, "started": state.started, **fields})


def _changes(old: Statements, new: Statements) -> dict[str, Any]:
    """The fields of a record that lead from one to the other. There are none if nothing differs."""
    settings: dict[str, Statement | None] = {}
    revisions = {}
    for section, statement in new.items():
        if old.get(section) != statement:
            settings[section], revision = as_logged(old.get(section), statement)
            if revision is not None:
                revisions[section] = revision
    settings |= dict.fromkeys(section for section in old if section not in new)
    options = None if new.options == old.options else new.options
    fields = {"settings": settings, "revisions": revisions, "options": options}
    return {name: value for name, value in fields.items() if value}
