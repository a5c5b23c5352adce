"""What foreign compactors and stores do to a history, for `Scenario.rewrite`.

Each edit takes a history and its `dialect`, which a scenario passes by itself, and returns a new
list. A message that the edit leaves alone is the caller's own object, so a harness can find it.
"""

from itertools import groupby

from turncontext.dialects import Dialect
from turncontext.fragments.base import Item
from turncontext.fragments.blocks import split_into_blocks
from turncontext.testing.errors import Unsupported
from turncontext.testing.mentions import MarkerReader
from turncontext.testing.requests import list_reply_texts, read_request
from turncontext.wire.format import BETWEEN_TEXTS, Format
from turncontext.wire.mending import drop_parts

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

_INSTRUCTION_ROLES = ("system", "developer")


def drop_statements(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Remove every system or developer message, and every message that speaks of a section."""
    format = _find_format(history, dialect)
    updates = _find_updates(history, dialect)
    kept = []
    for index, message in enumerate(map(format.read, history)):
        is_instruction = message.speaker in _INSTRUCTION_ROLES and message.texts
        if index not in updates and not is_instruction:
            kept.append(message.raw)
    return kept


def drop_first_statement(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Remove the first message that speaks of a section, and so the base of any amendment."""
    first = min(_find_updates(history, dialect), default=None)
    return [item for index, item in enumerate(history) if index != first]


def drop_last_statement(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Remove the last message that speaks of a section, so that the older value stands again."""
    last = max(_find_updates(history, dialect), default=None)
    return [item for index, item in enumerate(history) if index != last]


def keep_tail(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Replace the model's last answer but one, and all that came before it, with a summary."""
    format = _find_format(history, dialect)
    answers = []
    for index, message in enumerate(map(format.read, history)):
        if message.speaker == "model" and list_reply_texts(format, message):
            answers.append(index)
    start = answers[-2] + 1 if len(answers) > 1 else 0
    summary = format.build_text_message("user", ["What came before is summarised here."])
    return [summary, *history[start:]]


def add_compaction_item(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Append the provider's own compaction, and keep the items that it hides from the model.

    Raises:
        Unsupported: This provider never compacts.
    """
    format = _find_format(history, dialect)
    item = format.build_compaction()
    if item is None:
        raise Unsupported(f"the provider of {format.dialect} has no compaction of its own")
    return [*history, item]


def drop_tool_calls(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Remove the tool calls, and keep their outputs."""
    format = _find_format(history, dialect)
    messages = [format.read(item) for item in history]
    calls = [(message, call.part) for message in messages for call in message.calls]
    kept = drop_parts(format, messages, calls)
    return [message.raw for message in kept if message.raw not in message.unfinished]


def join_parts(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Join the text parts of each message, as a store does that keeps one text a message."""
    format = _find_format(history, dialect)
    edited = []
    for message in map(format.read, history):
        if len(message.texts) > 1 and format.is_only_text(message):
            joined = BETWEEN_TEXTS.join(message.texts)
            edited.append(format.replace_content(message.raw, format.to_parts(joined)))
        else:
            edited.append(message.raw)
    return edited


def merge_messages(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Make one message of neighbouring messages that have the same role and hold only text."""
    format = _find_format(history, dialect)

    def find_text_role(item: Item) -> str | None:
        message = format.read(item)
        return message.speaker if format.is_only_text(message) else None

    edited = []
    for role, group in groupby(history, find_text_role):
        neighbours = list(group)
        if role is not None and len(neighbours) > 1:
            parts = [part for item in neighbours for part in format.get_parts(item)]
            edited.append(format.replace_content(neighbours[0], parts))
        else:
            edited += neighbours
    return edited


def change_roles(history: list[Item], dialect: Dialect | None = None) -> list[Item]:
    """Give updates the user's role, as a store does that has no developer or system role."""
    format = _find_format(history, dialect)
    edited = []
    for message in map(format.read, history):
        if message.speaker in _INSTRUCTION_ROLES and any(map(split_into_blocks, message.texts)):
            edited.append(format.build_message("user", format.get_parts(message.raw)))
        else:
            edited.append(message.raw)
    return edited


def _find_format(history: list[Item], dialect: Dialect | None) -> Format:
    return read_request(history, dialect).shape.format


def _find_updates(history: list[Item], dialect: Dialect | None) -> set[int]:
    """Return the index of each message that speaks of a section and holds no tool result."""
    request = read_request(history, dialect)
    indexes = set()
    for mention in MarkerReader().read(request).mentions:
        if not mention.is_compaction and not request.messages[mention.index].results:
            indexes.add(mention.index)
    return indexes
