"""The `input` of OpenAI's Responses API.

It is a flat list of items. Each message, call, result and piece of reasoning is an item of its own,
and its `type` says which. There are many types of call, and each has its own type of result.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from types import MappingProxyType
from typing import Any

from turncontext.fragments.base import Item
from turncontext.templates.mends import ABORTED
from turncontext.wire.format import (
    BodyPaths,
    Format,
    find_part_types,
    get_name,
    has_unusual_parts,
    log_mend,
    mend_arguments,
)
from turncontext.wire.items import as_dict, get_fields, is_record
from turncontext.wire.message import UNSEEN, Answered, Call, Exchange, Message, Result, Speaker
from turncontext.wire.shown import AgentMessage, ImageGeneration, Reasoning, TurnItem, WebSearch
from turncontext.wire.usage import Footprint, Usage, get_count, get_record

COMPACTION_TYPES = ("compaction", "compaction_summary", "context_compaction")

# The type of each call, and the type of the item that answers it. The second is a `Call`'s kind.
_KIND_OF_CALL: Mapping[str, str] = MappingProxyType(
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
# The type of each result, and the kind of call that it answers.
_KIND_OF_RESULT: Mapping[str, str] = MappingProxyType(
    {kind: kind for kind in _KIND_OF_CALL.values()}
    | {"local_shell_call_output": "function_call_output"}
)
# The other kinds of call that a result may answer. OpenAI takes a function's output as the answer
# to a search for tools. A harness that mixes up the other two has its result converted.
_OTHER_KINDS: Mapping[str, tuple[str, ...]] = MappingProxyType(
    {
        "function_call_output": ("tool_search_output", "custom_tool_call_output"),
        "custom_tool_call_output": ("function_call_output",),
    }
)
# The types that have the call's id in another field than `call_id`.
_ID_FIELDS: Mapping[str, str] = MappingProxyType(
    {
        "local_shell_call_output": "id",
        "mcp_approval_request": "id",
        "mcp_approval_response": "approval_request_id",
    }
)
# The model's items that OpenAI takes back without their own `id`.
_NEED_NO_ID = ("message", "function_call", "custom_tool_call", "shell_call", "apply_patch_call")
# The calls that only the server runs, and their results.
_ALWAYS_HOSTED = ("clock_call", "clock_call_output", "program", "program_output")
# These change the tools, or other options of the request, for the rest of the conversation.
_TOOL_CHANGES = ("additional_tools", "configuration_update")
# The tools of these types have a name. One of the type "mcp" has a label, and the others neither.
_NAMED_TOOLS = ("function", "custom", "namespace")
# The types of Anthropic's own tools. OpenAI's have no date, or one with underscores.
_FOREIGN_TOOL = re.compile(r".+_\d{8}|mcp_toolset")
# The items, other than messages and results, that the caller writes.
_FROM_THE_CALLER = (*_TOOL_CHANGES, "compaction_trigger")
# The results whose `output` can be free text.
_RESULTS_WITH_TEXT = (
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
_TEXT_TYPES = ("input_text", "output_text")
_PART_TYPES = ("input_text", "input_image", "input_file", "input_audio", "input_video_reference")
# No other format has items or parts of these types.
_OWN_TYPES = frozenset(
    ["input_text", "output_text", "input_image", "input_file", *_KIND_OF_CALL, *_KIND_OF_RESULT]
)
# One transparent pixel, since a computer call can only be answered with a screenshot.
_BLANK_SCREEN = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
)


class ResponsesFormat(Format):
    name = "responses"
    dialect = "Responses"
    roles = ("developer", "system", "user")
    speaking_roles = (None, "user", "assistant", "developer", "system")
    body_paths = BodyPaths(
        messages=("input",),
        system=("instructions",),
        cache_keys=(
            "model",
            "parallel_tool_calls",
            "text",
            "reasoning.effort",
            "prompt_cache_key",
            "service_tier",
            "cache_salt",
        ),
        thinking=("reasoning.effort",),
    )
    text_type = "input_text"
    whole_turns = False
    arguments_are_text = True
    appends_tools = True
    example_tool = '{"type": "function", "name": …, "parameters": {…}}'
    cache_key_argument = "prompt_cache_key"
    # OpenAI takes 64 characters. LiteLLM carries Gemini's signature in a longer id, which stays.
    call_id_pattern = re.compile(r".{1,64}|.+?__thought__.+")
    own_call_kinds = ("function_call_output", "custom_tool_call_output")

    def recognises(self, item: Item) -> bool:
        if item.get("type") in ("reasoning", "item_reference"):
            return True
        return not _OWN_TYPES.isdisjoint(find_part_types(item))

    def could_hold(self, item: Item) -> bool:
        if "role" in item:
            return "text" not in find_part_types(item)
        return item.get("type") != "text"

    def is_part(self, item: Item) -> bool:
        return item.get("type") in _PART_TYPES

    def is_message(self, item: Item) -> bool:
        """Types that we do not know pass too, since the API keeps adding them."""
        if "role" not in item:
            kind = str(item.get("type"))
            is_stream_event = kind == "error" or kind.startswith("response.")
            if is_stream_event or kind == "output_text":
                return False
        is_reference = "id" in item and item.keys() <= {"id", "type"}
        return is_reference or isinstance(item.get("type") or item.get("role"), str)

    def read(self, raw: Any) -> Message:
        item = raw if type(raw) is dict else get_fields(raw)
        kind = item.get("type")
        if kind is None or kind == "message":
            role = item.get("role")
            content = item.get("content")
            is_odd = type(content) is not str and has_unusual_parts(content, _TEXT_TYPES)
            if role == "user" or role == "developer" or role == "system":
                return Message(raw, role, self.get_texts(content), is_odd=is_odd)
            if role is not None or kind is not None:
                return Message(raw, "model", is_odd=is_odd or role != "assistant")
            kind = "item_reference"  # Only a message and a reference may go without a type.
        if not isinstance(kind, str):
            return Message(raw, "model", is_odd=True)
        if kind in _KIND_OF_CALL:
            return _read_call(raw, item, kind)
        if kind in _KIND_OF_RESULT:
            return _read_result(raw, item, kind)
        if kind == "reasoning":
            return Message(raw, "model", unfinished=(raw,))
        if kind == "item_reference":
            # The server holds the item, which may be any call.
            return Message(raw, "model", calls=(Call(UNSEEN, None, None, raw, "hosted"),))
        if kind in _FROM_THE_CALLER:
            return Message(raw, "developer", must_be_last=kind == "compaction_trigger")
        compacts = kind in COMPACTION_TYPES and _is_the_roots(item)
        return Message(raw, "model", compacts=compacts, is_odd="content" in item)

    def skim(self, raw: Any) -> Message:
        """Return what `read` does, less the call or the result of a function. It is quicker."""
        if type(raw) is dict and "execution" not in raw:
            kind = raw.get("type")
            if kind == "function_call":
                return Message(raw, "model")
            if kind == "function_call_output":
                return Message(raw, "tool")
        return self.read(raw)

    def unpack_response(self, response: Item) -> list[Any] | None:
        if response.get("object") not in ("response", "response.compaction"):
            return None
        return list(response.get("output") or ())

    def read_usage(self, response: Item) -> Footprint:
        fields = get_record(response, "usage")
        details = get_record(fields, "input_tokens_details")
        usage = Usage(
            input=get_count(fields, "input_tokens"),
            cache_read=get_count(details, "cached_tokens"),
            cache_write=get_count(details, "cache_write_tokens"),
            output=get_count(fields, "output_tokens"),
        )
        reasoning = get_count(get_record(fields, "output_tokens_details"), "reasoning_tokens")
        reasoning = min(reasoning, usage.output)
        items = [get_fields(item) for item in response.get("output") or ()]
        passes = _count_passes(items)
        if all(item.get("type") != "reasoning" for item in items):
            return Footprint(usage, usage.input, usage.output - reasoning, passes=passes)
        if get_record(response, "reasoning").get("context") == "all_turns":
            return Footprint(usage, usage.input, usage.output, passes=passes)
        return Footprint(usage, usage.input, usage.output, reasoning, passes)

    def get_data_fields(self, part: Item) -> tuple[str, ...]:
        kind = part.get("type")
        if kind is None:
            is_from_a_video = "timestamp_seconds" in part or "start_seconds" in part
            return ("image_url", "audio_url") if is_from_a_video else ()
        if kind == "image" and "url" in part:  # The code interpreter drew it.
            return ("url",)
        if not isinstance(kind, str):
            return ()
        return _DATA_FIELDS.get(kind, ())

    def get_thought(self, part: Item) -> None:
        """No part holds reasoning, which is an item of its own."""

    def get_text(self, part: Any) -> str | None:
        """The model's own words, which have the type "output_text", do not count."""
        fields = part if type(part) is dict else get_fields(part)
        text = fields.get("text")
        if isinstance(text, str) and fields.get("type") != "output_text":
            return text
        return None

    def get_user_parts(self, raw: Any) -> list[Any]:
        """Leaves out the tags that Codex puts around an image or a sound, as parts of their own."""
        parts = self.get_parts(raw)
        kinds = [get_fields(part).get("type") for part in parts]
        texts = {at: self.get_text(part) or "" for at, part in enumerate(parts)}
        hidden = set()
        for at, kind in enumerate(kinds):
            if kind == "output_text":
                hidden.add(at)
            elif kind in ("input_image", "input_audio"):
                tag = kind.removeprefix("input_")
                if re.fullmatch(rf"<{tag}(\s[^>]*)?>", texts.get(at - 1, "")):
                    hidden.add(at - 1)
                if texts.get(at + 1) == f"</{tag}>":
                    hidden.add(at + 1)
        return [part for at, part in enumerate(parts) if at not in hidden]

    def show(self, item: Item) -> list[TurnItem]:
        kind = item.get("type")
        item_id = item.get("id")
        if is_message(item) and item["role"] == "assistant":
            parts = get_parts(item)
            refusals = [str(part["refusal"]) for part in parts if part.get("refusal")]
            text = "".join([*get_texts(parts), *refusals])
            return [AgentMessage(text, item_id, item.get("phase"))]
        if kind == "reasoning":
            summary = get_texts(get_parts({"content": item.get("summary")}))
            return [Reasoning(summary, get_texts(get_parts(item)), item_id)]
        if kind == "web_search_call":
            return [WebSearch(item.get("action"), item_id)]
        if kind == "image_generation_call" and item_id:
            return [ImageGeneration(item_id, item.get("result"), item.get("revised_prompt"))]
        return []

    def build_message(self, role: str, content: str | list[Any]) -> Item:
        return {"type": "message", "role": role, "content": content}

    def build_input(self, pieces: Sequence[Any]) -> Item:
        return self.build_message("user", self.to_parts(pieces))

    def build_aborted_result(self, call: Call) -> Item:
        result: Item = {"type": call.kind, _ID_FIELDS.get(call.kind, "call_id"): call.id}
        if caller := get_fields(call.part).get("caller"):
            # A program made the call, and waits for a result that is addressed to it.
            result["caller"] = dict(as_dict(caller))
        return result | _build_aborted_fields(call.kind)

    def replace_call_id(self, part: Any, call_id: str) -> Item:
        item = as_dict(part)
        field = "call_id" if "call_id" in item else _ID_FIELDS.get(item["type"], "call_id")
        return item | {field: call_id}

    def replace_result_kind(self, part: Any, kind: str) -> Item:
        """The item's own `id` is left out, since its prefix names the old type."""
        return _drop_id(part) | {"type": kind}

    def append_to_result(self, message: Message, text: str) -> Item | None:
        item = as_dict(message.raw)
        output = item.get("output")
        if item["type"] in _RESULTS_WITH_TEXT:
            return item | {"output": self.append_text(output, text)}
        if item["type"] == "shell_call_output" and output:
            *earlier, last = map(as_dict, output)
            stream = "stderr" if last.get("stderr") else "stdout"
            last = last | {stream: self.append_text(last.get(stream), text)}
            return item | {"output": [*earlier, last]}
        return None

    def clean(self, message: Message) -> Any:
        item = get_fields(message.raw)
        if item.get("type") != "function_call":
            return message.raw
        arguments = mend_arguments(item.get("arguments"))
        return message.raw if arguments is None else as_dict(message.raw) | {"arguments": arguments}

    def mend_exchanges(self, exchanges: list[Exchange]) -> list[Exchange]:
        """OpenAI refuses an item with its own `id` unless the reasoning made with it is there too.

        A history that opens in the middle of a reply may have lost that reasoning to a trimmer.
        """
        opening = exchanges[0]
        if not opening.replies and len(exchanges) > 1:
            if any(message.speaker == "user" for message in opening.inputs):
                return exchanges
            opening = exchanges[1]  # Only a system prompt precedes it.
        for at, reply in enumerate(opening.replies):
            if reply.unfinished or reply.compacts:
                break
            if _get_optional_id(reply):
                log_mend("dropped the id of an item whose reasoning may be lost")
                opening.replies[at] = self.read(_drop_id(reply.raw))
        return exchanges

    def drop_orphaned_ids(self, before: Iterable[Message], after: list[Message]) -> list[Message]:
        """An item counts as made with the last reasoning before it in its turn."""
        kept_ids = {get_name(message.raw, "id") for message in after}
        orphans = set()
        is_reasoning_lost = False
        for message in before:
            if message.unfinished:
                is_reasoning_lost = get_name(message.raw, "id") not in kept_ids
            elif message.by_user:
                is_reasoning_lost = False
            elif is_reasoning_lost and _get_optional_id(message):
                orphans.add(_get_optional_id(message))
        return [
            self.reread(one, _drop_id(one.raw)) if _get_optional_id(one) in orphans else one
            for one in after
        ]

    def name_tool(self, definition: Item) -> str | None:
        kind = get_name(definition, "type")
        if kind is None or _FOREIGN_TOOL.fullmatch(kind) or "input_schema" in definition:
            return None
        if kind in _NAMED_TOOLS:
            return get_name(definition)
        return get_name(definition, "server_label") if kind == "mcp" else kind

    def can_append_tool(self, definition: Item) -> bool:
        """OpenAI takes the computer tool only in the tool list."""
        return bool(definition["type"] != "computer")

    def build_tool_change(self, added: list[Item], removed: list[str]) -> Item | None:
        """The item cannot remove a tool. The update before it does that in words."""
        if not added:
            return None
        return {"type": "additional_tools", "role": "developer", "tools": added}

    def read_tool_changes(self, raw: Any) -> Iterator[tuple[str, Item | None]]:
        if get_fields(raw).get("type") == "additional_tools":
            for definition in map(as_dict, filter(is_record, get_fields(raw).get("tools") or ())):
                if name := self.name_tool(definition):
                    yield name, definition

    def drop_tool_changes(self, raw: Any, names: Collection[str]) -> Any:
        if get_fields(raw).get("type") != "additional_tools":
            return raw
        item = as_dict(raw)
        tools = list(item.get("tools") or ())
        kept = [one for one in tools if not any(name in names for name in self.name_tools(one))]
        if len(kept) == len(tools):
            return raw
        return item | {"tools": kept} if kept else None

    def split_tool_changes(self, raw: Any) -> tuple[Item | None, Any]:
        if get_fields(raw).get("type") in _TOOL_CHANGES:
            return as_dict(raw), None
        return None, raw

    def has_failed(self, response: Item) -> bool:
        if response.get("status") not in (None, "completed"):
            return True
        output = map(get_fields, response.get("output") or ())
        return any(part.get("refusal") for item in output for part in get_parts(item))

    def build_reply(self, text: str) -> Item:
        return self.build_message("assistant", [{"type": "output_text", "text": text}])

    def build_calls(self, tool: str, ids: Sequence[str]) -> list[Item]:
        return [
            {"type": "function_call", "call_id": call_id, "name": tool, "arguments": "{}"}
            for call_id in ids
        ]

    def add_thinking(self, reply: list[Item], thought: str, signature: str) -> list[Item]:
        reasoning = {
            "type": "reasoning",
            "id": f"rs_{signature}",
            "summary": [{"type": "summary_text", "text": thought}],
            "encrypted_content": signature,
        }
        return [reasoning, *reply]

    def build_result(self, call: Call, output: str) -> Item:
        return {"type": call.kind, "call_id": call.id, "output": output}

    def build_compaction(self) -> Item:
        return {"type": "compaction", "encrypted_content": "opaque"}


