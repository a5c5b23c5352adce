"""Puts updates inside the messages that are there anyway, which every chat template carries.

It works on one run, which is all that stands between two replies. The rules:

1. A system prompt that opens the history stays a message of its own.
2. Other instructions, updates, events and the user's words become one user message, with the
   updates before the words. Messages by different named users stay apart.
3. If only tool results came, the text goes at the end of the last result. Many templates treat a
   user message as the end of the tool loop.
4. Roles no longer show who speaks. So markers are defused in all text that is not ours (P6).

For example:

    kept:  [tool result "ok", update]      [user "Hi", update]
    sent:  [tool result "ok\\n\\nUPDATE"]    [user "UPDATE\\n\\nHi"]
"""

from collections.abc import Sequence
from typing import Any

from turncontext.fragments.blocks import split_into_blocks
from turncontext.fragments.markers import defuse, needs_defusing
from turncontext.wire.format import BETWEEN_TEXTS, Format
from turncontext.wire.items import has_string, map_strings
from turncontext.wire.mending import split_results
from turncontext.wire.message import Message
from turncontext.wire.placing import move_before_input, move_last_before_input
from turncontext.wire.shape import Shape, is_update


def inline_updates(
    shape: Shape, run: list[Message], *, opens_history: bool, is_placed: bool
) -> list[Message]:
    """Return the messages to send for a run, with no update left as a message of its own.

    Args:
        opens_history: Whether no reply precedes the run.
        is_placed: Whether each turn's updates already stand before the user's message.
    """
    format = shape.format
    if len(run) != 1 or _has_markers(run[0]):
        run = [_defuse_message(shape, one) if _has_markers(one) else one for one in run]
    if len(run) == 1 and _needs_no_inlining(run[0]):
        return run
    sent: list[Message] = []
    if opens_history:
        sent, run = _split_system_prompt(format, run)
    if len(run) > 1:
        run = move_last_before_input(format, run) if is_placed else move_before_input(format, run)

    # The identities of the user's own messages. Telling one takes a search for blocks.
    own_ids = {id(message) for message in run if _is_users_own(format, message)}
    to_merge: list[Message] = []
    for message in run:
        if _can_be_merged(format, message):
            count = _count_up_to_another_author(format, to_merge, message, own_ids)
            if count:
                _send_merged(format, sent, to_merge[:count], own_ids)
                del to_merge[:count]
            to_merge.append(message)
        else:
            _send_merged(format, sent, to_merge, own_ids)
            to_merge = []
            sent.append(message)
    _send_merged(format, sent, to_merge, own_ids)
    return sent


def _needs_no_inlining(only: Message) -> bool:
    """The quick path for most runs: one tool result, or one ordinary message of the user's."""
    if only.speaker == "tool" or only.by_user:
        return True
    return only.speaker == "user" and not any(map(split_into_blocks, only.texts))


def _split_system_prompt(
    format: Format, run: Sequence[Message]
) -> tuple[list[Message], list[Message]]:
    """Return the caller's system prompt, and the rest of the first run.

    In a stored log, the system prompt may follow the first updates. A developer message that
    follows an update is an event, and no system prompt.
    """
    prompt: list[Message] = []
    updates: list[Message] = []
    for at, message in enumerate(run):
        if is_update(format, message):
            updates.append(message)
        elif message.speaker == "system" or (message.speaker == "developer" and not updates):
            prompt.append(message)
        else:
            return prompt, [*updates, *run[at:]]
    return prompt, updates


def _can_be_merged(format: Format, message: Message) -> bool:
    if message.speaker == "user":
        return True
    return message.speaker in ("developer", "system") and format.is_only_text(message)


def _is_users_own(format: Format, message: Message) -> bool:
    """Whether the user wrote it, and it is no update or event in the user's role."""
    if message.speaker != "user":
        return False
    if message.by_user:
        return True
    is_injected = all(map(split_into_blocks, message.texts)) and format.is_only_text(message)
    return not is_injected


def _count_up_to_another_author(
    format: Format, earlier: list[Message], message: Message, own_ids: set[int]
) -> int:
    """Return how many of `earlier` must not be merged with `message`. It is usually 0.

    Merging two users' messages would put one user's words in the other's mouth.
    """
    if id(message) not in own_ids:
        return 0
    for count in range(len(earlier), 0, -1):
        last = earlier[count - 1]
        if id(last) in own_ids:
            is_same_author = format.get_author(last.raw) == format.get_author(message.raw)
            return 0 if is_same_author else count
    return 0


def _send_merged(
    format: Format, sent: list[Message], messages: list[Message], own_ids: set[int]
) -> None:
    """Add `messages` to `sent`: inside its last tool result, or else as one user message."""
    if not messages:
        return
    users_own = [message for message in messages if id(message) in own_ids]
    if sent and sent[-1].speaker == "tool":
        if not users_own:
            extended = format.append_to_result(sent[-1], _join_texts(messages))
            if extended is not None:
                sent[-1] = format.read(extended)
                return
        if format.results_are_parts and not format.results_stand_alone:
            # Results are a user turn too, and two of those in a row would not alternate.
            results = sent.pop()
            messages = [results, *messages]
            users_own = [results, *users_own]
    if len(messages) == 1 and users_own:
        sent.append(messages[0])
        return
    if len(users_own) == 1 and users_own[0].results:
        # One message holds results and words. The updates go between the two.
        injected = [message for message in messages if message is not users_own[0]]
        users_own = split_results(format, users_own[0])
        results, *words = users_own
        messages = [results, *move_before_input(format, [*words, *injected])]
    sent.append(format.read(_merge(format, messages, users_own)))


def _merge(format: Format, messages: list[Message], users_own: list[Message]) -> Any:
    """Return one user message for `messages`. It has the other fields of the user's last one."""
    content: str | list[Any]
    if all(format.is_plain(message.raw) for message in users_own):
        content = _join_texts(messages)
    else:
        keeps_its_parts = set(map(id, users_own))
        content = []
        for message in messages:
            if id(message) in keeps_its_parts:
                content += format.get_parts(message.raw)
            else:
                content += format.to_parts(_join_texts([message]))
    if users_own:
        return format.replace_content(users_own[-1].raw, content)
    return format.build_message("user", content)


def _join_texts(messages: Sequence[Message]) -> str:
    return BETWEEN_TEXTS.join(text for message in messages for text in message.texts)


def _defuse_message(shape: Shape, message: Message) -> Message:
    """Return `message` with the markers escaped in what a user or a tool wrote."""
    format = shape.format
    our_texts = {text for text in message.texts if shape.is_ours(message, text)}
    if not our_texts:
        raw = map_strings(message.raw, defuse)
    elif format.is_plain(message.raw) and len(message.texts) == 1:
        return message
    else:
        parts = [
            part if format.get_text(part) in our_texts else map_strings(part, defuse)
            for part in format.get_parts(message.raw)
        ]
        raw = format.replace_content(message.raw, parts)
    if raw is message.raw:
        return message
    return format.reread(message, raw)


def _has_markers(message: Message) -> bool:
    """Whether what a user or a tool wrote needs defusing. It runs over the whole history."""
    if message.speaker == "tool" and message.results:
        for result in message.results:  # noqa: SIM110 (a loop is quicker)
            if has_string(result.output, needs_defusing):
                return True
        return False
    return message.speaker in ("user", "tool") and has_string(message.raw, needs_defusing)
