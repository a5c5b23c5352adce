"""Rebuilds a session's states from its log, reading no more of the log than it must.

Reading has two stages. `read_lines` decodes the records and finds the damage, which needs no
shape. `apply_lines` then builds a state in the shape that the caller needs:

- To go on, roll back or fork, that is the session's current shape.
- To show a past request, it is the shape that the log records for that request.

Reading starts at the header or at a checkpoint. A damaged line never stops it: the line is
skipped, and every section is in doubt from there on. The settings themselves count as lost until a
record holds them all.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from turncontext.session.errors import NoSuchTurn
from turncontext.session.records import (
    Record,
    decode_record,
    is_whole_json,
    read_shape,
    salvage_record,
)
from turncontext.session.state import (
    LostSettings,
    SessionState,
    apply_damage,
    apply_record,
    build_empty_state,
)
from turncontext.session.stores.interface import BookmarkedLog, Log
from turncontext.wire.shape import Shape


class Line(NamedTuple):
    """One line of a log. It has a record, a description of its damage, or both."""

    position: int
    size: int  # in bytes, with its newline
    record: Record | None
    damage: str | None
    may_lose_settings: bool = False  # whether the damage may have taken a change of settings


def read_lines(raw_lines: Iterable[tuple[int, bytes]], last_seq: int = 0) -> Iterator[Line]:
    """Decode a log's lines, given with their positions. The header and blank lines are skipped.

    Args:
        last_seq: The number of the record before these lines, or 0 if they start at the header
            or at a checkpoint.
    """
    follows_lost_line = False
    last_record = None
    for position, raw in raw_lines:
        if position == 0 or not raw.strip():
            continue
        damage = None
        record = decode_record(raw)
        if record is None:
            damage = "it is cut short or fails its checksum"
            if is_whole_json(raw):
                damage = "it fails its checksum, as it does once it is edited or reformatted"
            record = salvage_record(raw)
        is_exact_copy = record is not None and not damage and record == last_record
        if record is not None and record.seq <= last_seq:
            damage = "it repeats an earlier record's number"
            record = None
        if record is not None:
            is_first_checkpoint = record.op == "checkpoint" and last_seq == 0
            is_gap_explained = damage or follows_lost_line or is_first_checkpoint
            if record.seq > last_seq + 1 and not is_gap_explained:
                damage = "records are missing before it"
            last_seq = record.seq
            last_record = record
        follows_lost_line = record is None
        yield Line(position, len(raw) + 1, record, damage, bool(damage) and not is_exact_copy)


def apply_line(state: SessionState, line: Line) -> SessionState:
    """Return the state after a line's damage, and then its record."""
    if line.damage:
        state = apply_damage(state)
    if line.may_lose_settings:
        state = replace(state, settings=LostSettings.of(state.settings))
    if line.record is not None:
        state = apply_record(state, line.record)
    return state


def apply_lines(state: SessionState, lines: Iterable[Line]) -> SessionState:
    """Return the state after all of `lines`."""
    return reduce(apply_line, lines, state)


def read_latest_state(
    log: Log, header_shape: Shape, choose: Callable[[Shape], Shape]
) -> tuple[SessionState, list[Line]]:
    """Return the state at the end of a log, and the lines that were read to get it.

    Args:
        choose: Returns the shape to go on in, given that of the log's last record.
    """
    match log:
        case BookmarkedLog(bookmark=(SessionState() as state, position)):
            # This process had the session open before, and left its state with the store.
            lines = list(read_lines(log.read(position), state.seq))
            logged_shape = _find_last_shape(header_shape, lines) or state.shapes.last_record
            if state.history.shape == choose(logged_shape):
                return apply_lines(state, lines), lines
    lines = _read_from_checkpoint(log, before_turn=None)
    shape = choose(_find_last_shape(header_shape, lines) or header_shape)
    return apply_lines(build_empty_state(header_shape, shape), lines), lines


def read_up_to_turn(log: Log, turn: int) -> list[Line]:
    """Return the lines from a checkpoint up to and including the start of a surviving turn.

    If damage took the turn's own record, the last line is the first one that counts the turn.

    Raises:
        NoSuchTurn: No intact line counts the turn.
    """
    lines = _read_from_checkpoint(log, before_turn=turn)
    start = None
    turns_so_far = 0
    # A rolled-back turn leaves its number to a later one, so the last start is the one that counts.
    for index, line in enumerate(lines):
        if line.record is None:
            continue
        starts_the_turn = line.record.op == "turn" and line.record.turns == turn
        if starts_the_turn or turns_so_far < turn <= line.record.turns:
            start = index
        turns_so_far = line.record.turns
    if start is None:
        raise NoSuchTurn(f"the start of turn {turn} is in a damaged part of the log")
    return lines[: start + 1]


def read_lines_after(log: Log, line: Line) -> Iterator[Line]:
    """Yield the lines that follow an intact one."""
    assert line.record is not None
    return read_lines(islice(log.read(line.position), 1, None), line.record.seq)


def _find_last_shape(header_shape: Shape, lines: Sequence[Line]) -> Shape | None:
    for line in reversed(lines):
        if line.record is not None:
            return read_shape(header_shape, line.record)
    return None


def _read_from_checkpoint(log: Log, before_turn: int | None) -> list[Line]:
    """Read from the newest intact checkpoint, or from the newest one before a turn to the next."""
    start = 0
    stop = None
    for position in log.checkpoints():
        _, raw = next(log.read(position))
        checkpoint = decode_record(raw)
        if checkpoint is None:
            continue
        if before_turn is None or checkpoint.turns < before_turn:
            start = position
            break
        stop = position
    raw_lines = log.read(start)
    if stop is not None:
        # The checkpoint at `stop` is read too: after damage it may be the turn's first trace.
        raw_lines = takewhile(lambda numbered: numbered[0] <= stop, raw_lines)
    return list(read_lines(raw_lines))
