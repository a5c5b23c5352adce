"""Audits a rollout: judges every request of every turn, and finds the likely cause."""

from types import MappingProxyType
from typing import NamedTuple

from turncontext.codex.judging.beliefs import Beliefs, Mismatch
from turncontext.codex.judging.sentences import Sentences
from turncontext.codex.reading.entries import CodexEntry, CodexStatement
from turncontext.codex.reading.rollout import Rollout
from turncontext.codex.reading.settings import CodexSettings
from turncontext.codex.replaying.thread import CodexTurn, Observer, Thread, ThreadEvent
from turncontext.reports.findings import (
    FileReport,
    Finding,
    Findings,
    add_turn,
    damaged_line,
    describe_unpaired,
)

_USER_SECTIONS = ("environment", "user_instructions")
# The keys of `CodexHistory.last_told` whose loss can explain a section's mismatch.
_KEYS = MappingProxyType({"personality": "style", "environment": "environment.cwd"})


class _Fault(NamedTuple):
    mismatch: Mismatch
    cause: ThreadEvent | None
    position: int
    line: int


class Auditor(Observer):
    def __init__(self, rollout: Rollout, *, redact: bool = False) -> None:
        self.thread = Thread(rollout, self)
        self._redact = redact
        self._sentences = Sentences(rollout, redact=redact)
        self._reported: list[Finding] = []
        self._begin_session()

    def _begin_session(self) -> None:
        """Each of the sessions in a concatenated file is judged as if it stood alone."""
        self._findings = Findings()
        self._beliefs = Beliefs(self.thread.header)
        self._shown: set[str] = set()  # the sections that the session states somewhere
        self._has_messages = False
        self._faults: list[_Fault] = []  # of the turn in progress
        self._repeats: list[tuple[CodexStatement, CodexStatement, ThreadEvent | None]] = []
        self._events: list[ThreadEvent] = []  # since the last request
        self._causes: dict[str, tuple[Mismatch, ThreadEvent | None]] = {}  # at the last request
        self._told: dict[str, CodexStatement] = {}  # at the last request
        self._judged: CodexSettings | None = None  # what `_mismatches` holds for, if it still does
        self._mismatches: list[Mismatch] = []
        self._waiting: dict[str | None, tuple[CodexEntry, CodexTurn | None]] = {}
        self._paired: set[str | None] = set()

    def _end_session(self) -> None:
        self._report_unpaired()
        self._reported += filter(self._can_be_judged, self._findings.in_order())

    def report(self) -> FileReport:
        self.thread.read()
        self._end_session()
        rollout = self.thread.rollout
        return FileReport(rollout.path, rollout.header.release, self.thread.turns, self._reported)

    def on_statement(self, statement: CodexStatement, previous: CodexStatement | None) -> None:
        self._judged = None
        self._beliefs.learn(statement)
        self._shown.add(statement.section)
        is_in_environment = statement.section == "permissions" and statement.facts
        if previous and previous.text == statement.text and not is_in_environment:
            self._repeats.append((statement, previous, self._events[-1] if self._events else None))

    def on_tool_item(self, entry: CodexEntry) -> None:
        waiting = self._waiting.get(entry.pair)
        if waiting is None:
            if entry.kind == "call" or entry.pair not in self._paired:
                self._waiting[entry.pair] = entry, self.thread.turn
        elif waiting[0].kind != entry.kind:
            del self._waiting[entry.pair]
            self._paired.add(entry.pair)

    def on_event(self, event: ThreadEvent) -> None:
        self._judged = None
        self._events = [*(e for e in self._events if e.kind != event.kind), event]
        if event.kind == "damage":
            if self._is_own(event.position):
                self._findings.add(event.position, damaged_line(event.line, event.problem))
        elif event.kind == "compaction":
            self._report_unpaired()
        elif event.kind == "session":
            self._end_session()
            self._begin_session()

    def on_request(self, turn: CodexTurn) -> None:
        if turn.requests == 1:
            self._faults = []
        history, first, now = self.thread.history, self.thread.first_settings, turn.settings
        if now is None or first is None:
            return
        if now is self._judged:
            told = self._told
        else:
            self._judged, told = now, history.told()
            self._mismatches = self._beliefs.mismatches(history, first, now)
        causes = {m.section: (m, self._cause(m, told)) for m in self._mismatches}
        for mismatch, cause in causes.values():
            since = turn.settings_position, turn.settings_line
            is_new_loss = cause is not None and cause in self._events and cause.kind != "damage"
            if cause and is_new_loss and self._is_own(cause.position):
                since = cause.position, cause.line
            self._faults.append(_Fault(mismatch, cause, *since))
        if turn.has_input:
            self._told, self._causes, self._events = told, causes, []
        else:  # perhaps the summariser's request, which must not hide a cause
            self._judged = None

    def on_turn(self, turn: CodexTurn) -> None:
        faults, repeats, self._faults, self._repeats = self._faults, self._repeats, [], []
        self._has_messages |= turn.has_message
        if not turn.number:
            return
        for mismatch, cause, position, line in faults:
            kind, section = mismatch.kind, mismatch.section
            values = mismatch.believed, mismatch.actual
            finding = self._findings.running(kind, section, values, turn.number)
            if finding is None:
                message = self._sentences.mismatch(mismatch, line, cause)
                finding = Finding(kind, section, line, message)
                self._findings.start_run(position, finding, values)
            add_turn(finding, turn.number, turn.id)
        for repeat, earlier, cause in repeats:
            finding = self._findings.running("duplicate", repeat.section, None, turn.number)
            if finding is None:
                message = self._sentences.duplicate(repeat, earlier, cause)
                finding = Finding("duplicate", repeat.section, repeat.line, message)
                self._findings.start_run(repeat.position, finding, None)
            add_turn(finding, turn.number, turn.id)

    def _cause(self, mismatch: Mismatch, told: dict[str, CodexStatement]) -> ThreadEvent | None:
        """What took the section's statement away, if anything did."""
        earlier, cause = self._causes.get(mismatch.section, (None, None))
        if earlier and (earlier.believed, earlier.actual) == (mismatch.believed, mismatch.actual):
            return cause
        key = _KEYS.get(mismatch.section, mismatch.section)
        was_lost = key in self._told and self._told[key] != told.get(key)
        causes = [event for event in self._events if was_lost or event.kind == "damage"]
        return causes[-1] if causes else None

    def _report_unpaired(self) -> None:
        for pair, (entry, turn) in self._waiting.items():
            call_id = (pair or "").partition(":")[2]
            message = describe_unpaired(entry.kind, entry.line, call_id, self._redact)
            finding = Finding("unpaired", None, entry.line, message)
            if turn and turn.counts:
                add_turn(finding, turn.number, turn.id)
            if self._is_own(entry.position):
                self._findings.add(entry.position, finding)
        self._waiting, self._paired = {}, set()

    def _is_own(self, position: int) -> bool:
        """A fault in a parent's lines is reported once, by the audit of that parent."""
        return self.thread.rollout.parent_at(position) is None

    def _can_be_judged(self, finding: Finding) -> bool:
        """A section can be switched off, and a shared file may have lost its text or items."""
        if finding.kind not in ("stale", "missing"):
            return True
        if not (self._has_messages and self._shown & {"permissions", "environment"}):
            return False
        if finding.kind == "missing":
            return finding.section in self._shown
        return finding.section in _USER_SECTIONS or bool(self._shown.difference(_USER_SECTIONS))
