"""Audits a rollout: judges every request of every turn, and finds the likely cause of each fault.

- Each session in a file is judged as if it stood alone.
- A fault in a parent's lines is left to the audit of that parent, unless it reaches this file's
  requests.
- A request's faults are held until its turn ends, since only then is it known to be a turn.
- The same fault in consecutive turns is one finding.
- A mismatch's cause is the last compaction, rollback or damaged line since the request before, if
  its statement has gone since then. If the statement is still there, only a damaged line can be
  the cause, as it may have held the update. The cause stays for as long as the mismatch does.
"""

from collections.abc import Callable
from types import MappingProxyType
from typing import NamedTuple

from turncontext.reports.codex.coverage import Coverage
from turncontext.reports.codex.entries import CodexEntry
from turncontext.reports.codex.history import STYLE_KEY
from turncontext.reports.codex.mismatches import Mismatch, ModelInstructions, find_mismatches
from turncontext.reports.codex.rollout import Rollout
from turncontext.reports.codex.sentences import (
    SettingsSentences,
    describe_byte_order_mark,
    describe_damaged_line,
    describe_flawed_call,
    describe_header_without_id,
    describe_missing_ordinal,
)
from turncontext.reports.codex.settings import CodexSettings
from turncontext.reports.codex.statements import CodexStatement
from turncontext.reports.codex.thread import Observer, Thread, ThreadEvent
from turncontext.reports.codex.turns import CodexTurn
from turncontext.reports.findings import (
    FileReport,
    Finding,
    Findings,
    describe_unpaired,
    extend_to_turn,
)

# Takes the number of a request within the turn that is ending, a finding that holds in that
# request, and the statements that the finding cites.
FaultListener = Callable[[int, Finding, tuple[CodexStatement, ...]], None]

# The history's key for the statement that a section depends on, where it is not the section's name.
_KEY_BY_SECTION = MappingProxyType({"personality": STYLE_KEY, "environment": "environment.cwd"})


class _Fault(NamedTuple):
    """A mismatch in one request."""

    request: int  # counted from 1 within its turn
    mismatch: Mismatch
    cause: ThreadEvent | None
    # Where it began to hold.
    position: int
    line: int


class _Duplicate(NamedTuple):
    """A statement that repeats the last one of its section."""

    request: int
    statement: CodexStatement
    earlier: CodexStatement
    cause: ThreadEvent | None


def audit_rollout(rollout: Rollout, *, redact: bool) -> FileReport:
    thread = Thread(rollout)
    auditor = Auditor(thread, redact=redact)
    thread.read(auditor)
    return auditor.build_report()


