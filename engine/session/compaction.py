"""The steps that replace a session's history. Each returns a checkpoint.

A compaction is given a summary, a list of messages, or output of the model's that holds the
provider's own compaction item. Whichever it is:

- The caller's system prompt and tool changes, the open calls, and the input that no reply has
  followed are kept. `retention.py` finds them. A reply that waits for a result stays last.
- Every section that was in force becomes unknown, since a summary may still speak of it. The next
  request restates or withdraws each.
- The latest entry of each durable context, such as a goal, is carried over. So is an ending that
  the model has not answered yet.
- Whatever is carried over goes after a provider's compaction item, which would hide it.
- A kept reply goes without its signed thinking, unless all that precedes it is unchanged.
- In mid-turn, the settings are restated inside the new history, before the user's last message.

    before        system, settings, "Fix it.", goal, reply, "Test it.", call
    after         system, "Fix it.", "Test it.", goal, summary, call
    in mid-turn   system, "Fix it.", settings, goal, "Test it.", summary, call
"""

from collections.abc import Sequence
from itertools import chain, dropwhile, takewhile

import msgspec
from msgspec.structs import replace

from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.wording import Wording
from turncontext.rules.beliefs import Belief, apply_compaction, doubt_all
from turncontext.rules.reading import read_beliefs, scan_blocks
from turncontext.rules.statements import Statements
from turncontext.session.entries import (
    answer_abandoned_calls,
    build_summary_entry,
    decode_items,
    read_messages,
    rebuild_entries,
)
from turncontext.session.history import History, extend_history, flag_unbound, settle_thinking
from turncontext.session.records import Author, LogEntry, Reason, Record, encode_item, round_trip
from turncontext.session.retention import (
    Retention,
    Survivor,
    count_opening_messages,
    find_open_exchanges,
    find_survivors,
    find_user_budget,
    is_reply,
    is_system_prompt,
    list_durable_and_endings,
    list_entries,
    select_words,
)
from turncontext.session.sizing import Sizer
from turncontext.session.state import SessionState, apply_record
from turncontext.session.steps import build_checkpoint, build_updates, preview_prompt
from turncontext.wire.message import Answered
from turncontext.wire.request import find_merged_messages
from turncontext.wire.shape import Shape


class Compaction(msgspec.Struct, frozen=True):
    """The state that a caller compacts, and how. `window` is the most tokens of the result."""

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
        f"context_window: the settings alone, with any system prompt, tool changes and goal, take "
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
    # The list may have the reply that waits, and a stand-in for its result. The reply moves to the
    # end, and so the stand-in is left out as a stray.
    earlier = history.list_all_entries()[: history.size - len(list_entries(survivors, "due"))]
    moved = set(map(_identify, waiting)) - set(map(_identify, earlier))
    restored = _restore_known_entries(history, requests, given)
    entries = [entry for entry in restored if _identify(entry) not in moved]
    entries = _add_missing(history, survivors, answer_abandoned_calls(shape, entries))

    reason = _get_reason(compaction.mid_turn)
    record = _replace_history(compaction.state, entries, waiting, reason, compaction.sizer.wording)
    if compaction.window is not None and (size := _measure(compaction, record)) > compaction.window:
        raise InvalidValue(
            f"context_window: those messages and the settings take {size:,} tokens, which is more "
            f"than {compaction.window:,}"
        )
    return record


def compact_by_provider(
    state: SessionState, output: Sequence[LogEntry], retention: Retention, wording: Wording
) -> Record:
    """Record model output that holds a compaction item, which stands for everything before it."""
    shape = state.history.shape
    format = shape.format
    item_index = count_compacted_entries(shape, output) - 1
    earlier = extend_history(state.history, output[:item_index])
    item, *rest = read_messages(shape, output[item_index:])
    survivors = find_survivors(earlier)
    if any(is_reply(format, message) for message in (item, *rest)):
        survivors = [
            Survivor("words", entry) if kind == "input" else Survivor(kind, entry)
            for kind, entry in survivors
        ]

    entries = []
    if not format.must_open_request(item):
        sizer = Sizer(shape, retention.count_tokens, wording)
        tokens = find_user_budget(earlier, retention, sizer)
        entries = list_entries(select_words(survivors, tokens, sizer), "words")
    entries.append(output[item_index])
    kinds: list[Answered] = ["now", "later", "hosted"]
    messages = read_messages(shape, earlier.list_entries())
    for exchange in find_open_exchanges(earlier, messages, *kinds):
        # What the model said before its reasoning and its calls is not needed.
        replies = dropwhile(lambda reply: not (reply.calls or reply.unfinished), exchange.replies)
        kept = [*replies, *exchange.answers]
        entries += rebuild_entries(message for message in kept if not message.compacts)
    entries += output[item_index + 1 :]
    entries += list_entries(survivors, "prompt")
    entries += _list_missing_tool_changes(shape, survivors, [output[item_index]])
    entries += list_entries(survivors, "input", "held")
    state = replace(state, history=earlier)
    return _replace_history(state, entries, [], "provider_compaction", wording, output)


