"""Rebuilds states from a log's lines, reading no more of it than it must."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from turncontext.fragments.wording import Wording
from turncontext.session.errors import NoSuchTurn
from turncontext.session.records import Record, decode_record, salvage_record
from turncontext.session.state import State, after_damage, apply
from turncontext.session.steps import ready_to_send
from turncontext.session.store import Log
from turncontext.session.window import Window


class Step(NamedTuple):
    """One line of a log. It has a record, damage, or both."""

    position: int
    size: int
    record: Record | None
    damage: str | None
    before: State
    after: State


def replay(lines: Iterable[tuple[int, bytes]]) -> Iterator[Step]:
    """Apply lines that start at the header or at a checkpoint."""
    state, was_damaged = State(), False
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
        yield Step(position, len(line) + 1, record, damage, before, state)


def latest(log: Log) -> tuple[State, list[tuple[int, str]]]:
    """The state at the end, and the position and nature of any damage since the last checkpoint."""
    state, damage = State(), []
    for step in _last_segment(log, before_turn=None):
        state = step.after
        if step.damage:
            damage.append((step.position, step.damage))
    return state, damage


def start_of_turn(log: Log, turn: int) -> Step:
    """The line on which the surviving turn of that number began."""
    found = None
    for step in _last_segment(log, before_turn=turn):
        restarts = step.record and step.record.op == "turn" and step.record.turns == turn
        if restarts or step.before.turns < turn <= step.after.turns:
            found = step
    if found is None:
        raise NoSuchTurn(f"the start of turn {turn} is in a damaged part of the log")
    return found


def first_request(start: Step, later_lines: Iterable[bytes], wording: Wording) -> Window:
    """The request that drew a turn's first output or, if there was none, its last request."""
    state = sent = start.after
    for record in filter(None, map(decode_record, later_lines)):
        prepares_request = record.op in ("input", "inject", "prompt", "release", "settings")
        if not prepares_request and record.reason != "mid_turn_compaction":
            break
        state = apply(state, record)
        if record.op != "settings":  # which may have been logged while the request was in flight
            sent = state
    return ready_to_send(sent, sent.settings, wording)


def _last_segment(log: Log, before_turn: int | None) -> Iterator[Step]:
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
    return replay(takewhile(lambda line: stop is None or line[0] <= stop, log.read(start)))
