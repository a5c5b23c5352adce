"""Checks the fields of a value when it is built, and makes them immutable.

A field of a `Checked` record names its check in its annotation:

    class Entry(Checked, frozen=True):
        name: Annotated[str, checked_by(check_name)]

A check takes what the caller gave and returns the plain, immutable value to keep. It refuses a
value by raising `Expected`, which `Checked` turns into an `InvalidValue` that names the field.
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
from turncontext.fragments.passwords import hide_passwords

Check = Callable[[Any], Any]
RecordT = TypeVar("RecordT", bound=msgspec.Struct)
ValueT = TypeVar("ValueT")


class Expected(Exception):
    """A check refused a value. The argument completes the sentence "expected …"."""


def invalid(field: str, value: object, expected: object) -> InvalidValue:
    """Return the error "FIELD: got VALUE; expected EXPECTED", with a long value shortened."""
    if isinstance(value, str):
        value = hide_passwords(value)  # first, since a shortened URL may not be recognised
    shortener = reprlib.Repr()
    shortener.maxstring = 80
    shortener.maxother = 80
    return InvalidValue(f"{field}: got {shortener.repr(value)}; expected {expected}")


def invalid_type(field: str, value: object, expected: object) -> InvalidValue:
    """Return the error of `invalid` with only the type of `value`, which may hold a secret."""
    kind = type(value).__name__
    if isinstance(value, ReadOnlyDict | ReadOnlyList):
        kind = kind.removeprefix("ReadOnly").lower()
    return InvalidValue(f"{field}: got a value of type {kind}; expected {expected}")


class Checked(msgspec.Struct, frozen=True):
    """An immutable record whose `checked_by` fields are checked when it is built."""

    def __post_init__(self) -> None:
        for name, check in _find_checks(type(self)):
            given = getattr(self, name)
            try:
                checked = check(given)
            except Expected as expected:
                raise invalid(f"{type(self).__name__}.{name}", given, expected) from None
            if checked is not given:
                msgspec.structs.force_setattr(self, name, checked)

    def replace(self, /, **changes: Any) -> Self:
        """Return a copy with some fields changed.

        Raises:
            InvalidValue: A field is unknown, or a new value fails its check.
        """
        refuse_unknown_keys(type(self).__name__, changes, self.__struct_fields__)
        return type(self)(**msgspec.structs.asdict(self) | changes)


class _CheckAnnotation:
    """Tells a check from other metadata that a user's class may put in `Annotated`."""

    def __init__(self, check: Check) -> None:
        self.check = check


def checked_by(check: Check) -> object:
    """Return the `Annotated` metadata that attaches `check` to a field of a `Checked` record."""
    return _CheckAnnotation(check)


@cache
def _find_checks(record: type[Checked]) -> tuple[tuple[str, Check], ...]:
    """Return the name and the check of each field that has a check."""
    try:
        hints = get_type_hints(record, include_extras=True)
    except NameError:
        # A user's class may name types that only a type checker sees. Check its inherited fields.
        return _find_checks(record.__mro__[1])
    found = []
    for name in record.__struct_fields__:
        for metadata in getattr(hints[name], "__metadata__", ()):
            if isinstance(metadata, _CheckAnnotation):
                found.append((name, metadata.check))
    return tuple(found)


def refuse_unknown_keys(where: str, keys: Iterable[object], allowed: Collection[str]) -> None:
    """Raise `InvalidValue` for the first key that is not allowed. `where` opens the message."""
    for key in keys:
        if key not in allowed:
            raise InvalidValue(f"{where}: unknown key {key!r}; allowed: {', '.join(allowed)}")


def build_record(record: type[RecordT], fields: object, where: str) -> RecordT:
    """Build a record from a table of its fields, as a settings file gives them.

    Raises:
        InvalidValue: `fields` is no table, or a field is unknown, missing or bad.
    """
    if not isinstance(fields, Mapping):
        expected = f"a table with the keys {', '.join(record.__struct_fields__)}"
        raise invalid_type(where, fields, expected)
    refuse_unknown_keys(where, fields, record.__struct_fields__)
    try:
        return record(**fields)
    except TypeError as error:  # msgspec names the missing field
        raise InvalidValue(f"{where}: {error}") from None


