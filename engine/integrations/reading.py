"""Hands the engine what a history says, whichever provider or framework it comes from."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from turncontext.context import TurnContext, require_context
from turncontext.fragments.base import Item, Role
from turncontext.fragments.catalog import EVENTS, SECTIONS
from turncontext.fragments.recognition import is_contextual_user_fragment, section_of
from turncontext.statements import statements_of
from turncontext.told import Told, after_compaction, after_reading, messages_for, updates_needed

# The role in which developer sections travel.
WireRole = Literal["developer", "system", "user"]


# One text part of a history, or the point at which a provider compacted it. A plain tuple, since
# every message makes one before every request.
Said = tuple[Role | Literal["compaction"], str]
COMPACTED: Said = ("compaction", "")


def as_items(history: Iterable[Said], context: TurnContext, wire_role: WireRole) -> Iterator[Item]:
    """The parts that may be statements, as items in the role that the engine gives them."""
    require_context(context)
    for role, text in history:
        if role == "compaction":
            yield {"type": "compaction"}
        elif text.lstrip().startswith(("<", "#")):
            own_role = _role_behind(text, context) if role == wire_role == "user" else role
            yield {"role": own_role, "content": text}


def missing_from(
    items: Iterable[object], context: TurnContext, earlier: Mapping[str, Role] | None = None
) -> list[Item]:
    """`build_settings_update_items` for a history, without the cost of a baseline in between.

    `earlier` is what was in force before the history was trimmed or summarised. A summary may
    still speak of those sections, so each one that `items` have lost is restated or withdrawn.
    """
    told = after_reading(_in_doubt(earlier), items)
    return messages_for(updates_needed(told, statements_of(context)), context.wording)


def in_force(items: Iterable[object], earlier: Mapping[str, Role] | None = None) -> dict[str, Role]:
    """The role of each section that has been spoken of and not withdrawn."""
    told = after_compaction(after_reading(_in_doubt(earlier), items))
    return {section: last.role for section, last in told.items()}


def texts_in(item: Item) -> list[str]:
    """The parts of a message that the engine built."""
    return [part["text"] for part in item["content"]]


def content_of(item: Item, part_type: str) -> str | list[Any]:
    """Its content for an adapter to send. Clients go through a string far quicker than a list."""
    texts = texts_in(item)
    return texts[0] if len(texts) == 1 else [{"type": part_type, "text": text} for text in texts]


def is_injected(text: str, wire_role: WireRole) -> bool:
    """Whether user text is, by its markers, context that a UI should leave out."""
    if wire_role != "user":
        return is_contextual_user_fragment(text)
    found = section_of("developer", text)
    return (found is not None and found.whole) or is_contextual_user_fragment(text, EVENTS)


def _role_behind(text: str, context: TurnContext) -> Role:
    """With everything sent as user text, the marker tells which role a statement stands for."""
    found = section_of("developer", text)
    if found is None:
        return "user"
    if found.section in SECTIONS or found.section not in context.extra:
        return "developer"
    return context.extra[found.section].role  # extras have one marker for both roles


def _in_doubt(sections: Mapping[str, Role] | None) -> dict[str, Told]:
    return {section: Told("unknown", role) for section, role in (sections or {}).items()}
