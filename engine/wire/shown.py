"""The kinds of thing that a person sees of a conversation."""

from typing import Any

import msgspec

from turncontext.fragments.base import Item
from turncontext.fragments.events import HookPrompt


class _Visible(msgspec.Struct, frozen=True, tag_field="kind"):
    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class UserMessage(_Visible, frozen=True, tag="user_message"):
    content: tuple[Item, ...]
    id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(text for part in self.content if isinstance(text := part.get("text"), str))


class AgentMessage(_Visible, frozen=True, tag="agent_message"):
    text: str
    id: str | None = None
    phase: str | None = None


class HookPrompts(_Visible, frozen=True, tag="hook_prompt"):
    prompts: tuple[HookPrompt, ...]
    id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(prompt.text for prompt in self.prompts)


class Reasoning(_Visible, frozen=True, tag="reasoning"):
    summary: tuple[str, ...]
    content: tuple[str, ...]
    id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(self.summary or self.content)


class WebSearch(_Visible, frozen=True, tag="web_search"):
    action: Any
    id: str | None = None

    @property
    def text(self) -> str:
        action = self.action if isinstance(self.action, dict) else {}
        return str(action.get("query") or action.get("url") or "")


class ImageGeneration(_Visible, frozen=True, tag="image_generation"):
    id: str
    result: str | None = None
    revised_prompt: str | None = None

    @property
    def text(self) -> str:
        return self.revised_prompt or ""


class Summary(_Visible, frozen=True, tag="summary"):
    """A compaction's summary. Only a `Session` can tell one from a user's message."""

    text: str


TurnItem = (
    UserMessage | AgentMessage | HookPrompts | Reasoning | WebSearch | ImageGeneration | Summary
)
