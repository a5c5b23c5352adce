"""A history of entries: how it grows, what it has told the model, and how Codex cuts it.

*Input* is a message from the user or another agent, or a summary. The *bundle* is what precedes
the first input: Codex's opening statements of the settings. These are Codex's rules:

- A rollback of N turns cuts the history at the Nth input from the end. It also removes the context
  messages just before that input, but never the bundle.
- A compaction with a replacement history starts a new history from those items.
- A compaction without one leaves a bundle, the newest user messages as text, and the summary.
- A rollback past a compaction brings the earlier history back, but only in later releases.

For example, a rollback of one turn makes `bundle, user, model, context, user, model` into
`bundle, user, model`.
"""

from collections.abc import Iterable
from io import SEEK_END
from typing import IO

import msgspec
from msgspec.structs import replace

from turncontext.reports.codex.entries import INPUT_KINDS, CodexEntry
from turncontext.reports.codex.rollout import ReleaseRules
from turncontext.reports.codex.statements import CodexStatement, is_model_switch

# The key of whichever statement last set the personality. A model's instructions include one.
STYLE_KEY = "style"

_KEPT_USER_TOKENS = 20_000
_HISTORIES_IN_MEMORY = 2
_SPOOL_BYTES = 2 * 1024 * 1024

# An entry to append, or a number of turns to roll back.
HistoryStep = CodexEntry | int


class CodexHistory:
    """The entries since the start of a session, or since a compaction that replaced them.

    Attributes:
        size: The sum of the entries' sizes.
        steps: What has happened since it began, or was last compacted. `HistoryStack` applies
            these to an earlier history when a rollback undoes the compaction between the two.
    """

    def __init__(self, start: list[CodexEntry], rules: ReleaseRules) -> None:
        self._rules = rules
        self._start: list[CodexEntry] | None = start  # None once `compact` has changed it
        self.steps: list[HistoryStep] = []
        self._reset(start)

    def _reset(self, entries: list[CodexEntry]) -> None:
        self.entries: list[CodexEntry] = []
        self.size = 0
        self._first_input: int | None = None  # an index of `entries`
        # By key, each statement with the index of its entry, oldest first.
        self._statements: dict[str, list[tuple[int, CodexStatement]]] = {}
        # The user messages that `compact` has kept, which start at the first input. With these
        # totals, a compaction need not visit what an earlier one kept.
        self._kept_count = 0
        self._kept_tokens = 0
        self._kept_size = 0
        for entry in entries:
            self._add(entry)

    @property
    def began_empty(self) -> bool:
        return self._start == []

    @property
    def bundle(self) -> list[CodexEntry]:
        return self.entries[: self._first_input]

    def get_last_statement(self, key: str) -> CodexStatement | None:
        """Return the last statement of a section, a fact such as "environment.cwd", or a style."""
        statements = self._statements.get(key)
        if not statements:
            return None
        return statements[-1][1]

    def get_last_statements(self) -> dict[str, CodexStatement]:
        """Return `get_last_statement` of every key that has one."""
        return {key: found[-1][1] for key, found in self._statements.items() if found}

    def get_start_and_steps(self) -> tuple[list[CodexEntry], list[HistoryStep]]:
        """Return what builds this history again."""
        if self._start is None:
            return self.entries, []
        return self._start, self.steps

    def append(self, entry: CodexEntry) -> None:
        self.steps.append(entry)
        self._add(entry)

    def apply(self, steps: Iterable[HistoryStep]) -> None:
        for step in steps:
            if isinstance(step, int):
                self.roll_back(step)
            else:
                self.append(step)

    def roll_back(self, turns: int) -> None:
        """Remove the last turns, or all of them if there are fewer."""
        self.steps.append(turns)
        first = self._first_input
        if first is None:
            return
        first_turn_id = self.entries[first].turn_id

        cut = len(self.entries)
        while turns and cut > first:
            cut -= 1
            if self.entries[cut].kind in INPUT_KINDS:
                turns -= 1
        while cut > first and self.entries[cut - 1].kind in ("context", "aborted"):
            cut -= 1

        self.size -= sum(entry.size for entry in self.entries[cut:])
        for entry in self.entries[cut : first + self._kept_count]:
            self._subtract_kept(entry)
        del self.entries[cut:]
        for statements in self._statements.values():
            while statements and statements[-1][0] >= cut:
                statements.pop()

        if cut == first:
            self._first_input = None
            if self._rules.rollback_drops_first_model_switch and first_turn_id:
                self._drop_model_switch(first_turn_id)

    def compact(self, bundle: list[CodexEntry], summary: CodexEntry) -> None:
        """Reduce the history to `bundle`, the newest user messages as text, and `summary`."""
        entries = self.entries
        first = self._first_input
        if first is None:
            first = len(entries)

        # Of what came after the messages that are already kept, keep the user's.
        end_of_kept = first + self._kept_count
        messages = [entry for entry in entries[end_of_kept:] if entry.kind == "user"]
        del entries[end_of_kept:]
        for entry in messages:
            entries.append(replace(entry, form="text"))
            self._add_kept(entry)
        entries.append(summary)

        # Drop the oldest messages that lie wholly past the limit, and shorten one that spans it.
        while self._kept_count:
            oldest = entries[first]
            excess = self._kept_tokens - _KEPT_USER_TOKENS
            if excess < oldest.text_tokens:
                if excess > 0:
                    entries[first] = replace(oldest, tokens_kept=oldest.text_tokens - excess)
                    self._kept_tokens -= excess
                break
            self._subtract_kept(oldest)
            first += 1

        entries[:first] = bundle
        self._first_input = len(bundle)
        self._statements = {}
        for index, entry in enumerate(bundle):
            self._index_statements(index, entry)
        self.size = sum(entry.size for entry in bundle) + self._kept_size + summary.size
        self._start = None
        self.steps = []

    def _add(self, entry: CodexEntry) -> None:
        if entry.statements:
            self._index_statements(len(self.entries), entry)
        elif self._first_input is None and entry.kind in INPUT_KINDS:
            self._first_input = len(self.entries)
        self.entries.append(entry)
        self.size += entry.size

    def _index_statements(self, index: int, entry: CodexEntry) -> None:
        for statement in entry.statements:
            for key in _list_keys(statement):
                self._statements.setdefault(key, []).append((index, statement))

    def _add_kept(self, entry: CodexEntry) -> None:
        self._kept_count += 1
        self._kept_tokens += entry.text_tokens
        self._kept_size += entry.size

    def _subtract_kept(self, entry: CodexEntry) -> None:
        self._kept_count -= 1
        self._kept_tokens -= entry.text_tokens
        self._kept_size -= entry.size

    def _drop_model_switch(self, turn_id: str) -> None:
        """Remove from the bundle any model switch that was sent for the given turn."""

        def is_dropped(statement: CodexStatement) -> bool:
            return statement.turn_id == turn_id and is_model_switch(statement.text)

        if not any(is_dropped(statement) for _, statement in self._statements.get("model", ())):
            return
        entries = []
        for entry in self.entries:
            others = tuple(statement for statement in entry.statements if not is_dropped(statement))
            if len(others) < len(entry.statements):
                entry = replace(entry, statements=others, form="no_model_switch")
            entries.append(entry)
        self._reset(entries)


