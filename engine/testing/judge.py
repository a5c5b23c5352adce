"""Holds each request of one conversation against the promises. No harness is run here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from turncontext.fragments.base import Item
from turncontext.fragments.catalog import send_order
from turncontext.statements import statements_of
from turncontext.testing.assertions import (
    first_rewrite,
    first_unpaired,
    first_untrue,
    repeated,
    repeats,
)
from turncontext.testing.errors import BrokenPromise
from turncontext.testing.explaining import as_json
from turncontext.testing.harness import Traits
from turncontext.testing.reading import Mention, Reader, latest
from turncontext.testing.turn import Exchange


@dataclass(frozen=True)
class Memory:
    """What the requests so far oblige the next one to be."""

    answered: Sequence[Item] = ()  # the last request that was answered: the next starts with it
    attempted: Sequence[Item] = ()  # the last request, which a harness may drop if it failed
    rewritten: bool = False  # compacted since, so `answered` no longer binds
    rolled_back: bool = False
    keeps: frozenset[str] = frozenset()  # texts that the next request must hold
    drops: frozenset[str] = frozenset()  # texts that it must not hold
    summarised: frozenset[str] = frozenset()  # sections that a summary may still speak of
    in_force: frozenset[str] = frozenset()  # sections that the last request stated
    turns: tuple[tuple["Memory", frozenset[str]], ...] = ()  # before each turn, and its texts

    def compacted(self) -> "Memory":
        summarised = self.summarised | self.in_force
        return replace(self, rewritten=True, keeps=frozenset(), summarised=summarised)

    def starting_turn(self) -> "Memory":
        return replace(self, turns=(*self.turns, (replace(self, turns=()), frozenset())))

    def given(self, texts: Sequence[str], *, kept: bool = True) -> "Memory":
        """The current turn brought `texts`. A crash or a failed request may lose them."""
        *earlier, (before, own) = self.turns
        keeps = self.keeps.union(texts) if kept else self.keeps
        return replace(self, keeps=keeps, turns=(*earlier, (before, own.union(texts))))

    def after_rollback(self, turns: int, strict: bool) -> "Memory":
        before = self.turns[-turns][0]
        drops = self.drops.union(*(texts for _, texts in self.turns[-turns:]))
        restored = replace(before, rolled_back=True, drops=drops, turns=self.turns[:-turns])
        # A harness that compacts just before a request may still have that compaction to do.
        return restored.compacted() if self.rewritten and not strict else restored


class Judge:
    def __init__(self, reader: Reader, traits: Traits) -> None:
        self._reader, self._traits = reader, traits
        self.typed: set[str] = set()  # what the user wrote, whatever it looks like

    def mentions(self, request: list[Item]) -> list[Mention]:
        """What the harness itself said."""
        return [m for m in self._reader.mentions(request) if m.text and m.text not in self.typed]

    def sent(self, memory: Memory, request: list[Item]) -> list[Mention]:
        """What the harness added for this request."""
        start = self._first_new_item(memory, request)
        return [mention for mention in self.mentions(request) if mention.at >= start]

    def first_failure(self, memory: Memory, exchange: Exchange) -> BrokenPromise | None:
        failures = (f for f in self._failures(memory, exchange) if f is not None)
        return next((f for f in failures if f.promise not in self._traits.waives), None)

    def remember(self, memory: Memory, exchange: Exchange) -> Memory:
        request = exchange.request
        told = latest(self._reader.mentions(request))
        in_force = frozenset(section for section, last in told.items() if not last.withdraws)
        if not exchange.answered:
            failed = replace(memory, attempted=request, in_force=in_force)
            return failed.given(exchange.new_texts, kept=False)
        answered = Memory(request, request, in_force=in_force, turns=memory.turns)
        whole = "".join(map(as_json, request))
        kept = memory.keeps.union(text for text in exchange.new_texts if text in whole)
        return replace(answered.given(exchange.new_texts), keeps=kept)

    def _failures(self, memory: Memory, exchange: Exchange) -> Iterator[BrokenPromise | None]:
        request, strict = exchange.request, self._traits.strict
        mentions = self._reader.mentions(request)
        if self._traits.states is not None:
            mentions = [mention for mention in mentions if mention.text not in self.typed]
        told, wanted = latest(mentions), statements_of(exchange.context)
        yield first_unpaired(request)
        yield first_untrue(self._reader, told, wanted)
        for section in sorted(memory.summarised - told.keys()) if strict else ():
            problem = f"{section} was in force at the compaction, and nothing is said of it since"
            yield BrokenPromise("P1", problem, section)
        if not memory.rewritten and (strict or not memory.rolled_back):
            yield first_rewrite(memory.answered, request)
        start = self._first_new_item(memory, request)
        # After a rewrite a harness may not know what survived, and restating is the safe choice.
        may_restate = (memory.rewritten or memory.rolled_back) and not strict
        for earlier, again in repeats(mentions):
            is_own = self.typed.isdisjoint((earlier.text, again.text))
            if is_own and (earlier if may_restate else again).at >= start:
                yield repeated(earlier, again)
        if self._traits.states is None:
            yield from self._out_of_order(self.sent(memory, request))
        yield from _lost_or_undead(memory, request, () if memory.rewritten else exchange.new_texts)

    def _first_new_item(self, memory: Memory, request: list[Item]) -> int:
        known = (memory.attempted, memory.answered)
        if memory.rewritten and memory.attempted is memory.answered:
            known = ((), ())
        extended = next((old for old in known if first_rewrite(old, request) is None), ())
        if extended and not (memory.rewritten or memory.rolled_back):
            return len(extended)
        by_model = (i + 1 for i, item in enumerate(request) if _is_by_model(item))
        return max(len(extended), max(by_model, default=0))

    def _out_of_order(self, sent: list[Mention]) -> Iterator[BrokenPromise]:
        messages = [list(parts) for _, parts in groupby(sent, key=lambda mention: mention.at)]
        neighbours = [pair for parts in messages for pair in pairwise(parts)]
        neighbours += [(a[-1], b[0]) for a, b in pairwise(messages) if b[0].at == a[-1].at + 1]
        for first, second in neighbours:
            if _place(second) < _place(first):
                problem = (
                    f"{second.section} at item {second.at} is out of order: "
                    f"it belongs before {first.section} at item {first.at}"
                )
                yield BrokenPromise("P4", problem, second.section, second.at)


def _place(mention: Mention) -> tuple[bool, int, str]:
    return send_order(mention.section, "user" if mention.role == "user" else "developer")


def _is_by_model(item: Item) -> bool:
    return item.get("role") in ("assistant", None)


def _lost_or_undead(
    memory: Memory, request: list[Item], new_texts: Sequence[str]
) -> Iterator[BrokenPromise]:
    """The kit's own texts are plain and unique, so they are found in any wrapping."""
    items = [as_json(item) for item in request]
    whole = "".join(items)
    for text in sorted(memory.keeps.union(new_texts)):
        if text not in whole:
            yield BrokenPromise("history", f"{text!r} is lost, with no compaction to explain it")
    for text in sorted(memory.drops):
        for index in (index for index, item in enumerate(items) if text in item):
            problem = f"{text!r} was rolled back, and is still at item {index}"
            yield BrokenPromise("history", problem, None, index)
