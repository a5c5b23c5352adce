"""The format that reads and mends LangChain's replies, which stand among the views as they are.

A reply lists its calls in `tool_calls`, or in `invalid_tool_calls` if their arguments were cut off.
A block of its content may repeat a call in the provider's own form, and a client may send either.
So an edit of a call is made in both places.
"""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any

from turncontext.fragments.base import Item
from turncontext.fragments.settings import is_blank
from turncontext.integrations.view import ViewFormat
from turncontext.wire.format import BETWEEN_TEXTS, mend_arguments
from turncontext.wire.message import UNSEEN, Call, Message, Result

# Anthropic's own names, and LangChain's standard one.
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use", "server_tool_call")
# The blocks that have a call's id under "id". Others have it under "call_id".
_CALLS_WITH_ID = ("tool_use", "tool_call", "invalid_tool_call")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
# What a client sends of a reply's `additional_kwargs`, so that the reply is not empty.
_SENT_FIELDS = ("audio", "refusal", "function_call", "tool_calls", "tool_outputs")


class LangChainFormat(ViewFormat):
    """Views, and LangChain's replies."""

    def read(self, raw: Any) -> Message:
        if type(raw) is dict:
            return super().read(raw)
        content = raw.content
        has_calls = raw.tool_calls or raw.invalid_tool_calls
        is_only_text = type(content) is str and not has_calls and not raw.additional_kwargs
        if is_only_text and not is_blank(content):  # The commonest case.
            return Message(raw, "model")
        calls = [Call("tool", call["id"] or None, call["name"], call) for call in raw.tool_calls]
        is_odd = bool(raw.invalid_tool_calls)
        if self.refuses_blank_text and content:
            is_odd = is_odd or any(map(is_blank, self.get_texts(content)))
        unfinished = () if has_calls else self._find_unfinished(raw)
        if isinstance(content, str) and "tool_outputs" not in raw.additional_kwargs:
            return Message(raw, "model", calls=calls, unfinished=unfinished, is_odd=is_odd)
        other_calls, results, compacts = _read_blocks(raw)
        return Message(
            raw,
            "model",
            calls=calls + other_calls,
            results=results,
            unfinished=unfinished,
            compacts=compacts,
            is_odd=is_odd,
        )

    def _find_unfinished(self, reply: Any) -> Sequence[Any]:
        """Return the thoughts that end a reply with no calls, or the reply if it has no more."""
        if any(map(reply.additional_kwargs.get, _SENT_FIELDS)):
            return ()
        if isinstance(reply.content, str):
            return () if reply.content else (reply,)
        if reply.response_metadata.get("stop_reason") == "pause_turn":
            return ()
        thoughts: list[Item] = []
        for block in reversed(reply.content):
            if not isinstance(block, dict) or block.get("type") not in _THOUGHTS:
                return thoughts
            thoughts.append(block)
        return (reply,)

    def clean(self, message: Message) -> Any:
        reply = message.raw
        if type(reply) is dict:
            return super().clean(message)
        if reply.invalid_tool_calls:
            reply = _repair_calls(reply)
        if self.refuses_blank_text:
            reply = reply.model_copy(update={"content": self.drop_blank_text(reply.content)})
        return reply

    def get_text(self, part: Any) -> str | None:
        """A block that has Gemini's signature is more than its text, and stays even if blank."""
        text = super().get_text(part)
        if text is not None and is_blank(text) and "extras" in part:
            return None
        return text

    def drop_parts(self, raw: Any, unwanted: Iterable[Any]) -> Any:
        to_drop = Counter(map(id, unwanted))
        if id(raw) in to_drop:
            return None
        if not isinstance(raw.content, str):
            blocks = [block for block in raw.content if id(block) not in to_drop]
            raw = raw.model_copy(update={"content": blocks})
        # One call object may be listed twice. The later use is then the unwanted one.
        edits: list[tuple[Any, Any]] = []
        for call in reversed(raw.tool_calls):
            edits.append((call, None if to_drop[id(call)] > 0 else call))
            to_drop[id(call)] -= 1
        reply = _edit_calls(raw, edits[::-1])
        return reply if reply.content or reply.tool_calls else None

    def replace_call_id(self, part: Any, call_id: str) -> Item:
        return dict(part) | {"tool_call_id" if "role" in part else "id": call_id}

    def replace_parts(self, raw: Any, changes: Iterable[tuple[Any, Item]]) -> Any:
        if type(raw) is dict:
            return super().replace_parts(raw, changes)
        # `read` puts the listed calls first, and only those are ever changed.
        return _edit_calls(raw, list(changes)[: len(raw.tool_calls)])

    def needs_joining(self, replies: Sequence[Message], *, is_inline: bool) -> bool:
        """Results must follow their calls at once."""
        if not all(hasattr(reply.raw, "tool_calls") for reply in replies):
            return False
        return any(call.kind == "tool" for reply in replies[:-1] for call in reply.calls)

    def join_messages(self, role: str, raws: Sequence[Any]) -> Any:
        pieces = [raw.content for raw in raws if raw.content]
        content: Any
        if all(isinstance(piece, str) for piece in pieces):
            content = BETWEEN_TEXTS.join(pieces)
        else:
            content = [part for piece in pieces for part in self.to_parts(piece)]
        calls = [call for raw in raws for call in raw.tool_calls]
        return raws[0].model_copy(update={"content": content, "tool_calls": calls})

    def build_aborted_result(self, call: Call) -> Item:
        return super().build_aborted_result(call) | {"name": call.name}


