"""Keeps the cache marks of a request within the provider's limit.

A harness that marks the end of each request, and keeps those messages, soon has too many. Moving or
dropping a mark never costs the cache.
"""

from typing import Any

from turncontext.wire.format import Format, log_mend
from turncontext.wire.items import as_dict, get_fields, is_record

MAX_CACHE_MARKS = 4


def limit_cache_marks(format: Format, request: list[Any]) -> list[Any]:
    """Drop all but the newest marks. It changes the list `request`, and no message in it."""
    if format.cache_mark_field is None:
        return request
    allowed = MAX_CACHE_MARKS
    for at in reversed(range(len(request))):
        if has_mark(request[at], format.cache_mark_field):
            request[at], allowed = _limit_marks(format, request[at], allowed)
    return request


def has_mark(record: Any, field: str) -> bool:
    """Return whether a message, one of its parts, or a part of a result's content has a mark."""
    if type(record) is not dict:
        if not is_record(record):
            return False
        record = get_fields(record)
    if record.get(field):
        return True
    parts = record.get("content")
    if type(parts) is list:
        for part in parts:
            if has_mark(part, field):
                return True
    return False


def _limit_marks(format: Format, record: Any, allowed: int) -> tuple[Any, int]:
    """Return `record` with its last `allowed` marks only, and how many more are then allowed."""
    field = str(format.cache_mark_field)
    if get_fields(record).get(field):
        if allowed > 0:
            allowed -= 1
        else:
            log_mend("dropped an older cache mark")
            record = format.drop_cache_mark(record)
    parts = None if record is None else get_fields(record).get("content")
    if type(parts) is not list:
        return record, allowed
    kept = []
    for part in reversed(parts):
        if has_mark(part, field):
            part, allowed = _limit_marks(format, part, allowed)
        if part is not None:
            kept.append(part)
    kept.reverse()
    return (record if kept == parts else as_dict(record) | {"content": kept}), allowed
