"""Makes a list of messages that the caller gives into a history, for `compact` and `adopt`.

Such a list is bare: it does not say who wrote each message, and it may leave out what is needed.

- `restore_known_entries` gives each message that the session has seen its log entry back.
- `add_missing` adds what every compaction keeps, unless the list has it. If that is in doubt, it is
  added, since a repeat does less harm than a loss.
- `adopt` adds none of that. The list becomes the whole history.

    history   system, "Fix it.", reply, "Test it."
    list      "They fixed it."
    result    system, "They fixed it.", "Test it."
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, takewhile

from msgspec.structs import replace

from turncontext.rules.reading import read_beliefs
from turncontext.rules.statements import Statements
from turncontext.session.carrying import count_compacted_entries
from turncontext.session.entries import (
    answer_abandoned_calls,
    decode_items,
    extract_user_words,
    get_entry,
    read_messages,
    rebuild_entries,
)
from turncontext.session.history import History, extend_history, settle_thinking
from turncontext.session.records import LogEntry, Record, encode_item
from turncontext.session.retention import (
    Survivor,
    count_opening_messages,
    find_open_exchanges,
    is_reply,
    is_system_prompt,
    list_entries,
)
from turncontext.session.state import SessionState
from turncontext.session.steps import build_checkpoint
from turncontext.wire.binding import drop_unbound_thinking, find_open_round
from turncontext.wire.format import BETWEEN_TEXTS
from turncontext.wire.message import Answered, Message
from turncontext.wire.request import find_merged_messages
from turncontext.wire.shape import Shape

_DEFERRED: tuple[Answered, ...] = ("later", "hosted")  # calls whose results may come at any time


def adopt(state: SessionState, given: Sequence[LogEntry], wanted: Statements) -> Record:
    """Return the checkpoint that takes over a history that was kept elsewhere.

    The model is taken to know only the settings that `given` states, whatever this session sent.
    """
    shape = state.history.shape
    # If the dialect's role or placement has changed, first mark the thinking that this invalidates.
    known = settle_thinking(state.history)
    restored = restore_known_entries(known, [known.list_entries()], given)
    entries = answer_abandoned_calls(shape, restored)
    history = extend_history(History(shape), entries)
    # The authors are only inferred, so read it as a bare list: user text may have been an update.
    beliefs = read_beliefs({}, shape.read(decode_items(history.list_entries())), shape)
    state = replace(state, settings=wanted)
    return build_checkpoint(state, "adoption", history.list_all_entries(), beliefs)


def restore_known_entries(
    history: History, requests: Sequence[Sequence[LogEntry]], given: Sequence[LogEntry]
) -> list[LogEntry]:
    """Replace each given message that the session has seen with the entries that it came from.

    So a message keeps its author, and one that a request had merged is taken apart again. A
    reply of an open tool round gets its thinking back, since the provider may need it.
    """
    shape = history.shape
    latest_by_source = history.ledger.durable
    known: dict[bytes, list[LogEntry]] = {}
    for request in requests:
        # `kept` says that a session keeps a turn's updates before the user's message.
        merged = find_merged_messages(shape, read_messages(shape, request), kept="before")
        known |= {encode_item(item): rebuild_entries(sources) for item, sources in merged}
    for entry in chain(*requests, history.list_all_entries(), latest_by_source.values()):
        known[bytes(entry.item)] = [entry]
    for message in _list_open_round_without_thinking(history):
        known[encode_item(message.raw)] = [get_entry(message)]

    entries = []
    for new in given:
        for entry in known.get(bytes(new.item), [new]):
            # An old entry about a durable context, such as "goal", must not undo the latest one.
            source = entry.durable or entry.ends
            is_superseded = source is not None and latest_by_source.get(source, entry) != entry
            if is_superseded:
                entry = replace(entry, durable=None, ends=None)
            entries.append(entry)
    return entries


def _list_open_round_without_thinking(history: History) -> Sequence[Message]:
    """Return the replies of an open tool round as a summariser's request has them."""
    messages = read_messages(history.shape, history.list_entries())
    open_round = messages[find_open_round(messages) :]
    replies = [replace(one, is_unbound=True) for one in open_round if one.speaker == "model"]
    return drop_unbound_thinking(history.shape.format, replies)


