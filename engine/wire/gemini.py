"""The `contents` of Gemini's generateContent API.

A turn has `parts`, and a part has no type: its one field says what it is. Calls may have no id.

The client spells a field in snake case and the REST API in camel case, and the client takes both.
In place of a turn it also takes a string, a part, a PIL image, an uploaded file or a list of those.
"""

import base64
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from inspect import isroutine
from typing import Any

from turncontext.fragments.base import Item
from turncontext.templates.mends import ABORTED, START_LEFT_OUT
from turncontext.wire.format import BETWEEN_TEXTS, BodyPaths, Format, get_name, log_mend
from turncontext.wire.gemini_streams import assemble_calls, get_call, is_streamed
from turncontext.wire.items import as_dict, get_fields, is_record
from turncontext.wire.message import Call, Exchange, Message, Result, Speaker
from turncontext.wire.usage import Footprint, Usage, get_count, get_record

_DATA_FIELDS = ("inline_data", "inlineData", "file_data", "fileData")
_TOOL_FIELDS = ("function_call", "functionCall", "function_response", "functionResponse")
# The results of the server's own tools, which are parts of a reply.
_SERVER_RESULTS = ("code_execution_result", "codeExecutionResult", "tool_response", "toolResponse")
_SIGNATURE_FIELDS = ("thought_signature", "thoughtSignature")
# Every other field of a part holds a record or a flag.
_STRING_FIELDS = ("text", "media_processing", "mediaProcessing", *_SIGNATURE_FIELDS)
_RESPONSE_FIELDS = ("candidates", "prompt_feedback", "promptFeedback")
# Gemini's documented stand-in for a missing signature. Signatures are bytes, so it goes as base64.
_NO_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()
# The field of a tool that lists functions, in both spellings.
_DECLARATIONS = ("function_declarations", "functionDeclarations")
# The fields that each turn on one of Google's own tools, in lower case and without underscores.
_OWN_TOOLS = re.compile(
    r"\w*(?:search|retrieval)|codeexecution|computeruse|googlemaps|mcpservers|urlcontext"
)