class Auditor(Observer):
    """Collects findings while a thread is read.

    Attributes:
        header_line: The line of the current session's header. It is 0 until the file's own is met.
    """

    def __init__(
        self, thread: Thread, *, redact: bool = False, on_fault: FaultListener | None = None
    ) -> None:
        self._thread = thread
        self._rollout = thread.rollout
        self._redact = redact
        self._on_fault = on_fault
        self._sentences = SettingsSentences(thread.rollout, redact=redact)
        self.header_line = 0
        # Of the sessions that have ended.
        self._reported: list[Finding] = []
        self._not_judged: dict[str, None] = {}  # an ordered set
        self._begin_session()

    def _begin_session(self) -> None:
        self._findings = Findings()
        self._coverage = Coverage()
        self._judge = _RequestJudge(self._thread)
        # Of the turn in progress.
        self._faults: list[_Fault] = []
        self._duplicates: list[_Duplicate] = []
        # Tool calls and outputs since the last compaction, by pair id.
        self._unpaired: dict[str | None, tuple[CodexEntry, CodexTurn | None]] = {}
        self._paired: set[str | None] = set()
        self._turn_of_flawed_call: dict[int, CodexTurn | None] = {}  # by position

    def build_report(self) -> FileReport:
        """Return the report, once the thread has been read."""
        findings = list(self._reported)
        if self._thread.unnumbered_last_record:
            position, line = self._thread.unnumbered_last_record
            if self._rollout.is_own(position):
                findings.append(describe_missing_ordinal(line))
        return FileReport(
            path=self._rollout.path,
            release=self._rollout.header.release,
            turns=self._thread.turns.count,
            findings=findings,
            not_judged=list(self._not_judged),
        )

    def on_header(self, position: int, line: int) -> None:
        if not self.header_line and self._rollout.is_own(position):
            self.header_line = line
            if not self._rollout.header.id:
                self._findings.add(position, describe_header_without_id(line))

    def on_byte_order_mark(self, position: int, line: int) -> None:
        if self._rollout.is_own(position):
            finding = describe_byte_order_mark(line, is_before_header=not self.header_line)
            self._findings.add(position, finding)

    def on_statement(self, statement: CodexStatement, previous: CodexStatement | None) -> None:
        self._judge.note_statement(statement)
        self._coverage.note_statement(statement)
        # Permissions in an environment block would report that block a second time.
        if previous and previous.text == statement.text and not statement.is_in_environment:
            turn = self._thread.turns.current
            next_request = turn.requests + 1 if turn else 1
            cause = self._judge.last_event
            self._duplicates.append(_Duplicate(next_request, statement, previous, cause))

    def on_tool_item(self, entry: CodexEntry) -> None:
        turn = self._thread.turns.current
        if entry.flaw:
            self._turn_of_flawed_call[entry.position] = turn
        if entry.pair_id in self._unpaired:
            earlier, _ = self._unpaired[entry.pair_id]
            if earlier.kind != entry.kind:
                del self._unpaired[entry.pair_id]
                self._paired.add(entry.pair_id)
        elif entry.kind == "call" or entry.pair_id not in self._paired:
            # A second output of an answered call is no fault, but a second call needs its own.
            self._unpaired[entry.pair_id] = (entry, turn)

    def on_event(self, event: ThreadEvent) -> None:
        self._judge.note_event(event)
        if event.kind == "damage" and self._rollout.is_own(event.position):
            self._report_damage(event)
        elif event.kind == "compaction":
            self._report_unpaired()
        elif event.kind == "session":
            self.header_line = event.line
            self._begin_session()

    def on_request(self, turn: CodexTurn) -> None:
        if turn.requests == 1:  # Any held so far were of a request that was no turn's.
            self._faults = []
        self._faults += self._judge.judge(turn)

    def on_turn_end(self, turn: CodexTurn) -> None:
        self._coverage.note_turn(turn)
        if turn.number:
            for fault in self._faults:
                self._report_mismatch(fault, turn)
            for duplicate in self._duplicates:
                self._report_duplicate(duplicate, turn)
        self._faults = []
        self._duplicates = []

    def on_session_end(self) -> None:
        self._report_unpaired()
        self._report_flawed_calls()
        findings = self._findings.list_in_order()
        self._reported += filter(self._coverage.supports, findings)
        self._not_judged |= dict.fromkeys(self._coverage.explain_gaps(findings))

    def _report_damage(self, event: ThreadEvent) -> None:
        header = self._rollout.header
        is_before_header = not self.header_line
        finding = describe_damaged_line(
            event.line, event.problem, header, is_before_header=is_before_header
        )
        self._findings.add(event.position, finding)
        if is_before_header and header.is_lost:
            self.header_line = event.line

    def _report_mismatch(self, fault: _Fault, turn: CodexTurn) -> None:
        mismatch = fault.mismatch
        identity = _identify(mismatch)
        finding = self._findings.find_run(mismatch.kind, mismatch.section, identity, turn.number)
        if finding is None:
            header = self._thread.header
            finding = self._sentences.describe_mismatch(mismatch, fault.line, fault.cause, header)
            self._findings.start_run(fault.position, finding, identity, mismatch.section)
        extend_to_turn(finding, turn.number, turn.id)
        if self._on_fault:
            self._on_fault(fault.request, finding, mismatch.sources)

    def _report_duplicate(self, duplicate: _Duplicate, turn: CodexTurn) -> None:
        request, statement, earlier, cause = duplicate
        finding = self._findings.find_run("duplicate", statement.section, None, turn.number)
        if finding is None:
            finding = self._sentences.describe_duplicate(statement, earlier, cause)
            self._findings.start_run(statement.position, finding, None, statement.section)
        extend_to_turn(finding, turn.number, turn.id)
        if self._on_fault:
            # The turn may have ended before the request that would have held the statement.
            self._on_fault(min(request, turn.requests), finding, (statement,))

    def _report_unpaired(self) -> None:
        for pair_id, (entry, turn) in self._unpaired.items():
            if self._rollout.is_own(entry.position):
                call_id = (pair_id or "").partition(":")[2]
                message = describe_unpaired(entry.kind, entry.line, call_id, self._redact)
                self._report_item(entry, Finding("unpaired", None, entry.line, message), turn)
        self._unpaired = {}
        self._paired = set()

    def _report_flawed_calls(self) -> None:
        """Report only those that a resume would still send."""
        for entry in self._thread.history.entries:
            if entry.flaw:
                is_in_parent = not self._rollout.is_own(entry.position)
                finding = describe_flawed_call(entry, self.header_line, is_in_parent=is_in_parent)
                self._report_item(entry, finding, self._turn_of_flawed_call.get(entry.position))

    def _report_item(self, entry: CodexEntry, finding: Finding, turn: CodexTurn | None) -> None:
        if turn and turn.counts and turn.number:
            extend_to_turn(finding, turn.number, turn.id)
        self._findings.add(entry.position, finding)


