"""Follows a rollout's records in order, and keeps the thread's state as Codex had it.

`Thread` decodes each line and hands it to three parts: `SettingsTracker` (what was true),
`HistoryStack` (what the model had) and `TurnTracker` (which turn and request this is). Replay, the
audit, the timeline and the import are each an `Observer` of this one pass:

    class Sizes(Observer):
        def on_request(self, turn):
            print(turn.number, thread.history.size)

    thread = Thread(rollout)
    thread.read(Sizes())

A damaged line is reported and skipped. People join files, so one file can hold several *sessions*.
A header with a new id starts all three parts afresh, and only the turn numbers go on.
"""

from codecs import BOM_UTF8
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from turncontext.reports.codex.entries import CodexEntry, make_entry
from turncontext.reports.codex.errors import nested_too_deeply, parent_too_short
from turncontext.reports.codex.history import CodexHistory, HistoryStack
from turncontext.reports.codex.line_file import Line
from turncontext.reports.codex.records import (
    MISSPELLED,
    MISSPELLED_ITEM,
    ROLLBACK_EVENT,
    TURN_END_EVENTS,
    TURN_START_EVENTS,
    DamagedLine,
    Payload,
    RolloutRecord,
    as_table,
    decode_record,
    decode_whole,
    is_misspelled,
    is_user_event,
)
from turncontext.reports.codex.rollout import Piece, Rollout, RolloutHeader, parse_header
from turncontext.reports.codex.settings import CodexSettings, SettingsTracker
from turncontext.reports.codex.statements import CodexStatement
from turncontext.reports.codex.turns import CodexTurn, TurnTracker

# In a paginated file, Codex gives an ordinal to each record of these types.
_NUMBERED_TYPES = frozenset(
    {
        "session_meta",
        "response_item",
        "event_msg",
        "turn_context",
        "world_state",
        "compacted",
        "token_usage_record",
        "inter_agent_communication",
    }
)
_BOM_FIRST_BYTE = BOM_UTF8[0]
# An item in a replacement history has no line of its own to measure.
_REPLACEMENT_ITEM_BYTES = 400
_MOST_TURNS_ROLLED_BACK = 2**32  # A larger count might not fit in `HistoryStack`'s file.


class ThreadEvent(msgspec.Struct, gc=False):
    """Something that can take a statement out of the history. "session" is the start of another."""

    kind: Literal["compaction", "rollback", "session", "damage"]
    position: int
    line: int
    problem: str = ""  # of a damaged line
    # Of a rollback.
    turns: int = 0
    discarded_from: int = 0  # a position
    crosses_compaction: bool = False


class Observer:
    """Is told what a `Thread` meets, while the thread is in the state of that moment."""

    wants_every_line = False  # whether to call `on_line` and `on_tokens`, which slows the pass

    def on_line(self, record: RolloutRecord | None, position: int, size: int) -> None:
        """A line has been read. It has no record if it is blank or cannot be decoded."""

    def on_tokens(self, payload: dict[str, Any], position: int, line: int) -> None:
        """A line holds a count of tokens, which may repeat an earlier one."""

    def on_header(self, position: int, line: int) -> None:
        """A line holds a header. That includes those that a fork has copied."""

    def on_byte_order_mark(self, position: int, line: int) -> None:
        """A line starts with a byte order mark. It is read as if it did not."""

    def on_statement(self, statement: CodexStatement, previous: CodexStatement | None) -> None:
        """A statement enters the history. `previous` is the last one there of its section."""

    def on_tool_item(self, entry: CodexEntry) -> None:
        """A tool's call or output enters the history."""

    def on_request(self, turn: CodexTurn) -> None:
        """The history is that of a turn's first request, or of a later one after a change."""

    def on_turn_end(self, turn: CodexTurn) -> None:
        """A turn that counts has ended."""

    def on_event(self, event: ThreadEvent) -> None:
        """The event has taken effect."""

    def on_session_end(self) -> None:
        """The file ends, or another session follows in it."""


