"""Keeps updates in their places in a history that the Agents SDK handles without them.

The rules:

- An update is stored as it was sent: in the same role, with the same content, at the same place.
  The SDK compacts only stored items that it finds in the last request, unchanged and in order.
  An inline update is stored as a message of its own, in its section's role.
- The SDK reads a session without the updates, so its guardrails, limits, handoffs and recovery of
  writes all work on the items that they would have under `Runner`.
- A message of the user's that looks like an update is stored with a label after it.
- `carry_updates` puts the updates back, next to the messages that they were sent with.

    stored      update, "Hi.", "Hello!"
    the SDK has         "Hi.", "Hello!",             "Fix it."
    sent        update, "Hi.", "Hello!", new update, "Fix it."

Here a `Message` is an update if its `side` is set. That side is "after", which means that the
update stays where it is in the list.
"""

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
# This label opens no update. It says that the message before it is the user's own.
_INPUT_LABEL = '<context_section follows="input"/>'


def read_stored(items: Sequence[Any]) -> list[Message]:
    """Read stored items in the order in which they were sent, and mark the updates."""
    messages = [RESPONSES.read(item) for item in items]
    labelled = {index for index, message in enumerate(messages) if has_label(message)}
    for index in labelled:
        if index > 0 and messages[index - 1].speaker == "user":
            messages[index - 1] = replace(messages[index - 1], by_user=True)
    mark_typed_blocks(messages)
    # Between two labelled updates, a message that has no label is no update.
    updates = [index for index in labelled if _INPUT_LABEL not in messages[index].texts[0]]
    labelled_span = range(min(updates, default=0), max(updates, default=0))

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


def write_items(messages: Sequence[Message]) -> list[Any]:
    """Return the items to store, from which `read_stored` can tell who wrote each message."""
    items = []
    for message in messages:
        items.append(message.raw)
        if is_look_alike(message):
            items.append(RESPONSES.build_message("developer", _INPUT_LABEL))
    return items


def is_look_alike(message: Message) -> bool:
    """Return whether the user wrote a message that could be taken for an update."""
    return message.by_user and is_update(RESPONSES, replace(message, by_user=False))


def has_label(message: Message) -> bool:
    """Return whether a stored message has a label, which no request has."""
    if message.speaker == "user":
        return False
    return any(_INPUT_LABEL in text or _LABEL.search(text) for text in message.texts)


def without_updates(messages: Sequence[Message]) -> list[Any]:
    """Return the items of the messages that are no updates."""
    return [message.raw for message in messages if not message.side]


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


def _split_at_labels(message: Message) -> Iterator[Message]:
    """Yield the updates in a message. A store may have joined its parts, or merged neighbours."""
    groups: list[tuple[Any, Any, list[str]]] = [(None, None, [])]  # role, side and texts
    for text in message.texts:
        before_label, *rest = _LABEL.split(text.replace(_INPUT_LABEL, ""))
        groups[-1][2].append(before_label)
        for role, side, after_label in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            groups.append((role, side, [after_label]))

    for role, side, pieces in groups:
        texts = [piece.strip() for piece in pieces if piece.strip()]
        if texts and role is None:
            unlabelled = RESPONSES.read(RESPONSES.build_text_message(message.speaker, texts))
            yield replace(unlabelled, side="after" if is_update(RESPONSES, unlabelled) else None)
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
