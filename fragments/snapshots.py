"""Copies an application's objects into the read-only data that a `State` holds.

It is given a mapping, dataclass, pydantic model or msgspec Struct, nested in any way. The copy:

- holds only read-only dicts and lists, text, finite numbers, booleans and None;
- shares nothing mutable with the original, and can be encoded as JSON;
- is the same in every process, since sets are sorted;
- has a mask in place of each pydantic secret.

For example, `{1: {"b", "a"}, "day": date(2026, 1, 31)}` becomes
`{"1": ["a", "b"], "day": "2026-01-31"}`.

Anything else, and data past the limits below, raises an `InvalidValue` that names the path.
pydantic is no dependency, so its types are recognised by their attributes.
"""

import dataclasses
import datetime
import decimal
import enum
import ipaddress
import math
import os
import uuid
from collections.abc import Collection, Mapping, Sequence, Set
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from turncontext.fragments.checks import ReadOnlyDict, ReadOnlyList, invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.json_text import encode_sorted, format_path

MOST_DEPTH = 32
MOST_VALUES = 1_000_000
MOST_CHARACTERS = 64_000_000

# The keys and list indexes that lead from the root to a value.
Steps = tuple[str | int, ...]

_MASK = "**********"
_KEPT_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
_CONVERTED_WITH_STR = (
    decimal.Decimal,
    uuid.UUID,
    datetime.timedelta,
    datetime.tzinfo,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)
_SUPPORTED_TYPES = (
    "text, a number, a date, an enum, a UUID, a path, a list, a set, a mapping, a dataclass, "
    "a pydantic model or a msgspec Struct"
)
_NOT_A_SCALAR = object()


def take_snapshot(value: object) -> ReadOnlyDict[Any]:
    """Return the read-only copy of `value`, which must come out as a table."""
    copy = _Copier().copy(value, ())
    if not isinstance(copy, ReadOnlyDict):
        expected = "a mapping, dataclass, pydantic model or msgspec Struct"
        raise invalid(describe_place(()), copy, expected)
    _check_encodable(copy, ())
    return copy


def describe_place(path: Steps) -> str:
    """Name a part of a state's value for an error, as in "State.value at cart[1].sku"."""
    if not path:
        return "State.value"
    return f"State.value at {format_path(map(_escape_surrogates, path))}"


class _Copier:
    """Makes one snapshot, and watches for cycles and for the limits as it goes."""

    def __init__(self) -> None:
        self._ancestor_ids: set[int] = set()  # the containers around the value being copied
        # An object that is held in many places is copied, and so counted, once for each.
        self._value_count = 0
        self._character_count = 0

    def copy(self, value: Any, path: Steps) -> Any:
        if type(value) not in (dict, list):
            if isinstance(value, enum.Enum):
                return self.copy(value.value, path)
            scalar = _convert_scalar(value, path)
            if scalar is not _NOT_A_SCALAR:
                return scalar

        if id(value) in self._ancestor_ids:
            raise _make_error(path, "it holds itself; expected data with no cycle")
        if len(path) >= MOST_DEPTH:
            raise _make_error(path, f"it is nested more than {MOST_DEPTH} levels deep")

        self._ancestor_ids.add(id(value))
        contents = _unpack(value, path)
        if isinstance(contents, dict):
            copy: Any = self._copy_table(contents, path)
        elif isinstance(contents, Sequence | Set) and not isinstance(contents, str):
            copy = self._copy_list(contents, path)
        else:  # a pydantic model may dump itself as any value
            copy = self.copy(contents, path)
        self._ancestor_ids.remove(id(value))
        return copy

    def _copy_table(self, table: dict[Any, Any], path: Steps) -> ReadOnlyDict[Any]:
        self._count(table.values(), path)
        copy = {}
        for key, value in table.items():
            if type(key) is not str:
                key = self._convert_key(key, path)
            if key in copy:
                raise _make_error((*path, key), "two keys have this text; keep one")
            if type(value) not in _KEPT_AS_THEY_ARE:
                value = self.copy(value, (*path, key))
            copy[key] = value
        return ReadOnlyDict(copy)

    def _copy_list(self, members: Sequence[Any] | Set[Any], path: Steps) -> ReadOnlyList:
        if isinstance(members, range):
            members = members[: MOST_VALUES + 1]  # `len` of a huge range would overflow
        self._count(members, path)
        copy = []
        for index, member in enumerate(members):
            if type(member) not in _KEPT_AS_THEY_ARE:
                member = self.copy(member, (*path, index))
            copy.append(member)
        if isinstance(members, Set):  # a set's order differs from one process to the next
            _check_encodable(copy, path)  # first, since ranking takes each member's `repr`
            copy.sort(key=_rank_member)
        return ReadOnlyList(copy)

    def _convert_key(self, given: object, path: Steps) -> str:
        """Return the text that stands for a key of another type, such as "1" or "null"."""
        key = self.copy(given, path)
        _check_encodable(key, path)
        if isinstance(key, dict | list):
            raise invalid(f"a key in {describe_place(path)}", key, "text, or another single value")
        if isinstance(key, str):
            return key
        return encode_sorted(key).decode()

    def _count(self, values: Collection[Any], path: Steps) -> None:
        """Count a container's values against the limits, before they are copied."""
        self._value_count += len(values)
        if self._value_count > MOST_VALUES:
            raise _make_error(path, f"a State holds at most {MOST_VALUES:,} values")
        self._character_count += sum([len(value) for value in values if type(value) is str])
        if self._character_count > MOST_CHARACTERS:
            raise _make_error(path, f"a State holds at most {MOST_CHARACTERS:,} characters")


