"""Reduces an item to where it is, what part it plays and what it states.

An entry leaves the item's content in the file, which keeps a history small.
"""

from types import MappingProxyType
from typing import Literal

import msgspec

from turncontext.fragments.blocks import (
    is_contextual_developer_fragment,
    is_contextual_user_fragment,
)
from turncontext.fragments.events import TurnAborted
from turncontext.reports.codex.reading.records import Payload, RecordPart
from turncontext.reports.codex.reading.statements import CodexStatement, statements_in
from turncontext.reports.codex.reading.tool_calls import CallFlaw, flaw_of

EntryKind = Literal[
    "user",  # a rollback counts these three
    "summary",
    "agent",
    "context",  # a rollback trims these two from before a turn
    "aborted",
    "developer",
    "model",
    "reasoning",
    "call",
    "output",
    "other",
]
BOUNDARIES = frozenset({"user", "summary", "agent"})
MODEL_MADE = frozenset({"model", "reasoning", "call"})

# An item's type, then its kind and the family within which calls pair. Others are dropped.
_ITEM_TYPES: MappingProxyType[str | None, tuple[EntryKind, str | None]] = MappingProxyType(
    {
        "function_call": ("call", "function:"),
        "local_shell_call": ("call", "function:"),
        "custom_tool_call": ("call", "custom:"),
        "tool_search_call": ("call", "search:"),
        "function_call_output": ("output", "function:"),
        "custom_tool_call_output": ("output", "custom:"),
        "tool_search_output": ("output", "search:"),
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

SUMMARY_OPENING = "Another language model started to solve this problem"
BYTES_PER_TOKEN = 4  # as Codex estimates
_MESSAGE_BYTES, _IMAGE_BYTES = 80, 7_373
# Codex cuts a tool's output to about this before sending it, and an image counts for less.
_MOST_ITEM_BYTES = 48_000


class CodexEntry(msgspec.Struct, gc=False, array_like=True):
    kind: EntryKind
    position: int
    line: int
    size: int  # roughly the bytes that the model reads
    index: int | None = None  # within a replacement history
    pair: str | None = None  # the same for a call and its output
    text_bytes: int = 0
    statements: tuple[CodexStatement, ...] = ()
    turn_id: str | None = None  # as stamped on the item
    # How the history's item differs from the recorded one.
    form: Literal["recorded", "text", "no_model_switch"] = "recorded"
    tokens_kept: int | None = None
    flaw: CallFlaw | None = None

    def text_tokens(self) -> int:
        """Of a message, once it is reduced to its text."""
        return self.tokens_kept or -(-self.text_bytes // BYTES_PER_TOKEN)


class _AgentMail(msgspec.Struct):
    author: str
    recipient: str
    content: str


def entry_of(
    item: Payload, position: int, line: int, size: int, index: int | None = None
) -> CodexEntry | None:
    """None for an item that Codex does not keep."""
    if item.type == "message":
        return _message_entry(item, position, line, index)
    if item.type not in _ITEM_TYPES:
        return None
    kind, family = _ITEM_TYPES[item.type]
    pair = family + item.call_id if family and item.call_id and item.execution != "server" else None
    size = size if size < _MOST_ITEM_BYTES else _MOST_ITEM_BYTES
    entry = CodexEntry(kind, position, line, size, index, pair)
    if kind == "call":
        entry.flaw = flaw_of(item.name, item.arguments)
    return entry


def _message_entry(item: Payload, position: int, line: int, index: int | None) -> CodexEntry | None:
    role, parts = item.role, item.content or []
    if role == "system":
        return None
    if isinstance(parts, str):
        parts = [RecordPart("input_text", parts)]
    size, text_bytes, may_be_marked = _MESSAGE_BYTES, 0, False
    for part in parts:
        if (text := part.text) is None:
            size += _IMAGE_BYTES
        else:
            text_bytes += len(text) if text.isascii() else len(text.encode())
            may_be_marked = may_be_marked or text.lstrip()[:1] in "<#WA{"
    size += text_bytes
    if role == "assistant":
        is_mail = may_be_marked and _is_agent_mail(parts)
        return CodexEntry("agent" if is_mail else "model", position, line, size, index)
    kind: EntryKind = "user" if role == "user" else "developer"
    entry = CodexEntry(kind, position, line, size, index, None, text_bytes)
    if item.stamp:
        entry.turn_id = item.stamp.turn_id
    if role == "developer" or (role == "user" and may_be_marked):
        entry.kind = _user_kind(parts) if role == "user" else _developer_kind(parts)
        entry.statements = tuple(statements_in(item, parts, position, line))
    return entry


def _user_kind(parts: list[RecordPart]) -> EntryKind:
    if any(map(is_contextual_user_fragment, parts)):
        return "aborted" if TurnAborted.matches(parts[0].text or "") else "context"
    return "summary" if (parts[0].text or "").startswith(SUMMARY_OPENING) else "user"


def _developer_kind(parts: list[RecordPart]) -> EntryKind:
    if parts and TurnAborted.matches(parts[0].text or ""):
        return "aborted"
    return "context" if any(map(is_contextual_developer_fragment, parts)) else "developer"


def _is_agent_mail(parts: list[RecordPart]) -> bool:
    if len(parts) != 1 or not (parts[0].text or "").startswith("{"):
        return False
    try:
        msgspec.json.decode(parts[0].text or "", type=_AgentMail)
    except (ValueError, RecursionError):
        return False
    return True
