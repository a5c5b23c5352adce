"""The steps that replace a session's history. Each returns a checkpoint.

A compaction is given a summary, a list of messages, or output of the model's that holds the
provider's own compaction item. Whichever it is:

- Every section that was in force becomes unknown, since a summary may still speak of it. The next
  request restates or withdraws each.
- The latest entry of each durable context, such as a goal, is carried over. So is an ending that
  the model has not answered yet.
- In mid-turn, the settings are restated inside the new history, so that the summary stays last.

    before        settings, "Fix it.", goal, reply, "Test it.", reply
    after         "Fix it.", "Test it.", goal, summary
    in mid-turn   "Fix it.", settings, goal, "Test it.", summary
"""

from collections.abc import Coroutine, Sequence
from itertools import dropwhile, takewhile
from typing import TypeVar

from msgspec.structs import replace

from turncontext.fragments.checks import invalid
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
from turncontext.session.history import History, extend_history
from turncontext.session.records import Author, LogEntry, Reason, Record, encode_item
from turncontext.session.retention import Retention, select_user_messages
from turncontext.session.state import SessionState
from turncontext.session.steps import build_checkpoint, build_updates
from turncontext.wire.mending import abort_calls
from turncontext.wire.message import UNSEEN, Answered, Exchange
from turncontext.wire.pairing import pair_calls
from turncontext.wire.request import find_merged_messages
from turncontext.wire.shape import Shape

T = TypeVar("T")


def compact_to_summary(
    state: SessionState, summary: str, retention: Retention, mid_turn: bool, wording: Wording
) -> Record:
    """Keep the user's recent messages, the async calls that are open, and then `summary`."""
    history = state.history
    entries = select_user_messages(history, retention, wording)
    for exchange in _find_exchanges_with_open_calls(history, "later"):
        aborted = abort_calls(history.shape.format, exchange.unanswered)
        entries += rebuild_entries([*exchange.replies, *exchange.answers, *aborted])
    entries.append(build_summary_entry(history.shape, summary, wording))
    return _replace_history(state, entries, _get_reason(mid_turn), wording)


def compact_to_entries(
    state: SessionState, shown: History, given: Sequence[LogEntry], mid_turn: bool, wording: Wording
) -> Record:
    """Keep the caller's own list. It may hold messages of `shown`, which the summariser saw."""
    entries = _restore_known_entries(state.history, shown, given)
    return _replace_history(state, entries, _get_reason(mid_turn), wording)


def compact_by_provider(
    state: SessionState, output: Sequence[LogEntry], retention: Retention, wording: Wording
) -> Record:
    """Record model output that holds a compaction item, which stands for everything before it."""
    shape = state.history.shape
    item_index = count_compacted_entries(shape, output) - 1
    earlier = extend_history(state.history, output[:item_index])
    entries = [*select_user_messages(earlier, retention, wording), output[item_index]]
    # Where a reply is one message, the item opens that reply, so no call comes before it.
    if not shape.format.whole_turns:
        for exchange in _find_exchanges_with_open_calls(earlier, "now", "later", "hosted"):
            # What the model said before its reasoning and its calls is not needed.
            replies = dropwhile(
                lambda reply: not (reply.calls or reply.unfinished), exchange.replies
            )
            messages = [*replies, *exchange.answers]
            entries += rebuild_entries(message for message in messages if not message.compacts)
    entries += output[item_index + 1 :]
    state = replace(state, history=earlier)
    return _replace_history(state, entries, "provider_compaction", wording)


def adopt(state: SessionState, given: Sequence[LogEntry], wanted: Statements) -> Record:
    """Take over a history that was kept elsewhere. Only what it says counts as told."""
    shape = state.history.shape
    entries = _restore_known_entries(state.history, state.history, given)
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


def require_summary(result: T) -> T:
    """Return what a summariser returned, if the history may be replaced with it.

    Raises:
        InvalidValue: It is empty, or is a coroutine that nobody will await.
    """
    if isinstance(result, Coroutine):
        result.close()
        raise InvalidValue("the summariser is async, so it needs an AsyncSession")
    is_blank = isinstance(result, str) and not result.strip()
    if is_blank or not result:
        raise invalid("the summariser's result", result, "a summary or a list of items")
    return result


