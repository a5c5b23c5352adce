"""Audits a session log: damage, unpaired calls, and requests that were not true."""

from bisect import bisect_right
from typing import NamedTuple

from turncontext.fragments.catalog import SECTIONS
from turncontext.reports.findings import (
    FileReport,
    Finding,
    FindingKind,
    Findings,
    add_turn,
    describe_unpaired,
)
from turncontext.reports.log_lines import LogLine, dialect_of, turn_id
from turncontext.reports.log_statements import RunningFolds, StatementsInForce
from turncontext.reports.timeline import Citation, RequestFault
from turncontext.rules.updates import Update, find_updates
from turncontext.session.state import SessionState

_REOPEN = "Open the session. Its next request states what is true."


class _CallLine(NamedTuple):
    made: int  # the calls up to and including this line's
    line: int
    turn: int


class LogAuditor:
    def __init__(self, start: SessionState, *, redact: bool) -> None:
        self.statements = StatementsInForce()
        self._folds = RunningFolds()
        self._redact = redact
        self._findings = Findings()
        self._window = start.window
        self._call_lines: list[_CallLine] = []  # since the last time that no call was open
        self._turns = 0
        self._has_met_damage = False

    def read(self, line: LogLine) -> list[RequestFault]:
        """Returns what is untrue in the request that the line completes."""
        number, self._turns = line.number, line.turn_number
        self.statements.read(line)
        if damage := line.step.damage:
            self._has_met_damage = True
            message = f"Line {number} is damaged, so a resume goes on without it: {damage}."
            if line.step.record:  # some or all of the line itself is still read
                message = (
                    f"The log is damaged at line {number}: {damage}. "
                    "A resume goes on without what was lost."
                )
            self._findings.add(number, Finding("damaged", None, number, message, cure=_REOPEN))
        for output in line.outputs_without_call():
            self._add_unpaired("output", output.label, number, self._turns)
        self._follow_calls(line)
        return [self._add_untrue(update, number) for update in self._untrue(line)]

    def report(self, name: str) -> FileReport:
        due = (one for queue in self._window.standing.calls.due.values() for one in queue)
        for number, call in sorted(due, key=lambda one: one[0]):
            if call.answered == "now":
                at = bisect_right(self._call_lines, number, key=lambda one: one.made)
                self._add_unpaired("call", call.label, *self._call_lines[at][1:])
        findings, dialect = self._findings.in_order(), dialect_of(self._window)
        return FileReport(name, None, self._turns, findings, dialect=dialect)

    def _follow_calls(self, line: LogLine) -> None:
        """Open calls are numbered, so each one's line can wait until it proves to be unanswered."""
        self._window, known = line.step.after.window, self._call_lines
        made = self._window.standing.calls.made
        if line.step.record and line.step.record.op == "checkpoint":
            known.clear()
        while known and known[-1].made > made:
            known.pop()
        if made > (known[-1].made if known else 0):
            known.append(_CallLine(made, line.number, self._turns))

    def _untrue(self, line: LogLine) -> list[Update]:
        """What the request still lacked. A sound log has none, and doubt is not falsehood."""
        if (state := line.at_request()) is None:
            return []
        told = state.window.standing.told

        def has_unfit_amendment(section: str) -> bool:
            if section in told and told[section].amendments:
                return True
            return not self._has_met_damage and line.amends(section)  # with nothing to amend

        updates = find_updates(self._folds.of(told), state.settings)
        return [u for u in updates if u.kind != "restated" or has_unfit_amendment(u.section)]

    def _add_untrue(self, update: Update, line: int) -> RequestFault:
        kind: FindingKind = "missing" if update.kind == "added" else "stale"
        said = self.statements.by_section.get(update.section) if kind == "stale" else None
        essence = update.kind, said and said.line  # later amendments leave the fault the same
        finding = self._findings.running(kind, update.section, essence, self._turns)
        if finding is None:
            # The ids of extra sections are their author's words.
            is_hidden = self._redact and update.section not in SECTIONS
            name = "a section" if is_hidden else update.section
            message = (
                f"The model had {_belief(update, name, said, line)}; "
                "likely cause: something else wrote to this log."
            )
            finding = Finding(kind, None if is_hidden else name, line, message, cure=_REOPEN)
            self._findings.start_run(line, finding, essence, update.section)
        add_turn(finding, self._turns, turn_id(self._turns))
        return RequestFault(finding, (said,) if said else ())

    def _add_unpaired(self, kind: str, call_id: str, line: int, turn: int) -> None:
        message = describe_unpaired(kind, line, call_id, self._redact)
        finding = Finding("unpaired", None, line, message)
        if turn:
            add_turn(finding, turn, turn_id(turn))
        self._findings.add(line, finding)


def _belief(update: Update, name: str, said: Citation | None, line: int) -> str:
    differs = f"although line {line} logs another setting"
    if said is None:
        if update.kind == "restated":
            return f"an amendment of {name} on line {line}, but no statement for it to amend"
        return f"no statement of {name} {differs}"
    if not said.amendments:
        return f"an outdated statement of {name} (told on line {said.line}) {differs}"
    place = f"told on line {said.line}, last amended on line {said.amendments[-1].line}"
    if update.kind == "restated":
        return f"amendments that do not fit the statement of {name} ({place})"
    return f"a statement of {name} whose amendments lead to a wrong value ({place}) {differs}"
