"""A rough token count that needs no tokenizer."""

from collections.abc import Iterable

import msgspec

from turncontext.fragments.errors import InvalidValue
from turncontext.wire.attachments import find_attachments
from turncontext.wire.items import as_dict, map_strings

_BYTES_PER_TOKEN = 4
# Providers charge for media by pixels, pages or seconds, not by the length of its base64.
_TOKENS_PER_ATTACHMENT = 1_800


def estimate_item_tokens(item: object) -> int:
    """A quarter of the item's size as JSON, with a flat rate for each image, file or sound."""
    item = as_dict(item)
    try:
        size, attachments = _size(item), list(find_attachments(item))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValue(f"cannot count the tokens of this item: {error}") from None
    size -= sum(_size(data) for attachment in attachments for data in attachment)
    return -(-size // _BYTES_PER_TOKEN) + len(attachments) * _TOKENS_PER_ATTACHMENT


def estimate_tokens(items: Iterable[object]) -> int:
    return sum(map(estimate_item_tokens, items))


def _size(value: object) -> int:
    try:
        return len(msgspec.json.encode(value, enc_hook=as_dict))
    except UnicodeEncodeError:  # a lone surrogate, as in a tool's output that was not UTF-8
        return _size(map_strings(value, lambda text: text.encode(errors="replace").decode()))
