"""A rough token count that needs no tokenizer."""

import math
from collections.abc import Iterable

import msgspec

from turncontext.fragments.errors import InvalidValue
from turncontext.wire.formats import find_attachments
from turncontext.wire.items import as_dict, map_strings

_BYTES_PER_TOKEN = 4
# Providers charge for media by pixels, pages or seconds, not by the length of its base64.
_TOKENS_PER_ATTACHMENT = 1_800


def estimate_tokens(items: Iterable[object]) -> int:
    """Return a rough count of the tokens in some messages of any format.

    It is a quarter of their size as JSON, with a flat rate for each image, file or sound.

    Raises:
        InvalidValue: An item is no message, or holds a value that JSON cannot.
    """
    return sum(map(estimate_item_tokens, items))


def estimate_item_tokens(item: object) -> int:
    """Return `estimate_tokens` of one message."""
    item = as_dict(item)
    try:
        size = _measure_json(item)
        attachments = list(find_attachments(item))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValue(f"cannot count the tokens of this item: {error}") from None
    for attachment in attachments:
        size -= sum(map(_measure_json, attachment))
    return math.ceil(size / _BYTES_PER_TOKEN) + len(attachments) * _TOKENS_PER_ATTACHMENT


def _measure_json(value: object) -> int:
    try:
        return len(msgspec.json.encode(value, enc_hook=as_dict))
    except UnicodeEncodeError:  # A lone surrogate, as in a tool's output that was not UTF-8.
        return _measure_json(map_strings(value, _replace_surrogates))


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()
