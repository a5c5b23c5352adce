"""Puts updates inside the messages that are there anyway, which every chat template carries."""

from collections.abc import Sequence
from typing import Any

from turncontext.fragments.blocks import only_blocks
from turncontext.fragments.markers import defuse, needs_defusing
from turncontext.wire.delivery import Delivery, is_update
from turncontext.wire.format import BETWEEN_TEXTS, Format
from turncontext.wire.items import strings_in, with_strings
from turncontext.wire.message import Message
from turncontext.wire.placing import ahead
from turncontext.wire.repair import rewritten, without


def inlined(
    delivery: Delivery, run: Sequence[Message], *, opens_history: bool, only_the_last: bool
) -> list[Any]:
    """The messages between two replies, with no update left as a message of its own.

    Roles no longer show who speaks, so markers that are not ours are defused (P6).
    """
    format = delivery.format
    run = [_defused(delivery, message) for message in run]
    if len(run) == 1 and (run[0].speaker == "tool" or _is_only_words(run[0])):
        return [run[0].raw]
    sent, run = _split_system_prompt(format, run) if opens_history else ([], run)
    if len(run) > 1:
        run = ahead(format, run, only_the_last=only_the_last)
    words: list[Message] = []
    for message in run:
        if message.speaker == "user" or _is_instruction(format, message):
            words.append(message)
        else:
            sent = [*_joined(format, sent, words), message]
            words = []
    return [message.raw for message in _joined(format, sent, words)]


def _is_only_words(message: Message) -> bool:
    return message.speaker == "user" and not any(map(only_blocks, message.texts))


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
    is_text = bool(message.texts) and len(message.texts) == len(format.parts(message.raw))
    return message.speaker in ("developer", "system") and is_text


def _is_injected(format: Format, message: Message) -> bool:
    is_text = bool(message.texts) and len(message.texts) == len(format.parts(message.raw))
    return is_text and not message.is_typed and all(map(only_blocks, message.texts))


def _joined(format: Format, sent: list[Message], words: list[Message]) -> list[Message]:
    """`sent`, and `words` in its last tool result or else as one message of the user's."""
    if not words:
        return sent
    users = [m for m in words if m.speaker == "user" and not _is_injected(format, m)]
    if sent and sent[-1].speaker == "tool":
        last = sent[-1]
        if not users and (closed := format.closed_with(last, _text_of(words))):
            return [*sent[:-1], format.read(closed)]
        if format.results_are_parts:
            sent, words, users = sent[:-1], [last, *words], [last, *users]
    if len(words) == 1 and users:
        return [*sent, *words]
    if len(users) == 1 and users[0].results:
        return _with_mixed_message_split(format, sent, words, users[0])
    return [*sent, format.read(_merged(format, words, users))]


def _with_mixed_message_split(
    format: Format, sent: list[Message], words: list[Message], mixed: Message
) -> list[Message]:
    """Results and the user's words in one message: the updates go between the two."""
    results = [result.part for result in mixed.results]
    own = without(format, [mixed], [(mixed, part) for part in results])
    ours = [message for message in words if message is not mixed]
    words = [format.read(format.new("user", results)), *ahead(format, [*own, *ours])]
    return [*sent, format.read(_merged(format, words, [words[0], *own]))]


def _merged(format: Format, words: list[Message], users: list[Message]) -> Any:
    content: str | list[Any]
    if all(format.is_plain(message.raw) for message in users):
        content = _text_of(words)
    else:
        own = set(map(id, users))
        content = []
        for message in words:
            is_own = id(message) in own
            content += format.parts(message.raw) if is_own else format.as_parts(_text_of([message]))
    return format.with_content(users[-1].raw, content) if users else format.new("user", content)


def _text_of(messages: Sequence[Message]) -> str:
    return BETWEEN_TEXTS.join(text for message in messages for text in message.texts)


def _defused(delivery: Delivery, message: Message) -> Message:
    if message.speaker != "user" and message.speaker != "tool":
        return message
    if not _has_markers(delivery.format, message):
        return message
    ours = {text for text in message.texts if delivery.is_ours(message, text)}
    format = delivery.format

    def defused(part: Any) -> Any:
        return part if format.text_in(part) in ours else with_strings(part, defuse)

    if ours and format.is_plain(message.raw) and len(message.texts) == 1:
        return message
    if ours:
        raw = format.with_content(message.raw, list(map(defused, format.parts(message.raw))))
    else:
        raw = with_strings(message.raw, defuse)
    return message if raw is message.raw else rewritten(format, message, raw)


def _has_markers(format: Format, message: Message) -> bool:
    """It runs over the whole history, so it looks only where text can be."""
    if message.speaker == "tool" and message.results:
        values = [result.output for result in message.results]
    else:
        values = list(message.texts) if format.is_plain(message.raw) else [message.raw]
    for value in values:
        if any(map(needs_defusing, (value,) if isinstance(value, str) else strings_in(value))):
            return True
    return False