RESPONSES = ResponsesFormat()


def is_message(item: Item) -> bool:
    """Return whether an item is a message with a role, and not a call, a result or the like."""
    return "role" in item and item.get("type") in ("message", None)


def get_parts(item: Item) -> list[Item]:
    """Return a message's parts as dicts, the model's included. A string counts as a text part."""
    content = item.get("content")
    if isinstance(content, str):
        kind = "output_text" if item.get("role") == "assistant" else "input_text"
        return [{"type": kind, "text": content}]
    if not isinstance(content, list | tuple):
        return []
    return [as_dict(part) for part in content if is_record(part)]


def get_texts(parts: Iterable[Item]) -> tuple[str, ...]:
    """Return the text of each part that has one, whoever wrote it."""
    return tuple(part["text"] for part in parts if isinstance(part.get("text"), str))


def _count_passes(output: Sequence[Item]) -> int:
    """Count the runs of the model's own items. The items of a server's tools part them."""
    runs = [is_tool for is_tool, _ in groupby(output, _is_server_tool)]
    return 1 + runs[:-1].count(True)


def _is_server_tool(item: Item) -> bool:
    kind = str(item.get("type"))
    if kind in _KIND_OF_CALL or kind in _KIND_OF_RESULT:
        return _tell_when_answered(item) == "hosted"
    return kind.endswith("_call")  # such as a web search, which is its own result


