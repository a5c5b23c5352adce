"""Collects findings, so that consecutive turns make one and a ruined file makes few."""

from collections import Counter

from turncontext.codex.reports import Finding

MOST_OF_A_KIND = 1_000  # of damaged lines, and of unpaired tool items


class Findings:
    def __init__(self) -> None:
        self._found: list[tuple[int, Finding]] = []
        self._runs: dict[tuple[str, str | None], tuple[object, Finding]] = {}
        self._counts: Counter[str] = Counter()
        self._overflow: dict[str, Finding] = {}

    def add(self, position: int, finding: Finding) -> None:
        """A fault of one line."""
        self._counts[finding.kind] += 1
        if self._counts[finding.kind] <= MOST_OF_A_KIND + 1:
            self._found.append((position, finding))
            if self._counts[finding.kind] > MOST_OF_A_KIND:
                self._overflow[finding.kind] = finding

    def running(self, kind: str, section: str, what: object, turn: int) -> Finding | None:
        """The finding of the same fault in this turn or the one before."""
        same, finding = self._runs.get((kind, section), (None, None))
        return finding if finding and same == what and finding.turns[-1] >= turn - 1 else None

    def start_run(self, position: int, finding: Finding, what: object) -> None:
        self._found.append((position, finding))
        self._runs[finding.kind, finding.section] = what, finding

    def in_order(self) -> list[Finding]:
        for kind, last in self._overflow.items():
            if (more := self._counts[kind] - MOST_OF_A_KIND) > 1:
                last.message = f"{more:,} more lines are {kind}, from line {last.line} on."
        return [finding for _, finding in sorted(self._found, key=lambda found: found[0])]


def add_turn(finding: Finding, number: int, turn_id: str | None) -> None:
    if not finding.turns or finding.turns[-1] != number:
        finding.turns.append(number)
        if turn_id is not None:
            finding.turn_ids.append(turn_id)


def damaged_line(line: int, problem: str) -> Finding:
    message = f"Line {line} is damaged, so a resume goes on without it: {problem}."
    return Finding("damaged", None, line, message)
