"""Audits a rollout: judges every request of every turn, and finds the likely cause."""

from types import MappingProxyType
from typing import NamedTuple

from turncontext.reports.codex.judging import refusals
from turncontext.reports.codex.judging.beliefs import Beliefs, Mismatch
from turncontext.reports.codex.judging.coverage import Coverage
from turncontext.reports.codex.judging.sentences import DUPLICATE_CURE, Sentences, cure_of
from turncontext.reports.codex.reading.entries import CodexEntry
from turncontext.reports.codex.reading.rollout import Rollout
from turncontext.reports.codex.reading.settings import CodexSettings
from turncontext.reports.codex.reading.statements import CodexStatement
from turncontext.reports.codex.replaying.observer import CodexTurn, Observer, ThreadEvent
from turncontext.reports.codex.replaying.thread import Thread
from turncontext.reports.findings import FileReport, Finding, Findings, add_turn, describe_unpaired

# The keys of `CodexHistory.last_told` whose loss can explain a section's mismatch.
_KEYS = MappingProxyType({"personality": "style", "environment": "environment.cwd"})


class _Untruth(NamedTuple):
    request: int  # counted from 1 within its turn
    mismatch: Mismatch
    cause: ThreadEvent | None
    position: int
    line: int


class _Repeat(NamedTuple):
    request: int
    statement: CodexStatement
    earlier: CodexStatement
    cause: ThreadEvent | None


