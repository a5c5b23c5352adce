"""Names and checks the definitions of tools. A `Tools` is built before its format is known."""

from collections.abc import Iterable, Mapping
from typing import Any

from turncontext.fragments.base import Item
from turncontext.fragments.errors import InvalidValue
from turncontext.wire.format import Format, get_name
from turncontext.wire.formats import FORMATS
from turncontext.wire.shape import Shape

_CACHE_MARKS = frozenset(filter(None, (format.cache_mark_field for format in FORMATS)))


def split_definition(entry: Item) -> list[Item]:
    """Return a definition for each tool in one entry of any format's tool list, with no mark."""
    unmarked = {key: field for key, field in entry.items() if key not in _CACHE_MARKS}
    if entry and not unmarked:
        return []
    definitions = [unmarked]
    for format in FORMATS:
        definitions = [one for joined in definitions for one in format.split_tools(joined)]
    return definitions


def name_any_tool(definition: Item) -> str | None:
    """Return the name of a tool in whichever format has such a definition, or else its `name`."""
    for format in FORMATS:
        name = format.name_tool(definition)
        if name is not None:
            return name
    return get_name(definition)


def require_definitions(shape: Shape, definitions: Mapping[str, Item]) -> None:
    """Raise `InvalidValue` for the first of `definitions`, by name, that `shape` cannot offer."""
    format = shape.format
    for name, definition in definitions.items():
        if format.name_tool(definition) != name:
            raise InvalidValue(
                f"Tools: the definition of {name!r} is not one that {format.dialect} takes; "
                f"expected one such as {format.example_tool}"
            )
        if shape.tools == "append" and not format.can_append_tool(definition):
            raise InvalidValue(
                f'Tools: {format.dialect} cannot offer {name!r} with tools="append"; pass it to '
                "`body` as a fixed tool"
            )


def require_unused_names(format: Format, fixed: Iterable[Any], taken: Iterable[str]) -> None:
    """Raise `InvalidValue` if a fixed tool has the name of another, or one that is `taken`."""
    names = set(taken)
    for entry in fixed:
        for name in format.name_tools(entry):
            if name in names:
                raise InvalidValue(f"tools: the name {name!r} is used twice")
            # A provider's own tool has no real name, and the caller may list it twice.
            if name not in ("retrieval", get_name(entry, "type")):
                names.add(name)
