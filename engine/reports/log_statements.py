"""Follows which statements are in force in a session log, and the line that holds each."""

from collections.abc import Mapping

from turncontext.reports.log_lines import LogLine
from turncontext.reports.timeline import Said
from turncontext.settings_diff import Told


class StatementsInForce:
    def __init__(self) -> None:
        self.by_section: Mapping[str, Said] = {}  # replaced on a change, and never changed
        self._before_turns: list[tuple[int, Mapping[str, Said]]] = []  # since the last checkpoint

    def read(self, line: LogLine) -> None:
        record, before, after = line.step.record, line.step.before, line.step.after
        earlier, is_cut = self.by_section, False
        if record and record.op == "checkpoint":
            earlier, is_cut, self._before_turns = {}, True, []
        older_turns = after.turns - bool(record and record.op == "turn")
        while self._before_turns and self._before_turns[-1][0] > older_turns:
            earlier, is_cut = self._before_turns.pop()[1], True
        if record and record.op == "turn":
            self._before_turns.append((after.turns, earlier))
        told = after.window.standing.told
        if is_cut or told is not before.window.standing.told:
            self.by_section = {
                section: _said(section, last, earlier.get(section), line.number)
                for section, last in told.items()
                if last.text is not None
            }


def _said(section: str, told: Told, earlier: Said | None, line: int) -> Said:
    if earlier and earlier.text == told.text:
        return earlier
    return Said(section, line, told.text or "")
