"""Builds a rollout's timeline, in the same pass as its audit."""

import os
import re
from typing import Any

from turncontext.reports.chart import Chart, SeenRequest, SettingsBySection
from turncontext.reports.codex.auditor import Auditor
from turncontext.reports.codex.entries import BYTES_PER_TOKEN
from turncontext.reports.codex.records import RolloutRecord
from turncontext.reports.codex.rollout import Rollout
from turncontext.reports.codex.settings import CodexSettings
from turncontext.reports.codex.statements import CodexStatement
from turncontext.reports.codex.thread import Observer, Thread, ThreadEvent
from turncontext.reports.codex.turns import CodexTurn
from turncontext.reports.codex.usage import UsageReader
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

# A version 7 UUID starts with the time at which it was made.
_TIME_ORDERED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f-]{17}")
_MOST_RECORD_TYPES = 200


class TimelineBuilder(Observer):
    """Fills a `Chart` with a rollout's turns, requests and marks, and its auditor's findings."""

    wants_every_line = True

    def __init__(self, rollout: Rollout) -> None:
        self._rollout = rollout
        self._thread = Thread(rollout)
        self._auditor = Auditor(self._thread, on_fault=self._add_fault)
        self._chart = Chart()
        self._usage_reader = UsageReader()
        self._requests: list[SeenRequest] = []  # of the turn in progress
        self._live_turns: list[tuple[int, TimelineTurn]] = []  # not rolled back, with positions
        self._last_change_line = 0  # of the last statement or compaction
        # A fork is marked before its first own turn, which may follow copied ones.
        self._needs_fork_mark = bool(rollout.header.forked_from or rollout.header.history_base)
        # To save memory, requests share their texts, citations and settings while those are equal.
        self._texts: dict[str, str] = {}
        self._citations: tuple[Citation, ...] = ()
        self._settings: CodexSettings | None = None
        self._sections: SettingsBySection | None = None

    def build(self) -> Timeline:
        """Read the rollout. Call this once."""
        # The auditor goes first, so that a turn's requests have their faults when they are charted.
        self._thread.read(self._auditor, self)
        if self._needs_fork_mark:
            self._mark_fork(self._thread.turns.count, self._auditor.header_line)
        return self._chart.finish(self._auditor.build_report())

    def on_line(self, record: RolloutRecord | None, position: int, size: int) -> None:
        if not self._rollout.is_own(position):
            return
        name = "damaged or blank"
        if record is not None:
            name = record.type or "untyped"
        sizes = self._chart.bytes
        if name not in sizes and len(sizes) >= _MOST_RECORD_TYPES:
            name = "other"
        sizes[name] += size

    def on_tokens(self, payload: dict[str, Any], position: int, line: int) -> None:
        usage = self._usage_reader.read(payload)  # A fork may repeat its parent's last count.
        if usage is None or not self._rollout.is_own(position):
            return
        turn = self._thread.turns.current
        number = turn.number if turn and turn.counts else self._thread.turns.count
        self._chart.add_usage(number, line, usage)

    def on_header(self, position: int, line: int) -> None:
        if self._rollout.is_own(position) and line == self._auditor.header_line:
            # The file's own lines start here, so any settings so far are its parents'.
            self._chart.inherit(self._get_sections(self._thread.settings) or {})

    def on_statement(self, statement: CodexStatement, previous: CodexStatement | None) -> None:
        if self._rollout.is_own(statement.position):
            self._last_change_line = max(self._last_change_line, statement.line)

    def on_request(self, turn: CodexTurn) -> None:
        if turn.requests == 1:  # Any held so far were of no turn.
            self._requests = []
        history = self._thread.history
        # One statement can be the last under several keys.
        distinct = {id(found): found for found in history.get_last_statements().values()}
        in_order = sorted(distinct.values(), key=lambda statement: statement.position)
        citations = tuple(map(self._cite, in_order))
        if citations != self._citations:
            self._citations = citations
        self._requests.append(
            SeenRequest(
                line=max(self._last_change_line, turn.settings_line),
                tokens=history.size // BYTES_PER_TOKEN,
                statements=self._citations,
                settings=self._get_sections(turn.settings),
                settings_lines=turn.settings_line,
            )
        )

    def on_turn_end(self, turn: CodexTurn) -> None:
        requests = self._requests
        self._requests = []
        if not turn.number:  # It is in a parent's file.
            return
        is_copied = self._needs_fork_mark and _is_older(turn.id, self._thread.header.id)
        if self._needs_fork_mark and not is_copied:
            follows_copies = self._chart.turns and self._chart.turns[-1].inherited
            line = turn.line if follows_copies else self._auditor.header_line
            self._mark_fork(turn.number - 1, line)
        row = self._chart.add_turn(turn.number, turn.id, turn.line)
        row.inherited = is_copied
        for request in requests:
            self._chart.add_request(request)
        self._live_turns.append((turn.position, row))

    def on_event(self, event: ThreadEvent) -> None:
        if event.kind == "damage" or not self._rollout.is_own(event.position):
            return
        # A mark goes with the open turn once that has its input, and else with the one before.
        mark = Mark(event.kind, self._thread.turns.count, event.line)
        turn = self._thread.turns.current
        if turn and turn.has_input:
            mark.turn = turn.number
            mark.detail = WITHIN_THE_TURN  # Only a compaction leaves a turn open.
        if event.kind == "rollback":
            mark.detail = f"{event.turns} turn(s)"
            while self._live_turns and self._live_turns[-1][0] >= event.discarded_from:
                _, row = self._live_turns.pop()
                row.rolled_back = True
        elif event.kind == "compaction":
            self._last_change_line = max(self._last_change_line, event.line)
        else:
            self._chart.start_afresh()
            self._needs_fork_mark = bool(self._thread.header.forked_from)
        self._chart.marks.append(mark)

    def _add_fault(self, request: int, finding: Finding, cited: tuple[CodexStatement, ...]) -> None:
        citations = tuple(map(self._cite, cited))
        if finding.kind == "stale" and not cited:
            text = self._thread.header.base_instructions or ""
            citations = (Citation(BASE_INSTRUCTIONS, self._auditor.header_line, text),)
        if self._requests:
            self._requests[request - 1].faults.append(RequestFault(finding, citations))

    def _cite(self, statement: CodexStatement) -> Citation:
        text = self._texts.setdefault(statement.text, statement.text)
        is_in_parent = not self._rollout.is_own(statement.position)
        return Citation(statement.section, statement.line, text, is_in_parent)

    def _get_sections(self, settings: CodexSettings | None) -> SettingsBySection | None:
        if settings is not self._settings:
            self._settings = settings
            self._sections = settings.to_sections() if settings else None
        return self._sections

    def _mark_fork(self, turn: int, line: int) -> None:
        self._needs_fork_mark = False
        header = self._thread.header
        origin = header.forked_from or None
        if len(self._rollout.pieces) > 1:
            parent = self._rollout.pieces[-2]
            if parent.header.id == header.id:
                # A paginated thread has no rollback. A revert forks the thread from itself.
                detail = f"a revert, which continues {os.path.basename(parent.file.path)}"
                self._chart.marks.append(Mark("rollback", turn, line, detail))
                return
            origin = origin or parent.header.id
        self._chart.marks.append(Mark("fork", turn, line, f"from {origin}", origin))


def _is_older(turn_id: str | None, thread_id: str | None) -> bool:
    """Return whether a turn began before its thread did, if both ids hold a time."""
    if not turn_id or not _TIME_ORDERED_ID.fullmatch(turn_id):
        return False
    if not thread_id or not _TIME_ORDERED_ID.fullmatch(thread_id):
        return False
    return turn_id < thread_id
