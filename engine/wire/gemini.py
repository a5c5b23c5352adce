"""The `contents` of Gemini's generateContent API.

The client spells a field in snake case and the REST API in camel case, and it takes both. It also
takes a string, a part, a PIL image or a list of those for a turn.
"""

import base64
from collections.abc import Mapping
from typing import Any

from turncontext.fragments.base import Item
from turncontext.wire.format import ABORTED, BETWEEN_TEXTS, Format
from turncontext.wire.items import as_dict, get_fields, is_record
from turncontext.wire.message import Call, Message, Result

_DATA_FIELDS = ("inline_data", "inlineData", "file_data", "fileData")
_TOOL_FIELDS = ("function_call", "functionCall", "function_response", "functionResponse")


class GeminiFormat(Format):
    name = "gemini"
    dialect = "Gemini"
    roles = ("user",)
    speaking_roles = (None, "user", "model", "tool", "function")  # old guides use the last two
    model_role = "model"
    results_are_parts = True
    calls_follow_the_user = True
    results_come_together = True

    def read(self, raw: Any) -> Message:
        parts = raw.get("parts") if type(raw) is dict else None
        if type(parts) is list:
            role = raw.get("role")
        else:
            role, parts = _role_of(raw), self.get_parts(raw)
        texts, calls, results, thoughts = [], [], [], []
        for part in parts:
            fields = part if type(part) is dict else _part_fields(part)
            if fields.get("thought"):
                thoughts.append(part)
                continue
            if thoughts:
                thoughts = []
            if isinstance(text := fields.get("text"), str):
                texts.append(text)
            elif call := fields.get("function_call") or fields.get("functionCall"):
                call = call if type(call) is dict else get_fields(call)
                calls.append(Call("function", call.get("id"), call.get("name"), part))
            elif got := fields.get("function_response") or fields.get("functionResponse"):
                got = got if type(got) is dict else get_fields(got)
                is_final = not (got.get("will_continue") or got.get("willContinue"))
                call_id, name, output = got.get("id"), got.get("name"), got.get("response")
                results.append(Result("function", call_id, name, part, output, is_final))
        if role == "model" or calls:
            return Message(raw, "model", (), calls, (), thoughts if parts else (raw,))
        if results and len(results) == len(parts):
            return Message(raw, "tool", (), (), results)
        return Message(raw, "developer" if role == "developer" else "user", texts, (), results)

    def recognises(self, item: Item) -> bool:
        if "parts" in item:
            return "type" not in item
        return "role" not in item and "type" not in item and any(map(item.get, _TOOL_FIELDS))

    def unpack_response(self, response: Item) -> list[Any] | None:
        if not {"candidates", "prompt_feedback", "promptFeedback"} & response.keys():
            return None
        first = (response.get("candidates") or ())[:1]
        return list(filter(None, (get_fields(candidate).get("content") for candidate in first)))

    def is_part(self, item: Item) -> bool:
        return item.keys().isdisjoint(("parts", "role", "type", "content"))

    def is_message(self, item: Item) -> bool:
        return "content" not in item and "type" not in item

    def get_data_fields(self, part: Item) -> tuple[str, ...]:
        return tuple(name for name in _DATA_FIELDS if is_record(part.get(name)))

    def build_aborted_result(self, call: Call) -> Item:
        response = {"name": call.name, "response": {"error": ABORTED}}
        known = {"id": call.id} if call.id else {}
        return self.build_message("user", [{"function_response": known | response}])

    def append_to_result(self, message: Message, text: str) -> Item:
        last = message.results[-1]
        part, response = as_dict(last.part), last.output
        # The model is promised only "output" and "error", if either is there.
        key = "output" if not isinstance(response, Mapping) or "output" in response else "error"
        if isinstance(response, Mapping) and isinstance(response.get(key), str):
            response = {**response, key: response[key] + BETWEEN_TEXTS + text}
        else:
            response = {"output": [response, text]}
        name = "function_response" if part.get("function_response") else "functionResponse"
        closed = part | {name: as_dict(part[name]) | {"response": response}}
        parts = [closed if one is last.part else one for one in self.get_parts(message.raw)]
        return self.build_message("user", parts)

    def get_thought(self, part: Item) -> str | None:
        return part.get("text") if part.get("thought") else None

    def to_json(self, given: object) -> Item:
        stored: Item = _jsonable(given)
        return stored

    def get_parts(self, raw: Any) -> list[Any]:
        is_content = is_record(raw) and not self.is_part(get_fields(raw))
        return self.to_parts(get_fields(raw).get("parts") or [] if is_content else raw)

    def to_parts(self, content: object) -> list[Any]:
        given = content if isinstance(content, list | tuple) else [content]
        return [self.build_text_part(part) if isinstance(part, str) else part for part in given]

    def get_text(self, part: Any) -> str | None:
        fields = _part_fields(part)
        return None if fields.get("thought") else super().get_text(fields)

    def is_plain(self, raw: Any) -> bool:
        return all(_part_fields(part).keys() == {"text"} for part in self.get_parts(raw))

    def build_text_part(self, text: str) -> Item:
        return {"text": text}

    def build_message(self, role: str, content: str | list[Any]) -> Item:
        return {"role": role, "parts": self.to_parts(content)}

    def replace_content(self, raw: Any, content: str | list[Any]) -> Any:
        if not all(is_record(part) and not _is_upload(part) for part in self.to_parts(content)):
            return content  # only in a list does the client make parts of such things
        return self.build_message(_role_of(raw) or "user", content)


GEMINI = GeminiFormat()


def _role_of(raw: object) -> Any:
    return get_fields(raw).get("role") if is_record(raw) else None


def _part_fields(part: object) -> Item:
    if isinstance(part, str):
        return {"text": part}
    return get_fields(part) if is_record(part) else {}


def _is_upload(value: object) -> bool:
    """Whether it is the client's `File`."""
    return hasattr(value, "uri") and hasattr(value, "mime_type")


def _jsonable(value: Any) -> Any:
    """Signatures and media are bytes, which the client also takes as base64."""
    if isinstance(value, bytes):
        return base64.urlsafe_b64encode(value).decode()
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    if isinstance(value, Mapping):
        return {key: _jsonable(member) for key, member in value.items()}
    if _is_upload(value):
        return {"file_data": {"file_uri": value.uri, "mime_type": value.mime_type}}
    if hasattr(value, "model_dump"):  # `ModelContent` has a role that was never set
        return value.model_dump(mode="json", exclude_none=True)
    return value
