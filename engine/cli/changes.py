"""Shows changes and injected messages as text."""

from collections.abc import Iterable, Iterator

from turncontext.changes import Change, FieldChange
from turncontext.cli.labels import brief
from turncontext.fragments.base import Item
from turncontext.wire.responses import parts_of, texts_of


def describe_change(change: Change) -> str:
    fields = "; ".join(map(describe_field, change.fields))
    return f"{change.section} {change.kind}" + (f": {fields}" if fields else "")


def describe_field(field: FieldChange) -> str:
    if field.kind == "changed":
        return f"{field.name} {brief(field.old)} -> {brief(field.new)}"
    return f"{field.name} " + (
        "removed" if field.kind == "removed" else f"added {brief(field.new)}"
    )


def message_lines(items: Iterable[Item]) -> Iterator[str]:
    for item in items:
        yield f"[{item['role']}]"
        for text in texts_of(parts_of(item)):
            yield from (f"  {line}".rstrip() for line in text.split("\n"))
