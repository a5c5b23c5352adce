"""Keeps updates in their places in a history that the Agents SDK handles without them.

The rules:

- An update is stored as it was sent: in the same role, with the same content, at the same place.
  The SDK compacts only stored items that it finds in the last request, unchanged and in order.
  An inline update is stored as a message of its own, in its section's role.
- The SDK reads a session without the updates, so its guardrails, limits, handoffs and recovery of
  writes all work on the items that they would have under `Runner`.
- `carry_updates` puts the updates back, next to the messages that they were sent with.

    stored      update, "Hi.", "Hello!"
    the SDK has         "Hi.", "Hello!",             "Fix it."
    sent        update, "Hi.", "Hello!", new update, "Fix it."

Here a `Message` is an update if its `side` is set. That side is "after", which means that the
update stays where it is in the list.
"""

import asyncio
import functools
import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from turncontext.integrations.history import LabelledUpdate
from turncontext.wire.items import as_dict
from turncontext.wire.message import Message
from turncontext.wire.placing import move_to_labelled_sides
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape, is_update, mark_typed_blocks

# Release 0.1 stored each update after its input, as a developer message that opens with a label.
_LABEL = re.compile(r'<context_section role="(developer|user)" placement="(before|after)"/>')
_NO_LIMIT = 2**31 - 1  # `limit=None` would mean the session's own default


def read_stored(items: Sequence[Any]) -> list[Message]:
    """Read stored items in the order in which they were sent, and mark the updates."""
    messages = mark_typed_blocks([RESPONSES.read(item) for item in items])
    labelled = {index for index, message in enumerate(messages) if _has_label(message)}
    # Between two labelled updates, a message that has no label is no update.
    labelled_span = range(min(labelled, default=0), max(labelled, default=0))

    read: list[Message] = []
    for index, message in enumerate(messages):
        is_user = message.speaker == "user"
        if not message.texts:
            read.append(message)
        elif index in labelled:
            read += _split_at_labels(message)
        elif is_update(RESPONSES, message) and not (is_user and index in labelled_span):
            read.append(replace(message, side="after"))
        else:
            read.append(replace(message, by_user=is_user))
    return _place_updates(read)


def read_input(items: Sequence[Any]) -> list[Message]:
    """Like `read_stored`, but a user message that no reply follows is the user's own."""
    messages = read_stored(items)
    for index in reversed(range(len(messages))):
        message = messages[index]
        if message.speaker == "model":
            break
        if message.speaker == "user":
            messages[index] = replace(message, side=None, by_user=True)
    return messages


def without_updates(messages: Sequence[Message]) -> list[Any]:
    """Return the items of the messages that are no updates."""
    return [message.raw for message in messages if not message.side]


def count_updates(messages: Sequence[Message]) -> int:
    return len(messages) - len(without_updates(messages))


def insert_updates(
    messages: list[Message], updates: list[Message], movable: int
) -> tuple[list[Message], int]:
    """Add new updates, which may go ahead of the last `movable` messages only.

    Returns:
        All the messages, and how many of them follow the updates.
    """
    if not updates:
        return messages, 0
    start = max(len(messages) - movable, 0)
    tail = _place_updates(messages[start:] + updates)
    last = next(index for index, message in enumerate(tail) if message.raw is updates[-1].raw)
    return messages[:start] + tail, len(tail) - last - 1


def convert_roles(messages: Sequence[Message], shape: Shape) -> list[Message]:
    """Give the developer's updates the role of `shape`, whichever role they were stored in."""
    converted = []
    for message in messages:
        if message.side and message.speaker not in ("user", shape.role):
            message = LabelledUpdate("developer", message.texts, "after").to_message(shape)
        converted.append(message)
    return converted


def _place_updates(messages: list[Message]) -> list[Message]:
    """Move each update to its side of the user's message, and mark it to stay there."""
    if not any(message.side == "before" for message in messages):
        return messages
    return [
        replace(message, side="after") if message.side == "before" else message
        for message in move_to_labelled_sides(messages)
    ]


