"""The `messages` of Amazon Bedrock's Converse API, as boto3's `converse` takes and returns them.

A turn's content is always a list of blocks, and a block has no type: its one field says what it
is. Calls and reasoning are blocks of a reply, and results are blocks of the next user turn. A tool
that the server runs has its call and its result in the reply. A cache mark is a block of its own.

Turns alternate, and start with the user's.

Attachments and redacted reasoning are `bytes`, which JSON cannot hold. A log has
`{"base64": "..."}` in their place. Bare base64 would not do, since boto3 also takes a string there,
and encodes it once more.
"""

import base64
import json
import operator
import re
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.settings import is_blank
from turncontext.templates.mends import ABORTED, NO_INPUT, NO_OUTPUT, START_LEFT_OUT
from turncontext.wire.format import (
    BINDING_BETA,
    BodyPaths,
    CacheLifetime,
    Format,
    get_name,
    log_mend,
    mend_arguments,
    replace_in_order,
    set_drop_block,
)
from turncontext.wire.items import as_dict, get_fields, is_record
from turncontext.wire.message import Call, Exchange, Message, Result, Speaker
from turncontext.wire.shown import TurnItem
from turncontext.wire.usage import Footprint, Usage, get_count, get_record

_ATTACHMENTS = ("image", "document", "video", "audio")
_TEXT_DOCUMENTS = ("txt", "md", "csv", "html")
_TOOL_CHANGES = frozenset(("toolAddition", "toolRemoval"))
# Every kind of block but text, which Gemini spells in the same way.
_OWN_BLOCKS = frozenset(
    (
        *_ATTACHMENTS,
        "toolUse",
        "toolResult",
        "guardContent",
        "cachePoint",
        "reasoningContent",
        "citationsContent",
        "searchResult",
        *_TOOL_CHANGES,
    )
)
# The fields on the way from a message to its bytes, and those that hold the bytes.
_FIELDS_AROUND_BYTES = frozenset(
    (*_ATTACHMENTS, "content", "toolResult", "guardContent", "reasoningContent", "source")
)
_BYTES_FIELDS = ("bytes", "redactedContent")


