"""The difference between a baseline and a context, for people to read."""

from typing import Any

import msgspec
from pyrsistent import thaw

from turncontext.baseline import TurnContextItem, last_value, require_baseline
from turncontext.context import TurnContext
from turncontext.statements import statements_of
from turncontext.told import ChangeKind, updates_needed


class FieldChange(msgspec.Struct, frozen=True):
    """`name` is dotted where a field holds a table. A list is given whole."""

    name: str
    old: Any
    new: Any


class Change(msgspec.Struct, frozen=True):
    """A section that would be sent. `fields` is empty unless both values are known."""

    section: str
    kind: ChangeKind
    fields: tuple[FieldChange, ...] = ()


def diff(baseline: TurnContextItem | None, context: TurnContext) -> list[Change]:
    """One change for each part that `build_settings_update_items` would send, in its order."""
    baseline = require_baseline(baseline)
    changes = []
    for section, _, kind, statement in updates_needed(baseline.sections, statements_of(context)):
        old = last_value(baseline, section)
        if statement is None or old is None or statement.value is None:
            changes.append(Change(section, kind))
        else:
            changes.append(Change(section, "changed", changed_fields(old, statement.value)))
    return changes


def changed_fields(old: Any, new: Any) -> tuple[FieldChange, ...]:
    """The fields that differ between two values of one section."""
    from deepdiff import DeepDiff  # slow to import, and not needed to build a request

    old, new = thaw(old), thaw(new)
    tree = DeepDiff(
        old,
        new,
        view="tree",
        zip_ordered_iterables=True,
        threshold_to_diff_deeper=0,
        ignore_private_variables=False,
        custom_operators=[_WholeStrings()],
    )
    paths = {_field_path(level) for levels in tree.values() for level in levels}
    return tuple(FieldChange(".".join(p), _at(old, p), _at(new, p)) for p in sorted(paths))


class _WholeStrings:
    """Spares DeepDiff a line-by-line diff of long prose, which can take quadratic time."""

    def match(self, level: Any) -> bool:
        return isinstance(level.t1, str) and isinstance(level.t2, str)

    def give_up_diffing(self, level: Any, diff_instance: Any) -> bool:
        if level.t1 != level.t2:
            diff_instance.custom_report_result("values_changed", level)
        return True

    def normalize_value_for_hashing(self, parent: Any, obj: Any) -> Any:
        return obj


def _field_path(level: Any) -> tuple[str, ...]:
    """The keys that lead to a difference, up to the first list."""
    keys = []
    for key in level.path(output_format="list"):
        if not isinstance(key, str):
            break
        keys.append(key)
    return tuple(keys)


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key)
    return value