def _list_keys(statement: CodexStatement) -> list[str]:
    """Return the keys under which `get_last_statement` finds a statement."""
    section = statement.section
    keys = [section]
    if statement.facts:
        # An update leaves out the facts that have not changed, so each is followed on its own.
        keys += [f"{section}.{fact}" for fact in statement.facts]
    elif section in ("model", "personality"):
        keys.append(STYLE_KEY)
    return keys


class HistoryStack:
    """The live history, and the earlier ones that a rollback could bring back.

    All but the newest of those wait in an anonymous temporary file, so that memory does not grow
    with the rollout. Call `close` to release it.
    """

    def __init__(self, rules: ReleaseRules) -> None:
        self._rules = rules
        self.live = CodexHistory([], rules)
        # For each compaction, the position of the turn that it lies in or follows.
        self._compactions: list[int] = []
        self._in_memory: list[CodexHistory] = []
        self._file: IO[bytes] | None = None
        self._file_offsets: list[int] = []

    def replace(self, entries: list[CodexEntry], turn_position: int) -> None:
        """Apply a compaction that has a replacement history."""
        self._compactions.append(turn_position)
        if self._rules.rollback_undoes_compaction:
            self._push(self.live)
        self.live = CodexHistory(entries, self._rules)

    def compact(self, bundle: list[CodexEntry], summary: CodexEntry) -> None:
        """Apply a compaction that has none. No rollback undoes it, or any before it."""
        self._compactions = [-1]  # a position before any that a rollback can reach
        self._in_memory = []
        self._file_offsets = []
        self.live.compact(bundle, summary)

    def has_compaction_from(self, position: int) -> bool:
        """Return whether a compaction lies in the turns from `position` on."""
        return bool(self._compactions) and self._compactions[-1] >= position

    def discard_compactions_from(self, position: int) -> None:
        """Do what the release does when a rollback discards a compaction, before it cuts turns."""
        if self._rules.rollback_undoes_compaction:
            later_steps = []
            while self.has_compaction_from(position):
                self._compactions.pop()
                later_steps.append(self.live.steps)
                self.live = self._pop()
            for steps in reversed(later_steps):
                self.live.apply(steps)
            return
        # Older releases start with an empty history, just after the oldest discarded compaction.
        # That makes a difference only if no compaction in another turn replaces the history.
        are_all_in_one_turn = self._compactions[0] == self._compactions[-1]
        if are_all_in_one_turn and not self.live.began_empty:
            steps = self.live.steps
            self.live = CodexHistory([], self._rules)
            self.live.apply(steps)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _push(self, history: CodexHistory) -> None:
        self._in_memory.append(history)
        if len(self._in_memory) <= _HISTORIES_IN_MEMORY:
            return
        if self._file is None:
            from tempfile import SpooledTemporaryFile  # slow to import

            self._file = SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
        oldest = self._in_memory.pop(0)
        self._file_offsets.append(self._file.seek(0, SEEK_END))
        self._file.write(msgspec.msgpack.encode(oldest.get_start_and_steps()))

    def _pop(self) -> CodexHistory:
        if self._in_memory:
            return self._in_memory.pop()
        assert self._file is not None
        offset = self._file.seek(self._file_offsets.pop())
        stored = self._file.read()
        self._file.truncate(offset)
        start, steps = msgspec.msgpack.decode(
            stored, type=tuple[list[CodexEntry], list[HistoryStep]]
        )
        history = CodexHistory(start, self._rules)
        history.apply(steps)
        return history
