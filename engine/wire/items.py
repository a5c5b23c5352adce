"""Accepts messages and their parts as callers have them: dicts, or the clients' own objects."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue


def is_record(value: object) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "model_dump")


def as_dict(item: object) -> Item:
    """A dict as it is, or the dict that a client would send for its own object."""
    if isinstance(item, dict):
        return item
    if isinstance(item, Mapping):
        return dict(item)
    dump = getattr(item, "model_dump", None)
    if dump is None:
        raise invalid("message", item, "a dict, or an object of the provider's client")
    unsent = getattr(item, "__api_exclude__", None)
    return dict(dump(mode="json", by_alias=True, exclude_unset=True, exclude=unsent))


def get_fields(record: object) -> Item:
    """A record's fields, to read only. Unlike `as_dict` it copies nothing nested."""
    if type(record) is dict:
        return record
    if hasattr(record, "__pydantic_extra__"):
        return vars(record) | (record.__pydantic_extra__ or {})
    return as_dict(record)


def require_items(items: Any) -> Iterable[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise invalid("items", items, "a list of items")
    return items


@contextmanager
def refusing_malformed() -> Iterator[None]:
    """Surrounds the reading of a caller's messages, which takes each field's type on trust."""
    try:
        yield
    except (TypeError, AttributeError) as error:
        raise InvalidValue(f"message: a field has the wrong type ({error})") from error


def iter_strings(value: object) -> Iterator[str]:
    """Every string among nested values and their keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for member in value:
            yield from iter_strings(member)
    elif is_record(value):
        fields = get_fields(value)
        yield from (key for key in fields if isinstance(key, str))
        yield from iter_strings(list(fields.values()))


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """`value` with every nested string and key changed, or `value` itself if none differs."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list | tuple):
        members = [map_strings(member, change) for member in value]
        return value if members == list(value) else members
    if value is None or not is_record(value):
        return value
    fields = as_dict(value)
    changed = {map_strings(key, change): map_strings(v, change) for key, v in fields.items()}
    return value if changed == fields else changed
