"""Finds the parts of a message that tell the model a setting, and the values in their tags."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from turncontext.fragments.blocks import read_opening_block
from turncontext.reports.codex.reading.records import Payload, RecordPart
from turncontext.reports.codex.reading.settings import CodexSettings

ENVIRONMENT_FACTS = ("cwd", "shell", "current_date", "timezone")

_ELEMENT = re.compile(r"<(\w++)>([^<]*+)</\1>")
_PERMISSION_TAG = re.compile("<(?:approval_policy|sandbox_mode|network_access)>")
# Any other word in these tags is taken for a redaction.
_SANDBOXES = ("read-only", "workspace-write", "danger-full-access", "external-sandbox")
_APPROVALS = ("untrusted", "on-failure", "on-request", "never")


class CodexStatement(msgspec.Struct, gc=False):
    """A part that tells the model a setting.

    The values that it names in tags are its `facts`. Its prose changes between releases, so for
    the rest it is taken to stand for the settings of the next `turn_context`.
    """

    section: str
    text: str
    position: int
    line: int
    facts: dict[str, Any] = {}  # None: it is stated, in a form that cannot be read
    stands_for: CodexSettings | None = None
    turn_id: str | None = None

    @property
    def is_in_environment(self) -> bool:
        """Early releases state the permissions in the environment block."""
        return self.section == "permissions" and bool(self.facts)


def statements_in(
    item: Payload, parts: list[RecordPart], position: int, line: int
) -> Iterator[CodexStatement]:
    labels = (item.stamp and item.stamp.content_item_kinds) or []
    turn_id = item.stamp.turn_id if item.stamp else None
    for index, part in enumerate(parts):
        if part.type != "input_text" or not (text := part.text):
            continue
        found = read_opening_block(item.role or "", text)
        if found and found.section and (found.whole or item.role == "developer"):
            section = found.section
        elif labels[index : index + 1] == ["model.base_instructions"]:
            section = "model"
        else:
            continue
        if section != "environment":
            yield CodexStatement(section, text, position, line, turn_id=turn_id)
            continue
        elements = _ELEMENT.findall(text)
        if _PERMISSION_TAG.search(text):
            yield CodexStatement("permissions", text, position, line, _permission_facts(elements))
        if facts := _environment_facts(text, elements):
            yield CodexStatement(section, text, position, line, facts, turn_id=turn_id)


def _permission_facts(elements: list[tuple[str, str]]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for tag, content in elements:
        value = content.strip()
        if tag == "sandbox_mode":
            facts["sandbox"] = value if value in _SANDBOXES else None
        elif tag == "approval_policy":
            facts["approval"] = value if value in _APPROVALS else None
        elif tag == "network_access":
            facts[tag] = {"enabled": True, "restricted": False}.get(value)
        elif tag == "root":
            facts.setdefault("writable_roots", []).append(value)
    return facts or {"sandbox": None}


def _environment_facts(block: str, elements: list[tuple[str, str]]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for tag, value in elements:
        if tag in ENVIRONMENT_FACTS:
            facts[tag] = value
        elif tag in ("allowed", "denied"):
            facts.setdefault(f"{tag}_domains", []).extend(map(str.strip, value.split(",")))
    if "<environments>" in block:  # several, of which any may be the turn's
        return facts | {"cwd": None} if "cwd" in facts else facts
    if "<filesystem>" in block:
        facts["file_system"] = _file_system(block)
    return facts


def _file_system(block: str) -> str | None:
    """None for a profile that could be recorded as more than one kind of sandbox."""
    if '<permission_profile type="disabled"' in block:
        return "unrestricted"
    may_write_anywhere = '"write"><special>:root<' in block or '"write"><path>/<' in block
    is_restricted = '<file_system type="restricted"' in block and not may_write_anywhere
    return "restricted" if is_restricted else None
