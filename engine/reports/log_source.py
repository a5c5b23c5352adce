"""Replay, audit and timeline for turncontext's own session logs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from turncontext.fragments.errors import TurnContextError
from turncontext.reports.findings import FileReport
from turncontext.reports.log_audit import LogAuditor
from turncontext.reports.log_lines import final_window, read_log, request_of_turn
from turncontext.reports.log_timeline import LogCharter
from turncontext.reports.replay import Replay
from turncontext.reports.timeline import Timeline
from turncontext.session.entries import items_of, visible_items
from turncontext.session.errors import UnreadableLog
from turncontext.session.stores.interface import Store


class LogSource:
    """`lines` gives the log's lines from the first on, each time that it is called."""

    def __init__(self, name: str, lines: Callable[[], Iterable[bytes]]) -> None:
        self._name, self._lines = name, lines

    @classmethod
    def in_store(cls, store: Store, name: str) -> "LogSource":
        return cls(name, lambda: store.lines(name))

    def replay(self, turn: str | None) -> Replay:
        with _refusing_foreign_records(self._name):
            if turn is None:
                window, damaged = final_window(self._lines(), self._name)
            else:
                window, damaged = request_of_turn(self._lines(), self._name, turn), 0
            entries = window.everything()
            visible = visible_items(window.delivery, entries)
            return Replay(items_of(entries), damaged, visible)

    def audit(self, redact: bool) -> FileReport:
        auditor = LogAuditor(redact)
        with _refusing_foreign_records(self._name):
            for line in read_log(self._lines(), self._name):
                auditor.read(line)
        return auditor.report(self._name)

    def timeline(self) -> Timeline:
        charter = LogCharter()
        with _refusing_foreign_records(self._name):
            for line in read_log(self._lines(), self._name):
                charter.read(line)
        return charter.timeline(self._name)


@contextmanager
def _refusing_foreign_records(name: str) -> Iterator[None]:
    """A checksum shows that a line is as it was written, and not that turncontext wrote it."""
    try:
        yield
    except TurnContextError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise UnreadableLog(
            f"{name} holds a record that turncontext cannot have written"
        ) from error
