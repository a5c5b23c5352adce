"""A rough token count that needs no tokenizer."""

from collections.abc import Iterable

import msgspec

from turncontext.items import as_dict, parts_of

_BYTES_PER_TOKEN = 4
# Providers charge for media by pixels, pages or seconds, not by the length of its base64.
_TOKENS_PER_ATTACHMENT = 1_800
# The field that holds the data, by the type of the part or item.
_DATA_FIELDS = (
    ("input_image", "image_url"),
    ("computer_screenshot", "image_url"),
    ("image_generation_call", "result"),
    ("input_file", "file_data"),
    ("input_audio", "input_audio"),
)


def estimate_item_tokens(item: object) -> int:
    """A quarter of the item's size as JSON, with a flat rate for each image, file or sound."""
    item = as_dict(item)
    output = item.get("output")
    outputs = parts_of({"content": output if isinstance(output, list) else [output]})
    attachments = [
        part.get(field)
        for part in (item, *parts_of(item), *outputs)
        for kind, field in _DATA_FIELDS
        if part.get("type") == kind
    ]
    size = _size(item) - sum(map(_size, filter(None, attachments)))
    return -(-size // _BYTES_PER_TOKEN) + len(attachments) * _TOKENS_PER_ATTACHMENT


def estimate_tokens(items: Iterable[object]) -> int:
    return sum(map(estimate_item_tokens, items))


def _size(value: object) -> int:
    return len(msgspec.json.encode(value, enc_hook=as_dict))
