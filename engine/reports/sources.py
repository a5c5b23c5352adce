"""The one place that decides how a name is read: as a rollout or as a turncontext log."""

import os
from typing import TYPE_CHECKING, Protocol

from turncontext.reports.codex.errors import NotARollout
from turncontext.reports.codex.reading.line_file import LineFile
from turncontext.reports.codex.reading.rollout import Rollout
from turncontext.reports.codex.replaying.replayer import replay_end, replay_turn
from turncontext.reports.findings import FileReport
from turncontext.reports.replay import Replay

if TYPE_CHECKING:
    from turncontext.reports.timeline import Timeline
    from turncontext.session.stores.interface import Store

Path = str | os.PathLike[str]


class ReportSource(Protocol):
    def replay(self, turn: str | None) -> Replay: ...

    def audit(self, redact: bool) -> FileReport: ...

    def timeline(self) -> "Timeline": ...


class RolloutSource:
    """Its imports wait until they are needed, which keeps `replay` quick to start."""

    def __init__(self, rollout: Rollout) -> None:
        self._rollout = rollout

    def replay(self, turn: str | None) -> Replay:
        return replay_end(self._rollout) if turn is None else replay_turn(self._rollout, turn)

    def audit(self, redact: bool) -> FileReport:
        from turncontext.reports.codex.judging.auditor import Auditor

        return Auditor(self._rollout, redact=redact).report()

    def timeline(self) -> "Timeline":
        from turncontext.reports.codex.judging.timeline import Charter

        return Charter(self._rollout).timeline()


def open_source(path: Path, store: "Store | None" = None) -> ReportSource:
    """With a `store`, `path` is the name of a session in it."""
    if store is not None:
        from turncontext.reports.log_source import LogSource

        return LogSource.in_store(store, os.fspath(path))
    file = LineFile(os.fspath(path))
    try:
        return RolloutSource(Rollout(file))
    except NotARollout:
        from turncontext.reports.log_lines import is_log
        from turncontext.reports.log_source import LogSource

        if not is_log(bytes(next(file.lines(), b""))):
            raise
    return LogSource(file.path, lambda: map(bytes, file.lines()))


def replay(path: Path, turn: int | str | None = None, *, store: "Store | None" = None) -> Replay:
    """The history that a resume starts from, or the first request of a turn, by number or id."""
    return open_source(path, store).replay(None if turn is None else str(turn))


def audit(path: Path, *, redact: bool = False, store: "Store | None" = None) -> FileReport:
    """Compare the recorded settings with what the model was told, in every request."""
    report = open_source(path, store).audit(redact)
    if redact:
        from turncontext.reports.redaction import redacted

        return redacted(report)
    return report


def timeline(path: Path, *, store: "Store | None" = None) -> "Timeline":
    """Which settings changed on which turn, with what the audit finds."""
    return open_source(path, store).timeline()