def _is_the_roots(item: Item) -> bool:
    """Each of the server's agents is compacted on its own, and the history is the root agent's."""
    agent = item.get("agent")
    return not is_record(agent) or get_fields(agent).get("agent_name") in (None, "/root")


def _get_optional_id(message: Message) -> str | None:
    if message.speaker == "model" and get_fields(message.raw).get("type") in _NEED_NO_ID:
        return get_name(message.raw, "id")
    return None


def _drop_id(raw: Any) -> Item:
    return {key: value for key, value in as_dict(raw).items() if key != "id"}


def _read_call(raw: Any, item: Item, kind: str) -> Message:
    call_id = item.get(_ID_FIELDS.get(kind, "call_id"))
    if call_id is None and kind in ("function_call", "custom_tool_call"):
        call_id = ""  # Like an empty id, it pairs with a result that has none, and is replaced.
    if not isinstance(call_id, str):
        return Message(raw, "model")
    call = Call(_KIND_OF_CALL[kind], call_id, None, raw, _tell_when_answered(item))
    return Message(raw, "model", calls=(call,))


def _tell_when_answered(call: Item) -> Answered:
    if _is_hosted(call):
        return "hosted"
    place = call.get("environment")
    if place and is_record(place) and get_fields(place).get("type") != "local":
        return "hosted"
    # The client's objects spell the field `async_`.
    if call.get("async") or call.get("async_"):
        return "later"
    return "now"