def check_text(value: object) -> str:
    """Accept any string. An enum member or another subclass becomes a plain `str`."""
    if not isinstance(value, str):
        raise Expected("a string")
    return str.__str__(value)


def check_name(value: object) -> str:
    """Accept a string that is not blank."""
    if not isinstance(value, str) or not value.strip():
        raise Expected("a non-empty string")
    return check_text(value)


def check_path(value: object) -> str:
    """Accept a string or a path object, and keep it as a string."""
    if not isinstance(value, str | os.PathLike):
        raise Expected("a string or a Path")
    return check_text(os.fspath(value))


def check_flag(value: object) -> bool:
    """Accept True and False, but not other values that Python counts as true or false."""
    if not isinstance(value, bool):
        raise Expected("true or false")
    return value


def check_count(value: object) -> int:
    """Accept a whole number, 0 or more."""
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise Expected("a whole number, 0 or more")
    return value


def check_date(value: object) -> str:
    """Accept a string as it is, or a date, which is kept in ISO form."""
    if isinstance(value, datetime.date):
        # A datetime loses its time of day, which would change the statement on every turn.
        return datetime.date.isoformat(value)
    if not isinstance(value, str):
        raise Expected("a date or a string")
    return check_text(value)


def check_zone(value: object) -> str:
    """Accept a string or a time zone object, and keep it as a string."""
    if isinstance(value, datetime.tzinfo):
        return str(value)
    return check_text(value)


def check_command(value: object) -> str:
    """Accept a command line, or a list of words, which is joined with shell quoting."""
    if isinstance(value, list | tuple):
        return shlex.join(check_text(word) for word in value)
    return check_name(value)


def allow_none(check: Check) -> Check:
    """Return a check that accepts None, and whatever `check` accepts."""
    return lambda value: None if value is None else check(value)


def allow_any_name(*built_in: str) -> Check:
    """Return a check that accepts any name, and corrects the case and spacing of built-in ones.

    So "Plan " becomes "plan". As a name of the user's own, it would have no instructions.
    """

    def check(value: object) -> str:
        given = check_name(value)
        normalised = given.strip().lower()
        if normalised in built_in:
            return normalised
        return given

    return check


def allow_only(*allowed: str) -> Check:
    """Return a check that accepts exactly these strings."""

    def check(value: object) -> str:
        if value not in allowed:
            raise Expected(f"one of {', '.join(allowed)}")
        return check_text(value)

    return check


def allow_list_of(check_entry: Check) -> Check:
    """Return a check that accepts a collection of what `check_entry` accepts, kept as a tuple."""

    def check(values: object) -> tuple[Any, ...]:
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise Expected("a list")
        try:
            entries = tuple(map(check_entry, values))
        except Expected as expected:
            raise Expected(f"a list in which each entry is {expected}") from None
        if isinstance(values, Set):  # a set's order differs from one process to the next
            return tuple(sorted(entries, key=repr))
        return entries

    return check


# Types for fields. Each says what a caller may pass; the record keeps what the check returns.
StrPath = str | os.PathLike[str]
Text = Annotated[str, checked_by(check_text)]
Name = Annotated[str, checked_by(check_name)]
Flag = Annotated[bool, checked_by(check_flag)]
Count = Annotated[int, checked_by(check_count)]
PathText = Annotated[StrPath, checked_by(check_path)]
OptionalText = Annotated[str | None, checked_by(allow_none(check_text))]
OptionalPath = Annotated[StrPath | None, checked_by(allow_none(check_path))]
Names = Annotated[Collection[str], checked_by(allow_list_of(check_name))]


def _refuse_change(*_: object, **__: object) -> NoReturn:
    raise TypeError("this is immutable; use context.replace(extra=…), or make a new State")


class ReadOnlyDict(dict[str, ValueT]):
    """A dict that refuses to change. A copy or a pickle of it is a plain dict.

    It compares, prints and encodes as a plain dict does, and is built far faster than a `PMap`.
    """

    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = _refuse_change
    clear = pop = popitem = setdefault = update = _refuse_change

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


class ReadOnlyList(list[Any]):
    """A list that refuses to change. A copy or a pickle of it is a plain list."""

    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse_change

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __reduce__(self) -> tuple[object, ...]:
        return list, (list(self),)