class ConverseFormat(Format):
    name = "converse"
    dialect = "BedrockConverse"
    roles = ("user",)
    speaking_roles = ("user", "assistant", "system")
    body_paths = BodyPaths(
        tools=("toolConfig.tools",),
        cache_keys=(
            "modelId",
            "toolConfig.toolChoice",
            "additionalModelRequestFields.thinking.type",
            "additionalModelRequestFields.thinking.budget_tokens",
            "additionalModelRequestFields.output_config.effort",
        ),
        thinking=("additionalModelRequestFields.thinking.type",),
    )
    example_tool = '{"toolSpec": {"name": …, "inputSchema": {"json": {…}}}}'
    free_form_fields = ("input", "json")
    takes_string_content = False
    results_are_parts = True
    results_come_together = True
    turns_alternate = True
    system_turn_is_last = True
    system_prompt_is_a_message = False
    call_id_pattern = re.compile(r"[A-Za-z0-9_.:-]{1,64}")
    call_ids_are_unique = True
    cache_mark_field = "cachePoint"

    def recognises(self, item: Item) -> bool:
        if "type" in item:
            return False
        if "role" not in item:
            return _is_own_block(item)
        blocks = item.get("content")
        return isinstance(blocks, list | tuple) and any(map(_is_block, blocks))

    def could_hold(self, item: Item) -> bool:
        if "role" not in item:
            return item.keys() == {"text"}
        blocks = item.get("content")
        if not isinstance(blocks, list | tuple):
            return False
        return all(is_record(block) and "type" not in get_fields(block) for block in blocks)

    def is_part(self, item: Item) -> bool:
        return _is_block(item)

    def knows_part(self, part: Item) -> bool:
        return _is_block(part)

    def read(self, raw: Any) -> Message:
        item = raw if type(raw) is dict else get_fields(raw)
        role = item.get("role")
        blocks: Any = item.get("content")
        is_odd = type(blocks) is not list
        if is_odd:
            blocks = self.to_parts(blocks)
        if role == "assistant":
            return self._read_reply(raw, blocks, is_odd)
        texts = []
        results = []
        marks = 0
        for block in blocks:
            fields = block if type(block) is dict else get_fields(block)
            is_odd = is_odd or len(fields) != 1
            if isinstance(text := fields.get("text"), str):
                texts.append(text)
                is_odd = is_odd or is_blank(text)
            elif (result := fields.get("toolResult")) is not None:
                results.append(_read_result("tool", block, result))
                is_odd = is_odd or _has_refused_output(result)
            elif "cachePoint" in fields:
                marks += 1
            elif (text := _get_guarded_text(fields)) is not None:
                texts.append(text)
            elif not _is_own_block(fields):
                is_odd = True
        is_odd = is_odd or marks == len(blocks)
        if role != "user":
            speaker: Speaker = "developer" if role == "developer" else "system"
            return Message(raw, speaker, texts, is_odd=is_odd or role != "system")
        if results and len(results) + marks == len(blocks):
            return Message(raw, "tool", (), (), tuple(results), is_odd=is_odd)
        # Tuples spare the garbage collector a long history's worth of lists, most of them empty.
        return Message(raw, "user", tuple(texts), (), tuple(results), is_odd=is_odd)

    def _read_reply(self, raw: Any, blocks: list[Any], is_odd: bool) -> Message:
        calls = []
        results = []
        final_reasoning = []  # The reasoning blocks that nothing else has followed so far.
        is_empty = True
        for block in blocks:
            fields = block if type(block) is dict else get_fields(block)
            is_odd = is_odd or len(fields) != 1
            if "cachePoint" in fields:
                continue
            is_empty = False
            if "reasoningContent" in fields:
                final_reasoning.append(block)
                continue
            final_reasoning = []
            if isinstance(text := fields.get("text"), str):
                is_odd = is_odd or is_blank(text)
            elif (use := fields.get("toolUse")) is not None:
                call_id = use.get("toolUseId") or None
                if use.get("type") == "server_tool_use":
                    calls.append(Call("server", call_id, None, block, "paused"))
                else:
                    calls.append(Call("tool", call_id, None, block))
                is_odd = is_odd or type(use.get("input")) is not dict
            elif (result := fields.get("toolResult")) is not None:
                results.append(_read_result("server", block, result))
            elif not _is_own_block(fields):
                is_odd = True
        if results:
            calls = _mark_as_the_servers(calls, results)
        unfinished = (raw,) if is_empty else tuple(final_reasoning)
        return Message(raw, "model", (), tuple(calls), tuple(results), unfinished, is_odd=is_odd)

    def unpack_response(self, response: Item) -> list[Any] | None:
        output = response.get("output")
        if "type" in response or not is_record(output):
            return None
        message = get_fields(output).get("message")
        return None if message is None else [message]

    def read_usage(self, response: Item) -> Footprint:
        """`inputTokens` leaves out what was read from the cache or written to it."""
        fields = get_record(response, "usage")
        read = get_count(fields, "cacheReadInputTokens")
        written = get_count(fields, "cacheWriteInputTokens")
        whole_input = get_count(fields, "inputTokens") + read + written
        usage = Usage(whole_input, read, written, get_count(fields, "outputTokens"))
        return Footprint(usage, usage.input, usage.output)

    def get_data_fields(self, part: Item) -> tuple[str, ...]:
        if not _is_own_block(part):
            return ()
        ((kind, block),) = part.items()
        source = get_fields(block).get("source")
        if kind not in _ATTACHMENTS or not is_record(source):
            return ()
        if "s3Location" in get_fields(source):
            return (kind,)
        data = get_fields(source).get("bytes")
        # boto3 takes a string as the document itself, and not as its base64.
        is_own_text = isinstance(data, str) and block.get("format") in _TEXT_DOCUMENTS
        return () if data is None or is_own_text else (kind,)

    def get_thought(self, part: Item) -> str | None:
        reasoning = part.get("reasoningContent") or {}
        thought: str | None = (reasoning.get("reasoningText") or {}).get("text")
        return thought

    def is_thinking(self, part: Any) -> bool:
        return "reasoningContent" in get_fields(part)

    def get_call_fields(self, call: Call) -> Item:
        return get_fields(get_fields(call.part)["toolUse"])

    def is_error(self, result: Result) -> bool:
        return bool(get_fields(result.part)["toolResult"].get("status") == "error")

    def get_user_parts(self, raw: Any) -> list[Any]:
        """Text that a guardrail is to check is shown like any other."""
        parts = []
        for block in super().get_user_parts(raw):
            guarded = _get_guarded_text(get_fields(block))
            if guarded is not None:
                parts.append(self.build_text_part(guarded))
            elif not self.is_bare_mark(block):
                parts.append(block)
        return parts

    def is_only_text(self, message: Message) -> bool:
        """A cache mark does not count, since marking an update must not change where it goes."""
        said = [block for block in self.get_parts(message.raw) if not self.is_bare_mark(block)]
        return bool(said) and all("text" in get_fields(block) for block in said)

    def is_plain(self, raw: Any) -> bool:
        blocks = get_fields(raw).get("content")
        if type(blocks) is list and len(blocks) == 1 and type(blocks[0]) is dict:
            return "text" in blocks[0]
        return all("text" in get_fields(block) for block in self.to_parts(blocks))

    def show(self, item: Item) -> list[TurnItem]:
        """Words that cite a source are inside the block that has the citation."""
        blocks = []
        for block in self.get_parts(item):
            cited = get_fields(block).get("citationsContent")
            blocks += [block] if cited is None else self.to_parts(cited.get("content"))
        return super().show(self.build_message(self.model_role, blocks))

    def to_json(self, given: object) -> Item:
        item: Item = _map_bytes(as_dict(given), _encode_bytes)
        return item

    def from_json(self, item: Any) -> Any:
        if type(item) is dict and _has_only_text_and_calls(item.get("content")):
            return item
        return _map_bytes(item, _decode_bytes)

    def build_text_part(self, text: str) -> Item:
        return {"text": text}

    def build_message(self, role: str, content: str | list[Any]) -> Item:
        return {"role": role, "content": self.to_parts(content)}

    def build_aborted_result(self, call: Call) -> Item:
        """It has no `status`, which only some models take."""
        return self.build_result(call, ABORTED)

    def replace_content(self, raw: Any, content: str | list[Any]) -> Item:
        return super().replace_content(raw, self.to_parts(content))

    def add_cache_mark(self, parts: list[Any], lifetime: CacheLifetime) -> list[Any] | None:
        if self.is_bare_mark(parts[-1]):
            return parts
        # A mark may not follow reasoning, nor a document that no text follows.
        if self.is_thinking(parts[-1]) or "document" in get_fields(parts[-1]):
            return None
        mark = {"type": "default"} | ({"ttl": "1h"} if lifetime == "1h" else {})
        return [*parts, {"cachePoint": mark}]

    def replace_call_id(self, part: Any, call_id: str) -> Item:
        kind = "toolUse" if "toolUse" in get_fields(part) else "toolResult"
        return _replace_field(part, kind, "toolUseId", call_id)

    def append_to_result(self, message: Message, text: str) -> Item | None:
        last = message.results[-1]
        output = self.to_parts(last.output)
        if _has_search_results(output):  # Claude takes no text beside them.
            return None
        last_text = self.get_text(output[-1]) if output else None
        if last_text is not None:
            output.pop()
        output += self.to_parts(self.append_text(last_text, text))
        extended = _replace_field(last.part, "toolResult", "content", output)
        return self.replace_parts(message.raw, [(last.part, extended)])

    def name_tool(self, definition: Item) -> str | None:
        return get_name(definition.get("toolSpec") or definition.get("systemTool"))

    def ask_to_drop_thinking(self, arguments: Item) -> Item | None:
        """Converse hands Claude's own arguments on in one field."""
        fields = arguments.get("additionalModelRequestFields") or {}
        thinking = set_drop_block(fields.get("thinking"))
        if thinking is None:
            return None
        betas = list(dict.fromkeys([*fields.get("anthropic_beta", ()), BINDING_BETA]))
        fields = {**fields, "thinking": thinking, "anthropic_beta": betas}
        return arguments | {"additionalModelRequestFields": fields}

    def find_signed_thinking(self, raw: Any) -> list[Any]:
        """Models other than Claude reason without a signature."""
        signed = []
        for block in filter(self.is_thinking, self.get_parts(raw)):
            reasoning = get_fields(block)["reasoningContent"] or {}
            has_signature = (reasoning.get("reasoningText") or {}).get("signature")
            if has_signature or "redactedContent" in reasoning:
                signed.append(block)
        return signed

    def split_tool_changes(self, raw: Any) -> tuple[Item | None, Any]:
        blocks = self.get_parts(raw)
        changes = [one for one in blocks if not _TOOL_CHANGES.isdisjoint(get_fields(one))]
        if not changes:
            return None, raw
        return self.replace_content(raw, changes), self.drop_parts(raw, changes)

    def has_failed(self, response: Item) -> bool:
        return response.get("stopReason") not in (None, "end_turn", "stop_sequence", "tool_use")

    def clean(self, message: Message) -> Any:
        raw = message.raw
        blocks = self.get_parts(raw)
        has_document = any("document" in get_fields(block) for block in blocks)
        if has_document:
            mended = self._clean_text_beside_documents(message)
            blank = []
        else:
            mended = blocks
            blank = self._find_blank_text(blocks)
        mended = [self._clean_tool_block(block) for block in mended]
        for result in message.results:
            refused = _find_refused_text(self.to_parts(result.output))
            mended += [block for block in refused if not _is_blank_text(block)]
        if mended != blocks:
            raw = self.replace_content(raw, mended)
        if blank:
            log_mend("dropped blank text")
        if blank or all(map(self.is_bare_mark, blocks)):
            return self.drop_parts(raw, blank)
        return raw

    def _find_blank_text(self, blocks: list[Any]) -> list[Any]:
        """Return each blank text, and each cache mark that has only blank text to close."""
        unwanted = []
        only_blank = False  # Whether blank text, and nothing else, has come since the last mark.
        has_content = False
        for block in blocks:
            if _is_blank_text(block):
                unwanted.append(block)
                only_blank = not has_content
                continue
            is_mark = self.is_bare_mark(block)
            if is_mark and only_blank:
                unwanted.append(block)
            has_content = not is_mark
            only_blank = False
        return unwanted

    def _clean_text_beside_documents(self, message: Message) -> list[Any]:
        """A document needs text in its turn, and before a cache mark. White space serves there."""
        blocks = self.get_parts(message.raw)
        blank = [block for block in blocks if _is_blank_text(block)]
        if blank and all(map(is_blank, message.texts)):
            log_mend("replaced the blank text beside a document")
            blocks = replace_in_order(blocks, [(blank[-1], self.build_text_part(NO_INPUT))])
        kept = []
        for block, following in zip_longest(blocks, blocks[1:]):
            holds_a_mark = self.get_text(block) and self.is_bare_mark(following)
            if _is_blank_text(block) and not holds_a_mark:
                log_mend("dropped blank text")
            else:
                kept.append(block)
        return kept

    def _clean_tool_block(self, block: Any) -> Any:
        fields = get_fields(block)
        if "toolUse" in fields:
            arguments = fields["toolUse"].get("input")
            if not is_record(arguments):
                return _replace_field(block, "toolUse", "input", _parse_input(arguments))
        elif "toolResult" in fields and _has_refused_output(fields["toolResult"]):
            log_mend("took text out of a result that cannot hold it, or made its content a list")
            given = self.to_parts(fields["toolResult"].get("content"))
            refused = set(map(id, _find_refused_text(given)))
            output = [one for one in given if id(one) not in refused]
            return _replace_field(
                block, "toolResult", "content", output or self.to_parts(NO_OUTPUT)
            )
        return block

    def join_messages(self, role: str, raws: Sequence[Any]) -> Item:
        """Where one reply ends in reasoning and the next opens with it, the earlier goes.

        The request that got the later reply was sent without it.
        """
        blocks: list[Any] = []
        for raw in raws:
            more = self.get_parts(raw)
            while blocks and self.is_thinking(blocks[-1]) and any(map(self.is_thinking, more[:1])):
                log_mend("dropped the reasoning of a reply that was cut off")
                blocks.pop()
            blocks += more
        return self.build_message(role, blocks)

    def mend_exchanges(self, exchanges: list[Exchange]) -> list[Exchange]:
        if not exchanges[0].replies:
            return exchanges
        log_mend("put a user turn before a reply that opens the history")
        opening = self.read(self.build_input([START_LEFT_OUT]))
        return [Exchange([], [], [opening]), *exchanges]

    def build_calls(self, tool: str, ids: Sequence[str]) -> list[Item]:
        calls = [{"toolUse": {"toolUseId": one, "name": tool, "input": {}}} for one in ids]
        return [self.build_message("assistant", calls)]

    def add_thinking(self, reply: list[Item], thought: str, signature: str) -> list[Item]:
        block = {"reasoningContent": {"reasoningText": {"text": thought, "signature": signature}}}
        return [self.replace_content(reply[0], [block, *self.get_parts(reply[0])])]

    def build_result(self, call: Call, output: str) -> Item:
        result = {"toolUseId": call.id, "content": [self.build_text_part(output)]}
        return self.build_message("user", [{"toolResult": result}])


