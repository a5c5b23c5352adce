"""A session's state, and how one record changes it.

`apply_record` is the only way from one state to the next. A live session and a reader of its log
both use it, so they cannot differ (P5).

A state is read in one shape, `history.shape`, which no record changes. The shape decides which
stored blocks count as told: once a session is reopened with `role="user"`, its earlier developer
messages are in doubt, and their sections are restated. To get the state in another shape, apply
the records since the last checkpoint to an empty state of that shape.

Every record states how many turns survive. A lower count than the state's is a rollback, and a
higher one shows that damage took the start of a turn.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace
from pyrsistent import PList, plist

from turncontext.rules.beliefs import Belief, doubt_all
from turncontext.rules.statements import Options, Statements, freeze_value
from turncontext.session.errors import ForeignRecord
from turncontext.session.history import (
    History,
    Reading,
    abandon_due_calls,
    build_aborted_results,
    extend_history,
    release_sources,
    settle_thinking,
    split_answers,
)
from turncontext.session.records import LogEntry, Record, read_shape
from turncontext.session.recovery import mark_calls_as_resumed, retract_messages
from turncontext.session.revisions import apply_revision
from turncontext.wire.shape import Shape

NO_SETTINGS = Statements({}, Options())
# A request has the shape of the last record with one of these operations. `prompt` sees to that.
OPS_WITH_REQUEST_SHAPE = ("turn", "prompt", "checkpoint")


class LostSettings(Statements):
    """The last settings that a damaged log holds. A change may be missing, so none is stated."""

    @classmethod
    def of(cls, settings: Statements) -> "LostSettings":
        if isinstance(settings, cls):
            return settings
        return cls(settings, settings.options)


class RestorePoint(msgspec.Struct, frozen=True):
    """The history as it was when the session had `turns` turns and was about to start another."""

    turns: int
    history: History


class LoggedShapes(msgspec.Struct, frozen=True):
    """The shapes that a log has recorded so far."""

    header: Shape  # that of every record that names none
    last_record: Shape  # a session goes on in it, unless the caller names another
    last_request: Shape  # that of the last turn, prompt or checkpoint


class SessionState(msgspec.Struct, frozen=True):
    """All that follows from a log's records, up to the one numbered `seq`.

    Attributes:
        turns: How many turns survive.
        started: How many turns were ever started, rolled-back ones included.
        settings: The statements of the last context given. The model may not have them yet.
        restore_points: One for each turn that began since the last checkpoint, newest first.
        turns_at_checkpoint: A rollback to fewer turns than this has to read the log.
        turns_at_resume: How many of the turns began before the session was resumed, if it was.
    """

    history: History
    shapes: LoggedShapes
    seq: int = 0
    turns: int = 0
    started: int = 0
    settings: Statements = NO_SETTINGS
    restore_points: PList[RestorePoint] = plist()
    turns_at_checkpoint: int = 0
    turns_at_resume: int | None = None

    @property
    def turn_start(self) -> int:
        """The index in the history at which the current turn, or what is left of it, begins."""
        if not self.restore_points:
            return 0
        return self.restore_points.first.history.size


def build_empty_state(header_shape: Shape, shape: Shape) -> SessionState:
    """Return the state, read in `shape`, of a log that has only its header."""
    return SessionState(History(shape), LoggedShapes(header_shape, header_shape, header_shape))


def apply_record(state: SessionState, record: Record) -> SessionState:
    """Return the state once `record` has followed.

    Raises:
        ForeignRecord: The record holds a count, a role or a message that no session writes.
    """
    if record.earlier_turns < 0 or record.turns > record.started:
        raise ForeignRecord(f"record {record.seq} of the log has an impossible count of turns")
    before = state
    if record.op == "checkpoint":
        empty = build_empty_state(state.shapes.header, state.history.shape)
        state = replace(empty, turns=record.turns, turns_at_checkpoint=record.turns)
    elif record.earlier_turns < state.turns:
        state = _roll_back(state, record.earlier_turns)
    elif record.earlier_turns > state.turns:
        # Damage took the start of one or more turns. One restore point serves them all.
        state = replace(state, restore_points=_add_restore_point(state), turns=record.earlier_turns)

    restore_points = state.restore_points
    if record.op == "turn":
        restore_points = _add_restore_point(state)
    history = state.history
    if record.op == "record":
        history = settle_thinking(history, state.shapes.last_request)
    elif record.op == "checkpoint":  # its entries are flagged for its own shape
        history = settle_thinking(history, read_shape(state.shapes.header, record))
    history = _apply_to_history(history, record)
    turns_at_resume = before.turns_at_resume
    if record.kind == "rollback":
        if turns_at_resume is not None and record.turns <= turns_at_resume:
            turns_at_resume = record.turns
            history = mark_calls_as_resumed(history)
    elif record.op == "checkpoint" and before.history.ledger.calls_predate_resume:
        history = mark_calls_as_resumed(history)  # a compaction keeps open calls
    return SessionState(
        history=history,
        shapes=_apply_to_shapes(state.shapes, record),
        seq=record.seq,
        turns=record.turns,
        started=record.started,
        settings=apply_to_settings(state.settings, record),
        restore_points=restore_points,
        turns_at_checkpoint=state.turns_at_checkpoint,
        turns_at_resume=turns_at_resume,
    )


def apply_damage(state: SessionState) -> SessionState:
    """Return the state after a lost record. It may have said anything, so all is in doubt."""
    beliefs = doubt_all(state.history.ledger.beliefs)
    return replace(state, history=state.history.replace_ledger(beliefs=beliefs))


def apply_resume(state: SessionState) -> SessionState:
    """Return the state in which a reopened session goes on. Its open calls may have run."""
    if state.seq == 0:
        return state
    history = mark_calls_as_resumed(state.history)
    return replace(state, history=history, turns_at_resume=state.turns)


def inherit_resume(fork: SessionState, parent: SessionState) -> SessionState:
    """Return a new fork's state, whose calls predate a resume only if they do in its parent."""
    turns_at_resume = parent.turns_at_resume
    if turns_at_resume is not None:
        turns_at_resume = min(turns_at_resume, fork.turns)
    predate = fork.turns == turns_at_resume
    if fork.turns == parent.turns:
        predate = parent.history.ledger.calls_predate_resume
    history = fork.history.replace_ledger(calls_predate_resume=False)
    if predate:
        history = mark_calls_as_resumed(history)
    return replace(fork, history=history, turns_at_resume=turns_at_resume)


