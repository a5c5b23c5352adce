"""What foreign compactors and stores do to a history, for `Scenario.rewrite`.

Each takes the history's `dialect`, which a scenario passes by itself.
"""

from itertools import groupby

from turncontext.dialects import Dialect
from turncontext.fragments.base import Item
from turncontext.fragments.blocks import split_into_blocks
from turncontext.testing.errors import Unsupported
from turncontext.testing.readers import MarkerReader
from turncontext.testing.sent import SentRequest, dialect_of, read_request, reply_texts
from turncontext.wire.format import BETWEEN_TEXTS, Format
from turncontext.wire.mending import drop_parts
from turncontext.wire.message import Message
from turncontext.wire.replies import compaction_item

__all__ = [
    "add_compaction_item",
    "change_roles",
    "drop_first_statement",
    "drop_last_statement",
    "drop_statements",
    "drop_tool_calls",
    "join_parts",
    "keep_tail",
    "merge_messages",
]

_INSTRUCTIONS = ("system", "developer")


def drop_statements(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Remove every instruction and every message that carries one of our markers."""
    marked, (messages, _) = _stating(_read(history, dialect)), _messages(history, dialect)
    return [
        message.raw
        for at, message in enumerate(messages)
        if at not in marked and not (message.speaker in _INSTRUCTIONS and message.texts)
    ]


def drop_first_statement(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Lose the first message that speaks of a section, and with it the base of any amendment."""
    first = min(_stating(_read(history, dialect)), default=None)
    return [item for at, item in enumerate(history) if at != first]


def drop_last_statement(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Lose the last message that speaks of a section, so that what it changed stands again."""
    last = max(_stating(_read(history, dialect)), default=None)
    return [item for at, item in enumerate(history) if at != last]


def keep_tail(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """A summary, then all that came after the model's last message but one."""
    messages, format = _messages(history, dialect)
    replies = [i for i, m in enumerate(messages) if m.speaker == "model" and reply_texts(format, m)]
    start = replies[-2] + 1 if len(replies) > 1 else 0
    return [
        format.build_text_message("user", ["What came before is summarised here."]),
        *history[start:],
    ]


def add_compaction_item(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """The provider compacted, and the client still holds the items that the model cannot see."""
    _, format = _messages(history, dialect)
    if (item := compaction_item(format)) is None:
        raise Unsupported(f"the provider of {format.dialect} has no compaction of its own")
    return [*history, item]


def drop_tool_calls(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Lose the calls and keep their outputs."""
    messages, format = _messages(history, dialect)
    kept = drop_parts(format, messages, [(m, call.part) for m in messages for call in m.calls])
    return [message.raw for message in kept if message.raw not in message.unfinished]


def join_parts(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """A store that keeps one text a message."""
    messages, format = _messages(history, dialect)
    return [
        format.replace_content(m.raw, format.to_parts(BETWEEN_TEXTS.join(m.texts)))
        if _is_text(format, m) and len(m.texts) > 1
        else m.raw
        for m in messages
    ]


def merge_messages(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """A store that makes one message of neighbouring texts in one role."""
    messages, format = _messages(history, dialect)
    merged = []
    for speaker, group in groupby(messages, lambda m: _is_text(format, m) and m.speaker):
        run = [message.raw for message in group]
        if speaker and len(run) > 1:
            run = [
                format.replace_content(
                    run[0], [part for raw in run for part in format.get_parts(raw)]
                )
            ]
        merged += run
    return merged


def change_roles(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """A store with no developer or system role, which keeps our messages as the user's."""
    messages, format = _messages(history, dialect)
    return [
        format.build_message("user", format.get_parts(m.raw))
        if m.speaker in _INSTRUCTIONS and any(map(split_into_blocks, m.texts))
        else m.raw
        for m in messages
    ]


def _read(history: list[Item], dialect: Dialect | None) -> SentRequest:
    return read_request(history, dialect_of(history, dialect))


def _messages(history: list[Item], dialect: Dialect | None) -> tuple[list[Message], Format]:
    """The caller's own objects, so that a harness can find those that were left alone."""
    format = _read(history, dialect).shape.format
    return list(map(format.read, history)), format


def _stating(kept: SentRequest) -> set[int]:
    mentions = MarkerReader().read(kept).mentions
    return {m.at for m in mentions if m.text and not kept.messages[m.at].results}


def _is_text(format: Format, message: Message) -> bool:
    return bool(message.texts) and len(message.texts) == len(format.get_parts(message.raw))
