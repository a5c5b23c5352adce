"""The three ways to compact a session's history. Each returns the record of a new history.

A compaction is given a summary, a list of the caller's, or output of the model's that holds the
provider's own compaction item. It starts from the *survivors*: the entries that `retention.py`
finds worth keeping, each with one of these kinds.

    prompt    the caller's system prompt
    tools     a change of the tools on offer
    words     a message of the user's that the model has answered
    input     a message of the user's, or an event, that no reply has followed
    deferred  a reply with a call whose result may come at any time, and its results so far
    due       the last reply, if it waits for a result, and its results so far
    held      input that waits for that result

All but the words are always kept. The newest words are kept within a budget, except that a list
has only those that the caller put in it. No text is ever sent between a due call and its result.

This module chooses and orders the entries. `given_lists.py` completes a caller's list, and
`carrying.py` then adds the goal and, in mid-turn, the settings.

    before         system, settings, "Fix it.", goal, reply, "Test it.", call
    to a summary   system, "Fix it.", "Test it.", goal, summary, call
    in mid-turn    system, "Fix it.", settings, goal, "Test it.", summary, call
    by provider    "Fix it.", "Test it.", item, call, and once its result has come: system, goal
"""

from collections.abc import Sequence
from itertools import dropwhile, takewhile

import msgspec
from msgspec.structs import replace

from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.wording import Wording
from turncontext.rules.beliefs import apply_compaction
from turncontext.session.carrying import count_compacted_entries, identify, replace_history
from turncontext.session.entries import (
    answer_abandoned_calls,
    build_summary_entry,
    read_messages,
    rebuild_entries,
)
from turncontext.session.given_lists import (
    add_missing,
    list_missing_tool_changes,
    restore_known_entries,
)
from turncontext.session.history import History, extend_history
from turncontext.session.records import LogEntry, Reason, Record, round_trip
from turncontext.session.retention import (
    Retention,
    Survivor,
    find_open_exchanges,
    find_survivors,
    find_user_budget,
    is_reply,
    list_entries,
    select_words,
)
from turncontext.session.sizing import Sizer, count_listed_tools
from turncontext.session.state import SessionState, apply_record
from turncontext.session.steps import preview_prompt
from turncontext.wire.message import Answered
from turncontext.wire.shape import Shape

# How `_fit` shares out the room, so that the conversation can go on afterwards.
_TARGET_SHARE = 3 / 4  # the summary, or else the input, is shortened to leave the rest free
_LEAST_SUMMARY_SHARE = 1 / 4  # the summary may take this however much input there is
_WORDS_SHARE = 1 / 3  # the user's answered words may take this much of what is then left


class Compaction(msgspec.Struct, frozen=True):
    """The state that a caller compacts, and how.

    Attributes:
        mid_turn: The model goes on without a new message from the user.
        window: The most tokens that the next request may have, or None for no limit.
    """

    state: SessionState
    retention: Retention
    sizer: Sizer
    mid_turn: bool
    window: int | None


def require_room(compaction: Compaction) -> None:
    """Raise `InvalidValue` if no summary would fit the window, before one is paid for."""
    if compaction.window is not None:
        compact_to_summary(compaction, "")


def compact_to_summary(compaction: Compaction, summary: str) -> Record:
    """Keep what is needed, the user's recent messages, and then `summary`.

    Raises:
        InvalidValue: What cannot be shortened does not fit the window.
    """
    history = compaction.state.history
    sizer = compaction.sizer
    window = compaction.window
    survivors = find_survivors(history)
    user_tokens = find_user_budget(history, compaction.retention, sizer)
    user_tokens -= sizer.count(list_entries(survivors, "input", "held"))
    if window is None:
        entry = build_summary_entry(history.shape, summary, sizer.wording)
        return _build_around(compaction, select_words(survivors, user_tokens, sizer), entry)

    fixed = [survivor for survivor in survivors if survivor.kind in ("prompt", "tools")]
    fixed_tokens = _measure(compaction, _build_around(compaction, fixed, None))
    room = window - fixed_tokens
    while room > 0 and (fitted := _fit(survivors, summary, room, user_tokens, sizer)):
        record = _build_around(compaction, *fitted)
        # A request can be larger than its entries, since mending and inlining add text.
        excess = _measure(compaction, record) - window
        if excess <= 0:
            return record
        room -= excess
    raise InvalidValue(
        f"context_window: the settings alone, with any system prompt, tools and goal, take "
        f"{fixed_tokens:,} tokens. A window of {window:,} has no room for them, a summary, and "
        "any open calls and unanswered input"
    )


