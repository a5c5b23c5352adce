"""Works out a session's turns, which not every rollout marks, and its requests, which none does.

`TurnTracker` is given the records in order, each before the history takes it in. It calls back at
each request and at the end of each turn. *Input* is a message from the user or another agent, or
a summary. A turn also has its input once Codex writes a *user event*, which follows a message that
the user typed, or once any other message that states no setting follows the turn's settings.

When a turn begins
    Later releases write a start event, and from the first one on, nothing else begins a turn.
    Until then, a turn begins:

    - at input or a statement, if no turn is open or the open one already has its input;
    - at a `turn_context`, if no turn is open or the open one has another id.

When a turn ends
    At its end event, at a rollback, when the next turn begins, or when the session ends.

Which turns count
    Those with input, and those with settings and no compaction. A manual compaction and a user's
    shell command have start and end events too, but are not turns. Those that count are numbered
    from 1, rolled-back ones included. A turn in a parent's file has the number 0.

Which settings a turn has
    Those of its latest `turn_context` or, without start events, of its first. A `turn_context`
    just before a start event belongs to the turn that starts. A `world_state` changes them once
    the turn has its input.

When a request was made
    Before an item that the model made, before a note of interruption, before further input from a
    user who has already spoken in the turn, and at the turn's end. A turn that the next one or the
    session's end cuts off gets that last request only if it had no other. A request is reported
    only if it is the turn's first, or follows a statement, a compaction or a change of settings.

What a rollback discards
    The file is divided at each turn's start. A rollback of N turns discards the last N of those
    parts that have input, and everything after them.

For example:

    task_started      turn 1 begins
    permissions       a statement
    turn_context      turn 1 has its settings
    user message      turn 1 has its input
    function_call     request 1 is reported
    output, reply     nothing has changed, so this request is not reported
    task_complete     turn 1 is reported
"""

from array import array
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from turncontext.reports.codex.entries import INPUT_KINDS, MODEL_KINDS, CodexEntry
from turncontext.reports.codex.rollout import Rollout
from turncontext.reports.codex.settings import CodexSettings


class CodexTurn(msgspec.Struct, gc=False):
    """A turn, as far as it has been read."""

    number: int  # 0 in a parent's file, where the turn is that file's to report
    id: str | None
    position: int
    line: int
    settings: CodexSettings | None = None
    settings_position: int = 0  # of the record that gave it these settings
    settings_line: int = 0
    has_early_settings: bool = False  # recorded before its start, and so before its statements
    requests: int = 0  # how many have been reported
    has_input: bool = False  # shown by a message or by a user event
    has_message: bool = False  # a shared file can keep the events and lack the messages
    has_user_event: bool = False
    has_compacted: bool = False

    @property
    def counts(self) -> bool:
        """Whether it is a turn, and not a manual compaction or a user's shell command."""
        return self.has_input or (self.settings is not None and not self.has_compacted)


class _Context(NamedTuple):
    """Where a `turn_context` record is, and the turn that it names."""

    turn_id: str | None
    position: int
    line: int