CONVERSE = ConverseFormat()


def _is_own_block(fields: Item) -> bool:
    if len(fields) != 1:
        return False
    ((kind, block),) = fields.items()
    return kind in _OWN_BLOCKS and is_record(block)


def _is_block(block: object) -> bool:
    fields = get_fields(block) if is_record(block) else {}
    return _is_own_block(fields) or (len(fields) == 1 and isinstance(fields.get("text"), str))


def _is_blank_text(block: object) -> bool:
    text = get_fields(block).get("text")
    return isinstance(text, str) and is_blank(text)


def _get_guarded_text(fields: Item) -> str | None:
    guarded = fields.get("guardContent") or {}
    text = (guarded.get("text") or {}).get("text")
    return text if isinstance(text, str) else None


def _read_result(kind: str, block: Any, result: Item) -> Result:
    return Result(kind, result.get("toolUseId") or None, None, block, result.get("content"))


def _parse_input(arguments: object) -> Any:
    """Return an object for a call's input that is none, such as a stream's unparsed text."""
    if arguments is None:
        return {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return json.loads(mend_arguments(text) or text)


def _find_refused_text(output: Sequence[Any]) -> list[Any]:
    """Return the text that cannot stay in a result: what is blank, or all beside search results."""
    if _has_search_results(output):
        return [block for block in output if "text" in get_fields(block)]
    return [block for block in output if _is_blank_text(block)]


def _has_search_results(output: Sequence[Any]) -> bool:
    return any("searchResult" in get_fields(block) for block in output)


def _has_refused_output(result: Item) -> bool:
    output = result.get("content")
    if not isinstance(output, list | tuple) or not output:
        return True
    if len(output) == 1:
        return _is_blank_text(output[0])
    return bool(_find_refused_text(output))


def _mark_as_the_servers(calls: list[Call], results: list[Result]) -> list[Call]:
    """A call that its own reply answers is the server's, even if it has lost its `type`."""
    answered = {result.id for result in results}
    return [
        Call("server", call.id, None, call.part, "paused") if call.id in answered else call
        for call in calls
    ]


def _replace_field(block: Any, kind: str, name: str, value: object) -> Item:
    """Return a copy of a `toolUse` or `toolResult` block with one field set."""
    return {kind: as_dict(get_fields(block)[kind]) | {name: value}}


def _has_only_text_and_calls(blocks: object) -> bool:
    """The quick path for most messages, which hold no bytes. A result's blocks count too."""
    if type(blocks) is not list:
        return False
    for block in blocks:
        if "text" in block or "toolUse" in block:
            continue
        if "toolResult" not in block:
            return False
        if not _has_only_text_and_calls(block["toolResult"].get("content")):
            return False
    return True


def _map_bytes(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a message or a block with `change` applied wherever the API has bytes.

    It returns `value` itself if nothing differs. A tool's arguments and JSON are not looked into.
    """
    if isinstance(value, list | tuple):
        members = [_map_bytes(member, change) for member in value]
        return value if all(map(operator.is_, members, value)) else members
    if type(value) is not dict and not is_record(value):
        return value
    changed = value
    for name, field in get_fields(value).items():
        if name in _FIELDS_AROUND_BYTES:
            new = _map_bytes(field, change)
        elif name in _BYTES_FIELDS:
            new = change(field)
        else:
            continue
        if new is not field:
            changed = as_dict(changed) | {name: new}
    return changed


def _encode_bytes(value: object) -> object:
    if isinstance(value, bytes | bytearray):
        return {"base64": base64.b64encode(value).decode()}
    _decode_bytes(value)  # What cannot be decoded must fail now, and not in every later request.
    return value


def _decode_bytes(value: object) -> object:
    if not isinstance(value, dict):
        return value
    try:
        return base64.b64decode(value["base64"], validate=True)
    except (KeyError, TypeError, ValueError):
        raise invalid("bytes", value, 'bytes, or {"base64": ...} as a log has them') from None
