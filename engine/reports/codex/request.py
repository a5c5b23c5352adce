"""Turns entries back into items, as Codex would put them in a request."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from turncontext.fragments.base import Item, build_message
from turncontext.reports.codex.entries import BYTES_PER_TOKEN, CodexEntry, estimate_tokens
from turncontext.reports.codex.errors import nested_too_deeply
from turncontext.reports.codex.records import DamagedLine, as_table, as_text, decode_whole
from turncontext.reports.codex.rollout import Rollout
from turncontext.reports.codex.statements import is_model_switch
from turncontext.reports.codex.thread import Thread

_SHELL_TOOLS = ("shell", "container.exec", "apply_patch")
_LINE_COUNT = re.compile(r"(Total output lines: \d+\n)\n?")


class _ShellRun(msgspec.Struct):
    exit_code: int
    duration_seconds: float


class _ShellResult(msgspec.Struct):
    output: str
    metadata: _ShellRun


def build_request(thread: Thread, entries: Sequence[CodexEntry]) -> list[Item]:
    """Read the entries' items from the rollout, and make the changes that Codex makes to send them.

    A call with no output is answered with "aborted", and an output with no call is left out. A
    long output is shortened, if the thread's settings have a limit.
    """
    records = _read_records(thread.rollout, entries)
    calls = {entry.pair_id for entry in entries if entry.kind == "call"}
    outputs = {entry.pair_id for entry in entries if entry.kind == "output"}
    output_limit = thread.settings.output_limit if thread.settings else None
    items = []
    for entry in entries:
        lacks_call = entry.kind == "output" and entry.pair_id and entry.pair_id not in calls
        lacks_output = entry.kind == "call" and entry.pair_id and entry.pair_id not in outputs
        if lacks_call or entry.position not in records:
            continue
        item = _build_item(entry, records[entry.position])
        if item is None:
            continue
        # Codex takes a replacement history as it stands.
        if output_limit and entry.kind == "output" and entry.index is None:
            item = _shorten_output(item, *output_limit)
        items.append(item)
        if lacks_output:
            items.append(_build_aborted_output(item))
    if thread.header.rules.sends_shell_results_as_text:
        return _convert_shell_results(items)
    return items


def _read_records(rollout: Rollout, entries: Sequence[CodexEntry]) -> dict[int, dict[str, Any]]:
    """Return the entries' whole records, by position."""
    records = {}
    for position, line in rollout.lines_at(entry.position for entry in entries):
        try:
            records[position] = decode_whole(line)
        except DamagedLine:  # in a field that the first pass skipped, such as a 5,000-digit number
            continue
        except RecursionError:
            raise nested_too_deeply(rollout.path) from None
    return records


def _build_item(entry: CodexEntry, record: dict[str, Any]) -> Item | None:
    """Return the item in the form that the history holds, or None if nothing is left of it."""
    item: Item = as_table(record.get("payload")) or record
    if entry.index is not None:
        item = item["replacement_history"][entry.index]
    elif record.get("type") == "compacted":
        return build_message("user", [as_text(item.get("message")) or "(no summary)"])
    elif record.get("type") == "inter_agent_communication":
        return _build_agent_message(item)
    if entry.form == "recorded":
        return item
    from turncontext.wire.responses import get_parts, get_texts  # slow to import

    if entry.form == "text":
        text = "".join(get_texts(get_parts(item)))
        if entry.tokens_kept:
            text = _cut_middle(text, "tokens", entry.tokens_kept)
        return build_message("user", [text])
    parts = [
        part for part in get_parts(item) if not is_model_switch(as_text(part.get("text")) or "")
    ]
    if not parts:
        return None
    return item | {"content": parts}


def _build_agent_message(payload: dict[str, Any]) -> Item:
    content = [{"type": "input_text", "text": as_text(payload.get("content")) or ""}]
    encrypted = as_text(payload.get("encrypted_content"))
    if encrypted:
        content.append({"type": "encrypted_content", "encrypted_content": encrypted})
    return {
        "type": "agent_message",
        "author": payload.get("author"),
        "recipient": payload.get("recipient"),
        "content": content,
    }


def _build_aborted_output(call: Item) -> Item:
    call_id = call["call_id"]
    if call["type"] == "tool_search_call":
        return {
            "type": "tool_search_output",
            "call_id": call_id,
            "status": "completed",
            "execution": "client",
            "tools": [],
        }
    if call["type"] == "custom_tool_call":
        return {"type": "custom_tool_call_output", "call_id": call_id, "output": "aborted"}
    return {"type": "function_call_output", "call_id": call_id, "output": "aborted"}


def _shorten_output(item: Item, unit: str, limit: int) -> Item:
    output = as_text(item.get("output"))
    if not output:
        return item
    margin = (limit + 4) // 5  # Codex allows a fifth more than the limit, rounded up.
    return item | {"output": _cut_middle(output, unit, limit + margin)}


def _cut_middle(text: str, unit: str, limit: int) -> str:
    """Keep both ends of a text that is over a limit in "tokens" or "bytes"."""
    data = text.encode()
    budget = limit * BYTES_PER_TOKEN if unit == "tokens" else limit
    if len(data) <= budget:
        return text
    head_bytes = budget // 2
    tail_bytes = budget - head_bytes
    head = data[:head_bytes].decode(errors="ignore")
    tail = data[len(data) - tail_bytes :].decode(errors="ignore")
    if unit == "tokens":
        return f"{head}…{estimate_tokens(len(data) - budget)} tokens truncated…{tail}"
    return f"{head}…{len(text) - len(head) - len(tail)} chars truncated…{tail}"


def _convert_shell_results(items: list[Item]) -> list[Item]:
    """Turn shell results from JSON into text, if the model had the free-form patch tool.

    A rollout does not list the tools, so only a call of that tool shows that the model had it.
    """
    calls = [
        item
        for item in items
        if item["type"] == "local_shell_call" or item.get("name") in _SHELL_TOOLS
    ]
    had_patch_tool = any(
        call["type"] == "custom_tool_call" and call["name"] == "apply_patch" for call in calls
    )
    if not had_patch_tool:
        return items
    call_ids = {as_text(call.get("call_id")) for call in calls} - {None}
    converted = []
    for item in items:
        output = as_text(item.get("output"))
        if output and as_text(item.get("call_id")) in call_ids:
            item = item | {"output": _format_shell_result(output)}
        converted.append(item)
    return converted


def _format_shell_result(recorded: str) -> str:
    try:
        result = msgspec.json.decode(recorded, type=_ShellResult)
    except (ValueError, RecursionError):
        return recorded
    seconds = repr(result.metadata.duration_seconds).removesuffix(".0")
    head = f"Exit code: {result.metadata.exit_code}\nWall time: {seconds} seconds\n"
    output = result.output
    line_count = _LINE_COUNT.match(output)
    if line_count:
        head += line_count[1]
        output = output[line_count.end() :]
    return f"{head}Output:\n{output}"
