"""A session's operations, each as a pure function from the state to the record that it logs.

A step changes nothing. `Session` writes the record and then applies it, so an operation happens
wholly or not at all. A step that returns None has nothing to log. `wanted` is always the
statements of the caller's context. The steps that replace the history are in `compaction.py`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from turncontext.fragments.checks import invalid
from turncontext.fragments.events import TurnAborted
from turncontext.fragments.internal import Ending, end_inherited_context
from turncontext.fragments.wording import Wording
from turncontext.rules.beliefs import Belief
from turncontext.rules.statements import Statement, Statements
from turncontext.rules.updates import find_missing_items
from turncontext.session.entries import (
    answer_abandoned_calls,
    build_entry,
    build_event_entry,
    find_active_sources,
    read_messages,
    rebuild_entries,
)
from turncontext.session.history import (
    History,
    abandon_due_calls,
    build_aborted_results,
    extend_history,
    split_answers,
)
from turncontext.session.records import (
    LogEntry,
    LoggedShape,
    Op,
    Origin,
    Reason,
    Record,
    round_trip,
)
from turncontext.session.revisions import build_revision
from turncontext.session.state import NO_SETTINGS, SessionState, apply_record, build_empty_state
from turncontext.tokens import Tally
from turncontext.wire.mending import drop_open_calls
from turncontext.wire.usage import Usage


def start_turn(
    state: SessionState, wanted: Statements, given: Sequence[LogEntry], wording: Wording
) -> Record:
    """Start a turn whose input is `given`.

    The entries come in this order: the results in the input that answer due calls, aborted results
    for the other due calls, the updates, the endings that are owed, and the rest of the input.
    """
    answers, rest = split_answers(state.history, given)
    history = extend_history(state.history, answers)
    aborted = build_aborted_results(history)
    history = extend_history(history, aborted)
    updates = build_updates(abandon_due_calls(history), wanted, wording)
    endings = []
    if history.ledger.endings_owed:
        # No ending is needed for a source that the input itself ends, or begins anew.
        endings = _build_endings(extend_history(history, rest), wording)
    rest = answer_abandoned_calls(history.shape, rest)
    return _build_record(
        state,
        "turn",
        turns=state.turns + 1,
        started=state.started + 1,
        entries=(*answers, *aborted, *updates, *endings, *rest),
        **_find_changes(state.settings, wanted, wording),
    )


def prompt(state: SessionState, wanted: Statements, wording: Wording) -> Record | None:
    """Append what the next request lacks. A request in another shape is logged in any case."""
    entries = _build_missing_entries(state.history, wanted, wording)
    changes = _find_changes(state.settings, wanted, wording)
    has_new_shape = state.history.shape != state.shapes.last_request
    if not entries and not changes and not has_new_shape:
        return None
    return _build_record(state, "prompt", entries=tuple(entries), **changes)


def update(state: SessionState, wanted: Statements, wording: Wording) -> Record | None:
    """Log new settings without stating them."""
    changes = _find_changes(state.settings, wanted, wording)
    if not changes:
        return None
    return _build_record(state, "settings", **changes)


def append(state: SessionState, op: Op, entries: Sequence[LogEntry]) -> Record | None:
    """Append `entries` as they are."""
    if not entries:
        return None
    return _build_record(state, op, entries=tuple(entries))


def record_response(
    state: SessionState, entries: Sequence[LogEntry], usage: Usage, size: Tally
) -> Record:
    """Append output that reports its usage. That is logged even if the reply is empty."""
    return _build_record(state, "record", entries=tuple(entries), usage=usage, size=size)


def interrupt(state: SessionState, wording: Wording) -> Record:
    """Abort the due calls, and tell the model that the user stopped the turn."""
    aborted = build_aborted_results(state.history)
    notice = build_event_entry(state.history.shape, TurnAborted(), wording)
    return _build_record(state, "interrupt", entries=(*aborted, notice))


def release(state: SessionState, source: str) -> Record | None:
    """Release the internal context of `source`, if it is active.

    Raises:
        InvalidValue: `source` is no string.
    """
    if not isinstance(source, str):
        raise invalid("source", source, 'the source of an InternalContext, such as "goal"')
    history = state.history
    if source not in history.ledger.durable:
        if source in history.ledger.endings_owed:
            return None
        # An adopted history does not say which contexts were durable, so its text has to tell.
        if source not in find_active_sources(history.shape, history.list_all_entries()):
            return None
    return _build_record(state, "release", released=(source,))


def roll_back(state: SessionState, turns: int) -> Record:
    """Leave `turns` turns. Those that go must all have begun since the last checkpoint."""
    return _build_record(state, "rollback", turns=turns)


def roll_back_across_checkpoint(state: SessionState, turns: int, earlier: History) -> Record:
    """Leave `turns` turns, whose history was `earlier`.

    The record is itself a checkpoint, so that opening the log never has to read further back.
    """
    entries = answer_abandoned_calls(earlier.shape, earlier.list_all_entries())
    ledger = earlier.ledger
    checkpoint = build_checkpoint(state, "rollback", entries, ledger.beliefs, ledger.endings_owed)
    if ledger.reading.entries:
        reading = ledger.reading
        checkpoint = replace(checkpoint, size=reading.tally, size_covers=reading.entries)
    return replace(checkpoint, turns=turns)


def fork(state: SessionState, wanted: Statements, wording: Wording, origin: Origin) -> Record:
    """Return a fork's first record of its own. It follows copies of the lines up to `state`."""
    changes = _find_changes(state.settings, wanted, wording)
    return _build_record(state, "settings", origin=origin, **changes)


