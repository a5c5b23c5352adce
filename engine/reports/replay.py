"""What `replay` returns."""

from typing import TYPE_CHECKING

import msgspec

from turncontext.fragments.base import Item

if TYPE_CHECKING:
    from turncontext.visibility import TurnItem


class Replay(msgspec.Struct):
    history: list[Item]
    damaged_lines: int = 0  # among those that had to be read
    # A turncontext log records who wrote each item. Elsewhere only markers can tell.
    _visible: "list[TurnItem] | None" = None
    dialect: str | None = None  # as the header of a log names it

    def visible(self) -> "list[TurnItem]":
        """The history as a person saw it."""
        from turncontext.visibility import parse_turn_item

        if self._visible is not None:
            return self._visible
        return list(filter(None, map(parse_turn_item, self.history)))
