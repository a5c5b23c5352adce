"""Amends the JSON of a `State`, with lines such as `cart.A1.qty = 3` and `cart.B2 is removed`."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import Any

import msgspec

from turncontext.fragments.json_text import PATH, keys_in, laid_out, on_one_line, path_text
from turncontext.rules.amendments.differences import MISSING, Difference, differences
from turncontext.rules.amendments.unfit import Unfit

_REMOVED = " is removed"
_CHANGE = re.compile(rf"(?P<path>{PATH})(?: = (?P<value>.+)|{_REMOVED})")


def changes(old: str, new: str, start: int) -> list[str]:
    if _parts(old)[0] != _parts(new)[0]:
        raise Unfit
    return [
        path_text(path) + (_REMOVED if value is MISSING else f" = {on_one_line(value)}")
        for path, _, value in differences_in(old, new)
    ]


def differences_in(old: str, new: str) -> list[Difference]:
    """Where the data of two statements differs."""
    try:
        return differences(_parts(old)[1], _parts(new)[1])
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
