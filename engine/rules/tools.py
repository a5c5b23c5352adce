"""`Tools`, the section whose value reaches the model as tools and not as text.

It is diffed like any other, by a statement that has the tools' names and a version of their
definitions. The definitions themselves are the statement's value, each as JSON text by its name.
`wire/tool_changes.py` and `wire/bodies.py` put them into a request.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any

from turncontext.fragments.base import Item
from turncontext.fragments.checks import (
    ReadOnlyDict,
    ReadOnlyList,
    checked_by,
    invalid,
    invalid_type,
)
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.markers import Frame
from turncontext.fragments.settings import Setting
from turncontext.fragments.tool_blocks import TOOL_NAME, compute_version, frame_tools
from turncontext.wire.definitions import name_any_tool, split_definition
from turncontext.wire.items import as_dict, is_record


def _check_definitions(given: object) -> tuple[Item, ...]:
    """Return a read-only definition for each tool, sorted by name."""
    field = "Tools.definitions"
    if isinstance(given, str | bytes) or is_record(given) or not isinstance(given, Iterable):
        raise invalid_type(field, given, "a list of definitions")
    by_name: dict[str, Item] = {}
    for index, entry in enumerate(given):
        place = f"{field}[{index}]"
        if not is_record(entry):
            raise invalid_type(place, entry, "a definition, as the provider's tool list takes it")
        for definition in split_definition(_copy_as_json(entry, place)):
            name = name_any_tool(definition)
            if name is None:
                # Only the keys are shown, since a definition may hold a server's token.
                raise invalid(place, sorted(definition), "the keys of a definition with a name")
            if not TOOL_NAME.fullmatch(name):
                raise invalid(place, name, "a name of 1 to 128 letters, digits or _.:/-")
            if name in by_name:
                raise InvalidValue(f"{place}: an earlier tool also has the name {name!r}")
            by_name[name] = _freeze(definition)
    return tuple(by_name[name] for name in sorted(by_name))


class Tools(Setting, frozen=True, dict=True):
    """Tools for `TurnContext.extra` that may come, go or change during a conversation.

    `body` offers them beside the fixed tools that you pass to it. The model may still call one
    that has gone, so the harness has to refuse such a call.

    Attributes:
        definitions: As the provider's own tool list takes them: dicts, or the client's objects.
            They are copied at once, and the attribute has a read-only dict for each tool, sorted by
            name. A cache mark on one is left out. An empty list counts as no section.

    Raises:
        InvalidValue: A definition has no name or is not JSON data, or a name is used twice.
    """

    _template_name = "tools"

    definitions: Annotated[Collection[Any], checked_by(_check_definitions)]

    def variables(self) -> dict[str, object]:
        return {}

    def _is_empty(self) -> bool:
        return not self.definitions

    @cached_property
    def _json_by_name(self) -> dict[str, str]:
        """As text, a definition keeps the order of its keys in a log and in a baseline."""
        return {
            str(name_any_tool(definition)): json.dumps(definition, separators=(",", ":"))
            for definition in self.definitions
        }

    @cached_property
    def _version(self) -> int:
        return compute_version(self._json_by_name.values())


def frame_statement(section: str, tools: Tools) -> Frame:
    """Return the text around the wording in the statement of `tools`."""
    return frame_tools(section, tools._json_by_name, tools._version)


def convert_to_value(tools: Tools) -> dict[str, Mapping[str, str]]:
    """Return the `Statement.value` of `tools`."""
    return {"tools_as_json": tools._json_by_name}


def get_json_by_name(value: object) -> Mapping[str, str]:
    """Return the definitions in a `Statement.value`. That of another kind of section has none."""
    if isinstance(value, Mapping) and "tools_as_json" in value:
        by_name: Mapping[str, str] = value["tools_as_json"]
        return by_name
    return {}


def require_distinct_names(extra: Mapping[str, object]) -> None:
    """Raise `InvalidValue` if two `Tools` among a context's sections have the same name."""
    owners: dict[str, str] = {}
    for section, tools in extra.items():
        if not isinstance(tools, Tools):
            continue
        for name in tools._json_by_name:
            if owners.setdefault(name, section) != section:
                raise InvalidValue(
                    f"TurnContext.extra: {owners[name]!r} and {section!r} both have a tool with "
                    f"the name {name!r}"
                )


def _copy_as_json(entry: object, place: str) -> Item:
    try:
        text = json.dumps(entry, allow_nan=False, ensure_ascii=False, default=_convert_record)
        copy: Item = json.loads(text.encode())  # Encoding fails on a lone surrogate.
        _freeze(copy)  # It takes more of the stack than the encoder does.
    except (TypeError, ValueError, RecursionError) as error:
        name = name_any_tool(as_dict(entry))
        raise InvalidValue(f"{place}: the tool {name!r} is not JSON data: {error}") from None
    return copy


def _convert_record(value: object) -> Item:
    if not is_record(value):
        raise TypeError(f"it holds a {type(value).__name__}")
    return as_dict(value)


def _freeze(value: Any, *, keeps_order: bool = False) -> Any:
    """Return a read-only copy with sorted keys, so that equal definitions give equal bytes.

    A schema's properties keep their order, since a model writes its arguments in that order.
    """
    if isinstance(value, list):
        return ReadOnlyList(map(_freeze, value))
    if not isinstance(value, dict):
        return value
    if keeps_order:
        return ReadOnlyDict({key: _freeze(field) for key, field in value.items()})
    return ReadOnlyDict(
        {key: _freeze(value[key], keeps_order=key == "properties") for key in sorted(value)}
    )
