"""`turncontext timeline FILE`."""

import argparse
import os
from collections.abc import Iterator

from msgspec.structs import asdict

from turncontext.cli.database import add_source_arguments, store_at
from turncontext.cli.findings import counted, finding_lines
from turncontext.cli.labels import (
    describe_fields,
    describe_mark,
    describe_setting,
    describe_source,
    size_label,
)
from turncontext.cli.output import one_line, print_json
from turncontext.cli.page import render_page
from turncontext.fragments.errors import InvalidValue
from turncontext.reports.sources import timeline
from turncontext.reports.timeline import Timeline

_FOR_THE_PAGE = ("statements", "requests")


def configure(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--html", metavar="FILE", help="write a self-contained page")


def run(arguments: argparse.Namespace) -> int:
    page = arguments.html
    if (page and page.endswith((".jsonl", ".zst"))) or _is_same_file(page, arguments.file):
        raise InvalidValue(f"--html {page} could overwrite a session; name a new .html file")
    with store_at(arguments.store) as store:
        result = timeline(arguments.file, store=store)
    if page:
        text = render_page(result)
        with open(page, "w", encoding="utf-8") as file:
            file.write(text)
    if arguments.json:
        turns = [
            {k: v for k, v in asdict(t).items() if k not in _FOR_THE_PAGE} for t in result.turns
        ]
        print_json(asdict(result) | {"turns": turns})
    elif page:
        print(one_line(f"Wrote {page} ({counted(len(result.turns), 'turn')})."))
    else:
        for line in _lines(result):
            print(one_line(line))
    return 0


def _is_same_file(page: str | None, source: str) -> bool:
    if page is None or not (os.path.exists(page) and os.path.exists(source)):
        return False
    return os.path.samefile(page, source)


def _lines(result: Timeline) -> Iterator[str]:
    facts = [*describe_source(result), counted(len(result.turns), "turn")]
    yield f"{result.path} ({', '.join(facts)})"
    yield ""
    if inherited := [value for value in result.settings if not value.turn]:
        yield "in force at the start"
        yield from (f"  {describe_fields(one.section, one.fields or {})}" for one in inherited)
    yield from _turn_lines(result)
    for reason in result.not_judged:
        yield from ("", f"Settings not judged, because {reason}.")
    if result.findings:
        yield from ("", "Findings")
        yield from finding_lines(result.findings)
    yield from ("", "Bytes by record type")
    total = sum(result.bytes_by_type.values())
    for kind, size in result.bytes_by_type.items():
        yield f"  {size_label(size):>9} {size / total:>4.0%}  {kind}"


def _turn_lines(result: Timeline) -> Iterator[str]:
    """A run of turns in which nothing changed takes one line."""
    marks = sorted(result.marks, key=lambda mark: (mark.turn, mark.line), reverse=True)
    turns, index = result.turns, 0
    while index < len(turns) or marks:
        if marks and (index == len(turns) or marks[-1].turn < turns[index].number):
            yield f"-- {describe_mark(marks.pop())}"
            continue
        first = last = turns[index]
        index += 1
        while not first.changes and index < len(turns):
            turn = turns[index]
            is_alike = (turn.rolled_back, turn.inherited) == (first.rolled_back, first.inherited)
            if turn.changes or not is_alike or (marks and marks[-1].turn < turn.number):
                break
            last, index = turn, index + 1
        name = f"turn {first.number}" if first is last else f"turns {first.number}-{last.number}"
        notes = " (inherited)" * first.inherited + " (rolled back)" * first.rolled_back
        yield f"{name}, line {first.line}{notes}" + ("" if first.changes else ": no change")
        for change in sorted(first.changes, key=lambda change: change.line):
            while marks and marks[-1].turn == first.number and marks[-1].line < change.line:
                yield f"-- {describe_mark(marks.pop())}"
            yield f"  line {change.line}: {describe_setting(change)}"
