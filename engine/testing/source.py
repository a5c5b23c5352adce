"""Writes steps as the Python that builds them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

import turncontext.fragments
from turncontext.context import TurnContext
from turncontext.testing import edits
from turncontext.testing.samples import START
from turncontext.testing.steps import ExpectSent, Step


def scenario_source(context: TurnContext, steps: Sequence[Step]) -> str:
    """Imports and one assignment to `scenario`, ready to paste."""
    start = [] if context == START else [context]
    names = sorted(set(_names_in([*start, *steps])))
    homes = _by_home(names)
    homes.setdefault("turncontext.testing", []).insert(0, "Scenario")
    imports = [f"from {home} import {', '.join(homes[home])}" for home in sorted(homes)]
    calls = [f"    .{step_source(step)}" for step in steps]
    opening = f"    Scenario({''.join(map(_value_source, start))})"
    return "\n".join([*imports, "", "scenario = (", opening, *calls, ")"])


def _by_home(names: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    homes: dict[str, list[str]] = {}
    for home, name in names:
        homes.setdefault(home, []).append(name)
    return homes


def step_source(step: Step) -> str:
    if isinstance(step, ExpectSent):
        if not step.sections:
            return "expect_quiet()"
        return f"expect_sent({', '.join(map(repr, step.sections))})"
    fields = _set_fields(step)
    settings = fields.pop("settings", {})
    return f"{step.name}({_arguments(step, {**fields, **settings})})"


def _arguments(owner: msgspec.Struct, fields: Mapping[str, object]) -> str:
    """The first field goes without its name, unless that leaves a bare flag."""
    first = owner.__struct_fields__[:1] if not isinstance(owner, TurnContext) else ()
    return ", ".join(
        _value_source(value)
        if name in first and not isinstance(value, bool)
        else f"{name}={_value_source(value)}"
        for name, value in fields.items()
    )


def _value_source(value: object) -> str:
    if isinstance(value, msgspec.Struct):
        return f"{type(value).__name__}({_arguments(value, _set_fields(value))})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_value_source(value[key])}" for key in value) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value_source, value))}]"
    return str(value.__name__) if callable(value) and hasattr(value, "__name__") else repr(value)


def _set_fields(struct: msgspec.Struct) -> dict[str, Any]:
    values = msgspec.structs.asdict(struct)
    defaults = dict(zip(reversed(values), reversed(struct.__struct_defaults__), strict=False))
    # A setting's first field says the most, even where it is the default.
    shown = () if isinstance(struct, Step | TurnContext) else struct.__struct_fields__[:1]
    return {
        name: value
        for name, value in values.items()
        if name in shown or name not in defaults or value != defaults[name]
    }


def _names_in(value: object) -> Iterator[tuple[str, str]]:
    """The module and name of each class or function of ours that the source mentions."""
    if isinstance(value, msgspec.Struct):
        if not isinstance(value, Step):
            yield from _public_name(type(value))
        value = _set_fields(value)
    if isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _names_in(inner)
    elif callable(value):
        yield from _public_name(value)


def _public_name(thing: object) -> Iterator[tuple[str, str]]:
    name = getattr(thing, "__name__", "")
    for home in (turncontext, turncontext.fragments, edits):
        if name in home.__all__ and getattr(home, name) is thing:
            yield home.__name__, name
            return
