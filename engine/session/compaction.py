"""Builds the history that replaces a compacted one."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from turncontext.fragments.base import Item, message
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.wording import Wording
from turncontext.items import COMPACTION_TYPES, parts_of, texts_of
from turncontext.session.calls import call_in
from turncontext.session.entries import (
    entry,
    item_of,
    items_of,
    summary_entry,
    with_abandoned_calls_aborted,
)
from turncontext.session.records import Entry, Reason, Record
from turncontext.session.state import State
from turncontext.session.steps import Settings, checkpoint
from turncontext.session.window import Window, extend
from turncontext.told import after_compaction, after_reading, messages_for, updates_needed

T = TypeVar("T")


class Retention(msgspec.Struct, frozen=True):
    """How many of the user's recent messages a compaction keeps."""

    tokens: int
    count_tokens: Callable[[Item], int]


def with_summary(
    state: State, summary: str, retention: Retention, mid_turn: bool, wording: Wording
) -> Record:
    recent = _recent_user_messages(state.window, retention, wording)
    entries = [*recent, summary_entry(summary, wording)]
    return _replace_history(state, entries, _reason(mid_turn), wording)


def with_history(
    state: State, history: Sequence[Entry], mid_turn: bool, wording: Wording
) -> Record:
    # An item that the caller kept from the old history keeps its author.
    known = {bytes(old.item): replace(old, durable=None) for old in state.window.everything()}
    known |= {bytes(old.item): old for old in state.window.standing.durable.values()}
    entries = [known.get(bytes(new.item), new) for new in with_abandoned_calls_aborted(history)]
    return _replace_history(state, entries, _reason(mid_turn), wording)


def by_provider(
    state: State, output: Sequence[Entry], retention: Retention, wording: Wording
) -> Record:
    """The model's output holds a compaction item, which stands for everything before it."""
    start = _after_last_compaction_item(output) - 1
    earlier, _ = extend(state.window, output[:start])
    # A call that is still open will be answered after the item, so it has to stay.
    open_calls = earlier.standing.open_calls
    calls = {call_in(item_of(old)): old for old in earlier.entries} if open_calls else {}
    entries = [
        *_recent_user_messages(earlier, retention, wording),
        output[start],
        *(calls[call] for call in open_calls),
        *output[start + 1 :],
    ]
    state = replace(state, window=earlier)
    return _replace_history(state, entries, "provider_compaction", wording)


def adopt(state: State, history: Sequence[Entry], wanted: Settings) -> Record:
    """Take over a history that is whole in itself, so only what it says has been told."""
    window, _ = extend(Window(), with_abandoned_calls_aborted(history))
    return checkpoint(
        state, window.everything(), window.standing.told, reason="adoption", settings=dict(wanted)
    )


def is_compaction_item(candidate: Entry) -> bool:
    return candidate.by == "model" and item_of(candidate).get("type") in COMPACTION_TYPES


def checked_result(result: T) -> T:
    """A summariser that returns nothing has failed, and the history must not go with it."""
    if isinstance(result, Coroutine):
        result.close()
        raise InvalidValue("the summariser is async, so it needs an AsyncSession")
    if not (result.strip() if isinstance(result, str) else result):
        raise invalid("the summariser's result", result, "a summary or a list of items")
    return result


def _reason(mid_turn: bool) -> Reason:
    return "mid_turn_compaction" if mid_turn else "compaction"


def _replace_history(
    state: State, entries: list[Entry], reason: Reason, wording: Wording
) -> Record:
    mid_turn = reason == "mid_turn_compaction"
    told = after_compaction(state.window.standing.told)
    start = _after_last_compaction_item(entries)
    carried = [
        kept for kept in state.window.standing.durable.values() if kept not in entries[start:]
    ]
    entries = [new for new in entries if new not in carried]
    if mid_turn:
        updates = updates_needed(after_reading(told, items_of(entries)), state.settings)
        carried = [*(entry("harness", item) for item in messages_for(updates, wording)), *carried]
    at = _insertion_point(entries, mid_turn)
    window, _ = extend(Window().amended(told=told), [*entries[:at], *carried, *entries[at:]])
    return checkpoint(state, window.everything(), window.standing.told, reason=reason)


def _insertion_point(entries: Sequence[Entry], mid_turn: bool) -> int:
    """Before the last real user message, else before the summary, else at the end.

    Never before a provider's compaction item, which hides what precedes it.
    """
    candidates = range(len(entries) - 1, _after_last_compaction_item(entries) - 1, -1)
    for author in ("user", "summary") if mid_turn else ("summary",):
        for index in candidates:
            if entries[index].by == author:
                return index
    return len(entries)


def _after_last_compaction_item(entries: Sequence[Entry]) -> int:
    ends = range(len(entries), 0, -1)
    return next((end for end in ends if is_compaction_item(entries[end - 1])), 0)


def _recent_user_messages(window: Window, retention: Retention, wording: Wording) -> list[Entry]:
    kept: list[Entry] = []
    room = retention.tokens
    for old in reversed(window.everything()):
        if old.by != "user":
            continue
        room -= retention.count_tokens(item_of(old))
        if room < 0:
            # The latest message is the task in hand, so part of it is better than none.
            return kept[::-1] or _shortened(item_of(old), retention, wording)
        kept.append(old)
    return kept[::-1]


def _shortened(item: Item, retention: Retention, wording: Wording) -> list[Entry]:
    """A message with the middle of its text cut out to fit, and its attachments if they fit too."""
    parts = parts_of(item)
    text = "\n".join(texts_of(parts))
    if not text:
        return []
    for attachments in ([part for part in parts if "text" not in part], []):
        for shorter in _ever_shorter(text, wording):
            kept = message("user", [shorter])
            kept["content"] += attachments
            if retention.count_tokens(kept) <= retention.tokens:
                return [entry("user", kept)]
    return []


def _ever_shorter(text: str, wording: Wording) -> Iterator[str]:
    yield text
    keep = len(text) // 2
    while keep := keep * 3 // 4:
        gap = wording.render("omission", {"characters": len(text) - 2 * keep})
        yield f"{text[:keep]}\n{gap}\n{text[-keep:]}"
