"""Follows what the model believes through a session log, and on which line it was told."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from turncontext.reports.log_lines import LogLine
from turncontext.reports.timeline import Citation
from turncontext.rules.beliefs import Belief, fold_belief


class _BeforeTurn(NamedTuple):
    turn: int  # the count of surviving turns once this one had begun
    citations: Mapping[str, Citation]


class StatementsInForce:
    """Cites the line of each statement in force, and of each amendment after it.

    It scans no text. It takes the beliefs from the session's own state, and notes the line on which
    each appeared. A rollback brings back the older citations, and a checkpoint starts afresh.

    Attributes:
        by_section: The citations after the last line read. It is replaced and never changed.
    """

    def __init__(self) -> None:
        self.by_section: Mapping[str, Citation] = {}
        self._beliefs: Mapping[str, Belief] = {}  # those that `by_section` cites
        self._before_turns: list[_BeforeTurn] = []  # since the last checkpoint

    def read(self, line: LogLine) -> None:
        """Take in the log's next line."""
        earlier = self.by_section
        if line.is_checkpoint:
            earlier = {}
            self._before_turns.clear()
        if line.record is not None:
            while self._before_turns and self._before_turns[-1].turn > line.record.earlier_turns:
                earlier = self._before_turns.pop().citations
            if line.record.op == "turn":
                self._before_turns.append(_BeforeTurn(line.record.turns, earlier))

        beliefs = line.after.history.ledger.beliefs
        if beliefs is self._beliefs and earlier is self.by_section:
            return
        self._beliefs = beliefs
        self.by_section = {
            section: _cite(section, belief, earlier.get(section), line.number)
            for section, belief in beliefs.items()
            if belief.text is not None
        }


def _cite(section: str, belief: Belief, earlier: Citation | None, line: int) -> Citation:
    """Return the citation of `belief`. Whatever `earlier` does not account for came on `line`."""
    if earlier is not None and _is_start_of(earlier, belief):
        citation = earlier
    else:
        citation = Citation(section, line, belief.text or "")
    new_indexes = range(len(citation.amendments), len(belief.amendments))
    if not new_indexes:
        return citation
    added = (Citation(section, line, belief.amendments[index]) for index in new_indexes)
    return replace(citation, amendments=(*citation.amendments, *added))


def _is_start_of(earlier: Citation, belief: Belief) -> bool:
    """Return whether `belief` is the cited statement and amendments, with or without more."""
    count = len(earlier.amendments)
    if earlier.text != belief.text or count > len(belief.amendments):
        return False
    return count == 0 or earlier.amendments[-1].text == belief.amendments[count - 1]


class _Fold(NamedTuple):
    belief: Belief
    result: Belief  # with the amendments applied


class RunningFolds:
    """Applies each request's new amendments to the last request's result.

    Applying them all from the start would cost time quadratic in the number of amendments.
    """

    def __init__(self) -> None:
        self._last: dict[str, _Fold] = {}

    def fold(self, beliefs: Mapping[str, Belief]) -> dict[str, Belief]:
        """Return `beliefs` with the amendments of each applied to its text."""
        self._last = {
            section: _Fold(belief, self._fold_section(section, belief))
            for section, belief in beliefs.items()
        }
        return {section: last.result for section, last in self._last.items()}

    def _fold_section(self, section: str, belief: Belief) -> Belief:
        last = self._last.get(section)
        if belief.amendments and last is not None and last.result.text:
            done = len(last.belief.amendments)
            has_same_statement = belief.text == last.belief.text
            if has_same_statement and belief.amendments[:done] == last.belief.amendments:
                belief = replace(belief, text=last.result.text, amendments=belief.amendments[done:])
        return fold_belief(belief)
