"""Writes the log of a fork or of a sub-agent. Neither holds a turn that was rolled back.

A fork has its parent's surviving records, numbered anew, and then one record of its own. Settings
are never rolled back, so a change that was logged in a dropped turn moves to the next record that
states settings. A damaged line may hold any text, so it leaves only a gap in the numbers.

    parent   turn 1, reply, turn 2, reply, rollback, turn 3
    fork     turn 1, reply, turn 2 (the parent's 3), settings with `origin`
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec.structs import replace

from turncontext.fragments.internal import end_inherited_context
from turncontext.fragments.wording import Wording
from turncontext.rules.statements import Statements
from turncontext.session.entries import (
    build_event_entry,
    find_active_sources,
    read_messages,
    rebuild_entries,
)
from turncontext.session.history import flag_unbound
from turncontext.session.records import (
    LogEntry,
    Origin,
    Record,
    encode_header,
    encode_record,
    round_trip,
)
from turncontext.session.replay import Line, read_lines
from turncontext.session.state import (
    NO_SETTINGS,
    LostSettings,
    SessionState,
    apply_record,
    apply_to_settings,
    build_empty_state,
)
from turncontext.session.steps import build_checkpoint, build_record, find_changes, start_turn
from turncontext.session.stores.interface import Log
from turncontext.wire.mending import drop_open_calls

# The fields by which a record changes the settings, each with the value that changes nothing.
_NO_CHANGES: dict[str, Any] = {
    "settings": {},
    "revisions": {},
    "options": None,
    "all_settings": False,
    "settings_lost": False,
}


def write_fork(log: Log, parent: SessionState, wording: Wording, origin: Origin) -> Iterator[bytes]:
    """Yield the lines of a fork that has the first `origin.turn` turns of `log`."""
    turns = origin.turn
    if turns == parent.started:  # no turn is left out, so every line stays as it is
        for _, raw in log.read():
            yield raw
        yield encode_record(build_record(parent, "settings", origin=origin))
        return

    _, header = next(log.read())
    yield header
    seq = 0
    parent_settings = NO_SETTINGS  # as they were at the line that is being read
    fork_settings = NO_SETTINGS
    survivors = _find_survivors(read_lines(log.read()), turns)
    last_survivor = max(survivors, default=0)
    for line in read_lines(log.read()):
        if line.position > last_survivor:
            break
        survives = line.position in survivors
        if line.may_lose_settings:
            parent_settings = LostSettings.of(parent_settings)
            if survives:
                seq += 1
                fork_settings = LostSettings.of(fork_settings)
        record = line.record
        if record is None:
            continue
        were_equal = fork_settings is parent_settings
        parent_settings = apply_to_settings(parent_settings, record)
        if not survives:
            continue
        if record.op in ("turn", "prompt", "settings") and not were_equal:
            changes = find_changes(fork_settings, parent_settings, wording)
            record = replace(record, **_NO_CHANGES | changes)
        if record.op in ("turn", "prompt", "settings", "checkpoint"):
            fork_settings = parent_settings
        seq += 1
        yield encode_record(replace(record, seq=seq, started=record.turns))

    state = replace(parent, seq=seq, turns=turns, started=turns)
    changes = find_changes(fork_settings, parent.settings, wording)
    released = find_revived_sources(log) if turns == 0 else ()
    record = build_record(state, "settings", origin=origin, released=released, **changes)
    yield encode_record(record)


def _find_survivors(lines: Iterable[Line], turns: int) -> set[int]:
    """Return the positions of the lines that make up the first `turns` surviving turns."""
    kept: list[tuple[int, int]] = []  # each line's position, and the turn that it belongs to
    turn = 0
    for line in lines:
        record = line.record
        if record is not None:
            while kept and kept[-1][1] > record.earlier_turns:
                kept.pop()
            turn = record.turns
        if record is None or record.kind != "rollback":
            kept.append((line.position, turn))
    return {position for position, turn in kept if turn <= turns}


def write_sub_agent(
    parent: SessionState,
    wanted: Statements,
    given: Sequence[LogEntry],
    wording: Wording,
    origin: Origin,
) -> list[bytes]:
    """Return the lines of a sub-agent's log: the header, an adoption and its first turn.

    The adoption has the parent's history without its open calls, and with what waited for them. It
    ends by saying that the parent's durable contexts are not the sub-agent's, so that no rollback
    can undo that.
    """
    shape = parent.history.shape
    ledger = parent.history.ledger
    entries = parent.history.list_entries()
    held = parent.history.list_all_entries()[len(entries) :]
    entries = rebuild_entries(drop_open_calls(shape.format, read_messages(shape, entries)))
    inherited = [replace(entry, durable=None, ends=None) for entry in (*entries, *held)]

    # A goal in a history that the parent adopted is not marked as durable.
    adopted_goal = find_active_sources(shape, inherited) & {"goal"}
    for source in sorted({*ledger.durable, *ledger.endings_owed, *adopted_goal}):
        ending = end_inherited_context(source, wording)
        inherited.append(build_event_entry(shape, ending, wording))

    empty = replace(build_empty_state(shape, shape), settings=parent.settings)
    inherited = flag_unbound(parent.history, inherited)
    adoption = build_checkpoint(empty, "adoption", inherited, ledger.beliefs)
    adoption_line, adoption = round_trip(replace(adoption, origin=origin))
    turn_line, _ = round_trip(start_turn(apply_record(empty, adoption), wanted, given, wording))
    return [encode_header(shape), adoption_line, turn_line]


def find_revived_sources(log: Log) -> tuple[str, ...]:
    """Return the parent's durable contexts that undoing a sub-agent's first turn would revive.

    Stored logs of sub-agents may end them in the first turn, and not in the adoption.
    """
    records: list[Record | None] = [line.record for line in islice(read_lines(log.read()), 2)]
    match records:
        case [Record(origin=Origin(kind="spawn")) as adoption, Record(op="turn") as turn]:
            if not any(entry.ends for entry in adoption.entries):
                return tuple(entry.ends for entry in turn.entries if entry.ends)
    return ()
