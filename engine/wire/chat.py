"""The `messages` of OpenAI's Chat Completions API, which most other servers speak too."""

from typing import Any

from turncontext.fragments.base import Item
from turncontext.wire.format import ABORTED, Format, part_types
from turncontext.wire.items import as_dict, get_fields
from turncontext.wire.message import Call, Message, Result

_ATTACHMENTS = ("image_url", "input_audio", "file")  # each keeps its data in a field of that name
_REPLY_FIELDS = ("content", "refusal", "audio")
_REASONING_FIELDS = ("reasoning_content", "reasoning")  # as other servers return it


class ChatFormat(Format):
    name = "chat"
    dialect = "ChatCompletions"
    roles = ("developer", "system", "user")
    speaking_roles = ("user", "assistant", "developer", "system", "tool", "function")

    def read(self, raw: Any) -> Message:
        item = raw if type(raw) is dict else get_fields(raw)
        role, content = item.get("role"), item.get("content")
        if role == "user" or role == "developer" or role == "system":
            return Message(raw, role, self.get_texts(content))
        if role == "tool":
            call_id = item.get("tool_call_id")  # some servers give calls no id
            result = Result("tool", call_id, None if call_id else item.get("name"), raw, content)
            return Message(raw, "tool", (), (), (result,))
        if role == "function":
            result = Result("function", None, item.get("name"), raw, content)
            return Message(raw, "tool", (), (), (result,))
        if made := item.get("tool_calls"):
            calls = list(map(_call, made))
            return Message(raw, "model", (), calls)
        if call := item.get("function_call"):
            name = get_fields(call).get("name")
            return Message(raw, "model", (), (Call("function", None, name, call),))
        if content or role != "assistant" or any(map(item.get, _REPLY_FIELDS)):
            return Message(raw, "model")
        return Message(raw, "model", unfinished=(raw,))

    def recognises(self, item: Item) -> bool:
        return (
            item.get("role") in ("tool", "function")
            or ("role" in item and bool(item.get("tool_calls") or item.get("function_call")))
            or not part_types(item).isdisjoint(("image_url", "file"))
        )

    def unpack_response(self, response: Item) -> list[Any] | None:
        if not isinstance(choices := response.get("choices"), list):
            return None
        return [get_fields(choice).get("message") or choice for choice in choices[:1]]

    def is_part(self, item: Item) -> bool:
        return item.get("type") in ("text", *_ATTACHMENTS)

    def get_data_fields(self, part: Item) -> tuple[str, ...]:
        if "transcript" in part and "expires_at" in part:  # the sound of a reply
            return ("data",)
        return (part["type"],) if part.get("type") in _ATTACHMENTS else ()

    def build_aborted_result(self, call: Call) -> Item:
        if call.kind == "function":
            return {"role": "function", "name": call.name, "content": ABORTED}
        return {"role": "tool", "tool_call_id": call.id, "content": ABORTED}

    def append_to_result(self, message: Message, text: str) -> Item:
        return self.replace_content(message.raw, self.append_text(message.results[-1].output, text))

    def get_thought(self, part: Item) -> str | None:
        return next((t for t in map(part.get, _REASONING_FIELDS) if t and isinstance(t, str)), None)

    def get_author(self, raw: Any) -> object:
        return get_fields(raw).get("name")

    def drop_parts(self, raw: Any, unwanted: Any) -> Item | None:
        """Calls are fields of a reply here, and not parts."""
        gone, fields = set(map(id, unwanted)), get_fields(raw)
        if id(raw) in gone:
            return None
        rest = {k: v for k, v in as_dict(raw).items() if k not in ("tool_calls", "function_call")}
        calls = [call for call in fields.get("tool_calls") or () if id(call) not in gone]
        return rest | {"tool_calls": calls} if calls else rest


CHAT = ChatFormat()


def _call(call: Any) -> Call:
    fields = get_fields(call)
    name = get_fields(fields.get("function") or fields.get("custom") or {}).get("name")
    return Call("tool", fields.get("id"), name, call)
