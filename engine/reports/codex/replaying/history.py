"""A history of entries: how it grows, what it has told the model, and how Codex cuts it."""

from collections.abc import Iterable

from msgspec.structs import replace

from turncontext.reports.codex.reading.entries import BOUNDARIES, CodexEntry
from turncontext.reports.codex.reading.statements import CodexStatement

_KEPT_USER_TOKENS = 20_000

# An entry to append, or a number of turns to roll back.
HistoryStep = CodexEntry | int


class CodexHistory:
    """The items since a compaction, or since the start. `steps` are what happened since."""

    def __init__(self, start: list[CodexEntry], *, drops_first_model_switch: bool) -> None:
        self._drops_first_model_switch = drops_first_model_switch
        self._clear()
        self.steps: list[HistoryStep] = []
        for entry in start:
            self.append(entry)
        self.steps = []
        self._start: list[CodexEntry] | None = start  # None once `compact` has changed it

    @property
    def began_empty(self) -> bool:
        return self._start == []

    def recipe(self) -> tuple[list[CodexEntry], list[HistoryStep]]:
        """A start and steps that build it again."""
        return (self.entries, []) if self._start is None else (self._start, self.steps)

    def _clear(self) -> None:
        self.entries: list[CodexEntry] = []
        self.size = 0
        self._first_boundary: int | None = None
        self._told: dict[str, list[tuple[int, CodexStatement]]] = {}
        # The user messages from the first boundary on that `compact` has reduced to their text.
        self._kept = self._kept_tokens = self._kept_size = 0

    def append(self, entry: CodexEntry) -> None:
        if entry.statements:
            self._note(len(self.entries), entry)
        elif self._first_boundary is None and entry.kind in BOUNDARIES:
            self._first_boundary = len(self.entries)
        self.entries.append(entry)
        self.steps.append(entry)
        self.size += entry.size

    def follow(self, steps: Iterable[HistoryStep]) -> None:
        for step in steps:
            if isinstance(step, int):
                self.roll_back(step)
            else:
                self.append(step)

    def last_told(self, key: str) -> CodexStatement | None:
        """The last statement of a section, or of one fact such as "environment.cwd"."""
        statements = self._told.get(key)
        return statements[-1][1] if statements else None

    def told(self) -> dict[str, CodexStatement]:
        return {key: statements[-1][1] for key, statements in self._told.items() if statements}

    def opening(self) -> list[CodexEntry]:
        """What precedes the first user message."""
        return self.entries[: self._first_boundary]

    def roll_back(self, turns: int) -> None:
        self.steps.append(turns)
        first = self._first_boundary
        if first is None:
            return
        cut = len(self.entries)
        while turns and cut > first:
            cut -= 1
            turns -= self.entries[cut].kind in BOUNDARIES
        while cut > first and self.entries[cut - 1].kind in ("context", "aborted"):
            cut -= 1
        first_turn = self.entries[first].turn_id
        self.size -= sum(entry.size for entry in self.entries[cut:])
        for entry in self.entries[cut : first + self._kept]:
            self._count_kept(entry, -1)
        del self.entries[cut:]
        for statements in self._told.values():
            while statements and statements[-1][0] >= cut:
                statements.pop()
        if cut == first:
            self._first_boundary = None
            if self._drops_first_model_switch and first_turn:
                self._drop_model_switch(first_turn)

    def compact(self, bundle: list[CodexEntry], summary: CodexEntry) -> None:
        """What a compaction leaves where its record has no replacement history: `bundle`, the
        most recent user messages and `summary`. What an earlier one kept is not visited again."""
        entries = self.entries
        first = len(entries) if self._first_boundary is None else self._first_boundary
        newer = first + self._kept
        recent = [replace(entry, form="text") for entry in entries[newer:] if entry.kind == "user"]
        entries[newer:] = [*recent, summary]
        for entry in recent:
            self._count_kept(entry, 1)
        while self._kept and self._kept_tokens - entries[first].text_tokens() >= _KEPT_USER_TOKENS:
            self._count_kept(entries[first], -1)
            first += 1
        if (excess := self._kept_tokens - _KEPT_USER_TOKENS) > 0:
            oldest = entries[first]
            entries[first] = replace(oldest, tokens_kept=oldest.text_tokens() - excess)
            self._kept_tokens -= excess
        entries[:first] = bundle
        self._first_boundary, self._told = len(bundle), {}
        for index, entry in enumerate(bundle):
            self._note(index, entry)
        self.size = sum(entry.size for entry in (*bundle, summary)) + self._kept_size
        self.steps, self._start = [], None

    def _note(self, index: int, entry: CodexEntry) -> None:
        for statement in entry.statements:
            for key in _keys(statement):
                self._told.setdefault(key, []).append((index, statement))

    def _count_kept(self, entry: CodexEntry, sign: int) -> None:
        self._kept += sign
        self._kept_tokens += sign * entry.text_tokens()
        self._kept_size += sign * entry.size

    def _drop_model_switch(self, turn_id: str) -> None:
        def is_switch(statement: CodexStatement) -> bool:
            return statement.turn_id == turn_id and is_model_switch(statement.text)

        if not any(is_switch(statement) for _, statement in self._told.get("model", ())):
            return
        entries, steps = self.entries, self.steps
        self._clear()
        self.steps = []
        for entry in entries:
            others = tuple(s for s in entry.statements if not is_switch(s))
            if len(others) < len(entry.statements):
                entry = replace(entry, statements=others, form="no_model_switch")
            self.append(entry)
        self.steps = steps


def is_model_switch(text: str) -> bool:
    return text.lstrip().startswith("<model_switch>")


def _keys(statement: CodexStatement) -> Iterable[str]:
    if statement.facts:  # an update leaves out what has not changed
        return (statement.section, *(f"{statement.section}.{fact}" for fact in statement.facts))
    if statement.section == "model":  # its instructions contain the personality
        return ("model", "style")
    return (
        (statement.section, "style") if statement.section == "personality" else (statement.section,)
    )
