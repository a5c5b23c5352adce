"""The shape in which updates travel, and how to tell an update from other messages."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import Block, split_into_blocks
from turncontext.fragments.events import DeveloperEvent
from turncontext.wire.format import Format, WireRole
from turncontext.wire.items import refusing_malformed
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES

Placement = Literal["before", "after", "inline"]
PLACEMENTS: tuple[Placement, ...] = ("before", "after", "inline")
ToolMode = Literal["rewrite", "append"]


class Shape(msgspec.Struct, frozen=True):
    """How updates travel.

    Attributes:
        format: The provider's message format.
        role: The role of the messages that hold developer sections.
        placement: Where a request has a turn's updates: "before" the user's message, "after" it,
            or "inline", inside the user's text or the last tool result.
        tools: Whether the tools of `Tools` sections go in the tool list, or in the messages.
    """

    format: Format = RESPONSES
    role: WireRole = "developer"
    placement: Placement = "before"
    tools: ToolMode = "rewrite"

    def convert(self, item: Item) -> Item:
        """Return a message of fragments, which come as Responses items, as a history keeps it."""
        keeps_its_role = self.role != "user" and self.placement != "inline"
        if self.format is RESPONSES and self.role == "developer" and keeps_its_role:
            return item
        message = RESPONSES.read(item)
        if message.speaker == "user":
            return self.format.build_text_message("user", message.texts)
        if keeps_its_role:
            return self.format.build_text_message(self.role, message.texts)
        return self.format.build_text_message(self.role, map(_mark_as_developers, message.texts))

    def read(self, raws: Iterable[Any]) -> list[Message]:
        """Read a caller's list, in which nothing says whether we or the user wrote a message.

        Raises:
            InvalidValue: A field of a message has the wrong type.
        """
        with refusing_malformed():
            messages = list(map(self.format.read, raws))
        if self.placement == "inline":
            return mark_typed_blocks(messages)
        return messages

    def can_state(self, speaker: str, block: Block) -> bool:
        """Return whether the model is sure to get, and heed, a block in that speaker's message."""
        if speaker == "user":
            # User text cannot state a developer's section (P6), unless all sections travel so.
            return self.role == "user" or block.role != "developer"
        if self.placement == "inline":
            return True
        # The server may drop any role but the one chosen. One exception: a store may keep a
        # developer message as a system message, which is as strong.
        arrives = self.role in (speaker, "developer")
        return arrives and block.role != "user"

    def is_ours(self, message: Message, text: str) -> bool:
        """Return whether an inline request trusts a text of `message`, and keeps its markers."""
        if message.speaker != "user":
            return True
        if message.by_user:
            return False
        blocks = split_into_blocks(text)
        sections = (block for block in blocks if block.section)
        return bool(blocks) and all(self.can_state("user", block) for block in sections)


def is_update(format: Format, message: Message) -> bool:
    """Return whether a message holds sections and nothing else."""
    return _has_only_sections_as_text(message) and format.is_only_text(message)


def mark_typed_blocks(messages: list[Message]) -> list[Message]:
    """Set `by_user` on each message that looks like an update, but that the user must have typed.

    An update of ours always comes with some input. A run that seems to hold only updates must
    therefore open with the user's own message. The list is changed in place, and returned.
    """
    for start, first in enumerate(messages):
        if first.speaker != "user":
            continue
        if start > 0 and messages[start - 1].speaker != "model":
            continue
        end = start
        while end < len(messages) and _has_only_sections_as_text(messages[end]):
            end += 1
        if end == len(messages) or messages[end].speaker == "model":
            messages[start] = replace(first, by_user=True)
    return messages


def _mark_as_developers(text: str) -> str:
    return text if split_into_blocks(text) else DeveloperEvent.enclose(text)


def _has_only_sections_as_text(message: Message) -> bool:
    if message.by_user or not message.texts:
        return False
    for text in message.texts:
        blocks = split_into_blocks(text)
        if not blocks or not all(block.section for block in blocks):
            return False
    return True
