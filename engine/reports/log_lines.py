"""Reads a whole log from the outside, for the replay, timeline and audit commands.

Each function takes the log's lines from the first on, so any source of lines will do.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from turncontext.fragments.blocks import find_section_blocks
from turncontext.fragments.wording import BUILT_IN_WORDING
from turncontext.rules.amendments import is_amendment
from turncontext.session.entries import messages_of
from turncontext.session.errors import NoSuchTurn
from turncontext.session.records import check_header, format_version
from turncontext.session.replay import ReplayedLine, first_request, replay
from turncontext.session.state import SessionState, apply
from turncontext.session.window import History, find_stray_results
from turncontext.wire.message import Result
from turncontext.wire.shape import Shape


class LogLine(NamedTuple):
    """One line of a log, and what a report may want to know of it."""

    number: int
    step: ReplayedLine

    @property
    def turn_number(self) -> int:
        """How many turns have begun up to this line, even if they were later rolled back."""
        return self.step.after.started

    def at_request(self) -> SessionState | None:
        """How things stand in the request that this line completes, if it can be judged."""
        record, damage, before = self.step.record, self.step.damage, self.step.before
        if record is None or damage or record.op not in ("turn", "prompt"):
            return None
        # A user's look-alike is answered by a later line.
        ours = tuple(entry for entry in record.entries if entry.by != "user")
        state = apply(before, msgspec.structs.replace(record, entries=ours))
        # A turn that the server has paused can be told nothing.
        return None if state.window.standing.calls.due else state

    def amends(self, section: str) -> bool:
        """Whether this line holds an amendment of that section which the user did not type."""
        entries = self.step.record.entries if self.step.record else ()
        return any(
            block.section == section and is_amendment(block.text)
            for message in messages_of(self.step.after.window.shape, entries)
            if not message.by_user
            for text in message.texts
            for block in find_section_blocks(text)
        )

    def outputs_without_call(self) -> list[Result]:
        if self.step.record is None or self.step.record.op != "record":
            return []
        return find_stray_results(self.step.before.window, self.step.record.entries)


def is_log(first_line: bytes) -> bool:
    return format_version(first_line) is not None


def dialect_of(window: History) -> str | None:
    """None for a log that was begun without one."""
    return None if window.shape == Shape() else window.shape.format.name


def turn_id(number: int) -> str:
    return f"turn-{number}"


def read_log(lines: Iterable[bytes], name: str) -> tuple[SessionState, Iterator[LogLine]]:
    """The state that the header gives, and the lines after it."""
    lines = iter(lines)
    shape = check_header(next(lines, b""), name)
    steps = replay(shape, enumerate((line.removesuffix(b"\n") for line in lines), start=1))
    start = SessionState(window=History(shape))
    return start, (LogLine(step.position + 1, step) for step in steps)


def final_window(lines: Iterable[bytes], name: str) -> tuple[History, int]:
    """What a resume starts from, and how many lines are damaged."""
    (state, later), damaged = read_log(lines, name), 0
    for line in later:
        state, damaged = line.step.after, damaged + bool(line.step.damage)
    return state.window, damaged


def request_of_turn(lines: Iterable[bytes], name: str, turn: str) -> History:
    """The first request of the turn with that file-order number or id."""
    lines, number = iter(lines), 0
    for line in read_log(lines, name)[1]:
        number, record = line.turn_number, line.step.record
        if record and record.op == "turn" and turn in (str(number), turn_id(number)):
            return first_request(line.step, lines, BUILT_IN_WORDING)
        if number and turn in (str(number), turn_id(number)):
            raise NoSuchTurn(f"{name} is damaged, and has lost the start of turn {number}")
    raise NoSuchTurn(f"{name} has no turn {turn!r}; it has {number} turn(s)")