def _add_restore_point(state: SessionState) -> PList[RestorePoint]:
    return state.restore_points.cons(RestorePoint(state.turns, state.history))


def _roll_back(state: SessionState, turns: int) -> SessionState:
    if turns < state.turns_at_checkpoint:
        # Such a rollback is logged as a checkpoint, so damage took it. The history has to stay.
        return replace(state, turns=turns, restore_points=plist(), turns_at_checkpoint=turns)
    points = state.restore_points
    while points.first.turns > turns:
        points = points.rest
    history = points.first.history
    if points.first.turns == turns:  # otherwise it also serves earlier turns, whose start was lost
        points = points.rest
    return replace(state, turns=turns, history=history, restore_points=points)


def _apply_to_history(history: History, record: Record) -> History:
    entries: Sequence[LogEntry] = record.entries
    if history.ledger.calls.due and record.op in ("turn", "prompt", "interrupt"):
        # These records answer every due call. One that they skip lost its result to damage.
        answers, entries = split_answers(history, entries)
        history = extend_history(history, answers)
        history = retract_messages(history, record.retracts)
        history = extend_history(history, build_aborted_results(history))
        if record.op != "prompt":  # a prompt lets the server go on with its own call
            history = abandon_due_calls(history)
    history = extend_history(history, entries)

    if record.size is not None:
        covered = history.size if record.size_covers is None else record.size_covers
        if not 0 <= covered <= history.size:
            raise ForeignRecord(f"record {record.seq} of the log has a size for entries it lacks")
        history = history.replace_ledger(reading=Reading(record.size, covered))
    if record.released:
        sources = set(record.released)
        if record.op != "checkpoint":
            # Logs of release 0.1 also list the sources that the record's own entries end.
            sources -= {entry.ends for entry in record.entries}
        history = release_sources(history, sources)
    if record.unknown:
        doubts = {
            section: Belief("unknown", role, tools=record.unknown_tools.get(section, ()))
            for section, role in record.unknown.items()
        }
        history = history.replace_ledger(beliefs={**history.ledger.beliefs, **doubts})
    return history


def _apply_to_shapes(shapes: LoggedShapes, record: Record) -> LoggedShapes:
    shape = read_shape(shapes.header, record)
    if record.op in OPS_WITH_REQUEST_SHAPE:
        return LoggedShapes(shapes.header, last_record=shape, last_request=shape)
    return replace(shapes, last_record=shape)


def apply_to_settings(old: Statements, record: Record) -> Statements:
    """Return the settings once `record` has followed. They are `old` itself if it changes none."""
    if record.all_settings or record.op == "checkpoint":
        old = NO_SETTINGS
    if record.settings_lost:
        old = LostSettings.of(old)
    if not record.settings and record.options is None:
        return old
    new = type(old)(old, record.options or old.options)
    for section, statement in record.settings.items():
        if statement is None:
            new.pop(section, None)
        elif section in record.revisions:
            new[section] = apply_revision(old.get(section), statement, record.revisions[section])
        elif statement.form:
            new[section] = statement  # its value may be large, and is frozen only on demand
        else:
            new[section] = replace(statement, value=freeze_value(statement.value))
    return new
