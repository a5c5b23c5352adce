"""Dumps a pydantic model or dataclass for a `State`, with nothing that its JSON would hide.

The JSON dump decides what is sent, since only it applies every mask, exclusion and serialiser. But
it gives a set an arbitrary order, and turns a URL into text with its password. So the dump to
Python objects serves as a guide beside it:

- Where the guide has a set, the members are an `Unordered` list.
- Where the guide has a secret, or a value that the JSON only spells out, the result has that
  object. A date then reads the same inside a model and outside.
- Anywhere else the result is the JSON dump's.

For example, the guide `{"card": "4111", "tags": {"a"}}` and the JSON `{"card": "****", "tags":
["a"]}` give `{"card": "****", "tags": Unordered(["a"])}`.

pydantic is no dependency. It is imported only for an object that already uses it.
"""

import dataclasses
import decimal
import json
import os
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple, get_args, get_type_hints

from turncontext.fragments.passwords import format_url, is_url, mask_url_fields

_PLAIN_TYPES = frozenset({str, int, float, bool, type(None)})
_JSON_TYPES = _PLAIN_TYPES | {dict, list}
_PYDANTIC_PACKAGES = ("pydantic", "pydantic_core")


class Unordered(list[Any]):
    """The members of a set, once they are tables or lists that no set could hold."""


class Size(NamedTuple):
    """How much an object holds. What it holds in two places counts twice."""

    values: int
    characters: int


def is_dumped_by_pydantic(value: object) -> bool:
    """Return whether `value` is a model, or a dataclass that pydantic has a say in."""
    kind: type = type(value)
    if hasattr(kind, "model_dump"):
        return True
    return dataclasses.is_dataclass(kind) and _uses_pydantic(kind)


