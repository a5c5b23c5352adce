"""The live history, and what a rollback does when it reaches past a compaction."""

from typing import IO

import msgspec

from turncontext.reports.codex.reading.entries import CodexEntry
from turncontext.reports.codex.reading.header import ReleaseRules
from turncontext.reports.codex.replaying.history import CodexHistory, HistoryStep

_KEPT_AS_OBJECTS = 2
_SPILL_AFTER_BYTES = 1 << 21


class Windows:
    """Each compaction starts a window. A rollback may bring any earlier one back, so they are
    kept, the older ones in an anonymous temporary file."""

    def __init__(self, rules: ReleaseRules) -> None:
        self._rules = rules
        self._keeps_earlier = rules.rollback_undoes_compaction
        self.live = self._history([])
        self._starts: list[int] = []  # of the segment that each compaction lies in
        self._earlier: list[CodexHistory] = []
        self._spill: IO[bytes] | None = None
        self._spilled: list[int] = []

    def replace(self, entries: list[CodexEntry], segment_start: int) -> None:
        """A compaction that has a replacement history."""
        self._starts.append(segment_start)
        if self._keeps_earlier:
            self._earlier.append(self.live)
            if len(self._earlier) > _KEPT_AS_OBJECTS:
                self._put_away(self._earlier.pop(0))
        self.live = self._history(entries)

    def rewrite(self, bundle: list[CodexEntry], summary: CodexEntry) -> None:
        """A compaction that has none. No rollback undoes it, or any before it."""
        self._starts, self._earlier, self._spilled = [-1], [], []
        self.live.compact(bundle, summary)

    def roll_back(self, turns: int, discarded_from: int | None) -> bool:
        """Returns whether a compaction lies in the segments from `discarded_from` on."""
        starts = self._starts
        crosses = discarded_from is not None and bool(starts) and starts[-1] >= discarded_from
        if crosses and self._keeps_earlier:
            undone: list[list[HistoryStep]] = []
            while starts and starts[-1] >= (discarded_from or 0):
                starts.pop()
                undone.append(self.live.steps)
                self.live = self._earlier.pop() if self._earlier else self._bring_back()
            for steps in reversed(undone):
                self.live.follow(steps)
        elif crosses and starts[0] == starts[-1] and not self.live.began_empty:
            # Older releases start reading after the oldest discarded compaction, with nothing.
            # That shows only if no later one replaces the history again.
            steps, self.live = self.live.steps, self._history([])
            self.live.follow(steps)
        self.live.roll_back(turns)
        return crosses

    def close(self) -> None:
        if self._spill is not None:
            self._spill.close()

    def _history(self, start: list[CodexEntry]) -> CodexHistory:
        drops = self._rules.rollback_drops_first_model_switch
        return CodexHistory(start, drops_first_model_switch=drops)

    def _put_away(self, history: CodexHistory) -> None:
        if self._spill is None:
            from tempfile import SpooledTemporaryFile  # slow to import

            self._spill = SpooledTemporaryFile(_SPILL_AFTER_BYTES)  # noqa: SIM115
        self._spilled.append(self._spill.seek(0, 2))
        self._spill.write(msgspec.msgpack.encode(history.recipe()))

    def _bring_back(self) -> CodexHistory:
        assert self._spill is not None
        offset = self._spill.seek(self._spilled.pop())
        stored = self._spill.read()
        self._spill.truncate(offset)
        start, steps = msgspec.msgpack.decode(
            stored, type=tuple[list[CodexEntry], list[HistoryStep]]
        )
        history = self._history(start)
        history.follow(steps)
        return history
