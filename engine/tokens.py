"""A rough token count that needs no tokenizer."""

from collections.abc import Iterable

import msgspec

from turncontext.items import as_dict, parts_of

_BYTES_PER_TOKEN = 4
# Providers charge for an image by its pixels, not by the length of its base64.
_TOKENS_PER_IMAGE = 1_800


def estimate_item_tokens(item: object) -> int:
    """A quarter of the item's size as JSON, with a flat rate for each image."""
    item = as_dict(item)
    size = len(msgspec.json.encode(item, enc_hook=as_dict))
    parts = parts_of(item) + parts_of({"content": item.get("output")})
    images = [part for part in parts if part.get("type") == "input_image"]
    size -= sum(len(str(image.get("image_url") or "")) for image in images)
    return -(-size // _BYTES_PER_TOKEN) + len(images) * _TOKENS_PER_IMAGE


def estimate_tokens(items: Iterable[object]) -> int:
    return sum(map(estimate_item_tokens, items))