class Auditor(Observer):
    def __init__(self, rollout: Rollout, *, redact: bool = False) -> None:
        self.thread = Thread(rollout, self)
        self.header_line = 0  # of the session in progress; 0 until the file's own is met
        self._redact = redact
        self._sentences = Sentences(rollout, redact=redact)
        self._reported: list[Finding] = []
        self._not_judged: dict[str, None] = {}
        self._begin_session()

    def _begin_session(self) -> None:
        """Each of the sessions in a concatenated file is judged as if it stood alone."""
        self._findings = Findings()
        self._beliefs = Beliefs(self.thread.header)
        self._coverage = Coverage()
        self._untruths: list[_Untruth] = []  # of the turn in progress
        self._repeats: list[_Repeat] = []
        self._events: list[ThreadEvent] = []  # since the last request
        self._causes: dict[str, tuple[Mismatch, ThreadEvent | None]] = {}  # at the last request
        self._told: dict[str, CodexStatement] = {}  # at the last request
        self._judged: CodexSettings | None = None  # what `_mismatches` holds for, if it still does
        self._mismatches: list[Mismatch] = []
        self._waiting: dict[str | None, tuple[CodexEntry, CodexTurn | None]] = {}
        self._paired: set[str | None] = set()
        self._turns_of_flaws: dict[int, CodexTurn | None] = {}  # by position

    def report(self) -> FileReport:
        thread, rollout = self.thread, self.thread.rollout
        thread.read()
        if (last := thread.last_if_unnumbered) and self._is_own(last[0]):
            self._reported.append(refusals.last_record_without_ordinal(last[1]))
        release, not_judged = rollout.header.release, list(self._not_judged)
        return FileReport(rollout.path, release, thread.turns, self._reported, not_judged)

    def on_fault(self, request: int, finding: Finding, cited: tuple[CodexStatement, ...]) -> None:
        """For a subclass: a finding holds in that request of the turn that is ending."""

    def on_header(self, position: int, line: int) -> None:
        if not self.header_line and self._is_own(position):
            self.header_line = line
            if not self.thread.rollout.header.id:
                self._findings.add(position, refusals.header_without_id(line))

    def on_byte_order_mark(self, position: int, line: int) -> None:
        if self._is_own(position):
            finding = refusals.byte_order_mark(line, is_early=not self.header_line)
            self._findings.add(position, finding)

    def on_statement(self, statement: CodexStatement, previous: CodexStatement | None) -> None:
        self._judged = None
        self._beliefs.learn(statement)
        self._coverage.note_statement(statement)
        if previous and previous.text == statement.text and not statement.is_in_environment:
            request = self.thread.turn.requests + 1 if self.thread.turn else 1
            cause = self._events[-1] if self._events else None
            self._repeats.append(_Repeat(request, statement, previous, cause))

    def on_tool_item(self, entry: CodexEntry) -> None:
        if entry.flaw:
            self._turns_of_flaws[entry.position] = self.thread.turn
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
        if event.kind == "damage" and self._is_own(event.position):
            header, is_early = self.thread.rollout.header, not self.header_line
            finding = refusals.damaged_line(event.line, event.problem, header, is_early=is_early)
            self._findings.add(event.position, finding)
            if is_early and header.is_lost:
                self.header_line = event.line
        elif event.kind == "compaction":
            self._report_unpaired()
        elif event.kind == "session":
            self.header_line = event.line
            self._begin_session()

    def on_request(self, turn: CodexTurn) -> None:
        if turn.requests == 1:
            self._untruths = []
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
            self._untruths.append(_Untruth(turn.requests, mismatch, cause, *since))
        if turn.has_input:
            self._told, self._causes, self._events = told, causes, []
        else:  # perhaps the summariser's request, which must not hide a cause
            self._judged = None

    def on_turn(self, turn: CodexTurn) -> None:
        untruths, repeats, self._untruths, self._repeats = self._untruths, self._repeats, [], []
        self._coverage.note_turn(turn)
        if turn.number:
            for untruth in untruths:
                self._report_untruth(untruth, turn)
            for repeat in repeats:
                self._report_repeat(repeat, turn)

    def on_session_end(self) -> None:
        self._report_unpaired()
        self._report_flawed_calls()
        findings = self._findings.in_order()
        self._reported += filter(self._coverage.admits, findings)
        self._not_judged |= dict.fromkeys(self._coverage.gaps(findings))

    def _cause(self, mismatch: Mismatch, told: dict[str, CodexStatement]) -> ThreadEvent | None:
        """What took the section's statement away, if anything did."""
        earlier, cause = self._causes.get(mismatch.section, (None, None))
        if earlier and _essence(earlier) == _essence(mismatch):
            return cause
        key = _KEYS.get(mismatch.section, mismatch.section)
        was_lost = key in self._told and self._told[key] != told.get(key)
        if was_lost and key in told:  # unless a later statement took its place
            was_lost = told[key].position <= self._told[key].position
        causes = [event for event in self._events if was_lost or event.kind == "damage"]
        return causes[-1] if causes else None

    def _report_untruth(self, untruth: _Untruth, turn: CodexTurn) -> None:
        request, mismatch, cause, position, line = untruth
        kind, section = mismatch.kind, mismatch.section
        finding = self._findings.running(kind, section, _essence(mismatch), turn.number)
        if finding is None:
            message = self._sentences.mismatch(mismatch, line, cause)
            cure = cure_of(mismatch, self.thread.header)
            finding = Finding(kind, section, line, message, cure=cure)
            self._findings.start_run(position, finding, _essence(mismatch), section)
        add_turn(finding, turn.number, turn.id)
        self.on_fault(request, finding, mismatch.sources)

    def _report_repeat(self, repeat: _Repeat, turn: CodexTurn) -> None:
        request, statement, earlier, cause = repeat
        section = statement.section
        finding = self._findings.running("duplicate", section, None, turn.number)
        if finding is None:
            message = self._sentences.duplicate(statement, earlier, cause)
            finding = Finding("duplicate", section, statement.line, message, cure=DUPLICATE_CURE)
            self._findings.start_run(statement.position, finding, None, section)
        add_turn(finding, turn.number, turn.id)
        self.on_fault(min(request, turn.requests), finding, (statement,))

    def _report_unpaired(self) -> None:
        for pair, (entry, turn) in self._waiting.items():
            if self._is_own(entry.position):
                call_id = (pair or "").partition(":")[2]
                message = describe_unpaired(entry.kind, entry.line, call_id, self._redact)
                self._add(entry, Finding("unpaired", None, entry.line, message), turn)
        self._waiting, self._paired = {}, set()

    def _report_flawed_calls(self) -> None:
        """Only those that a resume would still send."""
        for entry in self.thread.history.entries:
            if entry.flaw:
                inherited_on = None if self._is_own(entry.position) else self.header_line
                turn = self._turns_of_flaws.get(entry.position)
                self._add(entry, refusals.flawed_call(entry, inherited_on), turn)

    def _add(self, entry: CodexEntry, finding: Finding, turn: CodexTurn | None) -> None:
        if turn and turn.counts and turn.number:
            add_turn(finding, turn.number, turn.id)
        self._findings.add(entry.position, finding)

    def _is_own(self, position: int) -> bool:
        """A fault in a parent's lines is reported once, by the audit of that parent."""
        return self.thread.rollout.parent_at(position) is None


def _essence(mismatch: Mismatch) -> object:
    """A finding goes on for as long as its message stays true of each request."""
    return mismatch.believed, mismatch.actual, [source.position for source in mismatch.sources]
