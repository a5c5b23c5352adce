"""The `messages` of OpenAI's Chat Completions API, which most other servers speak too.

Calls are a field of the reply, `tool_calls`, and each result is a message in the role "tool". The
older `function_call`, and its role "function", have names and no ids.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from turncontext.fragments.base import Item
from turncontext.templates.mends import ABORTED
from turncontext.wire.format import Format, find_part_types
from turncontext.wire.items import as_dict, get_fields
from turncontext.wire.message import Call, Message, Result

# Each of these types of part keeps its data in a field of the same name.
_ATTACHMENTS = ("image_url", "input_audio", "file")
_CALL_FIELDS = ("tool_calls", "function_call")
# Servers other than OpenAI return a reply's reasoning in one of these.
_REASONING_FIELDS = ("reasoning_content", "reasoning")


class ChatFormat(Format):
    name = "chat"
    dialect = "ChatCompletions"
    roles = ("developer", "system", "user")
    speaking_roles = ("user", "assistant", "developer", "system", "tool", "function")

    def recognises(self, item: Item) -> bool:
        if item.get("role") in ("tool", "function"):
            return True
        if "role" in item and any(map(item.get, _CALL_FIELDS)):
            return True
        return not find_part_types(item).isdisjoint(("image_url", "file"))

    def is_part(self, item: Item) -> bool:
        return item.get("type") in ("text", *_ATTACHMENTS)

    def read(self, raw: Any) -> Message:
        item = raw if type(raw) is dict else get_fields(raw)
        role = item.get("role")
        content = item.get("content")
        if role == "user" or role == "developer" or role == "system":
            return Message(raw, role, self.get_texts(content))
        if role == "tool":
            call_id = item.get("tool_call_id")
            # Some servers give calls no id. The tool's name then finds the call.
            name = None if call_id else item.get("name")
            return Message(raw, "tool", results=(Result("tool", call_id, name, raw, content),))
        if role == "function":
            result = Result("function", None, item.get("name"), raw, content)
            return Message(raw, "tool", results=(result,))
        if calls := item.get("tool_calls"):
            return Message(raw, "model", calls=[_read_call(call) for call in calls])
        if call := item.get("function_call"):
            name = get_fields(call).get("name")
            return Message(raw, "model", calls=(Call("function", None, name, call),))
        is_empty = not (content or item.get("refusal") or item.get("audio"))
        if is_empty and role == "assistant":
            return Message(raw, "model", unfinished=(raw,))
        return Message(raw, "model")

    def unpack_response(self, response: Item) -> list[Any] | None:
        choices = response.get("choices")
        if not isinstance(choices, list):
            return None
        # A chunk of a stream has no `message`. Its choice is returned, for the caller to refuse.
        return [get_fields(choice).get("message") or choice for choice in choices[:1]]

    def get_data_fields(self, part: Item) -> tuple[str, ...]:
        is_spoken_reply = "transcript" in part and "expires_at" in part
        if is_spoken_reply:
            return ("data",)
        if part.get("type") in _ATTACHMENTS:
            return (part["type"],)
        return ()

    def get_thought(self, part: Item) -> str | None:
        for field in _REASONING_FIELDS:
            thought = part.get(field)
            if thought and isinstance(thought, str):
                return thought
        return None

    def get_call_fields(self, call: Call) -> Item:
        return _get_function(get_fields(call.part))

    def get_author(self, raw: Any) -> object:
        return get_fields(raw).get("name")

    def build_aborted_result(self, call: Call) -> Item:
        return self.build_result(call, ABORTED)

    def drop_parts(self, raw: Any, unwanted: Iterable[Any]) -> Item | None:
        """The only parts that are ever dropped here are calls, which are fields of a reply."""
        to_drop = set(map(id, unwanted))
        if id(raw) in to_drop:
            return None
        reply = {key: value for key, value in as_dict(raw).items() if key not in _CALL_FIELDS}
        calls = get_fields(raw).get("tool_calls") or ()
        kept = [call for call in calls if id(call) not in to_drop]
        if kept:
            reply["tool_calls"] = kept
        return reply

    def append_to_result(self, message: Message, text: str) -> Item | None:
        output = get_fields(message.raw).get("content")
        return self.replace_content(message.raw, self.append_text(output, text))

    def build_reply(self, text: str) -> Item:
        return self.build_message("assistant", text)

    def build_calls(self, tool: str, ids: Sequence[str]) -> list[Item]:
        calls = [
            {"id": call_id, "type": "function", "function": {"name": tool, "arguments": "{}"}}
            for call_id in ids
        ]
        return [{"role": "assistant", "content": None, "tool_calls": calls}]

    def build_result(self, call: Call, output: str) -> Item:
        if call.kind == "function":
            return {"role": "function", "name": call.name, "content": output}
        return {"role": "tool", "tool_call_id": call.id, "content": output}


CHAT = ChatFormat()


def _read_call(call: Any) -> Call:
    fields = get_fields(call)
    return Call("tool", fields.get("id"), _get_function(fields).get("name"), call)


def _get_function(call: Item) -> Item:
    """A tool call has its name and arguments one level down. The older function call does not."""
    return get_fields(call.get("function") or call.get("custom") or call)
