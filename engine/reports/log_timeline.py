"""Builds a session log's timeline."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from pyrsistent import thaw

from turncontext.fragments.catalog import send_order
from turncontext.reports.log_lines import LogLine, turn_id
from turncontext.reports.timeline import (
    Mark,
    Said,
    SettingChange,
    TimelineTurn,
    setting_changes,
)
from turncontext.statements import Statement

_BYTES_PER_TOKEN = 4


class LogCharter:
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
            number, tokens = line.turn_number, self._size // _BYTES_PER_TOKEN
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
