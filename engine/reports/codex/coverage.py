"""Decides which settings a session's records allow the audit to judge, and says why not.

A user can switch a section off, and can strip a file's text or its messages before sharing it. The
model would then seem to have been told nothing. So a finding about settings is reported only if
the session shows that such statements were sent and recorded.
"""

from collections.abc import Iterable

from turncontext.fragments.catalog import SECTIONS
from turncontext.reports.codex.sentences import get_title
from turncontext.reports.codex.settings import CodexSettings
from turncontext.reports.codex.statements import CodexStatement
from turncontext.reports.codex.turns import CodexTurn
from turncontext.reports.findings import Finding

_SECTIONS_IN_USER_MESSAGES = ("environment", "user_instructions")
_NO_SETTINGS = CodexSettings()


class Coverage:
    """What one session's records hold. Ask it only once the session has ended."""

    def __init__(self) -> None:
        self._stated_sections: set[str] = set()
        self._redacted_fields: set[str] = set()
        self._last_settings: CodexSettings | None = None
        self._has_messages = False
        self._turns = 0
        self._turns_without_settings = 0

    def note_statement(self, statement: CodexStatement) -> None:
        if statement.section in SECTIONS:
            self._stated_sections.add(statement.section)

    def note_turn(self, turn: CodexTurn) -> None:
        if turn.has_message:
            self._has_messages = True
        if not turn.number:  # It is in a parent's file.
            return
        self._turns += 1
        if turn.settings in (None, _NO_SETTINGS):
            self._turns_without_settings += 1
        if turn.settings and turn.settings is not self._last_settings:
            self._last_settings = turn.settings
            self._redacted_fields.update(turn.settings.find_redacted_fields())

    def supports(self, finding: Finding) -> bool:
        """Return whether the records are whole enough to report this finding."""
        if finding.kind not in ("stale", "missing"):
            return True
        if not (self._has_messages and self._has_basic_statements):
            return False
        if finding.kind == "missing":
            return finding.section in self._stated_sections
        return finding.section in _SECTIONS_IN_USER_MESSAGES or self._has_developer_statements

    def explain_gaps(self, findings: Iterable[Finding]) -> list[str]:
        """Return why some or all settings were not judged, given every finding, supported or not.

        The reasons quote nothing from the file, so a redacted report keeps them.
        """
        if not self._turns:
            return []
        if self._turns_without_settings == self._turns:
            return ["no turn records its settings"]
        if not self._has_messages:
            return ["the messages have been removed"]
        if not self._has_basic_statements:
            return [
                "no message states the permissions or the environment, as when text is redacted"
            ]

        gaps = []
        if self._turns_without_settings:
            gaps.append("some turns record no settings")
        if self._redacted_fields:
            fields = ", ".join(sorted(self._redacted_fields))
            gaps.append(f"these recorded values look redacted: {fields}")
        if not self._has_developer_statements:
            gaps.append("no developer message states a setting, as when text is redacted")
            return gaps
        unstated = {
            finding.section
            for finding in findings
            if finding.section and not self.supports(finding)
        }
        for title in map(get_title, sorted(unstated)):
            gaps.append(f"no message states the {title}, which may be switched off or redacted")
        return gaps

    @property
    def _has_basic_statements(self) -> bool:
        return "permissions" in self._stated_sections or "environment" in self._stated_sections

    @property
    def _has_developer_statements(self) -> bool:
        return not self._stated_sections.issubset(_SECTIONS_IN_USER_MESSAGES)
