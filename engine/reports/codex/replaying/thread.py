"""Follows a rollout's records in order, keeping the history and the settings as Codex had them.

Replay, audit and the timeline are each an `Observer` of this one pass.
"""

from array import array
from codecs import BOM_UTF8

import msgspec
from msgspec.structs import replace

from turncontext.reports.codex.reading.entries import BOUNDARIES, MODEL_MADE, CodexEntry, entry_of
from turncontext.reports.codex.reading.header import RolloutHeader, header_in, nested_too_deeply
from turncontext.reports.codex.reading.line_file import Line
from turncontext.reports.codex.reading.records import (
    DamagedLine,
    Payload,
    RolloutRecord,
    decode,
    decode_whole,
    table,
)
from turncontext.reports.codex.reading.rollout import Piece, Rollout, cut_past_end
from turncontext.reports.codex.reading.settings import CodexSettings, RecordedSettings
from turncontext.reports.codex.reading.statements import CodexStatement
from turncontext.reports.codex.replaying.history import CodexHistory
from turncontext.reports.codex.replaying.observer import CodexTurn, Observer, ThreadEvent
from turncontext.reports.codex.replaying.windows import Windows

TURN_STARTS = ("task_started", "turn_started")
_TURN_ENDS = ("task_complete", "turn_complete", "turn_aborted")
_RECORD_TYPES = frozenset(
    {"session_meta", "response_item", "event_msg", "turn_context", "world_state", "compacted"}
    | {"token_usage_record", "inter_agent_communication"}
)
_BOM_START = BOM_UTF8[0]
_REPLACED_ITEM_BYTES = 400  # of an item that is no message; its own size is not at hand


class _ContextPlace(msgspec.Struct):
    turn_id: str | None
    position: int
    line: int


