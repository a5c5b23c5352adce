"""Audits a session log: damage, unpaired calls, and requests that were not true."""

from turncontext.fragments.catalog import SECTIONS
from turncontext.reports.findings import (
    Finding,
    FindingKind,
    Findings,
    add_turn,
    damaged_line,
    describe_unpaired,
)
from turncontext.reports.log_lines import LogLine, turn_id
from turncontext.session.calls import Call, output_id


class LogAuditor:
    def __init__(self, redact: bool) -> None:
        self._redact = redact
        self._findings = Findings()
        self._open_calls: dict[Call, tuple[int, int]] = {}  # to its line and turn
        self.turns = 0

    def read(self, line: LogLine) -> None:
        number, self.turns = line.number, line.turn_number
        if line.step.damage:
            self._findings.add(number, damaged_line(number, line.step.damage))
        for output in line.outputs_without_call():
            self._add_unpaired("output", str(output_id(output)), number, self.turns)
        here = number, self.turns
        self._open_calls = {call: self._open_calls.get(call, here) for call in line.open_calls()}
        for update in line.untrue():
            kind: FindingKind = "missing" if update.kind == "added" else "stale"
            finding = self._findings.running(kind, update.section, None, self.turns)
            if finding is None:
                # The ids of extra sections are their author's words.
                section = (
                    None if self._redact and update.section not in SECTIONS else update.section
                )
                told = "no statement" if kind == "missing" else "an outdated statement"
                message = (
                    f"The model had {told} of {section or 'a section'} although line {number} "
                    "logs another setting; likely cause: something else wrote to this log."
                )
                finding = Finding(kind, section, number, message)
                self._findings.start_run(number, finding, None)
            add_turn(finding, self.turns, turn_id(self.turns))

    def findings(self) -> list[Finding]:
        for call, (line, turn) in self._open_calls.items():
            self._add_unpaired("call", call.call_id, line, turn)
        return self._findings.in_order()

    def _add_unpaired(self, kind: str, call_id: str, line: int, turn: int) -> None:
        finding = Finding(
            "unpaired", None, line, describe_unpaired(kind, line, call_id, self._redact)
        )
        if turn:
            add_turn(finding, turn, turn_id(turn))
        self._findings.add(line, finding)
