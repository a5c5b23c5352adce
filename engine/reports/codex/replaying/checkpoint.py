"""Reads a rollout backwards, to find how little of it a resume needs."""

from turncontext.reports.codex.reading.entries import BOUNDARIES, entry_of
from turncontext.reports.codex.reading.header import header_in, nested_too_deeply
from turncontext.reports.codex.reading.records import DamagedLine, Payload, decode, decode_whole
from turncontext.reports.codex.reading.rollout import Rollout
from turncontext.reports.codex.replaying.thread import TURN_STARTS, is_user_event


def last_checkpoint(rollout: Rollout) -> int:
    """The position of the newest compaction that no rollback discards, or else 0."""
    own_ids = {piece.header.id for piece in rollout.pieces}
    to_discard, is_user_turn = 0, False
    for piece in rollout.pieces[::-1]:
        if piece.file.is_compressed:
            return 0
        for offset, line in piece.file.lines_backwards(piece.length):
            try:
                record = decode(line)
                if record is None or (payload := record.payload) is None:
                    continue
                header = header_in(decode_whole(line)) if record.type == "session_meta" else None
            except DamagedLine:
                continue
            except RecursionError:
                raise nested_too_deeply(piece.file.path) from None
            if header and header.id not in own_ids:
                return 0  # only what precedes it can tell a fork's parent from a new session
            if record.type == "compacted":
                if payload.replacement_history is None:
                    return 0  # it is rebuilt from what precedes it
                if not to_discard:
                    return piece.start + offset
            elif record.type == "event_msg" and payload.type == "thread_rolled_back":
                to_discard += max(0, payload.num_turns or 0)
            elif record.type == "event_msg" and payload.type in TURN_STARTS:
                to_discard, is_user_turn = max(0, to_discard - is_user_turn), False
            elif to_discard and not is_user_turn:
                is_user_turn = _makes_user_turn(record.type, payload)
    return 0


def _makes_user_turn(kind: str | None, payload: Payload) -> bool:
    if kind == "response_item":
        entry = entry_of(payload, 0, 0, 0)
        return entry is not None and entry.kind in BOUNDARIES
    return kind == "inter_agent_communication" or (kind == "event_msg" and is_user_event(payload))
