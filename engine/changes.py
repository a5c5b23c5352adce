"""`diff`: what would be sent to bring a baseline up to a context, as data for people to read."""

import json
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from pyrsistent import thaw

from turncontext.baseline import TurnContextItem, get_beliefs, get_last_value, require_baseline
from turncontext.context import TurnContext, render_context
from turncontext.fragments.errors import Unfit
from turncontext.fragments.extras import State, index_keyed_lists
from turncontext.fragments.json_text import encode_sorted, format_path
from turncontext.fragments.tool_blocks import read_names
from turncontext.rules.amendments.data import (
    MISSING,
    Difference,
    compare_statements,
    find_differences,
)
from turncontext.rules.statements import Statement, is_value_of
from turncontext.rules.tools import get_json_by_name
from turncontext.rules.updates import ChangeKind, find_updates


class FieldChange(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """One field of a section, one path into a `State` or one tool, whose value differs.

    Attributes:
        name: A field such as `sandbox`, or a path such as `cart.A1.qty`. The other arguments of a
            `State` are in brackets, as in `(description)`.
        old: The earlier value. A list that has no key is given whole.
        new: The present value.
        kind: "added" or "removed" for a tool, or a key of a `State`, that came or went. Its other
            value is then None. Otherwise "changed", also for a value that was or became None.
    """

    name: str
    old: Any
    new: Any
    kind: Literal["changed", "added", "removed"] = "changed"


class Change(msgspec.Struct, frozen=True):
    """One section that would be sent.

    Attributes:
        section: Its id.
        kind: "added", "changed", "restated" or "withdrawn".
        fields: What differs. It is empty if the earlier values are not known, as in a baseline that
            was read from messages. The text of a `State` holds its data, so its paths are known.
    """

    section: str
    kind: ChangeKind
    fields: tuple[FieldChange, ...] = ()


def diff(baseline: TurnContextItem | None, context: TurnContext) -> list[Change]:
    """Return a change for each part that `build_settings_update_items` would send, in its order.

    Args:
        baseline: What the model has been told, or None for a new conversation.
        context: The settings that are in force now.
    """
    baseline = require_baseline(baseline)
    beliefs = get_beliefs(baseline)
    changes = []
    for section, _, kind, wanted, *_ in find_updates(beliefs, render_context(context)):
        old_value = get_last_value(baseline, section)
        if wanted is None:
            change = Change(section, kind)
        elif section not in beliefs and old_value == wanted.value:
            change = Change(section, kind)  # the value is the same, and was never stated
        elif old_value is not None and wanted.value is not None:
            change = Change(section, "changed", find_changed_fields(old_value, wanted.value))
        elif kind == "changed":
            change = Change(section, kind, find_changes_in_text(beliefs[section].text, wanted))
        else:
            change = Change(section, kind)
        changes.append(change)
    return changes


def find_changes_in_text(told: str | None, wanted: Statement) -> tuple[FieldChange, ...]:
    """Return the paths at which a `State` differs from the text that the model was told.

    For a `Tools`, they are the tools that came or went, since a text has only their names. There
    are none for another kind of section, or if `told` holds no data.
    """
    if told is not None and (tools := get_json_by_name(wanted.value)):
        known = {name: tools.get(name, "null") for name in read_names(told)}
        return _compare_tools(known, tools)
    if told is None or wanted.form != "data":
        return ()
    try:
        differences = compare_statements(told, wanted.text)
    except Unfit:
        return ()
    return tuple(map(_describe_path, differences))


def find_changed_fields(old: Any, new: Any) -> tuple[FieldChange, ...]:
    """Return what differs between two values of one section, each a `Statement.value`."""
    old = thaw(old)
    new = thaw(new)
    if is_value_of(State, old) and is_value_of(State, new):
        return _compare_states(old, new)
    if get_json_by_name(old) and get_json_by_name(new):
        return _compare_tools(get_json_by_name(old), get_json_by_name(new))
    return _compare_fields(old, new)


def _compare_tools(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[FieldChange, ...]:
    """Return a change for each tool that differs. The definitions are given as JSON, by name."""
    changes = []
    for name in sorted({*old, *new}):
        if name not in old:
            changes.append(FieldChange(name, None, json.loads(new[name]), "added"))
        elif name not in new:
            changes.append(FieldChange(name, json.loads(old[name]), None, "removed"))
        elif old[name] != new[name]:
            changes.append(FieldChange(name, json.loads(old[name]), json.loads(new[name])))
    return tuple(changes)


def _compare_states(old: dict[str, Any], new: dict[str, Any]) -> tuple[FieldChange, ...]:
    """Return the paths that differ in the data, and then the other arguments that differ."""
    old_json = encode_sorted(index_keyed_lists(old["value"], old["keys"]))
    new_json = encode_sorted(index_keyed_lists(new["value"], new["keys"]))
    changes = [_describe_path(difference) for difference in find_differences(old_json, new_json)]
    for field in State.__struct_fields__:
        if field != "value" and old[field] != new[field]:
            changes.append(FieldChange(f"({field})", old[field], new[field]))
    return tuple(changes)


def _compare_fields(old: Any, new: Any) -> tuple[FieldChange, ...]:
    # Only tables can be compared, and a stored value may be anything. So each is put in a table,
    # whose key is then dropped from the path.
    differences = find_differences(encode_sorted({"": old}), encode_sorted({"": new}))
    changes = []
    for difference in differences:
        name = ".".join(difference.path[1:])
        old_field = None if difference.old is MISSING else difference.old
        new_field = None if difference.new is MISSING else difference.new
        changes.append(FieldChange(name, old_field, new_field))
    return tuple(changes)


def _describe_path(difference: Difference) -> FieldChange:
    name = format_path(difference.path)
    if difference.old is MISSING:
        return FieldChange(name, None, difference.new, "added")
    if difference.new is MISSING:
        return FieldChange(name, difference.old, None, "removed")
    return FieldChange(name, difference.old, difference.new)
