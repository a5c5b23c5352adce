"""A session's state, and how a record changes it. Live and replayed sessions share this (P5)."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from turncontext.rules.beliefs import Belief, doubt_all
from turncontext.rules.statements import Options, Statements, freeze_value
from turncontext.session.records import LogEntry, Record
from turncontext.session.revisions import completed
from turncontext.session.stack import Stack
from turncontext.session.window import History, Ledger, extend, gone_on, split_answers

_NO_MARKS: Stack[Ledger] = Stack()
_NO_SETTINGS = Statements({}, Options())


class SessionState(msgspec.Struct, frozen=True):
    seq: int = 0
    turns: int = 0
    started: int = 0
    settings: Statements = _NO_SETTINGS
    window: History = History()
    # How things stood before each turn that began in this window. These hold a position and not
    # a vector, since the garbage collector would walk every element of every vector.
    marks: Stack[Ledger] = _NO_MARKS

    @property
    def turns_before_window(self) -> int:
        return self.turns - len(self.marks)


def apply(state: SessionState, record: Record) -> SessionState:
    if record.op == "checkpoint":
        state = SessionState(turns=record.turns, window=History(state.window.shape))
    state = _with_turns(state, record.turns - (record.op == "turn"))
    window, marks = state.window, state.marks
    if record.op == "turn":
        marks = marks.extended([window.standing])
    entries: Sequence[LogEntry] = record.entries
    if window.standing.calls.due and record.op in ("turn", "prompt", "interrupt"):
        # These answer every call that was due, so any other has lost its output to damage.
        answers, entries = split_answers(window, entries)
        window = extend(window, answers)
        window = extend(window, window.aborted_outputs())
        if record.op != "prompt":
            window = gone_on(window)
    if entries:
        window = extend(window, entries)
    if record.released:
        said = () if record.op == "checkpoint" else [new.ends for new in record.entries]
        window = window.released(set(record.released).difference(said))
    if record.unknown:
        unknown = {section: Belief("unknown", role) for section, role in record.unknown.items()}
        window = window.amended(told={**window.standing.told, **unknown})
    settings = _with_settings(state.settings, record)
    return SessionState(record.seq, record.turns, record.started, settings, window, marks)


def after_damage(state: SessionState) -> SessionState:
    """Nobody knows what a lost record said, so everything is restated."""
    return replace(state, window=state.window.amended(told=doubt_all(state.window.standing.told)))


def _with_turns(state: SessionState, turns: int) -> SessionState:
    """Roll back to `turns`. Every record carries the count, which also bridges a lost record."""
    if turns == state.turns:
        return state
    window, keep = state.window, turns - state.turns_before_window
    if turns > state.turns:  # the start of a turn was lost
        marks = state.marks.extended([window.standing] * (turns - state.turns))
    elif keep >= 0:
        window, marks = window.rewound(state.marks[keep]), state.marks.first(keep)
    else:  # a checkpoint was lost
        marks = _NO_MARKS
    return replace(state, turns=turns, window=window, marks=marks)


def _with_settings(settings: Statements, record: Record) -> Statements:
    if not record.settings and record.options is None:
        return settings
    changed = Statements(settings, record.options or settings.options)
    for section, new in record.settings.items():
        if new is None:
            changed.pop(section, None)
        elif revision := record.revisions.get(section):
            changed[section] = completed(settings.get(section), new, revision)
        else:
            changed[section] = new if new.form else replace(new, value=freeze_value(new.value))
    return changed
