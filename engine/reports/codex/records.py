"""Decodes one line of a rollout.

`decode_record` is for every line: it builds only the few fields that a pass needs, and skips the
rest. `decode_whole` is for the few lines whose whole content matters.

People redact a rollout before they share it, which can leave any type in any field. So a field of
the wrong type counts as absent, and only a line that is not a JSON object fails to decode.
"""

import codecs
import re
from typing import Any, TypeVar

import msgspec

from turncontext.reports.codex.line_file import Line

STAMP_KEY = "internal_chat_message_metadata_passthrough"

# Why a line is damaged.
NOT_UTF8 = "it is not UTF-8, or is cut in the middle of a character"
MISSPELLED = "its type is not in snake case, as after an edit"
MISSPELLED_ITEM = "that item's type is not in snake case, as after an edit"
_CUT_SHORT = "it is cut short, as when the writer is killed or still writing"
_HOLDS_NUL = "it holds NUL bytes, as a file can after a power cut"
_NOT_JSON = "it is not valid JSON, as after an interrupted write or an edit"
_NOT_AN_OBJECT = "it is JSON, but not an object"

TURN_START_EVENTS = ("task_started", "turn_started")
TURN_END_EVENTS = ("task_complete", "turn_complete", "turn_aborted")
ROLLBACK_EVENT = "thread_rolled_back"

_UTF8_CHUNK_BYTES = 1024 * 1024
_SNAKE_CASE = re.compile("[a-z0-9_]+")

_StructT = TypeVar("_StructT", bound=msgspec.Struct)


class RecordPart(msgspec.Struct, gc=False):
    """One part of a message's content."""

    type: str | None = None
    text: str | None = None


class Stamp(msgspec.Struct, gc=False):
    """What later releases note on an item: its turn, and a label for each of its parts."""

    turn_id: str | None = None
    content_item_kinds: list[str] | None = None


class Payload(msgspec.Struct, gc=False):
    """An item, an event or a compaction. One struct for all three saves decoding a line twice."""

    type: str | None = None
    # Of an item.
    role: str | None = None
    content: list[RecordPart] | str | None = None
    call_id: str | None = None
    name: Any = None
    arguments: Any = None
    execution: str | None = None
    stamp: Stamp | None = msgspec.field(default=None, name=STAMP_KEY)
    # Of an event. A `turn_context` has a `turn_id` too.
    turn_id: str | None = None
    num_turns: int | None = None
    item: RecordPart | None = None
    # Of a compaction.
    replacement_history: "list[Payload] | None" = None


class RolloutRecord(Payload, gc=False):
    """An envelope around a payload. In the bare format of 2025, the record is itself the item."""

    payload: Payload | None = None
    ordinal: int | None = None


class DamagedLine(Exception):
    """A line is not a record. The message says why, and quotes nothing from the line."""


_decode_strictly = msgspec.json.Decoder(RolloutRecord).decode
_decode_json = msgspec.json.Decoder(float_hook=float).decode


def decode_record(line: Line) -> RolloutRecord | None:
    """Return the line's record, or None for a blank line.

    Raises:
        DamagedLine: The line is not a JSON object in UTF-8.
        RecursionError: The line is nested too deeply.
    """
    if not line.isascii():
        _check_utf8(line)  # The decoder does not check the strings that it skips.
    try:
        return _decode_strictly(line)
    except ValueError:
        if is_blank(line):
            return None
    return _convert_leniently(decode_whole(line), RolloutRecord)


def decode_whole(line: Line) -> dict[str, Any]:
    """Return all of the line's JSON object. It raises as `decode_record` does."""
    try:
        data = _decode_json(strip_bom(line))
    except ValueError:
        if not line.endswith(b"\n"):
            raise DamagedLine(_CUT_SHORT) from None
        if b"\0" in line:
            raise DamagedLine(_HOLDS_NUL) from None
        raise DamagedLine(_NOT_JSON) from None
    if not isinstance(data, dict):
        raise DamagedLine(_NOT_AN_OBJECT)
    return data


def strip_bom(line: Line) -> Line:
    """Remove a byte order mark. Any line may start with one, since people join files."""
    if line.startswith(codecs.BOM_UTF8):
        return line[len(codecs.BOM_UTF8) :]
    return line


def is_blank(line: Line) -> bool:
    rest = strip_bom(line)
    return not rest or rest.isspace()


def is_misspelled(type_name: str | None) -> bool:
    """Return whether no release can have written this type. Any other may be a later release's."""
    return type_name is not None and not _SNAKE_CASE.fullmatch(type_name)


def is_user_event(event: Payload) -> bool:
    """Return whether this is the event that Codex writes after a message that the user typed."""
    if event.type == "item_completed":
        return event.item is not None and event.item.type == "UserMessage"
    return event.type == "user_message"


def as_table(value: object) -> dict[str, Any]:
    """Return a JSON object as it is, and an empty one for anything else."""
    return value if isinstance(value, dict) else {}


def as_text(value: object) -> str | None:
    """Return a string as it is, and None for anything else."""
    return value if isinstance(value, str) else None


def as_texts(value: object) -> tuple[str, ...]:
    """Return the strings in a list, and none for anything else."""
    if not isinstance(value, list):
        return ()
    return tuple(member for member in value if isinstance(member, str))


def _convert_leniently(data: dict[str, Any], struct: type[_StructT]) -> _StructT:
    """Build a struct field by field, and leave out each field that has the wrong type."""
    fields: dict[str, Any] = {}
    for name, key in zip(struct.__struct_fields__, struct.__struct_encode_fields__, strict=True):
        value = data.get(key)
        if name == "payload" and isinstance(value, dict):
            fields[name] = _convert_leniently(value, Payload)
        elif name == "content" and isinstance(value, list):
            fields[name] = [_convert_leniently(as_table(part), RecordPart) for part in value]
        elif name == "replacement_history" and isinstance(value, list):
            fields[name] = [_convert_leniently(as_table(item), Payload) for item in value]
        elif value is not None:
            try:
                converted = msgspec.convert({key: value}, struct, strict=False)
            except msgspec.ValidationError:
                continue
            fields[name] = getattr(converted, name)
    return struct(**fields)


def _check_utf8(line: Line) -> None:
    try:
        if len(line) <= _UTF8_CHUNK_BYTES:
            line.decode()
            return
        # As one string, a long line could take four times its size in memory.
        starts = range(0, len(line), _UTF8_CHUNK_BYTES)
        chunks = (bytes(line[start : start + _UTF8_CHUNK_BYTES]) for start in starts)
        for _ in codecs.iterdecode(chunks, "utf-8"):
            pass
    except UnicodeDecodeError:
        raise DamagedLine(NOT_UTF8) from None