def _get_reason(mid_turn: bool) -> Reason:
    return "mid_turn_compaction" if mid_turn else "compaction"


def _restore_known_entries(
    history: History, shown: History, given: Sequence[LogEntry]
) -> list[LogEntry]:
    """Replace each given message that the session has seen with the entries that it came from.

    So a message keeps its author, and one that a request had merged is taken apart again.
    """
    shape = history.shape
    durable = history.ledger.durable
    shown_entries = shown.list_entries()
    merged = find_merged_messages(shape, read_messages(shape, shown_entries), kept="before")
    known = {encode_item(item): rebuild_entries(sources) for item, sources in merged}
    for entry in (*shown_entries, *history.list_all_entries(), *durable.values()):
        known[bytes(entry.item)] = [entry]

    entries = []
    for new in given:
        for entry in known.get(bytes(new.item), [new]):
            source = entry.durable or entry.ends
            is_superseded = source is not None and durable.get(source, entry) != entry
            if is_superseded:
                entry = replace(entry, durable=None, ends=None)
            entries.append(entry)
    return answer_abandoned_calls(shape, entries)


def _replace_history(
    state: SessionState, entries: list[LogEntry], reason: Reason, wording: Wording
) -> Record:
    """Return the checkpoint for `entries`, once all that must be carried over is put in."""
    old = state.history
    shape = old.shape
    mid_turn = reason == "mid_turn_compaction"
    # The model reads nothing before a provider's compaction item.
    readable = entries[count_compacted_entries(shape, entries) :]
    beliefs = _doubt_sections_in_user_text(old, readable) | apply_compaction(old.ledger.beliefs)
    empty = History(shape).replace_ledger(beliefs=beliefs, endings_owed=old.ledger.endings_owed)

    needed = old.list_durable_entries()
    if reason != "provider_compaction":  # that is a reply, so it has answered every ending
        needed += _find_unanswered_endings(old)
    present = set(map(_identify, readable))
    carried = [entry for entry in needed if _identify(entry) not in present]
    moved = set(map(_identify, carried))
    entries = [entry for entry in entries if _identify(entry) not in moved]
    if mid_turn:
        updates = build_updates(extend_history(empty, entries), state.settings, wording)
        carried = [*updates, *carried]
    index = _find_insertion_index(shape, entries, mid_turn)
    new = extend_history(empty, [*entries[:index], *carried, *entries[index:]])

    # The caller's list may bring back a durable context that has ended. It is ended again.
    endings_owed = {*new.ledger.endings_owed, *new.ledger.durable} - set(old.ledger.durable)
    return build_checkpoint(state, reason, new.list_all_entries(), new.ledger.beliefs, endings_owed)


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


def _find_unanswered_endings(history: History) -> list[LogEntry]:
    """Return the endings since the model last spoke, one for each source that is still ended."""
    newest_first = reversed(history.list_all_entries())
    since_the_reply = list(takewhile(lambda entry: entry.by != "model", newest_first))
    endings = {}
    for entry in reversed(since_the_reply):
        if entry.ends and entry.ends not in history.ledger.durable:
            endings[entry.ends] = entry
    return list(endings.values())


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


def _find_exchanges_with_open_calls(history: History, *kinds: Answered) -> list[Exchange]:
    """Return each reply, with its results so far, that has an open call of one of `kinds`.

    A result that is yet to come needs its call, and the call needs the reasoning before it.
    """
    calls = history.ledger.calls
    if not calls.due and not calls.deferred:
        return []
    shape = history.shape
    pairing = pair_calls(shape.format, read_messages(shape, history.list_entries()))
    open_parts = {
        id(call.part) for call in pairing.open if call.answered in kinds and call.kind != UNSEEN
    }
    exchanges = []
    for exchange in pairing.exchanges:
        calls_made = (call for reply in exchange.replies for call in reply.calls)
        if any(id(call.part) in open_parts for call in calls_made):
            exchanges.append(exchange)
    return exchanges