class SystemTurnFormat(LangChainFormat):
    """For a model that may be Anthropic's, when updates travel as system turns."""

    system_turn_is_last = True


FOR_OPENAI = LangChainFormat()
FOR_OTHERS = LangChainFormat(refuses_blank_text=True)
FOR_GEMINI = LangChainFormat(refuses_blank_text=True, needs_opening_turn=True)
WITH_SYSTEM_TURNS = SystemTurnFormat(refuses_blank_text=True)


def _read_blocks(reply: Any) -> tuple[list[Call], list[Result], bool]:
    """Return the calls that a reply does not list, its results, and whether it compacts."""
    listed = {call["id"] for call in (*reply.tool_calls, *reply.invalid_tool_calls)}
    can_pause = reply.response_metadata.get("model_provider") == "anthropic"
    has_unlisted_call = "tool_outputs" in reply.additional_kwargs
    calls = []
    results = []
    compacts = False
    for block in reply.content:
        if not isinstance(block, dict):
            continue
        fields = block["value"] if block.get("type") == "non_standard" else block
        kind = fields.get("type")
        answered_id = fields.get("tool_use_id") or fields.get("tool_call_id")
        call_id = fields.get(_name_id_field(fields))
        if can_pause and kind in _SERVER_CALLS:
            calls.append(Call("server", fields.get("id"), None, block, "paused"))
        elif can_pause and answered_id:
            results.append(Result("server", answered_id, None, block, None))
        elif call_id and call_id not in listed:
            has_unlisted_call = True
        elif kind == "compaction" and (fields.get("content") or fields.get("encrypted_content")):
            compacts = True  # One with neither has failed.
    if has_unlisted_call:
        # Only some clients send it. So it gets no aborted result, and no later result is a stray.
        calls.append(Call(UNSEEN, None, None, reply, "hosted"))
    return calls, results, compacts


def _repair_calls(reply: Any) -> Any:
    """Return a reply with a valid call for each invalid one. One with no name is dropped."""
    edits: list[tuple[Any, Any]] = [(call, call) for call in reply.tool_calls]
    for call in reply.invalid_tool_calls:
        text = call.get("args") or ""
        arguments = json.loads(mend_arguments(text) or text)
        valid = {"type": "tool_call", "id": call["id"], "name": call["name"], "args": arguments}
        edits.append((call, valid if call["name"] else None))
    return _edit_calls(reply, edits).model_copy(update={"invalid_tool_calls": []})


def _edit_calls(reply: Any, edits: Sequence[tuple[Any, Any]]) -> Any:
    """Return a copy of a reply with other calls.

    Args:
        edits: Each of its calls in order, with the call that replaces it, or None to drop it.
    """
    by_id: dict[Any, deque[tuple[Any, Any]]] = defaultdict(deque)
    for old, new in edits:
        by_id[old["id"]].append((old, new))
    content = reply.content
    if not isinstance(content, str):
        content = []
        for block in reply.content:
            is_call = isinstance(block, dict) and _name_id_field(block) in block
            queue = by_id.get(block[_name_id_field(block)]) if is_call else None
            if not queue:
                content.append(block)
                continue
            old, new = queue.popleft()
            if new is not None:
                content.append(block if new is old else _edit_block(block, old, new))
    calls = [new for _, new in edits if new is not None]
    fields = {key: value for key, value in reply.additional_kwargs.items() if key != "tool_calls"}
    changes = {"content": content, "tool_calls": calls, "additional_kwargs": fields}
    return reply.model_copy(update=changes)


def _edit_block(block: Item, old: Item, new: Item) -> Item:
    """Return the block that repeats the call `old`, as one that repeats `new`."""
    if block.get("type") == "invalid_tool_call":
        return new
    block = block | {_name_id_field(block): new["id"]}
    if "arguments" in block and new["args"] is not old["args"]:
        block["arguments"] = json.dumps(new["args"], ensure_ascii=False)
    return block


def _name_id_field(block: Item) -> str:
    return "id" if block.get("type") in _CALLS_WITH_ID else "call_id"
