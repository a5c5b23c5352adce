"""Moves updates among the messages of a run, which is all that stands between two replies.

The rules:

1. Updates keep their order among themselves, and so do all other messages.
2. A group of updates passes one message of the user's, with the events that follow that message.
   So it stays behind a summary, and behind the input of a request that failed (P3).
3. It never passes a tool result, since results must come right after their calls (P4).
4. It never passes a look-alike or a known summary. That would give them the last word on a
   section (P1).

For example, with the placement "before":

    kept:  [user "Hi", update 1, user "Hello?", event, update 2]
    sent:  [update 1, user "Hi", update 2, user "Hello?", event]
"""

from collections.abc import Iterable, Sequence
from typing import Any

from turncontext.fragments.base import Item
from turncontext.fragments.blocks import find_section_blocks, split_into_blocks
from turncontext.wire.format import Format
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape, is_update


def append_updates(
    shape: Shape, history: list[Any], items: Sequence[Item], *, has_input: bool
) -> list[Any]:
    """Return a caller's list with new updates at its end, which is where a list keeps them.

    Args:
        items: The updates, as Responses items.
        has_input: Whether anything in `history` follows the model's last reply.
    """
    format = shape.format
    messages = [RESPONSES.read(item) for item in items]
    has_user_turn = has_input or any(new.speaker == "user" for new in messages)
    if shape.placement == "inline" and not has_input:
        # Alone between two replies, user text would be taken for the user's own and be defused.
        # The role is only kept: the request has the text inline.
        role = next((role for role in format.roles if role != "user"), "developer")
        updates = [format.build_text_message(role, new.texts) for new in messages]
    elif format.system_turn_is_last and shape.role == "system" and not has_user_turn:
        # A system turn has no place here. User text is true for this request, and keeping it as
        # such makes the next request restate it in the system role.
        texts = [text for new in messages for text in new.texts]
        updates = [format.build_text_message("user", texts)]
    else:
        updates = [shape.convert(item) for item in items]
    end = len(history)
    while end > 0 and format.read(history[end - 1]).must_be_last:
        end -= 1
    return [*history[:end], *updates, *history[end:]]


def move_before_input(format: Format, run: Sequence[Message]) -> list[Message]:
    """Move each group of updates before the user's message that it follows."""
    return _move_earlier(run, [is_update(format, message) for message in run])


def move_after_input(format: Format, run: Sequence[Message]) -> list[Message]:
    """Move each group of updates after the user's message that it precedes."""
    return move_before_input(format, run[::-1])[::-1]


def move_last_before_input(format: Format, run: Sequence[Message]) -> list[Message]:
    """Move only the updates that end the run. The earlier ones are in their places already."""
    start = len(run)
    while start > 0 and is_update(format, run[start - 1]):
        start -= 1
    return _move_earlier(run, [at >= start for at in range(len(run))])


def move_to_labelled_sides(history: Iterable[Message]) -> list[Message]:
    """Move each update of a whole history that is labelled "before". All others stay."""
    placed: list[Message] = []
    run: list[Message] = []
    for message in history:
        if message.speaker == "model" or message.side == "after":
            placed += _move_labelled(run)
            placed.append(message)
            run = []
        else:
            run.append(message)
    return placed + _move_labelled(run)


def move_system_turn_last(
    shape: Shape, run: list[Message], *, opens_history: bool
) -> list[Message]:
    """Join the run's system messages into one turn that follows the user's, as Anthropic demands.

    Their text goes as the user's where such a turn has no place: when the run has no user turn, or
    has a system turn that cannot be joined.

    It applies when updates travel in the system role, and to runs that were kept while they did.
    In such a run, user text may since have corrected a system message. Moving that message would
    give it the last word, so it stays where it is, as user text.
    """
    format = shape.format
    instructions = [message for message in run if _can_join_system_turn(format, message)]
    if not instructions:
        return run
    if shape.role != "system" and not any(is_update(format, one) for one in instructions):
        return run
    if opens_history and format.system_prompt_is_a_message and _is_system_prompt(run[0]):
        return [run[0], *move_system_turn_last(shape, run[1:], opens_history=True)]

    moved = set(map(id, instructions))
    if shape.role != "system" and _is_corrected_later(run, instructions):
        return [_to_user_text(format, one) if id(one) in moved else one for one in run]
    others = [message for message in run if id(message) not in moved]
    fixed_turns = [message for message in others if message.speaker == "system"]
    user_turns = [message for message in others if message.speaker != "system"]
    has_a_place = bool(user_turns) and not fixed_turns
    if has_a_place and len(instructions) == 1:
        return [*user_turns, *instructions]
    parts = [part for message in instructions for part in format.get_parts(message.raw)]
    joined = format.build_message("system" if has_a_place else "user", parts)
    return [*user_turns, format.read(joined), *fixed_turns]


def _move_labelled(run: list[Message]) -> list[Message]:
    if len(run) < 2:
        return run
    return _move_earlier(run, [message.side == "before" for message in run])


def _move_earlier(run: Sequence[Message], moves: Sequence[bool]) -> list[Message]:
    """Apply the module's rules to the messages for which `moves` is true."""
    if not any(moves):
        return list(run)
    placed: list[Message] = []
    # Where in `placed` the next update goes. None if there is no message that it may pass.
    spot: int | None = None
    for at, message in enumerate(run):
        if moves[at]:
            if spot is None:
                placed.append(message)
            else:
                placed.insert(spot, message)
                spot += 1
            continue
        follows_updates = at > 0 and moves[at - 1]
        may_name_a_section = message.compacts or any(map(find_section_blocks, message.texts))
        if follows_updates or may_name_a_section or message.speaker == "tool":
            spot = None
        can_be_passed = message.speaker == "user" and not message.results and not may_name_a_section
        if can_be_passed and (spot is None or not _is_event(message)):
            spot = len(placed)
        placed.append(message)
    return placed


def _is_event(message: Message) -> bool:
    if message.by_user or not message.texts:
        return False
    return all(map(split_into_blocks, message.texts))


def _can_join_system_turn(format: Format, message: Message) -> bool:
    if message.speaker != "system" and message.speaker != "developer":
        return False
    return not format.has_options(message.raw) and format.is_only_text(message)


def _is_corrected_later(run: Sequence[Message], instructions: Sequence[Message]) -> bool:
    """Whether user text names a section again that one of `instructions` named before it."""
    is_instruction = set(map(id, instructions))
    named: set[str | None] = set()
    for message in run:
        sections = {block.section for text in message.texts for block in find_section_blocks(text)}
        if id(message) in is_instruction:
            named |= sections
        elif named & sections:
            return True
    return False


def _to_user_text(format: Format, message: Message) -> Message:
    return format.read(format.build_message("user", format.get_parts(message.raw)))


def _is_system_prompt(first: Message) -> bool:
    return first.speaker == "system" and first.side is None
