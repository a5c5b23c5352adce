"""`turncontext audit [PATH…]`: compares the recorded settings with what the model was told."""

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from turncontext.cli.output import (
    FINE,
    FOUND_FAULTS,
    UNUSABLE_INPUT,
    format_findings,
    print_json,
    print_problem,
    refuse_database_url,
)
from turncontext.fragments.errors import TurnContextError
from turncontext.reports.codex.errors import NotARollout
from turncontext.reports.escaping import escape_line
from turncontext.reports.findings import FileReport, Unusable
from turncontext.reports.folders import FoundFile, audit_files, codex_folders, find_files
from turncontext.reports.labels import describe_count, describe_source

if TYPE_CHECKING:
    from turncontext.session.stores.interface import Store

_Result = FileReport | Unusable

_MAX_PATHS_PER_REASON = 3  # in the list of files whose settings were not judged


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="*",
        type=refuse_database_url,
        help="files or folders (default: $CODEX_HOME)",
    )
    parser.add_argument(
        "--redact", action="store_true", help="leave out paths and all conversation text"
    )


def run(arguments: argparse.Namespace) -> int:
    """Print the findings of every file that can be read, and a line for each that cannot."""
    with arguments.store as store:
        if store is None:
            results = _audit_paths(arguments.paths or codex_folders(), arguments.redact)
        else:
            results = _audit_sessions(store, arguments.paths, arguments.redact)
    if arguments.redact:
        for number, result in enumerate(results, start=1):
            result.path = f"file {number}"

    reports = [result for result in results if isinstance(result, FileReport)]
    unusable = [result for result in results if isinstance(result, Unusable)]
    for file in unusable:
        print_problem(escape_line(f"{file.path}: {file.problem}"))
    if arguments.json:
        print_json({"files": reports, "unusable": unusable})
    elif reports:
        _print_findings(reports)
        _print_not_judged(reports)
        print(_summarise(reports))
    return _choose_status(reports, unusable)


def _choose_status(reports: list[FileReport], unusable: list[Unusable]) -> int:
    missed_a_session = any(not file.is_stray for file in unusable)
    if missed_a_session or not reports:
        return UNUSABLE_INPUT
    if any(report.findings for report in reports):
        return FOUND_FAULTS
    return FINE


def _audit_sessions(store: "Store", names: list[str], redact: bool) -> list[_Result]:
    from turncontext.reports.log_source import audit_store  # An audit of files does without it.

    results = list(audit_store(store, names, redact=redact))
    if not results:
        raise TurnContextError("found no session in that database")
    return results


def _audit_paths(paths: list[str], redact: bool) -> list[_Result]:
    """Return the results in the order in which the files were found, whichever finished first."""
    files = find_files(paths)
    if not files:
        where = "(redacted)" if redact else ", ".join(paths)
        raise NotARollout(where, "found no .jsonl or .jsonl.zst file")
    finished = audit_files(files, redact=redact)
    has_terminal = sys.stderr is not None and sys.stderr.isatty()
    if has_terminal and len(files) > 1:
        finished = _show_progress(files, finished)
    result_by_file = dict(finished)
    return [result_by_file[file] for file in files]


def _show_progress(
    files: list[FoundFile], finished: Iterator[tuple[FoundFile, _Result]]
) -> Iterator[tuple[FoundFile, _Result]]:
    """Pass on each finished file, and advance a bar on standard error by its size."""
    from rich.console import Console
    from rich.progress import Progress

    # `auto_refresh` would start a thread, and the workers cannot be forked safely beside one.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as progress:
        title = f"Auditing {describe_count(len(files), 'file')}"
        task = progress.add_task(title, total=sum(file.size for file in files))
        for file, result in finished:
            progress.update(task, advance=file.size, refresh=True)
            yield file, result


def _print_findings(reports: list[FileReport]) -> None:
    for report in reports:
        if not report.findings:
            continue
        facts = [*describe_source(report), describe_count(report.turns, "turn")]
        print(escape_line(f"{report.path} ({', '.join(facts)})"))
        for line in format_findings(report.findings):
            print(line)
        print()


def _print_not_judged(reports: list[FileReport]) -> None:
    """Print each reason for not judging settings once, with the first files that it applies to."""
    paths_by_reason: dict[str, list[str]] = {}
    for report in reports:
        for reason in report.not_judged:
            paths_by_reason.setdefault(reason, []).append(report.path)
    for reason, paths in paths_by_reason.items():
        print(f"Settings not judged, because {reason}:")
        for path in paths[:_MAX_PATHS_PER_REASON]:
            print(escape_line(f"  {path}"))
        left_out = len(paths) - _MAX_PATHS_PER_REASON
        if left_out > 0:
            print(f"  and {left_out:,} more, which --json lists")
        print()


def _summarise(reports: list[FileReport]) -> str:
    all_files = describe_count(len(reports), "file")
    faulty = [report for report in reports if report.findings]
    if faulty:
        findings = describe_count(sum(len(report.findings) for report in faulty), "finding")
        summary = f"{findings} in {len(faulty):,} of {all_files}"
    else:
        summary = f"No findings in {all_files}"

    not_judged = [report for report in reports if report.not_judged]
    if not_judged:
        some_files = describe_count(len(not_judged), "file")
        summary += f", but in {some_files} some or all settings could not be judged"
    return summary + "."
