"""Follows which statements are in force in a session log, and the line that holds each."""

from collections.abc import Mapping

from msgspec.structs import replace

from turncontext.reports.log_lines import LogLine
from turncontext.reports.timeline import Citation
from turncontext.rules.beliefs import Belief, fold_belief


class StatementsInForce:
    def __init__(self) -> None:
        self.by_section: Mapping[str, Citation] = {}  # replaced on a change, and never changed
        self._before_turns: list[
            tuple[int, Mapping[str, Citation]]
        ] = []  # since the last checkpoint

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


class RunningFolds:
    """Folds each request's amendments onto the last request's result, and not from the start."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Belief, Belief]] = {}  # as read, and as folded

    def of(self, told: Mapping[str, Belief]) -> dict[str, Belief]:
        self._last = {section: (now, self._folded(section, now)) for section, now in told.items()}
        return {section: result for section, (_, result) in self._last.items()}

    def _folded(self, section: str, now: Belief) -> Belief:
        if now.amendments and section in self._last:
            then, result = self._last[section]
            count = len(then.amendments)
            if result.text and then.text == now.text and now.amendments[:count] == then.amendments:
                now = replace(now, text=result.text, amendments=now.amendments[count:])
        return fold_belief(now)


def _said(section: str, told: Belief, earlier: Citation | None, line: int) -> Citation:
    """Whatever `earlier` does not account for came on `line`."""
    said = (
        earlier
        if earlier and _leads_to(earlier, told)
        else Citation(section, line, told.text or "")
    )
    new = range(len(said.amendments), len(told.amendments))
    added = (Citation(section, line, told.amendments[at]) for at in new)
    return replace(said, amendments=(*said.amendments, *added)) if new else said


def _leads_to(earlier: Citation, told: Belief) -> bool:
    count = len(earlier.amendments)
    if earlier.text != told.text or count > len(told.amendments):
        return False
    return not count or earlier.amendments[-1].text == told.amendments[count - 1]
