"""Accepts messages and their parts as callers have them: dicts, or the clients' pydantic objects.

Both kinds are called *records* here.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue

# The clients' `parse` helpers add these fields to a reply and its parts. The APIs refuse them.
_PARSED_FIELDS = MappingProxyType({"parsed": True, "parsed_arguments": True, "parsed_output": True})


def is_record(value: object) -> bool:
    """Return whether `value` is a mapping or an object of a provider's client."""
    return type(value) is dict or isinstance(value, Mapping) or hasattr(value, "model_dump")


def as_dict(record: object) -> Item:
    """Return a dict as it is, or the dict that a client would send for its own object.

    Raises:
        InvalidValue: It is no record.
    """
    if isinstance(record, dict):
        return record
    if isinstance(record, Mapping):
        return dict(record)
    dump = getattr(record, "model_dump", None)
    if dump is None:
        raise invalid("message", record, "a dict, or an object of the provider's client")
    unsent = {**_PARSED_FIELDS, "content": {"__all__": dict(_PARSED_FIELDS)}}
    return dict(dump(mode="json", by_alias=True, exclude_unset=True, exclude=unsent))


def get_fields(record: object) -> Item:
    """Return a record's fields, for reading only. Unlike `as_dict`, it copies nothing nested."""
    if type(record) is dict:
        return record
    if hasattr(record, "model_extra"):
        return vars(record) | (record.model_extra or {})
    return as_dict(record)


def require_items(items: Any) -> Iterable[Any]:
    """Return `items`, unless the caller passed one message or a string where a list belongs."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise invalid("items", items, "a list of items")
    return items


@contextmanager
def refusing_malformed() -> Iterator[None]:
    """Turn the errors of reading a malformed message into `InvalidValue`.

    Checking the type of every field first would take longer than the reading itself.
    """
    try:
        yield
    except (TypeError, AttributeError) as error:
        raise InvalidValue(f"message: a field has the wrong type ({error})") from error


def iter_strings(value: object) -> Iterator[str]:
    """Yield every string within `value`, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for member in value:
            yield from iter_strings(member)
    elif is_record(value):
        fields = get_fields(value)
        yield from (key for key in fields if isinstance(key, str))
        yield from iter_strings(list(fields.values()))


def has_string(value: object, is_wanted: Callable[[str], bool]) -> bool:
    """Return `any(map(is_wanted, iter_strings(value)))`, several times more quickly."""
    if type(value) is str:
        return is_wanted(value)
    if type(value) is dict:
        for key, field in value.items():
            if type(field) is str:
                if is_wanted(field):
                    return True
            elif has_string(field, is_wanted):
                return True
            if isinstance(key, str) and is_wanted(key):
                return True
        return False
    if type(value) is list:
        for member in value:  # noqa: SIM110 (a loop is quicker)
            if has_string(member, is_wanted):
                return True
        return False
    return any(map(is_wanted, iter_strings(value)))


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return `value` with every string and key changed, or `value` itself if none differs."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list | tuple):
        members = [map_strings(member, change) for member in value]
        return value if members == list(value) else members
    if not is_record(value):
        return value
    fields = as_dict(value)
    changed = {
        map_strings(key, change): map_strings(field, change) for key, field in fields.items()
    }
    return value if changed == fields else changed


def copy_record(value: Any) -> Any:
    """Return a copy of a message that shares no dict, list or client's object with it.

    It is several times quicker than `copy.deepcopy`, and leaves images and other data shared.
    """
    if type(value) is dict:
        copied = value.copy()
        for key, field in value.items():
            if type(field) is not str:
                copied[key] = copy_record(field)
        return copied
    if type(value) is list:
        return list(map(copy_record, value))
    if type(value) is tuple:
        return tuple(map(copy_record, value))
    if isinstance(value, Mapping):
        return copy_record(dict(value))
    if hasattr(value, "model_copy"):
        return value.model_copy(deep=True)
    return value
