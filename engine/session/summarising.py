"""Makes a summariser's requests and checks its results, for `Session` and `AsyncSession` alike.

A request is the conversation with its pending updates, and without:

- Signed thinking, tool changes and statements of `Tools`. They depend on a system prompt and tools
  that the summariser's request does not have.
- A `Temporary` that has expired.
- A reply that waits for a result. The compaction keeps it, and no result for it would be true yet.

If that does not fit the window, the conversation goes in parts, and each later request opens with
the summary so far. The parts have no system prompt and no updates, since the new history gets both
anyway. A reply is never parted from its results. What is too large for any request is shortened.

    request 1    "One.", reply, "Two."
    request 2    summary 1, call, result, reply
"""

from collections.abc import Coroutine, Sequence
from itertools import takewhile

from msgspec.structs import replace

from turncontext.fragments.base import Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.markers import defuse
from turncontext.session.entries import (
    build_entry,
    list_pieces,
    parse_items,
    read_messages,
    rebuild_entries,
)
from turncontext.session.history import History
from turncontext.session.records import LogEntry
from turncontext.session.retention import count_opening_messages, find_due_start, is_system_prompt
from turncontext.session.sizing import Sizer
from turncontext.wire.binding import drop_unbound_thinking
from turncontext.wire.expiry import drop_expired
from turncontext.wire.format import BETWEEN_TEXTS
from turncontext.wire.items import get_fields, is_record, refusing_malformed
from turncontext.wire.message import Message
from turncontext.wire.pairing import pair_calls
from turncontext.wire.request import build_request
from turncontext.wire.shape import Shape, is_update
from turncontext.wire.shortening import flatten_message
from turncontext.wire.shown import AgentMessage
from turncontext.wire.tool_changes import drop_tool_statements

# A summary's text, or the entries that take the place of one.
Summarised = str | list[LogEntry]

# A fifth of the window, up to this, is left for the summariser's own instructions and its answer.
_MOST_RESERVED_TOKENS = 4_000


