"""Stores updates among pydantic-ai's parts, and makes a request of those parts through views.

A stored update is an `UpdatePart`, which no UI adapter dumps. In a request it is a `UserPromptPart`
whose `TextContent` items carry our tag in their metadata. Release 0.1 stored that form.

`pydantic_ai_mends` has dealt with calls and results, so these views pair neither. This module tests
`part_kind` where it could test `isinstance`, which is slower.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from pydantic_ai.messages import (
    DataCapabilityPart,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    OperatorSource,
    SystemPromptPart,
    TextContent,
    UserPromptPart,
)

from turncontext.fragments.base import Item
from turncontext.integrations.adapter import TAG
from turncontext.integrations.history import LabelledUpdate
from turncontext.integrations.view import VIEW, Original, build_view
from turncontext.wire.message import Call, Message, Result
from turncontext.wire.request import build_request
from turncontext.wire.shape import Shape

# pydantic-ai takes the system parts that open a history for its standing prompt, which outranks
# later ones on some models and outlives a compaction. An empty user part with this tag, the spacer,
# goes in front of an opening update to prevent that. It is removed before the request is sent.
_SPACER_TAG = {"spacer": TAG}


@dataclass(kw_only=True, repr=False)
class UpdatePart(
    DataCapabilityPart[list[str]], namespace=TAG, name="update", tag="settings_update"
):
    """A stored update. Its `metadata` has the role and the placement.

    An agent without our capability sends it as data, with no authority.
    """


def store_update(update: LabelledUpdate) -> ModelRequestPart:
    """Return the part that keeps `update` in a run's history."""
    tag = {TAG: update.role, "placement": update.side}
    return UpdatePart(content=list(update.texts), source=OperatorSource(), metadata=tag)


def hide_tagged_prompts(parts: Sequence[Any]) -> Sequence[Any]:
    """Return `parts` with an `UpdatePart` for each update that is user text, or else themselves."""
    if not any(map(_is_tagged_prompt, parts)):
        return parts
    hidden = []
    for whole in parts:
        for tag, part in _split_by_tag(whole):
            hidden.append(part if tag is None else store_update(_read_update(tag, part)))
    return hidden


def list_parts(messages: Iterable[ModelMessage]) -> list[Any]:
    """Return the parts of all `messages`, in order."""
    return [part for message in messages for part in message.parts]


def read_parts(parts: Iterable[Any], shape: Shape) -> list[Message]:
    """Return the parts that bear on the model's beliefs, or on whether text may follow them."""
    history: list[Message] = []
    for part in parts:
        kind = part.part_kind
        if kind == "user-prompt" and isinstance(part.content, str):
            history.append(Message(None, "user", (part.content,), by_user=True))
        elif kind == "user-prompt" or kind == "system-prompt" or _is_update_part(part):
            history += _view_parts([part], shape)
        elif kind == "compaction" and (part.content or part.encrypted_content):
            history.append(Message(None, "model", compacts=True))
        elif kind == "builtin-tool-call" and part.provider_name == "anthropic":
            call = Call("server", part.tool_call_id, None, part, "paused")
            history.append(Message(None, "model", calls=(call,)))
        elif kind == "builtin-tool-return":
            result = Result("server", part.tool_call_id, None, part, None)
            history.append(Message(None, "model", results=(result,)))
    return history


def place_updates(messages: list[ModelMessage], shape: Shape) -> list[ModelMessage]:
    """Return `messages` with each update on its side of the user's prompt, and in its role.

    It inlines nothing: `inline_updates` does that later. If no message changes, it returns the same
    list, since a new one makes pydantic-ai check the whole history again.
    """
    not_inline = Shape(shape.format, shape.role, "before")
    placed = messages
    for at, message in enumerate(messages):
        if not _holds_updates(message):
            continue
        parts: list[Any] = []
        for view in build_request(not_inline, _view_parts(message.parts, shape), kept="labelled"):
            if "update" not in view:
                parts.append(view["original"].value)
            elif view["role"] != "system":
                parts.append(view["update"].value)
            else:
                if at == 0 and all(part.part_kind == "system-prompt" for part in parts):
                    parts.append(UserPromptPart([TextContent("", metadata=_SPACER_TAG)]))
                parts += _to_system_parts(view["update"].value)
        if parts != message.parts:
            if placed is messages:
                placed = list(messages)
            placed[at] = replace(message, parts=parts)  # type: ignore[arg-type]
    return placed


def inline_updates(
    messages: list[ModelMessage], shape: Shape, *, flags_errors: bool
) -> list[ModelMessage]:
    """Return messages from `place_updates` with their updates inside the other parts.

    Args:
        flags_errors: Whether the provider's API has a field that says that a tool failed.
    """
    # Each message follows the views of its own parts, as a reply would. So no part leaves it.
    history: list[Message] = []
    for message in messages:
        if message.kind == "request":
            history += _view_parts(message.parts, shape)
        history.append(Message(message, "model"))
    inlined = []
    parts = []
    for view in build_request(shape, history, kept="before"):
        if type(view) is dict:
            parts.append(_restore_part(view, flags_errors))
            continue
        is_changed = view.kind == "request" and parts != view.parts
        inlined.append(replace(view, parts=parts) if is_changed else view)
        parts = []
    return inlined


