"""Finds the paths at which two JSON tables differ, and amends the JSON of a `State` by them.

Each line of such an amendment sets a path or removes it:

    cart.A1.qty = 3
    cart.B2 is removed

A path goes through tables only, so a list is one value. Two values differ if their JSON does, so
1, 1.0 and true all differ. `diff` and the reports find their paths here too.
"""

import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from turncontext.fragments.errors import Unfit
from turncontext.fragments.json_text import (
    PATH_PATTERN,
    encode_sorted,
    format_on_one_line,
    format_path,
    format_table,
    parse_path,
    split_table,
)

MISSING: Any = msgspec.UNSET

_IS_REMOVED = " is removed"
_CHANGE = re.compile(rf"(?P<path>{PATH_PATTERN})(?: = (?P<value>.+)|{_IS_REMOVED})")

# DeepDiff spends as long on an equal entry as on a changed one. A table whose JSON is longer than
# this loses its equal entries before DeepDiff sees it.
_MOST_BYTES_TO_COMPARE_WHOLE = 100


class Difference(NamedTuple):
    """A place at which two tables differ. `old` or `new` is `MISSING` if only one has the key."""

    path: tuple[str, ...]
    old: Any
    new: Any


class _Layout(NamedTuple):
    """The three pieces of a state's statement."""

    before_json: str  # the start marker, the description and the lines about keys
    json: str
    tail: str


def write_changes(old: str, new: str, body_at: int) -> list[str]:
    """Return a line for each path that differs. The text before the JSON must be the same."""
    if _split_statement(old).before_json != _split_statement(new).before_json:
        raise Unfit
    lines = []
    for difference in compare_statements(old, new):
        path = format_path(difference.path)
        if difference.new is MISSING:
            lines.append(path + _IS_REMOVED)
        else:
            lines.append(f"{path} = {format_on_one_line(difference.new)}")
    return lines


def apply_changes(text: str, amendments: Iterable[list[str]]) -> str:
    """Return a state's statement with the lines of each amendment applied to its JSON."""
    layout = _split_statement(text)
    try:
        root = msgspec.json.decode(layout.json)
        for line in chain.from_iterable(amendments):
            _apply_line(root, line)
        return layout.before_json + format_table(root) + layout.tail
    except (ValueError, RecursionError):  # the statement or a value only looks like JSON
        raise Unfit from None


def compare_statements(old: str, new: str) -> list[Difference]:
    """Return the differences in the data of two statements, or raise `Unfit` if one has no data."""
    try:
        return find_differences(_split_statement(old).json, _split_statement(new).json)
    except (ValueError, RecursionError):  # `old` only looks like JSON
        raise Unfit from None


def find_differences(old: str | bytes, new: str | bytes) -> list[Difference]:
    """Return the differences between two tables, which are given as JSON, sorted by path."""
    # deepdiff is slow to import, and is not needed until something has changed.
    from deepdiff import DeepDiff
    from deepdiff.helper import notpresent

    tree = DeepDiff(
        *_decode_unequal_entries(old, new),
        view="tree",
        custom_operators=[_CompareAsJson()],
        threshold_to_diff_deeper=0,  # go into a table even if few of its keys stayed
        ignore_private_variables=False,  # keys that start with "__" are data too
    )
    differences = []
    for level in chain.from_iterable(tree.values()):
        old_value = MISSING if level.t1 is notpresent else level.t1
        new_value = MISSING if level.t2 is notpresent else level.t2
        path = tuple(level.path(output_format="list"))
        differences.append(Difference(path, old_value, new_value))
    return sorted(differences, key=lambda difference: difference.path)


class _CompareAsJson:
    """A DeepDiff operator that lets it go into tables, and compares anything else by its JSON.

    Left to itself, DeepDiff would align lists and lines of text, which can take quadratic time.
    """

    def match(self, level: Any) -> bool:
        return not (isinstance(level.t1, dict) and isinstance(level.t2, dict))

    def give_up_diffing(self, level: Any, diff_instance: Any) -> bool:
        if encode_sorted(level.t1) != encode_sorted(level.t2):
            diff_instance.custom_report_result("values_changed", level)
        return True


def _decode_unequal_entries(old: Any, new: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Decode two JSON tables without the entries that are the same text in both."""
    old_entries = split_table(old)
    new_entries = split_table(new)
    old_table = {}
    new_table = {}
    for key, old_json in old_entries.items():
        new_json = new_entries.get(key)
        if new_json == old_json:
            continue
        if new_json is None:
            old_table[key] = msgspec.json.decode(old_json)
        elif _is_long_table(old_json) and _is_long_table(new_json):
            old_table[key], new_table[key] = _decode_unequal_entries(old_json, new_json)
        else:
            old_table[key] = msgspec.json.decode(old_json)
            new_table[key] = msgspec.json.decode(new_json)
    for key in new_entries.keys() - old_entries.keys():
        new_table[key] = msgspec.json.decode(new_entries[key])
    return old_table, new_table


def _is_long_table(json: msgspec.Raw) -> bool:
    return len(json) > _MOST_BYTES_TO_COMPARE_WHOLE and bytes(json).startswith(b"{")


def _apply_line(root: dict[str, Any], line: str) -> None:
    """Change `root` in place. Each table on the path must exist, and so must a removed key."""
    change = _CHANGE.fullmatch(line)
    if change is None:
        raise Unfit
    *parent_keys, key = parse_path(change["path"])
    table: Any = root
    for parent_key in parent_keys:
        table = table.get(parent_key)
        if not isinstance(table, dict):
            raise Unfit
    if change["value"] is not None:
        table[key] = msgspec.json.decode(change["value"])
    elif key in table:
        del table[key]
    else:
        raise Unfit


def _split_statement(text: str) -> _Layout:
    """Cut out the JSON, which runs from the last line that is a bare `{` to the end marker."""
    line_break_at = text.rfind("\n{\n")
    if line_break_at < 0:
        raise Unfit
    json_at = line_break_at + 1
    tail_at = text.rfind("\n")
    return _Layout(text[:json_at], text[json_at:tail_at], text[tail_at:])
