"""Field types that check and normalise a value when a fragment is built.

A check returns an immutable value, or raises `Expected` to say what it would have accepted.
"""

import datetime
import os
import reprlib
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from functools import cache
from typing import Annotated, Any, NoReturn, Self, TypeVar, get_type_hints

import msgspec

from turncontext.fragments.errors import InvalidValue

Check = Callable[[Any], Any]
RecordT = TypeVar("RecordT", bound=msgspec.Struct)


class Expected(Exception):
    """Its argument completes the sentence "expected …"."""


def invalid(field: str, value: object, expected: object) -> InvalidValue:
    shown = reprlib.Repr()
    shown.maxstring = shown.maxother = 80
    return InvalidValue(f"{field}: got {shown.repr(value)}; expected {expected}")


class Checked(msgspec.Struct, frozen=True):
    """An immutable record whose `Annotated` fields are checked at construction."""

    def __post_init__(self) -> None:
        for name, check in _checks(type(self)):
            value = getattr(self, name)
            try:
                clean = check(value)
            except Expected as expected:
                raise invalid(f"{type(self).__name__}.{name}", value, expected) from None
            if clean is not value:
                msgspec.structs.force_setattr(self, name, clean)

    def replace(self, /, **changes: Any) -> Self:
        """A copy with some fields changed, checked as a new one is."""
        refuse_unknown_keys(type(self).__name__, changes, self.__struct_fields__)
        return type(self)(**msgspec.structs.asdict(self) | changes)


class _Checker:
    def __init__(self, check: Check) -> None:
        self.check = check


def checked_by(check: Check) -> object:
    """The annotation that attaches `check` to a field of a `Checked` record."""
    return _Checker(check)


@cache
def _checks(record: type[Checked]) -> tuple[tuple[str, Check], ...]:
    try:
        hints = get_type_hints(record, include_extras=True)
    except NameError:  # a user's class may name types that only a type checker can see
        return _checks(record.__mro__[1])
    return tuple(
        (name, note.check)
        for name in record.__struct_fields__
        for note in getattr(hints[name], "__metadata__", ())
        if isinstance(note, _Checker)
    )


def refuse_unknown_keys(where: str, keys: Iterable[object], allowed: Collection[str]) -> None:
    for key in keys:
        if key not in allowed:
            raise InvalidValue(f"{where}: unknown key {key!r}; allowed: {', '.join(allowed)}")


def from_mapping(record: type[RecordT], fields: object, where: str) -> RecordT:
    """Build `record` from a table of its fields, as a settings file gives them."""
    if not isinstance(fields, Mapping):
        raise invalid(where, fields, f"a table with the keys {', '.join(record.__struct_fields__)}")
    refuse_unknown_keys(where, fields, record.__struct_fields__)
    try:
        return record(**fields)
    except TypeError as error:  # msgspec names the missing field
        raise InvalidValue(f"{where}: {error}") from None


def text(value: object) -> str:
    if not isinstance(value, str):
        raise Expected("a string")
    return str.__str__(value)  # the plain string behind an enum member or other subclass


def name(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise Expected("a non-empty string")
    return text(value)


def path(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise Expected("a string or a Path")
    return text(os.fspath(value))


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise Expected("true or false")
    return value


def count(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise Expected("a whole number, 0 or more")
    return value


def date(value: object) -> str:
    if isinstance(value, datetime.date):
        # A datetime loses its time of day, which would change the statement on every turn.
        return datetime.date.isoformat(value)
    if not isinstance(value, str):
        raise Expected("a date or a string")
    return text(value)


def zone(value: object) -> str:
    return str(value) if isinstance(value, datetime.tzinfo) else text(value)


def command(value: object) -> str:
    if isinstance(value, list | tuple):
        return shlex.join(text(word) for word in value)
    return name(value)


def optional(check: Check) -> Check:
    return lambda value: None if value is None else check(value)


def name_or(*built_in: str) -> Check:
    """Any name, but "Plan " is the built-in "plan": as a new name it would have no instructions."""

    def check(value: object) -> str:
        given = name(value)
        plain = given.strip().lower()
        return plain if plain in built_in else given

    return check


def one_of(*allowed: str) -> Check:
    def check(value: object) -> str:
        if value not in allowed:
            raise Expected(f"one of {', '.join(allowed)}")
        return text(value)

    return check


def list_of(element: Check) -> Check:
    def check(values: object) -> tuple[Any, ...]:
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise Expected("a list")
        try:
            clean = tuple(map(element, values))
        except Expected as expected:
            raise Expected(f"a list in which each entry is {expected}") from None
        # A set's order differs from one process to the next.
        return tuple(sorted(clean, key=repr)) if isinstance(values, Set) else clean

    return check


StrPath = str | os.PathLike[str]
Text = Annotated[str, checked_by(text)]
Name = Annotated[str, checked_by(name)]
Flag = Annotated[bool, checked_by(flag)]
Count = Annotated[int, checked_by(count)]
PathText = Annotated[StrPath, checked_by(path)]
OptionalText = Annotated[str | None, checked_by(optional(text))]
OptionalPath = Annotated[StrPath | None, checked_by(optional(path))]
Names = Annotated[Collection[str], checked_by(list_of(name))]


Value = TypeVar("Value")


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("this is immutable; use context.replace(extra=…), or make a new State")


class ReadOnlyDict(dict[str, Value]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)  # so that `copy.deepcopy` gives something to edit


class ReadOnlyList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __reduce__(self) -> tuple[object, ...]:
        return list, (list(self),)
