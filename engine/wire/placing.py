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
from turncontext.templates.mends import NO_INPUT
from turncontext.wire.format import Format, log_mend
from turncontext.wire.message import Message
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Shape, is_update


def convert_updates(shape: Shape, items: Sequence[Item], *, has_input: bool) -> list[Item]:
    """Return new updates as a caller's list keeps them.

    Args:
        items: The updates, as Responses items.
        has_input: Whether anything in the list follows the model's last reply.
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
    return updates


def append_updates(format: Format, history: list[Any], updates: Sequence[Item]) -> list[Any]:
    """Return a caller's list with new updates at its end, which is where a list keeps them."""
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
    """Put the run's system turns after its user turns, as Anthropic demands.

    When updates travel in the system role, the system turns that hold only text become one. Where
    the run has no user turn, that text goes as the user's. Any other system turn gets a short user
    turn to follow.

    A history may keep updates from before a change to the user's role. If user text has corrected
    one, moving it would give it the last word. So it stays where it is, as user text.
    """
    format = shape.format
    if not any(map(_is_system_turn, run)):
        return run
    if opens_history and format.system_prompt_is_a_message and _is_system_prompt(run[0]):
        return [run[0], *move_system_turn_last(shape, run[1:], opens_history=True)]
    joinable = [message for message in run if _can_join_system_turn(format, message)]
    if shape.role != "system":
        joinable = [message for message in joinable if is_update(format, message)]
    is_joinable = set(map(id, joinable))
    if shape.role != "system" and _is_corrected_later(run, joinable):
        run = [_join(format, "user", [one]) if id(one) in is_joinable else one for one in run]
        joinable = []

    user_turns = [message for message in run if not _is_system_turn(message)]
    system_turns = [one for one in run if _is_system_turn(one) and id(one) not in is_joinable]
    if joinable and not user_turns:
        user_turns = [_join(format, "user", joinable)]
    elif len(joinable) == 1:
        system_turns = [*joinable, *system_turns]
    elif joinable:
        role = "system" if "system" in format.roles else "user"
        system_turns = [_join(format, role, joinable), *system_turns]
    if not user_turns:
        log_mend("put a user turn before a system turn")
        user_turns = [format.read(format.build_input([NO_INPUT]))]
    return [*user_turns, *system_turns]


def join_user_turns(format: Format, run: list[Message]) -> list[Message]:
    """Make one user turn of a run, for a provider whose turns alternate. System turns follow it."""
    if len(run) == 1 and run[0].speaker != "developer":
        return run
    system_turns = [message for message in run if message.speaker == "system"]
    others = [message for message in run if message.speaker != "system"]
    if not others:
        return run
    return [_join(format, "user", others), *system_turns]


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


def _is_system_turn(message: Message) -> bool:
    return message.speaker == "system" or message.speaker == "developer"


def _can_join_system_turn(format: Format, message: Message) -> bool:
    if not _is_system_turn(message) or format.has_options(message.raw):
        return False
    return format.is_only_text(message)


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


def _join(format: Format, role: str, messages: Sequence[Message]) -> Message:
    parts = [part for message in messages for part in format.get_parts(message.raw)]
    return format.read(format.build_message(role, parts))


def _is_system_prompt(first: Message) -> bool:
    return first.speaker == "system" and first.side is None
