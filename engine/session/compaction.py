"""Builds the history that replaces a compacted one."""

from collections.abc import Coroutine, Sequence
from itertools import dropwhile, takewhile
from typing import TypeVar

from msgspec.structs import replace

from turncontext.fragments.blocks import find_section_blocks
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.wording import Wording
from turncontext.rules.beliefs import Belief, apply_compaction, doubt_all
from turncontext.rules.reading import read_beliefs
from turncontext.rules.statements import Statements
from turncontext.session.entries import (
    entries_of,
    items_of,
    messages_of,
    summary_entry,
    with_abandoned_calls_aborted,
)
from turncontext.session.records import LogEntry, Reason, Record, encode_item
from turncontext.session.retention import Retention, recent_user_messages
from turncontext.session.state import SessionState
from turncontext.session.steps import checkpoint, ready_to_send, updates_for
from turncontext.session.window import History, extend
from turncontext.wire.mending import abort_calls
from turncontext.wire.message import UNSEEN, Answered
from turncontext.wire.pairing import Exchange, pair_calls
from turncontext.wire.request import find_merged_messages
from turncontext.wire.shape import Shape

T = TypeVar("T")


def shown_to_summariser(state: SessionState, wording: Wording) -> History:
    """The history with its pending updates, of which a summary may speak although none was sent."""
    return ready_to_send(state, state.settings, wording)


def having_shown(state: SessionState, *shown: History) -> SessionState:
    """`state` with every section in force that a summariser may have seen."""
    told = dict(state.window.standing.told)
    for window in shown:
        told = told | apply_compaction(window.standing.told) | apply_compaction(told)
    return replace(state, window=state.window.amended(told=told))


def with_summary(
    state: SessionState, summary: str, retention: Retention, mid_turn: bool, wording: Wording
) -> Record:
    window = state.window
    entries = recent_user_messages(window, retention, wording)
    for exchange in _exchanges_with_open_calls(window, "later"):
        lost = abort_calls(window.shape.format, exchange.unanswered)
        entries += entries_of([*exchange.replies, *exchange.answers, *lost])
    entries.append(summary_entry(window.shape, summary, wording))
    return _replace_history(state, entries, _reason(mid_turn), wording)


def with_history(
    state: SessionState,
    shown: History,
    history: Sequence[LogEntry],
    mid_turn: bool,
    wording: Wording,
) -> Record:
    entries = _recognised(state.window, shown, history)
    return _replace_history(state, entries, _reason(mid_turn), wording)


def by_provider(
    state: SessionState, output: Sequence[LogEntry], retention: Retention, wording: Wording
) -> Record:
    """The model's output holds a compaction item, which stands for everything before it."""
    shape = state.window.shape
    start = after_last_compaction_item(shape, output) - 1
    earlier = extend(state.window, output[:start])
    entries = [*recent_user_messages(earlier, retention, wording), output[start]]
    if not shape.format.whole_turns:  # or the item is the start of a reply that goes on
        for exchange in _exchanges_with_open_calls(earlier, "now", "later", "hosted"):
            needed = dropwhile(lambda m: not (m.calls or m.unfinished), exchange.replies)
            entries += entries_of(m for m in (*needed, *exchange.answers) if not m.compacts)
    entries += output[start + 1 :]
    state = replace(state, window=earlier)
    return _replace_history(state, entries, "provider_compaction", wording)


def adopt(state: SessionState, history: Sequence[LogEntry], wanted: Statements) -> Record:
    """Take over a history that is whole in itself, so only what it says has been told."""
    shape = state.window.shape
    history = _recognised(state.window, state.window, history)
    window = extend(History(shape), history)
    # Nobody knows who wrote it, so what looks like the user's may have been an update.
    told = read_beliefs({}, shape.read(items_of(window.entries)), shape)
    return checkpoint(replace(state, settings=wanted), window.everything(), told, reason="adoption")


def after_last_compaction_item(shape: Shape, entries: Sequence[LogEntry]) -> int:
    messages = messages_of(shape, entries)
    return max((at + 1 for at, message in enumerate(messages) if message.compacts), default=0)


def checked_result(result: T) -> T:
    """A summariser that returns nothing has failed, and the history must not go with it."""
    if isinstance(result, Coroutine):
        result.close()
        raise InvalidValue("the summariser is async, so it needs an AsyncSession")
    if not (result.strip() if isinstance(result, str) else result):
        raise invalid("the summariser's result", result, "a summary or a list of items")
    return result


