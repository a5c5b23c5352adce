"""Audits a session log for damage, unpaired tool calls, and requests that were not true.

A request is true if the settings diff finds nothing to send for it. A session writes only such
requests, so an untrue one means that something else wrote to the log. A section that is merely in
doubt, as after damage, is no finding.
"""

from bisect import bisect_right
from itertools import chain
from typing import NamedTuple

from turncontext.fragments.catalog import SECTIONS
from turncontext.reports.findings import (
    FileReport,
    Finding,
    FindingKind,
    Findings,
    describe_unpaired,
    extend_to_turn,
)
from turncontext.reports.log_lines import LogLine, format_turn_id
from turncontext.reports.log_statements import RunningFolds, StatementsInForce
from turncontext.reports.timeline import Citation, RequestFault
from turncontext.rules.updates import Update, find_updates
from turncontext.wire.pairing import OpenCalls

_CURE = "Open the session. Its next request states what is true."


class _LineWithCalls(NamedTuple):
    calls_made: int  # up to and including this line, as `OpenCalls` numbers them
    line: int
    turn: int


class LogAuditor:
    """Is given a log's lines in order, and collects the findings.

    Args:
        redact: Leave the ids of calls and of extra sections out of the findings.

    Attributes:
        statements: The statements in force after the last line read.
    """

    def __init__(self, *, redact: bool) -> None:
        self.statements = StatementsInForce()
        self._redact = redact
        self._folds = RunningFolds()
        self._findings = Findings()
        self._calls = OpenCalls()
        self._lines_with_calls: list[_LineWithCalls] = []  # since no call was last open
        self._turn = 0
        self._has_met_damage = False

    def read(self, line: LogLine) -> list[RequestFault]:
        """Take in the next line, and return what is untrue in the request that it completes."""
        self._turn = line.turn_number
        self.statements.read(line)
        if line.damage:
            self._add_damage(line)
        for result in line.find_stray_results():
            self._add_unpaired("output", result.label, line.number, self._turn)
        self._follow_calls(line)
        return [self._add_untrue(update, line.number) for update in self._find_lacking(line)]

    def build_report(self, name: str, dialect: str | None) -> FileReport:
        """Return the findings, with one for each call that is open at the end. Call it once."""
        numbered_calls = chain.from_iterable(self._calls.due.values())
        for number, call in sorted(numbered_calls, key=lambda numbered: numbered[0]):
            if call.answered == "now":
                index = bisect_right(self._lines_with_calls, number, key=lambda one: one.calls_made)
                made_on = self._lines_with_calls[index]
                self._add_unpaired("call", call.label, made_on.line, made_on.turn)
        return FileReport(name, None, self._turn, self._findings.list_in_order(), dialect=dialect)

    def _follow_calls(self, line: LogLine) -> None:
        """Note which lines make calls, so that a call left open can be traced by its number."""
        self._calls = line.after.history.ledger.calls
        calls_made = self._calls.made
        noted = self._lines_with_calls
        if line.is_checkpoint:
            noted.clear()
        # The count falls after a rollback, and starts again once no call is open.
        while noted and noted[-1].calls_made > calls_made:
            noted.pop()
        calls_noted = noted[-1].calls_made if noted else 0
        if calls_made > calls_noted:
            noted.append(_LineWithCalls(calls_made, line.number, self._turn))

    def _find_lacking(self, line: LogLine) -> list[Update]:
        """Return the updates that the line's request needed and did not have."""
        state = line.build_request_state()
        if state is None:
            return []
        beliefs = state.history.ledger.beliefs

        def has_unfit_amendment(section: str) -> bool:
            if section in beliefs and beliefs[section].amendments:
                return True  # they could not be applied to the statement
            # There was no statement to amend, which only damage can excuse.
            return not self._has_met_damage and line.amends(section)

        # "restated" means that the section was in doubt, which is a fault only for that cause.
        return [
            update
            for update in find_updates(self._folds.fold(beliefs), state.settings)
            if update.kind != "restated" or has_unfit_amendment(update.section)
        ]

    def _add_damage(self, line: LogLine) -> None:
        self._has_met_damage = True
        if line.record is None:
            message = (
                f"Line {line.number} is damaged, so a resume goes on without it: {line.damage}."
            )
        else:
            message = (
                f"The log is damaged at line {line.number}: {line.damage}. "
                "A resume goes on without what was lost."
            )
        self._findings.add(line.number, Finding("damaged", None, line.number, message, cure=_CURE))

    def _add_untrue(self, update: Update, line: int) -> RequestFault:
        """Add this turn to the finding for a lacking update, starting one if the fault is new."""
        kind: FindingKind = "missing"
        citation = None
        if update.kind != "added":
            kind = "stale"
            citation = self.statements.by_section.get(update.section)
        # A fault stays the same one while its statement does, whatever amendments follow.
        identity = (update.kind, citation.line if citation else None)
        finding = self._findings.find_run(kind, update.section, identity, self._turn)
        if finding is None:
            # The id of an extra section is its author's own word, so it is redacted.
            is_hidden = self._redact and update.section not in SECTIONS
            section = None if is_hidden else update.section
            belief = _describe_belief(update, section or "a section", citation, line)
            message = f"The model had {belief}; likely cause: something else wrote to this log."
            finding = Finding(kind, section, line, message, cure=_CURE)
            self._findings.start_run(line, finding, identity, update.section)
        extend_to_turn(finding, self._turn, format_turn_id(self._turn))
        return RequestFault(finding, (citation,) if citation else ())

    def _add_unpaired(self, kind: str, call_id: str, line: int, turn: int) -> None:
        message = describe_unpaired(kind, line, call_id, self._redact)
        finding = Finding("unpaired", None, line, message)
        if turn:
            extend_to_turn(finding, turn, format_turn_id(turn))
        self._findings.add(line, finding)


def _describe_belief(update: Update, name: str, citation: Citation | None, line: int) -> str:
    """Return the words that complete "The model had ..." in a finding."""
    differs = f"although line {line} logs another setting"
    if citation is None:
        if update.kind == "restated":
            return f"an amendment of {name} on line {line}, but no statement for it to amend"
        return f"no statement of {name} {differs}"
    if not citation.amendments:
        return f"an outdated statement of {name} (told on line {citation.line}) {differs}"
    place = f"told on line {citation.line}, last amended on line {citation.amendments[-1].line}"
    if update.kind == "restated":
        return f"amendments that do not fit the statement of {name} ({place})"
    return f"a statement of {name} whose amendments lead to a wrong value ({place}) {differs}"
