"""Replays a rollout: the history that a resume starts from, or the first request of a turn."""

from typing import TYPE_CHECKING

from turncontext.reports.codex.entries import INPUT_KINDS, SUMMARY_OPENING, CodexEntry, make_entry
from turncontext.reports.codex.errors import nested_too_deeply
from turncontext.reports.codex.records import (
    ROLLBACK_EVENT,
    TURN_START_EVENTS,
    DamagedLine,
    Payload,
    decode_record,
    decode_whole,
    is_user_event,
)
from turncontext.reports.codex.request import build_request
from turncontext.reports.codex.rollout import Rollout, parse_header
from turncontext.reports.codex.thread import Observer, Thread
from turncontext.reports.codex.turns import CodexTurn
from turncontext.reports.replay import Replay

if TYPE_CHECKING:
    from turncontext.visibility import TurnItem


class RolloutReplay(Replay):
    def visible(self) -> "list[TurnItem]":
        """Return the history as a person saw it, with each of Codex's summaries as a `Summary`."""
        from turncontext.visibility import Summary, UserMessage  # slow to import

        items = []
        for item in super().visible():
            # Codex records a summary as a user message that opens with known words.
            if isinstance(item, UserMessage) and item.text.startswith(SUMMARY_OPENING):
                item = Summary(item.text)
            items.append(item)
        return items


def replay_end(rollout: Rollout) -> Replay:
    """Return the history that a resume starts from."""
    thread = Thread(rollout)
    thread.read(start=_find_resume_position(rollout))
    return RolloutReplay(build_request(thread, thread.history.entries), thread.damaged_lines)


def replay_turn(rollout: Rollout, turn: str) -> Replay:
    """Return the first request of the turn with this number or id, or raise `NoSuchTurn`."""
    thread = Thread(rollout)
    finder = _TurnFinder(thread, turn)
    try:
        thread.read(finder)
    except _TurnFound:
        return RolloutReplay(build_request(thread, finder.first_request), thread.damaged_lines)
    from turncontext.session.errors import NoSuchTurn  # slow to import

    raise NoSuchTurn(f"{rollout.path} has no turn {turn!r}; it has {thread.turns.count} turn(s)")


class _TurnFound(Exception):
    """Stops the reading."""


class _TurnFinder(Observer):
    """Keeps one turn's first request, and raises `_TurnFound` when that turn ends.

    It cannot stop at the request, which may yet prove to be the summariser's.
    """

    def __init__(self, thread: Thread, number_or_id: str) -> None:
        self._thread = thread
        self._wanted = number_or_id
        self.first_request: list[CodexEntry] = []

    def on_request(self, turn: CodexTurn) -> None:
        if turn.requests == 1 and self._is_wanted(turn):
            self.first_request = list(self._thread.history.entries)

    def on_turn_end(self, turn: CodexTurn) -> None:
        if self._is_wanted(turn):
            raise _TurnFound

    def _is_wanted(self, turn: CodexTurn) -> bool:
        if turn.number and str(turn.number) == self._wanted:
            return True
        return turn.id == self._wanted


def _find_resume_position(rollout: Rollout) -> int:
    """Return the position of the newest compaction that no rollback discards, or else 0.

    Nothing before that compaction reaches a resume. The search reads backwards, so it meets a
    rollback first, and then counts off the turns that the rollback discards.
    """
    own_ids = {piece.header.id for piece in rollout.pieces}
    turns_to_discard = 0
    turn_has_input = False
    for piece in rollout.pieces[::-1]:
        if piece.file.is_compressed:
            return 0
        for offset, line in piece.file.lines_backwards(piece.length):
            try:
                record = decode_record(line)
                if record is None or record.payload is None:
                    continue
                if record.type == "session_meta":
                    header = parse_header(decode_whole(line))
                    if header and header.id not in own_ids:
                        return 0  # Only what precedes it tells a fork's parent from a new session.
            except DamagedLine:
                continue
            except RecursionError:
                raise nested_too_deeply(piece.file.path) from None

            payload = record.payload
            if record.type == "compacted":
                if payload.replacement_history is None:
                    return 0  # Its result is built from what precedes it.
                if turns_to_discard == 0:
                    return piece.start + offset
            elif record.type == "event_msg" and payload.type == ROLLBACK_EVENT:
                turns_to_discard += max(0, payload.num_turns or 0)
            elif record.type == "event_msg" and payload.type in TURN_START_EVENTS:
                if turn_has_input:
                    turns_to_discard -= 1
                turn_has_input = False
            elif turns_to_discard and not turn_has_input:
                turn_has_input = _is_input(record.type, payload)
    return 0


def _is_input(record_type: str | None, payload: Payload) -> bool:
    if record_type == "response_item":
        entry = make_entry(payload, position=0, line=0, size=0)
        return entry is not None and entry.kind in INPUT_KINDS
    if record_type == "event_msg":
        return is_user_event(payload)
    return record_type == "inter_agent_communication"
