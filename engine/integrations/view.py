"""A framework's own messages as those of Chat Completions, so that the wire layer can work on them.

Each view leads back to its original. A view with none is an update.
"""

from typing import Any

import msgspec

from turncontext.fragments.base import Item
from turncontext.wire.chat import ChatFormat
from turncontext.wire.message import Message, Speaker


class Original(msgspec.Struct, frozen=True):
    """It is no mapping, so code that rewrites a message's strings does not look inside."""

    value: Any
    content: Any  # as the view had it at first
    is_summary: bool = False
    takes_text: bool = True  # of a tool's output


class ViewFormat(ChatFormat):
    def read(self, raw: Any) -> Message:
        role, original = raw["role"], raw.get("original")
        if role == "tool":
            return super().read(raw)
        texts = self.get_texts(raw["content"])
        if original is None:
            return Message(raw, role, texts)
        return Message(raw, role, texts, compacts=original.is_summary, by_user=role == "user")

    def append_to_result(self, message: Message, text: str) -> Item | None:  # type: ignore[override]
        return (
            super().append_to_result(message, text) if message.raw["original"].takes_text else None
        )


VIEW = ViewFormat()


def view_of(speaker: Speaker, original: Original) -> Message:
    return VIEW.read({"role": speaker, "content": original.content, "original": original})
