"""Edits the prose in a message of any format, and leaves alone what a provider checks.

Prose is what a person, a model or a tool wrote: texts, arguments and outputs. Ids, names,
signatures, encrypted fields and the data of attachments are no prose. To cut one of those would get
the request refused.
"""

from collections.abc import Callable
from typing import Any

from turncontext.fragments.base import Item
from turncontext.wire.format import BETWEEN_TEXTS, Format
from turncontext.wire.outline import outline_message

_CHECKED_FIELDS = ("id", "type", "role", "name", "base64")
_CHECKED_FIELD_ENDINGS = ("_id", "Id", "signature", "Signature")


def map_prose(format: Format, value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of a message, given as plain JSON values, with all of its prose changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_prose(format, member, change) for member in value]
    if not isinstance(value, dict) or value.get("signature"):  # a signature covers its whole block
        return value
    data_fields = format.get_data_fields(value)
    changed = dict(value)
    for key, field in value.items():
        if key not in data_fields and not _is_checked(key):
            changed[key] = map_prose(format, field, change)
    return changed


def flatten_message(format: Format, item: Item) -> str:
    """Return what a message says as plain text under headings, without its attachments' data."""
    passages = outline_message(format, _drop_data(format, item))
    return BETWEEN_TEXTS.join("\n".join([f"[{heading}]", *texts]) for heading, texts in passages)


def _is_checked(key: str) -> bool:
    if key in _CHECKED_FIELDS:
        return True
    return key.endswith(_CHECKED_FIELD_ENDINGS) or key.startswith("encrypted")


def _drop_data(format: Format, value: Any) -> Any:
    if isinstance(value, list):
        return [_drop_data(format, member) for member in value]
    if not isinstance(value, dict):
        return value
    data_fields = format.get_data_fields(value)
    return {key: _drop_data(format, value[key]) for key in value if key not in data_fields}
