"""Finds the usage of each request in a rollout, once.

Codex writes a `token_count` event after a response, with that response's usage and the thread's
total. It also repeats the event when only the rate limits have changed, and writes one with no
input after a compaction or a rollback. Later releases put a `token_usage_record` before the event.
"""

from typing import Any

from turncontext.reports.codex.records import as_table
from turncontext.wire.usage import Usage, get_count


class UsageReader:
    """Is given a rollout's `token_count` events and `token_usage_record`s, in order."""

    def __init__(self) -> None:
        self._total: Usage | None = None  # in the last event
        self._recorded: Usage | None = None  # in the last record, until its event follows

    def read(self, payload: dict[str, Any]) -> Usage | None:
        """Return the usage of a new request, or None if the payload reports none."""
        if payload.get("type") != "token_count":
            self._recorded = _read_counts(payload.get("usage"))
            return self._recorded
        info = as_table(payload.get("info"))
        total = _read_counts(info.get("total_token_usage"))
        if total is None or total == self._total:
            return None
        self._total = total
        usage = _read_counts(info.get("last_token_usage"))
        was_recorded = usage == self._recorded
        self._recorded = None
        return None if was_recorded else usage


def _read_counts(value: object) -> Usage | None:
    fields = as_table(value)
    usage = Usage(
        input=get_count(fields, "input_tokens"),
        cache_read=get_count(fields, "cached_input_tokens"),
        cache_write=get_count(fields, "cache_write_input_tokens"),
        output=get_count(fields, "output_tokens"),
    )
    return usage if usage.input else None
