"""`turncontext audit [PATH…]`."""

import argparse
import sys
from collections.abc import Iterator

from turncontext.cli.database import add_store_option, not_a_url, store_at
from turncontext.cli.findings import counted, finding_lines
from turncontext.cli.labels import describe_source
from turncontext.cli.output import one_line, print_json, print_problem
from turncontext.fragments.errors import TurnContextError
from turncontext.reports.codex.errors import NotARollout
from turncontext.reports.findings import FileReport, Unusable
from turncontext.reports.folders import FoundFile, audit_files, codex_folders, find_files

_PATHS_FOR_A_REASON = 3


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="*",
        type=not_a_url,
        help="files or folders (default: $CODEX_HOME)",
    )
    add_store_option(parser, "each PATH is then a session's name (default: all)")
    parser.add_argument(
        "--redact", action="store_true", help="leave out paths and all conversation text"
    )


def run(arguments: argparse.Namespace) -> int:
    with store_at(arguments.store) as store:
        if store is None:
            results = _audit_paths(arguments.paths or codex_folders(), arguments.redact)
        else:
            from turncontext.reports.store_audit import audit_store

            results = list(audit_store(store, arguments.paths, redact=arguments.redact))
            if not results:
                raise TurnContextError("found no session in that database")
    if arguments.redact:
        for number, result in enumerate(results, 1):
            result.path = f"file {number}"
    reports = [result for result in results if isinstance(result, FileReport)]
    unusable = [result for result in results if isinstance(result, Unusable)]
    for file in unusable:
        print_problem(one_line(f"{file.path}: {file.problem}"))
    if arguments.json:
        print_json({"files": reports, "unusable": unusable})
    elif reports:
        _print_reports(reports)
    if not reports or not all(file.is_stray for file in unusable):
        return 2
    return 1 if any(report.findings for report in reports) else 0


def _audit_paths(paths: list[str], redact: bool) -> list[FileReport | Unusable]:
    files = find_files(paths)
    if not files:
        where = "(redacted)" if redact else ", ".join(paths)
        raise NotARollout(where, "found no .jsonl or .jsonl.zst file")
    finished = dict(_with_progress(files, redact))
    return [finished[file] for file in files]


def _with_progress(
    files: list[FoundFile], redact: bool
) -> Iterator[tuple[FoundFile, FileReport | Unusable]]:
    results = audit_files(files, redact=redact)
    if len(files) == 1 or not (sys.stderr and sys.stderr.isatty()):
        yield from results
        return
    from rich.console import Console
    from rich.progress import Progress

    # No refresh thread: the workers are forked, which is not safe beside one.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as progress:
        total = sum(file.size for file in files)
        task = progress.add_task(f"Auditing {counted(len(files), 'file')}", total=total)
        for file, result in results:
            progress.update(task, advance=file.size, refresh=True)
            yield file, result


def _print_reports(reports: list[FileReport]) -> None:
    faulty = [report for report in reports if report.findings]
    for report in faulty:
        facts = [*describe_source(report), counted(report.turns, "turn")]
        print(one_line(f"{report.path} ({', '.join(facts)})"))
        print(*finding_lines(report.findings), "", sep="\n")
    paths_by_reason: dict[str, list[str]] = {}
    for report in reports:
        for reason in report.not_judged:
            paths_by_reason.setdefault(reason, []).append(report.path)
    for reason, paths in paths_by_reason.items():
        print(f"Settings not judged, because {reason}:")
        print(*(one_line(f"  {path}") for path in paths[:_PATHS_FOR_A_REASON]), sep="\n")
        more = len(paths) - _PATHS_FOR_A_REASON
        print(f"  and {more:,} more, which --json lists\n" if more > 0 else "")
    print(_summary(reports))


def _summary(reports: list[FileReport]) -> str:
    files, counts = counted(len(reports), "file"), [len(r.findings) for r in reports if r.findings]
    summary = f"No findings in {files}"
    if counts:
        summary = f"{counted(sum(counts), 'finding')} in {len(counts):,} of {files}"
    if unjudged := sum(bool(report.not_judged) for report in reports):
        summary += f", but in {counted(unjudged, 'file')} some or all settings could not be judged"
    return summary + "."
