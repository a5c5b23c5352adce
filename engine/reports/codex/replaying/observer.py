"""What a `Thread` tells whoever follows it through a rollout."""

from typing import Literal

import msgspec

from turncontext.reports.codex.reading.entries import CodexEntry
from turncontext.reports.codex.reading.records import RolloutRecord
from turncontext.reports.codex.reading.settings import CodexSettings
from turncontext.reports.codex.reading.statements import CodexStatement


class CodexTurn(msgspec.Struct, gc=False):
    number: int  # 0 in a parent's file, where the turn is that file's to report
    id: str | None
    position: int
    line: int
    settings: CodexSettings | None = None
    settings_position: int = 0
    settings_line: int = 0
    has_early_settings: bool = False  # recorded before its start, and so before its statements
    requests: int = 0
    has_input: bool = False
    has_message: bool = False
    is_announced: bool = False  # by the event that follows the user's own message
    has_compacted: bool = False

    @property
    def counts(self) -> bool:
        """A manual compaction and a user's shell command are framed like turns, but are none."""
        return self.has_input or (self.settings is not None and not self.has_compacted)


class ThreadEvent(msgspec.Struct, gc=False):
    kind: Literal["compaction", "rollback", "session", "damage"]
    position: int
    line: int
    problem: str = ""
    turns: int = 0
    discarded_from: int = 0
    crosses_compaction: bool = False


class Observer:
    """Each method is called with the `Thread` in the state that it describes."""

    wants_every_line = False

    def on_line(self, record: RolloutRecord | None, position: int, size: int) -> None: ...

    def on_statement(self, statement: CodexStatement, previous: CodexStatement | None) -> None:
        """`previous` is what the history last said of that section."""

    def on_tool_item(self, entry: CodexEntry) -> None: ...

    def on_request(self, turn: CodexTurn) -> None:
        """A turn's first request, and each later one that follows a change."""

    def on_turn(self, turn: CodexTurn) -> None:
        """A turn has ended."""

    def on_event(self, event: ThreadEvent) -> None: ...

    def on_header(self, position: int, line: int) -> None:
        """Any header, also one that a fork has copied."""

    def on_byte_order_mark(self, position: int, line: int) -> None:
        """A line starts with one. It is then read as if it did not."""

    def on_session_end(self) -> None:
        """The file ends, or another session follows in it."""