def spawn(
    parent: SessionState,
    wanted: Statements,
    given: Sequence[LogEntry],
    wording: Wording,
    origin: Origin,
) -> list[Record]:
    """Return the records of a sub-agent's log, whose header must have the parent's current shape.

    The first adopts the parent's history, without its open calls and with nothing durable. The
    second starts a turn, which says that the parent's durable contexts are not the sub-agent's.
    """
    shape = parent.history.shape
    ledger = parent.history.ledger
    messages = drop_open_calls(shape.format, read_messages(shape, parent.history.list_entries()))
    inherited = [replace(entry, durable=None, ends=None) for entry in rebuild_entries(messages)]
    empty = replace(build_empty_state(shape, shape), settings=parent.settings)
    adoption = build_checkpoint(empty, "adoption", inherited, ledger.beliefs)
    adoption = replace(adoption, origin=origin)

    # A goal in a history that the parent adopted is not marked as durable.
    adopted_goal = find_active_sources(shape, inherited) & {"goal"}
    sources = sorted({*ledger.durable, *ledger.endings_owed, *adopted_goal})
    endings = (end_inherited_context(source, wording) for source in sources)
    notices = [build_event_entry(shape, ending, wording) for ending in endings]
    _, stored_adoption = round_trip(adoption)
    child = apply_record(empty, stored_adoption)
    return [adoption, start_turn(child, wanted, [*notices, *given], wording)]


def build_checkpoint(
    state: SessionState,
    reason: Reason,
    entries: Iterable[LogEntry],
    beliefs: Mapping[str, Belief],
    endings_owed: Iterable[str] = (),
) -> Record:
    """Return a record that holds all the settings, and `entries` as the whole history.

    Args:
        beliefs: What the model has been told once it has read `entries`. Only the sections in
            doubt are logged, since a reader gets the others from the entries.
        endings_owed: The released sources whose ending the model has yet to be told.
    """
    unknown = {
        section: belief.role for section, belief in beliefs.items() if belief.status == "unknown"
    }
    has_default_options = state.settings.options == NO_SETTINGS.options
    return _build_record(
        state,
        "checkpoint",
        reason=reason,
        settings=dict(state.settings),
        options=None if has_default_options else state.settings.options,
        entries=tuple(entries),
        unknown=unknown,
        released=tuple(sorted(endings_owed)),
    )


def preview_prompt(state: SessionState, wanted: Statements, wording: Wording) -> History:
    """Return the history as `prompt` would leave it."""
    return extend_history(state.history, _build_missing_entries(state.history, wanted, wording))


def build_updates(history: History, wanted: Statements, wording: Wording) -> list[LogEntry]:
    """Return the entries that make what `history` has told the model equal to `wanted`."""
    items = find_missing_items(history.ledger.beliefs, wanted, wording)
    return [build_entry("harness", history.shape.convert(item)) for item in items]


def _build_missing_entries(
    history: History, wanted: Statements, wording: Wording
) -> list[LogEntry]:
    """Return what a request needs first: a result for each due call, then updates and endings."""
    aborted = build_aborted_results(history)
    # The results let in the held messages, which may look like updates and so call for new ones.
    history = extend_history(history, aborted)
    if history.ledger.calls.due:
        return aborted  # The server is in the middle of its own call, and takes no text.
    return [*aborted, *build_updates(history, wanted, wording), *_build_endings(history, wording)]


def _build_endings(history: History, wording: Wording) -> list[LogEntry]:
    return [
        build_event_entry(history.shape, Ending.of(source, wording), wording)
        for source in sorted(history.ledger.endings_owed)
    ]


def _build_record(state: SessionState, op: Op, **fields: Any) -> Record:
    """Return the record that follows `state`. It has the state's counts unless `fields` differ."""
    shape = state.history.shape
    if shape != state.shapes.header:
        fields["shape"] = LoggedShape(shape.role, shape.placement)
    fields.setdefault("turns", state.turns)
    fields.setdefault("started", state.started)
    return Record(op, seq=state.seq + 1, **fields)


def _find_changes(old: Statements, new: Statements, wording: Wording) -> dict[str, Any]:
    """Return the fields of a record that lead from `old` to `new`, or none if nothing differs."""
    settings: dict[str, Statement | None] = {}
    revisions = {}
    for section, statement in new.items():
        if old.get(section) != statement:
            settings[section], revision = build_revision(old.get(section), statement, wording)
            if revision is not None:
                revisions[section] = revision
    for section in old:
        if section not in new:
            settings[section] = None

    fields: dict[str, Any] = {}
    if settings:
        fields["settings"] = settings
        fields["revisions"] = revisions
    if new.options != old.options:
        fields["options"] = new.options
    return fields
