"""Builds a rollout's timeline in the same pass as its audit."""

import os
import re

from turncontext.reports.chart import Chart, SeenRequest, SettingsBySection
from turncontext.reports.codex.judging.auditor import Auditor
from turncontext.reports.codex.reading.entries import BYTES_PER_TOKEN
from turncontext.reports.codex.reading.records import RolloutRecord
from turncontext.reports.codex.reading.rollout import Rollout
from turncontext.reports.codex.reading.settings import CodexSettings
from turncontext.reports.codex.reading.statements import CodexStatement
from turncontext.reports.codex.replaying.observer import CodexTurn, ThreadEvent
from turncontext.reports.findings import Finding
from turncontext.reports.timeline import (
    BASE_INSTRUCTIONS,
    WITHIN_THE_TURN,
    Citation,
    Mark,
    RequestFault,
    Timeline,
    TimelineTurn,
)

_TIME_ORDERED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f-]{17}")
_MOST_RECORD_TYPES = 200


class Charter(Auditor):
    wants_every_line = True

    def __init__(self, rollout: Rollout) -> None:
        super().__init__(rollout)
        self._chart = Chart()
        self._surviving: list[tuple[int, TimelineTurn]] = []  # by position
        self._requests: list[SeenRequest] = []  # of the turn in progress
        self._last_change = 0  # the line of the last statement or compaction
        self._statements: tuple[Citation, ...] = ()  # at the last request
        self._settings: tuple[CodexSettings | None, SettingsBySection | None] = None, None
        self._texts: dict[str, str] = {}  # one copy of each, however often it is restated
        self._fork_is_due = bool(rollout.header.forked_from or rollout.header.history_base)

    def timeline(self) -> Timeline:
        report = self.report()
        if self._fork_is_due:
            self._mark_fork(self.thread.turns, self.header_line)
        return self._chart.timeline(report)

    def on_line(self, record: RolloutRecord | None, position: int, size: int) -> None:
        if self._is_own(position):
            name, sizes = _type_of(record), self._chart.bytes
            sizes[name if name in sizes or len(sizes) < _MOST_RECORD_TYPES else "other"] += size

    def on_header(self, position: int, line: int) -> None:
        if not self.header_line and self._is_own(position):
            self._chart.inherit(self._sections(self.thread.settings) or {})
        super().on_header(position, line)

    def on_statement(self, statement: CodexStatement, previous: CodexStatement | None) -> None:
        super().on_statement(statement, previous)
        self._note_change(statement.position, statement.line)

    def on_request(self, turn: CodexTurn) -> None:
        super().on_request(turn)
        if turn.requests == 1:
            self._requests = []
        history = self.thread.history
        in_force = {id(statement): statement for statement in history.told().values()}.values()
        said = tuple(map(self._said, sorted(in_force, key=lambda statement: statement.position)))
        if said != self._statements:
            self._statements = said
        self._requests.append(
            SeenRequest(
                line=max(self._last_change, turn.settings_line),
                tokens=history.size // BYTES_PER_TOKEN,
                statements=self._statements,
                settings=self._sections(turn.settings),
                settings_lines=turn.settings_line,
            )
        )

    def on_fault(self, request: int, finding: Finding, cited: tuple[CodexStatement, ...]) -> None:
        said = tuple(map(self._said, cited))
        if finding.kind == "stale" and not cited:
            text = self.thread.header.base_instructions or ""
            said = (Citation(BASE_INSTRUCTIONS, self.header_line, text),)
        if self._requests:
            self._requests[request - 1].faults.append(RequestFault(finding, said))

    def on_turn(self, turn: CodexTurn) -> None:
        super().on_turn(turn)
        requests, self._requests = self._requests, []
        if not turn.number:
            return
        inherited = self._fork_is_due and _is_older(turn.id, self.thread.header.id)
        if self._fork_is_due and not inherited:
            # Copied turns can be told from later ones only where their ids hold a time.
            follows_copies = self._chart.turns and self._chart.turns[-1].inherited
            self._mark_fork(turn.number - 1, turn.line if follows_copies else self.header_line)
        row = self._chart.add_turn(turn.number, turn.id, turn.line)
        row.inherited = inherited
        for request in requests:
            self._chart.add_request(request)
        self._surviving.append((turn.position, row))

    def on_event(self, event: ThreadEvent) -> None:
        super().on_event(event)
        if event.kind == "damage" or not self._is_own(event.position):
            return
        turn, detail = self.thread.turn, ""
        number = turn.number if turn and turn.has_input else self.thread.turns
        if event.kind == "rollback":
            detail = f"{event.turns} turn(s)"
            while self._surviving and self._surviving[-1][0] >= event.discarded_from:
                self._surviving.pop()[1].rolled_back = True
        elif event.kind == "compaction":
            detail = WITHIN_THE_TURN if turn and turn.has_input else ""
            self._note_change(event.position, event.line)
        else:
            self._chart.start_afresh()
            self._fork_is_due = bool(self.thread.header.forked_from)
        self._chart.marks.append(Mark(event.kind, number, event.line, detail))

    def _note_change(self, position: int, line: int) -> None:
        if self._is_own(position):
            self._last_change = max(self._last_change, line)

    def _said(self, statement: CodexStatement) -> Citation:
        text = self._texts.setdefault(statement.text, statement.text)
        return Citation(
            statement.section, statement.line, text, not self._is_own(statement.position)
        )

    def _sections(self, settings: CodexSettings | None) -> SettingsBySection | None:
        """The same object for as long as the settings are."""
        if settings is not self._settings[0]:
            self._settings = settings, settings.sections() if settings else None
        return self._settings[1]

    def _mark_fork(self, turn: int, line: int) -> None:
        """A revert, which replaces a rollback in paginated threads, forks a thread from itself."""
        header, parents = self.thread.header, self.thread.rollout.pieces[:-1]
        if parents and parents[-1].header.id == header.id:
            detail = f"a revert, which continues {os.path.basename(parents[-1].file.path)}"
            self._chart.marks.append(Mark("rollback", turn, line, detail))
        else:
            origin = header.forked_from or (parents[-1].header.id if parents else None)
            self._chart.marks.append(Mark("fork", turn, line, f"from {origin}", origin))
        self._fork_is_due = False


def _is_older(turn_id: str | None, thread_id: str | None) -> bool:
    ids = turn_id or "", thread_id or ""
    return all(map(_TIME_ORDERED_ID.fullmatch, ids)) and ids[0] < ids[1]


def _type_of(record: RolloutRecord | None) -> str:
    if record is None:
        return "damaged or blank"
    return record.type or "untyped"
