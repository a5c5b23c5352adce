"""Shows findings as text."""

import textwrap
from collections.abc import Iterable, Iterator

from turncontext.cli.output import one_line
from turncontext.reports.findings import Finding

_WIDTH = 100


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    for finding in findings:
        what = " ".join(filter(None, (finding.kind, finding.section)))
        yield one_line(f"  line {finding.line}: {what}{_turns(finding.turns)}")
        yield from _paragraph(finding.message)
        if finding.cure:
            yield from _paragraph(f"Cure: {finding.cure}")


def _paragraph(text: str) -> list[str]:
    return textwrap.wrap(
        one_line(text),
        _WIDTH,
        initial_indent="    ",
        subsequent_indent="    ",
        break_on_hyphens=False,
        break_long_words=False,
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _turns(numbers: list[int]) -> str:
    if len(numbers) > 1:
        return f", turns {numbers[0]}-{numbers[-1]}"
    return f", turn {numbers[0]}" if numbers else ""
