"""The history that a resume starts from, and the first request of a turn."""

from typing import TYPE_CHECKING

from turncontext.reports.codex.reading.entries import SUMMARY_OPENING, CodexEntry
from turncontext.reports.codex.reading.rollout import Rollout
from turncontext.reports.codex.replaying.checkpoint import last_checkpoint
from turncontext.reports.codex.replaying.observer import CodexTurn, Observer, ThreadEvent
from turncontext.reports.codex.replaying.request import request_items
from turncontext.reports.codex.replaying.thread import Thread
from turncontext.reports.replay import Replay

if TYPE_CHECKING:
    from turncontext.visibility import TurnItem


class RolloutReplay(Replay):
    def visible(self) -> "list[TurnItem]":
        """Codex's summary is a user's message that opens with known words."""
        from turncontext.visibility import Summary, UserMessage

        return [
            Summary(shown.text)
            if isinstance(shown, UserMessage) and shown.text.startswith(SUMMARY_OPENING)
            else shown
            for shown in super().visible()
        ]


class _TurnReached(Exception):
    """Ends the reading early."""


class _Replayer(Observer):
    def __init__(self, rollout: Rollout, wanted: str | None) -> None:
        self.thread = Thread(rollout, self)
        self.wanted = wanted
        self.request: list[CodexEntry] = []
        self.damaged_lines = 0

    def on_request(self, turn: CodexTurn) -> None:
        if turn.requests == 1 and self._is_wanted(turn):
            self.request = list(self.thread.history.entries)

    def on_turn(self, turn: CodexTurn) -> None:
        if self._is_wanted(turn):
            raise _TurnReached

    def on_event(self, event: ThreadEvent) -> None:
        self.damaged_lines += event.kind == "damage"

    def result(self, entries: list[CodexEntry]) -> Replay:
        return RolloutReplay(request_items(self.thread, entries), self.damaged_lines)

    def _is_wanted(self, turn: CodexTurn) -> bool:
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
    except _TurnReached:
        return replayer.result(replayer.request)
    from turncontext.session.errors import NoSuchTurn  # slow to import

    count = replayer.thread.turns
    raise NoSuchTurn(f"{rollout.path} has no turn {turn!r}; it has {count} turn(s)")