def compact_to_entries(
    compaction: Compaction, requests: Sequence[Sequence[LogEntry]], given: Sequence[LogEntry]
) -> Record:
    """Keep the caller's own list, and whatever is needed and missing from it.

    Args:
        requests: The entries of each request whose messages the list may hold.

    Raises:
        InvalidValue: The result does not fit the window.
    """
    history = compaction.state.history
    shape = history.shape
    survivors = find_survivors(history)
    waiting = list_entries(survivors, "due", "held")
    # The reply that waits goes last, so it is taken out of the list. The list may also have the
    # "aborted" result that a request gives an open call. With no call before it, that is dropped.
    due = list_entries(survivors, "due")
    # A message that equals an earlier one stays, since it may be that earlier one.
    earlier = history.list_all_entries()[: history.size - len(due)]
    moved = set(map(identify, waiting)) - set(map(identify, earlier))
    restored = restore_known_entries(history, requests, given)
    # But an earlier copy of the reply that waits would have its result behind it.
    restored = _drop_after_last_result(shape, restored, due)
    entries = [entry for entry in restored if identify(entry) not in moved]
    entries = add_missing(history, survivors, answer_abandoned_calls(shape, entries))

    reason = _get_reason(compaction.mid_turn)
    record = replace_history(compaction.state, entries, waiting, reason, compaction.sizer.wording)
    if compaction.window is not None and (size := _measure(compaction, record)) > compaction.window:
        raise InvalidValue(
            f"context_window: those messages and the settings take {size:,} tokens, which is more "
            f"than {compaction.window:,}"
        )
    return record


def compact_by_provider(
    state: SessionState, output: Sequence[LogEntry], retention: Retention, wording: Wording
) -> Record:
    """Record model output that holds a compaction item, which stands for everything before it.

    The system prompt and the like go after the output, where the item does not hide them. If the
    output leaves a call due, the history holds them back until its result has come.

    Args:
        output: It must hold at least one compaction item. The last one counts.
    """
    shape = state.history.shape
    format = shape.format
    item_index = count_compacted_entries(shape, output) - 1
    earlier = extend_history(state.history, output[:item_index])
    item, *rest = read_messages(shape, output[item_index:])
    survivors = find_survivors(earlier)
    if any(is_reply(format, message) for message in (item, *rest)):
        # The output answers the input, which is therefore kept only as other answered words are.
        survivors = [
            Survivor("words", entry) if kind == "input" else Survivor(kind, entry)
            for kind, entry in survivors
        ]

    entries = []
    if not format.must_open_request(item):  # Some providers refuse any message before the item.
        sizer = Sizer(shape, retention.count_tokens, wording)
        tokens = find_user_budget(earlier, retention, sizer)
        entries = list_entries(select_words(survivors, tokens, sizer), "words")
    entries.append(output[item_index])
    # Repeat the open calls after the item: the harness's, and those that the provider runs itself.
    kinds: list[Answered] = ["now", "later", "hosted"]
    messages = read_messages(shape, earlier.list_entries())
    for exchange in find_open_exchanges(earlier, messages, *kinds):
        # A call needs the reasoning before it (`unfinished`), but not the text before that.
        replies = dropwhile(lambda reply: not (reply.calls or reply.unfinished), exchange.replies)
        kept = [*replies, *exchange.answers]
        entries += rebuild_entries(message for message in kept if not message.compacts)
    # Any input at the end of `output` is the newest, so it stays last.
    newer_input = list(takewhile(lambda entry: entry.by != "model", reversed(output)))[::-1]
    entries += output[item_index + 1 : len(output) - len(newer_input)]
    entries += list_entries(survivors, "prompt")
    entries += list_missing_tool_changes(shape, survivors, [output[item_index]])
    entries += list_entries(survivors, "input", "held")
    entries += newer_input
    state = replace(state, history=earlier)
    return replace_history(state, entries, [], "provider_compaction", wording, output)


