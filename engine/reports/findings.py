"""What `audit` returns, and the collector with which the auditors of logs and rollouts build it."""

import re
from collections import Counter
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

FindingKind = Literal["stale", "missing", "duplicate", "unpaired", "damaged", "refused"]

MOST_OF_A_KIND = 1_000  # faults of single lines that are listed; the rest are only counted
_MAX_QUOTED_LENGTH = 120

_RELEASE = re.compile(r"\d+\.\d+\.\d+(-[a-z]+[.\d]*)?")
_GENERATED_ID = re.compile(r"[0-9a-f-]{1,36}|turn-\d+")


class Finding(msgspec.Struct):
    """One fault in a file, which may last for several consecutive turns.

    Attributes:
        kind: "stale" if the model believed a wrong value, "missing" if it was told none, and
            "duplicate" if it was told the same again. "unpaired" is a tool call or output without
            its partner, "damaged" a line that cannot be read, and "refused" one that Codex refuses.
        section: The setting that is affected, or None if the fault is not about one.
        line: Where the fault begins, counted from 1.
        message: What went wrong and the likely cause, in sentences.
        turns: The numbers of the turns that are affected.
        turn_ids: The ids of those turns that have one.
        cure: What to do about it, if that is known.
    """

    kind: FindingKind
    section: str | None
    line: int
    message: str
    turns: list[int] = []
    turn_ids: list[str] = []
    cure: str | None = None


class FileReport(msgspec.Struct):
    """The audit of one rollout or session log.

    Attributes:
        path: The file, or the name of the session in a store.
        release: The Codex release that wrote a rollout, if it says.
        turns: How many turns it has.
        findings: Its faults, in the order of the file.
        not_judged: Each reason why some or all of its settings could not be compared.
        dialect: The dialect that a session log's header names, if any.
    """

    path: str
    release: str | None
    turns: int
    findings: list[Finding]
    not_judged: list[str] = []
    dialect: str | None = None


class Unusable(msgspec.Struct):
    """A file or a session that could not be audited, and why."""

    path: str
    problem: str
    is_stray: bool = False  # It was found in a folder, and is neither a rollout nor a log.


class _Run(NamedTuple):
    finding: Finding
    what: object


class Findings:
    """Collects the findings of one file, and keeps them few.

    A fault that lasts over consecutive turns is a run, and makes one finding. In each request, ask
    `find_run` for that finding, call `start_run` if there is none, and then its `extend_to_turn`.

    A fault of a single line goes to `add`. Past `MOST_OF_A_KIND`, one finding counts the rest.

    Each finding comes with a `position`, which is any number that grows along the file.
    """

    def __init__(self) -> None:
        self._found: list[tuple[int, Finding]] = []  # each with its position
        self._latest_runs: dict[tuple[str, str | None], _Run] = {}  # by kind and section
        self._counts: Counter[str] = Counter()  # of the faults of single lines, by kind
        self._first_past_limit: dict[str, Finding] = {}  # by kind

    def add(self, position: int, finding: Finding) -> None:
        """Add a fault of a single line."""
        self._counts[finding.kind] += 1
        if finding.kind in self._first_past_limit:
            return
        self._found.append((position, finding))
        if self._counts[finding.kind] > MOST_OF_A_KIND:
            self._first_past_limit[finding.kind] = finding

    def find_run(self, kind: str, section: str, what: object, turn: int) -> Finding | None:
        """Return the finding of the same fault, if it held in this turn or the one before.

        Args:
            what: Whatever tells this fault from another of the same kind and section.
        """
        run = self._latest_runs.get((kind, section))
        if run is None or run.what != what:
            return None
        if run.finding.turns[-1] < turn - 1:
            return None
        return run.finding

    def start_run(self, position: int, finding: Finding, what: object, section: str) -> None:
        """Add a fault that may last into later turns.

        Args:
            what: As for `find_run`.
            section: The section's real name, which a redacted finding does not hold.
        """
        self._found.append((position, finding))
        self._latest_runs[finding.kind, section] = _Run(finding, what)

    def list_in_order(self) -> list[Finding]:
        """Return the findings by position."""
        for kind, finding in self._first_past_limit.items():
            past_limit = self._counts[kind] - MOST_OF_A_KIND
            if past_limit > 1:
                finding.message = (
                    f"{past_limit:,} more lines are {kind}, from line {finding.line} on."
                )
                finding.cure = None
        by_position = sorted(self._found, key=lambda found: found[0])
        return [finding for _, finding in by_position]


def extend_to_turn(finding: Finding, number: int, turn_id: str | None) -> None:
    """Extend a finding to a turn, unless an earlier request of that turn already has."""
    if finding.turns and finding.turns[-1] == number:
        return
    finding.turns.append(number)
    if turn_id is not None:
        finding.turn_ids.append(turn_id)


def describe_unpaired(kind: str, line: int, call_id: str, redact: bool) -> str:
    """Return the message for a call with no output if `kind` is "call", or else the reverse."""
    name = "" if redact else f" {quote_value(call_id)}"
    if kind == "call":
        return (
            f"The tool call{name} on line {line} has no output, so later requests say that it was "
            "aborted; likely cause: the session was killed, or is still running the tool."
        )
    return (
        f"The tool output{name} on line {line} answers no call, so the model never saw it; "
        "likely cause: the call was compacted away, or was never recorded."
    )


def quote_value(value: str) -> str:
    """Return a value for a finding's message: in quotes, on one line, and cut if it is long."""
    if len(value) > _MAX_QUOTED_LENGTH:
        value = value[:_MAX_QUOTED_LENGTH] + "…"
    return '"' + value.replace("\n", "\\n") + '"'


def redact_report(report: FileReport) -> FileReport:
    """Return a copy without its path. Its messages hold no private text.

    A release or a turn id is free text in the file, so it stays only if it looks like one.
    """
    findings = []
    for finding in report.findings:
        safe_ids = [turn_id for turn_id in finding.turn_ids if _GENERATED_ID.fullmatch(turn_id)]
        findings.append(replace(finding, turn_ids=safe_ids))
    release = report.release
    if release is not None and not _RELEASE.fullmatch(release):
        release = None
    return replace(report, path="(redacted)", release=release, findings=findings)
