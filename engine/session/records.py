"""The session log's format: its header, its records, and how each becomes a line.

docs/reference/log-format.md describes the format. Every later release must open what this one
writes, so no field of a struct in this module may be renamed. A new field needs a default, and is
left out of a line that does not use it.
"""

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
from turncontext.session.errors import ForeignRecord, UnreadableLog
from turncontext.session.revisions import Revision
from turncontext.tokens import Tally
from turncontext.wire.format import WireRole
from turncontext.wire.formats import FORMATS
from turncontext.wire.items import as_dict
from turncontext.wire.message import Entry
from turncontext.wire.shape import Placement, Shape, ToolMode
from turncontext.wire.usage import Usage

VERSION = 2
# The header of format 1, which stands for `Responses()`. A store writes it if it is given no other.
HEADER = b'{"format":"turncontext","version":1}'
CHECKPOINT_START = b'{"op":"checkpoint",'
MAX_LINE_BYTES = 256 * 1024 * 1024

_CHECKSUM = b',"crc":"%08x"}'
_CHECKSUM_LENGTH = len(_CHECKSUM % 0)
# Where an intact record can start inside a damaged line: after NULs, or after a changed newline.
_START_INSIDE_A_LINE = re.compile(rb'(?:\0|"crc":"[0-9a-f]{8}"\}.?)(?=\{"op":")', re.DOTALL)

# "model" includes tool results. "harness" is an update, an event or the caller's system prompt.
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


class LogEntry(Entry, frozen=True, omit_defaults=True, gc=False):
    """One message of a session's history, and who wrote it.

    Attributes:
        item: The message as JSON. It stays encoded, so that no caller can change it.
        durable: The source of a durable context, such as "goal". A compaction keeps the latest
            entry of each source.
        shown: For a summary, its text without the wording around it.
        ends: The source of the durable context that this message says has ended.
        tag: What a compaction could not tell from the message's place: that it is an event in the
            developer's role, the caller's system prompt, input that no reply has followed, or the
            exact copy of an earlier reply in its turn.
        unbound: It is a reply whose signed thinking is not sent, since its prefix has changed.
        typed: For a message in which the user typed our markers, its JSON as it was given. `item`
            has them defused.
    """

    by: Author
    item: msgspec.Raw
    durable: str | None = None
    shown: str | None = None
    ends: str | None = None
    tag: Literal["event", "system_prompt", "unanswered", "copy"] | None = None
    unbound: bool = False
    typed: str | None = None


class Origin(msgspec.Struct, frozen=True):
    """The session that a fork or a sub-agent came from."""

    kind: Literal["fork", "spawn"]
    session: str | None  # the parent's name, or None if it lived in memory
    turn: int  # how many of the parent's turns were taken over


class LoggedShape(msgspec.Struct, frozen=True, omit_defaults=True):
    """A `Shape` without its format. That is the header's, since a log cannot change it."""

    role: WireRole
    placement: Placement
    tools: ToolMode = "rewrite"


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """One operation on a session. It holds the results, so reading it renders no template.

    Attributes:
        seq: The record's number, from 1. A gap shows that records were lost.
        turns: How many turns survive once the record is applied.
        started: How many turns were ever started, rolled-back ones included.
        reason: Why a checkpoint was written.
        settings: The new statement of each section that changed, or None for a removed one.
        entries: The messages to append. A checkpoint holds the whole history.
        released: The sources of the durable contexts that are now over, such as "goal". The model
            hears of that in the next request.
        unknown: The sections that the next request must restate or withdraw, with their roles.
        unknown_tools: For each `Tools` among those, the names that the model may know.
        revisions: For each statement in `settings` that is a stand-in, what completes it.
        options: The context's options, if they changed.
        shape: The session's role and placement, if they are not the header's. Every such record
            repeats them, so that neither a checkpoint nor a lost line can hide a change.
        all_settings: `settings` holds every section, so it replaces those that damage left.
        settings_lost: Damage may have taken a change of settings, and no context has come since.
        since_request: For the model's output, how many records lie between the `prompt` call that
            drew it and this one.
        retracts: How many of the model's last messages to take out, since they were recorded twice.
        said: For a compaction, what it adds to the conversation: its summary, or the output that
            held the provider's item.
        usage: What the provider reported for the response that is recorded.
        size: The size of the history once the record is applied, going by that usage.
        size_covers: How many of a checkpoint's entries `size` is for, if not all.
    """

    op: Op
    seq: int
    turns: int
    started: int
    reason: Reason | None = None
    settings: dict[str, Statement | None] = {}
    entries: tuple[LogEntry, ...] = ()
    released: tuple[str, ...] = ()
    unknown: dict[str, Role] = {}
    unknown_tools: dict[str, tuple[str, ...]] = {}
    origin: Origin | None = None
    revisions: dict[str, Revision] = {}
    options: Options | None = None
    shape: LoggedShape | None = None
    all_settings: bool = False
    settings_lost: bool = False
    since_request: int | None = None
    retracts: int = 0
    said: tuple[LogEntry, ...] | None = None
    usage: Usage | None = None
    size: Tally | None = None
    size_covers: int | None = None

    @property
    def kind(self) -> Op | Reason:
        """The operation or, for a checkpoint, its reason."""
        return self.reason or self.op

    @property
    def earlier_turns(self) -> int:
        """The surviving turns, without the one that this record starts."""
        return self.turns - 1 if self.op == "turn" else self.turns


class _Header(msgspec.Struct):
    format: Literal["turncontext"]
    version: int


class _LoggedDialect(msgspec.Struct, omit_defaults=True):
    name: str
    role: WireRole
    placement: Placement
    tools: ToolMode = "rewrite"


