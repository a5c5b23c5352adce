"""The difference between a baseline and a context, for people to read."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec
from pyrsistent import thaw

from turncontext.baseline import TurnContextItem, get_beliefs, get_last_value, require_baseline
from turncontext.context import TurnContext, render_context
from turncontext.fragments.errors import Unfit
from turncontext.fragments.extras import State, index_keyed_lists
from turncontext.fragments.json_text import encode_sorted, format_path
from turncontext.rules.amendments.data import (
    MISSING,
    Difference,
    compare_statements,
    find_differences,
)
from turncontext.rules.statements import Statement, is_value_of
from turncontext.rules.updates import ChangeKind, find_updates


class FieldChange(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """`name` is a path, such as `cart.A1.qty`. A list that has no key is given whole.

    In a `State`, `kind` tells a key that came or went from one that was or became None.
    """

    name: str
    old: Any
    new: Any
    kind: Literal["changed", "added", "removed"] = "changed"


class Change(msgspec.Struct, frozen=True):
    """A section that would be sent. `fields` is empty unless what was told has known values."""

    section: str
    kind: ChangeKind
    fields: tuple[FieldChange, ...] = ()


def diff(baseline: TurnContextItem | None, context: TurnContext) -> list[Change]:
    """One change for each part that `build_settings_update_items` would send, in its order."""
    baseline = require_baseline(baseline)
    told, changes = get_beliefs(baseline), []
    for section, _, kind, new, _ in find_updates(told, render_context(context)):
        old = get_last_value(baseline, section)
        if new is not None and new.value is not None and old is not None:
            changes.append(Change(section, "changed", find_changed_fields(old, new.value)))
        elif new is not None and kind == "changed":
            changes.append(Change(section, kind, find_changes_in_text(told[section].text, new)))
        else:
            changes.append(Change(section, kind))
    return changes


def find_changes_in_text(told: str | None, wanted: Statement) -> tuple[FieldChange, ...]:
    """The paths at which a `State` differs from what was told, whose text holds its data."""
    if told is not None and wanted.form == "data":
        with suppress(Unfit):
            return tuple(map(_field_change, compare_statements(told, wanted.text)))
    return ()


def find_changed_fields(old: Any, new: Any) -> tuple[FieldChange, ...]:
    """The fields that differ between two values of one section, or the paths into a `State`."""
    old, new = thaw(old), thaw(new)
    if not (is_value_of(State, old) and is_value_of(State, new)):
        return tuple(_changed_by_name(old, new))
    data = [encode_sorted(index_keyed_lists(state["value"], state["keys"])) for state in (old, new)]
    options = (key for key in State.__struct_fields__ if key != "value" and old[key] != new[key])
    return (
        *map(_field_change, find_differences(*data)),
        *(FieldChange(f"({key})", old[key], new[key]) for key in options),
    )


def _changed_by_name(old: Any, new: Any) -> Iterator[FieldChange]:
    """A value need not be a table, so each is put in one."""
    for path, *sides in find_differences(encode_sorted({"": old}), encode_sorted({"": new})):
        before, after = (None if side is MISSING else side for side in sides)
        yield FieldChange(".".join(path[1:]), before, after)


def _field_change(difference: Difference) -> FieldChange:
    path, old, new = difference
    if old is MISSING:
        return FieldChange(format_path(path), None, new, "added")
    if new is MISSING:
        return FieldChange(format_path(path), old, None, "removed")
    return FieldChange(format_path(path), old, new)