class GeminiFormat(Format):
    name = "gemini"
    dialect = "Gemini"
    roles = ("user",)
    # Older guides give results the role "tool" or "function".
    speaking_roles = (None, "user", "model", "tool", "function")
    model_role = "model"
    body_paths = BodyPaths(
        messages=("contents",),
        system=(
            "system_instruction",
            "systemInstruction",
            "config.system_instruction",
            "config.systemInstruction",
        ),
        tools=("config.tools", "tools"),
        cache_keys=(
            "model",
            "cached_content",
            "cachedContent",
            "config.cached_content",
            "config.cachedContent",
        ),
        thinking=(
            "config.thinking_config.thinking_budget",
            "config.thinking_config.thinking_level",
        ),
    )
    example_tool = '{"function_declarations": [{"name": …, "parameters": {…}}]}'
    free_form_fields = ("args", "response")
    takes_string_content = False
    results_are_parts = True
    results_come_together = True
    results_stand_alone = True
    system_prompt_is_a_message = False

    def recognises(self, item: Item) -> bool:
        if "type" in item:
            return False
        if "parts" in item:
            return True
        return "role" not in item and any(map(item.get, _TOOL_FIELDS))

    def could_hold(self, item: Item) -> bool:
        if "role" in item:
            return len(item) == 1  # The client leaves out `parts` where there are none.
        return item.get("type") != "text"

    def is_part(self, item: Item) -> bool:
        return item.keys().isdisjoint(("parts", "role", "type", "content"))

    def knows_part(self, part: Item) -> bool:
        """A kind of part that we do not know passes too, since the API keeps adding them."""
        is_upload = "uri" in part and "mime_type" in part
        others = (value for name, value in part.items() if name not in _STRING_FIELDS)
        return is_upload or all(isinstance(one, bool | None) or is_record(one) for one in others)

    def is_message(self, item: Item) -> bool:
        return "content" not in item and "type" not in item

    def read(self, raw: Any) -> Message:
        parts = raw.get("parts") if type(raw) is dict else None
        if type(parts) is list:
            role = raw.get("role")
        else:
            role = _get_role(raw)
            parts = self.get_parts(raw)
        texts = []
        calls = []
        results = []
        is_odd = not parts or role not in self.speaking_roles
        final_thoughts = []  # The thoughts that nothing else has followed so far.
        for part in parts:
            fields = part if type(part) is dict else _get_part_fields(part)
            if fields.get("thought") and not any(map(fields.get, _TOOL_FIELDS + _SERVER_RESULTS)):
                final_thoughts.append(part)
                continue
            final_thoughts = []
            if isinstance(text := fields.get("text"), str):
                texts.append(text)
                is_odd = is_odd or not text or "type" in fields
            elif (call := get_call(fields)) is not None:
                if call.get("name"):
                    calls.append(Call("function", call.get("id") or None, call["name"], part))
                is_odd = is_odd or is_streamed(call)
            elif result := fields.get("function_response") or fields.get("functionResponse"):
                results.append(_read_result(part, get_fields(result)))
            else:
                is_odd = True
        # Tuples spare the garbage collector a long history's worth of lists, most of them empty.
        if role == "model" or calls:
            unfinished = tuple(final_thoughts) if parts else (raw,)
            return Message(raw, "model", (), tuple(calls), (), unfinished, is_odd=is_odd)
        if results and len(results) == len(parts):
            return Message(raw, "tool", (), (), tuple(results))
        speaker: Speaker = "developer" if role == "developer" else "user"
        return Message(raw, speaker, tuple(texts), (), tuple(results), is_odd=is_odd)

    def unpack_response(self, response: Item) -> list[Any] | None:
        if response.keys().isdisjoint(_RESPONSE_FIELDS):
            return None
        candidates = response.get("candidates")
        if not candidates:  # The prompt was blocked.
            return []
        content = get_fields(candidates[0]).get("content")
        has_parts = content and get_fields(content).get("parts")
        return [content] if has_parts else []

    def read_usage(self, response: Item) -> Footprint:
        """The prompt's count leaves out what a server's tools read, as the next request does."""
        fields = get_record(response, "usage_metadata", "usageMetadata")
        whole_input = get_count(fields, "prompt_token_count", "promptTokenCount")
        read = get_count(fields, "cached_content_token_count", "cachedContentTokenCount")
        words = get_count(fields, "candidates_token_count", "candidatesTokenCount")
        thoughts = get_count(fields, "thoughts_token_count", "thoughtsTokenCount")
        usage = Usage(whole_input, read, output=words + thoughts)

        # That count covers every candidate, and only the first is kept.
        reply = words // max(len(response.get("candidates") or ()), 1)
        turns = self.unpack_response(response) or ()
        parts = [_get_part_fields(part) for turn in turns for part in self.get_parts(turn)]
        if any(part.get("thought_signature") or part.get("thoughtSignature") for part in parts):
            reply += thoughts  # A signature brings the thoughts back.
        return Footprint(usage, whole_input, reply)

    def get_data_fields(self, part: Item) -> tuple[str, ...]:
        return tuple(name for name in _DATA_FIELDS if is_record(part.get(name)))

    def get_thought(self, part: Item) -> str | None:
        return part.get("text") if part.get("thought") else None

    def get_call_fields(self, call: Call) -> Item:
        return get_call(get_fields(call.part)) or {}

    def get_parts(self, raw: Any) -> list[Any]:
        is_turn = is_record(raw) and not self.is_part(get_fields(raw))
        if is_turn:
            return self.to_parts(get_fields(raw).get("parts") or [])
        return self.to_parts(raw)

    def get_text(self, part: Any) -> str | None:
        fields = _get_part_fields(part)
        return None if fields.get("thought") else super().get_text(fields)

    def is_plain(self, raw: Any) -> bool:
        return all(_get_part_fields(part).keys() == {"text"} for part in self.get_parts(raw))

    def to_json(self, given: object) -> Item:
        item: Item = _to_json(given)
        return item

    def to_parts(self, content: object) -> list[Any]:
        """Unlike in other formats, a part need not be a record: it may be a PIL image."""
        pieces = content if isinstance(content, list | tuple) else [content]
        return [self.build_text_part(one) if isinstance(one, str) else one for one in pieces]

    def build_text_part(self, text: str) -> Item:
        return {"text": text}

    def build_message(self, role: str, content: str | list[Any]) -> Item:
        return {"role": role, "parts": self.to_parts(content)}

    def build_aborted_result(self, call: Call) -> Item:
        return self._build_response(call, {"error": ABORTED})

    def replace_content(self, raw: Any, content: str | list[Any]) -> Any:
        if any(_is_upload(part) or not is_record(part) for part in self.to_parts(content)):
            # The client makes parts of images and uploads only when they stand in a bare list.
            return content
        return self.build_message(_get_role(raw) or "user", content)

    def drop_parts(self, raw: Any, unwanted: Iterable[Any]) -> Item | None:
        """Only a reply's first call is signed. If that goes, the next needs the stand-in."""
        rest = super().drop_parts(raw, unwanted)
        if rest is None:
            return None
        before = self.read(raw).calls
        reply = self.read(rest)
        if (
            reply.calls
            and _has_signature(before[0].part)
            and not _has_signature(reply.calls[0].part)
        ):
            rest = self._mark_as_unsigned(reply).raw
        return rest

    def name_tool(self, definition: Item) -> str | None:
        if len(definition) != 1:
            return None
        [(field, value)] = definition.items()
        if field in _DECLARATIONS:
            return get_name(value[0]) if isinstance(value, list) and value else None
        name = str(field).replace("_", "").lower()
        return name if _OWN_TOOLS.fullmatch(name) else None

    def split_tools(self, entry: Item) -> list[Item]:
        """One entry may declare several functions, and turn on Google's own tools beside them."""
        definitions: list[Item] = []
        for field, value in entry.items():
            if field in _DECLARATIONS and isinstance(value, list | tuple):
                definitions += [{_DECLARATIONS[0]: [function]} for function in value]
            elif value is None:
                continue
            elif self.name_tool({field: value}) is None:
                return [entry]
            else:
                definitions.append({field: value})
        is_blank_entry = all(value is None for value in entry.values())
        return [entry] if is_blank_entry else definitions

    def join_tools(self, definitions: list[Item]) -> list[Item]:
        functions = [one for tool in definitions for one in tool.get(_DECLARATIONS[0], ())]
        others = [tool for tool in definitions if _DECLARATIONS[0] not in tool]
        return [{_DECLARATIONS[0]: functions}, *others] if functions else others

    def name_tools(self, entry: Any) -> list[str]:
        """The client also takes a Python function, and declares it under that function's name."""
        return [entry.__name__] if isroutine(entry) else super().name_tools(entry)

    def append_to_result(self, message: Message, text: str) -> Item:
        last = message.results[-1]
        part = as_dict(last.part)
        field = "function_response" if part.get("function_response") else "functionResponse"
        result = as_dict(part[field]) | {"response": _append_to_response(last.output, text)}
        extended = part | {field: result}
        parts = [extended if one is last.part else one for one in self.get_parts(message.raw)]
        return self.build_message("user", parts)

    def continues_a_call(self, message: Message) -> bool:
        calls = (get_call(_get_part_fields(part)) for part in self.get_parts(message.raw))
        return any(call is not None and not call.get("name") for call in calls)

    def clean(self, message: Message) -> Any:
        parts = self.get_parts(message.raw)
        assembled = assemble_calls(parts)
        kept = [part for part in assembled if not _is_empty(part)]
        if kept and message.speaker == "model":
            # Gemini takes a reply's empty text back, beside other parts.
            kept = [one for one in assembled if not _is_empty(one) or self.get_text(one) == ""]
        if len(kept) == len(parts) > 0 and all(map(operator.is_, kept, parts)):
            return message.raw
        log_mend("dropped an empty part, or assembled a call that was streamed in pieces")
        return self.replace_content(message.raw, kept) if kept else None

    def needs_joining(self, replies: Sequence[Message], *, is_inline: bool) -> bool:
        """A turn with calls must come right after the user's, and right before their results."""
        return any(reply.calls for reply in replies)

    def mend_exchanges(self, exchanges: list[Exchange]) -> list[Exchange]:
        self._sign_calls(exchanges)
        opening_replies = exchanges[0].replies
        if opening_replies and opening_replies[0].calls:
            log_mend("put a user turn before a call that opens the history")
            opening = self.read(self.build_input([START_LEFT_OUT]))
            return [Exchange([], [], [opening]), *exchanges]
        return exchanges

    def _sign_calls(self, exchanges: list[Exchange]) -> None:
        """Gemini 3 demands a signature on each reply's first call, and signs each itself.

        Older models demand none, and sign only the first reply to the user. So a missing signature
        is filled in only where earlier calls show that it is needed:

        - A reply to tool results was signed, which only the newer models do.
        - A signed reply came just before, and its calls were aborted. The two may be pieces of one.
        """
        signs_every_reply = False
        follows_results = False
        follows_a_signed_piece = False
        for exchange in exchanges:
            is_signed = False
            if exchange.replies and exchange.replies[0].calls:
                (reply,) = exchange.replies
                is_signed = _has_signature(reply.calls[0].part)
                if is_signed:
                    signs_every_reply = signs_every_reply or follows_results
                elif signs_every_reply or follows_a_signed_piece:
                    exchange.replies = [self._mark_as_unsigned(reply)]
                    is_signed = True
            follows_results = bool(exchange.answers) and not exchange.inputs
            follows_a_signed_piece = is_signed and follows_results and _is_aborted(exchange)

    def _mark_as_unsigned(self, reply: Message) -> Message:
        log_mend("marked a call as having no signature")
        first = reply.calls[0].part
        field = "thoughtSignature" if "functionCall" in get_fields(first) else "thought_signature"
        marked = self.to_json(first) | {field: _NO_SIGNATURE}
        return self.read(self.replace_parts(reply.raw, [(first, marked)]))

    def has_failed(self, response: Item) -> bool:
        candidates = response.get("candidates")
        if not candidates:
            return True
        first = get_fields(candidates[0])
        return (first.get("finish_reason") or first.get("finishReason")) not in (None, "STOP")

    def build_calls(self, tool: str, ids: Sequence[str]) -> list[Item]:
        calls = [{"function_call": {"id": call_id, "name": tool, "args": {}}} for call_id in ids]
        return [self.build_message("model", calls)]

    def add_thinking(self, reply: list[Item], thought: str, signature: str) -> list[Item]:
        first, *others = self.get_parts(reply[0])
        return [self.replace_content(reply[0], [first | {"thought_signature": signature}, *others])]

    def build_result(self, call: Call, output: str) -> Item:
        return self._build_response(call, {"output": output})

    def _build_response(self, call: Call, response: Item) -> Item:
        result: Item = {"id": call.id} if call.id else {}
        result |= {"name": call.name, "response": response}
        return self.build_message("user", [{"function_response": result}])


