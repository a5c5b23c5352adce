"""`turncontext timeline FILE`: shows which settings changed on which turn."""

import argparse
import os
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import asdict

from turncontext.cli.output import FINE, format_findings, print_json, refuse_database_url
from turncontext.fragments.errors import InvalidValue
from turncontext.reports.escaping import escape_line
from turncontext.reports.labels import (
    describe_count,
    describe_mark,
    describe_setting_change,
    describe_size,
    describe_source,
    describe_value,
    remove_isolates,
)
from turncontext.reports.page import render_page
from turncontext.reports.sources import timeline
from turncontext.reports.timeline import Mark, RequestUsage, Timeline, TimelineTurn, leave_out

_OWNER_ONLY = 0o600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        type=refuse_database_url,
        help="a Codex rollout or a turncontext log",
    )
    parser.add_argument("--html", metavar="FILE", help="write a self-contained page")
    parser.add_argument(
        "--without",
        metavar="SECTION",
        action="append",
        default=[],
        help="leave this section out, but not its findings; may be repeated",
    )


def run(arguments: argparse.Namespace) -> int:
    """Print the timeline, or write it as a page. Findings leave the exit status at 0."""
    page_path = arguments.html
    if page_path and _may_hold_a_session(page_path, arguments.file):
        raise InvalidValue(f"--html {page_path} could overwrite a session; name a new .html file")
    with arguments.store as store:
        result = timeline(arguments.file, store=store)
    result = leave_out(result, arguments.without)
    if page_path:
        page = render_page(result)
        _write_privately(page_path, page)

    if arguments.json:
        print_json(_build_document(result))
    elif page_path:
        print(escape_line(f"Wrote {page_path} ({describe_count(len(result.turns), 'turn')})."))
    else:
        for line in _format_timeline(result):
            print(escape_line(line))
    return FINE


def _write_privately(path: str, page: str) -> None:
    """Write a file that only its owner may read, as is true of the log that the page quotes."""
    if os.path.isfile(path):
        os.chmod(path, _OWNER_ONLY)
    with open(path, "w", encoding="utf-8", opener=partial(os.open, mode=_OWNER_ONLY)) as file:
        file.write(page)


def _may_hold_a_session(page_path: str, source_path: str) -> bool:
    if page_path.endswith((".jsonl", ".zst")):
        return True
    both_exist = os.path.exists(page_path) and os.path.exists(source_path)
    return both_exist and os.path.samefile(page_path, source_path)


def _build_document(result: Timeline) -> dict[str, object]:
    """Return the timeline without the turns' statements and requests, which only the page shows."""
    turns = [asdict(turn) for turn in result.turns]
    for turn in turns:
        del turn["statements"]
        del turn["requests"]
    return asdict(result) | {"turns": turns}


def _format_timeline(result: Timeline) -> Iterator[str]:
    facts = [*describe_source(result), describe_count(len(result.turns), "turn")]
    if result.without:
        facts.append(f"without {', '.join(result.without)}")
    yield f"{result.path} ({', '.join(facts)})"
    yield ""

    inherited = [value for value in result.settings if value.turn == 0]
    if inherited:
        yield "in force at the start"
        for value in inherited:
            yield f"  {value.section}: {remove_isolates(describe_value(value.fields or {}))}"
    yield from _format_turns_and_marks(result)

    for reason in result.not_judged:
        yield ""
        yield f"Settings not judged, because {reason}."
    if result.findings:
        yield ""
        yield "Findings"
        yield from format_findings(result.findings)

    if result.usage:
        yield ""
        yield "Tokens by request, as the provider reported them"
        yield from _format_usage(result.usage)

    yield ""
    yield "Bytes by record type"
    total = sum(result.bytes_by_type.values())
    for kind, size in result.bytes_by_type.items():
        yield f"  {describe_size(size):>9} {size / total:>4.0%}  {kind}"


def _format_usage(requests: Sequence[RequestUsage]) -> Iterator[str]:
    rows = [["turn", "line", "input", "from cache", "share", "to cache", "output"]]
    for request in requests:
        rows.append([str(request.turn), str(request.line), *_format_counts([request])])
    rows.append(["all", "", *_format_counts(requests)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.rjust, row, widths))


def _format_counts(requests: Sequence[RequestUsage]) -> list[str]:
    """Return the cells for the sums of some requests' counts."""
    whole_input = sum(request.input for request in requests)
    read = sum(request.cache_read for request in requests)
    written = sum(request.cache_write for request in requests)
    output = sum(request.output for request in requests)
    # Some servers report more cached tokens than input. Rounding down keeps 100% for a whole hit.
    percent = min(100 * read // max(whole_input, 1), 100)
    return [f"{whole_input:,}", f"{read:,}", f"{percent}%", f"{written:,}", f"{output:,}"]


def _format_turns_and_marks(result: Timeline) -> Iterator[str]:
    """Yield the turns, their changes and the marks, in the order in which they happened.

    Consecutive turns in which nothing changed share one line, unless a mark lies between them.
    """
    turns = deque(result.turns)
    marks = deque(sorted(result.marks, key=lambda mark: (mark.turn, mark.line)))
    while turns:
        first = turns.popleft()
        while marks and marks[0].turn < first.number:
            yield _format_mark(marks.popleft())

        last = first
        while turns and _can_share_a_line(first, turns[0]):
            if marks and marks[0].turn < turns[0].number:
                break
            last = turns.popleft()
        yield _format_turn_heading(first, last)

        for change in sorted(first.changes, key=lambda change: change.line):
            while marks and marks[0].turn == first.number and marks[0].line < change.line:
                yield _format_mark(marks.popleft())
            yield f"  line {change.line}: {remove_isolates(describe_setting_change(change))}"
    yield from map(_format_mark, marks)


def _can_share_a_line(one: TimelineTurn, other: TimelineTurn) -> bool:
    if one.changes or other.changes:
        return False
    return one.rolled_back == other.rolled_back and one.inherited == other.inherited


def _format_turn_heading(first: TimelineTurn, last: TimelineTurn) -> str:
    if first is last:
        heading = f"turn {first.number}, line {first.line}"
    else:
        heading = f"turns {first.number}-{last.number}, line {first.line}"
    if first.inherited:
        heading += " (inherited)"
    if first.rolled_back:
        heading += " (rolled back)"
    if not first.changes:
        heading += ": no change"
    return heading


def _format_mark(mark: Mark) -> str:
    return f"-- {remove_isolates(describe_mark(mark))}"
