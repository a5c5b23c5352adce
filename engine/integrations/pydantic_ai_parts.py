"""The parts of pydantic-ai's messages as the wire layer sees them, and back.

It goes by `part_kind`, which is quicker than `isinstance`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequestPart,
    SystemPromptPart,
    TextContent,
    UserPromptPart,
)

from turncontext.fragments.base import Item
from turncontext.integrations import history
from turncontext.integrations.adapter import TAG
from turncontext.integrations.view import VIEW, Original, view_of
from turncontext.wire.message import Call, Message, Result
from turncontext.wire.shape import Shape

# pydantic-ai takes the system parts that open a history for its standing prompt, which outranks
# later ones on some models and outlives a compaction. This keeps an update from counting as such.
_SPACER_TAG = {"spacer": TAG}


def stored(update: Item, side: history.Side) -> ModelRequestPart:
    tag = {TAG: update["role"], "placement": side}
    return UserPromptPart([TextContent(text, metadata=tag) for text in history.texts_of(update)])


def all_in(messages: Iterable[ModelMessage]) -> list[Any]:
    return [part for message in messages for part in message.parts]


def said_in(parts: Iterable[Any], shape: Shape) -> list[Message]:
    """Only the parts that bear on what was told, or on whether text may follow."""
    said: list[Message] = []
    for part in parts:
        kind = part.part_kind
        if kind == "user-prompt" and isinstance(part.content, str):
            said.append(Message(None, "user", (part.content,), by_user=True))
        elif kind == "user-prompt" or kind == "system-prompt":
            said += _viewed([part], shape)
        elif kind == "compaction" and (part.content or part.encrypted_content):
            said.append(Message(None, "model", compacts=True))
        elif kind == "builtin-tool-call" and part.provider_name == "anthropic":
            call = Call("server", part.tool_call_id, None, part, "paused")
            said.append(Message(None, "model", calls=(call,)))
        elif kind == "builtin-tool-return":
            result = Result("server", part.tool_call_id, None, part, None)
            said.append(Message(None, "model", results=(result,)))
    return said


def placed(messages: list[ModelMessage], shape: Shape) -> list[ModelMessage]:
    """With each update in its place and role. It is the same list if that is so already."""
    done = messages
    for at, message in enumerate(messages):
        if message.kind != "request" or not any(map(_holds_update, message.parts)):
            continue
        parts: list[Any] = []
        for view in history.placed(_viewed(message.parts, shape)):
            part = view.raw["update"].value if view.side else view.raw["original"].value
            if view.side and view.speaker == "system":
                if not at and all(one.part_kind == "system-prompt" for one in parts):
                    parts.append(UserPromptPart([TextContent("", metadata=_SPACER_TAG)]))
                parts += (SystemPromptPart(text, timestamp=part.timestamp) for text in view.texts)
            else:
                parts.append(part)
        if parts != message.parts:
            done = list(messages) if done is messages else done
            done[at] = replace(message, parts=parts)
    return done


def without_spacer(messages: list[ModelMessage]) -> list[ModelMessage]:
    first = messages[0] if messages else None
    if first is None or first.kind != "request" or not any(map(_is_spacer, first.parts)):
        return messages
    return [replace(first, parts=[p for p in first.parts if not _is_spacer(p)]), *messages[1:]]


def without_empty_replies(messages: list[ModelMessage]) -> list[ModelMessage]:
    """Those after a system turn. The client would leave them out, but not join what remains."""
    kept = messages[:1]
    for message in messages[1:]:
        follows_system = any(part.part_kind == "system-prompt" for part in kept[-1].parts)
        if not (follows_system and _is_empty_reply(message)) or message is messages[-1]:
            kept.append(message)
    return kept if len(kept) < len(messages) else messages


def inlined(
    messages: list[ModelMessage], shape: Shape, *, flags_errors: bool
) -> list[ModelMessage]:
    """`flags_errors` is whether the API has a field that says that a tool failed."""
    done: list[ModelMessage] = []
    for message in messages:
        if message.kind == "request":
            raws = history.request_of(shape, _viewed(message.parts, shape), opens=not done)
            parts = [_restored(raw, flags_errors) for raw in raws]
            message = message if parts == message.parts else replace(message, parts=parts)
        done.append(message)
    return done


def without_updates(message: ModelMessage) -> ModelMessage:
    if message.kind != "request" or not any(map(_holds_update, message.parts)):
        return message
    own = [piece for part in message.parts for tag, piece in _by_author(part) if tag is None]
    return replace(message, parts=own)


def _viewed(parts: Iterable[Any], shape: Shape) -> list[Message]:
    views = []
    for whole in parts:
        for tag, part in _by_author(whole):
            if tag is None:
                views.append(_view_of(part))
                continue
            texts = [item.content for item in part.content]
            view = history.as_update(shape, tag[TAG], texts, tag.get("placement", "after"))
            view.raw["update"] = Original(part, None)
            views.append(view)
    return views


def _view_of(part: Any) -> Message:
    if part.part_kind == "user-prompt":
        return view_of("user", Original(part, _as_content(part.content)))
    if part.part_kind == "system-prompt":
        return view_of("system", Original(part, part.content))
    if part.part_kind != "tool-return":
        return view_of("developer", Original(part, (), part.part_kind == "compaction"))
    if part.tool_kind:  # its content has a schema
        return view_of("tool", Original(part, (), takes_text=False))
    if part.files:
        return view_of("tool", Original(part, _as_content(part.content_items(mode="str"))))
    return view_of("tool", Original(part, part.model_response_str(wrap_if_error=False)))


def _as_content(content: str | Sequence[Any]) -> str | list[Item]:
    return content if isinstance(content, str) else list(map(_as_block, content))


def _as_block(item: object) -> Item:
    text = item.content if isinstance(item, TextContent) else item
    block = VIEW.build_text_part(text) if isinstance(text, str) else {}
    return block | {"original": Original(item, block.get("text"))}


def _restored(raw: Item, flags_errors: bool) -> Any:
    content, original = raw["content"], raw.get("original")
    if original and content is original.content:
        return original.value
    if not isinstance(content, str):
        content = list(map(_restored_item, content))
    if original is None:
        return UserPromptPart(content)
    part = original.value
    if raw["role"] == "tool" and not flags_errors and not part.files:
        # The client would put the whole output of a failed tool into a JSON string.
        error, output = part.model_response_str(), original.content
        if error != output and content.startswith(output):
            content = error + content.removeprefix(output)
            return replace(part, content=content, outcome="success", retry=None)
    return replace(part, content=content)


def _restored_item(block: Item) -> Any:
    original = block.get("original")
    return original.value if original and block.get("text") == original.content else block["text"]


def _by_author(part: Any) -> Iterator[tuple[Any, Any]]:
    """The part, split if a store has merged the user's words with updates. Each with its tag."""
    if not _holds_update(part):
        yield None, part
        return
    for tag, group in groupby(part.content, _tag_of):
        items = list(group)
        yield tag, part if len(items) == len(part.content) else replace(part, content=items)


def _holds_update(part: Any) -> bool:
    is_list = part.part_kind == "user-prompt" and not isinstance(part.content, str)
    return is_list and any(map(_tag_of, part.content))


def _tag_of(item: object) -> Any:
    metadata = getattr(item, "metadata", None)
    return metadata if isinstance(metadata, dict) and TAG in metadata else None


def _is_empty_reply(message: ModelMessage) -> bool:
    is_blank = (part.part_kind == "text" and not part.content for part in message.parts)
    return message.kind == "response" and all(is_blank)


def _is_spacer(part: Any) -> bool:
    is_list = part.part_kind == "user-prompt" and not isinstance(part.content, str)
    return is_list and any(getattr(item, "metadata", None) == _SPACER_TAG for item in part.content)