class _HeaderWithDialect(_Header):
    dialect: _LoggedDialect


_RECORD_DECODER = msgspec.json.Decoder(Record)


def encode_header(shape: Shape) -> bytes:
    """Return the first line of a log that begins in `shape`."""
    dialect = _LoggedDialect(shape.format.name, shape.role, shape.placement, shape.tools)
    return msgspec.json.encode(_HeaderWithDialect("turncontext", VERSION, dialect))


def format_version(first_line: bytes) -> int | None:
    """Return the version that a log's first line declares, or None if it is no session log."""
    try:
        return msgspec.json.decode(first_line.removeprefix(codecs.BOM_UTF8), type=_Header).version
    except (ValueError, RecursionError):
        return None


def check_header(first_line: bytes, name: str) -> Shape:
    """Return the shape that the log called `name` was begun in.

    Raises:
        UnreadableLog: It is no session log, or its version or its dialect is not known.
    """
    version = format_version(first_line)
    if version is None:
        raise UnreadableLog(
            f"{name} is not a turncontext log: its first line should be a header such as "
            f"{HEADER.decode()}, in UTF-8"
        )
    if version == 1:
        return Shape()
    if version != VERSION:
        raise UnreadableLog(
            f"{name} has log format {version}, and this release reads formats 1 and {VERSION}; "
            "upgrade turncontext"
        )
    with suppress(ValueError):
        line = first_line.removeprefix(codecs.BOM_UTF8)
        dialect = msgspec.json.decode(line, type=_HeaderWithDialect).dialect
        for format in FORMATS:
            if format.name == dialect.name and dialect.role in format.roles:
                return Shape(format, dialect.role, dialect.placement, dialect.tools)
    raise UnreadableLog(
        f"{name} has log format {version}, but its first line names no dialect that this "
        "release knows. If nobody has edited that line, upgrade turncontext"
    )


def read_shape(header_shape: Shape, record: Record) -> Shape:
    """Return the shape that the session had when it wrote `record`.

    Raises:
        ForeignRecord: The record names a role that the log's format does not have.
    """
    if record.shape is None:
        return header_shape
    if record.shape.role not in header_shape.format.roles:
        raise ForeignRecord(f"record {record.seq} has a role that the log's dialect lacks")
    return Shape(header_shape.format, record.shape.role, record.shape.placement, record.shape.tools)


def encode_item(item: Item) -> bytes:
    """Return a message as compact JSON.

    Raises:
        InvalidValue: It holds something that JSON cannot, such as bytes, NaN or a lone surrogate.
    """
    # msgspec would silently turn bytes into base64 and NaN into null.
    try:
        return json.dumps(
            item, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_to_json
        ).encode()
    except UnicodeEncodeError as error:
        bad = error.object[error.start]
        raise InvalidValue(f"cannot store the lone surrogate {bad!r}; remove it first") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValue(f"cannot store this item: {error}") from None


def _to_json(value: object) -> object:
    if isinstance(value, Mapping) or hasattr(value, "model_dump"):
        return as_dict(value)
    if isinstance(value, PVector):
        return list(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def encode_record(record: Record) -> bytes:
    """Return a record's line, with its checksum and without a newline.

    Raises:
        InvalidValue: The line would be longer than `MAX_LINE_BYTES`.
    """
    body = msgspec.json.encode(record, enc_hook=_to_json)[:-1]  # the checksum closes the object
    if len(body) + _CHECKSUM_LENGTH > MAX_LINE_BYTES:
        raise InvalidValue(f"one operation may take at most {MAX_LINE_BYTES:,} bytes of log")
    return body + _CHECKSUM % zlib.crc32(body)


def decode_record(line: bytes) -> Record | None:
    """Return the record on a line, or None if the line is damaged."""
    line = line.strip()
    body = memoryview(line)[:-_CHECKSUM_LENGTH]
    if line[-_CHECKSUM_LENGTH:] != _CHECKSUM % zlib.crc32(body):
        return None
    try:
        return _RECORD_DECODER.decode(line)
    except (ValueError, RecursionError):
        return None


def round_trip(record: Record) -> tuple[bytes, Record]:
    """Return a record's line, and the record that a reader gets from that line.

    A live session applies the second, so it cannot differ from one that is reopened (P5).

    Raises:
        InvalidValue: The line would be too long, or could not be read back.
    """
    line = encode_record(record)
    stored = decode_record(line)
    if stored is None:
        raise InvalidValue("cannot store this item: it is nested too deeply")
    return line, stored


def salvage_record(line: bytes) -> Record | None:
    """Return the intact record at the end of a damaged line, if there is one.

    Damage to a newline joins the next record to the line before it.
    """
    starts = (match.end() for match in _START_INSIDE_A_LINE.finditer(line))
    last_start = max(starts, default=None)
    if last_start is None:
        return None
    return decode_record(line[last_start:])


def is_torn(tail: bytes) -> bool:
    """Return whether a last line with no newline is an unfinished write, which may be removed.

    Three such lines may have been acknowledged, and are not torn: a whole record, even an edited
    one, a whole record whose newline was changed, and a line with NULs.
    """
    return b"\0" not in tail and not is_whole_json(tail) and not is_whole_json(tail[:-1])


def is_whole_json(line: bytes) -> bool:
    """Return whether a line is valid JSON, which a record that was cut short never is."""
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def is_checkpoint(line: bytes) -> bool:
    """Return whether a line is a checkpoint: a record that needs no earlier one to be read."""
    return line.startswith(CHECKPOINT_START)
