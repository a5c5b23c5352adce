"""Turns LangChain's messages into views, and views back into LangChain's messages.

A reply's view is the `AIMessage` itself, which `langchain_replies` reads and mends.
A stored update is a Responses item with a "placement".
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage, ToolMessage

from turncontext.fragments.base import Item
from turncontext.integrations.adapter import TAG
from turncontext.integrations.history import LabelledUpdate
from turncontext.integrations.view import Original, build_view
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape

_REPLY_TYPES = ("ai", "AIMessageChunk")
_USER_TYPES = ("human", "HumanMessageChunk")
_RESULT_TYPES = ("tool", "ToolMessageChunk", "function")
# A client sends such a block in place of the tool's output, and no text beside it.
_WHOLE_RESULTS = ("tool_result", "computer_call_output", "custom_tool_call_output", "non_standard")


def view_messages(
    messages: Sequence[AnyMessage], stored: Mapping[Any, Sequence[Item]], shape: Shape
) -> list[Message]:
    """Return a view of each message, with each reply's updates in front of that reply.

    Args:
        stored: The updates by the id of their reply, apart from those in a reply's metadata.
    """
    views: list[Message] = []
    for message in messages:
        kind = message.type  # `isinstance` is slow on pydantic's classes.
        if kind in _REPLY_TYPES:
            if items := message.response_metadata.get(TAG) or stored.get(message.id):
                views += _load_updates(items, shape, views)
            views.append(shape.format.read(message))
        elif kind in _USER_TYPES:
            if type(message.content) is not str:
                results, message = _split_results(message)
                views += view_messages(results, stored, shape)
                if results and not message.content:
                    continue
            is_summary = message.additional_kwargs.get("lc_source") == "summarization"
            views.append(
                build_view(shape.format, "user", Original(message, message.content, is_summary))
            )
        elif kind in _RESULT_TYPES:
            output = Original(message, message.content, takes_text=_takes_text(message))
            views.append(
                build_view(shape.format, "tool", output, getattr(message, "tool_call_id", None))
            )
        elif (role := getattr(message, "role", kind)) in ("user", "system", "developer"):
            views.append(build_view(shape.format, role, Original(message, message.content)))
        else:
            views.append(Message(message, "model"))
    return views


def restore_message(view: Any) -> AnyMessage:
    """Return the LangChain message that a view in a finished request stands for."""
    if type(view) is not dict:
        reply: AnyMessage = view
        return reply
    content = view["content"]
    if original := view.get("original"):
        message: AnyMessage = original.value
        if view.get("tool_call_id") and view["tool_call_id"] != original.value.tool_call_id:
            return _readdress(message, content, view["tool_call_id"])
        if content is original.content:
            return message
        return message.model_copy(update={"content": content})
    # These are never stored, so they can share an id. Making one up would be most of their cost.
    if view["role"] == "user":
        return HumanMessage(content, id=TAG)
    if view["role"] == "tool":
        call_id = view["tool_call_id"]
        return ToolMessage(content, id=TAG, tool_call_id=call_id, name=view["name"], status="error")
    if view["role"] == "developer":
        return SystemMessage(content, id=TAG, additional_kwargs={"__openai_role__": "developer"})
    return SystemMessage(content, id=TAG)


def write_updates(updates: Sequence[LabelledUpdate]) -> list[Item]:
    """Return updates as they are stored."""
    return [
        RESPONSES.build_text_message(update.role, update.texts) | {"placement": update.side}
        for update in updates
    ]


def is_paused(messages: Sequence[AnyMessage]) -> bool:
    """Return whether the last message is a paused reply, which has to go back as it came."""
    return bool(messages) and messages[-1].response_metadata.get("stop_reason") == "pause_turn"


def _load_updates(items: Sequence[Item], shape: Shape, before: Sequence[Message]) -> list[Message]:
    updates = [
        LabelledUpdate(item["role"], RESPONSES.read(item).texts, item.get("placement", "after"))
        for item in items
    ]
    if shape.role == "system" and "placement" not in items[0]:
        # Updates that were stored with no placement went to every model in Anthropic's order: the
        # user's sections first, and as user text if no user turn preceded them.
        updates.sort(key=lambda update: update.role == "developer")
        if not before or before[-1].speaker == "model":
            updates[0] = updates[0]._replace(role="user")
    return [update.to_message(shape) for update in updates]


def _split_results(message: AnyMessage) -> tuple[list[AnyMessage], Any]:
    """Take out the results that a user's message holds in Anthropic's own form."""
    blocks = [block for block in _get_blocks(message) if block.get("type") == "tool_result"]
    if not blocks:
        return [], message
    results: list[AnyMessage] = [
        ToolMessage([block], tool_call_id=block.get("tool_use_id") or "") for block in blocks
    ]
    taken = set(map(id, blocks))
    rest = [block for block in message.content if id(block) not in taken]
    return results, message.model_copy(update={"content": rest})


def _readdress(output: AnyMessage, content: Any, call_id: str) -> AnyMessage:
    """Return a tool's output as the answer to the call with that id."""
    if not isinstance(content, str):
        content = list(content)
        for at, block in enumerate(content):
            if isinstance(block, dict) and block.get("type") in _WHOLE_RESULTS:
                content[at] = block | {k: call_id for k in ("tool_use_id", "call_id") if k in block}
    return output.model_copy(update={"content": content, "tool_call_id": call_id})


def _get_blocks(message: AnyMessage) -> list[Item]:
    """Return the blocks of a message's content that are not bare strings."""
    if isinstance(message.content, str):
        return []
    return [block for block in message.content if isinstance(block, dict)]


def _takes_text(output: AnyMessage) -> bool:
    described = (output.additional_kwargs, *_get_blocks(output))
    return all(one.get("type") not in _WHOLE_RESULTS for one in described)