class TurnTracker:
    """Applies the rules above to one session.

    Args:
        position: Where the session starts.
        count: How many turns the sessions before it in the same file had.

    Attributes:
        current: The open turn, if there is one.
        count: The number of the last turn that has ended.
        has_start_events: Whether the session has had one so far.
        last_start: The position of the last turn that began, or else of the session.
    """

    def __init__(
        self,
        rollout: Rollout,
        position: int,
        count: int,
        *,
        on_request: Callable[[CodexTurn], None],
        on_turn_end: Callable[[CodexTurn], None],
    ) -> None:
        self._rollout = rollout
        self._on_request = on_request
        self._on_turn_end = on_turn_end
        self.current: CodexTurn | None = None
        self.count = count
        self.has_start_events = False
        self._has_changed = False  # since the last request that was reported
        # The last `turn_context`, until a request or an end event shows that it was used.
        self._unused_context: _Context | None = None
        # For rollbacks.
        self._session_start = position
        self.last_start = position
        self._starts_with_input = array("q")
        self._is_last_start_settled = False  # it is in that array, or a rollback has followed it

    def note_entry(self, entry: CodexEntry) -> None:
        if entry.kind in MODEL_KINDS:
            if self._has_changed:
                self._report_request()
        elif entry.pair_id is None:  # a tool's output tells nothing about turns
            self._note_message(entry)

    def _note_message(self, entry: CodexEntry) -> None:
        turn = self.current
        is_input = entry.kind in INPUT_KINDS
        if not self.has_start_events and (is_input or entry.statements):
            if turn is None or turn.has_input:
                turn = self._begin_turn(None, entry.position, entry.line)
        elif turn:
            was_interrupted = entry.kind == "aborted"
            user_spoke_again = is_input and turn.has_message and turn.has_user_event
            if was_interrupted or user_spoke_again:
                self._report_request()

        # Once a turn has its settings, any item that is not a statement serves as its input.
        if turn and (is_input or (turn.settings and not entry.statements)):
            turn.has_input = True
            turn.has_message = True
        if is_input:
            self._count_for_rollbacks()
        if entry.statements:
            self._has_changed = True

    def note_user_event(self) -> None:
        self._count_for_rollbacks()
        if self.current:
            self.current.has_user_event = True
            self.current.has_input = True

    def note_start_event(
        self, turn_id: str | None, settings: CodexSettings | None, position: int, line: int
    ) -> None:
        """Begin a turn. It gets `settings`, the current ones, if their record was just before."""
        context = self._unused_context
        self._unused_context = None
        if context and turn_id and context.turn_id not in (None, turn_id):
            context = None
        if context and not self.has_start_events and self.current and not self.current.has_input:
            # That record began a turn, since no start event had been seen. It was this turn.
            self.current = None
        self.has_start_events = True
        turn = self._begin_turn(turn_id, position, line)
        if context:
            turn.has_early_settings = True
            self._give_settings(turn, settings, context.position, context.line)

    def note_end_event(self, turn_id: str | None) -> None:
        """End the open turn, unless the event names another."""
        self._unused_context = None
        if self.current and (not turn_id or self.current.id in (None, turn_id)):
            self._end_turn(was_cut_off=False)

    def note_context(
        self, turn_id: str | None, settings: CodexSettings | None, position: int, line: int
    ) -> None:
        """Note a `turn_context` record, and the settings that it leaves."""
        turn = self.current
        if not self.has_start_events and (turn is None or turn.id not in (None, turn_id)):
            turn = self._begin_turn(turn_id, position, line)
        # Without start events, a second record may be that of a manual compaction after the turn.
        if turn and (self.has_start_events or turn.settings is None):
            turn.id = turn.id or turn_id
            turn.has_early_settings = False
            self._give_settings(turn, settings, position, line)
        self._unused_context = _Context(turn_id, position, line)

    def note_world_state(self, settings: CodexSettings | None, position: int, line: int) -> None:
        """Note a `world_state` record, and the settings that it leaves."""
        turn = self.current
        if turn and turn.settings and turn.has_input:
            self._give_settings(turn, settings, position, line)

    def note_compaction(self) -> None:
        self._has_changed = True
        if self.current:
            self.current.has_compacted = True
            if not self.current.has_input:
                self.current.requests = 0  # Any request so far was the summariser's.

    def roll_back(self, turns: int) -> int:
        """End the open turn, and return the position from which the rollback discards."""
        self._end_turn(was_cut_off=False)
        discarded_from = self._session_start
        if turns <= len(self._starts_with_input):
            discarded_from = self._starts_with_input[-turns]
        del self._starts_with_input[-turns:]
        self._is_last_start_settled = True
        return discarded_from

    def end_session(self) -> None:
        self._end_turn(was_cut_off=True)

    def _begin_turn(self, turn_id: str | None, position: int, line: int) -> CodexTurn:
        self._end_turn(was_cut_off=True)
        number = self.count + 1 if self._rollout.is_own(position) else 0
        self.current = CodexTurn(number, turn_id, position, line)
        self.last_start = position
        self._is_last_start_settled = False
        self._has_changed = True
        return self.current

    def _end_turn(self, *, was_cut_off: bool) -> None:
        turn = self.current
        if turn and turn.counts:
            if not was_cut_off or turn.requests == 0:
                self._report_request()
            self.count = turn.number
            self._on_turn_end(turn)
        self.current = None

    def _give_settings(
        self, turn: CodexTurn, settings: CodexSettings | None, position: int, line: int
    ) -> None:
        if turn.settings is not settings:
            turn.settings = settings
            turn.settings_position = position
            turn.settings_line = line
            self._has_changed = True

    def _report_request(self) -> None:
        turn = self.current
        if self._has_changed and turn and (turn.has_input or turn.settings):
            self._has_changed = False
            self._unused_context = None
            turn.requests += 1
            self._on_request(turn)

    def _count_for_rollbacks(self) -> None:
        """Note that the part of the file since the last turn's start has input."""
        if not self._is_last_start_settled:
            self._is_last_start_settled = True
            self._starts_with_input.append(self.last_start)
