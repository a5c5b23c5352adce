"""Builds the history that replaces a compacted one."""

from collections.abc import Coroutine, Sequence
from itertools import dropwhile, takewhile
from typing import TypeVar

from msgspec.structs import replace

from turncontext.fragments.blocks import section_blocks
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.wording import Wording
from turncontext.reading import after_reading
from turncontext.session.entries import (
    entries_of,
    items_of,
    messages_of,
    summary_entry,
    with_abandoned_calls_aborted,
)
from turncontext.session.records import LoggedItem, Reason, Record, encode_item
from turncontext.session.retention import Retention, recent_user_messages
from turncontext.session.state import SessionState
from turncontext.session.steps import checkpoint, ready_to_send, updates_for
from turncontext.session.window import Window, extend
from turncontext.settings_diff import Told, after_compaction, in_doubt
from turncontext.statements import Statements
from turncontext.wire.delivery import Delivery
from turncontext.wire.message import UNSEEN, Answered
from turncontext.wire.pairing import Exchange, pair
from turncontext.wire.repair import aborted
from turncontext.wire.request import merged_messages

T = TypeVar("T")


def shown_to_summariser(state: SessionState, wording: Wording) -> Window:
    """The history with its pending updates, of which a summary may speak although none was sent."""
    return ready_to_send(state, state.settings, wording)


def having_shown(state: SessionState, *shown: Window) -> SessionState:
    """`state` with every section in force that a summariser may have seen."""
    told = dict(state.window.standing.told)
    for window in shown:
        told = told | after_compaction(window.standing.told) | after_compaction(told)
    return replace(state, window=state.window.amended(told=told))


def with_summary(
    state: SessionState, summary: str, retention: Retention, mid_turn: bool, wording: Wording
) -> Record:
    window = state.window
    entries = recent_user_messages(window, retention, wording)
    for exchange in _exchanges_with_open_calls(window, "later"):
        lost = aborted(window.delivery.format, exchange.unanswered)
        entries += entries_of([*exchange.replies, *exchange.answers, *lost])
    entries.append(summary_entry(window.delivery, summary, wording))
    return _replace_history(state, entries, _reason(mid_turn), wording)


def with_history(
    state: SessionState,
    shown: Window,
    history: Sequence[LoggedItem],
    mid_turn: bool,
    wording: Wording,
) -> Record:
    entries = _recognised(state.window, shown, history)
    return _replace_history(state, entries, _reason(mid_turn), wording)


def by_provider(
    state: SessionState, output: Sequence[LoggedItem], retention: Retention, wording: Wording
) -> Record:
    """The model's output holds a compaction item, which stands for everything before it."""
    delivery = state.window.delivery
    start = after_last_compaction_item(delivery, output) - 1
    earlier = extend(state.window, output[:start])
    entries = [*recent_user_messages(earlier, retention, wording), output[start]]
    if not delivery.format.whole_turns:  # or the item is the start of a reply that goes on
        for exchange in _exchanges_with_open_calls(earlier, "now", "later", "hosted"):
            needed = dropwhile(lambda m: not (m.calls or m.unfinished), exchange.replies)
            entries += entries_of(m for m in (*needed, *exchange.answers) if not m.compacts)
    entries += output[start + 1 :]
    state = replace(state, window=earlier)
    return _replace_history(state, entries, "provider_compaction", wording)


def adopt(state: SessionState, history: Sequence[LoggedItem], wanted: Statements) -> Record:
    """Take over a history that is whole in itself, so only what it says has been told."""
    delivery = state.window.delivery
    history = _recognised(state.window, state.window, history)
    window = extend(Window(delivery), history)
    # Nobody knows who wrote it, so what looks like the user's may have been an update.
    told = after_reading({}, delivery.read(items_of(window.entries)), delivery)
    return checkpoint(replace(state, settings=wanted), window.everything(), told, reason="adoption")


def after_last_compaction_item(delivery: Delivery, entries: Sequence[LoggedItem]) -> int:
    messages = messages_of(delivery, entries)
    return max((at + 1 for at, message in enumerate(messages) if message.compacts), default=0)


def checked_result(result: T) -> T:
    """A summariser that returns nothing has failed, and the history must not go with it."""
    if isinstance(result, Coroutine):
        result.close()
        raise InvalidValue("the summariser is async, so it needs an AsyncSession")
    if not (result.strip() if isinstance(result, str) else result):
        raise invalid("the summariser's result", result, "a summary or a list of items")
    return result