def _recognised(window: History, shown: History, history: Sequence[LogEntry]) -> list[LogEntry]:
    """What the caller kept of the window, or of the request `shown`, keeps its form and author."""
    shape, durable = window.shape, window.standing.durable

    def as_carried(old: LogEntry) -> LogEntry:
        is_outdated = durable.get(old.durable or old.ends or "", old) != old
        return replace(old, durable=None, ends=None) if is_outdated else old

    merged = find_merged_messages(shape, messages_of(shape, shown.entries), kept="before")
    known = {encode_item(raw): entries_of(sources) for raw, sources in merged}
    olds = (*shown.entries, *window.everything(), *durable.values())
    known |= {bytes(old.item): [old] for old in olds}
    entries = [as_carried(old) for new in history for old in known.get(bytes(new.item), [new])]
    return with_abandoned_calls_aborted(shape, entries)


def _reason(mid_turn: bool) -> Reason:
    return "mid_turn_compaction" if mid_turn else "compaction"


def _replace_history(
    state: SessionState, entries: list[LogEntry], reason: Reason, wording: Wording
) -> Record:
    mid_turn = reason == "mid_turn_compaction"
    standing = state.window.standing
    shape = state.window.shape
    start = after_last_compaction_item(shape, entries)
    told = _still_spoken_of(state.window, entries[start:]) | apply_compaction(standing.told)
    empty = History(shape).amended(told=told, endings_owed=standing.endings_owed)
    unheard = [] if reason == "provider_compaction" else _unheard_endings(state.window)
    kept = set(map(_identity, entries[start:]))
    carried = [old for old in (*state.window.carried(), *unheard) if _identity(old) not in kept]
    moved = set(map(_identity, carried))
    entries = [new for new in entries if _identity(new) not in moved]
    if mid_turn:
        carried = [*updates_for(extend(empty, entries), state.settings, wording), *carried]
    at = _insertion_point(empty.shape, entries, mid_turn)
    window = extend(empty, [*entries[:at], *carried, *entries[at:]])
    # A history that the caller gave may hold the last word of a source that has since ended.
    ended = window.standing.endings_owed.union(window.standing.durable).difference(standing.durable)
    released = tuple(sorted(ended))
    return checkpoint(
        state, window.everything(), window.standing.told, reason=reason, released=released
    )


def _identity(old: LogEntry) -> object:
    return bytes(old.item), old.durable, old.ends


def _still_spoken_of(window: History, kept: Sequence[LogEntry]) -> dict[str, Belief]:
    """A statement that a store turned into the user's is kept as such, without its withdrawal."""
    texts = (text for m in messages_of(window.shape, kept) if m.by_user for text in m.texts)
    sections = {block.section for text in texts for block in find_section_blocks(text)}
    return doubt_all({s: last for s, last in window.standing.told.items() if s in sections})


def _unheard_endings(window: History) -> list[LogEntry]:
    """Those that the model has not answered, and so may not have read."""
    latest = takewhile(lambda old: old.by != "model", reversed(window.everything()))
    endings = [old for old in latest if old.ends and old.ends not in window.standing.durable]
    return list({old.ends: old for old in reversed(endings)}.values())


def _insertion_point(shape: Shape, entries: Sequence[LogEntry], mid_turn: bool) -> int:
    """Before the last real user message, else before the summary, else at the end.

    Never before a provider's compaction item, which hides what precedes it.
    """
    candidates = range(len(entries) - 1, after_last_compaction_item(shape, entries) - 1, -1)
    for author in ("user", "summary") if mid_turn else ("summary",):
        for index in candidates:
            if entries[index].by == author:
                return index
    return len(entries)


def _exchanges_with_open_calls(window: History, *kinds: Answered) -> list[Exchange]:
    """A result that is yet to come needs its call, and that needs the reasoning before it."""
    calls, shape = window.standing.calls, window.shape
    if not calls.due and not calls.deferred:
        return []
    pairing = pair_calls(shape.format, messages_of(shape, window.entries))
    kept = {id(c.part) for c in pairing.open if c.answered in kinds and c.kind != UNSEEN}
    return [
        exchange
        for exchange in pairing.exchanges
        if any(id(call.part) in kept for reply in exchange.replies for call in reply.calls)
    ]
