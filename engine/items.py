"""Accepts conversation items in the shapes that callers have them."""

from collections.abc import Iterable, Mapping
from typing import Any

from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid

COMPACTION_TYPES = ("compaction", "compaction_summary", "context_compaction")


def as_dict(item: object) -> Item:
    """A dict as it is, or the dict that the `openai` client would send for its own object."""
    if isinstance(item, dict):
        return item
    if isinstance(item, Mapping):
        return dict(item)
    dump = getattr(item, "model_dump", None)
    if dump is None:
        raise invalid("item", item, "a dict, or an item object of the openai client")
    unsent = getattr(item, "__api_exclude__", None)
    return dict(dump(mode="json", by_alias=True, exclude_unset=True, exclude=unsent))


def require_items(items: Any) -> Iterable[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise invalid("items", items, "a list of items")
    return items


def is_message(item: Item) -> bool:
    return "role" in item and item.get("type") in ("message", None)


def parts_of(item: Item) -> list[Item]:
    """A message's parts. String content counts as one text part."""
    content = item.get("content")
    if isinstance(content, str):
        kind = "output_text" if item.get("role") == "assistant" else "input_text"
        return [{"type": kind, "text": content}]
    if not isinstance(content, list | tuple):
        return []
    return [as_dict(part) for part in content if _is_part(part)]


def has_tool_blocks(item: Item) -> bool:
    """Whether it holds a tool call or result in Anthropic's shape."""
    return any(part.get("type") in ("tool_use", "tool_result") for part in parts_of(item))


def texts_of(parts: Iterable[Item]) -> tuple[str, ...]:
    return tuple(text for part in parts if isinstance(text := part.get("text"), str))


def _is_part(part: object) -> bool:
    return isinstance(part, Mapping) or hasattr(part, "model_dump")
