"""Chooses the entries that survive a compaction.

`find_survivors` gives each a kind, and keeps the order of the history:

    prompt    a system or developer message of the caller's that opens the history
    tools     a change of the tools on offer
    words     a message of the user's that the model has answered
    input     a message of the user's, or an event, that no reply has followed
    deferred  a reply with a call whose result may come at any time, and its results so far
    due       the last reply, if it waits for a result, and its results so far
    held      input that waits for that result

All but the words are needed, since no summary can stand in for them. Of the words, `select_words`
takes the newest that fit a budget together, each whole. If the newest alone is too large, its
middle is left out, since it is the task in hand and part of it is better than none.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice, takewhile
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import split_into_blocks
from turncontext.session.entries import build_entry, extract_user_words, get_entry, read_messages
from turncontext.session.history import History
from turncontext.session.records import LogEntry
from turncontext.session.sizing import Sizer
from turncontext.wire.format import Format
from turncontext.wire.message import UNSEEN, Answered, Exchange, Message
from turncontext.wire.pairing import pair_calls
from turncontext.wire.shape import Shape, is_update
from turncontext.wire.shown import AgentMessage
from turncontext.wire.tool_changes import list_appended_names

Kind = Literal["prompt", "tools", "words", "input", "deferred", "due", "held"]

# By default, the user's words get an eighth of the history's size, within these bounds.
_LEAST_USER_TOKENS = 1_000
_MOST_USER_TOKENS = 20_000
_HISTORY_TOKENS_PER_USER_TOKEN = 8
_ENTRIES_PER_BATCH = 64  # decoding them together is quicker


class Retention(msgspec.Struct, frozen=True):
    """The budget for the user's messages, or None for the default, and how to count tokens."""

    tokens: int | None
    count_tokens: Callable[[Item], int]


class Survivor(NamedTuple):
    """An entry that a compaction may keep, and why."""

    kind: Kind
    entry: LogEntry


def find_survivors(history: History) -> list[Survivor]:
    """Return what a compaction of `history` may keep, oldest first."""
    shape = history.shape
    messages = read_messages(shape, history.list_all_entries())
    prompt_end = count_opening_messages(shape, messages)
    due_start = find_due_start(history, messages[: history.size])
    # A hosted call may have made the call that is due, as a program does.
    kinds: list[Answered] = ["later", "hosted"] if history.ledger.calls.due else ["later"]
    deferred: set[int] = set()
    for exchange in find_open_exchanges(history, messages[: history.size], *kinds):
        deferred.update(map(id, [*exchange.replies, *exchange.answers]))
    unanswered = set(map(id, _find_unanswered(shape.format, messages)))
    needed = set(map(id, list_durable_and_endings(history)))
    our_tools = _list_our_tools(history, messages)

    survivors = []
    for index, message in enumerate(messages):
        entry = get_entry(message)
        changes, rest = shape.format.split_tool_changes(message.raw)
        if changes is not None:
            changes = shape.format.drop_tool_changes(changes, our_tools)
            if changes is not None:
                survivors.append(Survivor("tools", build_entry("harness", changes)))
            if rest is None:
                continue
            message = shape.format.reread(message, rest)
            entry = replace(entry, item=build_entry(entry.by, rest).item)

        if message.compacts and not message.calls:
            continue
        if due_start <= index < history.size:
            survivors.append(Survivor("due", entry))
        elif id(messages[index]) in deferred:
            survivors.append(Survivor("deferred", entry))
        elif entry.durable or entry.ends:
            if id(entry) in needed and id(messages[index]) in unanswered:
                survivors.append(Survivor("held" if index >= history.size else "input", entry))
        elif entry.tag == "system_prompt" or (index < prompt_end and is_system_prompt(message)):
            prompt = _drop_blocks(shape.format, message)
            survivors.append(Survivor("prompt", replace(prompt, tag="system_prompt")))
        elif id(messages[index]) in unanswered:
            for given in _extract_input(shape, message, entry):
                kind: Kind = "held" if index >= history.size else "input"
                survivors.append(Survivor(kind, replace(given, tag="unanswered")))
        elif message.speaker == "user":
            survivors.append(Survivor("words", entry))
    return survivors


def list_entries(survivors: Iterable[Survivor], *kinds: Kind) -> list[LogEntry]:
    """Return the entries of the survivors of those kinds."""
    return [survivor.entry for survivor in survivors if survivor.kind in kinds]


