"""The `messages` of Anthropic's Messages API.

Calls and thinking are blocks of a reply, and results are blocks of the next user turn. The server
also runs tools of its own. Their calls and results are both blocks of a reply, and a reply that
pauses in between leaves such a call open.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

from turncontext.fragments.base import Item
from turncontext.fragments.settings import is_blank
from turncontext.templates.mends import ABORTED
from turncontext.wire.format import (
    BINDING_BETA,
    BodyPaths,
    Format,
    find_part_types,
    get_name,
    log_mend,
    mend_arguments,
    set_drop_block,
)
from turncontext.wire.items import as_dict, get_fields, is_record
from turncontext.wire.message import Call, Exchange, Message, Result, Speaker
from turncontext.wire.usage import Footprint, Usage, get_count, get_record

_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_THINKING = ("thinking", "redacted_thinking")
_SIGNED_FIELDS = ("signature", "data")  # the second is redacted thinking's
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_INLINE_TOOLS_BETA = "inline-tools-2026-09-15"
_BETA_HEADER = "anthropic-beta"
# The type of one of Anthropic's own tools, as in "web_search_20250305".
_DATED_TYPE = re.compile(r".+_\d{8}")
_FAILED_STOPS = ("max_tokens", "model_context_window_exceeded", "pause_turn", "refusal")
# A result that holds a block of one of these types may hold no text.
_EXCLUSIVE_OUTPUTS = ("tool_reference", "search_result")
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
    # The rest of `thinking`, such as what to do with unbound blocks, leaves the cache alone.
    body_paths = BodyPaths(
        cache_keys=(
            "model",
            "mcp_servers",
            "speed",
            "tool_choice",
            "thinking.type",
            "thinking.budget_tokens",
            "output_config.effort",
            "output_config.format",
        ),
        thinking=("thinking.type",),
    )
    results_are_parts = True
    system_turn_is_last = True
    system_prompt_is_a_message = False
    call_id_pattern = re.compile(r"[A-Za-z0-9_-]+")
    call_ids_are_unique = True
    cache_mark_field = "cache_control"
    default_cache = "5m"
    appends_tools = True
    example_tool = '{"name": …, "input_schema": {…}}'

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
        if self.is_for_one_request(item):
            # The model stops seeing this turn, so its text states nothing.
            return Message(raw, speaker)
        texts = self.get_texts(content)
        return Message(raw, speaker, texts, is_odd=role != "system" or any(map(is_blank, texts)))

    def _read_user_turn(self, raw: Any, content: object) -> Message:
        if type(content) is str:
            return Message(raw, "user", (content,), is_odd=is_blank(content))
        texts = []
        results = []
        blocks = self._get_blocks(content)
        is_odd = not blocks
        for block in blocks:
            fields = block if type(block) is dict else get_fields(block)
            if fields.get("type") == "tool_result":
                call_id = fields.get("tool_use_id") or None
                output = fields.get("content")
                is_final = fields.get("status") != "running"
                results.append(Result("tool", call_id, None, block, output, is_final))
                if type(output) is not str and self._find_refused_output(output):
                    is_odd = True
            elif isinstance(text := fields.get("text"), str):
                texts.append(text)
                is_odd = is_odd or is_blank(text) or fields.get("type") != "text"
            else:
                is_odd = True
        if results and len(results) == len(blocks):
            return Message(raw, "tool", (), (), results, is_odd=is_odd)
        return Message(raw, "user", texts, (), results, is_odd=is_odd)

    def _read_reply(self, raw: Any, content: object) -> Message:
        if type(content) is str:
            return Message(raw, "model", unfinished=(raw,) if is_blank(content) else ())
        blocks = self._get_blocks(content)
        if not blocks:
            return Message(raw, "model", unfinished=(raw,))
        calls: list[Call] = []
        results = []
        final_thinking = []  # The thinking blocks that nothing else has followed so far.
        compacts = False
        is_odd = False
        for block in blocks:
            fields = block if type(block) is dict else get_fields(block)
            kind = fields.get("type")
            if kind in _THINKING:
                final_thinking.append(block)
                continue
            final_thinking = []
            if kind == "text":
                is_odd = is_odd or is_blank(fields.get("text") or "")
            elif kind == "tool_use":
                calls.append(Call("tool", fields.get("id") or None, None, block))
                is_odd = is_odd or type(fields.get("input")) is not dict
            elif kind in _SERVER_CALLS:
                calls.append(Call("server", fields.get("id"), None, block, "paused"))
            elif call_id := fields.get("tool_use_id"):
                results.append(Result("server", call_id, None, block, None))
            elif kind == "compaction" and fields.get("content") is not None:
                compacts = True  # One with no content has failed, and replaces nothing.
            elif kind == "fallback":
                # Another model took over here. The first one's open calls will never be run.
                answered = {result.id for result in results}
                calls = [call for call in calls if call.kind == "server" and call.id in answered]
                is_odd = True
            else:
                is_odd = True
        # Empty lists are not kept, which spares the garbage collector in a long history.
        return Message(
            raw,
            "model",
            (),
            calls or (),
            results or (),
            final_thinking or (),
            compacts,
            is_odd=is_odd,
        )

    def _find_refused_output(self, output: object) -> list[Any]:
        """Return the text blocks that cannot stay in a result: blank ones, or all if none may."""
        blocks = self.to_parts(output)
        texts = [block for block in blocks if get_fields(block).get("type") == "text"]
        if self._is_exclusive(blocks):
            return texts
        return [block for block in texts if is_blank(self.get_text(block) or "")]

    def _is_exclusive(self, output: object) -> bool:
        types = (get_fields(block).get("type") for block in self.to_parts(output))
        return any(kind in _EXCLUSIVE_OUTPUTS for kind in types)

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

    def read_usage(self, response: Item) -> Footprint:
        """Thinking stays in the count, since newer models keep it from turn to turn."""
        fields = get_record(response, "usage")
        usage = _read_counts(fields)
        if last_pass := _find_last_pass(fields):
            return Footprint(usage, last_pass.input, last_pass.output)
        passes = _count_passes(self.get_parts(response))
        return Footprint(usage, usage.input, usage.output, passes=passes)

    def is_for_one_request(self, item: Item) -> bool:
        return item.get("clear_at") == "next_user_message"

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

    def is_thinking(self, part: Any) -> bool:
        return get_fields(part).get("type") in _THINKING

    def build_aborted_result(self, call: Call) -> Item:
        block: Item = {"type": "tool_result", "tool_use_id": call.id, "content": ABORTED}
        if toolset := get_fields(call.part).get("toolset_name"):
            block["toolset_name"] = toolset
        block["is_error"] = True
        return self.build_message("user", [block])

    def can_carry_cache_mark(self, part: Item) -> bool:
        return part.get("type") not in (
            "fallback",
            "mcp_tool_listing",
        ) and super().can_carry_cache_mark(part)

    def replace_call_id(self, part: Any, call_id: str) -> Item:
        block = as_dict(part)
        return block | {"id" if block["type"] == "tool_use" else "tool_use_id": call_id}

    def append_to_result(self, message: Message, text: str) -> Item | None:
        last = message.results[-1]
        if self._is_exclusive(last.output):
            return None
        extended = as_dict(last.part) | {"content": self.append_text(last.output, text)}
        return self.replace_parts(message.raw, [(last.part, extended)])

    def name_tool(self, definition: Item) -> str | None:
        kind = definition.get("type") or "custom"
        if kind == "custom":
            return get_name(definition) if is_record(definition.get("input_schema")) else None
        if kind == "mcp_toolset":
            return get_name(definition, "mcp_server_name")
        if _DATED_TYPE.fullmatch(str(kind)):
            return get_name(definition) or str(kind)
        return None

    def can_append_tool(self, definition: Item) -> bool:
        """A removal refers to a tool by its name, which a toolset does not have."""
        return "name" in definition

    def build_tool_change(self, added: list[Item], removed: list[str]) -> Item | None:
        blocks: list[Item] = []
        for name in removed:
            reference = {"type": "tool_reference", "name": name}
            blocks.append({"type": "tool_removal", "tool": reference})
        for definition in added:
            tool = {"type": "tool_definition", "definition": definition}
            blocks.append({"type": "tool_addition", "tool": tool})
        return self.build_message("system", blocks) if blocks else None

    def read_tool_changes(self, raw: Any) -> Iterator[tuple[str, Item | None]]:
        changes, _ = self.split_tool_changes(raw)
        for block in self.get_parts(changes or {}):
            name, definition = _read_tool_change(block)
            if name and (definition or get_fields(block).get("type") == "tool_removal"):
                yield name, definition

    def drop_tool_changes(self, raw: Any, names: Collection[str]) -> Any:
        blocks = self.get_parts(raw)
        changes = [block for block in blocks if get_fields(block).get("type") in _TOOL_CHANGES]
        unwanted = [block for block in changes if _read_tool_change(block)[0] in names]
        return self.drop_parts(raw, unwanted) if unwanted else raw

    def allow_appended_tools(self, arguments: Item) -> Item:
        return _add_beta(arguments, _INLINE_TOOLS_BETA)

    def ask_to_drop_thinking(self, arguments: Item) -> Item | None:
        thinking = set_drop_block(arguments.get("thinking"))
        if thinking is None:
            return None
        return _add_beta(arguments | {"thinking": thinking}, BINDING_BETA)

    def find_signed_thinking(self, raw: Any) -> list[Any]:
        thinking = filter(self.is_thinking, self.get_parts(raw))
        return [block for block in thinking if any(map(get_fields(block).get, _SIGNED_FIELDS))]

    def split_tool_changes(self, raw: Any) -> tuple[Item | None, Any]:
        """A compaction block repeats the changes that it replaces, and has to stay as it is."""
        blocks = self.get_parts(raw)
        own = [block for block in blocks if get_fields(block).get("type") in _TOOL_CHANGES]
        if own:
            return self.build_message("system", own), self.drop_parts(raw, own)
        for block in blocks:
            if repeated := get_fields(block).get("tool_changes"):
                return self.build_message("system", list(repeated)), raw
        return None, raw

    def must_open_request(self, message: Message) -> bool:
        if not message.compacts:
            return False
        blocks = map(get_fields, self.get_parts(message.raw))
        return any(one.get("type") == "compaction" and one.get("signature") for one in blocks)

    def has_failed(self, response: Item) -> bool:
        return response.get("stop_reason") in _FAILED_STOPS

    def clean(self, message: Message) -> Any:
        raw = message.raw
        if message.speaker == "model":
            return self._clean_reply(message)
        blocks = self.get_parts(raw)
        kept = []
        moved_out = []
        for block in blocks:
            text = self.get_text(block)
            if text is not None and is_blank(text):
                log_mend("dropped blank text")
                continue
            fields = get_fields(block)
            is_result = fields.get("type") == "tool_result"
            refused = self._find_refused_output(fields.get("content")) if is_result else []
            if refused and not isinstance(fields["content"], str):
                log_mend("took text out of a result that cannot hold it")
                moved_out += [one for one in refused if not is_blank(self.get_text(one) or "")]
                output = [one for one in self.to_parts(fields["content"]) if one not in refused]
                block = as_dict(block) | {"content": output}
            kept.append(block)
        if not kept:
            return None
        return raw if kept == blocks else self.replace_content(raw, kept + moved_out)

    def _clean_reply(self, message: Message) -> Any:
        raw = message.raw
        changes = []
        for call in message.calls:
            arguments = get_fields(call.part).get("input")
            if arguments is None:
                arguments = ""
            if isinstance(arguments, str):  # A stream's text, which nobody parsed.
                parsed = json.loads(mend_arguments(arguments) or arguments)
                changes.append((call.part, as_dict(call.part) | {"input": parsed}))
        if changes:
            raw = self.replace_parts(raw, changes)
        blocks = self.get_parts(raw)
        unwanted = _find_declined(blocks, {result.id for result in message.results})
        for block in blocks:
            if get_fields(block).get("type") == "text" and is_blank(self.get_text(block) or ""):
                log_mend("dropped blank text")
                unwanted.append(block)
        return self.drop_parts(raw, unwanted) if unwanted else raw

    def mend_exchanges(self, exchanges: list[Exchange]) -> list[Exchange]:
        for exchange in exchanges:
            if len(exchange.replies) > 1:
                exchange.replies = self._part_thinking(exchange.replies)
        return self._open_with_signed_compaction(exchanges)

    def _part_thinking(self, replies: list[Message]) -> list[Message]:
        """Replies in a row count as one turn, so their thinking must not meet where they join.

        The earlier thinking goes. The request that got the later reply was sent without it.
        """
        kept = []
        for reply, following in pairwise(replies):
            if reply.unfinished and any(map(self.is_thinking, self.get_parts(following.raw)[:1])):
                log_mend("dropped the thinking of a reply that was cut off")
                rest = self.drop_parts(reply.raw, reply.unfinished)
                if rest is None:
                    continue
                reply = self.read(rest)
            kept.append(reply)
        return [*kept, replies[-1]]

    def _open_with_signed_compaction(self, exchanges: list[Exchange]) -> list[Exchange]:
        """A signed compaction block replaces all that precedes it, and must be sent first."""
        for at in reversed(range(len(exchanges))):
            replies = exchanges[at].replies
            for position in reversed(range(len(replies))):
                if not self.must_open_request(replies[position]):
                    continue
                if at or position:
                    log_mend("dropped the messages that a signed compaction block replaces")
                exchanges[at].replies = replies[position:]
                return exchanges[at:]
        return exchanges

    def build_calls(self, tool: str, ids: Sequence[str]) -> list[Item]:
        calls = [{"type": "tool_use", "id": call_id, "name": tool, "input": {}} for call_id in ids]
        return [self.build_message("assistant", calls)]

    def add_thinking(self, reply: list[Item], thought: str, signature: str) -> list[Item]:
        block = {"type": "thinking", "thinking": thought, "signature": signature}
        redacted = {"type": "redacted_thinking", "data": f"{signature}Data"}
        return [self.replace_content(reply[0], [block, redacted, *self.get_parts(reply[0])])]

    def build_result(self, call: Call, output: str) -> Item:
        block = {"type": "tool_result", "tool_use_id": call.id, "content": output}
        return self.build_message("user", [block])

    def build_compaction(self) -> Item:
        block = {"type": "compaction", "content": "What came before."}
        return self.build_message("assistant", [block])


ANTHROPIC = AnthropicFormat()


def _read_counts(fields: Item) -> Usage:
    """`input_tokens` leaves out what was read from the cache or written to it."""
    read = get_count(fields, "cache_read_input_tokens")
    written = get_count(fields, "cache_creation_input_tokens")
    whole_input = get_count(fields, "input_tokens") + read + written
    return Usage(whole_input, read, written, get_count(fields, "output_tokens"))


def _find_last_pass(usage: Item) -> Usage | None:
    """Return the counts of the model's last pass, if the usage lists its passes."""
    iterations = usage.get("iterations")
    if not isinstance(iterations, list):
        return None
    for iteration in reversed(iterations):
        fields = get_fields(iteration) if is_record(iteration) else {}
        if fields.get("type") == "message":  # and not an advisor's pass, or a compaction's
            return _read_counts(fields)
    return None


