"""Words a finding: what the model believed, what was true, since when, why, and what cures it."""

import re
from typing import Any

from turncontext.reports.codex.judging.beliefs import Fields, Mismatch
from turncontext.reports.codex.reading.header import RolloutHeader
from turncontext.reports.codex.reading.rollout import Rollout
from turncontext.reports.codex.reading.statements import CodexStatement
from turncontext.reports.codex.replaying.observer import ThreadEvent
from turncontext.reports.findings import quoted

DUPLICATE_CURE = "It only costs tokens, until the next compaction drops it."

_PROSE = ("instructions", "text")
# A redacted report shows these fields only, and only where the value is a plain identifier.
_SAFE_FIELDS = ("name", "sandbox", "approval", "file_system")
_IDENTIFIER = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,63}")


def title(section: str) -> str:
    return "project instructions" if section == "user_instructions" else section.replace("_", " ")


class Sentences:
    def __init__(self, rollout: Rollout, *, redact: bool) -> None:
        self._rollout, self._redact = rollout, redact

    def mismatch(self, mismatch: Mismatch, line: int, cause: ThreadEvent | None) -> str:
        section, places = mismatch.section, " and ".join(map(self._place, mismatch.sources))
        actual = _values(section, mismatch.actual, self._redact)
        if any(name in _PROSE for name in mismatch.actual):
            actual = "another text" if all(mismatch.actual.values()) else "no such text"
            actual = "a text for them" if mismatch.kind == "missing" else actual
        if mismatch.kind == "missing":
            claim = f"had no statement of the {title(section)}"
        else:
            origin = f"told on {places}" if places else "from its base instructions"
            believed = _values(section, mismatch.believed, self._redact)
            claim = f"believed {believed} ({origin})"
        why = self._loss(cause) if cause else _unannounced(mismatch)
        if cause and cause.line == line:  # the belief changed there, and the setting did not
            contrast = f"Since line {line} the model {claim}, but the settings had {actual}"
        else:
            contrast = f"The model {claim}, but since line {line} the settings had {actual}"
        return f"{contrast}; likely cause: {why}."

    def duplicate(
        self, repeat: CodexStatement, earlier: CodexStatement, cause: ThreadEvent | None
    ) -> str:
        why = "Codex restates it on some resumes, and when a related setting changes"
        if cause and cause.kind == "rollback":
            why = f"the rollback on {self._place(cause)} kept it, but Codex forgot having sent it"
        return (
            f"Line {repeat.line} repeats the statement of the {title(repeat.section)} from "
            f"{self._place(earlier)}, which the model still had; likely cause: {why}."
        )

    def _loss(self, cause: ThreadEvent) -> str:
        if cause.kind == "damage":
            return f"the update was on {self._place(cause)}, which is damaged"
        across = ", reaching past a compaction," if cause.crosses_compaction else ""
        return (
            f"the {cause.kind} on {self._place(cause)}{across} dropped the statement, "
            "and Codex did not send it again"
        )

    def _place(self, thing: CodexStatement | ThreadEvent) -> str:
        in_parent = self._rollout.parent_at(thing.position)
        return f"line {thing.line}" + (" of a parent rollout" if in_parent else "")


def cure_of(mismatch: Mismatch, header: RolloutHeader) -> str:
    """Where Codex has none, a session that takes the thread over states what is true."""
    section = mismatch.section
    if header.rules.compaction_keeps_bundle:
        return "Start a new thread, or continue this one with turncontext.codex.import_rollout."
    if section == "collaboration_mode" and mismatch.has_no_text:
        or_resume = ", or resume it in Codex 0.154 or later" * (header.version < (0, 154))
        return f"Compact the thread{or_resume}."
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


def _unannounced(mismatch: Mismatch) -> str:
    if mismatch.was_never_true:
        return "the statement already differed from the settings when it was sent"
    if mismatch.section == "collaboration_mode" and mismatch.has_no_text:
        return "Codex sends nothing when the new mode has no instructions"
    if mismatch.section == "personality":
        if mismatch.has_no_text:
            return "Codex withdraws nothing when the personality becomes none"
        return "no update was sent, which is harmless if this model has no personalities"
    return "the setting changed and no update was sent"


def _values(section: str, fields: Fields, redact: bool) -> str:
    return ", ".join(
        f"an earlier text of the {title(section)}"
        if name in _PROSE
        else f"{title(section) if name in ('name', 'active') else name} {_value(name, v, redact)}"
        for name, v in fields.items()
        if v is not None
    )


def _value(name: str, value: Any, redact: bool) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if redact and not (name in _SAFE_FIELDS and _IDENTIFIER.fullmatch(value)):
        return "(redacted)"
    return quoted(value) if isinstance(value, str) else f"[{', '.join(map(quoted, value))}]"
