"""What `replay` returns."""

from typing import TYPE_CHECKING

import msgspec

from turncontext.fragments.base import Item

if TYPE_CHECKING:
    from turncontext.visibility import TurnItem


class Replay(msgspec.Struct):
    """The history that a resume starts from, or one request.

    Attributes:
        history: The messages, oldest first.
        damaged_lines: How many of the lines that had to be read were damaged, and left out.
        dialect: The dialect that a session log's header names. None means Responses items.
    """

    history: list[Item]
    damaged_lines: int = 0
    # A session log records who wrote each item, so its reader supplies what a person saw.
    _visible: "list[TurnItem] | None" = None
    dialect: str | None = None

    def visible(self) -> "list[TurnItem]":
        """Return the history as a person saw it, without settings, tool calls or outputs."""
        if self._visible is not None:
            return self._visible
        # Imported here, so that a replay which does not need it starts quickly.
        from turncontext.visibility import parse_turn_item

        parsed = map(parse_turn_item, self.history)
        return [item for item in parsed if item is not None]