def add_missing(
    history: History, survivors: Sequence[Survivor], given: list[LogEntry]
) -> list[LogEntry]:
    """Return the caller's list with the system prompt, tool changes, calls and input it lacks."""
    shape = history.shape
    # The model reads nothing before a provider's compaction item, so nothing there counts.
    start = count_compacted_entries(shape, given)
    readable = read_messages(shape, given[start:])
    entries = given[start:]

    opening = readable[: count_opening_messages(shape, readable)]
    has_prompt = any(entry.tag == "system_prompt" for entry in entries)
    if not has_prompt and not any(map(is_system_prompt, opening)):
        entries = [*list_entries(survivors, "prompt"), *entries]
    compaction_item = given[:start][-1:]  # if there is one; it may hold the tool changes itself
    entries += list_missing_tool_changes(shape, survivors, [*compaction_item, *given[start:]])
    entries = _add_missing_calls(history, survivors, entries)
    return [*given[:start], *entries, *_list_missing_input(shape, survivors, readable)]


def list_missing_tool_changes(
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


def _add_missing_calls(
    history: History, survivors: Sequence[Survivor], entries: list[LogEntry]
) -> list[LogEntry]:
    """Return `entries` with each deferred call that they lack, so that its result can be sent.

    If they have no call of a reply, the whole reply and its results so far go at the end. If they
    have some, the other open calls go right after those.
    """
    deferred = read_messages(history.shape, list_entries(survivors, "deferred"))
    if not deferred:
        return entries
    index_by_label = {}
    for index, message in enumerate(read_messages(history.shape, entries)):
        for call in message.calls:
            index_by_label[call.label] = index
    absent_labels = {call.label for call in history.ledger.calls.all()} - index_by_label.keys()

    groups = [[entry] for entry in entries]
    for exchange in find_open_exchanges(history, deferred, *_DEFERRED):
        labels = [call.label for reply in exchange.replies for call in reply.calls]
        indexes = [index_by_label[label] for label in labels if label in index_by_label]
        if indexes:
            absent = [one for one in exchange.replies if _only_defers(one, absent_labels)]
            groups[max(indexes)] += rebuild_entries(absent)
        else:
            groups.append(rebuild_entries([*exchange.replies, *exchange.answers]))
    return list(chain.from_iterable(groups))


def _only_defers(reply: Message, labels: set[str]) -> bool:
    """Return whether `reply` has calls, and each is a deferred one with one of `labels`."""
    fits = [call.answered in _DEFERRED and call.label in labels for call in reply.calls]
    return bool(fits) and all(fits)


def _list_missing_input(
    shape: Shape, survivors: Sequence[Survivor], given: Sequence[Message]
) -> list[LogEntry]:
    """Return the unanswered input that does not follow the last reply of the caller's list.

    The list may have the very message. Or the caller may have put its text in another message, as a
    whole part or as the last paragraphs of one. Each copy in the list counts for one input only.
    """
    format = shape.format
    after_reply = list(takewhile(lambda one: not is_reply(format, one), reversed(given)))
    inputs = [one for one in list_entries(survivors, "input") if not (one.durable or one.ends)]

    unmatched = Counter(bytes(entry.item) for entry in inputs)
    other_texts: list[str] = []
    for message in after_reply:
        item = encode_item(message.raw)
        if not unmatched[item]:  # The input may share this message with updates or tool results.
            item = encode_item(extract_user_words(shape, message) or message.raw)
        if unmatched[item]:
            unmatched[item] -= 1
        else:
            other_texts += message.texts

    missing = []
    for message in reversed(read_messages(shape, inputs)):
        entry = get_entry(message)
        if not unmatched[bytes(entry.item)]:
            continue
        unmatched[bytes(entry.item)] -= 1
        is_in_list = format.is_only_text(message) and all(
            _cut_last_paragraphs(other_texts, text) for text in reversed(message.texts)
        )
        if not is_in_list:
            missing.append(entry)
    return missing[::-1]


def _cut_last_paragraphs(texts: list[str], paragraphs: str) -> bool:
    """Cut `paragraphs` off the first of `texts` that ends with them, and return whether one did."""
    for index, text in enumerate(texts):
        if text == paragraphs or text.endswith(BETWEEN_TEXTS + paragraphs):
            texts[index] = text.removesuffix(paragraphs).removesuffix(BETWEEN_TEXTS)
            return True
    return False
