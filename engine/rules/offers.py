"""Takes the tools of a rendered context to `wire`: into the kept updates, and into a body."""

import json
from collections.abc import Mapping, Sequence

from turncontext.fragments.base import Item
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.tool_blocks import add_versions, read_version
from turncontext.rules.statements import Statement
from turncontext.rules.tools import get_json_by_name
from turncontext.rules.updates import Update
from turncontext.wire.bodies import Offer
from turncontext.wire.definitions import require_definitions
from turncontext.wire.shape import Shape
from turncontext.wire.tool_changes import Appended, attach_definitions


def build_offer(shape: Shape, wanted: Mapping[str, Statement]) -> Offer:
    """Return the tools of all the `Tools` in `wanted`, as fresh copies.

    Raises:
        InvalidValue: `shape` cannot offer one of them.
    """
    definitions: dict[str, Item] = {}
    versions = []
    for statement in wanted.values():
        version = read_version(statement.text)
        if version is not None:
            versions.append(version)
            definitions.update(_decode_definitions(statement))
    require_definitions(shape, definitions)
    return Offer(dict(sorted(definitions.items())), add_versions(versions))


def attach_tools(shape: Shape, messages: Sequence[Item], updates: Sequence[Update]) -> list[Item]:
    """Return the messages that hold `updates`, with their definitions if `shape` appends tools."""
    if shape.tools != "append":
        return list(messages)
    by_section: dict[str, Appended] = {}
    for update in updates:
        definitions = _decode_definitions(update.statement) if update.statement else {}
        if definitions or update.told_tools:
            removed = list(update.removed_tools)
            by_section[update.section] = Appended(definitions=definitions, removed=removed)
    return [attach_definitions(shape.format, message, by_section) for message in messages]


def refuse_tools(wanted: Mapping[str, Statement], remedy: str) -> None:
    """Raise `InvalidValue` if `wanted` has a `Tools`. `remedy` says why, and what to do."""
    for section, statement in wanted.items():
        if read_version(statement.text) is not None:
            raise build_refusal(section, remedy)


def build_refusal(section: str, remedy: str) -> InvalidValue:
    """Return the error of `refuse_tools`."""
    return InvalidValue(f"the section {section!r} is a Tools, {remedy}")


def _decode_definitions(statement: Statement) -> dict[str, Item]:
    by_name = get_json_by_name(statement.value)
    return {name: json.loads(by_name[name]) for name in sorted(by_name)}