def _count_passes(blocks: Sequence[Any]) -> int:
    """Count the runs of the model's own blocks. The results of a server's tools part them."""
    runs = groupby(blocks, lambda block: bool(get_fields(block).get("tool_use_id")))
    own_runs = [run for are_results, run in runs if not are_results]
    return max(len(own_runs), 1)


def _read_tool_change(block: Any) -> tuple[str | None, Item | None]:
    """Return the name of the tool that a change is about, and its definition if that is given."""
    tool = as_dict(block).get("tool") or {}
    definition = tool.get("definition")
    return get_name(definition or tool), definition


def _add_beta(arguments: Item, beta: str) -> Item:
    """The header replaces the one that the client makes of `betas`, so it repeats those."""
    given = arguments.get("extra_headers")
    headers = dict(given) if isinstance(given, Mapping) else {}
    spellings = [key for key in headers if key.lower() == _BETA_HEADER]
    values = [*(arguments.get("betas") or ()), *map(headers.pop, spellings), beta]
    listed = ",".join(value for value in values if isinstance(value, str))
    betas = dict.fromkeys(filter(None, map(str.strip, listed.split(","))))
    return arguments | {"extra_headers": headers | {_BETA_HEADER: ",".join(betas)}}


def _has_own_field(block: object) -> bool:
    fields = get_fields(block)
    return "type" in fields and not fields.keys().isdisjoint(_OWN_FIELDS)


def _find_declined(blocks: list[Any], answered: set[str | None]) -> list[Any]:
    """Return the thinking and the open calls that precede a reply's last `fallback` block.

    Args:
        answered: The ids of the server's own calls that have a result in the reply.
    """
    declined: list[Any] = []
    candidates = []
    for block in blocks:
        fields = get_fields(block)
        kind = fields.get("type")
        is_open_server_call = kind in _SERVER_CALLS and fields.get("id") not in answered
        if kind in _THINKING or kind == "tool_use" or is_open_server_call:
            candidates.append(block)
        elif kind == "fallback":
            declined += candidates
            candidates = []
    if declined:
        log_mend("dropped what a model left unfinished before a fallback")
    return declined
