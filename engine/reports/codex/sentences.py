"""Words the audit's findings: what went wrong, the likely cause, and the cure."""

import re
from typing import Any

from turncontext.reports.codex.entries import CodexEntry
from turncontext.reports.codex.mismatches import Fields, Mismatch
from turncontext.reports.codex.records import MISSPELLED_ITEM, NOT_UTF8
from turncontext.reports.codex.rollout import Rollout, RolloutHeader
from turncontext.reports.codex.statements import CodexStatement
from turncontext.reports.codex.thread import ThreadEvent
from turncontext.reports.findings import Finding, quote_value

_PROSE_FIELDS = ("instructions", "text")  # too long to quote
# A redacted report shows these fields only, and only where the value is a plain identifier.
_SAFE_FIELDS = ("name", "sandbox", "approval", "file_system")
_IDENTIFIER = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,63}")

_KEEP_A_COPY = "Keep a copy of the file, then"


def get_title(section: str) -> str:
    """Return what a sentence calls a section."""
    if section == "user_instructions":
        return "project instructions"
    return section.replace("_", " ")


# Findings about settings


class SettingsSentences:
    """Words the findings about one rollout's settings. `redact` leaves out private values."""

    def __init__(self, rollout: Rollout, *, redact: bool) -> None:
        self._rollout = rollout
        self._redact = redact

    def describe_mismatch(
        self, mismatch: Mismatch, line: int, cause: ThreadEvent | None, header: RolloutHeader
    ) -> Finding:
        """Return the finding of a mismatch that has held since `line`."""
        claim = self._describe_belief(mismatch)
        actual = self._describe_truth(mismatch)
        if cause and cause.line == line:  # The belief changed there, and the setting did not.
            contrast = f"Since line {line} the model {claim}, but the settings had {actual}"
        else:
            contrast = f"The model {claim}, but since line {line} the settings had {actual}"
        reason = self._describe_loss(cause) if cause else _explain_missing_update(mismatch)
        message = f"{contrast}; likely cause: {reason}."
        cure = _suggest_cure(mismatch, header)
        return Finding(mismatch.kind, mismatch.section, line, message, cure=cure)

    def describe_duplicate(
        self, repeat: CodexStatement, earlier: CodexStatement, cause: ThreadEvent | None
    ) -> Finding:
        if cause and cause.kind == "rollback":
            place = self._describe_place(cause)
            reason = f"the rollback on {place} kept it, but Codex forgot having sent it"
        else:
            reason = "Codex restates it on some resumes, and when a related setting changes"
        message = (
            f"Line {repeat.line} repeats the statement of the {get_title(repeat.section)} from "
            f"{self._describe_place(earlier)}, which the model still had; likely cause: {reason}."
        )
        cure = "It only costs tokens, until the next compaction drops it."
        return Finding("duplicate", repeat.section, repeat.line, message, cure=cure)

    def _describe_belief(self, mismatch: Mismatch) -> str:
        if mismatch.kind == "missing":
            return f"had no statement of the {get_title(mismatch.section)}"
        believed = self._describe_fields(mismatch.section, mismatch.believed)
        if not mismatch.sources:
            return f"believed {believed} (from its base instructions)"
        places = " and ".join(map(self._describe_place, mismatch.sources))
        return f"believed {believed} (told on {places})"

    def _describe_truth(self, mismatch: Mismatch) -> str:
        if not any(name in _PROSE_FIELDS for name in mismatch.actual):
            return self._describe_fields(mismatch.section, mismatch.actual)
        if mismatch.kind == "missing":
            return "a text for them"
        if all(mismatch.actual.values()):
            return "another text"
        return "no such text"

    def _describe_fields(self, section: str, fields: Fields) -> str:
        phrases = []
        for name, value in fields.items():
            if value is None:
                continue
            if name in _PROSE_FIELDS:
                phrases.append(f"an earlier text of the {get_title(section)}")
            elif name in ("name", "active"):
                phrases.append(f"{get_title(section)} {self._describe_value(name, value)}")
            else:
                phrases.append(f"{name} {self._describe_value(name, value)}")
        return ", ".join(phrases)

    def _describe_value(self, name: str, value: Any) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        is_safe = name in _SAFE_FIELDS and _IDENTIFIER.fullmatch(value)
        if self._redact and not is_safe:
            return "(redacted)"
        if isinstance(value, str):
            return quote_value(value)
        return f"[{', '.join(map(quote_value, value))}]"

    def _describe_loss(self, cause: ThreadEvent) -> str:
        place = self._describe_place(cause)
        if cause.kind == "damage":
            return f"the update was on {place}, which is damaged"
        event = f"the {cause.kind} on {place}"
        if cause.crosses_compaction:
            event += ", reaching past a compaction,"
        return f"{event} dropped the statement, and Codex did not send it again"

    def _describe_place(self, located: CodexStatement | ThreadEvent) -> str:
        if self._rollout.is_own(located.position):
            return f"line {located.line}"
        return f"line {located.line} of a parent rollout"


