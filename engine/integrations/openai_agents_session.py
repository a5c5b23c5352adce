"""One run's view of an Agents SDK session. It stores the updates, and hides them from the SDK.

The first request's updates may have to be stored ahead of the run's input. There are three cases:

- `Runner.run_streamed` writes the input after it has prepared that request. The updates join it.
- `Runner.run` writes the input earlier. The view holds it back until the request is ready.
- A session that compacts gives up if it counts more or fewer writes than the SDK made. There the
  view holds nothing back: it asks for the updates early, when the SDK writes the input. Later
  updates wait for the SDK's next write.
"""

import asyncio
import base64
import functools
import json
import re
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from agents import RunContextWrapper

from turncontext.integrations.openai_agents_history import (
    has_label,
    insert_updates,
    read_input,
    read_stored,
    without_updates,
    write_items,
)
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES

# Given a conversation, it returns the updates that the conversation lacks.
FindUpdates = Callable[[list[Message]], Awaitable[list[Message]]]

_NO_LIMIT = 2**31 - 1  # `limit=None` would mean the session's own default
_PACKED = re.compile(r'<context_section packed="([A-Za-z0-9+/=]+)"/>')


class SessionView:
    """Stands in for the user's session in one run.

    Args:
        has_input: Whether the SDK's first write is the run's input.
        find_updates: Given if the SDK writes that input before it prepares the first request. The
            caller must then call `flush` when the run has ended.
    """

    def __init__(self, session: Any, *, has_input: bool, find_updates: FindUpdates | None) -> None:
        self._session = session
        self._store = getattr(session, "underlying_session", session)
        self._compacts = callable(getattr(session, "run_compaction", None))
        self._counts_turns = hasattr(self._store, "create_branch_from_turn")
        self._find_updates = find_updates
        self._options: dict[str, Any] | None = None  # the keywords that the SDK last passed
        self.last_read: list[Message] = []  # what the SDK last read, with the updates

        self._expects_input = has_input
        self._held_input: list[Message] = []
        self._updates: list[Message] = []  # not yet written
        self._ahead_of = 0  # how many messages of the input follow those updates
        self._own_write: asyncio.Future[None] | None = None

        self._last_request: list[Any] = []  # without its updates
        self._is_stored_as_sent = True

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
        own = getattr(self._session, "session_settings", None)
        return own or getattr(self._store, "session_settings", None)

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
        return await self._read_last(None if limit is None else limit + length)

    def note_request(self, plain: list[Any], *, is_inline: bool) -> None:
        """Note the items of a request, updates aside, for a compaction that may follow."""
        self._last_request = plain
        if is_inline:
            self._is_stored_as_sent = False

    async def add_updates(self, updates: list[Message], ahead_of: int) -> None:
        """Store a request's new updates, ahead of that many items at the end of the run's input."""
        if not self._updates:
            self._ahead_of = ahead_of
        self._updates += updates
        must_wait = self._compacts or self._expects_input or self._options is None
        if must_wait or not (self._held_input or self._updates):
            return
        # A guardrail that trips cancels the request, and must not cancel the write of the input.
        self._own_write = asyncio.ensure_future(self._write(self._take_unwritten()))
        await asyncio.shield(self._own_write)

    async def flush(self) -> None:
        """Store what is still unwritten when the run has ended."""
        if self._own_write is not None and not self._own_write.done():
            await self._own_write
        if self._held_input or self._updates:
            await self._write(self._take_unwritten())

    async def _get_items(self, limit: int | None = None, **options: Any) -> list[Any]:
        self._options = options
        messages = await self._read_last(limit)
        if not self._held_input:
            self.last_read = messages
        items = without_updates(messages + self._held_input)
        return items[-limit:] if limit and limit > 0 else items

    async def _read_last(self, count: int | None) -> list[Message]:
        """Read the last `count` items that are no updates, and the updates sent with them."""
        if count is None or count <= 0:
            return read_stored(await self._read(count))
        limit = count
        while True:
            limit *= 2
            items = await self._read(limit)
            messages = read_stored(items)
            own = [index for index, message in enumerate(messages) if not message.side]
            if len(own) > count:
                return messages[own[-count - 1] + 1 :]
            if len(items) < limit:
                return messages

    async def _add_items(self, items: list[Any], **options: Any) -> None:
        self._options = options
        messages = read_input(items)
        if not self._expects_input:
            await self._write(self._take_unwritten() + messages)
            return
        self._expects_input = False
        if self._find_updates is None or self._updates:
            self._held_input = messages
            await self._write(self._take_unwritten())
        elif self._compacts:
            # If this fails, the request asks again, and raises the error after the input is safe.
            with suppress(Exception):
                updates = await self._find_updates(self.last_read + messages)
                messages, _ = insert_updates(messages, updates, len(messages))
            await self._write(messages)
            self.last_read = self.last_read + messages
        else:
            self._held_input = messages

    def _take_unwritten(self) -> list[Message]:
        """Return the held input with the unwritten updates in their place, and forget both."""
        position = max(len(self._held_input) - self._ahead_of, 0)
        messages = [*self._held_input[:position], *self._updates, *self._held_input[position:]]
        self._held_input = []
        self._updates = []
        return messages

    async def _run_compaction(self, args: Any = None, **options: Any) -> None:
        """Let the session compact, even if its items were not sent as they are stored.

        The SDK would skip that, so as to compact nothing that the model was not shown. If the
        request had all that is stored, a manual compaction is as safe, and has the same trigger.
        """
        if not self._is_stored_as_sent and await self._has_only(self._last_request):
            args = {**(args or {}), "compaction_mode": "input"}
            if wrapper := options.get("wrapper"):
                # The run's own wrapper would make it automatic. This one only counts the usage.
                options["wrapper"] = RunContextWrapper(wrapper.context, wrapper.usage)
        await self._session.run_compaction(args, **options)

    async def _has_only(self, plain: list[Any]) -> bool:
        """Whether the session holds these items, updates, the model's reply and nothing else."""
        own = [message for message in read_stored(await self._read(_NO_LIMIT)) if not message.side]
        # A compaction refuses some items that are no messages, such as a change of configuration.
        if any(message.speaker == "developer" and not message.texts for message in own):
            return False
        is_reply = all(message.speaker == "model" for message in own[len(plain) :])
        return is_reply and without_updates(own[: len(plain)]) == plain

    async def _read(self, limit: int | None) -> list[Any]:
        options = self._options or {}
        if limit is not None:
            options = options | {"limit": limit}
        stored: list[Any] = await self._session.get_items(**options)
        items = unpack_updates(stored) if self._counts_turns else stored
        self._note_changes(items, stored)
        return items

    async def _write(self, messages: list[Message]) -> None:
        items = write_items(messages)
        stored = items
        if self._counts_turns:
            stored = write_items([_pack(message) for message in messages])
        self._note_changes(items, stored)
        await self._session.add_items(stored, **(self._options or {}))

    def _note_changes(self, items: list[Any], stored: list[Any]) -> None:
        """Note any packed update or label, since the SDK cannot match those to a request."""
        if not self._compacts or not self._is_stored_as_sent:
            return
        if items != stored or any(has_label(RESPONSES.read(item)) for item in items):
            self._is_stored_as_sent = False


def unpack_updates(stored: list[Any]) -> list[Any]:
    """Return a session's items, with each packed update as it was sent."""
    items = []
    for item in stored:
        message = RESPONSES.read(item)
        is_developer_text = message.speaker == "developer" and message.texts
        if is_developer_text and (packed := _PACKED.fullmatch(message.texts[0])):
            item = json.loads(zlib.decompress(base64.b64decode(packed[1])))
        items.append(item)
    return items


def _pack(message: Message) -> Message:
    """Return a message as `AdvancedSQLiteSession` has to store it.

    That session counts each user message as a turn, so an update in the user's role is stored in a
    developer message. It is compressed, so that it has no authority if plain `Runner` sends it.
    """
    if not message.side or message.speaker != "user":
        return message
    packed = base64.b64encode(zlib.compress(json.dumps(message.raw).encode())).decode()
    text = f'<context_section packed="{packed}"/>'
    return RESPONSES.read(RESPONSES.build_message("developer", text))
