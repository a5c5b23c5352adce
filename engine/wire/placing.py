"""Moves updates among the messages between two replies. Their own order never changes."""

from collections.abc import Sequence
from typing import Any

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import find_section_blocks, split_into_blocks
from turncontext.wire.format import Format
from turncontext.wire.items import get_fields
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape, is_update


def move_before_input(
    format: Format, run: Sequence[Message], *, only_the_last: bool = False
) -> list[Message]:
    """Each group of updates goes before the user's message that it follows.

    It passes one message only, so that it stays after a summary and after what an earlier request
    had. It never passes a look-alike or a known summary, which would then have the last word (P1).
    """
    updates = [is_update(format, message) for message in run]
    if only_the_last:
        last_other = max((at for at, found in enumerate(updates) if not found), default=0)
        updates[:last_other] = [False] * last_other
    return move_marked_before_input(run, updates) if any(updates) else list(run)


def move_marked_before_input(run: Sequence[Message], updates: Sequence[bool]) -> list[Message]:
    """`move_before_input`, for a caller who knows which messages are updates."""
    placed: list[Message] = []
    spot = None
    for at, message in enumerate(run):
        if updates[at]:
            placed.insert(len(placed) if spot is None else spot, message)
            spot = None if spot is None else spot + 1
            continue
        if (
            (at and updates[at - 1])
            or message.speaker == "tool"
            or _may_speak_of_a_section(message)
        ):
            spot = None
        if _can_be_passed(message) and (spot is None or not _is_event(message)):
            spot = len(placed)
        placed.append(message)
    return placed


def move_after_input(format: Format, run: Sequence[Message]) -> list[Message]:
    """Each group of updates goes after the user's message that it precedes."""
    return move_before_input(format, run[::-1])[::-1]


def move_system_turn_last(format: Format, run: Sequence[Message]) -> list[Message]:
    """One system turn, after a user turn. Where that cannot be, its text goes as the user's."""
    ours = [m for m in run if m.speaker in ("system", "developer") and _is_plain_text(format, m)]
    if not ours:
        return list(run)
    moved = set(map(id, ours))
    others = [message for message in run if id(message) not in moved]
    system = [message for message in others if message.speaker == "system"]
    rest = [message for message in others if message.speaker != "system"]
    if rest and not system and len(ours) == 1:
        return [*rest, *ours]
    parts = [part for message in ours for part in format.get_parts(message.raw)]
    role = "system" if rest and not system else "user"
    return [*rest, format.read(format.build_message(role, parts)), *system]


def _is_plain_text(format: Format, message: Message) -> bool:
    is_bare = get_fields(message.raw).keys() == {"role", "content"}
    return is_bare and format.is_only_text(message)


def _can_be_passed(message: Message) -> bool:
    return (
        message.speaker == "user" and not message.results and not _may_speak_of_a_section(message)
    )


def _may_speak_of_a_section(message: Message) -> bool:
    return message.compacts or any(map(find_section_blocks, message.texts))


def _is_event(message: Message) -> bool:
    return (
        not message.by_user and bool(message.texts) and all(map(split_into_blocks, message.texts))
    )


def append_updates(
    shape: Shape, history: list[Any], items: list[Item], *, has_input: bool
) -> list[Any]:
    format = shape.format
    added = list(map(shape.convert, items))
    if shape.placement == "inline" and not has_input:
        role = next((role for role in format.roles if role != "user"), "developer")
        added = [format.build_text_message(role, RESPONSES.read(new).texts) for new in items]
    end = len(history)
    while end and format.read(history[end - 1]).must_be_last:
        end -= 1
    return [*history[:end], *added, *history[end:]]
