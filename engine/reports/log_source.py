"""Replay, audit and timeline for turncontext's own session logs."""

from collections.abc import Callable, Iterable

from turncontext.reports.findings import FileReport
from turncontext.reports.log_audit import LogAuditor
from turncontext.reports.log_lines import final_window, read_log, request_of_turn
from turncontext.reports.log_timeline import LogCharter
from turncontext.reports.replay import Replay
from turncontext.reports.timeline import (
    Timeline,
)
from turncontext.session.entries import items_of, visible_item
from turncontext.session.stores.interface import Store


class LogSource:
    """`lines` gives the log's lines from the first on, each time that it is called."""

    def __init__(self, name: str, lines: Callable[[], Iterable[bytes]]) -> None:
        self._name, self._lines = name, lines

    @classmethod
    def in_store(cls, store: Store, name: str) -> "LogSource":
        return cls(name, lambda: store.lines(name))

    def replay(self, turn: str | None) -> Replay:
        if turn is None:
            window, damaged = final_window(self._lines(), self._name)
        else:
            window, damaged = request_of_turn(self._lines(), self._name, turn), 0
        entries = window.everything()
        visible = [shown for entry in entries if (shown := visible_item(entry))]
        return Replay(items_of(entries), damaged, visible)

    def audit(self, redact: bool) -> FileReport:
        auditor = LogAuditor(redact)
        for line in read_log(self._lines(), self._name):
            auditor.read(line)
        return FileReport(self._name, None, auditor.turns, auditor.findings())

    def timeline(self) -> Timeline:
        auditor, charter = LogAuditor(redact=False), LogCharter()
        for line in read_log(self._lines(), self._name):
            auditor.read(line)
            charter.read(line)
        sizes = dict(charter.bytes.most_common())
        return Timeline(self._name, None, charter.turns, charter.marks, auditor.findings(), sizes)
