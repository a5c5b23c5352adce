"""Finds what the model was told: the parts of a message that state a setting."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from turncontext.fragments.blocks import read_opening_block
from turncontext.reports.codex.records import Payload, RecordPart
from turncontext.reports.codex.settings import CodexSettings

# The tags of an environment block that each hold one plain value.
ENVIRONMENT_FACTS = ("cwd", "shell", "current_date", "timezone")

_ELEMENT = re.compile(r"<(\w++)>([^<]*+)</\1>")
_PERMISSION_TAG = re.compile("<(?:approval_policy|sandbox_mode|network_access)>")
# Any other word in these tags is taken for a redaction.
_SANDBOXES = ("read-only", "workspace-write", "danger-full-access", "external-sandbox")
_APPROVALS = ("untrusted", "on-failure", "on-request", "never")


class CodexStatement(msgspec.Struct, gc=False):
    """A part of a message that tells the model one section of its settings.

    Attributes:
        facts: The values that it names in tags, by field. None is a value that cannot be read.
        stands_for: The settings that its prose is taken to state. Codex's prose changes between
            releases and is not parsed. `Thread` sets this at the next `turn_context` record.
        turn_id: As stamped on its message.
    """

    section: str
    text: str
    position: int
    line: int
    facts: dict[str, Any] = {}
    stands_for: CodexSettings | None = None
    turn_id: str | None = None

    @property
    def is_in_environment(self) -> bool:
        """Whether it states the permissions in an environment block, as early releases do."""
        return self.section == "permissions" and bool(self.facts)


def find_statements(
    message: Payload, parts: list[RecordPart], position: int, line: int
) -> Iterator[CodexStatement]:
    """Yield the statements in the parts of a user or developer message."""
    labels: list[str] = []
    turn_id = None
    if message.stamp:
        labels = message.stamp.content_item_kinds or []
        turn_id = message.stamp.turn_id

    for index, part in enumerate(parts):
        text = part.text
        if part.type != "input_text" or not text:
            continue
        block = read_opening_block(message.role or "", text)
        # A user can type a marker too, so in a user message the block must be the whole part.
        if block and block.section and (block.whole or message.role == "developer"):
            section = block.section
        elif index < len(labels) and labels[index] == "model.base_instructions":
            section = "model"
        else:
            continue

        if section != "environment":
            yield CodexStatement(section, text, position, line, turn_id=turn_id)
            continue
        elements = _ELEMENT.findall(text)
        if _PERMISSION_TAG.search(text):
            facts = _read_permission_facts(elements)
            yield CodexStatement("permissions", text, position, line, facts)
        facts = _read_environment_facts(text, elements)
        if facts:
            yield CodexStatement(section, text, position, line, facts, turn_id=turn_id)


def is_model_switch(text: str) -> bool:
    return text.lstrip().startswith("<model_switch>")


def _read_permission_facts(elements: list[tuple[str, str]]) -> dict[str, Any]:
    """Return at least one fact, since `is_in_environment` goes by that."""
    facts: dict[str, Any] = {}
    for tag, content in elements:
        value = content.strip()
        if tag == "sandbox_mode":
            facts["sandbox"] = value if value in _SANDBOXES else None
        elif tag == "approval_policy":
            facts["approval"] = value if value in _APPROVALS else None
        elif tag == "network_access":
            facts["network_access"] = {"enabled": True, "restricted": False}.get(value)
        elif tag == "root":
            facts.setdefault("writable_roots", []).append(value)
    return facts or {"sandbox": None}


def _read_environment_facts(block: str, elements: list[tuple[str, str]]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for tag, value in elements:
        if tag in ENVIRONMENT_FACTS:
            facts[tag] = value
        elif tag in ("allowed", "denied"):
            domains = facts.setdefault(f"{tag}_domains", [])
            domains.extend(domain.strip() for domain in value.split(","))
    if "<environments>" in block:
        # The block lists several environments, and any of them may be the turn's.
        if "cwd" in facts:
            facts["cwd"] = None
    elif "<filesystem>" in block:
        facts["file_system"] = _read_file_system(block)
    return facts


def _read_file_system(block: str) -> str | None:
    """Return None for a profile that could be recorded as more than one kind of sandbox."""
    if '<permission_profile type="disabled"' in block:
        return "unrestricted"
    may_write_anywhere = '"write"><special>:root<' in block or '"write"><path>/<' in block
    if '<file_system type="restricted"' in block and not may_write_anywhere:
        return "restricted"
    return None
