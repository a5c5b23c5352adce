"""A history of entries: how it grows, what it has told the model, and how Codex cuts it."""

from collections.abc import Iterable

from msgspec.structs import replace

from turncontext.codex.reading.entries import BOUNDARIES, CodexEntry, CodexStatement

_KEPT_USER_TOKENS = 20_000

# An entry to append, or a number of turns to roll back.
HistoryStep = CodexEntry | int


class CodexHistory:
    """The items since a compaction, or since the start. `steps` can build it again."""

    def __init__(self, start: Iterable[CodexEntry], *, drops_first_model_switch: bool) -> None:
        self._drops_first_model_switch = drops_first_model_switch
        self._clear()
        self.start = list(start)
        self.steps: list[HistoryStep] = []
        for entry in self.start:
            self.append(entry)
        self.steps = []

    def _clear(self) -> None:
        self.entries: list[CodexEntry] = []
        self.size = 0
        self._first_boundary: int | None = None
        self._told: dict[str, list[tuple[int, CodexStatement]]] = {}

    def append(self, entry: CodexEntry) -> None:
        if entry.statements:
            for statement in entry.statements:
                for key in _keys(statement):
                    self._told.setdefault(key, []).append((len(self.entries), statement))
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
        del self.entries[cut:]
        for statements in self._told.values():
            while statements and statements[-1][0] >= cut:
                statements.pop()
        if cut == first:
            self._first_boundary = None
            if self._drops_first_model_switch and first_turn:
                self._drop_model_switch(first_turn)

    def recent_user_messages(self) -> list[CodexEntry]:
        """What a compaction keeps where its record has no replacement history."""
        kept, room = [], _KEPT_USER_TOKENS
        for entry in reversed(self.entries):
            if entry.kind == "user" and room > 0:
                tokens = entry.text_tokens()
                limit = room if tokens > room else entry.tokens_kept
                kept.append(replace(entry, form="text", tokens_kept=limit))
                room -= tokens
        return kept[::-1]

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
    if statement.section == "environment":  # an update leaves out what has not changed
        return ("environment", *(f"environment.{fact}" for fact in statement.facts))
    if statement.section == "model":  # its instructions contain the personality
        return ("model", "style")
    return (
        (statement.section, "style") if statement.section == "personality" else (statement.section,)
    )
