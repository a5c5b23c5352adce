"""`FieldChange`. It stands alone so that `replay` can start without loading the engine."""

from typing import Any

import msgspec


class FieldChange(msgspec.Struct, frozen=True):
    """`name` is dotted where a field holds a table. A list is given whole."""

    name: str
    old: Any
    new: Any
