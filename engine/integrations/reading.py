"""Hands the engine what a history says, whichever provider or framework it comes from."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from turncontext.context import TurnContext
from turncontext.fragments.base import Item, Role
from turncontext.reading import after_items, after_reading
from turncontext.settings_diff import Told, after_compaction, messages_for, updates_needed
from turncontext.statements import statements_of
from turncontext.wire.delivery import Delivery
from turncontext.wire.format import WireRole
from turncontext.wire.message import Message

# One text part of a history, or the point at which a provider compacted it. A plain tuple, since
# every message makes one before every request.
Said = tuple[Role | Literal["compaction"], str]
COMPACTED: Said = ("compaction", "")


def missing_from(
    history: Iterable[Said],
    context: TurnContext,
    wire_role: WireRole,
    earlier: Mapping[str, Role] | None = None,
) -> list[Item]:
    """`build_settings_update_items` for a history, without the cost of a baseline in between.

    `earlier` is what was in force before the history was trimmed or summarised. A summary may
    still speak of those sections, so each one that `history` has lost is restated or withdrawn.
    """
    messages = (
        Message(None, "model", compacts=True)
        if role == "compaction"
        else Message(None, wire_role if role == "developer" else "user", (text,))
        for role, text in history
    )
    told = after_reading(_in_doubt(earlier), messages, Delivery(role=wire_role))
    return messages_for(updates_needed(told, statements_of(context)), context.wording)


def in_force(items: Iterable[object], earlier: Mapping[str, Role] | None = None) -> dict[str, Role]:
    """The role of each section that has been spoken of and not withdrawn."""
    told = after_compaction(after_items(_in_doubt(earlier), items, None))
    return {section: last.role for section, last in told.items()}


def texts_in(item: Item) -> list[str]:
    """The parts of a message that the engine built."""
    return [part["text"] for part in item["content"]]


def content_of(item: Item, part_type: str) -> str | list[Any]:
    """Its content for an adapter to send. Clients go through a string far quicker than a list."""
    texts = texts_in(item)
    return texts[0] if len(texts) == 1 else [{"type": part_type, "text": text} for text in texts]


def _in_doubt(sections: Mapping[str, Role] | None) -> dict[str, Told]:
    return {section: Told("unknown", role) for section, role in (sections or {}).items()}
