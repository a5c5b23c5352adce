"""`replay`, `audit` and `timeline` for turncontext's own session logs, in a file or a store."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from turncontext.reports.findings import FileReport, Unusable, redact_report
from turncontext.reports.log_audit import LogAuditor
from turncontext.reports.log_lines import decode_lines, replay_log, replay_turn
from turncontext.reports.log_timeline import LogTimelineBuilder
from turncontext.reports.replay import Replay
from turncontext.reports.timeline import Timeline
from turncontext.session.conversation import read_conversation
from turncontext.session.entries import decode_items, list_visible_items
from turncontext.session.errors import (
    ForeignRecord,
    SessionConflict,
    SessionNotFound,
    UnreadableLog,
)
from turncontext.session.history import History
from turncontext.session.records import check_header
from turncontext.session.stores.interface import Store
from turncontext.visibility import TurnItem
from turncontext.wire.shape import Shape


class _EndOfLog(Replay, kw_only=True):
    """The history at the end of a log. Its conversation is read only if it is asked for."""

    _source: "LogSource"

    def visible(self) -> list[TurnItem]:
        """Return the whole surviving conversation, as `Session.visible` does."""
        return self._source.read_conversation()


class LogSource:
    """The reports on one session log. Each reads the log once, and never writes to it.

    Each raises `UnreadableLog` if the header is not one that this release reads, or if a record
    with a valid checksum holds something that turncontext never writes.

    Args:
        name: What reports and errors call the log.
        lines: Returns the log's lines from the header on, each time that it is called.
    """

    def __init__(self, name: str, lines: Callable[[], Iterable[bytes]]) -> None:
        self._name = name
        self._lines = lines

    @classmethod
    def in_store(cls, store: Store, name: str) -> "LogSource":
        """Return the source for the session of that name in `store`."""
        return cls(name, lambda: store.lines(name))

    def replay(self, turn: str | None, request: int = 1) -> Replay:
        """Return a turn's request as it was sent, or with no turn the history at the end.

        Args:
            turn: The turn's number or id. Rolled-back turns count.
            request: Counted from 1 within the turn.

        Raises:
            NoSuchTurn: There is no such turn or request, or damage took the turn's start.
        """
        with self._open() as (header_shape, lines):
            dialect = _name_dialect(header_shape)
            if turn is not None:
                history = replay_turn(header_shape, lines, self._name, turn, request)
                visible = list_visible_items(history.shape, history.list_all_entries())
                items = list(map(history.shape.format.to_json, history.build_request()))
                return Replay(items, 0, visible, dialect)
            damaged_lines = 0
            history = History(header_shape)
            for line in replay_log(header_shape, lines):
                history = line.after.history
                if line.damage:
                    damaged_lines += 1
            items = decode_items(history.list_all_entries())
            return _EndOfLog(items, damaged_lines, dialect=dialect, _source=self)

    def read_conversation(self) -> list[TurnItem]:
        """Return the whole surviving conversation, each item with its turn."""
        with self._open() as (header_shape, lines):
            return read_conversation(header_shape, decode_lines(lines))

    def audit(self, redact: bool) -> FileReport:
        """Return the log's damage, unpaired calls and untrue requests.

        Args:
            redact: Leave the ids of calls and of extra sections out of the findings.
        """
        with self._open() as (header_shape, lines):
            auditor = LogAuditor(redact=redact)
            for line in replay_log(header_shape, lines):
                auditor.read(line)
            return auditor.build_report(self._name, _name_dialect(header_shape))

    def timeline(self) -> Timeline:
        """Return which settings changed in which turn, with what the audit finds."""
        with self._open() as (header_shape, lines):
            builder = LogTimelineBuilder()
            for line in replay_log(header_shape, lines):
                builder.read(line)
            return builder.build_timeline(self._name, _name_dialect(header_shape))

    @contextmanager
    def _open(self) -> Iterator[tuple[Shape, Iterator[bytes]]]:
        """Give the header's shape and the lines after it, and name the log in a record's error."""
        lines = iter(self._lines())
        header_shape = check_header(next(lines, b""), self._name)
        try:
            yield header_shape, lines
        except ForeignRecord as error:
            problem = "holds a record that turncontext cannot have written"
            raise UnreadableLog(f"{self._name} {problem}") from error


def audit_store(
    store: Store, names: Sequence[str], *, redact: bool = False
) -> Iterator[FileReport | Unusable]:
    """Yield a report for each named session, or for every session if `names` is empty.

    A session that is missing or unreadable gives an `Unusable`, and does not stop the rest.

    Raises:
        StoreUnavailable: The store's server cannot be reached.
    """
    for name in dict.fromkeys(names) or store.names():
        shown_name = "(redacted)" if redact else name
        try:
            report = LogSource.in_store(store, name).audit(redact)
        except (SessionNotFound, SessionConflict):
            # In a live service, a session may be deleted after it was listed. That is no fault.
            if names:
                yield Unusable(shown_name, "there is no such session")
        except UnreadableLog:
            problem = "its header is damaged, or it is not from this or an earlier turncontext"
            yield Unusable(shown_name, problem)
        else:
            yield redact_report(report) if redact else report


def _name_dialect(header_shape: Shape) -> str | None:
    """Return the name of a log's format, or None if it was begun in the default shape."""
    if header_shape == Shape():
        return None
    return header_shape.format.name
