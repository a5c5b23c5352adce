"""Keeps updates in their places among Responses items that a framework rebuilds without them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from turncontext.wire.items import as_dict


@dataclass(frozen=True)
class Insertions:
    """The framework's items at some request, and each update with how many of them precede it."""

    items: Sequence[Any] = ()
    updates: tuple[tuple[int, Any], ...] = ()

    def fit(self, items: Sequence[Any]) -> bool:
        """Whether `items` are the same conversation, perhaps further on."""
        return len(items) >= len(self.items) and all(map(_same, self.items, items))

    def put_into(self, items: Sequence[Any]) -> list[Any]:
        merged = list(items)
        for position, update in reversed(self.updates):
            merged.insert(position, update)
        return merged

    def request(self) -> list[Any]:
        return self.put_into(self.items)

    def extended(self, items: Sequence[Any], updates: Sequence[Any]) -> "Insertions":
        return Insertions(items, (*self.updates, *((len(items), update) for update in updates)))

    @classmethod
    def recovered(
        cls, items: Sequence[Any], stored: Sequence[Any], is_update: Callable[[Any], bool]
    ) -> "Insertions":
        """The updates that `stored` has and `items` lack, as far back as the two agree."""
        position, updates, aligned = len(items), [], False
        for item in reversed(stored):
            if position and _same(item, items[position - 1]):
                position, aligned = position - 1, True
            elif is_update(item):
                updates.append((position, item))
            elif not aligned and (end := position_after(item, items)):
                # `items` go on past the stored ones.
                updates = [(end, update) for _, update in updates]
                position, aligned = end - 1, True
            else:
                break
        return cls(items, tuple(reversed(updates)) if aligned else ())


def position_after(item: Any, items: Sequence[Any]) -> int:
    """The position after the last occurrence of `item`, or 0."""
    return next((end for end in range(len(items), 0, -1) if _same(item, items[end - 1])), 0)


def _same(one: Any, other: Any) -> bool:
    """Storage adds and drops minor fields."""
    return one == other or _identity(one) == _identity(other)


def _identity(item: Any) -> tuple[Any, ...]:
    item = as_dict(item)
    return item.get("type", "message"), item.get("role"), item.get("call_id"), item.get("content")
