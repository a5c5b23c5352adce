"""The `input` of OpenAI's Responses API, in which each call, result and thought is an item."""

import re
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from turncontext.fragments.base import Item
from turncontext.wire.format import ABORTED, Format, part_types
from turncontext.wire.items import as_dict, get_fields, is_record
from turncontext.wire.message import UNSEEN, Answered, Call, Message, Result
from turncontext.wire.shown import AgentMessage, ImageGeneration, Reasoning, TurnItem, WebSearch

COMPACTION_TYPES = ("compaction", "compaction_summary", "context_compaction")

# The type of each call, and of the item that answers it.
_ANSWERS: Mapping[str, str] = MappingProxyType(
    {
        "function_call": "function_call_output",
        "custom_tool_call": "custom_tool_call_output",
        "local_shell_call": "function_call_output",  # as Codex answers it
        "shell_call": "shell_call_output",
        "apply_patch_call": "apply_patch_call_output",
        "computer_call": "computer_call_output",
        "tool_search_call": "tool_search_output",
        "video_metadata_call": "video_metadata_call_output",
        "video_read_call": "video_read_call_output",
        "mcp_approval_request": "mcp_approval_response",
        "clock_call": "clock_call_output",
        "program": "program_output",
    }
)
_RESULT_KINDS: Mapping[str, str] = MappingProxyType(
    {kind: kind for kind in _ANSWERS.values()} | {"local_shell_call_output": "function_call_output"}
)
_ID_FIELDS: Mapping[str, str] = MappingProxyType(
    {
        "local_shell_call_output": "id",
        "mcp_approval_request": "id",
        "mcp_approval_response": "approval_request_id",
    }
)
_ALWAYS_HOSTED = ("clock_call", "clock_call_output", "program", "program_output")
_FROM_THE_HARNESS = ("additional_tools", "configuration_update", "compaction_trigger")
_TAKE_TEXT = (
    "function_call_output",
    "custom_tool_call_output",
    "local_shell_call_output",
    "apply_patch_call_output",
)
_DATA_FIELDS: Mapping[str, tuple[str, ...]] = MappingProxyType(
    {
        "input_image": ("image_url",),
        "computer_screenshot": ("image_url",),
        "image_generation_call": ("result",),
        "input_file": ("file_data",),
        "input_audio": ("audio_url", "input_audio"),
        "input_video_reference": ("file_id",),
    }
)
_PART_TYPES = ("input_text", "input_image", "input_file", "input_audio", "input_video_reference")
_LABELLED_MEDIA = (("input_image", "image"), ("input_audio", "audio"))
# One transparent pixel: a computer call can only be answered with a screenshot.
_BLANK_SCREEN = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
)