def adopt(state: SessionState, given: Sequence[LogEntry], wanted: Statements) -> Record:
    """Take over a history that was kept elsewhere. Only what it says counts as told."""
    shape = state.history.shape
    known = settle_thinking(state.history)
    restored = _restore_known_entries(known, [known.list_entries()], given)
    entries = answer_abandoned_calls(shape, restored)
    history = extend_history(History(shape), entries)
    # The authors are only inferred, so read it as a bare list: user text may have been an update.
    beliefs = read_beliefs({}, shape.read(decode_items(history.list_entries())), shape)
    state = replace(state, settings=wanted)
    return build_checkpoint(state, "adoption", history.list_all_entries(), beliefs)


def doubt_shown_sections(state: SessionState, *shown: History) -> SessionState:
    """Return `state` with every section in doubt that is in force in it or in one of `shown`.

    A summariser is shown updates that were never sent, and its summary may repeat them.
    """
    beliefs = dict(state.history.ledger.beliefs)
    for history in shown:
        beliefs = beliefs | apply_compaction(history.ledger.beliefs) | apply_compaction(beliefs)
    return replace(state, history=state.history.replace_ledger(beliefs=beliefs))


def count_compacted_entries(shape: Shape, entries: Sequence[LogEntry]) -> int:
    """Return how many entries there are up to and including the last compaction item, or 0."""
    numbered = enumerate(read_messages(shape, entries), start=1)
    return max((number for number, message in numbered if message.compacts), default=0)


