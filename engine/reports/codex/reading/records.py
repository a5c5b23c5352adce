"""Decodes a line into the few fields that replay needs, in one pass that skips the rest."""

import codecs
from typing import Any, TypeVar

import msgspec

from turncontext.reports.codex.reading.line_file import Line

T = TypeVar("T", bound=msgspec.Struct)

STAMP_KEY = "internal_chat_message_metadata_passthrough"
NOT_UTF8 = "it is not UTF-8, or is cut in the middle of a character"
_UTF8_STEP = 1 << 20


class RecordPart(msgspec.Struct, gc=False):
    type: str | None = None
    text: str | None = None


class Stamp(msgspec.Struct, gc=False):
    """What later releases note on an item: its turn, and what each of its parts is."""

    turn_id: str | None = None
    content_item_kinds: list[str] | None = None


class Payload(msgspec.Struct, gc=False):
    """An item, an event or a compaction. One shape for all saves decoding a line twice."""

    type: str | None = None
    role: str | None = None
    content: list[RecordPart] | str | None = None
    call_id: str | None = None
    name: Any = None
    arguments: Any = None
    execution: str | None = None
    stamp: Stamp | None = msgspec.field(default=None, name=STAMP_KEY)
    turn_id: str | None = None
    num_turns: int | None = None
    item: RecordPart | None = None
    replacement_history: "list[Payload] | None" = None


class RolloutRecord(Payload, gc=False):
    """An envelope. In the 2025 format there is none, and the record is itself the item."""

    payload: Payload | None = None
    ordinal: int | None = None


class DamagedLine(Exception):
    """A line that is no record. The text says why, and quotes nothing from it."""


_decode = msgspec.json.Decoder(RolloutRecord).decode
_decode_any = msgspec.json.Decoder(float_hook=float).decode


def decode(line: Line) -> RolloutRecord | None:
    """The record, or None for a blank line. Raises `DamagedLine`, or `RecursionError`."""
    if not line.isascii():
        _check_utf8(line)  # the decoder does not check the strings that it skips
    try:
        return _decode(line)
    except ValueError:
        if is_blank(line):
            return None
    return _keeping_what_fits(decode_whole(line), RolloutRecord)


def decode_whole(line: Line) -> dict[str, Any]:
    try:
        data = _decode_any(without_bom(line))
    except ValueError:
        if not line.endswith(b"\n"):
            raise DamagedLine(
                "it is cut short, as when the writer is killed or still writing"
            ) from None
        if b"\0" in line:
            raise DamagedLine("it holds NUL bytes, as a file can after a power cut") from None
        raise DamagedLine(
            "it is not valid JSON, as after an interrupted write or an edit"
        ) from None
    if not isinstance(data, dict):
        raise DamagedLine("it is JSON, but not an object")
    return data


def without_bom(line: Line) -> Line:
    """Any line may have one, since people join files."""
    return line[len(codecs.BOM_UTF8) :] if line.startswith(codecs.BOM_UTF8) else line


def is_blank(line: Line) -> bool:
    rest = without_bom(line)
    return not rest or rest.isspace()


def table(value: object) -> dict[str, Any]:
    """Redaction can leave any type in any field."""
    return value if isinstance(value, dict) else {}


def text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def texts(value: object) -> tuple[str, ...]:
    return tuple(v for v in value if isinstance(v, str)) if isinstance(value, list) else ()


def _keeping_what_fits(data: dict[str, Any], kind: type[T]) -> T:
    """A field of the wrong type counts as absent, and costs the record nothing else."""
    fields: dict[str, Any] = {}
    for name, key in zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True):
        value = data.get(key)
        if name == "payload" and isinstance(value, dict):
            fields[name] = _keeping_what_fits(value, Payload)
        elif name in ("content", "replacement_history") and isinstance(value, list):
            element = RecordPart if name == "content" else Payload
            fields[name] = [_keeping_what_fits(table(one), element) for one in value]
        elif value is not None:
            try:
                fields[name] = getattr(msgspec.convert({key: value}, kind, strict=False), name)
            except msgspec.ValidationError:
                continue
    return kind(**fields)


def _check_utf8(line: Line) -> None:
    try:
        if len(line) <= _UTF8_STEP:
            line.decode()
        else:  # as one string it could take four times the line's memory
            pieces = (bytes(line[at : at + _UTF8_STEP]) for at in range(0, len(line), _UTF8_STEP))
            for _ in codecs.iterdecode(pieces, "utf-8"):
                pass
    except UnicodeDecodeError:
        raise DamagedLine(NOT_UTF8) from None
