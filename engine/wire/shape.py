"""How updates travel: in which format, in which role and at which place."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import Block, split_into_blocks
from turncontext.wire.format import Format, WireRole
from turncontext.wire.items import refusing_malformed
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES

Placement = Literal["before", "after", "inline"]
PLACEMENTS: tuple[Placement, ...] = ("before", "after", "inline")


class Shape(msgspec.Struct, frozen=True):
    format: Format = RESPONSES
    role: WireRole = "developer"
    placement: Placement = "before"

    def convert(self, item: Item) -> Item:
        """A message of fragments, which are written as Responses items, as it is kept."""
        if self.format is RESPONSES and self.role == "developer":
            return item
        message = RESPONSES.read(item)
        role = self.role if message.speaker == "developer" else "user"
        return self.format.build_text_message(role, message.texts)

    def read(self, raws: Iterable[Any]) -> list[Message]:
        """A bare list, in which nothing says who wrote a message."""
        with refusing_malformed():
            messages = list(map(self.format.read, raws))
        return mark_typed_blocks(messages) if self.placement == "inline" else messages

    def can_state(self, speaker: str, block: Block) -> bool:
        """Whether a section's block is sure to reach the model as a statement, in that role."""
        if speaker == "user":
            return self.role == "user" or block.role != "developer"
        if self.placement == "inline":
            return True
        # A store may keep a developer message as a system one, which is as strong.
        return self.role in (speaker, "developer") and block.role != "user"

    def is_ours(self, message: Message, text: str) -> bool:
        """Whether an inline request leaves the markers of this text as they are."""
        if message.speaker != "user":
            return True
        blocks = () if message.by_user else split_into_blocks(text)
        return bool(blocks) and all(self.can_state("user", b) for b in blocks if b.section)


def is_update(format: Format, message: Message) -> bool:
    """Whether it holds sections and nothing else."""
    return _holds_only_sections(message) and format.is_only_text(message)


def _holds_only_sections(message: Message) -> bool:
    for text in message.texts:
        blocks = split_into_blocks(text)
        if not blocks or not all(block.section for block in blocks):
            return False
    return bool(message.texts) and not message.by_user


def mark_typed_blocks(messages: list[Message]) -> list[Message]:
    """An update goes with some input. If all the input looks like one, the first is the user's."""
    for start, first in enumerate(messages):
        if first.speaker == "user" and (not start or messages[start - 1].speaker == "model"):
            end = start
            while end < len(messages) and _holds_only_sections(messages[end]):
                end += 1
            if start < end and (end == len(messages) or messages[end].speaker == "model"):
                messages[start] = replace(first, by_user=True)
    return messages
