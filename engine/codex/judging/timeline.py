"""Builds a rollout's timeline in the same pass as its audit."""

import os
import re
from collections import Counter

from turncontext.codex.judging.auditor import Auditor
from turncontext.codex.reading.entries import BYTES_PER_TOKEN
from turncontext.codex.reading.records import RolloutRecord
from turncontext.codex.reading.rollout import Rollout
from turncontext.codex.reading.settings import CodexSettings
from turncontext.codex.replaying.thread import CodexTurn, ThreadEvent
from turncontext.reports.timeline import Mark, Said, Timeline, TimelineTurn, setting_changes

_TIME_ORDERED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f-]{17}")
_MOST_RECORD_TYPES = 200


class Charter(Auditor):
    wants_every_line = True

    def __init__(self, rollout: Rollout) -> None:
        super().__init__(rollout)
        self._turns: list[TimelineTurn] = []
        self._surviving: list[tuple[int, TimelineTurn]] = []  # by position
        self._marks: list[Mark] = []
        self._bytes: Counter[str] = Counter()
        self._row = TimelineTurn(0, None, 0)  # of the turn in progress
        self._row_settings: CodexSettings | None = None
        self._settings: CodexSettings | None = None  # of the turn before
        self._texts: dict[str, str] = {}  # one copy of each, however often it is restated
        self._header_line = 1
        self._fork_is_due = bool(rollout.header.forked_from or rollout.header.history_base)

    def timeline(self) -> Timeline:
        report = self.report()
        if self._fork_is_due:
            self._mark_fork(self.thread.turns, self._header_line)
        sizes = dict(self._bytes.most_common())
        return Timeline(
            report.path, report.release, self._turns, self._marks, report.findings, sizes
        )

    def on_line(self, record: RolloutRecord | None, position: int, size: int) -> None:
        if self._is_own(position):
            name = _type_of(record)
            is_listed = name in self._bytes or len(self._bytes) < _MOST_RECORD_TYPES
            self._bytes[name if is_listed else "other"] += size

    def on_request(self, turn: CodexTurn) -> None:
        super().on_request(turn)
        if turn.requests == 1:
            tokens = self.thread.history.size // BYTES_PER_TOKEN
            self._row = TimelineTurn(turn.number, turn.id, turn.line, [], tokens, self._said())
            self._row_settings = self._settings
        if turn.settings is not None and turn.settings is not self._row_settings:
            old = self._row_settings.sections() if self._row_settings else {}
            self._row.changes += setting_changes(old, turn.settings.sections(), turn.settings_line)
            self._row_settings = turn.settings

    def on_turn(self, turn: CodexTurn) -> None:
        super().on_turn(turn)
        row, self._settings = self._row, self._row_settings
        if not turn.number:
            return
        row.turn_id = turn.id
        row.inherited = self._fork_is_due and _is_older(turn.id, self.thread.header.id)
        if self._fork_is_due and not row.inherited:
            # Copied turns can be told from later ones only where their ids hold a time.
            line = turn.line if self._turns and self._turns[-1].inherited else self._header_line
            self._mark_fork(turn.number - 1, line)
        self._turns.append(row)
        self._surviving.append((turn.position, row))

    def on_event(self, event: ThreadEvent) -> None:
        super().on_event(event)
        if not self._is_own(event.position):
            return
        turn, detail = self.thread.turn, ""
        number = turn.number if turn and turn.has_input else self.thread.turns
        if event.kind == "rollback":
            detail = f"{event.turns} turn(s)"
            while self._surviving and self._surviving[-1][0] >= event.discarded_from:
                self._surviving.pop()[1].rolled_back = True
        elif event.kind == "compaction" and turn and turn.has_input:
            detail = "within the turn"
        elif event.kind == "session":
            self._settings, self._fork_is_due = None, bool(self.thread.header.forked_from)
            self._header_line = event.line
        if event.kind != "damage":
            self._marks.append(Mark(event.kind, number, event.line, detail))

    def _said(self) -> tuple[Said, ...]:
        statements = {id(s): s for s in self.thread.history.told().values()}.values()
        said = tuple(
            Said(
                s.section,
                s.line,
                self._texts.setdefault(s.text, s.text),
                in_parent=not self._is_own(s.position),
            )
            for s in sorted(statements, key=lambda s: s.position)
        )
        return self._row.statements if said == self._row.statements else said

    def _mark_fork(self, turn: int, line: int) -> None:
        """A revert, which replaces a rollback in paginated threads, forks a thread from itself."""
        header, parents = self.thread.header, self.thread.rollout.pieces[:-1]
        if parents and parents[-1].header.id == header.id:
            detail = f"a revert, which continues {os.path.basename(parents[-1].file.path)}"
            self._marks.append(Mark("rollback", turn, line, detail))
        else:
            origin = header.forked_from or (parents and parents[-1].header.id)
            self._marks.append(Mark("fork", turn, line, f"from {origin}"))
        self._fork_is_due = False


def _is_older(turn_id: str | None, thread_id: str | None) -> bool:
    ids = turn_id or "", thread_id or ""
    return all(map(_TIME_ORDERED_ID.fullmatch, ids)) and ids[0] < ids[1]


def _type_of(record: RolloutRecord | None) -> str:
    if record is None:
        return "damaged or blank"
    return record.type or "untyped"
