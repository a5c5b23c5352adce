"""Audits the sessions in a store."""

from collections.abc import Iterator, Sequence

from turncontext.reports.findings import FileReport, Unusable
from turncontext.reports.log_source import LogSource
from turncontext.reports.redaction import redacted
from turncontext.session.errors import SessionConflict, SessionNotFound, UnreadableLog
from turncontext.session.stores.interface import Store


def audit_store(
    store: Store, names: Sequence[str], *, redact: bool = False
) -> Iterator[FileReport | Unusable]:
    """The named sessions, or else all. A bad session does not stop the rest; a lost server does."""
    for name in dict.fromkeys(names) or store.names():
        shown = "(redacted)" if redact else name
        try:
            report = LogSource.in_store(store, name).audit(redact)
            yield redacted(report) if redact else report
        except (SessionNotFound, SessionConflict):
            if names:  # otherwise it was deleted after it was listed, as happens in a live service
                yield Unusable(shown, "there is no such session")
        except UnreadableLog:
            yield Unusable(
                shown, "its header is damaged, or it is not from this or an earlier turncontext"
            )