def _read_result(raw: Any, item: Item, kind: str) -> Message:
    is_hosted = _is_hosted(item)
    speaker: Speaker = "model" if is_hosted else "tool"
    call_id = item.get("call_id") or item.get(_ID_FIELDS.get(kind, "call_id"))
    if call_id is None and is_hosted:
        return Message(raw, speaker)
    # A function may report with no call to answer.
    needs_call = call_id is not None or kind != "function_call_output"
    other_kinds = _OTHER_KINDS.get(kind, ())
    output = item.get("output")
    label = str(call_id or "")
    result = Result(_KIND_OF_RESULT[kind], label, None, raw, output, True, other_kinds, needs_call)
    return Message(raw, speaker, results=(result,))


def _is_hosted(item: Item) -> bool:
    return item["type"] in _ALWAYS_HOSTED or item.get("execution") == "server"


def _build_aborted_fields(kind: str) -> Item:
    """Each type of result has its own required fields."""
    match kind:
        case "shell_call_output":
            outcome = {"type": "exit", "exit_code": 1}
            return {"output": [{"stdout": "", "stderr": ABORTED, "outcome": outcome}]}
        case "apply_patch_call_output":
            return {"status": "failed", "output": ABORTED}
        case "computer_call_output":
            screen = {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}
            return {"status": "incomplete", "output": screen}
        case "tool_search_output":
            return {"status": "completed", "execution": "client", "tools": []}
        case "video_metadata_call_output":
            return {"execution": "client", "output": ABORTED}
        case "video_read_call_output":
            return {"status": "completed", "execution": "client", "output": ABORTED}
        case "mcp_approval_response":
            return {"approve": False}
    return {"output": ABORTED}
