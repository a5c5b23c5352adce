"""Lets a package name its exports without loading them, so that a command starts quickly."""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import Any


def lazy_exports(
    package: dict[str, Any], homes: Mapping[str, Collection[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of the package whose `globals()` are given.

    `homes` lists the names that each module holds. Modules are named from `turncontext` down.
    Assign the result under `if not TYPE_CHECKING`, or a type checker would accept any name.
    """
    home_of = {name: module for module, names in homes.items() for name in names}

    def load(name: str) -> object:
        if name not in home_of:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        package[name] = getattr(import_module(f"turncontext.{home_of[name]}"), name)
        return package[name]

    return load, lambda: sorted({*package, *home_of})
