"""Puts right what a crash or a retry leaves: a call with no result, and a response recorded twice.

A call that was open when the session was resumed may have run, and its aborted result says so.

A response that is recorded again counts once. Some servers reuse ids and a model may repeat a call,
so a copy is left out only once it is known to be one:

1. When it is recorded, if it equals a recent item that has an id, or a recent reply that compacts.
   Or if it is a whole response and the history already ends with it.
2. Otherwise when its calls would be aborted. It is then *retracted*. No request has held it, since
   none is made while a call is due. A compaction may take the original, so it tags the copy.

    recorded   call, result, the same call
    request    call, result
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import dropwhile, islice, takewhile

from msgspec.structs import replace

from turncontext.fragments.internal import InternalContext
from turncontext.fragments.markers import defuse
from turncontext.fragments.wording import Wording
from turncontext.session.entries import build_entry, build_event_entry, get_entry, read_messages
from turncontext.session.history import History, abandon_due_calls, build_aborted_results
from turncontext.session.records import LogEntry
from turncontext.wire.message import Call, Message
from turncontext.wire.repeats import find_repeats


def mark_calls_as_resumed(history: History) -> History:
    """Note that the calls that are due were recorded before this session was opened."""
    if not history.ledger.calls.due:
        return history
    return history.replace_ledger(calls_predate_resume=True)


def abort_due_calls(history: History, wording: Wording) -> list[LogEntry]:
    """Return an aborted result for each due call. After a resume, it says that it may have run."""
    aborted = build_aborted_results(history)
    if not aborted or not history.ledger.calls_predate_resume:
        return aborted
    shape = history.shape
    warning = defuse(wording.render("unknown_outcome", {}))
    results = []
    notices = []
    for message in read_messages(shape, aborted):
        item = shape.format.append_to_result(message, warning)
        if item is None:  # a result that takes no text, such as a screenshot
            item = message.raw
            notices = [build_event_entry(shape, InternalContext("resume", warning), wording)]
        results.append(build_entry("model", item))
    return results + notices


def drop_recorded(
    history: History, output: Sequence[Message], *, is_whole_response: bool
) -> list[Message]:
    """Return the messages of `output` that are not known to be copies, by rule 1."""
    repeats: set[int] = set()
    if any(message.speaker == "model" for message in output):
        # An earlier copy of the output has at most one result for each message behind it.
        newest = islice(history.newest_first, 2 * len(output) + 1)
        recent = list(takewhile(lambda entry: entry.by == "model", newest))
        earlier = read_messages(history.shape, reversed(recent))
        repeats = find_repeats(history.shape.format, earlier, output, is_whole_response)
    return [message for index, message in enumerate(output) if index not in repeats]


def awaits_usage(history: History) -> bool:
    """Return whether the history ends in a reply that no count covers, as after a stream.

    Only then does the usage of a response that is recorded again say anything new.
    """
    is_counted = history.ledger.reading.entries == history.size
    return not is_counted and _measure_to_last_reply(history) == history.size


def count_repeated_messages(history: History, turn_start: int) -> int:
    """Return how many of the model's last messages to retract, by rule 2.

    They are exact copies of earlier ones in the turn, and they make all the calls that are due.

    Args:
        turn_start: The index of the current turn's first entry.
    """
    calls = history.ledger.calls
    if not calls.due or calls.has_twins:  # a twin's original has no result either
        return 0
    waiting = calls.waiting()
    has_ids = all(call.id for call in waiting)
    if history.ledger.calls_predate_resume and not has_ids:
        return 0  # The model may have repeated its call, and that one may have run.
    entries = [entry for entry in history.list_entries(turn_start) if entry.by == "model"]
    occurrences = Counter(bytes(entry.item) for entry in entries)
    if len(occurrences) == len(entries) and all(entry.tag != "copy" for entry in entries):
        return 0

    newest_first = reversed(read_messages(history.shape, entries))
    copies = []
    for message in dropwhile(lambda one: one.speaker != "model", newest_first):
        entry = get_entry(message)
        item = bytes(entry.item)
        is_copy = occurrences[item] > 1 or entry.tag == "copy"
        if message.speaker != "model" or not is_copy:
            break
        occurrences[item] -= 1
        copies.append(message)
    copied_calls = (call for message in copies for call in message.calls)
    if _count_due_labels(copied_calls) != _count_due_labels(waiting):
        return 0
    return len(copies)


def tag_copies(history: History, turn_start: int, waiting: Sequence[LogEntry]) -> list[LogEntry]:
    """Return `waiting`, the end of `history`, with a tag on each message that rule 2 would retract.

    It is too early to retract them, since a result may yet show that the model repeated its call.
    """
    count = count_repeated_messages(history, turn_start)
    tagged = list(waiting)
    for index, message in reversed(list(enumerate(read_messages(history.shape, waiting)))):
        if count and message.speaker == "model":
            tagged[index] = replace(waiting[index], tag="copy")
            count -= 1
    return tagged


def retract_messages(history: History, count: int) -> History:
    """Return `history` without the model's last `count` messages, which make all its due calls."""
    if not count:
        return history
    older = history.newest_first
    size = history.size
    results = []
    while count and older:
        [message] = read_messages(history.shape, [older.first])
        if message.speaker == "model":
            count -= 1
            size -= 1
        else:
            results.append(older.first)
        older = older.rest
    shortened = replace(history, newest_first=older.mcons(reversed(results)), size=size)
    reading = history.ledger.reading
    if reading.entries > size - len(results):  # the copy's usage is that of its original
        reading = replace(reading, entries=_measure_to_last_reply(shortened))
    return abandon_due_calls(shortened.replace_ledger(reading=reading))


def _measure_to_last_reply(history: History) -> int:
    """Return how many entries there are up to and including the model's last message."""
    for later, entry in enumerate(history.newest_first):
        [message] = read_messages(history.shape, [entry])
        if message.speaker == "model":
            return history.size - later
    return 0


def _count_due_labels(calls: Iterable[Call]) -> Counter[str]:
    return Counter(call.label for call in calls if call.answered in ("now", "paused"))
