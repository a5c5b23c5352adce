"""Words for a failure: what was told beside what was wanted."""

import json
from collections.abc import Iterable, Iterator, Sequence

from turncontext.changes import changed_fields
from turncontext.fragments.base import Item
from turncontext.statements import Statement
from turncontext.testing.assertions.mentions import Mention, texts_in

_WIDTH = 160
_MOST_LINES = 8


def printable(text: str, width: int = _WIDTH) -> str:
    """One short line that cannot control a terminal."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:width])
    return shown + ("..." if len(text) > width else "")


def as_json(item: Item, *, sort: bool = False) -> str:
    return json.dumps(item, ensure_ascii=False, default=repr, sort_keys=sort)


def side_by_side(labels: tuple[str, str], first: str, second: str) -> list[str]:
    """Two texts from shortly before the place where they part."""
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    start = max(0, next(differences, min(len(first), len(second))) - _WIDTH // 2)
    lead = "..." if start else ""
    return [
        f"  {label + ':':7} {lead}{printable(text[start:])}"
        for label, text in zip(labels, (first, second), strict=True)
    ]


def untrue(
    section: str, told: Mention | None, wanted: Statement | None, request: Sequence[Item]
) -> str:
    """Why the model's picture of a section is wrong."""
    if told is None:
        headline = "is missing: no item states it"
    elif told.is_compaction:
        headline = f"is unknown: nothing is said of it after the compaction at item {told.at}"
    elif not told.meanings:
        headline = f"is unknown: its statement at item {told.at} has no end marker"
    elif told.withdraws:
        headline = f"is missing: it was withdrawn at item {told.at}"
    elif wanted is None:
        headline = f"is stale: it was stated at item {told.at} and never withdrawn"
    else:
        headline = f"is stale: its last statement is at item {told.at}"
    is_unread = told is None or not (told.meanings or told.is_compaction)
    hints = _unread(wanted, request) if wanted and is_unread else ()
    return "\n".join([f"{section} {headline}", *_difference(told, wanted), *hints])


def _unread(wanted: Statement, request: Sequence[Item]) -> Iterator[str]:
    """The right words may be there, in another role or joined to other text."""
    for index, item in enumerate(request):
        if any(wanted.text in text or wanted.replacing in text for text in texts_in(item)):
            yield (
                f"  item {index} holds that text, but it counts only as a whole text part of a "
                f"{wanted.role} message"
            )
            return


def _difference(told: Mention | None, wanted: Statement | None) -> list[str]:
    if told is None or not told.text or wanted is None:
        return [
            *_labelled("told", told.text.split("\n") if told and told.text else ["nothing"]),
            *_labelled("wanted", wanted.text.split("\n") if wanted else ["a withdrawal"]),
        ]
    if told.value is not None and wanted.value is not None:
        fields = changed_fields(told.value, wanted.value)
        if fields:
            return [line for f in fields for line in _field(f.name, repr(f.old), repr(f.new))]
    if wanted.text in told.meanings:
        return _field("role", told.role, wanted.role)
    told_lines = told.text.replace(wanted.notice, "", 1).split("\n")
    wanted_lines = wanted.text.split("\n")
    only_told, only_wanted = _without(told_lines, wanted_lines), _without(wanted_lines, told_lines)
    if len(only_told) == len(only_wanted) == 1:
        return side_by_side(("told", "wanted"), only_told[0], only_wanted[0])
    if not only_told and not only_wanted:
        return side_by_side(("told", "wanted"), "\n".join(told_lines), wanted.text)
    return [*_labelled("told", only_told), *_labelled("wanted", only_wanted)]


def _field(name: str, told: str, wanted: str) -> list[str]:
    if len(told) + len(wanted) <= _WIDTH:
        return [f"  {name}: told {told}, wanted {wanted}"]
    return [f"  {name}:", *(f"  {line}" for line in side_by_side(("told", "wanted"), told, wanted))]


def _without(lines: list[str], others: Iterable[str]) -> list[str]:
    unwanted = set(others)
    return [line for line in lines if line not in unwanted]


def _labelled(label: str, lines: list[str]) -> list[str]:
    shown = [printable(line) for line in lines[:_MOST_LINES]]
    if len(lines) > _MOST_LINES:
        shown.append(f"... and {len(lines) - _MOST_LINES} more lines")
    return [f"  {label + ':':7} {line}" for line in shown]
