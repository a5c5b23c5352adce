"""Sections of the user's own. They carry their id in the marker, so reading needs no registry."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any

from turncontext.fragments import checks
from turncontext.fragments.base import ROLES, Role
from turncontext.fragments.checks import Flag, OptionalText, ReadOnlyDict, Text, checked_by, invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.json_text import laid_out, on_one_line
from turncontext.fragments.settings import Setting, is_blank
from turncontext.fragments.snapshots import Steps, place, snapshot

ChosenRole = Annotated[Role, checked_by(checks.one_of(*ROLES))]


class Section(Setting, frozen=True):
    """Plain text for `TurnContext.extra`, which supplies its id and markers."""

    template_name = "section"

    text: Text
    role: ChosenRole = "developer"  # type: ignore[misc]  # chosen for each instance here
    own_message: Flag = False  # type: ignore[misc]

    def is_empty(self) -> bool:
        return is_blank(self.text)


def _keys(given: object) -> Mapping[str, str]:
    keys = {} if given is None else given
    if isinstance(keys, Mapping) and all(isinstance(name, str) for name in [*keys, *keys.values()]):
        with suppress(UnicodeEncodeError):
            on_one_line(plain := {checks.text(path): checks.text(keys[path]) for path in keys})
            return ReadOnlyDict(sorted(plain.items()))
    raise checks.Expected('the path of each list and its identifying field: {"cart": "sku"}')


class State(Setting, frozen=True, dict=True):
    """Data for `TurnContext.extra`. After its first statement, only what changes is sent.

    value: a mapping, dataclass, pydantic model or msgspec Struct. It is copied at once, and from
        then on is read-only dicts, lists, text and numbers.
    keys: for the dotted path of a list, the field that identifies its members. Any other list is
        one value.
    description: tells the model what the data is.
    """

    template_name = "state"

    value: Annotated[Any, checked_by(snapshot)]
    keys: Annotated[Mapping[str, str] | None, checked_by(_keys)] = None
    description: OptionalText = None
    role: ChosenRole = "developer"  # type: ignore[misc]  # chosen for each instance here
    own_message: Flag = False  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.variables()  # a fault in a keyed list is raised now

    def variables(self) -> dict[str, object]:
        return {
            "description": None if is_blank(self.description) else self.description,
            "keys": [tuple(map(on_one_line, pair)) for pair in (self.keys or {}).items()],
            "json": self._json,
        }

    @cached_property
    def _json(self) -> str:
        return laid_out(index_keyed_lists(self.value, self.keys or {}))


def index_keyed_lists(
    value: Any, keys: Mapping[str, str], path: Steps = (), dotted: str = ""
) -> Any:
    """`value` with each keyed list as a table of its members, in which order means nothing."""
    if not any(named.startswith(dotted) for named in keys):
        return value
    if isinstance(value, list):
        return [index_keyed_lists(part, keys, (*path, at), dotted) for at, part in enumerate(value)]
    if not isinstance(value, dict):
        return value
    table = {}
    for key, part in value.items():
        table[key] = index_keyed_lists(part, keys, (*path, key), f"{dotted}{key}.")
        if part is not None and (field := keys.get(dotted + key)) is not None:
            table[key] = _by_field(table[key], field, (*path, key))
    return table


def _by_field(members: object, field: str, path: Steps) -> dict[str, Any]:
    if not isinstance(members, list):
        raise invalid(place(path), members, "a list, since State.keys names it")
    table = {}
    for at, member in enumerate(members):
        rest = dict(member) if isinstance(member, dict) else {}
        key = rest.pop(field, None)
        if type(key) not in (str, int):
            expected = f"a table whose key {field!r} holds text or a whole number"
            raise invalid(place((*path, at)), member, expected)
        if str(key) in table:
            raise InvalidValue(f"{place((*path, at))}: an earlier member also has {field} {key!r}")
        table[str(key)] = rest
    return table