def _explain_missing_update(mismatch: Mismatch) -> str:
    """Return the likely cause of a mismatch that no event explains."""
    if mismatch.was_never_true:
        return "the statement already differed from the settings when it was sent"
    if mismatch.section == "collaboration_mode" and mismatch.has_no_text:
        return "Codex sends nothing when the new mode has no instructions"
    if mismatch.section == "personality":
        if mismatch.has_no_text:
            return "Codex withdraws nothing when the personality becomes none"
        return "no update was sent, which is harmless if this model has no personalities"
    return "the setting changed and no update was sent"


def _suggest_cure(mismatch: Mismatch, header: RolloutHeader) -> str:
    section = mismatch.section
    if header.rules.compaction_keeps_bundle:
        return "Start a new thread, or continue this one with turncontext.codex.import_rollout."
    if section == "collaboration_mode" and mismatch.has_no_text:
        if header.version < (0, 154):
            return "Compact the thread, or resume it in Codex 0.154 or later."
        return "Compact the thread."
    if section == "model":
        return (
            "Take a turn on another model and switch back, which sends this model's instructions. "
            "They last until the next compaction."
        )
    if section == "personality":
        if mismatch.has_no_text:
            return "Start a new thread with the personality set to none."
        return "Take a turn with another personality and switch back, if this model has them."
    return "Compact the thread, after which Codex states its settings again."


# Findings about lines that Codex skips, or that stop a thread from resuming.
# docs/reference/codex.md has the table, and the releases with which each row was tried.


def describe_damaged_line(
    line: int, problem: str, header: RolloutHeader, *, is_before_header: bool
) -> Finding:
    cure: str | None = f"{_KEEP_A_COPY} delete line {line}."
    if is_before_header and header.is_lost:
        effect = "the header is lost and Codex refuses to resume the file"
        cure = (
            f"{_KEEP_A_COPY} replace the line with another rollout's header, changed to the id in "
            "this file's name."
        )
    elif problem == NOT_UTF8 and header.history_mode != "paginated":
        effect = "Codex refuses to resume the file"
    elif is_before_header:
        effect = (
            "Codex 0.147 and later refuse to resume the file, whose first line must be a header"
        )
        cure = f"{_KEEP_A_COPY} delete line {line} or, if it was this thread's header, repair it."
    elif problem == NOT_UTF8 and header.version < (0, 177):
        effect = "Codex 0.154 refuses to resume the file, while 0.177 skips the line"
    elif problem == MISSPELLED_ITEM:
        effect = "Codex skips an item of its replacement history"
        cure = None
    else:
        effect = "Codex skips it"
        cure = None
    message = f"Line {line} is damaged, so {effect}: {problem}."
    return Finding("damaged", None, line, message, cure=cure)


def describe_byte_order_mark(line: int, *, is_before_header: bool) -> Finding:
    effect = "refuses to resume the file" if is_before_header else "skips it"
    message = (
        f"Line {line} starts with a byte order mark (BOM), so Codex {effect}; "
        "likely cause: an editor saved it so."
    )
    cure = f"{_KEEP_A_COPY} remove the mark, as by saving it as UTF-8 without a BOM."
    return Finding("refused" if is_before_header else "damaged", None, line, message, cure=cure)


def describe_header_without_id(line: int) -> Finding:
    message = f"The header on line {line} has no thread id, so Codex refuses to resume the file."
    cure = f"{_KEEP_A_COPY} give the header the id in the file's name."
    return Finding("refused", None, line, message, cure=cure)


def describe_missing_ordinal(line: int) -> Finding:
    message = (
        f"Line {line}, the last record of a paginated file, has no ordinal, so Codex 0.147 and "
        "later refuse to resume it; likely cause: an older Codex or another program appended to it."
    )
    cure = f'{_KEEP_A_COPY} give line {line} an "ordinal" one higher than the highest before it.'
    return Finding("refused", None, line, message, cure=cure)


def describe_flawed_call(call: CodexEntry, header_line: int, *, is_in_parent: bool) -> Finding:
    """Return the finding of a call. One in a parent's file is reported on the header's line."""
    line = call.line
    place = f"line {call.line}"
    if is_in_parent:
        line = header_line
        place += " of a parent rollout"
    if call.flaw == "name":
        flaw = "control characters in its name"
    else:
        flaw = "arguments that are cut off, or otherwise not valid JSON"
    message = (
        f"The tool call on {place} has {flaw}. Every request repeats it, so a provider may refuse "
        "every resume."
    )
    cure = "Continue with turncontext.codex.import_rollout, which leaves the call out."
    # A parent must not be edited, since a fork counts its bytes. A call in a replacement history
    # shares its line with the rest of that history.
    if not is_in_parent and call.index is None:
        cure += (
            f" Or keep a copy of the file, then delete line {call.line}, the call's output, and "
            "any reasoning that led only to this call."
        )
    return Finding("refused", None, line, message, cure=cure)