def _has_label(message: Message) -> bool:
    return message.speaker != "user" and any(map(_LABEL.search, message.texts))


def _split_at_labels(message: Message) -> Iterator[Message]:
    """Yield the updates in a message. A store may have joined its parts, or merged neighbours."""
    groups: list[tuple[Any, Any, list[str]]] = [(None, None, [])]  # role, side and texts
    for text in message.texts:
        before_label, *rest = _LABEL.split(text)
        groups[-1][2].append(before_label)
        for role, side, after_label in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            groups.append((role, side, [after_label]))

    for role, side, pieces in groups:
        texts = [piece.strip() for piece in pieces if piece.strip()]
        if texts and role is None:
            yield RESPONSES.read(RESPONSES.build_text_message(message.speaker, texts))
        elif texts:
            yield LabelledUpdate(role, texts, side).to_message(Shape())


def carry_updates(source: Sequence[Message], target: Sequence[Message]) -> list[Message]:
    """Return `target` with the updates of `source` that it lacks.

    `target` is the same conversation, which may have been continued, trimmed or edited. An update
    goes before the message that followed it, or else after the one that preceded it. If `target`
    has neither, the update is left out.
    """
    positions = _match(source, target)
    carried = list(target)
    inserted: dict[int, list[Message]] = {}
    for index, position in positions.items():
        known = source[index]
        found = target[position]
        if found.side != known.side or found.by_user != known.by_user:
            carried[position] = replace(found, side=known.side, by_user=known.by_user)

    def is_lacking(index: int) -> bool:
        return bool(source[index].side) and index not in positions

    lacking = [list(run) for lacks, run in groupby(range(len(source)), is_lacking) if lacks]
    for run in lacking:
        if run[-1] + 1 in positions:
            position = positions[run[-1] + 1]
        elif run[0] - 1 in positions:
            position = positions[run[0] - 1] + 1
        else:
            continue
        inserted.setdefault(position, []).extend(source[index] for index in run)

    merged: list[Message] = []
    for position, message in enumerate(carried):
        merged += inserted.get(position, ())
        merged.append(message)
    return merged + inserted.get(len(carried), [])


def extends(source: Sequence[Message], target: Sequence[Message]) -> bool:
    """Whether `target` has all the messages of `source`, updates aside, and then more."""
    positions = _match_prefix(source, target)
    return positions is not None and len(positions) < len(target)


def overlaps(source: Sequence[Message], target: Sequence[Message]) -> bool:
    """Whether `target` has the last message of `source`, or any of its replies."""
    own = [message for message in source if not message.side]
    if own and _match_prefix(source, target) is not None:
        return True
    telling = own[-1:] + [message for message in own if message.speaker == "model"]
    return not set(map(identify, target)).isdisjoint(map(identify, telling))


def identify(message: Message) -> Hashable:
    """Return what tells a message from others, even if a store has added or dropped fields."""
    if message.calls:
        return "call", tuple(call.id for call in message.calls)
    if message.results:
        return "result", tuple(result.id for result in message.results)
    if message.speaker == "model":
        return message.speaker, tuple(item.text for item in RESPONSES.show(as_dict(message.raw)))
    return message.speaker, tuple(message.texts)


def _match(source: Sequence[Message], target: Sequence[Message]) -> dict[int, int]:
    """Map the index of each message of `source` that `target` has to its index there."""
    positions = _match_prefix(source, target)
    if positions is not None:
        return positions

    own = [index for index, message in enumerate(source) if not message.side]
    if [source[index].speaker for index in own] == [message.speaker for message in target]:
        # Messages were edited in place, as by a filter that redacts text.
        return {index: position for position, index in enumerate(own)}

    # Trimming takes the oldest messages, so equal ones are paired from the end.
    candidates: dict[Hashable, list[int]] = {}
    for position, message in enumerate(target):
        candidates.setdefault(identify(message), []).append(position)
    positions = {}
    end = len(target)
    for index in reversed(range(len(source))):
        equal = candidates.get(identify(source[index]), [])
        while equal and equal[-1] >= end:
            equal.pop()
        if equal:
            end = equal.pop()
            positions[index] = end
    return positions


