"""Assembles the calls whose arguments Gemini streamed in pieces.

The first piece has the tool's name. The others have none, which Gemini refuses in a request. Each
piece may list `partial_args`: a JSON path with its value, or with the next part of a string.

    {"name": "note", "will_continue": True}
    {"partial_args": [{"json_path": "$.text", "string_value": "Buy "}], "will_continue": True}
    {"partial_args": [{"json_path": "$.text", "string_value": "flour"}]}

These become `{"name": "note", "args": {"text": "Buy flour"}}`.
"""

import copy
import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from turncontext.fragments.base import Item
from turncontext.wire.items import as_dict, get_fields, is_record

_PIECE_FIELDS = ("partial_args", "partialArgs", "will_continue", "willContinue")
# How the names of the fields that hold a value begin. A null has none of them.
_VALUE_FIELDS = ("string", "number", "bool")
# One step of a JSON path: `.name`, `['name']` or `[0]`.
_STEP = re.compile(r"""\.([^.\[]+)|\[['"](.*?)['"]\]|\[(\d{1,9})\]""")


def get_call(part: Item) -> Item | None:
    """Return the fields of the call in a part, or None if it is another kind of part."""
    call = part.get("function_call")
    if call is None:
        call = part.get("functionCall")
    return None if call is None else get_fields(call)


def is_streamed(call: Item) -> bool:
    """Return whether a call is one of several pieces."""
    return not call.get("name") or any(map(call.get, _PIECE_FIELDS))


def assemble_calls(parts: Iterable[Any]) -> list[Any]:
    """Return `parts` with each streamed call as one part. Pieces with no start are dropped."""
    assembled: list[Any] = []
    pieces: dict[int, list[Item]] = {}  # By where their call is in `assembled`.
    last_call_at = None
    for part in parts:
        call = get_call(get_fields(part)) if is_record(part) else None
        if call is None:
            assembled.append(part)
            continue
        if call.get("name"):
            last_call_at = len(assembled)
            assembled.append(part)
        if is_streamed(call) and last_call_at is not None:
            pieces.setdefault(last_call_at, []).append(call)
    for at, its_pieces in pieces.items():
        assembled[at] = _add_pieces(assembled[at], its_pieces)
    return assembled


def _add_pieces(part: Any, pieces: Iterable[Item]) -> Item:
    fields = as_dict(part)
    field = "function_call" if fields.get("function_call") else "functionCall"
    call = {key: value for key, value in as_dict(fields[field]).items() if key not in _PIECE_FIELDS}
    call["args"] = copy.deepcopy(call.get("args") or {})
    arguments: list[Item] = []
    for piece in pieces:
        arguments += map(get_fields, piece.get("partial_args") or piece.get("partialArgs") or ())
    for path, same_path in groupby(arguments, _get_path):
        steps = [int(at) if at else name or quoted for name, quoted, at in _STEP.findall(path)]
        _set_value(call["args"], steps, _join_values(same_path))
    return fields | {field: call}


def _get_path(argument: Item) -> str:
    return argument.get("json_path") or argument.get("jsonPath") or ""


def _join_values(arguments: Iterable[Item]) -> object:
    """Return the value that some pieces with one path give. Those of a string are joined."""
    values = [
        value
        for argument in arguments
        for name, value in argument.items()
        if name.startswith(_VALUE_FIELDS) and value is not None
    ]
    if not values:
        return None
    if all(isinstance(value, str) for value in values):
        return "".join(values)
    return values[-1]


def _set_value(old: Any, steps: list[Any], value: object) -> Any:
    """Return `old` with `value` at the path `steps`. A string is appended to one that is there."""
    if not steps:
        return old + value if isinstance(old, str) and isinstance(value, str) else value
    step, *rest = steps
    if isinstance(step, str):
        table = old if isinstance(old, dict) else {}
        table[step] = _set_value(table.get(step), rest, value)
        return table
    members = old if isinstance(old, list) else []
    if step < len(members):
        members[step] = _set_value(members[step], rest, value)
    else:
        members.append(_set_value(None, rest, value))
    return members
