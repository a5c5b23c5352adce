"""What foreign compactors do to a history, for `Scenario.rewrite`."""

from turncontext.fragments.base import Item, message
from turncontext.testing.assertions.mentions import MarkerReader

__all__ = ["add_compaction_item", "drop_statements", "drop_tool_calls", "keep_tail"]


def drop_statements(history: list[Item]) -> list[Item]:
    """Remove every instruction and every message that carries one of our markers."""
    marked = {mention.at for mention in MarkerReader().mentions(history) if mention.text}
    return [
        item
        for index, item in enumerate(history)
        if index not in marked and item.get("role") not in ("system", "developer")
    ]


def keep_tail(history: list[Item]) -> list[Item]:
    """A summary, then all that came after the model's last message but one."""
    replies = [index for index, item in enumerate(history) if item.get("role") == "assistant"]
    start = replies[-2] + 1 if len(replies) > 1 else 0
    return [message("user", ["What came before is summarised here."]), *history[start:]]


def add_compaction_item(history: list[Item]) -> list[Item]:
    """The provider compacted, and the client still holds the items that the model cannot see."""
    return [*history, {"type": "compaction", "encrypted_content": "opaque"}]


def drop_tool_calls(history: list[Item]) -> list[Item]:
    """Lose the calls and keep their outputs."""
    return [item for item in history if item.get("type") != "function_call"]
