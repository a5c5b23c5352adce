"""Writes the model's and the tools' side of a conversation, for a scripted model."""

from collections.abc import Sequence

from turncontext.fragments.base import Item
from turncontext.wire.anthropic import ANTHROPIC
from turncontext.wire.chat import CHAT
from turncontext.wire.format import Format
from turncontext.wire.gemini import GEMINI
from turncontext.wire.message import Call
from turncontext.wire.responses import RESPONSES


def text_reply(format: Format, text: str) -> Item:
    if format is RESPONSES:
        return format.build_message("assistant", [{"type": "output_text", "text": text}])
    return format.build_message(
        format.model_role, text if format is CHAT else [format.build_text_part(text)]
    )


def calls_reply(format: Format, tool: str, ids: Sequence[str]) -> list[Item]:
    """The messages of one reply that calls `tool`, with no arguments, once for each id."""
    function = {"name": tool, "arguments": "{}"}
    if format is RESPONSES:
        return [{"type": "function_call", "call_id": one, **function} for one in ids]
    parts: list[Item]
    if format is CHAT:
        parts = [{"id": one, "type": "function", "function": dict(function)} for one in ids]
        return [{"role": "assistant", "content": None, "tool_calls": parts}]
    if format is ANTHROPIC:
        parts = [{"type": "tool_use", "id": one, "name": tool, "input": {}} for one in ids]
    else:
        parts = [{"function_call": {"id": one, "name": tool, "args": {}}} for one in ids]
    return [format.build_message(format.model_role, parts)]


def result_message(format: Format, call: Call, output: str) -> Item:
    """The message that answers one call of a `calls_reply`."""
    if format is RESPONSES:
        return {"type": call.kind, "call_id": call.id, "output": output}
    if format is CHAT:
        return {"role": "tool", "tool_call_id": call.id, "content": output}
    if format is GEMINI:
        response = {"id": call.id, "name": call.name, "response": {"output": output}}
        return format.build_message("user", [{"function_response": response}])
    return format.build_message(
        "user", [{"type": "tool_result", "tool_use_id": call.id, "content": output}]
    )


def compaction_item(format: Format) -> Item | None:
    """What a provider returns when it has compacted, or None if this one never does."""
    if format is RESPONSES:
        return {"type": "compaction", "encrypted_content": "opaque"}
    if format is ANTHROPIC:
        return format.build_message(
            "assistant", [{"type": "compaction", "content": "What came before."}]
        )
    return None