class _RequestJudge:
    """Finds each request's mismatches, and their causes by comparing it with the request before."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self._instructions = ModelInstructions()
        # Of the request before.
        self._earlier_statements: dict[str, CodexStatement] = {}
        self._earlier_faults: dict[str, _Fault] = {}  # by section
        # The last event of each kind since then, oldest first.
        self._events: list[ThreadEvent] = []
        # Most requests change nothing. The mismatches are reused while the settings are this
        # object, and it is set to None when the history's statements may have changed.
        self._cached_for: CodexSettings | None = None
        self._cached_mismatches: list[Mismatch] = []

    @property
    def last_event(self) -> ThreadEvent | None:
        """The last event since the request before."""
        return self._events[-1] if self._events else None

    def note_statement(self, statement: CodexStatement) -> None:
        self._cached_for = None
        self._instructions.note_statement(statement)

    def note_event(self, event: ThreadEvent) -> None:
        self._cached_for = None
        self._events = [earlier for earlier in self._events if earlier.kind != event.kind]
        self._events.append(event)

    def judge(self, turn: CodexTurn) -> list[_Fault]:
        """Return the faults of the request that the thread has reached."""
        thread = self._thread
        if turn.settings is None or thread.first_settings is None:
            return []
        statements = self._earlier_statements
        if turn.settings is not self._cached_for:
            statements = thread.history.get_last_statements()
            self._cached_for = turn.settings
            self._cached_mismatches = find_mismatches(
                thread.history,
                turn.settings,
                first=thread.first_settings,
                header=thread.header,
                instructions=self._instructions,
            )
        faults = [self._explain(found, turn, statements) for found in self._cached_mismatches]
        if turn.has_input:
            self._earlier_statements = statements
            self._earlier_faults = {fault.mismatch.section: fault for fault in faults}
            self._events = []
        else:
            # This may be the summariser's request, so the events are kept to explain the next.
            self._cached_for = None
        return faults

    def _explain(
        self, mismatch: Mismatch, turn: CodexTurn, statements: dict[str, CodexStatement]
    ) -> _Fault:
        """Date a mismatch from the event that has just caused it, or else from its settings."""
        cause = self._find_cause(mismatch, statements)
        is_new_loss = cause in self._events and cause.kind != "damage"
        if cause and is_new_loss and self._thread.rollout.is_own(cause.position):
            return _Fault(turn.requests, mismatch, cause, cause.position, cause.line)
        return _Fault(turn.requests, mismatch, cause, turn.settings_position, turn.settings_line)

    def _find_cause(
        self, mismatch: Mismatch, statements: dict[str, CodexStatement]
    ) -> ThreadEvent | None:
        earlier = self._earlier_faults.get(mismatch.section)
        if earlier and _identify(earlier.mismatch) == _identify(mismatch):
            return earlier.cause
        key = _KEY_BY_SECTION.get(mismatch.section, mismatch.section)
        was_lost = _was_lost(self._earlier_statements.get(key), statements.get(key))
        for event in reversed(self._events):
            if was_lost or event.kind == "damage":
                return event
        return None


def _was_lost(before: CodexStatement | None, after: CodexStatement | None) -> bool:
    """Return whether a section's last statement has gone, with no later one in its place."""
    if before is None or before == after:
        return False
    return after is None or after.position <= before.position


def _identify(mismatch: Mismatch) -> object:
    """Return what a finding's message rests on. Two mismatches with the same are one fault."""
    return mismatch.believed, mismatch.actual, [source.position for source in mismatch.sources]