GEMINI = GeminiFormat()


def _read_result(part: Any, result: Item) -> Result:
    is_final = not (result.get("will_continue") or result.get("willContinue"))
    output = result.get("response")
    return Result("function", result.get("id") or None, result.get("name"), part, output, is_final)


def _append_to_response(response: object, text: str) -> Item:
    """If a response has "output" or "error", the model is promised no other key. So use those."""
    if isinstance(response, Mapping):
        key = "output" if "output" in response else "error"
        if isinstance(response.get(key), str):
            return {**response, key: response[key] + BETWEEN_TEXTS + text}
    return {"output": [response, text]}


def _has_signature(part: object) -> bool:
    return any(map(get_fields(part).get, _SIGNATURE_FIELDS))


def _is_aborted(exchange: Exchange) -> bool:
    output: object = exchange.answers[0].results[0].output
    return output == {"error": ABORTED}


def _is_empty(part: object) -> bool:
    """Whether it holds nothing, not even a signature."""
    return is_record(part) and not any(get_fields(part).values())


def _get_role(raw: object) -> Any:
    return get_fields(raw).get("role") if is_record(raw) else None


def _get_part_fields(part: object) -> Item:
    if isinstance(part, str):
        return {"text": part}
    return get_fields(part) if is_record(part) else {}


def _is_upload(value: object) -> bool:
    """Whether it is the client's `File`."""
    return hasattr(value, "uri") and hasattr(value, "mime_type")


def _to_json(value: Any) -> Any:
    if isinstance(value, bytes):
        # Signatures and media are bytes, which the client also takes as base64.
        return base64.urlsafe_b64encode(value).decode()
    if isinstance(value, list | tuple):
        return [_to_json(member) for member in value]
    if isinstance(value, Mapping):
        return {key: _to_json(member) for key, member in value.items()}
    if _is_upload(value):
        return {"file_data": {"file_uri": value.uri, "mime_type": value.mime_type}}
    if hasattr(value, "model_dump"):
        # Leaving out unset fields, as `as_dict` does, would lose the role of a `ModelContent`.
        return value.model_dump(mode="json", exclude_none=True)
    return value