def _convert_scalar(value: object, path: Steps) -> object:
    """Return the JSON form of a single value, or `_NOT_A_SCALAR` for any other object."""
    if type(value) in _KEPT_AS_THEY_ARE:
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise invalid(describe_place(path), value, "a finite number; for no number, use None")
        return float(value)
    if hasattr(type(value), "get_secret_value"):  # a pydantic secret
        return _MASK
    if isinstance(value, str):
        return str.__str__(value)  # the plain string behind a subclass
    if isinstance(value, int):
        return int(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    is_pydantic_url = hasattr(type(value), "unicode_string")
    if is_pydantic_url or isinstance(value, _CONVERTED_WITH_STR):
        return str(value)
    return _NOT_A_SCALAR


def _unpack(value: Any, path: Steps) -> Any:
    """Return what an object holds: a dict of its entries or fields, or a collection of members."""
    if type(value) in (dict, list):
        return value
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(type(value), "model_dump") or "__pydantic_serializer__" in vars(type(value)):
        try:
            return _dump_with_pydantic(value)
        except (ValueError, TypeError, RecursionError) as error:
            raise _make_error(path, f"pydantic cannot dump it: {error}") from error
    fields = _read_fields(value)
    if fields is not None:
        return {name: field for name, field in fields.items() if field is not msgspec.UNSET}
    if isinstance(value, Sequence | Set) and not isinstance(value, bytes | bytearray | memoryview):
        return value
    # Show only the type, since an unknown object may print a secret.
    raise _make_error(path, f"got a {type(value).__name__}; expected {_SUPPORTED_TYPES}")


def _dump_with_pydantic(model: Any) -> Any:
    """Dump a pydantic model or dataclass to Python objects.

    Its JSON mode is not used, since that turns each set into a list in an arbitrary order.
    """
    dump = getattr(model, "model_dump", None)
    if dump is None:
        dump = partial(model.__pydantic_serializer__.to_python, model)
    with suppress(TypeError):
        return dump()

    # pydantic fails on a set of models: it makes a dict of each, and cannot put those in a set.
    # Leave such fields as they are, for the copier to unpack member by member.
    if getattr(model, "__pydantic_root_model__", False):
        return model.root
    undumped = {}
    for name, field in (_read_fields(model) or vars(model)).items():
        try:
            dump(include={name})
        except TypeError:
            undumped[name] = field
    return dump(exclude=set(undumped)) | undumped


def _read_fields(value: Any) -> dict[str, Any] | None:
    """Return the fields of a Struct, dataclass or named tuple, or None for any other object."""
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        config = value.__struct_config__
        if config.tag_field:  # the tag may be all that tells two classes apart
            return {config.tag_field: config.tag} | fields
        return fields
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: getattr(value, name, msgspec.UNSET) for name in names}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return None


def _rank_member(member: object) -> tuple[float, str]:
    """Return the sort key of a set's member: numbers by size, and then the rest by `repr`."""
    if isinstance(member, int | float):
        return member, repr(member)
    return math.inf, repr(member)


def _check_encodable(value: object, path: Steps) -> None:
    """Refuse a lone surrogate, or an integer with too many digits to print, at its own path."""
    try:
        msgspec.json.encode([path, value])  # with the path, since the fault may be in a key
    except ValueError as error:
        # If a part of the value is at fault, the check of that part raises first.
        if isinstance(value, dict):
            for key, part in value.items():
                _check_encodable(part, (*path, key))
        elif isinstance(value, list):
            for index, part in enumerate(value):
                _check_encodable(part, (*path, index))
        raise _make_error(path, f"JSON cannot hold it: {error}") from None


def _make_error(path: Steps, reason: str) -> InvalidValue:
    return InvalidValue(f"{describe_place(path)}: {reason}")


def _escape_surrogates(step: str | int) -> str | int:
    if isinstance(step, str):
        return step.encode(errors="backslashreplace").decode()
    return step
