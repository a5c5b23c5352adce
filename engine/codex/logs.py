"""Replay, audit and timeline for turncontext's own session logs."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pyrsistent import thaw

from turncontext.codex.entries import BYTES_PER_TOKEN
from turncontext.codex.findings import Findings, add_turn, damaged_line
from turncontext.codex.reports import (
    FileReport,
    Finding,
    FindingKind,
    Mark,
    Replay,
    Said,
    SettingChange,
    Timeline,
    TimelineTurn,
    setting_changes,
)
from turncontext.codex.sentences import describe_unpaired
from turncontext.fragments.catalog import SECTIONS, send_order
from turncontext.session import inspection
from turncontext.session.calls import Call, output_id
from turncontext.session.entries import items_of, visible_item
from turncontext.session.inspection import LogLine, turn_id
from turncontext.statements import Statement


class LogSource:
    """`lines` gives the log's lines from the first on, each time that it is called."""

    def __init__(self, name: str, lines: Callable[[], Iterable[bytes]]) -> None:
        self._name, self._lines = name, lines

    def replay(self, turn: str | None) -> Replay:
        if turn is None:
            window, damaged = inspection.final_window(self._lines(), self._name)
        else:
            window, damaged = inspection.request_of_turn(self._lines(), self._name, turn), 0
        entries = window.everything()
        visible = [shown for entry in entries if (shown := visible_item(entry))]
        return Replay(items_of(entries), damaged, visible)

    def audit(self, redact: bool) -> FileReport:
        auditor = _LogAuditor(redact)
        for line in inspection.read_log(self._lines(), self._name):
            auditor.read(line)
        return FileReport(self._name, None, auditor.turns, auditor.findings())

    def timeline(self) -> Timeline:
        auditor, charter = _LogAuditor(redact=False), _LogCharter()
        for line in inspection.read_log(self._lines(), self._name):
            auditor.read(line)
            charter.read(line)
        sizes = dict(charter.bytes.most_common())
        return Timeline(self._name, None, charter.turns, charter.marks, auditor.findings(), sizes)


class _LogAuditor:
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


class _LogCharter:
    def __init__(self) -> None:
        self.turns: list[TimelineTurn] = []
        self.marks: list[Mark] = []
        self.bytes: Counter[str] = Counter()
        self._surviving: list[TimelineTurn] = []
        self._unsent: list[SettingChange] = []
        self._said: dict[tuple[str, str], Said] = {}
        self._size = 0

    def read(self, line: LogLine) -> None:
        record, before, after = line.step.record, line.step.before, line.step.after
        self.bytes[record.op if record else "damaged"] += line.step.size
        if record is None:
            return
        if before.settings is not after.settings:
            old, new = _sections(before.settings), _sections(after.settings)
            self._unsent += setting_changes(old, new, line.number)
        has_grown = record.op != "checkpoint" and after.turns >= before.turns
        added = after.window.entries[before.window.standing.size if has_grown else 0 :]
        self._size = self._size * has_grown + sum(len(entry.item) for entry in added)
        said = self._statements(line, is_restored=after.turns < before.turns)
        if record.op == "turn":
            number, tokens = line.turn_number, self._size // BYTES_PER_TOKEN
            self.turns.append(TimelineTurn(number, turn_id(number), line.number, [], tokens, said))
            self._surviving.append(self.turns[-1])
        if record.op in ("turn", "prompt") and self.turns:
            self.turns[-1].changes += self._unsent
            self._unsent = []
        self._mark(line, record.reason or record.op)

    def _mark(self, line: LogLine, what: str) -> None:
        if what == "rollback":
            count = line.step.before.turns - line.step.after.turns
            self.marks.append(Mark("rollback", line.turn_number, line.number, f"{count} turn(s)"))
            while len(self._surviving) > line.step.after.turns:
                self._surviving.pop().rolled_back = True
        elif what == "adoption":
            self.marks.append(Mark("adoption", line.turn_number, line.number))
        elif what.endswith("compaction"):
            detail = "" if what == "compaction" else "within the turn"
            self.marks.append(Mark("compaction", line.turn_number, line.number, detail))

    def _statements(self, line: LogLine, is_restored: bool) -> tuple[Said, ...]:
        earlier, said = line.step.before.window.standing.told, []
        for section, told in line.step.after.window.standing.told.items():
            if told.text is not None:
                key = section, told.text
                if key not in self._said or (earlier.get(section) != told and not is_restored):
                    self._said[key] = Said(section, line.number, told.text)
                said.append(self._said[key])
        return tuple(said)


def _sections(settings: Mapping[str, Statement]) -> dict[str, dict[str, Any]]:
    sections = {}
    for section in sorted(settings, key=lambda s: send_order(s, settings[s].role)):
        value = thaw(settings[section].value)
        fields = value if isinstance(value, dict) else {"text": settings[section].text}
        sections[section] = {name: v for name, v in fields.items() if v not in (None, [])}
    return sections
