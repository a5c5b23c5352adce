"""A session's state, and how a record changes it. Live and replayed sessions share this (P5)."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace
from pyrsistent import PVector, pvector

from turncontext.session.records import Entry, Record
from turncontext.session.window import Standing, Window, extend, split_answers
from turncontext.statements import Statement, frozen_value
from turncontext.told import Told, in_doubt


class State(msgspec.Struct, frozen=True):
    seq: int = 0
    turns: int = 0
    started: int = 0
    settings: Mapping[str, Statement] = {}
    window: Window = Window()
    # How things stood before each turn that began in this window. These hold a position and not
    # a vector, since the garbage collector would walk every element of every vector.
    marks: PVector[Standing] = pvector()

    @property
    def turns_before_window(self) -> int:
        return self.turns - len(self.marks)


def apply(state: State, record: Record) -> State:
    if record.op == "checkpoint":
        state = State(turns=record.turns)
    state = _with_turns(state, record.turns - (record.op == "turn"))
    window, marks = state.window, state.marks
    if record.op == "turn":
        marks = marks.append(window.standing)
    entries: Sequence[Entry] = record.entries
    if window.standing.open_calls and record.op in ("turn", "prompt", "interrupt"):
        # These answer every call that was open, so any other has lost its output to damage.
        answers, entries = split_answers(window, entries)
        window, _ = extend(window, answers)
        entries = [*window.aborted_outputs(), *entries]
    if entries:
        window, _ = extend(window, entries)
    if record.released:
        durable = window.standing.durable
        window = window.amended(
            durable={s: durable[s] for s in durable if s not in record.released}
        )
    if record.unknown:
        unknown = {section: Told("unknown", role) for section, role in record.unknown.items()}
        window = window.amended(told={**window.standing.told, **unknown})
    settings = _with_settings(state.settings, record.settings)
    return State(record.seq, record.turns, record.started, settings, window, marks)


def after_damage(state: State) -> State:
    """Nobody knows what a lost record said, so everything is restated."""
    return replace(state, window=state.window.amended(told=in_doubt(state.window.standing.told)))


def _with_turns(state: State, turns: int) -> State:
    """Roll back to `turns`. Every record carries the count, which also bridges a lost record."""
    if turns == state.turns:
        return state
    window, keep = state.window, turns - state.turns_before_window
    if turns > state.turns:  # the start of a turn was lost
        marks = state.marks.extend([window.standing] * (turns - state.turns))
    elif keep >= 0:
        window, marks = window.rewound(state.marks[keep]), state.marks[:keep]
    else:  # a checkpoint was lost
        marks = pvector()
    return replace(state, turns=turns, window=window, marks=marks)


def _with_settings(
    settings: Mapping[str, Statement], changes: Mapping[str, Statement | None]
) -> Mapping[str, Statement]:
    if not changes:
        return settings
    frozen = {
        section: new and replace(new, value=frozen_value(new.value))
        for section, new in changes.items()
    }
    return {section: new for section, new in {**settings, **frozen}.items() if new is not None}
