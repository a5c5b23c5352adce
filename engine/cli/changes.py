"""Shows changes and injected messages as text."""

from collections.abc import Iterable, Iterator

from turncontext.changes import Change
from turncontext.cli.labels import describe_field
from turncontext.fragments.base import Item
from turncontext.wire.responses import get_parts, get_texts


def describe_change(change: Change) -> str:
    fields = "; ".join(map(describe_field, change.fields))
    return f"{change.section} {change.kind}" + (f": {fields}" if fields else "")


def message_lines(items: Iterable[Item]) -> Iterator[str]:
    for item in items:
        yield f"[{item['role']}]"
        for text in get_texts(get_parts(item)):
            yield from (f"  {line}".rstrip() for line in text.split("\n"))
