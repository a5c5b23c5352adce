"""Rebuilds states from a log's lines, reading no more of it than it must."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from turncontext.fragments.wording import Wording
from turncontext.session.errors import NoSuchTurn
from turncontext.session.records import Record, decode_record, salvage_record
from turncontext.session.state import SessionState, after_damage, apply
from turncontext.session.steps import ready_to_send
from turncontext.session.stores.interface import BookmarkedLog, Log
from turncontext.session.window import History
from turncontext.wire.shape import Shape

_PREPARE_A_REQUEST = (
    "input",
    "inject",
    "prompt",
    "release",
    "settings",
    "compaction",
    "mid_turn_compaction",
)


class Damage(NamedTuple):
    position: int
    problem: str


class ReplayedLine(NamedTuple):
    """One line of a log. It has a record, damage, or both."""

    position: int
    size: int
    record: Record | None
    damage: str | None
    before: SessionState
    after: SessionState


def replay(
    shape: Shape, lines: Iterable[tuple[int, bytes]], start: SessionState | None = None
) -> Iterator[ReplayedLine]:
    """Apply lines that start at the header or at a checkpoint, or that follow `start`."""
    state, was_damaged = start or SessionState(window=History(shape)), False
    for position, line in lines:
        if position == 0 or not line.strip():
            continue
        record, damage = decode_record(line), None
        if record is None:
            record, damage = salvage_record(line), "it is cut short or fails its checksum"
        if record is not None and record.seq <= state.seq:
            record, damage = None, "it repeats an earlier record's number"
        elif record is not None and record.seq > state.seq + 1:
            is_explained = was_damaged or (record.op == "checkpoint" and not state.seq)
            damage = damage or (None if is_explained else "records are missing before it")
        before = state
        if damage:
            state = after_damage(state)
        if record is not None:
            state = apply(state, record)
        was_damaged = record is None
        yield ReplayedLine(position, len(line) + 1, record, damage, before, state)


def latest(log: Log, shape: Shape) -> tuple[SessionState, list[Damage]]:
    """The state at the end, and any damage since the last checkpoint."""
    match log:
        case BookmarkedLog(bookmark=(SessionState() as state, position)) if (
            state.window.shape == shape
        ):
            steps = replay(shape, log.read(position), state)
        case _:
            state = SessionState(window=History(shape))
            steps = _last_segment(log, shape, before_turn=None)
    damage = []
    for step in steps:
        state = step.after
        if step.damage:
            damage.append(Damage(step.position, step.damage))
    return state, damage


def start_of_turn(log: Log, shape: Shape, turn: int) -> tuple[ReplayedLine, list[Damage]]:
    """The line on which the surviving turn of that number began, and the damage that led to it."""
    found, damage = None, []
    for step in _last_segment(log, shape, before_turn=turn):
        restarts = step.record and step.record.op == "turn" and step.record.turns == turn
        if restarts or step.before.turns < turn <= step.after.turns:
            found = step
        if step.damage:
            damage.append(Damage(step.position, step.damage))
    if found is None:
        raise NoSuchTurn(f"the start of turn {turn} is in a damaged part of the log")
    return found, [one for one in damage if one.position <= found.position]


def first_request(start: ReplayedLine, later_lines: Iterable[bytes], wording: Wording) -> History:
    sent = at_first_request(start, later_lines)
    return ready_to_send(sent, sent.settings, wording)


def at_first_request(start: ReplayedLine, later_lines: Iterable[bytes]) -> SessionState:
    """As of the request that drew a turn's first output or, if there was none, its last request."""
    state = ready = sent = start.after
    for record in filter(None, map(decode_record, later_lines)):
        what = record.reason or record.op
        if what in ("record", "provider_compaction"):
            sent = ready
        if what not in _PREPARE_A_REQUEST:
            break
        state = apply(state, record)
        if what != "settings":  # which may have been logged while the request was in flight
            ready = state
            if what != "compaction":  # which belongs to the next turn, unless more follows
                sent = state
    return sent


def _last_segment(log: Log, shape: Shape, before_turn: int | None) -> Iterator[ReplayedLine]:
    """The steps from the newest intact checkpoint, or from the newest with fewer turns."""
    start, stop = 0, None
    for position in log.checkpoints():
        record = decode_record(next(log.read(position))[1])
        if record is None:
            continue
        if before_turn is None or record.turns < before_turn:
            start = position
            break
        stop = position
    # The checkpoint at `stop` is included, in case damage has left it as the turn's first trace.
    lines = takewhile(lambda line: stop is None or line[0] <= stop, log.read(start))
    return replay(shape, lines)
