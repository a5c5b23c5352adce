"""A session's operations, each as a pure function from the state to the record that it logs.

A step changes nothing. `Session` writes the record and then applies it, so an operation happens
wholly or not at all. A step that returns None has nothing to log. `wanted` is always the
statements of the caller's context. The steps that replace the history are in `compaction.py` and
`given_lists.py`, and those that begin another session in `branches.py`.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from turncontext.fragments.checks import invalid
from turncontext.fragments.events import TurnAborted
from turncontext.fragments.internal import Ending
from turncontext.fragments.wording import Wording
from turncontext.rules.beliefs import Belief
from turncontext.rules.offers import attach_tools
from turncontext.rules.statements import Statement, Statements
from turncontext.rules.updates import find_updates, render_updates
from turncontext.session.entries import (
    answer_abandoned_calls,
    build_entry,
    build_event_entry,
    find_active_sources,
    read_messages,
)
from turncontext.session.history import (
    History,
    abandon_due_calls,
    extend_history,
    settle_thinking,
    split_answers,
)
from turncontext.session.records import LogEntry, LoggedShape, Op, Reason, Record
from turncontext.session.recovery import abort_due_calls, count_repeated_messages, retract_messages
from turncontext.session.retention import is_system_prompt
from turncontext.session.revisions import build_revision
from turncontext.session.state import NO_SETTINGS, LostSettings, SessionState
from turncontext.tokens import Tally
from turncontext.wire.usage import Usage


def start_turn(
    state: SessionState, wanted: Statements, given: Sequence[LogEntry], wording: Wording
) -> Record:
    """Start a turn whose input is `given`.

    The entries come in this order: the results in the input that answer due calls, aborted results
    for the other due calls, the updates, the endings that are owed, and the rest of the input. A
    system prompt that opens the first input stays first.
    """
    opening = given[: _count_system_prompts(state.history, given)]
    answers, rest = split_answers(state.history, given[len(opening) :])
    history = extend_history(state.history, [*opening, *answers])
    retracts = count_repeated_messages(history, state.turn_start)
    history = retract_messages(history, retracts)
    aborted = abort_due_calls(history, wording)
    history = extend_history(history, aborted)
    updates = build_updates(abandon_due_calls(history), wanted, wording)
    endings = []
    if history.ledger.endings_owed:
        # No ending is needed for a source that the input itself ends, or begins anew.
        endings = _build_endings(extend_history(history, rest), wording)
    rest = answer_abandoned_calls(history.shape, rest)
    return build_record(
        state,
        "turn",
        turns=state.turns + 1,
        started=state.started + 1,
        entries=(*opening, *answers, *aborted, *updates, *endings, *rest),
        retracts=retracts,
        **find_changes(state.settings, wanted, wording),
    )


def prompt(state: SessionState, wanted: Statements, wording: Wording) -> Record | None:
    """Append what the next request lacks. A request in another shape is logged in any case."""
    retracts = count_repeated_messages(state.history, state.turn_start)
    entries = _build_missing_entries(retract_messages(state.history, retracts), wanted, wording)
    changes = find_changes(state.settings, wanted, wording)
    has_new_shape = state.history.shape != state.shapes.last_request
    if not entries and not changes and not retracts and not has_new_shape:
        return None
    return build_record(state, "prompt", entries=tuple(entries), retracts=retracts, **changes)


def update(state: SessionState, wanted: Statements, wording: Wording) -> Record | None:
    """Log new settings without stating them."""
    changes = find_changes(state.settings, wanted, wording)
    if not changes:
        return None
    return build_record(state, "settings", **changes)


def append(state: SessionState, op: Op, entries: Sequence[LogEntry]) -> Record | None:
    """Append `entries` as they are."""
    if not entries:
        return None
    return build_record(state, op, entries=tuple(entries))


def record_response(
    state: SessionState, entries: Sequence[LogEntry], usage: Usage, size: Tally
) -> Record:
    """Append output that reports its usage. That is logged even if the reply is empty."""
    return build_record(state, "record", entries=tuple(entries), usage=usage, size=size)


def interrupt(state: SessionState, wording: Wording) -> Record:
    """Abort the due calls, and tell the model that the user stopped the turn."""
    retracts = count_repeated_messages(state.history, state.turn_start)
    aborted = abort_due_calls(retract_messages(state.history, retracts), wording)
    notice = build_event_entry(state.history.shape, TurnAborted(), wording)
    return build_record(state, "interrupt", entries=(*aborted, notice), retracts=retracts)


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
    return build_record(state, "release", released=(source,))


def roll_back(state: SessionState, turns: int) -> Record:
    """Leave `turns` turns. Those that go must all have begun since the last checkpoint."""
    return build_record(state, "rollback", turns=turns)


def roll_back_across_checkpoint(state: SessionState, turns: int, earlier: History) -> Record:
    """Leave `turns` turns, whose history was `earlier`.

    The record is itself a checkpoint, so that opening the log never has to read further back.
    """
    entries = answer_abandoned_calls(earlier.shape, settle_thinking(earlier).list_all_entries())
    ledger = earlier.ledger
    checkpoint = build_checkpoint(state, "rollback", entries, ledger.beliefs, ledger.endings_owed)
    if ledger.reading.entries:
        reading = ledger.reading
        checkpoint = replace(checkpoint, size=reading.tally, size_covers=reading.entries)
    return replace(checkpoint, turns=turns)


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
    return build_record(
        state,
        "checkpoint",
        reason=reason,
        settings=dict(state.settings),
        options=None if has_default_options else state.settings.options,
        entries=tuple(entries),
        settings_lost=isinstance(state.settings, LostSettings),
        unknown=unknown,
        unknown_tools={one: beliefs[one].tools for one in unknown if beliefs[one].tools},
        released=tuple(sorted(endings_owed)),
    )


def preview_prompt(state: SessionState, wanted: Statements, wording: Wording) -> History:
    """Return the history as `prompt` would leave it."""
    retracts = count_repeated_messages(state.history, state.turn_start)
    history = retract_messages(state.history, retracts)
    return extend_history(history, _build_missing_entries(history, wanted, wording))


def build_updates(history: History, wanted: Statements, wording: Wording) -> list[LogEntry]:
    """Return the entries that make what `history` has told the model equal to `wanted`."""
    if isinstance(wanted, LostSettings):
        return []
    updates = find_updates(history.ledger.beliefs, wanted)
    items = list(map(history.shape.convert, render_updates(updates, wording)))
    return [build_entry("harness", item) for item in attach_tools(history.shape, items, updates)]


def _count_system_prompts(history: History, given: Sequence[LogEntry]) -> int:
    """Return how many of `given` would open the history with the caller's own instructions."""
    if history.size or not history.shape.format.system_prompt_is_a_message:
        return 0
    return len(list(takewhile(is_system_prompt, read_messages(history.shape, given))))