class ResponsesFormat(Format):
    name = "responses"
    dialect = "Responses"
    roles = ("developer", "system", "user")
    speaking_roles = (None, "user", "assistant", "developer", "system")
    text_type = "input_text"
    whole_turns = False

    def read(self, raw: Any) -> Message:
        item = raw if type(raw) is dict else get_fields(raw)
        kind = item.get("type")
        if kind is None or kind == "message":
            role = item.get("role")
            if role == "user" or role == "developer" or role == "system":
                return Message(raw, role, self.get_texts(item.get("content")))
            if role is not None or kind is not None:
                return Message(raw, "model")
            kind = "item_reference"  # the one other item that may go without a type
        if not isinstance(kind, str):
            return Message(raw, "model")
        if kind in _ANSWERS:
            call_id = item.get(_ID_FIELDS.get(kind, "call_id"))
            if not isinstance(call_id, str):
                return Message(raw, "model")
            return Message(
                raw, "model", (), (Call(_ANSWERS[kind], call_id, None, raw, _when(item)),)
            )
        if kind in _RESULT_KINDS:
            return _read_output(raw, item, kind)
        if kind == "reasoning":
            return Message(raw, "model", unfinished=(raw,))
        if kind == "item_reference":
            return Message(raw, "model", calls=(Call(UNSEEN, None, None, raw, "hosted"),))
        if kind in _FROM_THE_HARNESS:
            return Message(raw, "developer", must_be_last=kind == "compaction_trigger")
        return Message(raw, "model", compacts=kind in COMPACTION_TYPES)

    def recognises(self, item: Item) -> bool:
        kinds = part_types(item)
        return (
            not kinds.isdisjoint(("input_text", "output_text", "input_image", "input_file"))
            or not kinds.isdisjoint((*_ANSWERS, *_RESULT_KINDS))
            or item.get("type") in ("reasoning", "item_reference")
        )

    def unpack_response(self, response: Item) -> list[Any] | None:
        is_response = response.get("object") in ("response", "response.compaction")
        return list(response.get("output") or ()) if is_response else None

    def is_part(self, item: Item) -> bool:
        return item.get("type") in _PART_TYPES

    def is_message(self, item: Item) -> bool:
        """Kinds of item that are not known pass too."""
        kind = str(item.get("type"))
        if "role" not in item and (
            kind in ("output_text", "error") or kind.startswith("response.")
        ):
            return False  # a part, or an event of a stream
        is_reference = item.keys() <= {"id", "type"} and "id" in item
        return is_reference or isinstance(item.get("type") or item.get("role"), str)

    def get_data_fields(self, part: Item) -> tuple[str, ...]:
        kind = part.get("type")
        if kind is None:  # the frames and the sound of a video
            is_timed = "timestamp_seconds" in part or "start_seconds" in part
            return ("image_url", "audio_url") if is_timed else ()
        if kind == "image" and "url" in part:  # from the code interpreter
            return ("url",)
        return _DATA_FIELDS.get(kind, ()) if isinstance(kind, str) else ()

    def build_aborted_result(self, call: Call) -> Item:
        output: Item = {"type": call.kind, _ID_FIELDS.get(call.kind, "call_id"): call.id}
        if caller := get_fields(call.part).get("caller"):  # a program waits for its own call
            output["caller"] = dict(as_dict(caller))
        match call.kind:
            case "shell_call_output":
                outcome = {"type": "exit", "exit_code": 1}
                return output | {"output": [{"stdout": "", "stderr": ABORTED, "outcome": outcome}]}
            case "apply_patch_call_output":
                return output | {"status": "failed", "output": ABORTED}
            case "computer_call_output":
                screen = {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}
                return output | {"status": "incomplete", "output": screen}
            case "tool_search_output":
                return output | {"status": "completed", "execution": "client", "tools": []}
            case "video_metadata_call_output":
                return output | {"execution": "client", "output": ABORTED}
            case "video_read_call_output":
                return output | {"status": "completed", "execution": "client", "output": ABORTED}
            case "mcp_approval_response":
                return output | {"approve": False}
        return output | {"output": ABORTED}

    def append_to_result(self, message: Message, text: str) -> Item | None:
        item = as_dict(message.raw)
        output = item.get("output")
        if item["type"] == "shell_call_output" and output:
            *earlier, last = map(as_dict, output)
            stream = "stderr" if last.get("stderr") else "stdout"
            last = last | {stream: self.append_text(last.get(stream), text)}
            return item | {"output": [*earlier, last]}
        takes_text = item["type"] in _TAKE_TEXT
        return item | {"output": self.append_text(output, text)} if takes_text else None

    def get_thought(self, part: Item) -> None:
        """Reasoning is an item of its own here."""

    def get_text(self, part: Any) -> str | None:
        fields = part if type(part) is dict else get_fields(part)
        text = fields.get("text")
        return text if isinstance(text, str) and fields.get("type") != "output_text" else None

    def build_message(self, role: str, content: str | list[Any]) -> Item:
        return {"type": "message", "role": role, "content": content}

    def build_input(self, pieces: Sequence[Any]) -> Item:
        return self.build_message("user", self.to_parts(pieces))

    def get_user_parts(self, raw: Any) -> list[Any]:
        """Without the labels that Codex puts around an image or a sound."""
        parts, labels = self.get_parts(raw), set()
        kinds = [get_fields(part).get("type") for part in parts]
        texts = ["", *(self.get_text(part) or "" for part in parts), ""]
        for index, kind in enumerate(kinds):
            for medium in (medium for own, medium in _LABELLED_MEDIA if own == kind):
                if re.fullmatch(rf"<{medium}(\s[^>]*)?>", texts[index]):
                    labels.add(index - 1)
                if texts[index + 2] == f"</{medium}>":
                    labels.add(index + 1)
        return [p for at, p in enumerate(parts) if at not in labels and kinds[at] != "output_text"]

    def show(self, item: Item) -> list[TurnItem]:
        kind, item_id = item.get("type"), item.get("id")
        if is_message(item) and item["role"] == "assistant":
            parts = get_parts(item)
            refusals = (str(part["refusal"]) for part in parts if part.get("refusal"))
            return [
                AgentMessage("".join((*get_texts(parts), *refusals)), item_id, item.get("phase"))
            ]
        if kind == "reasoning":
            summary = get_parts({"content": item.get("summary")})
            return [Reasoning(get_texts(summary), get_texts(get_parts(item)), item_id)]
        if kind == "web_search_call":
            return [WebSearch(item.get("action"), item_id)]
        if kind == "image_generation_call" and item_id:
            return [ImageGeneration(item_id, item.get("result"), item.get("revised_prompt"))]
        return []


RESPONSES = ResponsesFormat()


def is_message(item: Item) -> bool:
    return "role" in item and item.get("type") in ("message", None)


def get_parts(item: Item) -> list[Item]:
    """A message's parts as dicts. String content counts as one text part."""
    content = item.get("content")
    if isinstance(content, str):
        kind = "output_text" if item.get("role") == "assistant" else "input_text"
        return [{"type": kind, "text": content}]
    if not isinstance(content, list | tuple):
        return []
    return [as_dict(part) for part in content if is_record(part)]


def get_texts(parts: Iterable[Item]) -> tuple[str, ...]:
    return tuple(text for part in parts if isinstance(text := part.get("text"), str))


def _when(call: Item) -> Answered:
    if call["type"] in _ALWAYS_HOSTED or call.get("execution") == "server":
        return "hosted"
    place = call.get("environment")
    if place and is_record(place) and get_fields(place).get("type") != "local":
        return "hosted"
    return "later" if call.get("async") or call.get("async_") else "now"


def _read_output(raw: Any, item: Item, kind: str) -> Message:
    is_hosted = kind in _ALWAYS_HOSTED or item.get("execution") == "server"
    call_id = item.get("call_id") or item.get(_ID_FIELDS.get(kind, "call_id"))
    if call_id is None and (is_hosted or kind == "function_call_output"):
        # A tool may also report of its own accord.
        return Message(raw, "model" if is_hosted else "tool")
    result = Result(_RESULT_KINDS[kind], str(call_id), None, raw, item.get("output"))
    return Message(raw, "model" if is_hosted else "tool", (), (), (result,))
