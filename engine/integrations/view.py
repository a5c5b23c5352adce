"""Views, which let the request's stages work on a framework's own messages.

A view is a dict that looks like a Chat Completions message, and has the framework's object under
"original". The stages move, merge and rewrite views. The adapter then turns each back into its
original, with the view's content. A view with no original is new, such as an update.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from turncontext.fragments.base import Item
from turncontext.fragments.settings import is_blank
from turncontext.templates.mends import START_LEFT_OUT
from turncontext.wire.chat import ChatFormat
from turncontext.wire.format import Format, log_mend
from turncontext.wire.message import Exchange, Message, Speaker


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
    """The format of views. It reads no replies: each adapter describes those itself.

    Args:
        refuses_blank_text: Whether the model may be one that does, such as Anthropic's.
        needs_opening_turn: Whether it may be Gemini, which takes a call only after a user turn.
    """

    # The framework's client writes the arguments and the cache marks.
    arguments_are_text = False
    cache_mark_field = None
    # Some clients find a result by its id alone, and would send the wrong one or none.
    call_ids_are_unique = True

    def __init__(
        self, *, refuses_blank_text: bool = False, needs_opening_turn: bool = False
    ) -> None:
        self.refuses_blank_text = refuses_blank_text
        self.needs_opening_turn = needs_opening_turn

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
        by_user = role == "user"
        is_odd = self.refuses_blank_text and by_user and (not texts or any(map(is_blank, texts)))
        return Message(
            raw, role, texts, compacts=original.is_summary, by_user=by_user, is_odd=is_odd
        )

    def clean(self, message: Message) -> Any:
        """Drop the blank text of a user's view. A tool's output is the client's to write."""
        if message.speaker != "user":
            return message.raw
        content = message.raw["content"]
        kept = self.drop_blank_text(content)
        if not kept:
            return None
        return message.raw if kept is content else message.raw | {"content": kept}

    def drop_blank_text(self, content: Any) -> Any:
        """Return a string or a list of parts without its blank text, or itself if it has none."""
        if not any(map(is_blank, self.get_texts(content))):
            return content
        log_mend("dropped blank text")
        if isinstance(content, str):
            return ""
        return [part for part in content if not any(map(is_blank, self.get_texts([part])))]

    def mend_exchanges(self, exchanges: list[Exchange]) -> list[Exchange]:
        opening_replies = exchanges[0].replies
        if not (self.needs_opening_turn and opening_replies and opening_replies[0].calls):
            return exchanges
        log_mend("put a user turn before a call that opens the history")
        return [Exchange([], [], [self.read(self.build_input([START_LEFT_OUT]))]), *exchanges]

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


def build_view(
    format: Format, speaker: Speaker, original: Original, call_id: str | None = None
) -> Message:
    """Return the view of a framework's object. `call_id` names the call that it answers."""
    content = original.content
    view = {"role": speaker, "content": content, "original": original}
    if speaker == "user" and type(content) is str and content.strip():  # The commonest case.
        return Message(view, "user", (content,), compacts=original.is_summary, by_user=True)
    if call_id is not None:
        view["tool_call_id"] = call_id
    return format.read(view)