def _build_missing_entries(
    history: History, wanted: Statements, wording: Wording
) -> list[LogEntry]:
    """Return what a request needs first: a result for each due call, then updates and endings."""
    aborted = abort_due_calls(history, wording)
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


def build_record(state: SessionState, op: Op, **fields: Any) -> Record:
    """Return the record that follows `state`. It has the state's counts unless `fields` differ."""
    shape = state.history.shape
    if shape != state.shapes.header:
        fields["shape"] = LoggedShape(shape.role, shape.placement, shape.tools)
    fields.setdefault("turns", state.turns)
    fields.setdefault("started", state.started)
    return Record(op, seq=state.seq + 1, **fields)


def find_changes(old: Statements, new: Statements, wording: Wording) -> dict[str, Any]:
    """Return the fields of a record that lead from `old` to `new`, or none if nothing differs."""
    fields: dict[str, Any] = {}
    if isinstance(old, LostSettings) and not isinstance(new, LostSettings):
        # A difference would depend on records that may be lost, now or after further damage.
        fields["all_settings"] = True
        old = NO_SETTINGS
    elif isinstance(new, LostSettings) and not isinstance(old, LostSettings):
        fields["settings_lost"] = True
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

    if settings:
        fields["settings"] = settings
        fields["revisions"] = revisions
    if new.options != old.options:
        fields["options"] = new.options
    return fields
