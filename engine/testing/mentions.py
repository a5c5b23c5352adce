"""What a request says of its sections, and what the model makes of that."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from turncontext.fragments.base import Role

WITHDRAWAL = "withdrawal"


class Mention(NamedTuple):
    """One text about one section.

    role: None for an extra section, where both roles travel as user text.
    meanings: the statements that it can stand for, in their first form, or `WITHDRAWAL`. Empty if
        it is cut short, amends nothing, or marks where a compaction hid the section.
    value: the setting behind it as plain data, where known.
    believed: the whole statement that the model now has. For an amendment that is the fold.
    """

    section: str
    at: int
    role: Role | None
    text: str
    meanings: frozenset[str]
    value: Any = None
    believed: str | None = None
    follows_doubt: bool = False  # since the last statement came something that only looks like one
    is_unsure: bool = False  # the model may not take it for a statement, and go by `before`
    before: "Mention | None" = None

    @property
    def withdraws(self) -> bool:
        return WITHDRAWAL in self.meanings

    @property
    def is_compaction(self) -> bool:
        return not self.text

    def repeats(self, earlier: "Mention") -> bool:
        if self.is_compaction or earlier.is_compaction or self.follows_doubt:
            return False
        if None not in (self.role, earlier.role) and self.role != earlier.role:
            return False
        # Where a text could mean several values, only the same text is surely the same value.
        is_certain = len(self.meanings) == 1 or self.text == earlier.text
        return bool(self.meanings) and self.meanings == earlier.meanings and is_certain

    def hidden(self, at: int) -> "Mention":
        """After a compaction item a withdrawal still holds, and a statement is in doubt."""
        return Mention(self.section, at, self.role, "", self.meanings & {WITHDRAWAL})


def latest(mentions: Iterable[Mention]) -> dict[str, Mention]:
    return {mention.section: mention for mention in mentions}


def in_force(mentions: Iterable[Mention]) -> frozenset[str]:
    return frozenset(section for section, last in latest(mentions).items() if not last.withdraws)


def repeats(mentions: Iterable[Mention]) -> Iterator[tuple[Mention, Mention]]:
    """Each mention that says nothing new, after the one that it repeats."""
    last: dict[str, Mention] = {}
    for mention in mentions:
        earlier = last.get(mention.section)
        if earlier and not mention.is_unsure and mention.repeats(earlier):
            yield earlier, mention
        last[mention.section] = mention