def _recognised(window: Window, shown: Window, history: Sequence[LoggedItem]) -> list[LoggedItem]:
    """What the caller kept of the window, or of the request `shown`, keeps its form and author."""
    delivery, durable = window.delivery, window.standing.durable

    def as_carried(old: LoggedItem) -> LoggedItem:
        is_outdated = durable.get(old.durable or old.ends or "", old) != old
        return replace(old, durable=None, ends=None) if is_outdated else old

    merged = merged_messages(delivery, messages_of(delivery, shown.entries), kept="before")
    known = {encode_item(raw): entries_of(sources) for raw, sources in merged}
    olds = (*shown.entries, *window.everything(), *durable.values())
    known |= {bytes(old.item): [old] for old in olds}
    entries = [as_carried(old) for new in history for old in known.get(bytes(new.item), [new])]
    return with_abandoned_calls_aborted(delivery, entries)


def _reason(mid_turn: bool) -> Reason:
    return "mid_turn_compaction" if mid_turn else "compaction"


def _replace_history(
    state: SessionState, entries: list[LoggedItem], reason: Reason, wording: Wording
) -> Record:
    mid_turn = reason == "mid_turn_compaction"
    standing = state.window.standing
    delivery = state.window.delivery
    start = after_last_compaction_item(delivery, entries)
    told = _still_spoken_of(state.window, entries[start:]) | after_compaction(standing.told)
    empty = Window(delivery).amended(told=told, endings_owed=standing.endings_owed)
    unheard = [] if reason == "provider_compaction" else _unheard_endings(state.window)
    kept = set(map(_identity, entries[start:]))
    carried = [old for old in (*state.window.carried(), *unheard) if _identity(old) not in kept]
    moved = set(map(_identity, carried))
    entries = [new for new in entries if _identity(new) not in moved]
    if mid_turn:
        carried = [*updates_for(extend(empty, entries), state.settings, wording), *carried]
    at = _insertion_point(empty.delivery, entries, mid_turn)
    window = extend(empty, [*entries[:at], *carried, *entries[at:]])
    # A history that the caller gave may hold the last word of a source that has since ended.
    ended = window.standing.endings_owed.union(window.standing.durable).difference(standing.durable)
    released = tuple(sorted(ended))
    return checkpoint(
        state, window.everything(), window.standing.told, reason=reason, released=released
    )


def _identity(old: LoggedItem) -> object:
    return bytes(old.item), old.durable, old.ends


def _still_spoken_of(window: Window, kept: Sequence[LoggedItem]) -> dict[str, Told]:
    """A statement that a store turned into the user's is kept as such, without its withdrawal."""
    texts = (text for m in messages_of(window.delivery, kept) if m.is_typed for text in m.texts)
    sections = {block.section for text in texts for block in section_blocks(text)}
    return in_doubt({s: last for s, last in window.standing.told.items() if s in sections})


def _unheard_endings(window: Window) -> list[LoggedItem]:
    """Those that the model has not answered, and so may not have read."""
    latest = takewhile(lambda old: old.by != "model", reversed(window.everything()))
    endings = [old for old in latest if old.ends and old.ends not in window.standing.durable]
    return list({old.ends: old for old in reversed(endings)}.values())


def _insertion_point(delivery: Delivery, entries: Sequence[LoggedItem], mid_turn: bool) -> int:
    """Before the last real user message, else before the summary, else at the end.

    Never before a provider's compaction item, which hides what precedes it.
    """
    candidates = range(len(entries) - 1, after_last_compaction_item(delivery, entries) - 1, -1)
    for author in ("user", "summary") if mid_turn else ("summary",):
        for index in candidates:
            if entries[index].by == author:
                return index
    return len(entries)


def _exchanges_with_open_calls(window: Window, *kinds: Answered) -> list[Exchange]:
    """A result that is yet to come needs its call, and that needs the reasoning before it."""
    calls, delivery = window.standing.calls, window.delivery
    if not calls.due and not calls.deferred:
        return []
    pairing = pair(delivery.format, messages_of(delivery, window.entries))
    kept = {id(c.part) for c in pairing.open if c.answered in kinds and c.kind != UNSEEN}
    return [
        exchange
        for exchange in pairing.exchanges
        if any(id(call.part) in kept for reply in exchange.replies for call in reply.calls)
    ]
