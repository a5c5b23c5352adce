"""The log format, which docs/log-format.md describes. It is a contract."""

import codecs
import json
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

import msgspec
from pyrsistent import PVector

from turncontext.fragments.base import Item, Role
from turncontext.fragments.errors import InvalidValue
from turncontext.rules.statements import Options, Statement
from turncontext.session.errors import UnreadableLog
from turncontext.session.revisions import Revision
from turncontext.wire.format import WireRole
from turncontext.wire.formats import FORMATS
from turncontext.wire.items import as_dict
from turncontext.wire.shape import Placement, Shape

# Format 2 is format 1 with a dialect in its header, so a reader that knows none refuses it.
VERSION = 2
HEADER = b'{"format":"turncontext","version":1}'
CHECKPOINT_START = b'{"op":"checkpoint",'
MAX_LINE_BYTES = 256 * 1024 * 1024

_CHECKSUM = b',"crc":"%08x"}'
_CHECKSUM_LENGTH = len(_CHECKSUM % 0)
# Where an intact record can start inside a damaged line: after NULs, or after a changed newline.
_BURIED_START = re.compile(rb'(?:\0|"crc":"[0-9a-f]{8}"\}.?)(?=\{"op":")', re.DOTALL)

Author = Literal["user", "model", "harness", "summary"]
Reason = Literal["compaction", "mid_turn_compaction", "provider_compaction", "rollback", "adoption"]
Op = Literal[
    "turn",
    "input",
    "inject",
    "record",
    "prompt",
    "settings",
    "interrupt",
    "release",
    "rollback",
    "checkpoint",
]


class LogEntry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """An item and who wrote it. It stays encoded, so no caller can reach in and change it."""

    by: Author
    item: msgspec.Raw
    durable: str | None = None  # the source under which it survives compaction
    shown: str | None = None  # a summary as it was given, without the wording around it
    ends: str | None = None  # the source whose ending it states


class Origin(msgspec.Struct, frozen=True):
    """Where a log came from."""

    kind: Literal["fork", "spawn"]
    session: str | None  # None for one in memory
    turn: int  # how many of its turns were taken over


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """One operation. It holds results and not requests, so a replay renders nothing."""

    op: Op
    seq: int
    turns: int  # surviving turns, once this record is applied
    started: int  # turns ever started, rolled-back ones included
    reason: Reason | None = None
    settings: dict[str, Statement | None] = {}
    entries: tuple[LogEntry, ...] = ()
    released: tuple[str, ...] = ()
    unknown: dict[str, Role] = {}
    origin: Origin | None = None
    revisions: dict[str, Revision] = {}  # complete the stand-ins among `settings`
    options: Options | None = None  # where they change


class _Header(msgspec.Struct):
    format: Literal["turncontext"]
    version: int


class _LoggedDialect(msgspec.Struct):
    name: str
    role: WireRole
    placement: Placement


class _HeaderWithDialect(_Header):
    dialect: _LoggedDialect


_RECORD = msgspec.json.Decoder(Record)


def encode_item(item: Item) -> bytes:
    """Not msgspec, which would quietly turn bytes into base64 and NaN into null."""
    try:
        return json.dumps(
            item, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
        ).encode()
    except UnicodeEncodeError as error:
        bad = error.object[error.start]
        raise InvalidValue(f"cannot store the lone surrogate {bad!r}; remove it first") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValue(f"cannot store this item: {error}") from None


def _plain(value: object) -> object:
    if isinstance(value, Mapping) or hasattr(value, "model_dump"):
        return as_dict(value)
    if isinstance(value, PVector):
        return list(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def encode_record(record: Record) -> bytes:
    body = msgspec.json.encode(record, enc_hook=_plain)[:-1]
    if len(body) + _CHECKSUM_LENGTH > MAX_LINE_BYTES:
        raise InvalidValue(f"one operation may take at most {MAX_LINE_BYTES:,} bytes of log")
    return body + _CHECKSUM % zlib.crc32(body)


def decode_record(line: bytes) -> Record | None:
    """The record on a line, or None if the line is damaged."""
    line = line.strip()
    if line[-_CHECKSUM_LENGTH:] != _CHECKSUM % zlib.crc32(memoryview(line)[:-_CHECKSUM_LENGTH]):
        return None
    try:
        return _RECORD.decode(line)
    except (ValueError, RecursionError):
        return None


def as_stored(record: Record) -> tuple[bytes, Record]:
    """A record's line, and what a replay will read from it. Apply that, so they cannot differ."""
    line = encode_record(record)
    if (stored := decode_record(line)) is None:
        raise InvalidValue("cannot store this item: it is nested too deeply")
    return line, stored


def salvage_record(line: bytes) -> Record | None:
    """An intact record at the end of a damaged line. Damage to a newline buries one there."""
    start = max((match.end() for match in _BURIED_START.finditer(line)), default=None)
    return None if start is None else decode_record(line[start:])


def is_torn(tail: bytes) -> bool:
    """Whether a last line with no newline is what an interrupted write leaves.

    A whole record, one whose newline was changed, and a run of NULs may have been acknowledged.
    """
    return b"\0" not in tail and not decode_record(tail) and not decode_record(tail[:-1])


def is_checkpoint(line: bytes) -> bool:
    """Whether reading can start at this line."""
    return line.startswith(CHECKPOINT_START)


def format_version(first_line: bytes) -> int | None:
    """The version that a log's first line declares, or None if it is no turncontext log."""
    try:
        return msgspec.json.decode(first_line.removeprefix(codecs.BOM_UTF8), type=_Header).version
    except (ValueError, RecursionError):
        return None


def header_for(shape: Shape) -> bytes:
    if shape == Shape():
        return HEADER
    dialect = _LoggedDialect(shape.format.name, shape.role, shape.placement)
    return msgspec.json.encode(_HeaderWithDialect("turncontext", VERSION, dialect))


def check_header(first_line: bytes, name: str) -> Shape:
    """The shape that the log was begun with."""
    version = format_version(first_line)
    if version is None:
        raise UnreadableLog(
            f"{name} is not a turncontext log: its first line should be {HEADER.decode()}, in UTF-8"
        )
    if version == 1:
        return Shape()
    if version == VERSION:
        with suppress(ValueError):
            line = first_line.removeprefix(codecs.BOM_UTF8)
            dialect = msgspec.json.decode(line, type=_HeaderWithDialect).dialect
            for format in FORMATS:
                if format.name == dialect.name and dialect.role in format.roles:
                    return Shape(format, dialect.role, dialect.placement)
        raise UnreadableLog(
            f"{name} has log format {version}, but its first line names no dialect that this "
            "release knows. If nobody has edited that line, upgrade turncontext"
        )
    raise UnreadableLog(
        f"{name} has log format {version}, and this release reads formats 1 and {VERSION}; "
        "upgrade turncontext"
    )
