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
            yield redacted(report) if redact else report
