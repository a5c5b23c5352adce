"""Finds a turn's requests in a log, and rebuilds the state at one of them.

`prompt` logs nothing if nothing is missing, so a request is known by the model's reply to it:

- A record of output says how many records ago `prompt` was last called. That was its request.
- If it does not say, it begins a new reply unless it only goes on with the last one: no result or
  input has come since, or a call is still due. Its request was all that came before it.
  A copy of an earlier reply counts only once a result shows that the model repeated itself.
- A request with no reply counts only if it is the turn's last, or if it is the turn's first and was
  interrupted. So the retries of a request are one request.

    records    turn, call, result, compaction, reply
    requests   [turn] and [turn, call, result, compaction]
"""

from collections.abc import Iterable, Iterator, Sequence

from turncontext.session.entries import read_messages
from turncontext.session.errors import NoSuchTurn
from turncontext.session.records import Record, read_shape
from turncontext.session.replay import Line, apply_lines
from turncontext.session.state import OPS_WITH_REQUEST_SHAPE, SessionState, build_empty_state
from turncontext.wire.message import Message
from turncontext.wire.pairing import OpenCalls
from turncontext.wire.shape import Shape

_MODEL_OUTPUT = ("record", "provider_compaction")
# A program writes these records only if it is about to make a request.
_CALL_FOR_A_REQUEST = ("input", "prompt", "record", "mid_turn_compaction")
# These go into a request that is coming, but also follow the last reply of a turn.
_JOIN_A_REQUEST = ("inject", "release")


def replay_request(
    header_shape: Shape, lines: Sequence[Line], later_lines: Iterable[Line], number: int
) -> SessionState:
    """Return the state at one of a turn's requests, in the shape in which that request was sent.

    Args:
        lines: From the header or a checkpoint up to and including the start of the turn.
        later_lines: The rest of the log. Only as much is read as is needed.
        number: Which request, counted from 1.

    Raises:
        NoSuchTurn: The turn has no such request.
    """
    finder = _RequestFinder(header_shape, lines)
    count = 0
    for count, (end, shape) in enumerate(finder.find_requests(later_lines), start=1):
        if count == number and type(number) is int:
            return apply_lines(build_empty_state(header_shape, shape), finder.lines[:end])
    raise NoSuchTurn(f"request: got {number!r}, but the turn has {count} request(s)")


class _RequestFinder:
    """Follows one turn. A request is the number of `lines` that went into it, and its shape."""

    def __init__(self, header_shape: Shape, lines: Sequence[Line]) -> None:
        self.lines = list(lines)
        self._header_shape = header_shape
        self._first_end = len(lines)
        self._shape_by_end: dict[int, Shape] = {}
        self._calls = OpenCalls()
        self._last_end = 0  # of the last request that was found
        self._has_news = True  # whether anything has come since the model last spoke
        self._unanswered_end: int | None = len(lines)  # of a request that has no reply yet
        self._replies: set[bytes] = set()  # each reply with calls, as it was logged
        self._copy_end: int | None = None  # of the request for a reply that may be only a copy

    def find_requests(self, later_lines: Iterable[Line]) -> Iterator[tuple[int, Shape]]:
        """Yield the turn's requests in order, adding to `lines` only as far as each needs."""
        start = self.lines[-1].record
        assert start is not None
        shape = read_shape(self._header_shape, start)
        self._shape_by_end[len(self.lines)] = shape
        for line in later_lines:
            record = line.record
            if record is not None and record.op in OPS_WITH_REQUEST_SHAPE:
                shape = read_shape(self._header_shape, record)
            self.lines.append(line)
            self._shape_by_end[len(self.lines)] = shape
            if record is None:
                continue
            if record.earlier_turns < start.turns:
                break
            if record.turns > start.turns or record.kind == "rollback":
                continue  # The turn goes on if the later ones are rolled back.
            if record.kind in ("interrupt", "adoption") and not self._last_end:
                yield from self._take_unanswered()
            yield from self._read(record)
        yield from self._take_unanswered()

    def _read(self, record: Record) -> Iterator[tuple[int, Shape]]:
        messages = read_messages(self._header_shape, record.entries)
        has_reply = any(message.speaker == "model" for message in messages)
        if record.retracts:
            self._copy_end = None
        elif self._copy_end is not None and any(message.results for message in messages):
            self._unanswered_end = None
            yield self._take(self._copy_end)
            self._copy_end = None
        if record.kind in _MODEL_OUTPUT and has_reply:
            is_copy = False
            if any(message.calls for message in messages):
                reply = b"".join(bytes(entry.item) for entry in record.entries)
                is_copy = reply in self._replies and not any(one.results for one in messages)
                self._replies.add(reply)
            yield from self._take_answered(record, is_copy=is_copy)
            self._follow_calls(record, messages)
            self._has_news = messages[-1].speaker != "model"
            is_ready = self._has_news and record.op == "record"
        else:
            self._follow_calls(record, messages)
            if record.op != "settings":
                self._has_news = True
            is_ready = record.kind in _CALL_FOR_A_REQUEST
            if self._unanswered_end is not None and record.kind in _JOIN_A_REQUEST:
                is_ready = True
        if is_ready and not self._is_waiting_for_a_result():
            self._unanswered_end = len(self.lines)

    def _follow_calls(self, record: Record, messages: Iterable[Message]) -> None:
        if record.op == "checkpoint" or record.retracts:
            self._calls = OpenCalls()
        for message in messages:
            self._calls.take(message)

    def _is_waiting_for_a_result(self) -> bool:
        oldest_of_each = (queue[0] for queue in self._calls.due.values())
        return any(call.answered == "now" for _, call in oldest_of_each)

    def _take_answered(self, output: Record, *, is_copy: bool) -> Iterator[tuple[int, Shape]]:
        """Yield the request that `output` answers, unless it only goes on with an earlier reply."""
        self._unanswered_end = None
        end = len(self.lines) - 1
        if output.since_request is not None:
            end = max(self._first_end, end - output.since_request)
            if end > self._last_end:
                self._last_end = end
                yield end, read_shape(self._header_shape, output)
            return
        server_paused = bool(self._calls.due)
        if (self._has_news or server_paused) and not self._is_waiting_for_a_result():
            # Settings that no prompt followed were logged while the request was in flight.
            while end > self._first_end and _is_settings(self.lines[end - 1]):
                end -= 1
            if is_copy:
                self._copy_end = end
                self._unanswered_end = end
            else:
                yield self._take(end)

    def _take_unanswered(self) -> Iterator[tuple[int, Shape]]:
        if self._unanswered_end is not None:
            yield self._take(self._unanswered_end)
        self._unanswered_end = None

    def _take(self, end: int) -> tuple[int, Shape]:
        self._last_end = end
        return end, self._shape_by_end[end]


def _is_settings(line: Line) -> bool:
    return line.record is not None and line.record.op == "settings"
