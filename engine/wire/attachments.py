"""Finds the images, files, sounds and videos in a message of any format."""

from collections.abc import Iterator
from typing import Any

from turncontext.wire.formats import FORMATS
from turncontext.wire.items import as_dict, is_record

# These hold a tool's own data, which is text to the model whatever it looks like.
_FREE_FORM = ("input", "args", "arguments", "response", "tools")


def find_attachments(value: object) -> Iterator[list[Any]]:
    """For each attachment, the values that hold its data."""
    if isinstance(value, list | tuple):
        for member in value:
            yield from find_attachments(member)
    elif not isinstance(value, str) and is_record(value):
        part = as_dict(value)
        if fields := [name for format in FORMATS for name in format.get_data_fields(part)]:
            yield [part[name] for name in set(fields) if part.get(name)]
        else:
            yield from find_attachments([v for key, v in part.items() if key not in _FREE_FORM])