class Dump:
    """One dump of a model. Look at `size` first, since pydantic builds its result with no limit.

    Attributes:
        size: What the model's fields hold, apart from the excluded ones.

    Raises:
        TypeError: The model holds an iterator, which a dump would use up.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        # What to put in place of a text of the JSON dump: the masked form of a URL or a part of
        # one, or an object that pydantic could not dump.
        self._replacements: dict[str, Any] = {}
        self._sizes_by_id: dict[int, Size] = {}
        self.size = self._survey(model)

    def build(self) -> Any:
        """Return what the model holds. It raises whatever pydantic or a serialiser raises."""
        return self._follow(self._model, self._dump_as_json())

    def _survey(self, value: Any) -> Size:
        """Return the size of `value`, and note the passwords of its URLs."""
        if id(value) in self._sizes_by_id:
            return self._sizes_by_id[id(value)]
        self._sizes_by_id[id(value)] = Size(0, 0)  # a cycle is for pydantic to refuse
        keys: Collection[Any] = ()
        parts: Collection[Any] = ()
        characters = 0
        if type(value) is list:
            parts = value
        elif hasattr(type(value), "model_dump") or dataclasses.is_dataclass(type(value)):
            parts = _read_included_fields(value).values()
        elif is_url(value):
            self._replacements[str(value)] = format_url(value)
            characters = len(str(value))
        elif isinstance(value, str | bytes | bytearray):
            characters = len(value)
        elif isinstance(value, os.PathLike | decimal.Decimal):
            characters = len(str(value))
        elif isinstance(value, Iterator):
            raise TypeError
        elif isinstance(value, Mapping):
            keys = value.keys()
            parts = value.values()
        elif isinstance(value, list | tuple | deque | Set):
            parts = value
            if hasattr(value, "_asdict"):
                self._note_masks(value._asdict(), mask_url_fields(value._asdict()))

        values = len(parts)
        for part in chain(keys, parts):
            if type(part) is str:
                characters += len(part)
            elif type(part) not in _PLAIN_TYPES:
                size = self._survey(part)
                values += size.values
                characters += size.characters
        self._sizes_by_id[id(value)] = Size(values, characters)
        return Size(values, characters)

    def _note_masks(self, fields: Mapping[str, Any], masked: Mapping[str, Any]) -> None:
        for name, field in fields.items():
            if masked[name] is field:
                continue
            if isinstance(field, str):
                self._replacements[field] = masked[name]
            elif isinstance(field, Mapping):
                self._note_masks(field, masked[name])

    def _dump_as_json(self) -> Any:
        own_dump = getattr(type(self._model), "model_dump_json", None)
        if own_dump is not None and not _is_pydantics(own_dump):  # an override may hide more
            return json.loads(self._model.model_dump_json())
        dump = _find_dumper(self._model)
        with suppress(ValueError):
            return dump(mode="json")
        return dump(mode="json", fallback=self._set_aside)

    def _set_aside(self, unknown: object) -> str:
        """Return a token for an object that pydantic cannot dump, such as a msgspec Struct."""
        token = uuid.uuid4().hex
        self._replacements[token] = unknown
        return token

    def _follow(self, guide: Any, dumped: Any) -> Any:
        """Return a part of the JSON dump, with what the same part of the guide adds to it."""
        if type(guide) not in _JSON_TYPES:
            if hasattr(type(guide), "get_secret_value"):
                return guide
            if is_dumped_by_pydantic(guide):
                guide = _dump_as_python(guide)
            elif dataclasses.is_dataclass(type(guide)):
                guide = _read_included_fields(guide)
        if not self._replacements and _is_same_data(guide, dumped):
            return dumped
        if isinstance(dumped, dict):
            return self._follow_table(guide, dumped)
        if isinstance(dumped, list):
            return self._follow_list(guide, dumped)
        if isinstance(dumped, str) and dumped in self._replacements:
            return self._replacements[dumped]
        if type(guide) not in _PLAIN_TYPES and _spell(guide) == repr(dumped):
            return guide
        return dumped

    def _follow_table(self, guide: Any, dumped: dict[str, Any]) -> dict[Any, Any]:
        if not isinstance(guide, Mapping):
            guide = {}
        # JSON has turned any other key into text, so only its position can find it in the guide.
        keys_in_guide: Collection[Any] = dumped.keys()
        if len(guide) == len(dumped) and not all(type(key) is str for key in guide):
            keys_in_guide = guide.keys()
        table = {}
        for key_in_guide, (key, part) in zip(keys_in_guide, dumped.items(), strict=True):
            if key_in_guide is None and key == "None":
                key = "null"  # as outside a model
            table[self._follow(key_in_guide, key)] = self._follow(guide.get(key_in_guide), part)
        return table

    def _follow_list(self, guide: Any, dumped: list[Any]) -> list[Any]:
        guides: list[Any] = [None] * len(dumped)
        if isinstance(guide, list | tuple | Set) and len(guide) == len(dumped):
            guides = list(guide)
        if not isinstance(guide, Set):
            return list(map(self._follow, guides, dumped))
        # The guide may be a copy of the set, in another order.
        by_spelling = {_spell(member): member for member in guide}
        members = Unordered()
        for same_position, member in zip(guides, dumped, strict=True):
            if not isinstance(member, dict):
                same_position = None
            members.append(self._follow(by_spelling.get(repr(member), same_position), member))
        return members


def _is_same_data(guide: object, dumped: object) -> bool:
    try:
        return type(guide) in _JSON_TYPES and guide == dumped
    except ValueError:  # the guide holds an array, whose comparison has no truth value
        return False


def _spell(value: object) -> str | None:
    """Return the `repr` of what pydantic makes of a value by default, or None if it cannot."""
    from pydantic_core import to_jsonable_python

    try:
        return repr(to_jsonable_python(value))
    except (TypeError, ValueError):
        return None


def _dump_as_python(model: Any) -> Any:
    dump = _find_dumper(model)
    with suppress(TypeError):
        return dump()
    # pydantic fails on a set of models: it makes a dict of each, and cannot put those in a set.
    # Such a field is its own guide.
    if getattr(model, "__pydantic_root_model__", False):
        return model.root
    undumped = {}
    for name, field in _read_included_fields(model).items():
        try:
            dump(include={name})
        except TypeError:
            undumped[name] = field
    guide = dump(exclude=set(undumped))
    for name, field in undumped.items():
        guide[name] = field
        alias = getattr(_get_field_infos(type(model)).get(name), "serialization_alias", None)
        guide.setdefault(alias or name, field)
    return guide


def _find_dumper(model: Any) -> Callable[..., Any]:
    if hasattr(type(model), "model_dump"):
        return model.model_dump  # type: ignore[no-any-return]
    kind: type = type(model)
    return partial(_make_adapter(kind).dump_python, model)


@lru_cache(maxsize=256)
def _make_adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _read_included_fields(model: Any) -> dict[str, Any]:
    """Return the fields of a model or a dataclass, but for those that it always excludes."""
    kind: type = type(model)
    fields = {name: getattr(model, name, None) for name in _list_included_fields(kind)}
    return fields | (getattr(model, "model_extra", None) or {})


@lru_cache(maxsize=256)
def _list_included_fields(kind: type) -> list[str]:
    infos = _get_field_infos(kind)
    names = list(infos)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    return [name for name in names if not getattr(infos.get(name), "exclude", False)]


def _get_field_infos(kind: type) -> Mapping[str, object]:
    return getattr(kind, "model_fields", None) or getattr(kind, "__pydantic_fields__", {})


@lru_cache(maxsize=256)
def _uses_pydantic(kind: type) -> bool:
    """Whether a dataclass or a base of it is pydantic's, or has a `Field` or a serialiser."""
    marks = [field.default for field in dataclasses.fields(kind)]
    for base in kind.__mro__:
        marks += vars(base).values()
    hints = [field.type for field in dataclasses.fields(kind)]
    with suppress(NameError, TypeError):  # a hint may name what only a type checker sees
        hints = list(get_type_hints(kind, include_extras=True).values())
    while hints:
        hint = hints.pop()
        marks += getattr(hint, "__metadata__", ())
        hints += get_args(hint)
    # A default such as `SecretStr("")` is a value, and says nothing about the dump.
    marks = [mark for mark in marks if not hasattr(mark, "get_secret_value") and not is_url(mark)]
    return any(_is_pydantics(type(mark)) for mark in marks)


def _is_pydantics(definition: Any) -> bool:
    """Whether pydantic itself defines a class or a function."""
    return definition.__module__.partition(".")[0] in _PYDANTIC_PACKAGES
