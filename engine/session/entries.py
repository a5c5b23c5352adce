"""Turns what callers pass into entries with an author, and entries back into items."""

import gc
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from turncontext.fragments.base import Fragment, Item, message
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.checks import invalid
from turncontext.fragments.internal import InternalContext
from turncontext.fragments.markers import defuse
from turncontext.fragments.recognition import is_contextual_user_fragment
from turncontext.fragments.wording import Wording
from turncontext.items import (
    as_dict,
    has_tool_blocks,
    is_message,
    parts_of,
    require_items,
    texts_of,
)
from turncontext.session.calls import call_in, is_output, output_id
from turncontext.session.records import Author, Entry, encode_item
from turncontext.visibility import HookPrompts, Summary, TurnItem, parse_turn_item, typed_by_user

_PART_TYPES = ("input_text", "input_image", "input_file", "input_audio")
_FOREIGN_PART_TYPES = ("text", "image_url", "output_text")


def entry(by: Author, item: Item, durable: str | None = None) -> Entry:
    return Entry(by, msgspec.Raw(encode_item(item)), durable)


def item_of(entry: Entry) -> Item:
    item: Item = msgspec.json.decode(entry.item)
    return item


def items_of(entries: Iterable[Entry]) -> list[Item]:
    """Fresh copies. One pass of the decoder is far cheaper than `copy.deepcopy`."""
    encoded = msgspec.json.encode([entry.item for entry in entries])
    # Nothing that the decoder makes is garbage, yet on a long history Python 3.11 spends as long
    # collecting as decoding. From 3.12 on, Python itself waits for the end of such a call.
    pause = sys.version_info < (3, 12) and gc.isenabled()
    try:
        if pause:
            gc.disable()
        items: list[Item] = msgspec.json.decode(encoded)
    finally:
        if pause:
            gc.enable()
    return items


def from_fragment(fragment: object, wording: Wording) -> Entry:
    if not isinstance(fragment, Fragment):
        raise invalid("fragment", fragment, "a Fragment, such as InternalContext(source, text)")
    if isinstance(fragment, tuple(SECTIONS.values())):
        raise invalid("fragment", fragment, "an event; a setting belongs in the TurnContext")
    durable = (
        fragment.source if isinstance(fragment, InternalContext) and fragment.durable else None
    )
    return entry("harness", fragment.to_item(wording), durable)


def from_input(given: object, wording: Wording) -> list[Entry]:
    """A turn's input. Whatever has the user's role is the user's, however it looks (P6)."""
    pieces = [] if given is None else _one_or_many(given)
    if pieces and all(_is_content_part(piece) for piece in pieces):
        parts = [{"type": "input_text", "text": p} if isinstance(p, str) else p for p in pieces]
        return [entry("user", {"type": "message", "role": "user", "content": parts})]
    entries = []
    for piece in pieces:
        if isinstance(piece, Fragment):
            entries.append(from_fragment(piece, wording))
        elif _is_content_part(piece):
            entries += from_input(piece, wording)
        else:
            item = _checked_item(piece)
            entries.append(entry("user" if item.get("role") == "user" else _author(item), item))
    return entries


def from_items(given: object) -> list[Entry]:
    """Items whose authors have to be told from their roles and markers."""
    return [entry(_author(item), item) for item in map(_checked_item, _one_or_many(given))]


def with_abandoned_calls_aborted(history: Sequence[Entry]) -> list[Entry]:
    """Answer each call that a history went on without, or later messages would wait for it."""
    last_reply = max((at for at, old in enumerate(history) if old.by == "model"), default=0)
    if not last_reply:
        return list(history)
    items = items_of(history)
    last_output = {str(output_id(item)): at for at, item in enumerate(items) if is_output(item)}
    whole: list[Entry] = []
    aborted: list[Entry] = []
    for at, (old, item) in enumerate(zip(history, items, strict=True)):
        if old.by != "model" and at < last_reply:
            whole += aborted
            aborted = []
        if (call := call_in(item)) and last_output.get(call.call_id, -1) < at:
            aborted.append(entry("model", call.aborted_output()))
        whole.append(old)
    return whole


def summary_entry(summary: str, wording: Wording) -> Entry:
    text = defuse(wording.render("summary", {"summary": summary}))
    return msgspec.structs.replace(entry("summary", message("user", [text])), shown=summary)


def visible_item(entry: Entry) -> TurnItem | None:
    item = item_of(entry)
    if entry.by == "user":
        return typed_by_user(item)
    if entry.by == "summary":
        return Summary(entry.shown or "".join(texts_of(parts_of(item))))
    shown = parse_turn_item(item)
    return shown if entry.by == "model" or isinstance(shown, HookPrompts) else None


def _one_or_many(given: Any) -> list[Any]:
    is_one = isinstance(given, str | Mapping | Fragment) or hasattr(given, "model_dump")
    return [given] if is_one else list(require_items(given))


def _is_content_part(piece: object) -> bool:
    return isinstance(piece, str) or (
        isinstance(piece, Mapping) and piece.get("type") in _PART_TYPES
    )


def _checked_item(given: object) -> Item:
    item = as_dict(given)
    if not isinstance(item.get("type") or item.get("role"), str):
        raise invalid(
            "item", given, "an item with a type or a role, such as those of response.output"
        )
    if "role" not in item and item["type"] in (*_PART_TYPES, *_FOREIGN_PART_TYPES):
        expected = "a whole item; a turn's input also takes input_text and input_image parts"
        raise invalid("item", given, expected)
    if _is_foreign_tool_use(item):  # unpaired, it could be split by an update
        expected = "a call or output in the Responses shape; for other APIs, use a dialect"
        raise invalid("item", given, expected)
    return item


def _is_foreign_tool_use(item: Item) -> bool:
    return is_message(item) and (
        has_tool_blocks(item) or item["role"] == "tool" or bool(item.get("tool_calls"))
    )


def _author(item: Item) -> Author:
    role = item.get("role")
    if role == "user":
        return "harness" if any(map(is_contextual_user_fragment, parts_of(item))) else "user"
    return "harness" if role in ("developer", "system") else "model"
