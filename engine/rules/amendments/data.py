"""Amends the JSON of a `State`, with lines such as `cart.A1.qty = 3` and `cart.B2 is removed`."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from turncontext.fragments.errors import Unfit
from turncontext.fragments.json_text import (
    PATH,
    encode_sorted,
    entries_of,
    format_path,
    keys_in,
    laid_out,
    on_one_line,
)

_REMOVED = " is removed"
_CHANGE = re.compile(rf"(?P<path>{PATH})(?: = (?P<value>.+)|{_REMOVED})")


def changes(old: str, new: str, start: int) -> list[str]:
    if _parts(old)[0] != _parts(new)[0]:
        raise Unfit
    return [
        format_path(path) + (_REMOVED if value is MISSING else f" = {on_one_line(value)}")
        for path, _, value in compare_statements(old, new)
    ]


def compare_statements(old: str, new: str) -> "list[Difference]":
    """Where the data of two statements differs."""
    try:
        return find_differences(_parts(old)[1], _parts(new)[1])
    except (ValueError, RecursionError):  # `old` only looks like JSON
        raise Unfit from None


def apply(text: str, amendments: Iterable[list[str]]) -> str:
    prose, json, tail = _parts(text)
    try:
        root = msgspec.json.decode(json)
        for line in chain.from_iterable(amendments):
            _apply_line(root, line)
        return prose + laid_out(root) + tail
    except (ValueError, RecursionError):
        raise Unfit from None


def _apply_line(table: Any, line: str) -> None:
    change = _CHANGE.fullmatch(line)
    if change is None:
        raise Unfit
    *parents, key = keys_in(change["path"])
    for parent in parents:
        table = table.get(parent)
        if not isinstance(table, dict):
            raise Unfit
    if change["value"]:
        table[key] = msgspec.json.decode(change["value"])
    elif table.pop(key, MISSING) is MISSING:
        raise Unfit


def _parts(text: str) -> tuple[str, str, str]:
    """What precedes the JSON, the JSON, and the end marker."""
    start, end = text.rfind("\n{\n") + 1, text.rfind("\n")
    if not start:
        raise Unfit
    return text[:start], text[start:end], text[end:]


MISSING: Any = msgspec.UNSET


class Difference(NamedTuple):
    """`old` or `new` is `MISSING` where a key comes or goes. A list is one value."""

    path: tuple[str, ...]
    old: Any
    new: Any


def find_differences(old: str | bytes, new: str | bytes) -> list[Difference]:
    """Compare two tables, given as JSON. So 1, 1.0 and true all differ."""
    from deepdiff import DeepDiff  # slow to import, and not needed until something has changed

    tree = DeepDiff(
        *_unequal_entries(old, new),
        view="tree",
        threshold_to_diff_deeper=0,
        ignore_private_variables=False,
    )
    found = (
        Difference(tuple(level.path(output_format="list")), _value(level.t1), _value(level.t2))
        for levels in tree.values()
        for level in levels
    )
    return sorted(found, key=lambda difference: difference.path)


def _unequal_entries(old: Any, new: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The two tables without the entries that are spelled alike, where DeepDiff's time would go.

    What is left stays JSON text, which also spares it a quadratic comparison of lists or of prose.
    """
    before, after = entries_of(old), entries_of(new)
    left: dict[str, Any] = {key: part for key, part in before.items() if after.get(key) != part}
    right: dict[str, Any] = {key: part for key, part in after.items() if before.get(key) != part}
    for key in left.keys() | right.keys():
        sides = [side for side in (left, right) if key in side]
        if [bytes(side[key])[:1] for side in sides] == [b"{", b"{"]:
            left[key], right[key] = _unequal_entries(left[key], right[key])
        else:
            for side in sides:
                side[key] = encode_sorted(msgspec.json.decode(side[key])).decode()
    return left, right


def _value(side: object) -> Any:
    return msgspec.json.decode(side) if isinstance(side, str) else MISSING
