"""Makes log entries of what callers pass, and reads entries back.

One message has three forms:

- An *item* is the provider's own dict, which callers pass and get back.
- A `LogEntry` is the item as JSON, with its author. A session keeps and logs these.
- A `Message` is what `wire` has read from an item: its speaker, texts, calls and results.

The author matters because a user can type something that looks like an update. Such text is
shown as the user typed it, but is sent with its markers defused (P6).
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from turncontext.fragments.base import Fragment, Item
from turncontext.fragments.blocks import defuse_typed_blocks, find_whole_blocks
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.checks import invalid
from turncontext.fragments.internal import Ending, InternalContext, read_source
from turncontext.fragments.summaries import find_summaries, render_summary
from turncontext.fragments.wording import Wording
from turncontext.rules.tools import Tools
from turncontext.session.errors import ForeignRecord
from turncontext.session.records import Author, LogEntry, encode_item
from turncontext.visibility import (
    HookPrompts,
    Summary,
    TurnItem,
    build_user_message,
    parse_turn_item,
)
from turncontext.wire.items import is_record, map_strings, require_items
from turncontext.wire.mending import abort_abandoned_calls, split_results
from turncontext.wire.message import Message
from turncontext.wire.parsing import parse_input
from turncontext.wire.shape import Shape
from turncontext.wire.words import strip_context

_ITEMS_DECODER = msgspec.json.Decoder(list[dict[str, Any]])


def build_entry(by: Author, item: Item) -> LogEntry:
    """Return an entry that holds a copy of `item`.

    Raises:
        InvalidValue: JSON cannot hold the item.
    """
    return LogEntry(by, msgspec.Raw(encode_item(item)))


def build_event_entry(shape: Shape, fragment: object, wording: Wording) -> LogEntry:
    """Return the entry for an event, noting the durable context that it begins or ends.

    Raises:
        InvalidValue: `fragment` is no `Fragment`, or is a setting.
    """
    if not isinstance(fragment, Fragment):
        raise invalid("fragment", fragment, "a Fragment, such as InternalContext(source, text)")
    if isinstance(fragment, (*SECTIONS.values(), Tools)):
        raise invalid("fragment", fragment, "an event; a setting belongs in the TurnContext")
    entry = build_entry("harness", shape.convert(fragment.to_item(wording)))
    if fragment.role == "developer":
        entry = replace(entry, tag="event")
    if isinstance(fragment, Ending):
        return replace(entry, ends=fragment.source)
    if isinstance(fragment, InternalContext) and fragment.durable:
        return replace(entry, durable=fragment.source)
    return entry


def build_summary_entry(shape: Shape, summary: str, wording: Wording) -> LogEntry:
    """Return the user message that introduces and holds a compaction's summary."""
    entry = build_entry("summary", shape.format.build_input([render_summary(summary, wording)]))
    return replace(entry, shown=summary)


def parse_user_input(shape: Shape, given: object, wording: Wording) -> list[LogEntry]:
    """Return the entries for a turn's input: text, parts, messages, fragments or a list of these.

    Whatever has the user's role is the user's, however it looks (P6).

    Raises:
        InvalidValue: Something is malformed, is in another format, or cannot be stored.
    """
    if given is None:
        return []
    pieces = list_pieces(given)
    if not any(isinstance(piece, Fragment) for piece in pieces):
        return _parse_user_pieces(shape, pieces)
    # In a list with fragments, each piece is a message of its own.
    entries = []
    for piece in pieces:
        if isinstance(piece, Fragment):
            entries.append(build_event_entry(shape, piece, wording))
        else:
            entries += _parse_user_pieces(shape, [piece])
    return entries


def _parse_user_pieces(shape: Shape, pieces: Sequence[Any]) -> list[LogEntry]:
    entries = []
    for item in parse_input(shape, pieces, "user"):
        # Tool results and the user's words are kept apart, since the turn's updates go between.
        for message in split_results(shape.format, shape.format.read(item)):
            if message.speaker == "user":
                entries.append(_build_user_entry(message.raw))
            else:
                entries.append(build_entry(_infer_author(shape, message), message.raw))
    return entries


def _build_user_entry(item: Item) -> LogEntry:
    typed = build_entry("user", item)
    defused = map_strings(item, defuse_typed_blocks)
    if defused is item:
        return typed
    return replace(build_entry("user", defused), typed=bytes(typed.item).decode())


def parse_items(shape: Shape, given: object) -> list[LogEntry]:
    """Return the entries for a response, a message or several, inferring who wrote each.

    Raises:
        InvalidValue: Something is malformed, is in another format, or cannot be stored.
    """
    messages = shape.read(parse_input(shape, list_pieces(given), "model"))
    return [build_entry(_infer_author(shape, message), message.raw) for message in messages]


