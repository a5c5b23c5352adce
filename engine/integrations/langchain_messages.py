"""LangChain's messages as the wire layer sees them, and back."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage

from turncontext.fragments.base import Item
from turncontext.integrations.adapter import TAG
from turncontext.integrations.history import as_update, runs_in, texts_of
from turncontext.integrations.view import VIEW, Original, view_of
from turncontext.wire.message import Call, Message, Result
from turncontext.wire.placing import move_system_turn_last
from turncontext.wire.shape import Shape

_REPLIES = ("ai", "AIMessageChunk")
# A client sends such a block in place of the output, and no text beside it.
_WHOLE_RESULTS = ("tool_result", "computer_call_output", "custom_tool_call_output", "non_standard")


def viewed(messages: Sequence[AnyMessage], shape: Shape) -> list[Message]:
    """With each reply's updates in front of it. It goes by `type`, as `isinstance` is slow here."""
    views: list[Message] = []
    for message in messages:
        kind = message.type
        if kind in _REPLIES:
            if TAG in message.response_metadata:
                views += viewed_updates(message.response_metadata[TAG], shape, views)
            views.append(_reply(message))
        elif kind == "human":
            is_summary = message.additional_kwargs.get("lc_source") == "summarization"
            views.append(view_of("user", Original(message, message.content, is_summary)))
        elif kind == "tool" or kind == "function":
            output = Original(message, message.content, takes_text=_takes_text(message))
            views.append(view_of("tool", output))
        elif (role := getattr(message, "role", kind)) in ("user", "system", "developer"):
            views.append(view_of(role, Original(message, message.content)))
        else:
            views.append(Message(message, "model"))
    return views


def viewed_updates(
    updates: Sequence[Item], shape: Shape, before: Sequence[Message]
) -> list[Message]:
    if shape.role == "system" and "placement" not in updates[0]:
        # Updates that were stored with no placement went to every model in Anthropic's order.
        updates = sorted(updates, key=lambda update: update["role"] == "developer")
        if updates[0]["role"] == "developer" and (not before or before[-1].speaker == "model"):
            updates = [updates[0] | {"role": "user"}, *updates[1:]]
    return [
        as_update(shape, update["role"], texts_of(update), update.get("placement", "after"))
        for update in updates
    ]


def restored(raw: Any) -> AnyMessage:
    if type(raw) is not dict:
        return raw  # type: ignore[no-any-return]
    content = raw["content"]
    if original := raw.get("original"):
        message: AnyMessage = original.value
        is_same = content is original.content
        return message if is_same else message.model_copy(update={"content": content})
    # These are never stored, so they can share an id. Making one up is most of their cost.
    if raw["role"] == "user":
        return HumanMessage(content, id=TAG)
    marked = {"__openai_role__": "developer"} if raw["role"] == "developer" else {}
    return SystemMessage(content, id=TAG, additional_kwargs=marked)


def with_system_turns_last(views: Iterable[Message]) -> list[Message]:
    """Anthropic takes one system turn, between a user turn and a reply that is not empty."""
    done: list[Message] = []
    waiting: list[Message] = []
    for run, reply in runs_in(views):
        while run and not done and not waiting and _is_callers_system_turn(run[0]):
            done.append(run.pop(0))  # the system prompt
        waiting += run
        if any(view.speaker == "system" and view.side for view in waiting):
            if reply is not None and _is_empty(reply.raw):
                continue
            waiting = move_system_turn_last(VIEW, list(map(_bare, waiting)))
        done += waiting if reply is None else [*waiting, reply]
        waiting = []
    return done


def is_paused(messages: Sequence[AnyMessage]) -> bool:
    """Whether they end in a reply that has to go back as it came."""
    return any(last.response_metadata.get("stop_reason") == "pause_turn" for last in messages[-1:])


def _reply(message: AnyMessage) -> Message:
    if isinstance(message.content, str):
        return Message(message, "model")
    can_pause = message.response_metadata.get("model_provider") == "anthropic"
    calls, results = _server_calls(message.content) if can_pause else ((), ())
    compacts = any(map(_is_compaction, _native_blocks(message.content)))
    return Message(message, "model", (), calls, results, compacts=compacts)


def _server_calls(content: list[Any]) -> tuple[list[Call], list[Result]]:
    """In Anthropic's own blocks, or in LangChain's standard ones."""
    calls, results = [], []
    for block in _native_blocks(content):
        kind = block.get("type")
        if kind in ("server_tool_use", "mcp_tool_use", "server_tool_call"):
            calls.append(Call("server", block.get("id"), None, block, "paused"))
        elif call_id := block.get("tool_use_id") or block.get("tool_call_id"):
            results.append(Result("server", call_id, None, block, None))
    return calls, results


def _native_blocks(content: list[Any]) -> Iterator[Item]:
    for block in content:
        if not isinstance(block, str):
            yield block["value"] if block.get("type") == "non_standard" else block


def _is_compaction(block: Item) -> bool:
    """One that failed has no summary."""
    is_one = block.get("type") == "compaction"
    return is_one and bool(block.get("content") or block.get("encrypted_content"))


def _takes_text(output: AnyMessage) -> bool:
    blocks = [] if isinstance(output.content, str) else output.content
    described = (one for one in (output.additional_kwargs, *blocks) if isinstance(one, dict))
    return all(one.get("type") not in _WHOLE_RESULTS for one in described)


def _is_empty(reply: AnyMessage) -> bool:
    """Whether the client leaves it out. It drops blank text, and another provider's reasoning."""
    blocks = VIEW.to_parts(reply.content)
    if reply.response_metadata.get("model_provider") != "anthropic":
        blocks = [block for block in blocks if block.get("type") != "reasoning"]
    texts = map(VIEW.get_text, blocks)
    is_blank = all(text is not None and not text.strip() for text in texts)
    return is_blank and not getattr(reply, "tool_calls", None)


def _is_callers_system_turn(view: Message) -> bool:
    return view.speaker == "system" and not view.side


def _bare(view: Message) -> Message:
    """The caller's own system turn as one that ours can join."""
    is_callers = _is_callers_system_turn(view)
    return VIEW.read(VIEW.build_message("system", view.raw["content"])) if is_callers else view
