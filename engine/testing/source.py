"""Writes settings and other values as Python source, so that a scenario can be pasted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

import turncontext.fragments
from turncontext.context import TurnContext
from turncontext.testing import edits

# The modules from which pasted source imports, in order of preference.
_PUBLIC_MODULES = (turncontext, turncontext.fragments, edits)


def write_value(value: object) -> str:
    """Return an expression that builds `value`. A function is written as its name."""
    if isinstance(value, msgspec.Struct):
        arguments = write_arguments(_select_fields(value), positional=_get_leading_field(value))
        return f"{type(value).__name__}({arguments})"
    if isinstance(value, Mapping):
        entries = [f"{key!r}: {write_value(inner)}" for key, inner in value.items()]
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(write_value, value)) + "]"
    if callable(value) and hasattr(value, "__name__"):
        return str(value.__name__)
    return repr(value)


def write_arguments(arguments: Mapping[str, object], positional: str | None) -> str:
    """Return the arguments of a call. The `positional` one has no name, unless it is a flag."""
    written = []
    for name, value in arguments.items():
        if name == positional and not isinstance(value, bool):
            written.append(write_value(value))
        else:
            written.append(f"{name}={write_value(value)}")
    return ", ".join(written)


def write_imports(values: object) -> list[str]:
    """Return the import lines for `Scenario` and for our names in the source of `values`."""
    names_by_module = defaultdict(list, {"turncontext.testing": ["Scenario"]})
    for module, name in sorted(set(_find_public_names(values))):
        names_by_module[module].append(name)
    return [
        f"from {module} import {', '.join(names)}"
        for module, names in sorted(names_by_module.items())
    ]


def select_changed_fields(struct: msgspec.Struct) -> dict[str, Any]:
    """Return the fields of a struct that have no default or differ from it."""
    values = msgspec.structs.asdict(struct)
    # The defaults belong to the last fields.
    defaults = dict(zip(reversed(values), reversed(struct.__struct_defaults__), strict=False))
    return {
        name: value
        for name, value in values.items()
        if name not in defaults or value != defaults[name]
    }


def _get_leading_field(struct: msgspec.Struct) -> str | None:
    """Return the first field of a setting, which says the most. A `TurnContext` has none such."""
    if isinstance(struct, TurnContext):
        return None
    return next(iter(struct.__struct_fields__), None)


def _select_fields(struct: msgspec.Struct) -> dict[str, Any]:
    """Return the fields to write: the leading one, even at its default, and the changed ones."""
    changed = select_changed_fields(struct)
    leading = _get_leading_field(struct)
    if leading is None:
        return changed
    return {leading: getattr(struct, leading), **changed}


def _find_public_names(value: object) -> Iterator[tuple[str, str]]:
    """Yield the module and name of each class or function of ours that `write_value` mentions."""
    if isinstance(value, msgspec.Struct):
        yield from _find_public_names(type(value))
        yield from _find_public_names(_select_fields(value))
    elif isinstance(value, Mapping):
        yield from _find_public_names(list(value.values()))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _find_public_names(inner)
    elif callable(value):
        name = getattr(value, "__name__", "")
        for module in _PUBLIC_MODULES:
            if name in module.__all__ and getattr(module, name) is value:
                yield module.__name__, name
                return
