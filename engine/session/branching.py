"""The records with which the log of a fork or a sub-agent begins its own life."""

from collections.abc import Sequence

from msgspec.structs import replace

from turncontext.fragments.internal import end_inherited_context
from turncontext.fragments.wording import Wording
from turncontext.rules.statements import Statements
from turncontext.session import steps
from turncontext.session.entries import active_sources, entries_of, messages_of
from turncontext.session.given import from_fragment
from turncontext.session.records import LogEntry, Origin, Record, as_stored
from turncontext.session.state import SessionState, apply
from turncontext.session.window import History
from turncontext.wire.mending import drop_open_calls


def forked(state: SessionState, wanted: Statements, origin: Origin) -> Record:
    """Follows the lines that lead to `state`."""
    return replace(
        steps.update(state, wanted) or steps.next_record(state, "settings"), origin=origin
    )


def spawned(
    parent: SessionState,
    wanted: Statements,
    given: Sequence[LogEntry],
    wording: Wording,
    origin: Origin,
) -> list[Record]:
    """A whole log. The parent's turns are history to it, so no rollback can revive their goal."""
    shape, standing = parent.window.shape, parent.window.standing
    settled = drop_open_calls(shape.format, messages_of(shape, parent.window.entries))
    history = [replace(old, durable=None, ends=None) for old in entries_of(settled)]
    empty = SessionState(settings=parent.settings, window=History(shape))
    start = steps.checkpoint(empty, history, standing.told, reason="adoption", origin=origin)
    adopted_goal = active_sources(shape, history) & {"goal"}
    sources = sorted({*standing.durable, *standing.endings_owed, *adopted_goal})
    disowned = [from_fragment(shape, end_inherited_context(s, wording), wording) for s in sources]
    child = apply(empty, as_stored(start)[1])
    return [start, steps.start_turn(child, wanted, [*disowned, *given], wording)]
