"""Decides which settings a session's records allow the audit to judge, and says why not."""

from collections.abc import Iterable, Iterator

from turncontext.fragments.catalog import SECTIONS
from turncontext.reports.codex.judging.placeholders import redacted_fields
from turncontext.reports.codex.judging.sentences import title
from turncontext.reports.codex.reading.settings import CodexSettings
from turncontext.reports.codex.reading.statements import CodexStatement
from turncontext.reports.codex.replaying.observer import CodexTurn
from turncontext.reports.findings import Finding

_USER_SECTIONS = ("environment", "user_instructions")
_NO_SETTINGS = CodexSettings()


class Coverage:
    """A section can be switched off, and a shared file may have lost its text or its items."""

    def __init__(self) -> None:
        self._shown: set[str] = set()  # the sections that the session states somewhere
        self._redacted: set[str] = set()  # fields of the recorded settings
        self._settings: CodexSettings | None = None  # of the last turn
        self._has_messages = False
        self._turns = self._turns_without_settings = 0

    def note_statement(self, statement: CodexStatement) -> None:
        if statement.section in SECTIONS:
            self._shown.add(statement.section)

    def note_turn(self, turn: CodexTurn) -> None:
        self._has_messages |= turn.has_message
        if turn.number:
            self._turns += 1
            self._turns_without_settings += turn.settings in (None, _NO_SETTINGS)
            if turn.settings and turn.settings is not self._settings:
                self._settings = turn.settings
                self._redacted.update(redacted_fields(turn.settings))

    def admits(self, finding: Finding) -> bool:
        if finding.kind not in ("stale", "missing"):
            return True
        if not (self._has_messages and self._has_statements):
            return False
        if finding.kind == "missing":
            return finding.section in self._shown
        return finding.section in _USER_SECTIONS or self._has_developer_statements

    def gaps(self, findings: Iterable[Finding]) -> Iterator[str]:
        """The reasons quote nothing from the file, so a redacted report keeps them."""
        if not self._turns:
            return
        if self._turns_without_settings == self._turns:
            yield "no turn records its settings"
            return
        if not self._has_messages:
            yield "the messages have been removed"
            return
        if not self._has_statements:
            yield "no message states the permissions or the environment, as when text is redacted"
            return
        if self._turns_without_settings:
            yield "some turns record no settings"
        if self._redacted:
            yield f"these recorded values look redacted: {', '.join(sorted(self._redacted))}"
        if not self._has_developer_statements:
            yield "no developer message states a setting, as when text is redacted"
            return
        unstated = {f.section for f in findings if f.section and not self.admits(f)}
        for section in sorted(unstated):
            yield f"no message states the {title(section)}, which may be switched off or redacted"

    @property
    def _has_statements(self) -> bool:
        return "permissions" in self._shown or "environment" in self._shown

    @property
    def _has_developer_statements(self) -> bool:
        return not self._shown.issubset(_USER_SECTIONS)