def list_pieces(given: Any) -> list[Any]:
    """Return a list of what a caller gave: one string, fragment or record, or several."""
    if isinstance(given, str | Fragment) or is_record(given):
        return [given]
    return list(require_items(given))


def _infer_author(shape: Shape, message: Message) -> Author:
    if message.speaker in ("model", "tool"):
        return "model"
    words = strip_context(shape, message)
    if words is message.raw:
        return "user"
    return "summary" if words is None and _list_summaries(message) else "harness"


def _list_summaries(message: Message) -> list[str]:
    return [found.text for text in message.texts for found in find_summaries(text)]


def decode_items(entries: Iterable[LogEntry]) -> list[Item]:
    """Return fresh copies of the entries' items.

    Raises:
        ForeignRecord: An entry holds something other than a message.
    """
    # One pass of the decoder over all the items is far cheaper than `copy.deepcopy`.
    encoded = msgspec.json.encode([entry.item for entry in entries])
    try:
        return _ITEMS_DECODER.decode(encoded)
    except (ValueError, RecursionError) as error:
        raise ForeignRecord(f"the log has an entry that is no message: {error}") from error


def read_messages(shape: Shape, entries: Iterable[LogEntry]) -> list[Message]:
    """Return a message for each entry. `get_entry` leads back from the message.

    Raises:
        ForeignRecord: An entry holds a message that no session would have accepted.
    """
    entries = list(entries)
    if not entries:
        return []
    items = decode_items(entries)
    try:
        messages = list(map(shape.format.read, items))
    except (TypeError, AttributeError) as error:
        # A session reads each item in this way before it stores it, so it did not store this one.
        raise ForeignRecord(f"the log has a malformed message: {error}") from error
    return [
        replace(message, entry=entry, by_user=entry.by == "user", is_unbound=entry.unbound)
        for message, entry in zip(messages, entries, strict=True)
    ]


def get_entry(message: Message) -> LogEntry:
    """Return the entry that `read_messages` read `message` from."""
    assert isinstance(message.entry, LogEntry)
    return message.entry


def rebuild_entries(messages: Iterable[Message]) -> list[LogEntry]:
    """Return entries for messages that `wire` may have changed or added.

    A changed message keeps its author. An added one holds tool results, so it is the model's.
    """
    entries = []
    for message in messages:
        entry = build_entry("model", message.raw)
        if message.entry is not None:
            entry = replace(get_entry(message), item=entry.item)
        entries.append(entry)
    return entries


def answer_abandoned_calls(shape: Shape, entries: Sequence[LogEntry]) -> list[LogEntry]:
    """Return `entries` with an aborted result for each call that the conversation went on without.

    A history would otherwise hold back every later message until that call was answered.
    """
    if all(entry.by != "model" for entry in entries):
        return list(entries)
    return rebuild_entries(abort_abandoned_calls(shape.format, read_messages(shape, entries)))


def find_active_sources(shape: Shape, entries: Iterable[LogEntry]) -> set[str]:
    """Return the sources of the internal contexts, durable or not, that have not been ended."""
    has_ended: dict[str, bool] = {}
    for message in read_messages(shape, (entry for entry in entries if entry.by == "harness")):
        for text in message.texts:
            found = (read_source(block.text) for block in find_whole_blocks(text))
            has_ended.update(filter(None, found))
    return {source for source in has_ended if not has_ended[source]}


def extract_user_words(shape: Shape, message: Message) -> Item | None:
    """Return the part of an entry's message that the user wrote, or None if there is none.

    In an adopted history, one message may hold the user's words, tool results and updates.
    """
    author = get_entry(message).by
    if message.speaker != "user" or author not in ("user", "harness"):
        return None
    without_results = split_results(shape.format, message)[-1]
    words: Item | None = strip_context(shape, without_results)
    is_fragment_without_markers = author == "harness" and words is without_results.raw
    return None if is_fragment_without_markers else words


def list_visible_items(shape: Shape, entries: Iterable[LogEntry]) -> list[TurnItem]:
    """Return what a person should see of `entries`, going by who wrote each."""
    visible: list[TurnItem] = []
    for message in read_messages(shape, map(_restore_typed, entries)):
        entry = get_entry(message)
        if entry.by == "summary":
            visible.append(
                Summary(entry.shown or "".join(_list_summaries(message) or message.texts))
            )
        elif message.speaker == "model":
            visible += shape.format.show(message.raw)
        elif words := extract_user_words(shape, message):
            if entry.by == "harness":  # An adopted message may hold a summary beside the words.
                visible += map(Summary, _list_summaries(message))
            visible.append(build_user_message(shape.format, words))
        else:
            item = parse_turn_item(message.raw)
            if isinstance(item, HookPrompts):
                visible.append(item)
    return visible


def _restore_typed(entry: LogEntry) -> LogEntry:
    return entry if entry.typed is None else replace(entry, item=msgspec.Raw(entry.typed))