class Thread:
    def __init__(self, rollout: Rollout, observer: Observer) -> None:
        self.rollout, self._observer = rollout, observer
        self.turn: CodexTurn | None = None
        self.turns = 0
        # The position and line of the last record so far, if that has no ordinal.
        self.last_if_unnumbered: tuple[int, int] | None = None
        self._position = self._line = 0
        self._begin_session(rollout.header)
        self._lineage.update(piece.header.id for piece in rollout.pieces)

    def _begin_session(self, header: RolloutHeader) -> None:
        self.header = header
        self.first_settings: CodexSettings | None = None
        self._lineage: set[str | None] = {header.id}
        self._recorded = RecordedSettings()
        self._windows = Windows(header.rules)
        self._unattributed: list[CodexStatement] = []
        self._unused_context: _ContextPlace | None = None  # no request or turn's end has followed
        self._is_framed = False  # whether turns have start events
        self._has_changed = False  # since the observer last saw a request
        # A segment runs from one turn's start to the next. A rollback discards whole segments.
        self._session_start = self._segment_start = self._position
        self._segment_is_counted = False
        self._user_turn_starts = array("q")

    def _end_session(self) -> None:
        self._end_turn(was_cut_off=True)
        self._observer.on_session_end()

    @property
    def history(self) -> CodexHistory:
        return self._windows.live

    @property
    def settings(self) -> CodexSettings | None:
        return self._recorded.current

    def read(self, start: int = 0) -> None:
        """Line numbers are right only if `start` is 0."""
        try:
            for piece in self.rollout.pieces:
                if start < piece.start + piece.length:
                    self._read_piece(piece, max(0, start - piece.start))
            self._end_session()
        finally:
            self._windows.close()

    def _read_piece(self, piece: Piece, offset: int) -> None:
        position, observer = piece.start + offset, self._observer
        wants_every_line = observer.wants_every_line
        is_paginated = piece.header.history_mode == "paginated"
        for number, line in enumerate(piece.lines(offset), 1):
            size, record = len(line), None
            self._position, self._line = position, number
            try:
                record = decode(line)
                if line[0] == _BOM_START:
                    observer.on_byte_order_mark(position, number)
                if is_paginated and record and record.type in _RECORD_TYPES:
                    self.last_if_unnumbered = (position, number) if record.ordinal is None else None
                if record is None:
                    pass
                elif (payload := record.payload) is None:
                    self._on_bare(record, line)
                elif (kind := record.type) == "response_item":
                    self._on_entry(entry_of(payload, position, number, size))
                elif kind == "event_msg":
                    if payload.type != "token_count":  # by far the commonest
                        self._on_event(payload)
                else:
                    self._on_other(kind, payload, line)
            except DamagedLine as damage:
                observer.on_event(ThreadEvent("damage", position, number, str(damage)))
            except RecursionError:
                raise nested_too_deeply(piece.file.path) from None
            if wants_every_line:
                observer.on_line(record, position, size)
            position += size
        if piece is not self.rollout.pieces[-1] and position < piece.start + piece.length:
            raise cut_past_end(self.rollout.path, piece.file.path)

    def _on_bare(self, record: RolloutRecord, line: Line) -> None:
        if record.type is None:
            self._on_header(line)
        else:
            self._on_entry(entry_of(record, self._position, self._line, len(line)))

    def _on_other(self, kind: str | None, payload: Payload, line: Line) -> None:
        if kind == "turn_context":
            self._on_context(payload, line)
        elif kind == "world_state":
            self._recorded.read_world(self._position, table(decode_whole(line).get("payload")))
            if self.turn and self.turn.settings and self.turn.has_input:
                self._take_settings(self.turn)
        elif kind == "compacted":
            self._on_compaction(payload)
        elif kind == "inter_agent_communication":
            self._on_entry(CodexEntry("agent", self._position, self._line, len(line)))
        elif kind == "session_meta":
            self._on_header(line)

    def _on_entry(self, entry: CodexEntry | None) -> None:
        if entry is None:
            return
        if entry.kind in MODEL_MADE:
            if self._has_changed:
                self._request()
        elif entry.pair is None:
            self._before_input(entry)
        if entry.pair is not None:
            self._observer.on_tool_item(entry)
        self._windows.live.append(entry)

    def _before_input(self, entry: CodexEntry) -> None:
        turn, is_boundary = self.turn, entry.kind in BOUNDARIES
        if not self._is_framed and (is_boundary or entry.statements):
            if turn is None or turn.has_input:
                turn = self._begin_turn(None)
        elif turn and (
            entry.kind == "aborted" or (is_boundary and turn.has_message and turn.is_announced)
        ):
            self._request()
        if turn and (is_boundary or (turn.settings and not entry.statements)):
            turn.has_input = turn.has_message = True
        if is_boundary:
            self._count_user_turn()
        for statement in entry.statements:
            self._note(statement, self.history.last_told(statement.section))

    def _on_event(self, event: Payload) -> None:
        kind = event.type
        if is_user_event(event):
            self._count_user_turn()
            if self.turn:
                self.turn.is_announced = self.turn.has_input = True
        elif kind in TURN_STARTS:
            self._on_turn_start(event.turn_id)
        elif kind in _TURN_ENDS:
            self._unused_context = None
            if self.turn and (not event.turn_id or self.turn.id in (None, event.turn_id)):
                self._end_turn()
        elif kind == "thread_rolled_back":
            if event.num_turns is None or event.num_turns < 0:
                raise DamagedLine("it is a rollback that does not say how many turns it takes back")
            if event.num_turns:
                self._on_rollback(min(event.num_turns, 2**32))

    def _on_turn_start(self, turn_id: str | None) -> None:
        """A `turn_context` may come just before the start of its turn."""
        context, self._unused_context = self._unused_context, None
        if context and turn_id and context.turn_id not in (None, turn_id):
            context = None
        if context and self.turn and not (self._is_framed or self.turn.has_input):
            self.turn = None  # the record had seemed to open a turn of its own
        self._is_framed = True
        turn = self._begin_turn(turn_id)
        if context:
            turn.settings, turn.has_early_settings = self._recorded.current, True
            turn.settings_position, turn.settings_line = context.position, context.line

    def _on_context(self, payload: Payload, line: Line) -> None:
        self._recorded.read_context(line)
        settings = self._recorded.current
        if self.first_settings is None:
            self.first_settings = settings
        self._attribute(settings)
        turn = self.turn
        if not self._is_framed and (turn is None or turn.id not in (None, payload.turn_id)):
            turn = self._begin_turn(payload.turn_id)
        # Without frames, a later record may be that of a manual compaction after the turn.
        if turn and (self._is_framed or turn.settings is None):
            turn.id = turn.id or payload.turn_id
            turn.has_early_settings = False
            self._take_settings(turn)
        self._unused_context = _ContextPlace(payload.turn_id, self._position, self._line)

    def _attribute(self, settings: CodexSettings | None) -> None:
        for statement in self._unattributed:
            statement.stands_for = settings
        self._unattributed.clear()

    def _take_settings(self, turn: CodexTurn) -> None:
        if turn.settings is not self._recorded.current:
            turn.settings = self._recorded.current
            turn.settings_position, turn.settings_line = self._position, self._line
            self._has_changed = True

    def _on_compaction(self, payload: Payload) -> None:
        position, line = self._position, self._line
        if payload.replacement_history is None:
            entries = self._fresh_bundle()
            self._windows.rewrite(entries, CodexEntry("summary", position, line, 0))
        else:
            entries = [
                entry
                for index, item in enumerate(payload.replacement_history)
                if (entry := entry_of(item, position, line, _REPLACED_ITEM_BYTES, index))
            ]
            self._windows.replace(entries, self._segment_start)
        self._recorded.compacted(position)
        self._has_changed = True
        if self.turn:
            self.turn.has_compacted = True
            if not self.turn.has_input:  # any request so far was the summariser's
                self.turn.requests = 0
        self._observer.on_event(ThreadEvent("compaction", position, line))
        for entry in entries:
            if entry.pair is not None:
                self._observer.on_tool_item(entry)
            for statement in entry.statements:
                self._note(statement, None)

    def _fresh_bundle(self) -> list[CodexEntry]:
        """Old releases wrote a new bundle and did not record it. The first one stands in."""
        if self._is_framed and not self.header.rules.compaction_keeps_bundle:
            return []
        bundle = []
        for entry in self.history.opening():
            fresh = [
                replace(old, stands_for=None, facts=dict.fromkeys(old.facts))
                for old in entry.statements
            ]
            bundle.append(replace(entry, statements=tuple(fresh)))
        return bundle

    def _on_rollback(self, turns: int) -> None:
        self._end_turn()
        starts = self._user_turn_starts
        cut = starts[-turns] if turns <= len(starts) else self._session_start
        del starts[-turns:]
        self._segment_is_counted = True
        self._recorded.roll_back_to(cut)
        crosses = self._windows.roll_back(turns, cut if self._is_framed else None)
        self._observer.on_event(
            ThreadEvent("rollback", self._position, self._line, "", turns, cut, crosses)
        )

    def _on_header(self, line: Line) -> None:
        header = header_in(decode_whole(line))
        if header is None:
            return
        self._observer.on_header(self._position, self._line)
        # A legacy fork copies its ancestors' headers in before any item.
        is_ancestor = (
            self.header.forked_from and self.history.began_empty and not self.history.steps
        )
        if header.id in self._lineage or is_ancestor:
            self._lineage.add(header.id)
            return
        self._end_session()
        self._windows.close()
        self._begin_session(header)
        self._observer.on_event(ThreadEvent("session", self._position, self._line))

    def _begin_turn(self, turn_id: str | None) -> CodexTurn:
        self._end_turn(was_cut_off=True)
        number = 0 if self.rollout.parent_at(self._position) else self.turns + 1
        self.turn = CodexTurn(number, turn_id, self._position, self._line)
        self._segment_start, self._segment_is_counted = self._position, False
        self._has_changed = True
        return self.turn

    def _end_turn(self, *, was_cut_off: bool = False) -> None:
        turn = self.turn
        if turn is not None and turn.counts:
            if not (was_cut_off and turn.requests):
                self._request()
            self.turns = turn.number
            self._observer.on_turn(turn)
        self.turn = None

    def _request(self) -> None:
        turn = self.turn
        if self._has_changed and turn and (turn.has_input or turn.settings):
            self._has_changed = False
            self._unused_context = None
            turn.requests += 1
            if turn.has_early_settings:
                self._attribute(turn.settings)
            self._observer.on_request(turn)

    def _count_user_turn(self) -> None:
        if not self._segment_is_counted:
            self._segment_is_counted = True
            self._user_turn_starts.append(self._segment_start)

    def _note(self, statement: CodexStatement, previous: CodexStatement | None) -> None:
        self._unattributed.append(statement)
        self._has_changed = True
        self._observer.on_statement(statement, previous)


def is_user_event(event: Payload) -> bool:
    return event.type == "user_message" or (
        event.type == "item_completed"
        and event.item is not None
        and event.item.type == "UserMessage"
    )
