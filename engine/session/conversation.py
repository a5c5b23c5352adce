"""Reads from a whole log what a person saw, in one pass.

A checkpoint replaces what the model has, and not what was said. So the conversation is the entries
of the other records, in the order in which they arrived. Besides those:

- A compaction adds only what is new in it: its summary, or the output that held a provider's item.
- A rollback returns to the conversation as it was before the turn.
- An adoption begins the conversation anew, and its entries belong to turn 0.

    records   turn "Hi.", reply, compaction ["Hi.", summary], turn "Oops.", rollback
    seen      "Hi.", reply, summary
"""

from collections.abc import Iterable, Sequence
from itertools import dropwhile, groupby, takewhile
from typing import NamedTuple

from msgspec.structs import replace
from pyrsistent import PList, plist

from turncontext.session.entries import get_entry, list_visible_items, read_messages
from turncontext.session.records import LogEntry, Record
from turncontext.session.replay import Line
from turncontext.visibility import TurnItem
from turncontext.wire.shape import Shape


class _Said(NamedTuple):
    turn: int
    entry: LogEntry


def read_conversation(shape: Shape, lines: Iterable[Line]) -> list[TurnItem]:
    """Return the surviving conversation, each item with its turn.

    Args:
        lines: The whole log, from its header on.
    """
    newest_first: PList[_Said] = plist()
    # For each turn, the count of turns and the conversation before it.
    before_turns: list[tuple[int, PList[_Said]]] = []
    turns = 0
    is_turn_damaged = False  # whether a line since the start of the turn could not be read
    for line in lines:
        if line.damage:
            is_turn_damaged = True
        record = line.record
        if record is None:
            continue
        while turns > record.earlier_turns and before_turns:
            turns, newest_first = before_turns.pop()
        if turns < record.earlier_turns:  # damage took the start of one or more turns
            before_turns.append((turns, newest_first))
        if record.op == "turn":
            before_turns.append((record.earlier_turns, newest_first))
        turns = record.turns

        # A record retracts a reply that was recorded twice. Damage may have lost that copy already.
        if record.retracts and not is_turn_damaged:
            newest_first = _retract(shape, newest_first, record.retracts)
        if record.op == "turn":
            is_turn_damaged = False
        if record.kind == "adoption":
            newest_first = plist(_Said(0, entry) for entry in reversed(record.entries))
        else:
            for entry in _list_new_entries(shape, record, newest_first):
                newest_first = newest_first.cons(_Said(turns, entry))

    visible: list[TurnItem] = []
    for turn, said in groupby(reversed(list(newest_first)), key=lambda one: one.turn):
        items = list_visible_items(shape, (one.entry for one in said))
        visible += (replace(item, turn=turn) for item in items)
    return visible


def _list_new_entries(shape: Shape, record: Record, earlier: PList[_Said]) -> Sequence[LogEntry]:
    """Return the entries that a record adds to the conversation."""
    if record.op != "checkpoint":
        return record.entries
    if record.said is not None:
        return record.said
    # In a stored compaction with no `said`, what is new stands at the end.
    if record.kind == "provider_compaction":
        return _find_output(shape, record.entries, earlier)
    if record.kind == "rollback":
        return ()
    return [entry for entry in record.entries[-1:] if entry.by == "summary"]


def _find_output(
    shape: Shape, entries: Sequence[LogEntry], earlier: PList[_Said]
) -> list[LogEntry]:
    """Return the output from a provider's compaction item on, without the carried open calls."""
    last_reply = takewhile(lambda said: said.entry.by == "model", earlier)
    carried = {bytes(said.entry.item) for said in last_reply}
    messages = dropwhile(lambda message: not message.compacts, read_messages(shape, entries))
    output = map(get_entry, messages)
    return [entry for entry in output if entry.by == "model" and bytes(entry.item) not in carried]


def _retract(shape: Shape, newest_first: PList[_Said], count: int) -> PList[_Said]:
    """Return the conversation without the model's last `count` messages."""
    others = []
    while count and newest_first:
        [message] = read_messages(shape, [newest_first.first.entry])
        if message.speaker == "model":
            count -= 1
        else:
            others.append(newest_first.first)
        newest_first = newest_first.rest
    return newest_first.mcons(reversed(others))
