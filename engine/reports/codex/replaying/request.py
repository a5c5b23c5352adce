"""Turns entries back into items, as Codex would put them in a request."""

from collections.abc import Sequence
from typing import Any

from turncontext.fragments.base import Item, build_message
from turncontext.reports.codex.reading.entries import CodexEntry
from turncontext.reports.codex.reading.header import nested_too_deeply
from turncontext.reports.codex.reading.records import DamagedLine, decode_whole, table, text
from turncontext.reports.codex.reading.rollout import Rollout
from turncontext.reports.codex.replaying.history import is_model_switch
from turncontext.reports.codex.replaying.thread import Thread
from turncontext.reports.codex.replaying.tool_outputs import (
    aborted_output,
    cut_middle,
    with_shell_results_as_text,
)
from turncontext.wire.responses import get_parts, get_texts


def request_items(thread: Thread, entries: Sequence[CodexEntry]) -> list[Item]:
    """A call that has no output gets one, and an output that has no call is left out."""
    records = _records(thread.rollout, entries)
    calls = {entry.pair for entry in entries if entry.kind == "call"}
    outputs = {entry.pair for entry in entries if entry.kind == "output"}
    limit = thread.settings and thread.settings.output_limit
    items = []
    for entry in entries:
        item = _item(entry, records[entry.position]) if entry.position in records else None
        if item is None or (entry.kind == "output" and entry.pair and entry.pair not in calls):
            continue
        if limit and entry.kind == "output" and entry.index is None and text(item.get("output")):
            unit, amount = limit
            item["output"] = cut_middle(item["output"], -(-amount * 6 // 5), unit)
        items.append(item)
        if entry.kind == "call" and entry.pair and entry.pair not in outputs:
            items.append(aborted_output(item))
    if thread.header.rules.sends_shell_results_as_text:
        return with_shell_results_as_text(items)
    return items


def _records(rollout: Rollout, entries: Sequence[CodexEntry]) -> dict[int, dict[str, Any]]:
    records = {}
    for position, line in rollout.lines_at(entry.position for entry in entries):
        try:
            records[position] = decode_whole(line)
        except DamagedLine:  # in a field that the first pass skipped, such as a 5,000-digit number
            continue
        except RecursionError:
            raise nested_too_deeply(rollout.path) from None
    return records


def _item(entry: CodexEntry, record: dict[str, Any]) -> Item | None:
    item: Item = table(record.get("payload")) or record
    if entry.index is not None:
        item = item["replacement_history"][entry.index]
    elif record.get("type") == "compacted":
        return build_message("user", [text(item.get("message")) or "(no summary)"])
    elif record.get("type") == "inter_agent_communication":
        return _agent_message(item)
    if entry.form == "text":
        whole = "".join(get_texts(get_parts(item)))
        kept = cut_middle(whole, entry.tokens_kept, "tokens") if entry.tokens_kept else whole
        return build_message("user", [kept])
    if entry.form == "no_model_switch":
        parts = [p for p in get_parts(item) if not is_model_switch(text(p.get("text")) or "")]
        return {**item, "content": parts} if parts else None
    return item


def _agent_message(mail: dict[str, Any]) -> Item:
    content = [{"type": "input_text", "text": text(mail.get("content")) or ""}]
    if sealed := text(mail.get("encrypted_content")):
        content.append({"type": "encrypted_content", "encrypted_content": sealed})
    names = {key: mail.get(key) for key in ("author", "recipient")}
    return {"type": "agent_message", **names, "content": content}