def drop_spacer(messages: list[ModelMessage]) -> list[ModelMessage]:
    """Return `messages` without the spacer that `place_updates` may have put in the first."""
    if not messages or not any(map(_is_spacer, messages[0].parts)):
        return messages
    first: Any = messages[0]
    parts = [part for part in first.parts if not _is_spacer(part)]
    return [replace(first, parts=parts), *messages[1:]]


def strip_updates(message: ModelMessage) -> ModelMessage:
    """Return `message` without the updates that are stored in it."""
    if not isinstance(message, ModelRequest) or not _holds_updates(message):
        return message
    own = [piece for part in message.parts for tag, piece in _split_by_tag(part) if tag is None]
    return replace(message, parts=own)


def _view_parts(parts: Iterable[Any], shape: Shape) -> list[Message]:
    """The view of an update has its user prompt under "update", and no original."""
    views = []
    for whole in parts:
        for tag, part in _split_by_tag(whole):
            if tag is None:
                views.append(_view_part(part))
                continue
            view = _read_update(tag, part).to_message(shape)
            view.raw["update"] = Original(part, None)
            views.append(view)
    return views


def _read_update(tag: Any, prompt: Any) -> LabelledUpdate:
    texts = [item.content for item in prompt.content]
    return LabelledUpdate(tag[TAG], texts, tag.get("placement", "after"))


def _view_part(part: Any) -> Message:
    kind = part.part_kind
    if kind == "user-prompt":
        return build_view(VIEW, "user", Original(part, view_content(part.content)))
    if kind == "system-prompt":
        return build_view(VIEW, "system", Original(part, part.content))
    if kind != "tool-return":
        # With no content, it is never merged or rewritten.
        return build_view(VIEW, "developer", Original(part, (), is_summary=kind == "compaction"))
    if part.tool_kind:  # Its content has a schema, which text would break.
        return build_view(VIEW, "tool", Original(part, (), takes_text=False))
    if part.files:
        return build_view(
            VIEW, "tool", Original(part, view_content(part.content_items(mode="str")))
        )
    return build_view(VIEW, "tool", Original(part, part.model_response_str(wrap_if_error=False)))


def view_content(content: str | Sequence[Any]) -> str | list[Item]:
    """Each item becomes a part with an original of its own. Only text shows in that part."""
    if isinstance(content, str):
        return content
    blocks = []
    for item in content:
        text = item.content if isinstance(item, TextContent) else item
        if isinstance(text, str):
            blocks.append(VIEW.build_text_part(text) | {"original": Original(item, text)})
        else:
            blocks.append({"original": Original(item, None)})
    return blocks


def _restore_part(view: Item, flags_errors: bool) -> Any:
    content = view["content"]
    original = view.get("original")
    if original and content is original.content:
        return original.value
    if not isinstance(content, str):
        content = [restore_item(block) for block in content]
    if original is None:
        return UserPromptPart(content)
    part = original.value
    if view["role"] == "tool" and not flags_errors and not part.files:
        # The client wraps a failed tool's whole output in a JSON string, which would escape the
        # update. So wrap the tool's own output here, and send the part as a success.
        as_sent = part.model_response_str()
        if as_sent != original.content and content.startswith(original.content):
            content = as_sent + content.removeprefix(original.content)
            return replace(part, content=content, outcome="success", retry=None)
    return replace(part, content=content)


def restore_item(block: Item) -> Any:
    """Return the item of a prompt that a part from `view_content` stands for."""
    original = block.get("original")
    if original and block.get("text") == original.content:
        return original.value
    return block["text"]


def _to_system_parts(update: Any) -> list[SystemPromptPart]:
    return [SystemPromptPart(item.content, timestamp=update.timestamp) for item in update.content]


def _split_by_tag(part: Any) -> Iterator[tuple[Any, Any]]:
    """Yield `part` with its tag, or its pieces if a store has merged updates with other items.

    An update is yielded as a user prompt.
    """
    if _is_update_part(part):
        texts = [TextContent(text, metadata=part.metadata) for text in part.content]
        yield part.metadata, UserPromptPart(texts, timestamp=part.timestamp)
        return
    if not _is_tagged_prompt(part):
        yield None, part
        return
    for tag, group in groupby(part.content, _get_tag):
        items = list(group)
        is_whole = len(items) == len(part.content)
        yield tag, part if is_whole else replace(part, content=items)


def _holds_updates(message: ModelMessage) -> bool:
    return message.kind == "request" and any(map(_holds_update, message.parts))


def _holds_update(part: Any) -> bool:
    return _is_update_part(part) or _is_tagged_prompt(part)


def _is_update_part(part: Any) -> bool:
    """It goes by the kind, since a part that was loaded before our import has another class."""
    return bool(part.part_kind == "capability" and part.kind == UpdatePart.kind)


def _is_tagged_prompt(part: Any) -> bool:
    return _has_items(part) and any(map(_get_tag, part.content))


def _is_spacer(part: Any) -> bool:
    if not _has_items(part):
        return False
    return any(getattr(item, "metadata", None) == _SPACER_TAG for item in part.content)


def _has_items(part: Any) -> bool:
    return part.part_kind == "user-prompt" and not isinstance(part.content, str)


def _get_tag(item: object) -> Any:
    metadata = getattr(item, "metadata", None)
    return metadata if isinstance(metadata, dict) and TAG in metadata else None
