"""What a response says about tokens, in the same terms for every provider.

A bill and a context window are different things. The bill may add up several passes of the model
around a server's tools, and holds reasoning that no later request carries. So a format reads both:
`Usage` is what was reported, and `Footprint` adds what the next request inherits of it.

Servers fill in usage carelessly. A count that is missing or makes no sense reads as 0, and never
stops a reply from being recorded.
"""

import msgspec

from turncontext.fragments.base import Item
from turncontext.wire.items import get_fields, is_record

_LARGEST_COUNT = 2**53  # JavaScript, and so the timeline's page, holds no larger whole number


class Usage(msgspec.Struct, frozen=True, gc=False):
    """The tokens that a provider reported for one request. Logs store it, so rename no field.

    Attributes:
        input: The whole input, with the system prompt, the tools and all that was cached.
        cache_read: The part of `input` that was read from the cache.
        cache_write: The part of `input` that was written to the cache.
        output: The whole output, with its reasoning.
    """

    input: int
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0


class Footprint(msgspec.Struct, frozen=True):
    """A response's usage, and the room that its request and its reply take in the next request.

    Attributes:
        request: The tokens of the request, summed over `passes`.
        reply: The tokens of the output that are sent back.
        turn_reasoning: The part of `reply` that the provider drops once the user speaks again.
        passes: How many times the model read the request, with a server's tools in between.
    """

    usage: Usage
    request: int
    reply: int
    turn_reasoning: int = 0
    passes: int = 1


def get_record(fields: Item, *names: str) -> Item:
    """Return the fields of the first record under one of `names`, or none."""
    for name in names:
        if is_record(fields.get(name)):
            return get_fields(fields[name])
    return {}


def get_count(fields: Item, *names: str) -> int:
    """Return the first count above 0 under one of `names`, or 0."""
    for name in names:
        count = fields.get(name)
        if type(count) in (int, float) and 0 < fields[name] < _LARGEST_COUNT:
            return int(fields[name])
    return 0
