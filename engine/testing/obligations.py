"""What the requests of one conversation so far oblige its next request to be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from turncontext.context import TurnContext
from turncontext.fragments.base import Fragment, Item
from turncontext.fragments.internal import Ending, InternalContext
from turncontext.rules.statements import Statement


class PastTurn(NamedTuple):
    before: "Obligations"
    context: TurnContext  # of its first request
    texts: frozenset[str] = frozenset()


class DurableSources(NamedTuple):
    """The sources of the durable contexts that were injected."""

    active: frozenset[str] = frozenset()
    ended: frozenset[str] = frozenset()
    untold: frozenset[str] = frozenset()  # those of the ended that no answered request has ended

    def after(self, fragment: Fragment) -> "DurableSources":
        if isinstance(fragment, Ending):
            return self.released(fragment.source)
        if not isinstance(fragment, InternalContext):
            return self
        own = {fragment.source}
        active = self.active | own if fragment.durable else self.active
        return DurableSources(active, self.ended - own, self.untold - own)

    def released(self, source: str) -> "DurableSources":
        own = self.active & {source}
        return DurableSources(self.active - own, self.ended | own, self.untold | own)


@dataclass(frozen=True)
class Obligations:
    """The texts are the kit's own messages, replies and tool results."""

    binding: Sequence[Item] = ()  # the next request starts with this one
    settings: Mapping[str, Statement] = field(default_factory=dict)  # as of `binding`
    doubtful: Sequence[Item] = ()  # a later request that failed: a harness may keep it or not
    rewritten: bool = False  # compacted since `binding`, which then binds no longer
    rolled_back: bool = False
    keeps: frozenset[str] = frozenset()  # texts that the next request must hold
    drops: frozenset[str] = frozenset()  # texts that it must not hold
    foreign: frozenset[str] = frozenset()  # nor these, which were said across a fork
    in_force: frozenset[str] = frozenset()  # sections that the last request stated
    summarised: frozenset[str] = frozenset()  # sections that a summary may still speak of
    previewed: frozenset[str] = frozenset()  # those that only its writer was told of
    sources: DurableSources = field(default_factory=DurableSources)
    turns: tuple[PastTurn, ...] = ()

    @property
    def is_undisturbed(self) -> bool:
        return not (self.rewritten or self.rolled_back or self.doubtful)

    def compacted(self) -> "Obligations":
        summarised = self.summarised | self.in_force
        return replace(self, rewritten=True, keeps=frozenset(), summarised=summarised)

    def starting_turn(self, context: TurnContext) -> "Obligations":
        return replace(self, turns=(*self.turns, PastTurn(replace(self, turns=()), context)))

    def given(self, texts: Sequence[str], *, kept: Sequence[str]) -> "Obligations":
        """The current turn brought `texts`, and later requests must hold the `kept` ones."""
        *earlier, current = self.turns
        turns = (*earlier, current._replace(texts=current.texts.union(texts)))
        return replace(self, keeps=self.keeps.union(kept), turns=turns)

    def turn_given_up(self, *, compacted: bool) -> "Obligations":
        """A harness may keep any part of a turn that failed or crashed."""
        before = self.turns[-1].before
        memory = replace(before, doubtful=self.doubtful or self.binding, turns=self.turns)
        return memory.compacted() if compacted else memory

    def after_rollback(self, turns: int) -> "Obligations":
        drops = self.drops.union(*(turn.texts for turn in self.turns[-turns:]))
        before = self.turns[-turns].before
        return replace(
            before, rolled_back=True, drops=drops, foreign=self.foreign, turns=self.turns[:-turns]
        )

    def of_a_sub_agent(self) -> "Obligations":
        """It may be given any part of this history, but no durable context is its own."""
        sources = DurableSources(ended=self.sources.active | self.sources.ended)
        return Obligations(doubtful=self.binding, rewritten=True, sources=sources)

    def beside(self, other: "Obligations") -> "Obligations":
        """`other` is the other side of a fork, whose own turns must not show up on this one."""
        return replace(self, foreign=self.foreign | (other._texts() - self._texts()))

    def _texts(self) -> frozenset[str]:
        return frozenset(text for turn in self.turns for text in turn.texts)
