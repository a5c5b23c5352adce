"""The exit statuses, and the output that more than one command prints.

Text from a file or a server must pass through `reports.escaping` on its way to the terminal.
"""

import argparse
import sys
import textwrap
from collections.abc import Iterable, Iterator

from turncontext.fragments.passwords import names_a_database
from turncontext.reports.escaping import encode_json, escape_controls, escape_line
from turncontext.reports.findings import Finding

FINE = 0
FOUND_FAULTS = 1
UNUSABLE_INPUT = 2
INTERRUPTED = 130  # What a shell reports for a process that Ctrl-C ended.

_PARAGRAPH_WIDTH = 100


def print_json(document: object) -> None:
    """Print one line of JSON in UTF-8, whatever the terminal's encoding is."""
    sys.stdout.flush()
    sys.stdout.buffer.writelines((encode_json(document), b"\n"))


def print_problem(message: str) -> None:
    """Print to standard error, with control characters escaped."""
    # Python sets a closed stream to None, and `print` would then write to standard output.
    if sys.stderr is not None:
        print(f"turncontext: {escape_controls(message)}", file=sys.stderr)


def refuse_database_url(word: str) -> str:
    """Return a file argument, unless it is a database URL. Pass this to argparse as a `type`.

    The error for a missing file names the file, which here would print the URL's password.
    """
    if names_a_database(word):
        raise argparse.ArgumentTypeError("a database URL goes after --store")
    return word


def format_findings(findings: Iterable[Finding]) -> Iterator[str]:
    """Yield the escaped lines of each finding: a heading, its message, and its cure if any."""
    for finding in findings:
        yield escape_line(_format_heading(finding))
        yield from _wrap_paragraph(finding.message)
        if finding.cure:
            yield from _wrap_paragraph(f"Cure: {finding.cure}")


def _format_heading(finding: Finding) -> str:
    heading = f"  line {finding.line}: {finding.kind}"
    if finding.section:
        heading += f" {finding.section}"
    if len(finding.turns) == 1:
        heading += f", turn {finding.turns[0]}"
    elif finding.turns:
        heading += f", turns {finding.turns[0]}-{finding.turns[-1]}"
    return heading


def _wrap_paragraph(text: str) -> list[str]:
    return textwrap.wrap(
        escape_line(text),
        _PARAGRAPH_WIDTH,
        initial_indent="    ",
        subsequent_indent="    ",
        break_on_hyphens=False,
        break_long_words=False,
    )