def _fit(
    survivors: Sequence[Survivor], summary: str, room: int, user_tokens: int, sizer: Sizer
) -> tuple[list[Survivor], LogEntry] | None:
    """Share out the tokens that the settings leave. Return what is kept, and the summary's entry.

    Unanswered input and open calls come first, and stay whole if they fit. The summary may take a
    quarter of the room in any case. The rest is mostly left free, for the conversation to go on.
    """
    pending = {
        index: entry
        for index, (kind, entry) in enumerate(survivors)
        if kind in ("input", "deferred", "due", "held") and not (entry.durable or entry.ends)
    }
    pending_tokens = sizer.count(pending.values())
    entry = sizer.shorten_summary(summary, max(room * 3 // 4 - pending_tokens, room // 4))
    entry = entry or sizer.shorten_summary(summary, room)
    if entry is None:
        return None
    room -= sizer.count([entry])
    if pending_tokens <= room:
        return select_words(survivors, min(user_tokens, (room - pending_tokens) // 3), sizer), entry

    entries = list(pending.values())
    shorter = sizer.shorten_input(entries, room * 3 // 4) or sizer.shorten_input(entries, room)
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
    return _replace_history(compaction.state, entries, waiting, reason, compaction.sizer.wording)


def _measure(compaction: Compaction, record: Record) -> int:
    """Return the tokens of the request that would follow `record`."""
    sizer = compaction.sizer
    _, stored = round_trip(record)
    state = apply_record(compaction.state, stored)
    history = preview_prompt(state, state.settings, sizer.wording)
    return max(sizer.count(history.list_all_entries()), sizer.count_items(history.build_request()))


def _add_missing(
    history: History, survivors: Sequence[Survivor], given: list[LogEntry]
) -> list[LogEntry]:
    """Return the caller's list with the system prompt, tool changes, calls and input it lacks."""
    shape = history.shape
    hidden = count_compacted_entries(shape, given)
    readable = read_messages(shape, given[hidden:])
    entries = list(given)

    opening = readable[: count_opening_messages(shape, readable)]
    has_prompt = any(entry.tag == "system_prompt" for entry in given[hidden:])
    if not has_prompt and not any(map(is_system_prompt, opening)):
        entries[hidden:hidden] = list_entries(survivors, "prompt")
    entries += _list_missing_tool_changes(shape, survivors, given[max(hidden - 1, 0) :])

    labels = {call.label for message in readable for call in message.calls}
    deferred = read_messages(shape, list_entries(survivors, "deferred"))
    for exchange in find_open_exchanges(history, deferred, "later", "hosted"):
        if labels.isdisjoint(call.label for reply in exchange.replies for call in reply.calls):
            entries += rebuild_entries([*exchange.replies, *exchange.answers])

    # The list has an input if its texts follow the list's last reply, in whatever message.
    last_run = list(takewhile(lambda one: not is_reply(shape.format, one), reversed(readable)))
    lines = "".join(f"\n{text}\n" for message in last_run for text in message.texts)
    items = {encode_item(message.raw) for message in last_run}
    inputs = [one for one in list_entries(survivors, "input") if not (one.durable or one.ends)]
    for entry, message in zip(inputs, read_messages(shape, inputs), strict=True):
        if bytes(entry.item) in items:
            continue
        is_only_text = shape.format.is_only_text(message)
        if not is_only_text or any(f"\n{text}\n" not in lines for text in message.texts):
            entries.append(entry)
    return entries


def _list_missing_tool_changes(
    shape: Shape, survivors: Sequence[Survivor], kept: Sequence[LogEntry]
) -> list[LogEntry]:
    """Return all the tool changes, since their order matters, unless `kept` has them already."""
    changes = list_entries(survivors, "tools")
    present = []
    for message in read_messages(shape, kept if changes else ()):
        found, _ = shape.format.split_tool_changes(message.raw)
        if found is not None and message.compacts:  # The provider has summed them up in its item.
            return []
        present.append(found)
    if all(change in present for change in decode_items(changes)):
        return []
    return changes


def _get_reason(mid_turn: bool) -> Reason:
    return "mid_turn_compaction" if mid_turn else "compaction"


def _restore_known_entries(
    history: History, requests: Sequence[Sequence[LogEntry]], given: Sequence[LogEntry]
) -> list[LogEntry]:
    """Replace each given message that the session has seen with the entries that it came from.

    So a message keeps its author, and one that a request had merged is taken apart again.
    """
    shape = history.shape
    durable = history.ledger.durable
    known: dict[bytes, list[LogEntry]] = {}
    for request in requests:
        merged = find_merged_messages(shape, read_messages(shape, request), kept="before")
        known |= {encode_item(item): rebuild_entries(sources) for item, sources in merged}
    for entry in chain(*requests, history.list_all_entries(), durable.values()):
        known[bytes(entry.item)] = [entry]

    entries = []
    for new in given:
        for entry in known.get(bytes(new.item), [new]):
            source = entry.durable or entry.ends
            is_superseded = source is not None and durable.get(source, entry) != entry
            if is_superseded:
                entry = replace(entry, durable=None, ends=None)
            entries.append(entry)
    return entries


def _replace_history(
    state: SessionState,
    entries: Sequence[LogEntry],
    waiting: Sequence[LogEntry],
    reason: Reason,
    wording: Wording,
    output: Sequence[LogEntry] = (),
) -> Record:
    """Return the checkpoint for `entries`, once all that must be carried over is put in.

    Args:
        waiting: The reply that waits for a result and all that follows it. These go last.
        output: The entries that the provider made after its own compaction. Their thinking stays.
    """
    old = state.history
    shape = old.shape
    mid_turn = reason == "mid_turn_compaction"
    # The model reads nothing before a provider's compaction item.
    readable = [*entries[count_compacted_entries(shape, entries) :], *waiting]
    beliefs = _doubt_sections_in_user_text(old, readable) | apply_compaction(old.ledger.beliefs)
    empty = History(shape).replace_ledger(beliefs=beliefs, endings_owed=old.ledger.endings_owed)

    # The provider's output is a reply, so it has answered every ending.
    needed = old.list_durable_entries() if output else list_durable_and_endings(old)
    present = set(map(_identify, readable))
    carried = [entry for entry in needed if _identify(entry) not in present]
    moved = set(map(_identify, carried))
    entries = [entry for entry in entries if _identify(entry) not in moved]
    if mid_turn:
        updates = build_updates(extend_history(empty, entries), state.settings, wording)
        carried = [*updates, *carried]
    index = _find_insertion_index(shape, entries, mid_turn)
    new = extend_history(empty, [*entries[:index], *carried, *entries[index:], *waiting])
    kept = flag_unbound(old, new.list_all_entries(), spared=output)

    # The caller's list may bring back a durable context that has ended. It is ended again.
    endings_owed = {*new.ledger.endings_owed, *new.ledger.durable} - set(old.ledger.durable)
    return build_checkpoint(state, reason, kept, new.ledger.beliefs, endings_owed)


def _identify(entry: LogEntry) -> object:
    """Return a key that is equal for the same message about the same durable context."""
    return bytes(entry.item), entry.durable, entry.ends


def _doubt_sections_in_user_text(history: History, kept: Sequence[LogEntry]) -> dict[str, Belief]:
    """Return as unknown the sections that have a block in a kept message of the user's.

    In an adopted history, an update may pass for the user's message. It is then kept, while the
    withdrawal that followed it is not, so even a withdrawn section has to be withdrawn again.
    """
    messages = read_messages(history.shape, (entry for entry in kept if entry.by == "user"))
    sections = {found.block.section for found in scan_blocks(messages) if found.block}
    beliefs = history.ledger.beliefs
    return doubt_all({section: beliefs[section] for section in beliefs if section in sections})


def _find_insertion_index(shape: Shape, entries: Sequence[LogEntry], mid_turn: bool) -> int:
    """Return where carried entries go: before the summary, or else at the end.

    In mid-turn they go before the user's last message, if there is one. They never go before a
    provider's compaction item, which would hide them.
    """
    readable = range(count_compacted_entries(shape, entries), len(entries))
    authors: list[Author] = ["user", "summary"] if mid_turn else ["summary"]
    for author in authors:
        for index in reversed(readable):
            if entries[index].by == author:
                return index
    return len(entries)
