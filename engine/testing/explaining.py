"""Words for a failure: what was told beside what was wanted."""

import json
from collections.abc import Iterable, Iterator

from turncontext.changes import FieldChange, find_changed_fields, find_changes_in_text
from turncontext.rules.amendments import is_amendment
from turncontext.rules.statements import Statement
from turncontext.testing.mentions import Mention
from turncontext.testing.sent import SentRequest
from turncontext.wire.items import as_dict, is_record

_WIDTH = 160
_MOST_LINES = 8


def printable(text: str, width: int = _WIDTH) -> str:
    """One short line that cannot control a terminal."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:width])
    return shown + ("..." if len(text) > width else "")


def as_json(item: object, *, sort: bool = False) -> str:
    return json.dumps(item, ensure_ascii=False, default=_jsonable, sort_keys=sort)


def _jsonable(value: object) -> object:
    return as_dict(value) if is_record(value) else repr(value)


def side_by_side(labels: tuple[str, str], first: str, second: str) -> list[str]:
    """Two texts from shortly before the place where they part."""
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    start = max(0, next(differences, min(len(first), len(second))) - _WIDTH // 2)
    lead = "..." if start else ""
    return [
        f"  {label + ':':7} {lead}{printable(text[start:])}"
        for label, text in zip(labels, (first, second), strict=True)
    ]


def untrue(section: str, told: Mention | None, wanted: Statement | None, sent: SentRequest) -> str:
    """Why the model's picture of a section is wrong."""
    if told is None:
        headline = "is missing: no item states it"
    elif told.is_compaction:
        headline = f"is unknown: nothing is said of it after the compaction at item {told.at}"
    elif not told.meanings and is_amendment(told.text):
        headline = f"is unknown: the amendment at item {told.at} is cut short or has lost its base"
    elif not told.meanings:
        headline = f"is unknown: its statement at item {told.at} has no end marker"
    elif told.withdraws:
        headline = f"is missing: it was withdrawn at item {told.at}"
    elif wanted is None:
        headline = f"is stale: it was stated at item {told.at} and never withdrawn"
    elif is_amendment(told.text):
        headline = f"is stale once its amendments are folded: the last is at item {told.at}"
    else:
        headline = f"is stale: its last statement is at item {told.at}"
    is_unread = told is None
    hints = _unread(wanted, sent) if wanted and is_unread else ()
    return "\n".join([f"{section} {headline}", *_difference(told, wanted), *hints])


def _unread(wanted: Statement, sent: SentRequest) -> Iterator[str]:
    """The right words may be there, in a role that cannot state them."""
    for at in range(len(sent.messages)):
        if any(wanted.text in text or wanted.replacing in text for text in sent.all_texts(at)):
            role = sent.shape.role if wanted.role == "developer" else "user"
            yield f"  item {at} holds that text, but in this dialect it counts in a {role} message"
            return


def _difference(told: Mention | None, wanted: Statement | None) -> list[str]:
    if told is None or not told.text or wanted is None:
        return [
            *_labelled("told", told.text.split("\n") if told and told.text else ["nothing"]),
            *_labelled("wanted", wanted.text.split("\n") if wanted else ["a withdrawal"]),
        ]
    if told.value is not None and wanted.value is not None:
        fields = find_changed_fields(told.value, wanted.value)
    else:
        fields = find_changes_in_text(told.believed, wanted)
    if fields:
        return [line for field in fields for line in _changed_path(field)]
    if wanted.text in told.meanings:
        return _field("role", str(told.role), wanted.role)
    told_lines = (told.believed or told.text).replace(wanted.notice, "", 1).split("\n")
    wanted_lines = wanted.text.split("\n")
    only_told, only_wanted = _without(told_lines, wanted_lines), _without(wanted_lines, told_lines)
    if len(only_told) == len(only_wanted) == 1:
        return side_by_side(("told", "wanted"), only_told[0], only_wanted[0])
    if not only_told and not only_wanted:
        return side_by_side(("told", "wanted"), "\n".join(told_lines), wanted.text)
    return [*_labelled("told", only_told), *_labelled("wanted", only_wanted)]


def _changed_path(field: FieldChange) -> list[str]:
    told = "nothing" if field.kind == "added" else repr(field.old)
    wanted = "nothing" if field.kind == "removed" else repr(field.new)
    return _field(printable(field.name), told, wanted)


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