def find_user_budget(history: History, retention: Retention, sizer: Sizer) -> int:
    """Return the caller's budget for the user's messages, or else the default for `history`."""
    if retention.tokens is not None:
        return retention.tokens
    size = 0
    entries = iter(history.newest_first)
    while batch := list(islice(entries, _ENTRIES_PER_BATCH)):
        size += sizer.count(batch)
        if size >= _MOST_USER_TOKENS * _HISTORY_TOKENS_PER_USER_TOKEN:
            return _MOST_USER_TOKENS
    return max(_LEAST_USER_TOKENS, size // _HISTORY_TOKENS_PER_USER_TOKEN)


def select_words(survivors: Sequence[Survivor], tokens: int, sizer: Sizer) -> list[Survivor]:
    """Return `survivors` with only the words that fit in `tokens`, without injected context."""
    chosen: dict[int, LogEntry] = {}
    for index in reversed(range(len(survivors))):
        if survivors[index].kind != "words":
            continue
        [message] = read_messages(sizer.shape, [survivors[index].entry])
        words = extract_user_words(sizer.shape, message)
        if words is None:
            continue
        entry = build_entry("user", words)
        size = sizer.count_tokens(words)
        if size > tokens:
            if not chosen and message.texts and (shorter := sizer.shorten_input([entry], tokens)):
                chosen[index] = shorter[0]
            break
        chosen[index] = entry
        tokens -= size
    return [
        Survivor(kind, chosen.get(index, entry))
        for index, (kind, entry) in enumerate(survivors)
        if kind != "words" or index in chosen
    ]


def list_durable_and_endings(history: History) -> list[LogEntry]:
    """Return the latest entry of each durable context, and the endings since the model spoke."""
    newest_first = chain(history.ledger.held, history.newest_first)
    since_the_reply = list(takewhile(lambda entry: entry.by != "model", newest_first))
    endings = {}
    for entry in reversed(since_the_reply):
        if entry.ends and entry.ends not in history.ledger.durable:
            endings[entry.ends] = entry
    return [*history.list_durable_entries(), *endings.values()]


def find_open_exchanges(
    history: History, messages: Sequence[Message], *kinds: Answered
) -> list[Exchange]:
    """Return each reply, with its results so far, that has an open call of one of `kinds`.

    A result that is yet to come needs its call, and the call needs the reasoning before it.

    Args:
        messages: The history's entries as they are read, without the held ones.
    """
    calls = history.ledger.calls
    if not calls.due and not calls.deferred:
        return []
    pairing = pair_calls(history.shape.format, messages)
    open_parts = {
        id(call.part) for call in pairing.open if call.answered in kinds and call.kind != UNSEEN
    }
    exchanges = []
    for exchange in pairing.exchanges:
        calls_made = (call for reply in exchange.replies for call in reply.calls)
        if any(id(call.part) in open_parts for call in calls_made):
            exchanges.append(exchange)
    return exchanges


def find_due_start(history: History, messages: Sequence[Message]) -> int:
    """Return the index of the reply that waits for a result, or else the number of messages."""
    if history.ledger.calls.due:
        exchanges = find_open_exchanges(history, messages, "now", "paused")
        waiting = {id(exchange.replies[0]) for exchange in exchanges}
        start = len(messages)
        # Nothing but replies and results can follow a call that is due.
        for index in reversed(range(len(messages))):
            if messages[index].speaker != "model" and not messages[index].results:
                break
            if id(messages[index]) in waiting:
                start = index
        return start
    return len(messages)


def count_opening_messages(shape: Shape, messages: Sequence[Message]) -> int:
    """Return how many messages come before the conversation itself. Updates are among them."""
    for index, message in enumerate(messages):
        entry = get_entry(message)
        if entry.by != "harness" or entry.tag == "unanswered":
            return index
        if extract_user_words(shape, message) is not None:
            return index
    return len(messages)


def is_system_prompt(opening: Message) -> bool:
    """Return whether a message that opens a history holds instructions of the caller's own."""
    if opening.speaker not in ("system", "developer") or get_entry(opening).tag == "event":
        return False
    return not all(map(split_into_blocks, opening.texts))


def is_reply(format: Format, message: Message) -> bool:
    """Return whether the model answers in `message`, and does not just think or compact."""
    if message.speaker != "model":
        return False
    if message.calls or not (message.unfinished or message.compacts):
        return True
    return any(isinstance(shown, AgentMessage) for shown in format.show(message.raw))


def _list_our_tools(history: History, messages: Sequence[Message]) -> set[str]:
    """Return the names that `Tools` have offered.

    A provider's compaction item, or a request that was adopted, may hold changes of those tools.
    They are not kept, since the next request defines again whichever the context still has.
    """
    believed = {name for belief in history.ledger.beliefs.values() for name in belief.tools}
    return believed | list_appended_names(messages)


def _find_unanswered(format: Format, messages: Sequence[Message]) -> list[Message]:
    """Return the messages that no reply has followed.

    Before a summary, the replies are gone. There, only an earlier compaction's tag can tell.
    """
    unanswered = []
    is_before_a_summary = False
    for message in reversed(messages):
        if is_reply(format, message):
            break
        entry = get_entry(message)
        if message.compacts or entry.by == "summary":
            is_before_a_summary = True
        elif entry.tag == "unanswered" or not is_before_a_summary:
            unanswered.append(message)
    return unanswered


def _extract_input(shape: Shape, message: Message, entry: LogEntry) -> list[LogEntry]:
    """Return the entry for an unanswered message, unless it has neither input nor an event."""
    if entry.by == "model" or message.must_be_last or is_update(shape.format, message):
        return []
    is_mixed = entry.by == "harness" or message.results
    words = extract_user_words(shape, message) if is_mixed else None
    return [entry if words is None else build_entry("user", words)]


def _drop_blocks(format: Format, prompt: Message) -> LogEntry:
    """Return the entry for a system prompt, without the parts that are updates or events."""
    entry = get_entry(prompt)
    parts = format.get_parts(prompt.raw)
    own = [part for part in parts if not split_into_blocks(format.get_text(part) or "")]
    if len(own) == len(parts):
        return build_entry(entry.by, prompt.raw)
    return build_entry(entry.by, format.replace_content(prompt.raw, own))
