"""The kinds of thing that a person sees of a conversation.

Each has a `kind` to switch on and a `text` to show. An `id` is the provider's, where it gave one.
From a session, each also has its `turn`, which is 0 before the first. Otherwise that is None.
"""

from typing import Any

import msgspec

from turncontext.fragments.base import Item
from turncontext.fragments.events import HookPrompt


class _Visible(msgspec.Struct, frozen=True, tag_field="kind", kw_only=True):
    turn: int | None = None

    @property
    def kind(self) -> str:
        """The name of this kind of item, such as "user_message"."""
        return str(self.__struct_config__.tag)


class UserMessage(_Visible, frozen=True, tag="user_message"):
    """What the user sent. `content` holds its parts, images and files included."""

    content: tuple[Item, ...]
    id: str | None = None

    @property
    def text(self) -> str:
        """The text parts, a line each."""
        texts = (part.get("text") for part in self.content)
        return "\n".join(text for text in texts if isinstance(text, str))


class AgentMessage(_Visible, frozen=True, tag="agent_message"):
    """What the model said, a refusal included. `phase` tells commentary from a final answer."""

    text: str
    id: str | None = None
    phase: str | None = None


class HookPrompts(_Visible, frozen=True, tag="hook_prompt"):
    """A message in the user's role that hooks wrote to make the model go on."""

    prompts: tuple[HookPrompt, ...]
    id: str | None = None

    @property
    def text(self) -> str:
        """The prompts, a line each."""
        return "\n".join(prompt.text for prompt in self.prompts)


class Reasoning(_Visible, frozen=True, tag="reasoning"):
    """The readable part of the model's reasoning: a `summary` of it, its `content`, or both."""

    summary: tuple[str, ...]
    content: tuple[str, ...]
    id: str | None = None

    @property
    def text(self) -> str:
        """The summary, or the content if there is none."""
        return "\n".join(self.summary or self.content)


class WebSearch(_Visible, frozen=True, tag="web_search"):
    """A search that the provider ran. `action` is the provider's own description of it."""

    action: Any
    id: str | None = None

    @property
    def text(self) -> str:
        """The query, or the address of the page that was opened."""
        action = self.action if isinstance(self.action, dict) else {}
        return str(action.get("query") or action.get("url") or "")


class ImageGeneration(_Visible, frozen=True, tag="image_generation"):
    """An image that the provider drew. `result` is its base64."""

    id: str
    result: str | None = None
    revised_prompt: str | None = None

    @property
    def text(self) -> str:
        """The prompt that it was drawn from."""
        return self.revised_prompt or ""


class Summary(_Visible, frozen=True, tag="summary"):
    """A compaction's summary, without the words that introduce it."""

    text: str


TurnItem = (
    UserMessage | AgentMessage | HookPrompts | Reasoning | WebSearch | ImageGeneration | Summary
)