def doubt_shown_sections(state: SessionState, *shown: History) -> SessionState:
    """Return `state` with each section unknown that still holds in it or in one of `shown`.

    A summariser is shown updates that were never sent, and its summary may repeat them.
    """
    beliefs = dict(state.history.ledger.beliefs)
    for history in shown:
        doubted_in_shown = apply_compaction(history.ledger.beliefs)
        doubted_so_far = apply_compaction(beliefs)
        # Both leave out withdrawn sections, so one stays withdrawn only if neither has it. If both
        # have a section, it keeps the role that it has so far, in which it was really sent.
        beliefs = beliefs | doubted_in_shown | doubted_so_far
    return replace(state, history=state.history.replace_ledger(beliefs=beliefs))


def _drop_after_last_result(
    shape: Shape, entries: Sequence[LogEntry], unwanted: Sequence[LogEntry]
) -> list[LogEntry]:
    """Return `entries` without those of `unwanted` that no tool's result follows."""
    numbered = enumerate(read_messages(shape, entries), start=1)
    end = max((number for number, message in numbered if message.results), default=0)
    keys = set(map(identify, unwanted))
    return [*entries[:end], *(entry for entry in entries[end:] if identify(entry) not in keys)]


def _fit(
    survivors: Sequence[Survivor], summary: str, room: int, user_tokens: int, sizer: Sizer
) -> tuple[list[Survivor], LogEntry] | None:
    """Share out the tokens that the settings leave. Return what is kept, and the summary's entry.

    Unanswered input and open calls come first, and stay whole if they fit beside the summary.
    Return None if they and the summary cannot be shortened enough.
    """
    pending = {
        index: entry
        for index, (kind, entry) in enumerate(survivors)
        if kind in ("input", "deferred", "due", "held") and not (entry.durable or entry.ends)
    }
    pending_tokens = sizer.count(pending.values())
    least_tokens = int(room * _LEAST_SUMMARY_SHARE)
    summary_tokens = max(int(room * _TARGET_SHARE) - pending_tokens, least_tokens)
    entry = sizer.shorten_summary(summary, summary_tokens) or sizer.shorten_summary(summary, room)
    if entry is None:
        return None
    room -= sizer.count([entry])
    if pending_tokens <= room:
        words_tokens = min(user_tokens, int((room - pending_tokens) * _WORDS_SHARE))
        return select_words(survivors, words_tokens, sizer), entry

    entries = list(pending.values())
    target_tokens = int(room * _TARGET_SHARE)
    shorter = sizer.shorten_input(entries, target_tokens) or sizer.shorten_input(entries, room)
    if shorter is None:
        return None
    kept = list(survivors)
    for index, short in zip(pending, shorter, strict=True):
        kept[index] = Survivor(kept[index].kind, short)
    return [survivor for survivor in kept if survivor.kind != "words"], entry


def _build_around(
    compaction: Compaction, survivors: Sequence[Survivor], summary: LogEntry | None
) -> Record:
    """Return the checkpoint for `survivors`, with the summary before any reply that waits."""
    entries = list_entries(survivors, "prompt", "tools", "words", "input", "deferred")
    if summary is not None:
        entries.append(summary)
    waiting = list_entries(survivors, "due", "held")
    reason = _get_reason(compaction.mid_turn)
    return replace_history(compaction.state, entries, waiting, reason, compaction.sizer.wording)


def _measure(compaction: Compaction, record: Record) -> int:
    """Return the tokens of the request that would follow `record`."""
    sizer = compaction.sizer
    _, stored = round_trip(record)
    state = apply_record(compaction.state, stored)
    history = preview_prompt(state, state.settings, sizer.wording)
    kept = sizer.count(history.list_all_entries())
    sent = sizer.count_items(history.build_request())
    return max(kept, sent) + count_listed_tools(sizer.shape, state.settings, sizer.count_tokens)


def _get_reason(mid_turn: bool) -> Reason:
    return "mid_turn_compaction" if mid_turn else "compaction"
