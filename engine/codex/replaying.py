"""The history that a resume starts from, and the first request of a turn."""

from turncontext.codex.checkpoint import last_checkpoint
from turncontext.codex.entries import Entry
from turncontext.codex.reports import Replay
from turncontext.codex.request import request_items
from turncontext.codex.rollout import Rollout
from turncontext.codex.thread import Event, Observer, Thread, Turn


class _Found(Exception):
    """Ends the reading early."""


class _Replayer(Observer):
    def __init__(self, rollout: Rollout, wanted: str | None) -> None:
        self.thread = Thread(rollout, self)
        self.wanted = wanted
        self.request: list[Entry] = []
        self.damaged_lines = 0

    def on_request(self, turn: Turn) -> None:
        if turn.requests == 1 and self._is_wanted(turn):
            self.request = list(self.thread.history.entries)

    def on_turn(self, turn: Turn) -> None:
        if self._is_wanted(turn):
            raise _Found

    def on_event(self, event: Event) -> None:
        self.damaged_lines += event.kind == "damage"

    def result(self, entries: list[Entry]) -> Replay:
        return Replay(request_items(self.thread, entries), self.damaged_lines)

    def _is_wanted(self, turn: Turn) -> bool:
        names = (turn.id, str(turn.number)) if turn.number else (turn.id,)
        return self.wanted is not None and self.wanted in names


def replay_end(rollout: Rollout) -> Replay:
    replayer = _Replayer(rollout, None)
    replayer.thread.read(last_checkpoint(rollout))
    return replayer.result(replayer.thread.history.entries)


def replay_turn(rollout: Rollout, turn: str) -> Replay:
    replayer = _Replayer(rollout, turn)
    try:
        replayer.thread.read()
    except _Found:
        return replayer.result(replayer.request)
    from turncontext.session.errors import NoSuchTurn  # slow to import

    count = replayer.thread.turns
    raise NoSuchTurn(f"{rollout.path} has no turn {turn!r}; it has {count} turn(s)")
