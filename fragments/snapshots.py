"""Copies an application's objects into the read-only data that a `State` holds.

It is given a mapping, dataclass, pydantic model or msgspec Struct, nested in any way. The copy:

- holds only read-only dicts and lists, text, finite numbers, booleans and None;
- shares nothing mutable with the original, and can be encoded as JSON;
- is the same in every process, since sets are sorted;
- has a mask in place of each pydantic secret and each password in a URL object;
- has nothing of a pydantic model that the model's own JSON would hide.

For example, `{1: {"b", "a"}, "day": date(2026, 1, 31)}` becomes
`{"1": ["a", "b"], "day": "2026-01-31"}`.

Anything else, and data past the limits below, raises an `InvalidValue` that names the path. It
quotes none of the data, which may be private.
"""

import dataclasses
import datetime
import decimal
import enum
import ipaddress
import math
import os
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from itertools import islice
from typing import Any

import msgspec

from turncontext.fragments.checks import ReadOnlyDict, ReadOnlyList, invalid, invalid_type
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.json_text import encode_sorted, format_path
from turncontext.fragments.passwords import MASK, format_url, is_url, mask_url_fields
from turncontext.fragments.pydantic_dumps import Dump, Unordered, is_dumped_by_pydantic

MOST_DEPTH = 32
MOST_VALUES = 1_000_000
MOST_CHARACTERS = 64_000_000
MOST_JSON_BYTES = 100_000_000  # JSON takes up to six bytes for a character

# The keys and list indexes that lead from the root to a value.
Steps = tuple[str | int, ...]

_MOST_CHARACTERS_OF_A_SHOWN_KEY = 200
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
        raise invalid_type(describe_place(()), value, expected)
    if len(_encode(copy, ())) > MOST_JSON_BYTES:
        raise _make_error((), f"a State takes at most {MOST_JSON_BYTES:,} bytes as JSON")
    return copy


def describe_place(path: Steps) -> str:
    """Name a part of a state's value for an error, as in "State.value at cart[1].sku"."""
    if not path:
        return "State.value"
    return f"State.value at {format_path(map(_make_printable, path))}"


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
                if type(scalar) is not float:
                    self._count_characters([scalar], path)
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
        self._count_characters(table, path)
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
        if isinstance(members, Set | Unordered):  # a set's order differs between processes
            _encode(copy, path)  # first, since ranking takes each member's `repr`
            copy.sort(key=_rank_member)
        return ReadOnlyList(copy)

    def _convert_key(self, given: object, path: Steps) -> str:
        """Return the text that stands for a key of another type, such as "1" or "null"."""
        key = given if type(given) in _KEPT_AS_THEY_ARE else self.copy(given, path)
        _encode(key, path)
        if isinstance(key, dict | list):
            place = f"a key in {describe_place(path)}"
            raise invalid_type(place, given, "text, or another single value")
        if isinstance(key, str):
            return key
        return encode_sorted(key).decode()

    def _count(self, values: Collection[Any], path: Steps) -> None:
        """Count a container's values against the limits, before they are copied."""
        self._value_count += len(values)
        self._count_characters(islice(values, MOST_VALUES), path)

    def _count_characters(self, values: Iterable[object], path: Steps) -> None:
        """Count plain keys or values. One of another type is counted once it is converted."""
        self._character_count += _measure(values)
        excess = _describe_excess(self._value_count, self._character_count)
        if excess is not None:
            raise _make_error(path, excess)


def _convert_scalar(value: object, path: Steps) -> object:
    """Return the JSON form of a single value, or `_NOT_A_SCALAR` for any other object."""
    if type(value) in _KEPT_AS_THEY_ARE:
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise invalid(describe_place(path), value, "a finite number; for no number, use None")
        return float(value)
    if hasattr(type(value), "get_secret_value"):  # a pydantic secret
        return MASK
    if isinstance(value, str):
        return str.__str__(value)  # the plain string behind a subclass
    if isinstance(value, int):
        return int(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, _CONVERTED_WITH_STR):
        return str(value)
    if is_url(value):
        return format_url(value)
    return _NOT_A_SCALAR


def _unpack(value: Any, path: Steps) -> Any:
    """Return what an object holds: a dict of its entries or fields, or a collection of members."""
    if type(value) in (dict, list):
        return value
    if isinstance(value, Mapping):
        return dict(value)
    if is_dumped_by_pydantic(value):
        return _dump_with_pydantic(value, path)
    fields = _read_fields(value)
    if fields is not None:
        return {name: field for name, field in fields.items() if field is not msgspec.UNSET}
    if isinstance(value, Sequence | Set) and not isinstance(value, bytes | bytearray | memoryview):
        return value
    # Show only the type, since an unknown object may print a secret.
    raise _make_error(path, f"got a {type(value).__name__}; expected {_SUPPORTED_TYPES}")


def _dump_with_pydantic(model: Any, path: Steps) -> Any:
    try:
        dump = Dump(model)
        excess = _describe_excess(*dump.size)
        if excess is None:
            return dump.build()
    except (ValueError, TypeError, RecursionError) as error:
        # Show only the type, since pydantic's message may quote a value.
        reason = (
            f"pydantic cannot dump it ({type(error).__name__}); expected no cycle, no iterator "
            "and no serialiser that fails"
        )
        raise _make_error(path, reason) from None
    raise _make_error(path, excess)


def _describe_excess(values: int, characters: int) -> str | None:
    """Return the limit that these counts are past, or None."""
    if values > MOST_VALUES:
        return f"a State holds at most {MOST_VALUES:,} values"
    if characters > MOST_CHARACTERS:
        return f"a State holds at most {MOST_CHARACTERS:,} characters"
    return None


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
        return mask_url_fields(dict(value._asdict()))
    return None


def _rank_member(member: object) -> tuple[float, str]:
    """Return the sort key of a set's member: numbers by size, and then the rest by `repr`."""
    if isinstance(member, int | float):
        return member, repr(member)
    return math.inf, repr(member)


def _encode(value: object, path: Steps) -> bytes:
    """Return JSON. Refuse a lone surrogate, or an integer too long to print, at its own path."""
    try:
        return msgspec.json.encode(value)
    except ValueError as error:
        # If a part of the value is at fault, the check of that part raises first.
        if isinstance(value, dict):
            for key, part in value.items():
                _encode(key, (*path, key))
                _encode(part, (*path, key))
        elif isinstance(value, list):
            for index, part in enumerate(value):
                _encode(part, (*path, index))
        raise _make_error(path, f"JSON cannot hold it: {error}") from None


def _measure(values: Iterable[object]) -> int:
    """Return the characters in the texts and the long integers among `values`."""
    characters = 0
    for value in values:
        if type(value) is str:
            characters += len(value)
        elif type(value) is int and value.bit_length() > 64:
            characters += int(value.bit_length() * math.log10(2))
    return characters


def _make_error(path: Steps, reason: str) -> InvalidValue:
    return InvalidValue(f"{describe_place(path)}: {reason}")


def _make_printable(step: str | int) -> str | int:
    if not isinstance(step, str):
        return step
    if len(step) > _MOST_CHARACTERS_OF_A_SHOWN_KEY:
        step = step[:_MOST_CHARACTERS_OF_A_SHOWN_KEY] + "…"
    return step.encode(errors="backslashreplace").decode()
