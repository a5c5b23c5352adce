"""The `messages` of Anthropic's Messages API, in which calls and results are blocks of a turn."""

from typing import Any

from turncontext.fragments.base import Item
from turncontext.wire.format import ABORTED, Format, part_types
from turncontext.wire.items import as_dict, get_fields
from turncontext.wire.message import Call, Message, Result, Speaker

_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_THINKING = ("thinking", "redacted_thinking")
_STREAM_EVENTS = (
    *("message_start", "message_delta", "message_stop", "ping", "error"),
    *("content_block_start", "content_block_delta", "content_block_stop"),
)
_OWN_TYPES = ("tool_use", "tool_result", "redacted_thinking", "container_upload", *_SERVER_CALLS)


class AnthropicFormat(Format):
    name = "anthropic"
    dialect = "AnthropicMessages"
    roles = ("user", "system")
    speaking_roles = ("user", "assistant", "system")
    results_are_parts = True
    system_turn_is_last = True

    def read(self, raw: Any) -> Message:
        item = raw if type(raw) is dict else get_fields(raw)
        role, content = item.get("role"), item.get("content")
        if role == "assistant":
            if type(content) is str and content:
                return Message(raw, "model")
            return self._read_reply(raw, content)
        if role != "user":
            # The model stops seeing a turn that is cleared, so it states nothing.
            is_cleared = item.get("clear_at") == "next_user_message"
            speaker: Speaker = "developer" if role == "developer" else "system"
            return Message(raw, speaker, () if is_cleared else self.get_texts(content))
        if type(content) is str:
            return Message(raw, "user", (content,))
        texts, results = [], []
        blocks = self._blocks(content)
        for block in blocks:
            fields = block if type(block) is dict else get_fields(block)
            if fields.get("type") == "tool_result":
                call_id, is_final = fields.get("tool_use_id"), fields.get("status") != "running"
                results.append(
                    Result("tool", call_id, None, block, fields.get("content"), is_final)
                )
            elif isinstance(text := fields.get("text"), str):
                texts.append(text)
        only_results = results and len(results) == len(blocks)
        return Message(raw, "tool" if only_results else "user", texts, (), results)

    def _read_reply(self, raw: Any, content: object) -> Message:
        calls, results, thinking, compacts = [], [], [], False
        blocks = self._blocks(content) if content else ()
        for block in blocks:
            fields = block if type(block) is dict else get_fields(block)
            kind = fields.get("type")
            if kind in _THINKING:
                thinking.append(block)
                continue
            if thinking:
                thinking = []
            if kind == "text":
                if not fields.get("text") and len(blocks) == 1:
                    return Message(raw, "model", unfinished=(raw,))
                continue
            if kind == "tool_use":
                calls.append(Call("tool", fields.get("id"), None, block))
            elif kind in _SERVER_CALLS:
                calls.append(Call("server", fields.get("id"), None, block, "paused"))
            elif call_id := fields.get("tool_use_id"):
                results.append(Result("server", call_id, None, block, None))
            elif kind == "compaction":
                compacts |= fields.get("content") is not None  # None is one that failed
        return Message(raw, "model", (), calls, results, thinking if blocks else (raw,), compacts)

    def _blocks(self, content: object) -> list[Any]:
        is_usual = type(content) is list and len(content) == 1 and type(content[0]) is dict
        return content if is_usual else self.to_parts(content)  # type: ignore[return-value]

    def recognises(self, item: Item) -> bool:
        if "clear_at" in item or not part_types(item).isdisjoint(_OWN_TYPES):
            return True
        blocks = map(get_fields, self.to_parts(item.get("content")) if "role" in item else [item])
        return any(
            "type" in block and not block.keys().isdisjoint(("source", "signature", "tool_use_id"))
            for block in blocks
        ) or ("role" in item and "compaction" in part_types(item))

    def unpack_response(self, response: Item) -> list[Any] | None:
        if response.get("role") != "assistant" or not {"stop_reason", "usage"} & response.keys():
            return None
        return [self.build_message("assistant", response.get("content") or [])]

    def is_part(self, item: Item) -> bool:
        return "type" in item and "role" not in item and item["type"] not in _STREAM_EVENTS

    def get_data_fields(self, part: Item) -> tuple[str, ...]:
        kind, source = part.get("type"), part.get("source")
        if kind == "container_upload":
            return ("file_id",)
        if kind not in ("image", "document") or not isinstance(source, dict):
            return ()
        return () if source.get("type") in ("text", "content") else ("source",)

    def build_aborted_result(self, call: Call) -> Item:
        block = {"type": "tool_result", "tool_use_id": call.id, "content": ABORTED}
        if toolset := get_fields(call.part).get("toolset_name"):
            block["toolset_name"] = toolset
        return self.build_message("user", [block | {"is_error": True}])

    def append_to_result(self, message: Message, text: str) -> Item:
        last = message.results[-1]
        closed = as_dict(last.part) | {"content": self.append_text(last.output, text)}
        blocks = [closed if block is last.part else block for block in self.get_parts(message.raw)]
        return self.replace_content(message.raw, blocks)

    def get_thought(self, part: Item) -> str | None:
        return part.get("thinking") if part.get("type") == "thinking" else None


ANTHROPIC = AnthropicFormat()
