"""Findings for the lines that Codex skips, and those that stop a thread from resuming at all.

docs/codex.md has the table, and the releases with which each row was tried.
"""

from turncontext.reports.codex.reading.entries import CodexEntry
from turncontext.reports.codex.reading.header import RolloutHeader
from turncontext.reports.codex.reading.records import NOT_UTF8
from turncontext.reports.findings import Finding

_SKIPS_INVALID_UTF8_IF_PAGINATED = (0, 177)
_IN_A_COPY = "Keep a copy of the file, then"
_RESTORE_HEADER = (
    f"{_IN_A_COPY} replace the line with another rollout's header, changed to the id in this "
    "file's name."
)


def damaged_line(line: int, problem: str, header: RolloutHeader, *, is_early: bool) -> Finding:
    """`is_early` if the header has yet to come."""
    cure: str | None = f"{_IN_A_COPY} delete line {line}."
    if is_early and header.is_lost:
        effect, cure = "the header is lost and Codex refuses to resume the file", _RESTORE_HEADER
    elif problem == NOT_UTF8 and header.history_mode != "paginated":
        effect = "Codex refuses to resume the file"
    elif is_early:
        effect = (
            "Codex 0.147 and later refuse to resume the file, whose first line must be a header"
        )
        cure = f"{_IN_A_COPY} delete line {line} or, if it was this thread's header, repair it."
    elif problem == NOT_UTF8 and header.version < _SKIPS_INVALID_UTF8_IF_PAGINATED:
        effect = "Codex 0.154 refuses to resume the file, while 0.177 skips the line"
    else:
        effect, cure = "Codex skips it", None
    message = f"Line {line} is damaged, so {effect}: {problem}."
    return Finding("damaged", None, line, message, cure=cure)


def byte_order_mark(line: int, *, is_early: bool) -> Finding:
    effect = "refuses to resume the file" if is_early else "skips it"
    message = (
        f"Line {line} starts with a byte order mark (BOM), so Codex {effect}; "
        "likely cause: an editor saved it so."
    )
    cure = f"{_IN_A_COPY} remove the mark, as by saving it as UTF-8 without a BOM."
    return Finding("refused" if is_early else "damaged", None, line, message, cure=cure)


def header_without_id(line: int) -> Finding:
    message = f"The header on line {line} has no thread id, so Codex refuses to resume the file."
    cure = f"{_IN_A_COPY} give the header the id in the file's name."
    return Finding("refused", None, line, message, cure=cure)


def last_record_without_ordinal(line: int) -> Finding:
    message = (
        f"Line {line}, the last record of a paginated file, has no ordinal, so Codex 0.147 and "
        "later refuse to resume it; likely cause: an older Codex or another program appended to it."
    )
    cure = f'{_IN_A_COPY} give line {line} an "ordinal" one higher than the highest before it.'
    return Finding("refused", None, line, message, cure=cure)


def flawed_call(entry: CodexEntry, inherited_on: int | None) -> Finding:
    """`inherited_on` is the line of the header, if the call lies in a parent's file."""
    place = f"line {entry.line}" + (" of a parent rollout" if inherited_on else "")
    flaw = (
        "control characters in its name"
        if entry.flaw == "name"
        else "arguments that are cut off, or otherwise not valid JSON"
    )
    message = (
        f"The tool call on {place} has {flaw}. Every request repeats it, so a provider may refuse "
        "every resume."
    )
    cure = "Continue with turncontext.codex.import_rollout, which leaves the call out."
    if not inherited_on and entry.index is None:  # a fork counts its parent's bytes
        cure += (
            f" Or keep a copy of the file, then delete line {entry.line}, the call's output, and "
            "any reasoning that led only to this call."
        )
    return Finding("refused", None, inherited_on or entry.line, message, cure=cure)
