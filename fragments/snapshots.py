"""Copies an application's objects into read-only data that JSON can hold."""

import dataclasses
import datetime
import decimal
import enum
import ipaddress
import math
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence, Set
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

Steps = tuple[str | int, ...]

_MASK = "**********"
_PLAIN = frozenset({str, int, bool, type(None)})
_SPELLED_BY_STR = (
    decimal.Decimal,
    uuid.UUID,
    datetime.tzinfo,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)
_SUPPORTED = (
    "text, a number, a date, an enum, a UUID, a path, a list, a set, a mapping, a dataclass, "
    "a pydantic model or a msgspec Struct"
)


def snapshot(value: object) -> ReadOnlyDict[Any]:
    copy = _Copier().copy(value, ())
    if not isinstance(copy, ReadOnlyDict):
        raise invalid(place(()), copy, "a mapping, dataclass, pydantic model or msgspec Struct")
    _check_encodes(copy, ())
    return copy


def place(path: Steps) -> str:
    """Names a part of the value in an error."""
    return f"State.value at {format_path(map(_printable, path))}" if path else "State.value"


class _Copier:
    def __init__(self) -> None:
        self._enclosing: set[int] = set()
        self._values = 0  # one object may be held in many places, and is copied for each
        self._characters = 0

    def copy(self, value: Any, path: Steps) -> Any:
        if type(value) not in (dict, list):
            if isinstance(value, enum.Enum):
                return self.copy(value.value, path)
            if (single := _single_value(value, path)) is not msgspec.UNSET:
                return single
        if id(value) in self._enclosing:
            raise InvalidValue(f"{place(path)}: it holds itself; expected data with no cycle")
        if len(path) >= MOST_DEPTH:
            raise InvalidValue(f"{place(path)}: it is nested more than {MOST_DEPTH} levels deep")
        self._enclosing.add(id(value))
        copy = self._container(value if type(value) is dict else _contents(value, path), path)
        self._enclosing.remove(id(value))
        return copy

    def _container(self, contents: Any, path: Steps) -> Any:
        if not isinstance(contents, dict | Sequence | Set) or isinstance(contents, str):
            return self.copy(contents, path)  # what a pydantic model chose to be dumped as
        self._count(contents, path)
        if isinstance(contents, dict):
            return self._table(contents, path)
        members = [
            member if type(member) in _PLAIN else self.copy(member, (*path, index))
            for index, member in enumerate(contents)
        ]
        # A set's order differs from one process to the next.
        if isinstance(contents, Set):
            _check_encodes(members, path)  # ranking prints them
            members.sort(key=_rank)
        return ReadOnlyList(members)

    def _count(self, contents: Any, path: Steps) -> None:
        is_huge_range = isinstance(contents, range) and contents[MOST_VALUES:]  # len() overflows
        self._values += MOST_VALUES + 1 if is_huge_range else len(contents)
        if self._values > MOST_VALUES:
            raise InvalidValue(f"{place(path)}: a State holds at most {MOST_VALUES:,} values")
        members = contents.values() if isinstance(contents, dict) else contents
        self._characters += sum([len(member) for member in members if type(member) is str])
        if self._characters > MOST_CHARACTERS:
            raise InvalidValue(
                f"{place(path)}: a State holds at most {MOST_CHARACTERS:,} characters"
            )

    def _table(self, contents: dict[Any, Any], path: Steps) -> ReadOnlyDict[Any]:
        table = {}
        for given, value in contents.items():
            key = given if type(given) is str else self._key(given, path)
            if key in table:
                raise InvalidValue(f"{place((*path, key))}: two keys have this text; keep one")
            table[key] = value if type(value) in _PLAIN else self.copy(value, (*path, key))
        return ReadOnlyDict(table)

    def _key(self, given: object, path: Steps) -> str:
        key = self.copy(given, path)
        _check_encodes(key, path)
        if isinstance(key, dict | list):
            raise invalid(f"a key in {place(path)}", key, "text, or another single value")
        return key if isinstance(key, str) else encode_sorted(key).decode()


def _single_value(value: object, path: Steps) -> object:
    """Its form in JSON, or UNSET if it holds other values."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise invalid(place(path), value, "a finite number; for no number, use None")
        return float(value)
    if hasattr(type(value), "get_secret_value"):
        return _MASK
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    is_url = hasattr(type(value), "unicode_string")  # pydantic's, which we do not import
    if isinstance(value, (*_SPELLED_BY_STR, datetime.timedelta)) or is_url:
        return str(value)
    return msgspec.UNSET


def _contents(value: Any, path: Steps) -> Any:
    """A dict of its entries or fields, or a collection of its members."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(type(value), "model_dump") or "__pydantic_serializer__" in vars(type(value)):
        try:
            return _dumped(value)
        except (ValueError, TypeError, RecursionError) as error:
            raise InvalidValue(f"{place(path)}: pydantic cannot dump it: {error}") from error
    if (fields := _fields(value)) is not None:
        return {name: field for name, field in fields.items() if field is not msgspec.UNSET}
    if isinstance(value, Sequence | Set) and not isinstance(value, bytes | bytearray | memoryview):
        return value
    # Only its type is shown, since an unknown object may print a secret.
    raise InvalidValue(f"{place(path)}: got a {type(value).__name__}; expected {_SUPPORTED}")


def _dumped(model: Any) -> Any:
    """A pydantic model or dataclass. Not as JSON, which would fix an order for each set."""
    dump = getattr(model, "model_dump", None) or partial(
        model.__pydantic_serializer__.to_python, model
    )
    with suppress(TypeError):
        return dump()
    # pydantic makes a dict of each model in a set, and then cannot put those in a set.
    if getattr(model, "__pydantic_root_model__", False):
        return model.root
    undumped = {}
    for name, field in (_fields(model) or vars(model)).items():
        try:
            dump(include={name})
        except TypeError:
            undumped[name] = field
    return dump(exclude=set(undumped)) | undumped


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__  # the tag may be all that tells two classes apart
        tag = {config.tag_field: config.tag} if config.tag_field else {}
        return tag | msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name, msgspec.UNSET) for name in names}
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


def _rank(member: object) -> tuple[float, str]:
    return member if isinstance(member, int | float) else math.inf, repr(member)


def _check_encodes(value: object, path: Steps) -> None:
    """Finds a lone surrogate, or an integer with too many digits to print."""
    try:
        msgspec.json.encode([path, value])
    except ValueError as error:
        parts: Iterable[tuple[str | int, object]] = ()
        if isinstance(value, dict | list):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
        for step, part in parts:
            _check_encodes(part, (*path, step))
        raise InvalidValue(f"{place(path)}: JSON cannot hold it: {error}") from None


def _printable(step: str | int) -> str | int:
    return step.encode(errors="backslashreplace").decode() if isinstance(step, str) else step
