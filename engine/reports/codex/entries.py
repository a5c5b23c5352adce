"""Reduces an item to an *entry*: where the item is, what kind it is, and what it states.

The item's content stays in the file, which keeps a history small. `request` reads it back.
"""

import re
from types import MappingProxyType
from typing import Literal

import msgspec

from turncontext.fragments.blocks import (
    is_contextual_developer_fragment,
    is_contextual_user_fragment,
)
from turncontext.fragments.events import TurnAborted
from turncontext.reports.codex.records import Payload, RecordPart
from turncontext.reports.codex.statements import CodexStatement, find_statements

EntryKind = Literal[
    "user",  # a message that the user typed
    "summary",  # what a compaction wrote in place of the history
    "agent",  # a message from another agent
    "context",  # a message that Codex added, such as a statement of the settings
    "aborted",  # Codex's note that the user interrupted a turn
    "developer",  # any other message that is neither the user's nor the model's
    "model",  # a reply, or the call of a tool that the provider runs
    "reasoning",
    "call",
    "output",
    "other",
]
# Input is what the model is asked to answer. A rollback counts these entries as turns.
INPUT_KINDS = frozenset({"user", "summary", "agent"})
MODEL_KINDS = frozenset({"model", "reasoning", "call"})

# What in a tool call is reported to make providers refuse the whole request.
CallFlaw = Literal["name", "arguments"]

SUMMARY_OPENING = "Another language model started to solve this problem"
BYTES_PER_TOKEN = 4  # as Codex estimates

# The kind of each type of item but a message, and the family within which a call and its output
# share an id. Codex drops an item of any other type.
_ITEM_TYPES: MappingProxyType[str | None, tuple[EntryKind, str | None]] = MappingProxyType(
    {
        "function_call": ("call", "function"),
        "local_shell_call": ("call", "function"),
        "custom_tool_call": ("call", "custom"),
        "tool_search_call": ("call", "search"),
        "function_call_output": ("output", "function"),
        "custom_tool_call_output": ("output", "custom"),
        "tool_search_output": ("output", "search"),
        "reasoning": ("reasoning", None),
        "web_search_call": ("model", None),
        "image_generation_call": ("model", None),
        "agent_message": ("agent", None),
        "compaction": ("other", None),
        "compaction_summary": ("other", None),
        "context_compaction": ("other", None),
        "additional_tools": ("other", None),
        "configuration_update": ("other", None),
    }
)

# For estimates of an entry's size.
_MESSAGE_OVERHEAD_BYTES = 80
_IMAGE_BYTES = 7_373
# Codex cuts a tool's output to about this before sending it, and an image counts for less.
_MOST_ITEM_BYTES = 48_000

# Every marker starts with one of these, as do a summary and another agent's message. Most text
# does not, and so needs no closer look.
_MARKER_INITIALS = "<#WA{"

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f]")
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


class CodexEntry(msgspec.Struct, gc=False, array_like=True):
    """One item of a history."""

    kind: EntryKind
    position: int
    line: int
    size: int  # roughly the bytes that the model reads
    index: int | None = None  # its place in a compaction's replacement history, if it is in one
    pair_id: str | None = None  # "family:call id", the same for a call and its output
    text_bytes: int = 0
    statements: tuple[CodexStatement, ...] = ()
    turn_id: str | None = None  # as stamped on the item
    # How the history holds the item: as recorded, as its text alone, or without its model switch.
    form: Literal["recorded", "text", "no_model_switch"] = "recorded"
    tokens_kept: int | None = None  # if a compaction has shortened its text
    flaw: CallFlaw | None = None

    @property
    def text_tokens(self) -> int:
        """The tokens of a message once it is reduced to its text."""
        return self.tokens_kept or estimate_tokens(self.text_bytes)


class _AgentMessage(msgspec.Struct):
    """The JSON in an assistant message that came from another agent."""

    author: str
    recipient: str
    content: str