class Summarising:
    """One compaction's talk with its summariser, which the caller drives:

        while (request := summarising.build_next_request()) is not None:
            summarising.take(summariser(request))

    Args:
        history: The session's history.
        shown: That history as `prompt` would leave it.
        window: The most tokens that the summariser takes, or None if that is not known.

    Attributes:
        result: The summariser's latest result.
    """

    def __init__(self, history: History, shown: History, window: int | None, sizer: Sizer) -> None:
        self.shown = shown
        self.window = window
        self.result: Summarised = []
        self._history = history
        self._sizer = sizer
        # In this shape, a request gets none of the tool changes that `Tools` would add.
        self._shape = replace(history.shape, tools="rewrite")
        # The groups of entries that are yet to be sent. None until the first request is made.
        self._groups: list[list[LogEntry]] | None = None

    def take(self, result: object) -> None:
        """Accept what the summariser returned, or what the caller gave in place of a summariser.

        Raises:
            InvalidValue: It says nothing, is a failed response, or is a coroutine.
        """
        self.result = _parse_result(self._shape, result)

    def build_next_request(self) -> list[Item] | None:
        """Return the summariser's next request, or None once it has seen the whole conversation.

        Raises:
            InvalidValue: No request fits the window.
        """
        if self._groups == []:
            return None
        limit = 0
        if self.window is not None:
            limit = self.window - min(self.window // 5, _MOST_RESERVED_TOKENS)
        if self._groups is None:
            messages = self._read_conversation()
            request = build_request(self._shape, messages, kept="before")
            if self.window is None or self._sizer.count_items(request) <= limit:
                self._groups = []
                return request
            self._groups = self._split_into_groups(messages)
        return self._build_partial_request(self._groups, limit)

    def list_shown_entries(self) -> list[list[LogEntry]]:
        """Return the entries of the pending request, and those of the summariser's own."""
        return [self.shown.list_entries(), rebuild_entries(self._read_conversation())]

    def _read_conversation(self) -> Sequence[Message]:
        format = self._shape.format
        history = self._history
        entries = self.shown.list_entries()
        if history.ledger.calls.due:
            earlier = history.list_entries()
            due_start = find_due_start(history, read_messages(self._shape, earlier))
            later = list(takewhile(lambda entry: entry.by != "model", reversed(entries)))
            entries = [*earlier[:due_start], *reversed(later)]
        conversation = []
        for message in drop_expired(format, read_messages(self._shape, entries)):
            _, rest = format.split_tool_changes(message.raw)
            if rest is None or message.must_be_last:
                continue
            if rest is not message.raw:
                message = format.reread(message, rest)
            said = drop_tool_statements(format, message)
            if said is not None:
                conversation.append(replace(said, is_unbound=True))
        return drop_unbound_thinking(format, conversation)

    def _split_into_groups(self, messages: Sequence[Message]) -> list[list[LogEntry]]:
        """Return each reply with its results as a group, and each other message as one."""
        format = self._shape.format
        opening = messages[: count_opening_messages(self._shape, messages)]
        prompt = {id(message) for message in opening if is_system_prompt(message)}
        # A provider's compaction item stands for all that precedes it.
        start = max((at for at, message in enumerate(messages) if message.compacts), default=0)
        groups = []
        for exchange in pair_calls(format, messages[start:]).exchanges:
            groups.append([*exchange.replies, *exchange.answers])
            for message in exchange.inputs:
                if id(message) not in prompt and not is_update(format, message):
                    groups.append([message])
        entries = []
        for group in filter(None, groups):
            # The late result of an async call would be dropped from a request without that call.
            has_late_result = bool(pair_calls(format, group).strays)
            entries.append(self._flatten(group) if has_late_result else rebuild_entries(group))
        return entries

    def _build_partial_request(self, groups: list[list[LogEntry]], limit: int) -> list[Item]:
        """Return a request with the summary so far and the first of `groups`, and remove those."""
        opening = self._build_opening(limit // 2)
        room = limit - self._sizer.count(opening)
        while True:
            taken = self._take_groups(groups, room)
            entries = [*opening, *(entry for group in taken for entry in group)]
            request = build_request(self._shape, read_messages(self._shape, entries), "before")
            # A request can be larger than its entries, since mending and inlining add text.
            excess = self._sizer.count_items(request) - limit
            if excess <= 0:
                del groups[: len(taken)]
                return request
            room -= min(excess, room // 2 + 1)

    def _build_opening(self, tokens: int) -> list[LogEntry]:
        if isinstance(self.result, str):
            summary = self._sizer.shorten_summary(self.result, tokens)
            opening = None if summary is None else [summary]
        else:
            opening = self._sizer.shorten(self.result, tokens)
        if opening is None:
            raise self._build_error("the summary so far")
        return opening

    def _take_groups(self, groups: Sequence[list[LogEntry]], room: int) -> list[list[LogEntry]]:
        """Return as many of the first groups as fit in `room`. The last may be shortened."""
        taken: list[list[LogEntry]] = []
        left = room
        for group in groups:
            size = self._sizer.count(group)
            if size > left:
                needs_shortening = size > room
                if needs_shortening and left >= room // 2:
                    taken.append(self._shorten(group, left))
                break
            taken.append(group)
            left -= size
        return taken

    def _shorten(self, group: list[LogEntry], tokens: int) -> list[LogEntry]:
        shorter = self._sizer.shorten_input(group, tokens)
        if shorter is None:  # It has too many calls, attachments or small values.
            shorter = self._sizer.shorten(self._flatten(read_messages(self._shape, group)), tokens)
        if shorter is None:
            raise self._build_error("even one shortened message")
        return shorter

    def _flatten(self, group: Sequence[Message]) -> list[LogEntry]:
        """Return one user message that quotes `group` as text."""
        format = self._shape.format
        text = BETWEEN_TEXTS.join(flatten_message(format, message.raw) for message in group)
        return [build_entry("user", format.build_input([defuse(text)]))]

    def _build_error(self, what: str) -> InvalidValue:
        return InvalidValue(
            f"context_window: {self.window:,} tokens leave the summariser no room for {what}"
        )


def _parse_result(shape: Shape, result: object) -> Summarised:
    """Return a summary's text, or the entries of a list or of a provider's own compaction."""
    if isinstance(result, Coroutine):
        result.close()
        raise InvalidValue("the summariser is async, so it needs an AsyncSession")
    if not result or (isinstance(result, str) and result.isspace()):
        raise _build_empty_error(result)
    if isinstance(result, str):
        return result

    format = shape.format
    pieces = list_pieces(result)
    with refusing_malformed():
        records = [get_fields(piece) for piece in pieces if is_record(piece)]
        responses = [one for one in records if format.unpack_response(one) is not None]
        if any(map(format.has_failed, responses)):
            raise InvalidValue("the summariser's result is a response that failed or was cut off")
    entries = parse_items(shape, pieces)
    messages = read_messages(shape, entries)
    if any(message.compacts or message.speaker != "model" for message in messages):
        return entries
    shown = (item for message in messages for item in format.show(message.raw))
    text = BETWEEN_TEXTS.join(item.text for item in shown if isinstance(item, AgentMessage))
    if not text.strip():
        raise _build_empty_error(result)
    if len(responses) < len(pieces):
        return entries
    calls = (call for message in messages for call in message.calls)
    if any(call.answered == "now" for call in calls):
        raise InvalidValue("the summariser's result is a response that calls a tool")
    return text


def _build_empty_error(result: object) -> Exception:
    return invalid("the summariser's result", result, "a summary or a list of items")
