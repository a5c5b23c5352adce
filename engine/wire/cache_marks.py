"""Finds, limits and strips the cache marks of messages.

A harness that marks the end of each request, and keeps those messages, soon has too many. Moving or
dropping a mark never costs the cache.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from turncontext.fragments.base import Item
from turncontext.wire.format import Format, log_mend
from turncontext.wire.formats import FORMATS
from turncontext.wire.items import as_dict, get_fields, is_record

MAX_CACHE_MARKS = 4

# Responses has a mark too, but no limit on how many, and so no `cache_mark_field`.
_MARK_FIELDS = {"prompt_cache_breakpoint", *filter(None, (one.cache_mark_field for one in FORMATS))}


class Mark(NamedTuple):
    """A cache mark, and the position of the message that has it."""

    position: int
    value: Any


def limit_cache_marks(format: Format, request: list[Any]) -> list[Mark]:
    """Drop all but the newest marks, and return those. It changes the list, and no message."""
    field = format.cache_mark_field
    if field is None:
        return []
    marks = [mark for mark in _find_marks(request, field) if mark.value]
    older = marks[:-MAX_CACHE_MARKS]
    to_drop = len(older)

    def drop(record: Item) -> Item | None:
        nonlocal to_drop
        if not to_drop or not record.get(field):
            return record
        log_mend("dropped an older cache mark")
        to_drop -= 1
        return format.drop_cache_mark(record)

    for position in sorted({mark.position for mark in older}):
        request[position] = _edit_records(request[position], drop)
    return marks[-MAX_CACHE_MARKS:]


def has_cache_mark(messages: Sequence[Any]) -> bool:
    """Return whether some messages of any format carry a cache mark."""
    return any(_find_marks(messages, field) for field in _MARK_FIELDS)


def strip_cache_marks(value: Any) -> Any:
    """Return a copy of a message, or of a list of them, without marks. It is for comparing.

    A lone text part becomes a string, since callers turn a string into a part to mark it.
    """
    return _edit_records(value, _strip_record)


def _strip_record(record: Item) -> Item | None:
    stripped = {name: field for name, field in record.items() if name not in _MARK_FIELDS}
    name = _name_parts(record)
    match record.get(name):
        case [{"type": _, "text": text, **others}] if not others:
            stripped[name] = text
    is_bare_mark = bool(record) and not stripped
    return None if is_bare_mark else stripped


def _name_parts(record: Item) -> str:
    """Marks are looked for only under this field. Elsewhere, as in a schema, the name is data."""
    return "content" if "content" in record else "output"


def _find_marks(records: Sequence[Any], field: str) -> list[Mark]:
    """Return the marks of `records` and of their parts at any depth, in the order of the prompt."""
    marks = []
    for position, record in enumerate(records):
        if type(record) is not dict:
            if not is_record(record):
                continue
            record = get_fields(record)
        parts = record.get(_name_parts(record))
        if parts and type(parts) is not str:
            for inner in _find_marks(parts if isinstance(parts, list | tuple) else [parts], field):
                marks.append(Mark(position, inner.value))
        if field in record:
            marks.append(Mark(position, record[field]))
    return marks


def _edit_records(value: Any, edit: Callable[[Item], Item | None]) -> Any:
    """Return a copy with each record edited, in the order of `_find_marks`. None drops a part."""
    if isinstance(value, list | tuple):
        members = (_edit_records(member, edit) for member in value)
        return [member for member in members if member is not None]
    if not is_record(value):
        return value
    record = as_dict(value)
    name = _name_parts(record)
    if name in record:
        record = record | {name: _edit_records(record[name], edit)}
    return edit(record)
