"""Views, which let the request's stages work on a framework's own messages.

A view is a dict that looks like a Chat Completions message, and has the framework's object under
"original". The stages move, merge and rewrite views. The adapter then turns each back into its
original, with the view's content. A view with no original is new, such as an update.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from turncontext.fragments.base import Item
from turncontext.wire.chat import ChatFormat
from turncontext.wire.message import Message, Speaker


class Original(msgspec.Struct, frozen=True):
    """The framework's object behind a view. It is no mapping, so defusing does not look inside.

    Attributes:
        value: The framework's message or part.
        content: The view's content when it was made. If that is still the same object, no stage
            has changed the view.
        is_summary: Whether the framework wrote it in place of earlier messages.
        takes_text: Whether text may be appended, if it is a tool's output.
    """

    value: Any
    content: Any
    is_summary: bool = False
    takes_text: bool = True


class ViewFormat(ChatFormat):
    """The format of views. It reads no replies: each adapter describes those itself."""

    # The framework's client writes the calls, their ids and the cache marks.
    arguments_are_text = False
    call_id_pattern = None
    cache_mark_field = None

    def read(self, raw: Any) -> Message:
        role = raw["role"]
        if role == "tool":
            # A result is paired with its call only if the adapter has given it the call's id.
            return super().read(raw) if "tool_call_id" in raw else Message(raw, "tool")
        texts = self.get_texts(raw["content"])
        original = raw.get("original")
        if original is None:
            return Message(raw, role, texts)
        # Updates are stored apart, so whatever the framework has in the user's role is not ours.
        return Message(raw, role, texts, compacts=original.is_summary, by_user=role == "user")

    def has_options(self, raw: Any) -> bool:
        return False

    def needs_joining(self, replies: Sequence[Message], *, is_inline: bool) -> bool:
        return False

    def append_to_result(self, message: Message, text: str) -> Item | None:
        original = message.raw.get("original")
        if original is not None and not original.takes_text:
            return None
        return super().append_to_result(message, text)


VIEW = ViewFormat()


def build_view(speaker: Speaker, original: Original, call_id: str | None = None) -> Message:
    """Return the view of a framework's object. `call_id` names the call that it answers."""
    view = {"role": speaker, "content": original.content, "original": original}
    if call_id:
        view["tool_call_id"] = call_id
    return VIEW.read(view)
