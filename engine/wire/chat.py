"""The `messages` of OpenAI's Chat Completions API, which most other servers speak too.

Calls are a field of the reply, `tool_calls`, and each result is a message in the role "tool". The
older `function_call`, and its role "function", have names and no ids.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from turncontext.fragments.base import Item
from turncontext.templates.mends import ABORTED
from turncontext.wire.format import (
    BETWEEN_TEXTS,
    BodyPaths,
    Format,
    drop_last_uses,
    find_part_types,
    get_name,
    has_unusual_parts,
    log_mend,
    mend_arguments,
    replace_in_order,
)
from turncontext.wire.items import as_dict, get_fields
from turncontext.wire.message import Call, Message, Result
from turncontext.wire.usage import Footprint, Usage, get_count, get_record

# Each of these types of part keeps its data in a field of the same name.
_ATTACHMENTS = ("image_url", "input_audio", "file")
_CALL_FIELDS = ("tool_calls", "function_call")
# LiteLLM returns Claude's signed thinking as `thinking_blocks`.
_PART_FIELDS = (*_CALL_FIELDS, "thinking_blocks")
# Servers other than OpenAI return a reply's reasoning in one of these.
_REASONING_FIELDS = ("reasoning_content", "reasoning")
# Where DeepSeek and Mistral report the tokens that were read from the cache.
_OTHER_CACHE_COUNTS = ("prompt_cache_hit_tokens", "num_cached_tokens")


class ChatFormat(Format):
    name = "chat"
    dialect = "ChatCompletions"
    roles = ("developer", "system", "user")
    speaking_roles = ("user", "assistant", "developer", "system", "tool", "function")
    body_paths = BodyPaths(
        tools=("tools", "functions"),
        cache_keys=(
            "model",
            "parallel_tool_calls",
            "response_format",
            "reasoning_effort",
            "verbosity",
            "prompt_cache_key",
            "service_tier",
            "cache_salt",
            "chat_template_kwargs",
        ),
    )
    example_tool = '{"type": "function", "function": {"name": …, "parameters": {…}}}'
    # It is the one shape that every chat template and gateway carries.
    inline_by_default = True
    arguments_are_text = True
    # OpenAI takes 40 characters. LiteLLM carries Gemini's signature in a longer id, which stays.
    call_id_pattern: ClassVar[re.Pattern[str] | None] = re.compile(r".{1,40}|.+?__thought__.+")
    cache_mark_field: ClassVar[str | None] = "cache_control"  # Gateways pass it on to Anthropic.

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
        is_odd = type(content) is not str and has_unusual_parts(content, ("text",))
        if role == "user" or role == "developer" or role == "system":
            return Message(raw, role, self.get_texts(content), is_odd=is_odd)
        if role == "tool":
            call_id = item.get("tool_call_id") or None
            # Some servers give calls no id. The tool's name then finds the call.
            name = None if call_id else item.get("name")
            result = Result("tool", call_id, name, raw, content)
            return Message(raw, "tool", results=(result,), is_odd=is_odd)
        if role == "function":
            result = Result("function", None, item.get("name"), raw, content)
            return Message(raw, "tool", results=(result,))
        if calls := item.get("tool_calls"):
            is_odd = is_odd and bool(content)
            return Message(raw, "model", calls=tuple(map(_read_call, calls)), is_odd=is_odd)
        if call := item.get("function_call"):
            name = get_fields(call).get("name")
            return Message(raw, "model", calls=(Call("function", None, name, call),))
        if role != "assistant":
            return Message(raw, "model", is_odd=True)
        if not (content or item.get("refusal") or item.get("audio")):
            return Message(raw, "model", unfinished=(raw,))
        return Message(raw, "model", is_odd=is_odd or calls is not None)

    def unpack_response(self, response: Item) -> list[Any] | None:
        choices = response.get("choices")
        if not isinstance(choices, list):
            return None
        # A chunk of a stream has no `message`. Its choice is returned, for the caller to refuse.
        return [get_fields(choice).get("message") or choice for choice in choices[:1]]

    def read_usage(self, response: Item) -> Footprint:
        fields = get_record(response, "usage")
        details = get_record(fields, "prompt_tokens_details")
        whole_input = get_count(fields, "prompt_tokens")
        read = get_count(details, "cached_tokens") or get_count(fields, *_OTHER_CACHE_COUNTS)
        output = get_count(fields, "completion_tokens")
        reasoning = get_count(get_record(fields, "completion_tokens_details"), "reasoning_tokens")
        if get_count(fields, "total_tokens") == whole_input + output + reasoning:
            output += reasoning  # This server counts reasoning apart from the completion.
        usage = Usage(whole_input, read, get_count(details, "cache_write_tokens"), output)

        reasoning = min(reasoning, output)
        replies = map(get_fields, self.unpack_response(response) or ())
        if any(self.get_thought(reply) or reply.get("reasoning_details") for reply in replies):
            return Footprint(usage, whole_input, output, turn_reasoning=reasoning)
        return Footprint(usage, whole_input, output - reasoning)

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
        """The only parts that are ever dropped here are calls and thinking, a reply's fields."""
        to_drop = Counter(map(id, unwanted))
        if id(raw) in to_drop:
            return None
        fields = get_fields(raw)
        reply = {key: value for key, value in as_dict(raw).items() if key not in _PART_FIELDS}
        for key in ("tool_calls", "thinking_blocks"):
            if kept := drop_last_uses(fields.get(key) or (), to_drop):
                reply[key] = kept
        call = fields.get("function_call")
        if call and id(call) not in to_drop:
            reply["function_call"] = call
        return reply

    def replace_parts(self, raw: Any, changes: Iterable[tuple[Any, Item]]) -> Item:
        """A reply's parts are its calls here."""
        changes = list(changes)
        calls = replace_in_order(get_fields(raw)["tool_calls"], changes)
        reply = as_dict(raw) | {"tool_calls": calls}
        if details := reply.get("reasoning_details"):
            # OpenRouter ties Gemini's signature to its call by the call's id.
            new_ids = {get_fields(old).get("id"): get_fields(new).get("id") for old, new in changes}
            reply["reasoning_details"] = [_rename_detail(one, new_ids) for one in details]
        return reply

    def replace_call_id(self, part: Any, call_id: str) -> Item:
        fields = as_dict(part)
        return fields | {"tool_call_id" if fields.get("role") == "tool" else "id": call_id}

    def name_tool(self, definition: Item) -> str | None:
        kind = definition.get("type")
        return get_name(definition.get(kind)) if kind in ("function", "custom") else None

    def append_to_result(self, message: Message, text: str) -> Item | None:
        output = get_fields(message.raw).get("content")
        return self.replace_content(message.raw, self.append_text(output, text))

    def clean(self, message: Message) -> Any:
        raw = message.raw
        if not message.calls:
            return self._clean_without_calls(message)
        changes = []
        for call in message.calls:
            function = self.get_call_fields(call)
            arguments = mend_arguments(function.get("arguments"))
            if arguments is None:
                continue
            if call.kind == "function":
                return as_dict(raw) | {
                    "function_call": as_dict(call.part) | {"arguments": arguments}
                }
            fields = as_dict(call.part)
            fields = fields | {"function": as_dict(fields["function"]) | {"arguments": arguments}}
            changes.append((call.part, fields))
        return self.replace_parts(raw, changes) if changes else raw

    def _clean_without_calls(self, message: Message) -> Any:
        item = get_fields(message.raw)
        if message.speaker == "user" and item.get("content") in (None, []):
            log_mend("dropped a turn with no content")
            return None
        if item.get("tool_calls") == []:
            log_mend("dropped an empty list of calls")
            return self.drop_parts(message.raw, ())
        return message.raw

    def needs_joining(self, replies: Sequence[Message], *, is_inline: bool) -> bool:
        """Results must follow their calls at once, and reasoning alone is no message.

        Inline, all replies in a row are joined, since many templates want turns to alternate.
        """
        if any(reply.calls or reply.unfinished for reply in replies[:-1]):
            return True
        items = [get_fields(reply.raw) for reply in replies]
        speakers = {(item.get("role"), item.get("name")) for item in items}
        return is_inline and len(speakers) == 1

    def join_messages(self, role: str, raws: Sequence[Any]) -> Item:
        items = [as_dict(raw) for raw in raws]
        joined: Item = {"role": role, "content": None}
        for item in items:
            joined |= {key: value for key, value in item.items() if value}
        for field in ("content", *_REASONING_FIELDS):
            pieces = [item[field] for item in items if item.get(field)]
            if pieces and all(isinstance(piece, str) for piece in pieces):
                joined[field] = BETWEEN_TEXTS.join(pieces)
            elif pieces and field == "content":
                joined[field] = [part for piece in pieces for part in self.to_parts(piece)]
        for field in joined.keys() & {"tool_calls", "thinking_blocks", "reasoning_details"}:
            joined[field] = [member for item in items for member in item.get(field) or ()]
        return joined

    def find_signed_thinking(self, raw: Any) -> list[Any]:
        return list(get_fields(raw).get("thinking_blocks") or ())

    def has_failed(self, response: Item) -> bool:
        for choice in map(get_fields, response["choices"][:1]):
            if choice.get("finish_reason") in ("length", "content_filter", "error"):
                return True
            if get_fields(choice.get("message") or {}).get("refusal"):
                return True
        return False

    def build_reply(self, text: str) -> Item:
        return self.build_message("assistant", text)

    def build_calls(self, tool: str, ids: Sequence[str]) -> list[Item]:
        calls = [
            {"id": call_id, "type": "function", "function": {"name": tool, "arguments": "{}"}}
            for call_id in ids
        ]
        return [{"role": "assistant", "content": None, "tool_calls": calls}]

    def add_thinking(self, reply: list[Item], thought: str, signature: str) -> list[Item]:
        return [reply[0] | {"reasoning_content": thought}]

    def build_result(self, call: Call, output: str) -> Item:
        if call.kind == "function":
            return {"role": "function", "name": call.name, "content": output}
        return {"role": "tool", "tool_call_id": call.id, "content": output}


CHAT = ChatFormat()


def _read_call(call: Any) -> Call:
    fields = get_fields(call)
    return Call("tool", fields.get("id") or None, _get_function(fields).get("name"), call)


def _rename_detail(detail: Any, new_ids: Mapping[Any, Any]) -> Any:
    old_id = get_fields(detail).get("id")
    if not old_id or old_id not in new_ids:
        return detail
    return as_dict(detail) | {"id": new_ids[old_id]}


def _get_function(call: Item) -> Item:
    """A tool call has its name and arguments one level down. The older function call does not."""
    return get_fields(call.get("function") or call.get("custom") or call)
