"""What a person should see of a conversation. None of this affects what the model reads."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from turncontext.fragments.base import Fragment, Item
from turncontext.fragments.events import HookPrompt
from turncontext.fragments.recognition import is_contextual_user_fragment
from turncontext.items import as_dict, is_message, parts_of, texts_of

_MEDIA = {"input_image": "image", "input_audio": "audio"}


class _Visible(msgspec.Struct, frozen=True, tag_field="kind"):
    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class UserMessage(_Visible, frozen=True, tag="user_message"):
    content: tuple[Item, ...]
    id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(texts_of(self.content))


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


def parse_turn_item(item: object, also: Iterable[type[Fragment]] = ()) -> TurnItem | None:
    """The item as a UI shows it, or None. One part of injected context hides a whole message.

    `also` names fragment classes of your own to hide.
    """
    item = as_dict(item)
    kind, item_id = item.get("type"), item.get("id")
    if is_message(item) and item["role"] == "user":
        return _parse_user_message(item, tuple(also))
    if is_message(item) and item["role"] == "assistant":
        parts = parts_of(item)
        refusals = (str(part["refusal"]) for part in parts if part.get("refusal"))
        return AgentMessage("".join((*texts_of(parts), *refusals)), item_id, item.get("phase"))
    if kind == "reasoning":
        summary = parts_of({"content": item.get("summary")})
        return Reasoning(texts_of(summary), texts_of(parts_of(item)), item_id)
    if kind == "web_search_call":
        return WebSearch(item.get("action"), item_id)
    if kind == "image_generation_call" and item_id:
        return ImageGeneration(item_id, item.get("result"), item.get("revised_prompt"))
    return None


def typed_by_user(item: Item) -> UserMessage:
    """A user's message, whatever it looks like, without the labels around its media."""
    parts = parts_of(item)
    labels = set()
    for index, part in enumerate(parts):
        if medium := _MEDIA.get(str(part.get("type"))):
            if _has_text(parts, index - 1, rf"<{medium}(\s[^>]*)?>"):
                labels.add(index - 1)
            if _has_text(parts, index + 1, f"</{medium}>"):
                labels.add(index + 1)
    shown = (
        part
        for index, part in enumerate(parts)
        if index not in labels and part.get("type") != "output_text"
    )
    return UserMessage(tuple(shown), item.get("id"))


def _parse_user_message(item: Item, also: tuple[type[Fragment], ...]) -> TurnItem | None:
    parts = parts_of(item)
    contextual = [part for part in parts if is_contextual_user_fragment(part, also)]
    if not contextual:
        return typed_by_user(item)
    prompts = tuple(filter(None, map(HookPrompt.parse, texts_of(contextual))))
    if prompts and len(contextual) == len(parts):
        return HookPrompts(prompts, item.get("id"))
    return None


def _has_text(parts: list[Item], index: int, pattern: str) -> bool:
    text = parts[index].get("text") if 0 <= index < len(parts) else None
    return isinstance(text, str) and re.fullmatch(pattern, text) is not None
