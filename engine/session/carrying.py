"""The last step of every compaction: it carries over what the model must still be told.

`replace_history` is given the entries that a compaction has chosen. It guarantees:

- Every section (one setting, such as the permissions) that the model was told of, and that was not
  withdrawn since, becomes unknown, because a summary may still speak of it. The next request
  restates or withdraws each.
- A *durable context* is a message, such as a goal, that holds until an *ending* says that it is
  over. The latest entry of each is carried over. So is an ending that no reply has followed.
- In mid-turn, the settings are restated inside the new history, before the user's last message.
- Whatever is carried over goes after a provider's compaction item, which would hide it.
- A kept reply goes without its signed thinking, unless all that precedes it is unchanged.
- A kept item goes without its id, if the provider takes that only with reasoning that is gone.

    chosen        "Test it.", summary
    after         "Test it.", goal, summary
    in mid-turn   settings, goal, "Test it.", summary
"""

from collections.abc import Sequence

from turncontext.fragments.wording import Wording
from turncontext.rules.beliefs import Belief, apply_compaction, doubt_all
from turncontext.rules.reading import scan_blocks
from turncontext.session.entries import read_messages, rebuild_entries
from turncontext.session.history import History, extend_history, flag_unbound
from turncontext.session.records import Author, LogEntry, Reason, Record
from turncontext.session.recovery import tag_copies
from turncontext.session.retention import list_durable_and_endings
from turncontext.session.state import SessionState
from turncontext.session.steps import build_checkpoint, build_updates
from turncontext.wire.shape import Shape


def replace_history(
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
        output: If the provider compacted, the whole of the model's output that holds the item.
            Those of its entries that are kept also keep their signed thinking.
    """
    old = state.history
    shape = old.shape
    mid_turn = reason == "mid_turn_compaction"
    waiting = tag_copies(old, state.turn_start, waiting)
    # The model reads nothing before a provider's compaction item.
    readable = [*entries[count_compacted_entries(shape, entries) :], *waiting]
    beliefs = _doubt_sections_in_user_text(old, readable) | apply_compaction(old.ledger.beliefs)
    empty = History(shape).replace_ledger(beliefs=beliefs, endings_owed=old.ledger.endings_owed)

    # The model made `output` after it had read every ending, so then none needs to be repeated.
    needed = old.list_durable_entries() if output else list_durable_and_endings(old)
    present = set(map(identify, readable))
    carried = [entry for entry in needed if identify(entry) not in present]
    moved = set(map(identify, carried))  # A copy before a compaction item is not left there too.
    entries = [entry for entry in entries if identify(entry) not in moved]
    if mid_turn:
        updates = build_updates(extend_history(empty, entries), state.settings, wording)
        carried = [*updates, *carried]
    index = _find_insertion_index(shape, entries, mid_turn)
    new = extend_history(empty, [*entries[:index], *carried, *entries[index:], *waiting])
    # Mark the replies that have another prefix, so that requests leave out their signed thinking.
    kept = flag_unbound(old, new.list_all_entries(), spared=output)
    if any(entry.by == "model" for entry in kept):
        before = read_messages(shape, old.list_entries())
        kept = rebuild_entries(shape.format.drop_orphaned_ids(before, read_messages(shape, kept)))

    # These are the durable contexts whose ending the next request must state. The caller's list may
    # have brought back one that is over, so any that the old history did not have is among them.
    endings_owed = {*new.ledger.endings_owed, *new.ledger.durable} - set(old.ledger.durable)
    return build_checkpoint(state, reason, kept, new.ledger.beliefs, endings_owed)


def count_compacted_entries(shape: Shape, entries: Sequence[LogEntry]) -> int:
    """Return how many entries there are up to and including the last compaction item, or 0."""
    numbered = enumerate(read_messages(shape, entries), start=1)
    return max((number for number, message in numbered if message.compacts), default=0)


def identify(entry: LogEntry) -> object:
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
