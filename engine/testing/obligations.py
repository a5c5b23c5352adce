"""What a conversation so far obliges its next request to be.

`Obligations` is an immutable value. The runner and the judge replace it after each event, such as
a request or a compaction. Each turn keeps the value from before it, so a rollback is a return to
that value.

The *texts* here are the numbered ones that the kit makes up, such as "Message 1." and "Reply 2.".
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from turncontext.context import TurnContext
from turncontext.fragments.base import Fragment, Item
from turncontext.fragments.internal import Ending, InternalContext
from turncontext.rules.statements import Statement
from turncontext.testing.requests import SentRequest


class PastTurn(NamedTuple):
    """A turn that can be rolled back: what was owed before it, its first settings and its texts."""

    before: "Obligations"
    context: TurnContext
    texts: frozenset[str] = frozenset()


class DurableSources(NamedTuple):
    """The sources of the durable contexts, such as a goal, that were injected.

    Attributes:
        active: Those that still apply.
        ended: Those that were released.
        ending_due: Those of the ended that were released since the last answered request.
    """

    active: frozenset[str] = frozenset()
    ended: frozenset[str] = frozenset()
    ending_due: frozenset[str] = frozenset()

    def inject(self, fragment: Fragment) -> "DurableSources":
        """Return the sources once `fragment` is injected."""
        if isinstance(fragment, Ending):
            return self.release(fragment.source)
        if not isinstance(fragment, InternalContext):
            return self
        source = {fragment.source}
        active = self.active
        if fragment.durable:
            active |= source
        return DurableSources(active, self.ended - source, self.ending_due - source)

    def release(self, source: str) -> "DurableSources":
        """Return the sources once one is released. If it is not active, nothing changes."""
        if source not in self.active:
            return self
        return DurableSources(
            self.active - {source}, self.ended | {source}, self.ending_due | {source}
        )


@dataclass(frozen=True)
class Obligations:
    """What the next request of one branch of a conversation is judged against.

    Attributes:
        last_sent: The last request that the model answered. The next one must start with it,
            unless the history was rewritten.
        system_prompt: The harness's own opening instructions, or None before the first answer.
        last_settings: The statements that were true at `last_answered`.
        last_failed: A later request that failed. A harness may keep it or drop it.
        was_rewritten: The history was compacted or edited since `last_answered`.
        was_rolled_back: Turns were taken back, and no request was answered since.
        was_forked: This is a new fork, in which no request has been answered.
        required_texts: Texts that the next request must hold.
        rolled_back_texts: Texts that it must not hold, since their turns were taken back.
        foreign_texts: Texts that it must not hold, since they were said across a fork.
        in_force: The sections that the last request stated and did not withdraw.
        summarised: Sections that were in force at a compaction, so its summary may speak of them.
        shown_to_summariser: Sections that only a summary's writer was told of, and not the model.
        turns: The turns of this branch, oldest first.
    """

    last_sent: SentRequest | None = None
    system_prompt: tuple[str, ...] | None = None
    last_settings: Mapping[str, Statement] = field(default_factory=dict)
    last_failed: Sequence[Item] = ()
    was_rewritten: bool = False
    was_rolled_back: bool = False
    was_forked: bool = False
    required_texts: frozenset[str] = frozenset()
    rolled_back_texts: frozenset[str] = frozenset()
    foreign_texts: frozenset[str] = frozenset()
    in_force: frozenset[str] = frozenset()
    summarised: frozenset[str] = frozenset()
    shown_to_summariser: frozenset[str] = frozenset()
    sources: DurableSources = field(default_factory=DurableSources)
    turns: tuple[PastTurn, ...] = ()

    @property
    def last_answered(self) -> Sequence[Item]:
        """The messages of `last_sent`."""
        return () if self.last_sent is None else self.last_sent.items

    @property
    def is_undisturbed(self) -> bool:
        """Whether no rewrite, rollback or failed request came since the last answer."""
        return not (self.was_rewritten or self.was_rolled_back or self.last_failed)

    def start_turn(self, context: TurnContext) -> "Obligations":
        """Add a turn that begins with these settings."""
        turn = PastTurn(before=replace(self, turns=()), context=context)
        return replace(self, turns=(*self.turns, turn))

    def add_texts(self, texts: Sequence[str], *, required: Sequence[str]) -> "Obligations":
        """Add texts to the current turn. Later requests must hold the `required` ones."""
        *earlier, current = self.turns
        current = current._replace(texts=current.texts.union(texts))
        required_texts = self.required_texts.union(required)
        return replace(self, required_texts=required_texts, turns=(*earlier, current))

    def give_up_turn(self) -> "Obligations":
        """Allow the harness to keep all, part or none of a turn that failed or crashed."""
        last_request = self.last_failed or self.last_answered
        before = self.turns[-1].before
        in_force = before.in_force | self.in_force
        return replace(before, last_failed=last_request, in_force=in_force, turns=self.turns)

    def rewrite(self) -> "Obligations":
        """Allow for a compaction or an edit, after which no earlier text has to be there."""
        summarised = self.summarised | self.in_force
        return replace(self, was_rewritten=True, required_texts=frozenset(), summarised=summarised)

    def roll_back(self, turns: int) -> "Obligations":
        """Return to what was owed before the last turns, and forbid their texts."""
        taken_back = self.turns[-turns:]
        return replace(
            taken_back[0].before,
            was_rolled_back=True,
            rolled_back_texts=self.rolled_back_texts | _collect_texts(taken_back),
            foreign_texts=self.foreign_texts,
            system_prompt=self.system_prompt,
            turns=self.turns[:-turns],
        )

    def spawn(self) -> "Obligations":
        """Return what a sub-agent owes: any part of this history, but no durable context."""
        sources = DurableSources(ended=self.sources.active | self.sources.ended)
        return Obligations(last_failed=self.last_answered, was_rewritten=True, sources=sources)

    def forbid_texts_of(self, other: "Obligations") -> "Obligations":
        """Forbid the texts that were said only on the `other` side of a fork, or in a sub-agent."""
        only_there = _collect_texts(other.turns) - _collect_texts(self.turns)
        return replace(self, foreign_texts=self.foreign_texts | only_there)


def _collect_texts(turns: Sequence[PastTurn]) -> frozenset[str]:
    return frozenset(text for turn in turns for text in turn.texts)