def estimate_tokens(byte_count: int) -> int:
    """Return the tokens that Codex counts for so many bytes. It rounds up."""
    return (byte_count + BYTES_PER_TOKEN - 1) // BYTES_PER_TOKEN


def make_entry(
    item: Payload, position: int, line: int, size: int, index: int | None = None
) -> CodexEntry | None:
    """Return an item's entry, or None for an item that Codex does not keep.

    Args:
        size: The bytes of the item's record. A message is measured by its parts instead.
        index: The item's place in a replacement history, if it is in one.
    """
    if item.type == "message":
        return _make_message_entry(item, position, line, index)
    if item.type not in _ITEM_TYPES:
        return None
    kind, family = _ITEM_TYPES[item.type]
    entry = CodexEntry(kind, position, line, size, index)
    if size > _MOST_ITEM_BYTES:
        entry.size = _MOST_ITEM_BYTES
    if family and item.call_id and item.execution != "server":
        entry.pair_id = f"{family}:{item.call_id}"
    if kind == "call":
        entry.flaw = _find_flaw(item.name, item.arguments)
    return entry


def _make_message_entry(
    item: Payload, position: int, line: int, index: int | None
) -> CodexEntry | None:
    role = item.role
    if role == "system":
        return None
    parts = item.content or []
    if isinstance(parts, str):
        parts = [RecordPart("input_text", parts)]

    size = _MESSAGE_OVERHEAD_BYTES
    text_bytes = 0
    may_be_marked = False
    for part in parts:
        text = part.text
        if text is None:
            size += _IMAGE_BYTES
            continue
        text_bytes += len(text) if text.isascii() else len(text.encode())
        if text.lstrip()[:1] in _MARKER_INITIALS:
            may_be_marked = True
    size += text_bytes

    if role == "assistant":
        if may_be_marked and _is_from_another_agent(parts):
            return CodexEntry("agent", position, line, size, index)
        return CodexEntry("model", position, line, size, index)

    entry = CodexEntry("developer", position, line, size, index, text_bytes=text_bytes)
    if item.stamp:
        entry.turn_id = item.stamp.turn_id
    if role == "developer":
        entry.kind = _classify_developer_message(parts)
        entry.statements = tuple(find_statements(item, parts, position, line))
    elif role == "user" and may_be_marked:
        entry.kind = _classify_user_message(parts)
        entry.statements = tuple(find_statements(item, parts, position, line))
    elif role == "user":
        entry.kind = "user"
    return entry


def _classify_user_message(parts: list[RecordPart]) -> EntryKind:
    opening = parts[0].text or ""
    if any(map(is_contextual_user_fragment, parts)):
        if TurnAborted.matches(opening):
            return "aborted"
        return "context"
    if opening.startswith(SUMMARY_OPENING):
        return "summary"
    return "user"


def _classify_developer_message(parts: list[RecordPart]) -> EntryKind:
    if parts and TurnAborted.matches(parts[0].text or ""):
        return "aborted"
    if any(map(is_contextual_developer_fragment, parts)):
        return "context"
    return "developer"


def _is_from_another_agent(parts: list[RecordPart]) -> bool:
    if len(parts) != 1:
        return False
    text = parts[0].text or ""
    if not text.startswith("{"):
        return False
    try:
        msgspec.json.decode(text, type=_AgentMessage)
    except (ValueError, RecursionError):
        return False
    return True


def _find_flaw(name: object, arguments: object) -> CallFlaw | None:
    # `isprintable` is much quicker than the search, and clears nearly every name.
    if isinstance(name, str) and not name.isprintable() and _CONTROL_CHARACTER.search(name):
        return "name"
    # Arguments that do not even open as an object were redacted, or are a tool's free-form input.
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        try:
            _check_json(arguments)
        except ValueError:
            return "arguments"
        except RecursionError:
            return None
    return None
