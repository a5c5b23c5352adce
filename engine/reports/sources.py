"""`replay`, `audit` and `timeline`, for Codex rollouts and session logs alike.

This is the one place that decides which of the two a path is. Each reader is imported only when it
is needed, so that the `replay` and `audit` commands start quickly.
"""

import os
from typing import TYPE_CHECKING, NoReturn, Protocol

from turncontext.fragments.passwords import refuse_database_as_path
from turncontext.reports.codex.errors import NotARollout
from turncontext.reports.codex.line_file import LineFile
from turncontext.reports.codex.rollout import Rollout
from turncontext.reports.findings import FileReport, redact_report
from turncontext.reports.replay import Replay

if TYPE_CHECKING:
    from turncontext.reports.timeline import Timeline
    from turncontext.session.stores.interface import Store

Path = str | os.PathLike[str]


def replay(
    path: Path, turn: int | str | None = None, *, request: int = 1, store: "Store | None" = None
) -> Replay:
    """Return the history that a resume starts from, or a request of a turn.

    Nothing is written. A damaged line in a rollout is skipped, and counted in `damaged_lines`.

    Args:
        path: A Codex rollout or a session log. With `store`, the name of a session in it.
        turn: A turn's id, or its number as `timeline` shows it. Numbers start at 1, and a turn
            that was rolled back keeps its number and its request.
        request: Which of the turn's requests, counted from 1. A rollout gives only the first.
        store: The store to read the session from.

    Raises:
        InvalidValue: A later request is asked for with no `turn`, or of a rollout.
        NoSuchTurn: There is no such turn or request.
        NotARollout: The file is neither a rollout nor a session log.
        UnreadableRollout: The file is past a limit, or a parent is missing or unusable.
        UnreadableLog: The session log cannot be read.
        OSError: The file cannot be opened.
    """
    if turn is None and request != 1:
        _refuse_request("it needs a turn")
    return _open_source(path, store).replay(None if turn is None else str(turn), request)


def audit(path: Path, *, redact: bool = False, store: "Store | None" = None) -> FileReport:
    """Compare what the model was told with the recorded settings, in every request of every turn.

    Nothing is written. A damaged line is a finding, and not an error.

    Args:
        path: A Codex rollout or a session log. With `store`, the name of a session in it.
        redact: Leave paths and all conversation text out of the report, so that it can be shared.
            An error that is raised still names the path.
        store: The store to read the session from.

    Returns:
        The findings, in the order of the file. The same fault in consecutive turns is one finding.
        If the file lacks what is needed to judge some settings, `not_judged` says why.

    Raises:
        NotARollout: The file is neither a rollout nor a session log.
        UnreadableRollout: The file is past a limit, or a parent is missing or unusable.
        UnreadableLog: The session log cannot be read.
        OSError: The file cannot be opened.
    """
    report = _open_source(path, store).audit(redact)
    if redact:
        return redact_report(report)
    return report


def timeline(path: Path, *, store: "Store | None" = None) -> "Timeline":
    """Return each turn with its changes of settings, and the statements that its requests held.

    Nothing is written. The result also marks compactions, rollbacks and forks, and has the findings
    that `audit` gives. It quotes the file, and is never redacted.

    Args:
        path: A Codex rollout or a session log. With `store`, the name of a session in it.
        store: The store to read the session from.

    Raises:
        NotARollout: The file is neither a rollout nor a session log.
        UnreadableRollout: The file is past a limit, or a parent is missing or unusable.
        UnreadableLog: The session log cannot be read.
        OSError: The file cannot be opened.
    """
    return _open_source(path, store).timeline()


class _Source(Protocol):
    """A rollout or a session log."""

    def replay(self, turn: str | None, request: int) -> Replay: ...

    def audit(self, redact: bool) -> FileReport: ...

    def timeline(self) -> "Timeline": ...


class _RolloutSource:
    def __init__(self, rollout: Rollout) -> None:
        self._rollout = rollout

    def replay(self, turn: str | None, request: int) -> Replay:
        from turncontext.reports.codex.replayer import replay_end, replay_turn

        if request != 1:
            _refuse_request("a Codex rollout does not record a turn's later requests")
        if turn is None:
            return replay_end(self._rollout)
        return replay_turn(self._rollout, turn)

    def audit(self, redact: bool) -> FileReport:
        from turncontext.reports.codex.auditor import audit_rollout

        return audit_rollout(self._rollout, redact=redact)

    def timeline(self) -> "Timeline":
        from turncontext.reports.codex.timeline import TimelineBuilder

        return TimelineBuilder(self._rollout).build()


def _refuse_request(reason: str) -> NoReturn:
    from turncontext.fragments.errors import InvalidValue

    raise InvalidValue(f"request: {reason}")


def _open_source(path: Path, store: "Store | None") -> _Source:
    if store is not None:
        from turncontext.reports.log_source import LogSource

        return LogSource.in_store(store, os.fspath(path))
    refuse_database_as_path(os.fspath(path))
    file = LineFile(os.fspath(path))
    try:
        return _RolloutSource(Rollout(file))
    except NotARollout:
        from turncontext.reports.log_lines import is_log
        from turncontext.reports.log_source import LogSource

        first_line = bytes(next(file.lines(), b""))
        if not is_log(first_line):
            raise
    return LogSource(file.path, lambda: map(bytes, file.lines()))
