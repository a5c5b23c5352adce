"""Replay, audit and timeline for turncontext's own session logs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

from turncontext.reports.findings import FileReport
from turncontext.reports.log_audit import LogAuditor
from turncontext.reports.log_lines import dialect_of, final_window, read_log, request_of_turn
from turncontext.reports.log_timeline import LogCharter
from turncontext.reports.replay import Replay
from turncontext.reports.timeline import Timeline
from turncontext.session.entries import items_of, visible_items
from turncontext.session.errors import NoSuchTurn, UnreadableLog
from turncontext.session.stores.interface import Store

_FROM_A_FOREIGN_RECORD = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


class LogSource:
    """`lines` gives the log's lines from the first on, each time that it is called."""

    def __init__(self, name: str, lines: Callable[[], Iterable[bytes]]) -> None:
        self._name, self._lines = name, lines

    @classmethod
    def in_store(cls, store: Store, name: str) -> "LogSource":
        return cls(name, lambda: store.lines(name))

    def replay(self, turn: str | None) -> Replay:
        with self._opened() as lines:
            if turn is None:
                window, damaged = final_window(lines, self._name)
                history = items_of(window.everything())
            else:
                window, damaged = request_of_turn(lines, self._name, turn), 0
                history = window.request()
            visible = visible_items(window.shape, window.everything())
            return Replay(history, damaged, visible, dialect_of(window))

    def audit(self, redact: bool) -> FileReport:
        with self._opened() as lines:
            start, later = read_log(lines, self._name)
            auditor = LogAuditor(start, redact=redact)
            for line in later:
                auditor.read(line)
            return auditor.report(self._name)

    def timeline(self) -> Timeline:
        with self._opened() as lines:
            start, later = read_log(lines, self._name)
            charter = LogCharter(start)
            for line in later:
                charter.read(line)
            return charter.timeline(self._name)

    @contextmanager
    def _opened(self) -> Iterator[Iterator[bytes]]:
        """A checksum shows that a line is as it was written, and not that turncontext wrote it."""
        lines = iter(self._lines())
        header = next(lines, b"")  # a store's complaint about the name comes here
        try:
            yield chain([header], lines)
        except (NoSuchTurn, UnreadableLog):
            raise
        except _FROM_A_FOREIGN_RECORD as error:
            problem = "holds a record that turncontext cannot have written"
            raise UnreadableLog(f"{self._name} {problem}") from error
