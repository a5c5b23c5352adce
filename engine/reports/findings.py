"""What `audit` returns, and the collecting of findings."""

from collections import Counter
from typing import Literal

import msgspec

FindingKind = Literal["stale", "missing", "duplicate", "unpaired", "damaged", "refused"]

MOST_OF_A_KIND = 1_000  # of the faults of one line
_LONGEST_VALUE = 120


class Finding(msgspec.Struct):
    """One fault, over consecutive turns."""

    kind: FindingKind
    section: str | None
    line: int
    message: str
    turns: list[int] = []
    turn_ids: list[str] = []
    cure: str | None = None  # where one is known


class FileReport(msgspec.Struct):
    path: str
    release: str | None  # of Codex
    turns: int
    findings: list[Finding]
    not_judged: list[str] = []  # why some or all of its settings could not be compared
    dialect: str | None = None  # as the header of a log names it


class Unusable(msgspec.Struct):
    """A file that could not be audited. `is_stray` if it merely lay in a folder of rollouts."""

    path: str
    problem: str
    is_stray: bool = False


class Findings:
    """Consecutive turns make one finding, and a ruined file makes few."""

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

    def start_run(self, position: int, finding: Finding, what: object, section: str) -> None:
        """`section` is the finding's own, unless that is redacted."""
        self._found.append((position, finding))
        self._runs[finding.kind, section] = what, finding

    def in_order(self) -> list[Finding]:
        for kind, last in self._overflow.items():
            if (more := self._counts[kind] - MOST_OF_A_KIND) > 1:
                last.message = f"{more:,} more lines are {kind}, from line {last.line} on."
                last.cure = None
        return [finding for _, finding in sorted(self._found, key=lambda found: found[0])]


def add_turn(finding: Finding, number: int, turn_id: str | None) -> None:
    if not finding.turns or finding.turns[-1] != number:
        finding.turns.append(number)
        if turn_id is not None:
            finding.turn_ids.append(turn_id)


def describe_unpaired(kind: str, line: int, call_id: str, redact: bool) -> str:
    name = "" if redact else f" {quoted(call_id)}"
    if kind == "call":
        return (
            f"The tool call{name} on line {line} has no output, so later requests say that it was "
            "aborted; likely cause: the session was killed, or is still running the tool."
        )
    return (
        f"The tool output{name} on line {line} answers no call, so the model never saw it; "
        "likely cause: the call was compacted away, or was never recorded."
    )


def quoted(value: str) -> str:
    value = value if len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "…"
    return '"' + value.replace("\n", "\\n") + '"'
