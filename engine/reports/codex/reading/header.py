"""A session's header, and the rules that follow from the release that wrote it."""

import codecs
import re
from itertools import filterfalse, islice
from typing import Any, NamedTuple

from turncontext.reports.codex.errors import NotARollout, UnreadableRollout
from turncontext.reports.codex.reading.line_file import LineFile
from turncontext.reports.codex.reading.records import (
    DamagedLine,
    decode_whole,
    is_blank,
    table,
    text,
)

# The first releases with each behaviour. docs/codex.md has the table.
_SHELL_RESULTS_BECOME_TEXT = (0, 45)
_COMPACTION_LEAVES_BUNDLE_OUT = (0, 111)
_SHELL_RESULTS_ARE_SENT_AS_RECORDED = (0, 132)
_ROLLBACK_DROPS_FIRST_MODEL_SWITCH = (0, 147)
_ROLLBACK_UNDOES_COMPACTION = (0, 153)
_NEWEST = (10**9, 0)

_LINES_TO_FIND_HEADER = 100


class ReleaseRules(NamedTuple):
    compaction_keeps_bundle: bool
    rollback_drops_first_model_switch: bool
    rollback_undoes_compaction: bool
    sends_shell_results_as_text: bool = False


class RolloutHeader(NamedTuple):
    id: str | None = None
    release: str | None = None
    forked_from: str | None = None
    history_mode: str | None = None
    history_base: dict[str, Any] | None = None
    base_instructions: str | None = None
    base_model: str | None = None  # whose the base instructions are, where that is recorded
    has_custom_instructions: bool = False
    is_lost: bool = False  # to damage

    @property
    def version(self) -> tuple[int, int]:
        """A file that names no release, or the 0.0.0 of a source build, counts as the newest."""
        found = re.match(r"\D{0,20}(\d{1,9})\.(\d{1,9})", self.release or "")
        release = (int(found[1]), int(found[2])) if found else (0, 0)
        return _NEWEST if release == (0, 0) else release

    @property
    def rules(self) -> ReleaseRules:
        release = self.version
        return ReleaseRules(
            release < _COMPACTION_LEAVES_BUNDLE_OUT,
            release >= _ROLLBACK_DROPS_FIRST_MODEL_SWITCH,
            release >= _ROLLBACK_UNDOES_COMPACTION,
            _SHELL_RESULTS_BECOME_TEXT <= release < _SHELL_RESULTS_ARE_SENT_AS_RECORDED,
        )


def header_in(record: dict[str, Any]) -> RolloutHeader | None:
    if record.get("type") == "session_meta":
        meta = table(record.get("payload"))
    elif "type" not in record and text(record.get("id")) and _is_bare_header(record):
        meta = record
    else:
        return None
    base = table(meta.get("base_instructions"))
    provenance = table(base.get("provenance"))
    return RolloutHeader(
        id=text(meta.get("id")),
        release=text(meta.get("cli_version")),
        forked_from=text(meta.get("forked_from_id")),
        history_mode=text(meta.get("history_mode")),
        history_base=table(meta.get("history_base")) or None,
        base_instructions=text(base.get("text")),
        base_model=text(provenance.get("model")),
        has_custom_instructions=provenance.get("type") == "custom",
    )


def read_header(file: LineFile) -> RolloutHeader:
    """The first header. If damage took it, a blank one lets the rest be read."""
    problem, is_damaged, has_records = "it is empty", False, False
    for line in islice(filterfalse(is_blank, file.lines()), _LINES_TO_FIND_HEADER):
        if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not is_damaged:
            problem = "it is in UTF-16; save it as UTF-8"
            break
        problem = "it does not start with a session header, one JSON record a line"
        try:
            record = decode_whole(line)
        except DamagedLine:
            is_damaged = is_damaged or not has_records
            continue
        except RecursionError:
            raise nested_too_deeply(file.path) from None
        if header := header_in(record):
            if header.history_mode not in (None, "legacy", "paginated"):
                raise UnreadableRollout(
                    file.path, "its history_mode is unknown", repr(header.history_mode[:40])
                )
            return header
        has_records = has_records or record.get("type") in ("response_item", "event_msg")
        if has_records and is_damaged:
            return RolloutHeader(is_lost=True)
    raise NotARollout(file.path, f"not a Codex rollout: {problem}")


def nested_too_deeply(path: str) -> UnreadableRollout:
    return UnreadableRollout(path, "a line is nested too deeply, past Python's recursion limit")


def _is_bare_header(record: dict[str, Any]) -> bool:
    """Many a JSONL file has an id and a time on each line, so other keys count against it."""
    return "timestamp" in record and (
        "instructions" in record or record.keys() <= {"id", "timestamp", "git"}
    )
