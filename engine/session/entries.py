"""Entries, which are messages with an author, and the ways between the two."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import whole_blocks
from turncontext.fragments.internal import source_of
from turncontext.fragments.markers import defuse
from turncontext.fragments.wording import Wording
from turncontext.session.records import Author, LoggedItem, encode_item
from turncontext.visibility import HookPrompts, Summary, TurnItem, parse_turn_item, typed_in
from turncontext.wire import repair
from turncontext.wire.delivery import Delivery
from turncontext.wire.message import Message
from turncontext.wire.words import users_own


def entry(by: Author, item: Item) -> LoggedItem:
    return LoggedItem(by, msgspec.Raw(encode_item(item)))


def items_of(entries: Iterable[LoggedItem]) -> list[Item]:
    """Fresh copies. One pass of the decoder is far cheaper than `copy.deepcopy`."""
    items: list[Item] = msgspec.json.decode(msgspec.json.encode([old.item for old in entries]))
    return items


def messages_of(delivery: Delivery, entries: Iterable[LoggedItem]) -> list[Message]:
    """Each has its entry as `origin`."""
    if not (entries := list(entries)):
        return []
    return [
        replace(delivery.format.read(item), origin=old, is_typed=old.by == "user")
        for old, item in zip(entries, items_of(entries), strict=True)
    ]


def entries_of(messages: Iterable[Message]) -> list[LoggedItem]:
    """The reverse, for messages that may have been rewritten. A new one holds tool results."""
    entries = [(message.origin, entry("model", message.raw)) for message in messages]
    return [new if old is None else replace(old, item=new.item) for old, new in entries]


def active_sources(delivery: Delivery, entries: Iterable[LoggedItem]) -> set[str]:
    """The sources of internal context whose last word is no ending, durable or not."""
    ours = messages_of(delivery, (old for old in entries if old.by == "harness"))
    blocks = (block for message in ours for text in message.texts for block in whole_blocks(text))
    ended = dict(filter(None, (source_of(block.text) for block in blocks)))
    return {source for source in ended if not ended[source]}


def with_abandoned_calls_aborted(
    delivery: Delivery, history: Sequence[LoggedItem]
) -> list[LoggedItem]:
    """Answer each call that a history went on without, or later messages would wait for it."""
    if all(old.by != "model" for old in history):
        return list(history)
    return entries_of(repair.with_abandoned_calls(delivery.format, messages_of(delivery, history)))


def summary_entry(delivery: Delivery, summary: str, wording: Wording) -> LoggedItem:
    text = defuse(wording.render("summary", {"summary": summary}))
    return replace(entry("summary", delivery.format.of_input([text])), shown=summary)


def users_words(delivery: Delivery, message: Message) -> Item | None:
    """What the user wrote of an entry, which a store may have merged with results or updates."""
    by, format = message.origin.by, delivery.format
    if message.speaker != "user" or by not in ("user", "harness"):
        return None
    message = repair.results_apart(format, message)[-1]
    own: Item | None = users_own(delivery, message)
    # With no marker in it, a message of the harness's is a fragment that has none.
    return None if by == "harness" and own is message.raw else own


def visible_items(delivery: Delivery, entries: Iterable[LoggedItem]) -> list[TurnItem]:
    shown: list[TurnItem] = []
    for message in messages_of(delivery, entries):
        if message.origin.by == "summary":
            shown.append(Summary(message.origin.shown or "".join(message.texts)))
        elif message.speaker == "model":
            shown += delivery.format.shown(message.raw)
        elif own := users_words(delivery, message):
            shown.append(typed_in(delivery.format, own))
        elif isinstance(hooks := parse_turn_item(message.raw), HookPrompts):
            shown.append(hooks)
    return shown
