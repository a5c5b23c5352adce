"""Reads a whole session log from the outside, for `replay`, `timeline` and `audit`.

Each function takes the log's lines from the header on, so any source of lines will do. A line is
read in the role and placement that its record states, so a request is judged as it was sent.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from turncontext.fragments.wording import BUILT_IN_WORDING
from turncontext.rules.amendments import is_amendment
from turncontext.rules.reading import scan_blocks
from turncontext.session.entries import read_messages
from turncontext.session.errors import NoSuchTurn
from turncontext.session.history import History, find_stray_results
from turncontext.session.records import Record, format_version, read_shape
from turncontext.session.replay import Line, apply_line, apply_lines, read_lines
from turncontext.session.requests import replay_request
from turncontext.session.state import SessionState, apply_record, build_empty_state
from turncontext.session.steps import preview_prompt
from turncontext.wire.message import Result
from turncontext.wire.shape import Shape


class LogLine(NamedTuple):
    """One line of a log, with the states before and after it, both read in the line's shape."""

    number: int  # counted from 1, the header included
    size: int  # in bytes
    record: Record | None
    damage: str | None
    before: SessionState
    after: SessionState

    @property
    def turn_number(self) -> int:
        """How many turns have begun up to this line, even if they were later rolled back."""
        return self.after.started

    @property
    def is_checkpoint(self) -> bool:
        return self.record is not None and self.record.op == "checkpoint"

    def build_request_state(self) -> SessionState | None:
        """Return the state to judge this line's request by, or None if there is none to judge."""
        if self.record is None or self.damage or self.record.op not in ("turn", "prompt"):
            return None
        # The user may type something that looks like an update. Only a later line corrects that.
        entries = tuple(entry for entry in self.record.entries if entry.by != "user")
        state = apply_record(self.before, replace(self.record, entries=entries))
        if state.history.ledger.calls.due:
            return None  # The server is in the middle of its own call, and can be told nothing.
        return state

    def amends(self, section: str) -> bool:
        """Return whether this line holds an amendment of `section` that the user did not type."""
        if self.record is None:
            return False
        entries = (entry for entry in self.record.entries if entry.by != "user")
        messages = read_messages(self.after.history.shape, entries)
        blocks = (found.block for found in scan_blocks(messages) if found.block)
        return any(block.section == section and is_amendment(block.text) for block in blocks)

    def find_stray_results(self) -> list[Result]:
        """Return the tool results that this line records, and that answer no call."""
        if self.record is None or self.record.op != "record":
            return []
        return find_stray_results(self.before.history, self.record.entries)


def is_log(first_line: bytes) -> bool:
    """Return whether a file that starts with this line is a session log, of any version."""
    return format_version(first_line) is not None


def format_turn_id(number: int) -> str:
    """Return the id by which reports name a turn. A log itself stores none."""
    return f"turn-{number}"


def replay_log(header_shape: Shape, raw_lines: Iterable[bytes]) -> Iterator[LogLine]:
    """Yield each line that follows the header, with the states around it.

    When the shape changes, the lines since the last checkpoint are read again in the new shape,
    as they were by the session that was reopened in it.
    """
    state = build_empty_state(header_shape, header_shape)
    since_checkpoint: list[Line] = []
    # For each shape that was left: its state, and how many of `since_checkpoint` that covers.
    # So no line is read twice in one shape, however often the shape changes.
    left_at: dict[Shape, tuple[SessionState, int]] = {}
    for line in decode_lines(raw_lines):
        if line.record is not None:
            shape = read_shape(header_shape, line.record)
            if shape != state.history.shape:
                left_at[state.history.shape] = (state, len(since_checkpoint))
                state, covered = left_at.get(shape, (build_empty_state(header_shape, shape), 0))
                state = apply_lines(state, since_checkpoint[covered:])
            if line.record.op == "checkpoint":
                since_checkpoint.clear()
                left_at.clear()
        since_checkpoint.append(line)
        before = state
        state = apply_line(before, line)
        yield LogLine(line.position + 1, line.size, line.record, line.damage, before, state)


def replay_turn(
    header_shape: Shape, raw_lines: Iterator[bytes], name: str, turn: str, request: int
) -> History:
    """Return the history of a turn's request, from the lines that follow the header.

    Args:
        name: The log's name, for errors.
        turn: The turn's number or id. Rolled-back turns count.
        request: Counted from 1 within the turn.

    Raises:
        NoSuchTurn: There is no such turn or request, or damage took the turn's start.
    """
    since_checkpoint: list[Line] = []
    number = 0
    lines = decode_lines(raw_lines)
    for line in lines:
        record = line.record
        if record is not None and record.op == "checkpoint":
            since_checkpoint.clear()
        since_checkpoint.append(line)
        if record is None:
            continue
        number = record.started
        if number and turn in (str(number), format_turn_id(number)):
            if record.op != "turn":
                raise NoSuchTurn(f"{name} is damaged, and has lost the start of turn {number}")
            state = replay_request(header_shape, since_checkpoint, lines, request)
            return preview_prompt(state, state.settings, BUILT_IN_WORDING)
    raise NoSuchTurn(f"{name} has no turn {turn!r}; it has {number} turn(s)")


def decode_lines(raw_lines: Iterable[bytes]) -> Iterator[Line]:
    """Decode the lines that follow the header, whose own position is 0."""
    return read_lines(enumerate((raw.removesuffix(b"\n") for raw in raw_lines), start=1))
