"""The sections for `TurnContext.extra`: `Section` for text, and `State` for data."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any

from turncontext.fragments.base import ROLES, Role
from turncontext.fragments.checks import (
    Expected,
    Flag,
    OptionalText,
    ReadOnlyDict,
    Text,
    allow_only,
    check_text,
    checked_by,
    invalid_type,
)
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.json_text import encode_sorted, format_on_one_line, format_table
from turncontext.fragments.settings import Setting, is_blank
from turncontext.fragments.snapshots import Steps, describe_place, take_snapshot

_Role = Annotated[Role, checked_by(allow_only(*ROLES))]


class Section(Setting, frozen=True):
    """Plain text for `TurnContext.extra`, whose key gives it its id and markers.

    Attributes:
        text: What the model reads. Blank text counts as no section.
        role: The role of the message that it goes in. The default, "developer", gives the text the
            developer's authority. Pass "user" for anything that a user or a third party wrote.
        own_message: True if it must not share a message with other sections.
    """

    _template_name = "section"

    text: Text
    # These two are class attributes of `Fragment`, and fields here.
    role: _Role = "developer"  # type: ignore[misc]
    own_message: Flag = False  # type: ignore[misc]

    def _is_empty(self) -> bool:
        return is_blank(self.text)


def _check_keys(given: object) -> Mapping[str, str]:
    """Accept None or a mapping of strings for `State.keys`, and keep a sorted, read-only copy."""
    expected = 'the path of each list and its identifying field: {"cart": "sku"}'
    if given is None:
        return ReadOnlyDict()
    if not isinstance(given, Mapping):
        raise Expected(expected)
    try:
        keys = {check_text(path): check_text(field) for path, field in given.items()}
        encode_sorted(keys)  # fails on a lone surrogate
    except (Expected, UnicodeEncodeError):
        raise Expected(expected) from None
    return ReadOnlyDict(sorted(keys.items()))


class State(Setting, frozen=True, dict=True):
    """An application's data for `TurnContext.extra`, which the model reads as JSON.

    After its first statement only the paths that change are sent. Build it anew from your live
    objects before each request.

    Attributes:
        value: A mapping, dataclass, pydantic model or msgspec Struct. It is copied at once, and the
            attribute holds that copy: read-only dicts and lists, text, numbers, booleans and None.
        keys: For the dotted path of a list, the field that identifies its members, as in
            `{"orders": "id", "orders.lines": "sku"}`. The order of such a list is no change. Any
            other list is one value. A path that the data lacks is ignored.
        description: Tells the model what the data is.
        role: The role of the message that it goes in. It is "user", since data often holds what a
            user wrote. Pass "developer" only for data that no user can write.
        own_message: True if it must not share a message with other sections.

    Raises:
        InvalidValue: The data has an unsupported type or a cycle, or is too deep or too large, or a
            member of a keyed list lacks its key or repeats one. The message names the path.
    """

    _template_name = "state"

    value: Annotated[Any, checked_by(take_snapshot)]
    keys: Annotated[Mapping[str, str] | None, checked_by(_check_keys)] = None
    description: OptionalText = None
    role: _Role = "user"  # type: ignore[misc]
    own_message: Flag = False  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.variables()  # so that a fault in a keyed list is raised here, and not at a request

    def variables(self) -> dict[str, object]:
        quoted_keys = [
            (format_on_one_line(path), format_on_one_line(field))
            for path, field in (self.keys or {}).items()
        ]
        return {
            "description": None if is_blank(self.description) else self.description,
            "keys": quoted_keys,
            "json": self._json,
        }

    @cached_property
    def _json(self) -> str:
        return format_table(index_keyed_lists(self.value, self.keys or {}))


def index_keyed_lists(value: Any, keys: Mapping[str, str]) -> Any:
    """Return a state's data with each keyed list turned into a table, so that it has no order.

    With the keys `{"cart": "sku"}`, `{"cart": [{"sku": "A1", "qty": 3}]}` becomes
    `{"cart": {"A1": {"qty": 3}}}`.

    Raises:
        InvalidValue: A keyed path holds no list, or a member lacks its key or repeats one.
    """
    return _index_lists_within(value, keys, path=(), prefix="")


def _index_lists_within(value: Any, keys: Mapping[str, str], path: Steps, prefix: str) -> Any:
    """Index the keyed lists in one part of the data.

    Args:
        path: Where the part is, for errors, such as `("orders", 0)`.
        prefix: The same place as `keys` would spell it, with no indexes, such as "orders.".
    """
    has_keyed_list = any(keyed_path.startswith(prefix) for keyed_path in keys)
    if not has_keyed_list:
        return value
    if isinstance(value, list):
        return [
            _index_lists_within(member, keys, (*path, index), prefix)
            for index, member in enumerate(value)
        ]
    if not isinstance(value, dict):
        return value
    table = {}
    for key, part in value.items():
        part = _index_lists_within(part, keys, (*path, key), f"{prefix}{key}.")
        key_field = keys.get(prefix + key)
        if key_field is not None and part is not None:
            part = _index_list(part, key_field, (*path, key))
        table[key] = part
    return table


def _index_list(members: object, key_field: str, path: Steps) -> dict[str, Any]:
    """Return a table from each member's key to the member's other fields."""
    if not isinstance(members, list):
        raise invalid_type(describe_place(path), members, "a list, since State.keys names it")
    table = {}
    for index, member in enumerate(members):
        if not isinstance(member, dict) or type(member.get(key_field)) not in (str, int):
            expected = f"a table whose key {key_field!r} holds text or a whole number"
            raise InvalidValue(f"{describe_place((*path, index))}: expected {expected}")
        other_fields = dict(member)
        key = other_fields.pop(key_field)
        if str(key) in table:
            place = describe_place((*path, index))
            raise InvalidValue(f"{place}: an earlier member also has {key_field} {key!r}")
        table[str(key)] = other_fields
    return table
