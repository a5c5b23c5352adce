"""Finds the paths at which two values differ. Amendments, `diff` and the reports all ask here."""

from typing import Any, NamedTuple

import msgspec

from turncontext.fragments.json_text import encode_sorted, entries_of

MISSING: Any = msgspec.UNSET


class Difference(NamedTuple):
    """`old` or `new` is `MISSING` where a key comes or goes. A list is one value."""

    path: tuple[str, ...]
    old: Any
    new: Any


def differences(old: str | bytes, new: str | bytes) -> list[Difference]:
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
