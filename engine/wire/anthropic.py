"""The `messages` of Anthropic's Messages API.

Calls and thinking are blocks of a reply, and results are blocks of the next user turn. The server
also runs tools of its own. Their calls and results are both blocks of a reply, and a reply that
pauses in between leaves such a call open.
"""

from collections.abc import Sequence
from typing import Any

from turncontext.fragments.base import Item
from turncontext.templates.mends import ABORTED
from turncontext.wire.format import Format, find_part_types
from turncontext.wire.items import as_dict, get_fields
from turncontext.wire.message import Call, Message, Result, Speaker

_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_THINKING = ("thinking", "redacted_thinking")
_STREAM_EVENTS = (
    "message_start",
    "message_delta",
    "message_stop",
    "content_block_start",
    "content_block_delta",
    "content_block_stop",
    "ping",
    "error",
)
# No other format has blocks of these types, or blocks with these fields.
_OWN_TYPES = ("tool_use", "tool_result", "redacted_thinking", "container_upload", *_SERVER_CALLS)
_OWN_FIELDS = ("source", "signature", "tool_use_id")


class AnthropicFormat(Format):
    name = "anthropic"
    dialect = "AnthropicMessages"
    roles = ("user", "system")
    speaking_roles = ("user", "assistant", "system")
    results_are_parts = True
    system_turn_is_last = True
    system_prompt_is_a_message = False

    def recognises(self, item: Item) -> bool:
        types = find_part_types(item)
        if "clear_at" in item or not types.isdisjoint(_OWN_TYPES):
            return True
        if "role" not in item:
            return _has_own_field(item)
        # Responses has a compaction too, but as an item with no role.
        return "compaction" in types or any(map(_has_own_field, self.get_parts(item)))

    def is_part(self, item: Item) -> bool:
        return "type" in item and "role" not in item and item["type"] not in _STREAM_EVENTS

    def read(self, raw: Any) -> Message:
        item = raw if type(raw) is dict else get_fields(raw)
        role = item.get("role")
        content = item.get("content")
        if role == "assistant":
            return self._read_reply(raw, content)
        if role == "user":
            return self._read_user_turn(raw, content)
        speaker: Speaker = "developer" if role == "developer" else "system"
        if item.get("clear_at") == "next_user_message":
            # The model stops seeing this turn, so its text states nothing.
            return Message(raw, speaker)
        return Message(raw, speaker, self.get_texts(content))

    def _read_user_turn(self, raw: Any, content: object) -> Message:
        if type(content) is str:
            return Message(raw, "user", (content,))
        texts = []
        results = []
        blocks = self._get_blocks(content)
        for block in blocks:
            fields = block if type(block) is dict else get_fields(block)
            if fields.get("type") == "tool_result":
                call_id = fields.get("tool_use_id")
                output = fields.get("content")
                is_final = fields.get("status") != "running"
                results.append(Result("tool", call_id, None, block, output, is_final))
            elif isinstance(text := fields.get("text"), str):
                texts.append(text)
        if results and len(results) == len(blocks):
            return Message(raw, "tool", results=results)
        return Message(raw, "user", texts, results=results)

    def _read_reply(self, raw: Any, content: object) -> Message:
        if type(content) is str and content:
            return Message(raw, "model")
        blocks = self._get_blocks(content)
        if not blocks:
            return Message(raw, "model", unfinished=(raw,))
        calls = []
        results = []
        final_thinking = []  # The thinking blocks that nothing else has followed so far.
        compacts = False
        for block in blocks:
            fields = block if type(block) is dict else get_fields(block)
            kind = fields.get("type")
            if kind in _THINKING:
                final_thinking.append(block)
                continue
            final_thinking = []
            if kind == "text":
                if len(blocks) == 1 and not fields.get("text"):
                    return Message(raw, "model", unfinished=(raw,))
            elif kind == "tool_use":
                calls.append(Call("tool", fields.get("id"), None, block))
            elif kind in _SERVER_CALLS:
                calls.append(Call("server", fields.get("id"), None, block, "paused"))
            elif call_id := fields.get("tool_use_id"):
                results.append(Result("server", call_id, None, block, None))
            elif kind == "compaction" and fields.get("content") is not None:
                compacts = True  # One with no content has failed, and replaces nothing.
        return Message(raw, "model", (), calls, results, final_thinking, compacts)

    def _get_blocks(self, content: object) -> list[Any]:
        """`to_parts`, with a quick path for the commonest content."""
        if type(content) is list and len(content) == 1 and type(content[0]) is dict:
            return content
        return self.to_parts(content)

    def unpack_response(self, response: Item) -> list[Any] | None:
        has_metadata = "stop_reason" in response or "usage" in response
        if response.get("role") != "assistant" or not has_metadata:
            return None
        return [self.build_message("assistant", response.get("content") or [])]

    def get_data_fields(self, part: Item) -> tuple[str, ...]:
        kind = part.get("type")
        if kind == "container_upload":
            return ("file_id",)
        source = part.get("source")
        if kind not in ("image", "document") or not isinstance(source, dict):
            return ()
        is_text = source.get("type") in ("text", "content")
        return () if is_text else ("source",)

    def get_thought(self, part: Item) -> str | None:
        return part.get("thinking") if part.get("type") == "thinking" else None

    def build_aborted_result(self, call: Call) -> Item:
        block: Item = {"type": "tool_result", "tool_use_id": call.id, "content": ABORTED}
        if toolset := get_fields(call.part).get("toolset_name"):
            block["toolset_name"] = toolset
        block["is_error"] = True
        return self.build_message("user", [block])

    def append_to_result(self, message: Message, text: str) -> Item:
        last = message.results[-1]
        extended = as_dict(last.part) | {"content": self.append_text(last.output, text)}
        blocks = self.get_parts(message.raw)
        blocks = [extended if block is last.part else block for block in blocks]
        return self.replace_content(message.raw, blocks)

    def build_calls(self, tool: str, ids: Sequence[str]) -> list[Item]:
        calls = [{"type": "tool_use", "id": call_id, "name": tool, "input": {}} for call_id in ids]
        return [self.build_message("assistant", calls)]

    def build_result(self, call: Call, output: str) -> Item:
        block = {"type": "tool_result", "tool_use_id": call.id, "content": output}
        return self.build_message("user", [block])

    def build_compaction(self) -> Item:
        block = {"type": "compaction", "content": "What came before."}
        return self.build_message("assistant", [block])


ANTHROPIC = AnthropicFormat()


def _has_own_field(block: object) -> bool:
    fields = get_fields(block)
    return "type" in fields and not fields.keys().isdisjoint(_OWN_FIELDS)
