"""Puts updates inside the messages that are there anyway, which every chat template carries."""

from collections.abc import Sequence
from typing import Any

from turncontext.fragments.blocks import split_into_blocks
from turncontext.fragments.markers import defuse, needs_defusing
from turncontext.wire.format import BETWEEN_TEXTS, Format
from turncontext.wire.items import iter_strings, map_strings
from turncontext.wire.mending import reread, split_results
from turncontext.wire.message import Message
from turncontext.wire.placing import move_before_input
from turncontext.wire.shape import Shape, is_update


def inline_updates(
    shape: Shape, run: Sequence[Message], *, opens_history: bool, only_the_last: bool
) -> list[Any]:
    """The messages between two replies, with no update left as a message of its own.

    Roles no longer show who speaks, so markers that are not ours are defused (P6).
    """
    format = shape.format
    run = [_defused(shape, message) for message in run]
    if len(run) == 1 and (run[0].speaker == "tool" or _is_only_words(run[0])):
        return [run[0].raw]
    sent, run = _split_system_prompt(format, run) if opens_history else ([], run)
    if len(run) > 1:
        run = move_before_input(format, run, only_the_last=only_the_last)
    words: list[Message] = []
    for message in run:
        is_words = message.speaker == "user" or _is_instruction(format, message)
        if end := _end_of_another_author(format, words, message) if is_words else len(words):
            sent[-1:], words = _joined(format, sent[-1:], words[:end]), words[end:]
        (words if is_words else sent).append(message)
    return [message.raw for message in _joined(format, sent, words)]


def _end_of_another_author(format: Format, words: list[Message], message: Message) -> int:
    """Merging two users' messages would put one's words in the other's mouth. 0 if there is one."""
    for end in range(len(words), 0, -1) if _is_own(format, message) else ():
        if _is_own(format, last := words[end - 1]):
            return end if format.get_author(last.raw) != format.get_author(message.raw) else 0
    return 0


def _is_only_words(message: Message) -> bool:
    return message.speaker == "user" and not any(map(split_into_blocks, message.texts))


def _split_system_prompt(
    format: Format, run: Sequence[Message]
) -> tuple[list[Message], list[Message]]:
    """A session puts its updates first, so a system prompt in the input may follow them."""
    prompt: list[Message] = []
    rest: list[Message] = []
    for at, message in enumerate(run):
        if is_update(format, message):
            rest.append(message)
        elif message.speaker == "system" or (message.speaker == "developer" and not rest):
            prompt.append(message)
        else:
            return prompt, [*rest, *run[at:]]
    return prompt, rest


def _is_instruction(format: Format, message: Message) -> bool:
    return message.speaker in ("developer", "system") and format.is_only_text(message)


def _is_own(format: Format, message: Message) -> bool:
    """Whether it is the user's, and not an update or an event in the user's role."""
    is_injected = not message.by_user and all(map(split_into_blocks, message.texts))
    return message.speaker == "user" and not (is_injected and format.is_only_text(message))


def _joined(format: Format, sent: list[Message], words: list[Message]) -> list[Message]:
    """`sent`, and `words` in its last tool result or else as one message of the user's."""
    if not words:
        return sent
    users = [message for message in words if _is_own(format, message)]
    if sent and sent[-1].speaker == "tool":
        last = sent[-1]
        if not users and (closed := format.append_to_result(last, _text_of(words))):
            return [*sent[:-1], format.read(closed)]
        if format.results_are_parts:
            sent, words, users = sent[:-1], [last, *words], [last, *users]
    if len(words) == 1 and users:
        return [*sent, *words]
    if len(users) == 1 and users[0].results:  # the updates go between those and the words
        users = split_results(format, mixed := users[0])
        words = [
            users[0],
            *move_before_input(format, [*users[1:], *(m for m in words if m is not mixed)]),
        ]
    return [*sent, format.read(_merged(format, words, users))]


def _merged(format: Format, words: list[Message], users: list[Message]) -> Any:
    content: str | list[Any]
    if all(format.is_plain(message.raw) for message in users):
        content = _text_of(words)
    else:
        own = set(map(id, users))
        content = []
        for message in words:
            is_own = id(message) in own
            content += (
                format.get_parts(message.raw) if is_own else format.to_parts(_text_of([message]))
            )
    return (
        format.replace_content(users[-1].raw, content)
        if users
        else format.build_message("user", content)
    )


def _text_of(messages: Sequence[Message]) -> str:
    return BETWEEN_TEXTS.join(text for message in messages for text in message.texts)


def _defused(shape: Shape, message: Message) -> Message:
    if message.speaker != "user" and message.speaker != "tool":
        return message
    if not _has_markers(shape.format, message):
        return message
    ours = {text for text in message.texts if shape.is_ours(message, text)}
    format = shape.format

    def defused(part: Any) -> Any:
        return part if format.get_text(part) in ours else map_strings(part, defuse)

    if ours and format.is_plain(message.raw) and len(message.texts) == 1:
        return message
    if ours:
        raw = format.replace_content(message.raw, list(map(defused, format.get_parts(message.raw))))
    else:
        raw = map_strings(message.raw, defuse)
    return message if raw is message.raw else reread(format, message, raw)


def _has_markers(format: Format, message: Message) -> bool:
    """It runs over the whole history, so it looks only where text can be."""
    if message.speaker == "tool" and message.results:
        values = [result.output for result in message.results]
    else:
        values = list(message.texts) if format.is_plain(message.raw) else [message.raw]
    for value in values:
        if any(map(needs_defusing, (value,) if isinstance(value, str) else iter_strings(value))):
            return True
    return False