class Thread:
    """One pass over a rollout. After `read`, it has the state that a resume starts from.

    Attributes:
        header: That of the session in progress.
        turns: The open turn, and the count of turns so far.
        damaged_lines: How many it has met so far.
        first_settings: Those of the session's first `turn_context`.
        unnumbered_last_record: The position and line of the last record so far, if the file is
            paginated and that record has no ordinal.
    """

    def __init__(self, rollout: Rollout) -> None:
        self.rollout = rollout
        self.damaged_lines = 0
        self.unnumbered_last_record: tuple[int, int] | None = None
        self._observers: tuple[Observer, ...] = ()
        self._line_observers: list[Observer] = []
        # Of the line that is being read.
        self._position = 0
        self._line = 0
        self._begin_session(rollout.header, turn_count=0)
        self._session_ids.update(piece.header.id for piece in rollout.pieces)

    def _begin_session(self, header: RolloutHeader, turn_count: int) -> None:
        self.header = header
        self.first_settings: CodexSettings | None = None
        self.turns = TurnTracker(
            self.rollout,
            self._position,
            turn_count,
            on_request=self._announce_request,
            on_turn_end=self._announce_turn_end,
        )
        self._settings = SettingsTracker()
        self._histories = HistoryStack(header.rules)
        self._statements_without_settings: list[CodexStatement] = []
        # Its own id and its ancestors'. A header with one of these starts no new session.
        self._session_ids: set[str | None] = {header.id}

    @property
    def history(self) -> CodexHistory:
        return self._histories.live

    @property
    def settings(self) -> CodexSettings | None:
        """The last recorded settings. A rollback does not rewind them."""
        return self._settings.current

    def read(self, *observers: Observer, start: int = 0) -> None:
        """Read to the end. The observers are told of each thing in the order given.

        Args:
            start: The position to read from. Line and turn numbers are right only if it is 0.

        Raises:
            UnreadableRollout: A file is past a limit, or a parent is too short.
        """
        self._observers = observers
        self._line_observers = [observer for observer in observers if observer.wants_every_line]
        try:
            for piece in self.rollout.pieces:
                if start < piece.end:
                    self._read_piece(piece, max(start, piece.start))
            self._end_session()
        finally:
            self._histories.close()

    def _read_piece(self, piece: Piece, position: int) -> None:
        is_paginated = piece.header.history_mode == "paginated"
        lines = piece.file.lines(position - piece.start, piece.length)
        for number, line in enumerate(lines, 1):
            self._position = position
            self._line = number
            record = None
            try:
                record = decode_record(line)
                if line[0] == _BOM_FIRST_BYTE:  # No line that decodes starts so for another reason.
                    for observer in self._observers:
                        observer.on_byte_order_mark(position, number)
                if record is not None:
                    if is_paginated:
                        self._check_ordinal(record)
                    self._read_record(record, line)
            except DamagedLine as damage:
                self._announce_damage(str(damage))
            except RecursionError:
                raise nested_too_deeply(piece.file.path) from None
            for observer in self._line_observers:
                observer.on_line(record, position, len(line))
            position += len(line)

        is_parent = not self.rollout.is_own(piece.start)
        if is_parent and position < piece.end:
            raise parent_too_short(self.rollout.path, piece.file.path)

    def _check_ordinal(self, record: RolloutRecord) -> None:
        if record.type not in _NUMBERED_TYPES:
            return
        if record.ordinal is None:
            self.unnumbered_last_record = (self._position, self._line)
        else:
            self.unnumbered_last_record = None

    def _read_record(self, record: RolloutRecord, line: Line) -> None:
        kind = record.type
        payload = record.payload
        if payload is None:  # the bare format of 2025
            if kind is None:
                self._read_header(line)
            else:
                self._read_item(record, line)
        elif kind == "response_item":
            self._read_item(payload, line)
        elif kind == "event_msg":
            if payload.type == "token_count":
                self._announce_tokens(line)
            else:
                self._read_event(payload)
        elif kind == "token_usage_record":
            self._announce_tokens(line)
        elif kind == "turn_context":
            self._read_context(payload.turn_id, line)
        elif kind == "world_state":
            self._settings.read_world(self._position, as_table(decode_whole(line).get("payload")))
            self.turns.note_world_state(self.settings, self._position, self._line)
        elif kind == "compacted":
            self._read_compaction(payload)
        elif kind == "inter_agent_communication":
            self._add_entry(CodexEntry("agent", self._position, self._line, len(line)))
        elif kind == "session_meta":
            self._read_header(line)
        elif is_misspelled(kind):
            raise DamagedLine(MISSPELLED)

    # Items and settings

    def _read_item(self, item: Payload, line: Line) -> None:
        entry = make_entry(item, self._position, self._line, len(line))
        if entry is not None:
            self._add_entry(entry)
        elif is_misspelled(item.type):
            raise DamagedLine(MISSPELLED)

    def _add_entry(self, entry: CodexEntry) -> None:
        # The entry is appended last, since a request that it reveals did not include it.
        self.turns.note_entry(entry)
        history = self._histories.live
        if entry.pair_id is not None:
            self._announce_tool_item(entry)
        for statement in entry.statements:
            self._note_statement(statement, history.get_last_statement(statement.section))
        history.append(entry)

    def _note_statement(self, statement: CodexStatement, previous: CodexStatement | None) -> None:
        self._statements_without_settings.append(statement)
        for observer in self._observers:
            observer.on_statement(statement, previous)

    def _read_context(self, turn_id: str | None, line: Line) -> None:
        self._settings.read_context(line)
        settings = self._settings.current
        if self.first_settings is None:
            self.first_settings = settings
        self._link_statements_to(settings)
        self.turns.note_context(turn_id, settings, self._position, self._line)

    def _link_statements_to(self, settings: CodexSettings | None) -> None:
        """Take the statements since the last `turn_context` to stand for these settings."""
        for statement in self._statements_without_settings:
            statement.stands_for = settings
        self._statements_without_settings.clear()

    # Events, rollbacks and compactions

    def _read_event(self, event: Payload) -> None:
        if is_user_event(event):
            self.turns.note_user_event()
        elif event.type in TURN_START_EVENTS:
            self.turns.note_start_event(event.turn_id, self.settings, self._position, self._line)
        elif event.type in TURN_END_EVENTS:
            self.turns.note_end_event(event.turn_id)
        elif event.type == ROLLBACK_EVENT:
            if event.num_turns is None or event.num_turns < 0:
                raise DamagedLine("it is a rollback that does not say how many turns it takes back")
            if event.num_turns > 0:
                self._roll_back(min(event.num_turns, _MOST_TURNS_ROLLED_BACK))
        elif is_misspelled(event.type):
            raise DamagedLine(MISSPELLED)

    def _roll_back(self, turns: int) -> None:
        event = ThreadEvent("rollback", self._position, self._line, turns=turns)
        event.discarded_from = self.turns.roll_back(turns)
        self._settings.roll_back_world(event.discarded_from)
        # Codex finds the compactions that a rollback discards by the turns' start events.
        if self.turns.has_start_events:
            event.crosses_compaction = self._histories.has_compaction_from(event.discarded_from)
        if event.crosses_compaction:
            self._histories.discard_compactions_from(event.discarded_from)
        self.history.roll_back(turns)
        self._announce(event)

    def _read_compaction(self, compaction: Payload) -> None:
        position = self._position
        line = self._line
        if compaction.replacement_history is None:
            entries = self._rebuild_bundle()
            self._histories.compact(entries, CodexEntry("summary", position, line, size=0))
        else:
            entries = []
            for index, item in enumerate(compaction.replacement_history):
                entry = make_entry(item, position, line, _REPLACEMENT_ITEM_BYTES, index)
                if entry is not None:
                    entries.append(entry)
            if any(is_misspelled(item.type) for item in compaction.replacement_history):
                self._announce_damage(MISSPELLED_ITEM)
            self._histories.replace(entries, self.turns.last_start)
        self._settings.forget_world(position)
        self.turns.note_compaction()

        self._announce(ThreadEvent("compaction", position, line))
        for entry in entries:
            if entry.pair_id is not None:
                self._announce_tool_item(entry)
            for statement in entry.statements:
                self._note_statement(statement, previous=None)

    def _rebuild_bundle(self) -> list[CodexEntry]:
        """Return the opening statements that follow a compaction with no replacement history.

        Old releases stated the settings anew there, and did not record those messages. The
        session's first ones stand in, with their values blanked, since those may be out of date.
        """
        if self.turns.has_start_events and not self.header.rules.compaction_keeps_bundle:
            return []
        bundle = []
        for entry in self.history.bundle:
            blanked = tuple(
                replace(statement, stands_for=None, facts=dict.fromkeys(statement.facts))
                for statement in entry.statements
            )
            bundle.append(replace(entry, statements=blanked))
        return bundle

    # Sessions

    def _read_header(self, line: Line) -> None:
        header = parse_header(decode_whole(line))
        if header is None:
            return
        for observer in self._observers:
            observer.on_header(self._position, self._line)
        # A legacy fork copies its ancestors' headers in before any item.
        has_no_items_yet = self.history.began_empty and not self.history.steps
        is_ancestor = self.header.forked_from and has_no_items_yet
        if header.id in self._session_ids or is_ancestor:
            self._session_ids.add(header.id)
            return
        self._end_session()
        self._histories.close()
        self._begin_session(header, self.turns.count)
        self._announce(ThreadEvent("session", self._position, self._line))

    def _end_session(self) -> None:
        self.turns.end_session()
        for observer in self._observers:
            observer.on_session_end()

    # Telling the observers

    def _announce(self, event: ThreadEvent) -> None:
        for observer in self._observers:
            observer.on_event(event)

    def _announce_damage(self, problem: str) -> None:
        self.damaged_lines += 1
        self._announce(ThreadEvent("damage", self._position, self._line, problem=problem))

    def _announce_tokens(self, line: Line) -> None:
        for observer in self._line_observers:
            payload = as_table(decode_whole(line).get("payload"))
            observer.on_tokens(payload, self._position, self._line)

    def _announce_tool_item(self, entry: CodexEntry) -> None:
        for observer in self._observers:
            observer.on_tool_item(entry)

    def _announce_request(self, turn: CodexTurn) -> None:
        if turn.has_early_settings:  # No `turn_context` follows this turn's statements.
            self._link_statements_to(turn.settings)
        for observer in self._observers:
            observer.on_request(turn)

    def _announce_turn_end(self, turn: CodexTurn) -> None:
        for observer in self._observers:
            observer.on_turn_end(turn)