def _match_prefix(source: Sequence[Message], target: Sequence[Message]) -> dict[int, int] | None:
    """Like `_match`, but None unless `target` starts with `source`, updates aside."""
    positions: dict[int, int] = {}
    for index, message in enumerate(source):
        position = len(positions)
        if position < len(target) and _is_same(message, target[position]):
            positions[index] = position
        elif not message.side:
            return None
    return positions


def _is_same(one: Message, other: Message) -> bool:
    return bool(one.raw == other.raw) or identify(one) == identify(other)


class SessionView:
    """One run's view of a session. It stores the updates, and hides them from the SDK.

    Updates may have to be stored ahead of the run's input. `Runner.run_streamed` writes that input
    after it has prepared the first request, so the updates join that write. `Runner.run` writes it
    earlier, so the view holds it back until the request is ready.

    A session that compacts gives up if it counts more or fewer writes than the SDK made. There,
    held input and updates wait for the SDK's next write, or for `flush` if the run fails first.

    Args:
        session: The user's session.
        has_input: Whether the SDK's first write is the run's input.
        holds_input: Whether to hold that write back. The caller must then call `flush`.
    """

    def __init__(self, session: Any, *, has_input: bool, holds_input: bool) -> None:
        self._session = session
        self._compacts = callable(getattr(session, "run_compaction", None))
        self._expects_input = has_input
        self._holds_input = holds_input
        self._options: dict[str, Any] | None = None  # the keywords that the SDK last passed
        self.last_read: list[Message] = []  # what the SDK last read, with the updates
        self._has_read_labels = False
        self._unmatchable: list[Any] | None = None  # see `note_request`
        self._held_input: list[Any] = []
        self._updates: list[Any] = []  # not yet written
        self._ahead_of = 0  # how many items of the input follow those updates
        self._failed_write: list[Any] = []  # it had the held input, and may have been stored
        self._own_write: asyncio.Future[None] | None = None

        # The SDK reads the signatures, to see whether the session takes the run's context.
        self.get_items = functools.wraps(session.get_items)(functools.partial(self._get_items))
        self.add_items = functools.wraps(session.add_items)(functools.partial(self._add_items))
        if self._compacts:
            compact = functools.partial(self._run_compaction)
            self.run_compaction = functools.wraps(session.run_compaction)(compact)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The SDK treats some classes of session differently."""
        return type(self._session)

    @property
    def session_settings(self) -> Any:
        """The session's settings, or its store's, so that the SDK names any limit that applies."""
        store = getattr(self._session, "underlying_session", None)
        own = getattr(self._session, "session_settings", None)
        return own or getattr(store, "session_settings", None)

    @property
    def is_input_unwritten(self) -> bool:
        """Whether updates can still be stored ahead of the run's input."""
        return self._expects_input or bool(self._held_input)

    @property
    def needs_flush(self) -> bool:
        """Whether anything is still to be written."""
        is_writing = self._own_write is not None and not self._own_write.done()
        return bool(self._held_input or self._updates) or is_writing

    def stop_expecting_input(self) -> None:
        """Note that the model has replied, so that no later write is taken for the input."""
        self._expects_input = False

    async def read_again(self, length: int) -> list[Message]:
        """Read the session with its updates, far enough back for a request of `length` items."""
        limit = getattr(self.session_settings, "limit", None)
        if limit is not None:
            limit += length
        await self._get_items(limit, **(self._options or {}))
        return self.last_read

    def note_request(self, plain: list[Any], *, is_inline: bool) -> None:
        """Note the items of a request, updates aside, if the SDK cannot match it to the store."""
        is_as_stored = not is_inline and not self._has_read_labels
        self._unmatchable = None if is_as_stored else plain

    async def add_updates(self, updates: list[Any], ahead_of: int) -> None:
        """Store a request's new updates, ahead of that many items at the end of the run's input."""
        if not self._updates:
            self._ahead_of = ahead_of
        self._updates += updates
        must_wait = self._compacts or self._expects_input or self._options is None
        if must_wait or not (self._held_input or self._updates):
            return
        items = self._join_updates(self._held_input)
        self._held_input = []
        # A guardrail that trips cancels the request, and must not cancel the write of the input.
        self._own_write = asyncio.ensure_future(self._write(items))
        await asyncio.shield(self._own_write)

    async def flush(self) -> None:
        """Store what is still unwritten when the run has ended."""
        if self._own_write is not None and not self._own_write.done():
            await self._own_write
        if self._held_input and await self._ends_with(self._failed_write):
            return
        if self._held_input or self._updates:
            await self._write(self._join_updates(self._held_input))

    async def _get_items(self, limit: int | None = None, **options: Any) -> list[Any]:
        self._options = options
        if limit is None:
            stored = await self._session.get_items(**options)
            messages = read_stored(stored)
            if self._compacts:
                self._has_read_labels = any(_has_label(RESPONSES.read(item)) for item in stored)
        else:
            messages = await self._read_last(limit, options)
        if not self._held_input:
            self.last_read = messages
        items = without_updates(messages) + self._held_input
        return items[-limit:] if limit and limit > 0 else items

    async def _read_last(self, count: int, options: dict[str, Any]) -> list[Message]:
        """Read the last `count` items that are no updates, and the updates sent with them."""
        if count <= 0:
            return read_stored(await self._session.get_items(limit=count, **options))
        limit = count
        while True:
            limit *= 2
            items = await self._session.get_items(limit=limit, **options)
            messages = read_stored(items)
            own = [index for index, message in enumerate(messages) if not message.side]
            if len(own) > count:
                return messages[own[-count - 1] + 1 :]
            if len(items) < limit:
                return messages

    async def _add_items(self, items: list[Any], **options: Any) -> None:
        self._options = options
        is_input = self._expects_input
        self._expects_input = False
        if is_input and self._holds_input and not self._updates:
            self._held_input = list(items)
            if self._compacts:
                await self._write([])
        elif is_input:
            await self._write(self._join_updates(items))
        else:
            batch = self._join_updates(self._held_input) + items
            self._failed_write = batch
            await self._write(batch)
            self._held_input = []

    async def _run_compaction(self, args: Any = None, **options: Any) -> None:
        """Let the session compact, even if inline or labelled updates were not sent as stored.

        The SDK would skip that, so as to compact nothing that the model was not shown. If the
        request had all that is stored, a manual compaction is as safe, and has the same trigger.
        """
        if self._unmatchable is not None and await self._has_only(self._unmatchable):
            await self._session.run_compaction({**(args or {}), "compaction_mode": "input"})
        else:
            await self._session.run_compaction(args, **options)

    async def _has_only(self, plain: list[Any]) -> bool:
        """Whether the session holds these items, updates, the model's reply and nothing else."""
        stored = await self._session.get_items(limit=_NO_LIMIT, **(self._options or {}))
        own = [message for message in read_stored(stored) if not message.side]
        # A compaction refuses some items that are no messages, such as a change of configuration.
        if any(message.speaker == "developer" and not message.texts for message in own):
            return False
        is_reply = all(message.speaker == "model" for message in own[len(plain) :])
        return is_reply and without_updates(own[: len(plain)]) == plain

    def _join_updates(self, input: list[Any]) -> list[Any]:
        """Return `input` with the unwritten updates in their place, and forget those."""
        position = max(len(input) - self._ahead_of, 0)
        joined = [*input[:position], *self._updates, *input[position:]]
        self._updates = []
        return joined

    async def _write(self, items: list[Any]) -> None:
        await self._session.add_items(items, **(self._options or {}))

    async def _ends_with(self, items: list[Any]) -> bool:
        if not items:
            return False
        tail = await self._session.get_items(limit=len(items), **(self._options or {}))
        stored = [identify(RESPONSES.read(item)) for item in tail]
        return stored == [identify(RESPONSES.read(item)) for item in items]
