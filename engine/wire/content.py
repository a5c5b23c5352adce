"""Sorts what a message of any format holds into the kinds that providers charge for differently.

    {"role": "user", "content": [{"type": "text", "text": "Look."}, <a PNG>, <a CSV in base64>]}

has the texts "user", "text", "Look." and the decoded CSV, and one piece of media. The names of
fields are left out, since no model reads them. Roles and types stay, and stand for the few tokens
that frame each message and part.
"""

import base64
import re

import msgspec

from turncontext.fragments.base import Item
from turncontext.wire.formats import FORMATS
from turncontext.wire.items import as_dict, get_fields, is_record, iter_strings, map_strings
from turncontext.wire.message import Message

_FREE_FORM_FIELDS = frozenset(name for format in FORMATS for name in format.free_form_fields)
# A part with no other fields than these is no attachment in any format. Most parts are such.
_EVERYDAY_FIELDS = frozenset(
    [
        "type",
        "role",
        "content",
        "parts",
        "text",
        "id",
        "status",
        "call_id",
        "name",
        "arguments",
        "input",
        "output",
        "function",
        "tool_calls",
        "tool_call_id",
        "tool_use_id",
    ]
)
_ENCRYPTED_FIELDS = frozenset(
    [
        "signature",
        "thought_signature",
        "thoughtSignature",
        "encrypted_content",
        "encrypted_index",
        "redactedContent",
    ]
)
# Parts of these types have encrypted reasoning as their `data`.
_ENCRYPTED_TYPES = ("redacted_thinking", "reasoning.encrypted")
# Where a file's own bytes can be. Its other fields hold a name, a type, an id or a link.
_INLINE_FIELDS = (
    "file_data",
    "data",
    "bytes",
    "base64",
    "source",
    "file",
    "document",
    "inline_data",
    "inlineData",
)
_MEDIA_TYPE = re.compile(r"(data:)?(image/|audio/|video/|application/pdf)")
_TEXT_TYPE = re.compile(r"(data:)?text/")
_DATA_URL = re.compile(r"data:[^,]{0,200},")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")  # tabs, line ends and escapes are text


class Content(msgspec.Struct):
    """What a message holds.

    Attributes:
        texts: All that the model reads as text, with the text of attached text files.
        encrypted_length: The characters of signatures and of encrypted reasoning or results.
        media: How many images, sounds, videos and other files there are. A file that is only
            referred to counts here, since its size is not known.
    """

    texts: list[str] = []
    encrypted_length: int = 0
    media: int = 0


def read_content(item: Item) -> Content:
    """Return what `item` holds.

    Raises:
        InvalidValue: It holds a value that JSON cannot.
    """
    content = Content()
    _add_part(content, item)
    return content


def is_for_one_request(message: Message) -> bool:
    """Return whether the provider clears a message once a user's or a tool's follows it."""
    if message.speaker not in ("system", "developer"):
        return False
    item = get_fields(message.raw)
    return any(format.is_for_one_request(item) for format in FORMATS)


def clears_what_came_before(message: Message) -> bool:
    """Return whether the provider ignores every earlier message.

    It does so for a compaction within a reply. One that is an item of its own follows the messages
    that were kept with it.
    """
    return message.compacts and "role" in get_fields(message.raw)


def _add_value(content: Content, value: object) -> None:
    if isinstance(value, str):
        content.texts.append(value)
    elif isinstance(value, list | tuple):
        for member in value:
            _add_value(content, member)
    elif is_record(value):
        _add_part(content, as_dict(value))
    elif value is not None:
        content.texts.append(_encode_json(value))


def _add_part(content: Content, part: Item) -> None:
    data_fields = _find_data_fields(part)
    if data_fields:
        text = _read_attached_text({name: part.get(name) for name in data_fields})
        if text is None:
            content.media += 1
        else:
            content.texts.append(text)
    for name, value in part.items():
        if name in data_fields:
            continue
        if name in _ENCRYPTED_FIELDS or (name == "data" and part.get("type") in _ENCRYPTED_TYPES):
            content.encrypted_length += len(_encode_json(value))
        elif isinstance(value, str):
            content.texts.append(value)
        elif name in _FREE_FORM_FIELDS:
            content.texts.append(_encode_json(value))
        else:
            _add_value(content, value)


def _find_data_fields(part: Item) -> set[str]:
    if part.keys() <= _EVERYDAY_FIELDS:
        return set()
    return {name for format in FORMATS for name in format.get_data_fields(part)}


def _encode_json(value: object) -> str:
    try:
        return msgspec.json.encode(value, enc_hook=as_dict).decode()
    except UnicodeEncodeError:  # A lone surrogate, as in a tool's output that was not UTF-8.
        return _encode_json(map_strings(value, lambda text: text.encode(errors="replace").decode()))


def _read_attached_text(fields: Item) -> str | None:
    """Return the text of the file that an attachment's data fields hold, or None for media.

    The formats name a file's type in many ways, or not at all. So unless a media type settles it,
    the bytes do.
    """
    strings = list(iter_strings(fields))
    if any(map(_MEDIA_TYPE.match, strings)):
        return None
    data = _find_inline_data(fields)
    if not data:
        return None
    is_binary = data.startswith(b"%PDF") or _CONTROL_BYTE.search(data)
    if is_binary and not any(map(_TEXT_TYPE.match, strings)):
        return None
    return data.decode(errors="replace")


def _find_inline_data(value: object) -> bytes:
    """Return a file's bytes, or none if it is only referred to."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return _decode_data(value)
    if not is_record(value):
        return b""
    fields = as_dict(value)
    return b"".join(_find_inline_data(fields.get(name)) for name in _INLINE_FIELDS)


def _decode_data(text: str) -> bytes:
    """Return the bytes of a data URL, or of base64 in either alphabet."""
    if prefix := _DATA_URL.match(text):
        text = text[prefix.end() :]
        if not prefix[0].endswith(";base64,"):
            return text.encode(errors="replace")
    try:
        # Padding is often left out, and too much of it does no harm.
        return base64.urlsafe_b64decode(text + "==")
    except ValueError:
        return b""
