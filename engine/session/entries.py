"""Entries, which are messages with an author, and the ways between the two."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import find_whole_blocks
from turncontext.fragments.internal import read_source
from turncontext.fragments.markers import defuse
from turncontext.fragments.wording import Wording
from turncontext.session.records import Author, LogEntry, encode_item
from turncontext.visibility import (
    HookPrompts,
    Summary,
    TurnItem,
    build_user_message,
    parse_turn_item,
)
from turncontext.wire import mending
from turncontext.wire.message import Message
from turncontext.wire.shape import Shape
from turncontext.wire.words import strip_context


def entry(by: Author, item: Item) -> LogEntry:
    return LogEntry(by, msgspec.Raw(encode_item(item)))


def items_of(entries: Iterable[LogEntry]) -> list[Item]:
    """Fresh copies. One pass of the decoder is far cheaper than `copy.deepcopy`."""
    items: list[Item] = msgspec.json.decode(msgspec.json.encode([old.item for old in entries]))
    return items


def messages_of(shape: Shape, entries: Iterable[LogEntry]) -> list[Message]:
    """Each has its entry as `origin`."""
    if not (entries := list(entries)):
        return []
    return [
        replace(shape.format.read(item), entry=old, by_user=old.by == "user")
        for old, item in zip(entries, items_of(entries), strict=True)
    ]


def entries_of(messages: Iterable[Message]) -> list[LogEntry]:
    """The reverse, for messages that may have been rewritten. A new one holds tool results."""
    entries = [(message.entry, entry("model", message.raw)) for message in messages]
    return [new if old is None else replace(old, item=new.item) for old, new in entries]


def active_sources(shape: Shape, entries: Iterable[LogEntry]) -> set[str]:
    """The sources of internal context whose last word is no ending, durable or not."""
    ours = messages_of(shape, (old for old in entries if old.by == "harness"))
    blocks = (
        block for message in ours for text in message.texts for block in find_whole_blocks(text)
    )
    ended = dict(filter(None, (read_source(block.text) for block in blocks)))
    return {source for source in ended if not ended[source]}


def with_abandoned_calls_aborted(shape: Shape, history: Sequence[LogEntry]) -> list[LogEntry]:
    """Answer each call that a history went on without, or later messages would wait for it."""
    if all(old.by != "model" for old in history):
        return list(history)
    return entries_of(mending.abort_abandoned_calls(shape.format, messages_of(shape, history)))


def summary_entry(shape: Shape, summary: str, wording: Wording) -> LogEntry:
    text = defuse(wording.render("summary", {"summary": summary}))
    return replace(entry("summary", shape.format.build_input([text])), shown=summary)


def users_words(shape: Shape, message: Message) -> Item | None:
    """What the user wrote of an entry, which a store may have merged with results or updates."""
    by, format = message.entry.by, shape.format
    if message.speaker != "user" or by not in ("user", "harness"):
        return None
    message = mending.split_results(format, message)[-1]
    own: Item | None = strip_context(shape, message)
    # With no marker in it, a message of the harness's is a fragment that has none.
    return None if by == "harness" and own is message.raw else own


def visible_items(shape: Shape, entries: Iterable[LogEntry]) -> list[TurnItem]:
    shown: list[TurnItem] = []
    for message in messages_of(shape, entries):
        if message.entry.by == "summary":
            shown.append(Summary(message.entry.shown or "".join(message.texts)))
        elif message.speaker == "model":
            shown += shape.format.show(message.raw)
        elif own := users_words(shape, message):
            shown.append(build_user_message(shape.format, own))
        elif isinstance(hooks := parse_turn_item(message.raw), HookPrompts):
            shown.append(hooks)
    return shown
