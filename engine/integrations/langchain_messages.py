"""Turns LangChain's messages into views, and views back into LangChain's messages.

A reply's view is the `AIMessage` itself. A stored update is a Responses item with a "placement".
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage, ToolMessage

from turncontext.fragments.base import Item
from turncontext.integrations.adapter import TAG
from turncontext.integrations.history import LabelledUpdate
from turncontext.integrations.view import Original, ViewFormat, build_view
from turncontext.wire.message import UNSEEN, Call, Message, Result
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape

_REPLY_TYPES = ("ai", "AIMessageChunk")
# Anthropic's own names, and LangChain's standard one.
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use", "server_tool_call")
# A client sends such a block in place of the tool's output, and no text beside it.
_WHOLE_RESULTS = ("tool_result", "computer_call_output", "custom_tool_call_output", "non_standard")


class LangChainFormat(ViewFormat):
    """Views, among which LangChain's replies stand as they are."""

    def read(self, raw: Any) -> Message:
        return super().read(raw) if type(raw) is dict else _read_reply(raw)

    def drop_parts(self, raw: Any, unwanted: Iterable[Any]) -> Any:
        to_drop = set(map(id, unwanted))
        if id(raw) in to_drop:
            return None
        blocks = [block for block in raw.content if id(block) not in to_drop]
        if not blocks and not raw.tool_calls:
            return None
        return raw.model_copy(update={"content": blocks})

    def build_aborted_result(self, call: Call) -> Item:
        return super().build_aborted_result(call) | {"name": call.name}


class SystemTurnFormat(LangChainFormat):
    """For a model that may be Anthropic's, when updates travel as system turns."""

    system_turn_is_last = True

    def read(self, raw: Any) -> Message:
        # The client leaves an empty reply out. A system turn before it would then precede a user's.
        if type(raw) is not dict and _is_empty(raw):
            return Message(raw, "model", unfinished=(raw,))
        return super().read(raw)


LANGCHAIN = LangChainFormat()
LANGCHAIN_WITH_SYSTEM_TURNS = SystemTurnFormat()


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
        elif kind == "human":
            is_summary = message.additional_kwargs.get("lc_source") == "summarization"
            views.append(build_view("user", Original(message, message.content, is_summary)))
        elif kind == "tool" or kind == "function":
            output = Original(message, message.content, takes_text=_takes_text(message))
            views.append(build_view("tool", output, getattr(message, "tool_call_id", None)))
        elif (role := getattr(message, "role", kind)) in ("user", "system", "developer"):
            views.append(build_view(role, Original(message, message.content)))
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


def _read_reply(reply: Any) -> Message:
    calls = [Call("tool", call["id"], call["name"], call) for call in reply.tool_calls]
    # Only some clients send a call that LangChain could not parse or does not list. So such a call
    # gets no aborted result, and no later result is taken for a stray.
    has_unlisted_call = bool(reply.invalid_tool_calls) or "tool_outputs" in reply.additional_kwargs
    if isinstance(reply.content, str) and not has_unlisted_call:
        return Message(reply, "model", calls=calls)
    listed = {call.id for call in calls}
    can_pause = reply.response_metadata.get("model_provider") == "anthropic"
    results = []
    compacts = False
    for block in _get_blocks(reply):
        fields = block["value"] if block.get("type") == "non_standard" else block
        kind = fields.get("type")
        answered_id = fields.get("tool_use_id") or fields.get("tool_call_id")
        call_id = fields.get("id") if kind in ("tool_use", "tool_call") else fields.get("call_id")
        if can_pause and kind in _SERVER_CALLS:
            calls.append(Call("server", fields.get("id"), None, block, "paused"))
        elif can_pause and answered_id:
            results.append(Result("server", answered_id, None, block, None))
        elif call_id and call_id not in listed:
            has_unlisted_call = True
        elif kind == "compaction" and (fields.get("content") or fields.get("encrypted_content")):
            compacts = True  # One with neither has failed.
    if has_unlisted_call:
        calls.append(Call(UNSEEN, None, None, reply, "hosted"))
    return Message(reply, "model", calls=calls, results=results, compacts=compacts)


def _get_blocks(message: AnyMessage) -> list[Item]:
    """Return the blocks of a message's content that are not bare strings."""
    if isinstance(message.content, str):
        return []
    return [block for block in message.content if isinstance(block, dict)]


def _takes_text(output: AnyMessage) -> bool:
    described = (output.additional_kwargs, *_get_blocks(output))
    return all(one.get("type") not in _WHOLE_RESULTS for one in described)


def _is_empty(reply: Any) -> bool:
    """Anthropic's client drops blank text, and the reasoning of another provider."""
    if reply.tool_calls:
        return False
    blocks = LANGCHAIN.to_parts(reply.content)
    if reply.response_metadata.get("model_provider") != "anthropic":
        blocks = [block for block in blocks if block.get("type") != "reasoning"]
    texts = map(LANGCHAIN.get_text, blocks)
    return all(text is not None and not text.strip() for text in texts)
