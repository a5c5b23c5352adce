"""Holds each request of a conversation against the promises. No harness is run here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from turncontext.fragments.base import Item
from turncontext.fragments.catalog import send_order
from turncontext.statements import Statement, statements_of
from turncontext.testing.assertions.explaining import as_json, printable
from turncontext.testing.assertions.mentions import MarkerReader, Mention, latest, texts_in
from turncontext.testing.assertions.pairs import first_unpaired
from turncontext.testing.assertions.promises import first_rewrite, first_untrue, repeated, repeats
from turncontext.testing.errors import BrokenPromise
from turncontext.testing.harnesses.protocol import Traits
from turncontext.testing.harnesses.turn import ReceivedRequest
from turncontext.testing.scenarios.obligations import Obligations

Settings = Mapping[str, Statement]


class Judge:
    """One request, read once, against what the earlier ones oblige it to be.

    `typed` is what the user wrote, whatever it looks like.
    """

    def __init__(
        self,
        reader: MarkerReader,
        traits: Traits,
        typed: set[str],
        memory: Obligations,
        exchange: ReceivedRequest,
    ) -> None:
        self._reader, self._traits, self._typed = reader, traits, typed
        self._memory, self._exchange = memory, exchange
        self.request = exchange.request
        self._json = [as_json(item) for item in self.request]
        self._wanted = statements_of(exchange.context)
        self._mentions = [m for m in reader.mentions(self.request) if traits.covers(m.section)]
        if traits.states is not None:  # with no markers, a user's text is no look-alike
            self._mentions = [m for m in self._mentions if m.text not in typed]
        self._told = latest(self._mentions)
        self._start = _first_new_item(memory, self.request)
        # What the harness itself says in the request, and the part of that which is new.
        self.said = [m for m in self._mentions if not m.is_compaction and m.text not in typed]
        self.sent = [mention for mention in self.said if mention.at >= self._start]

    def first_failure(self) -> BrokenPromise | None:
        failures = filter(None, self._failures())
        return next((f for f in failures if f.promise not in self._traits.waives), None)

    def memory_afterwards(self) -> Obligations:
        memory, texts = self._memory, self._exchange.new_texts
        in_force = frozenset(section for section, last in self._told.items() if not last.withdraws)
        if not self._exchange.answered:
            summarised = memory.summarised.difference(self._told)
            failed = replace(
                memory, doubtful=self.request, in_force=in_force, summarised=summarised
            )
            return failed.given(texts, kept=())
        answered = Obligations(
            self.request, self._wanted, keeps=memory.keeps, in_force=in_force, turns=memory.turns
        )
        return answered.given(texts, kept=[text for text in texts if self._places(text)])

    def _failures(self) -> Iterator[BrokenPromise | None]:
        memory, strict = self._memory, self._traits.strict
        yield first_unpaired(self.request)
        yield first_untrue(self._reader, self.request, self._told, self._wanted)
        for section in sorted(memory.summarised - self._told.keys()) if strict else ():
            problem = f"{section} was in force at the compaction, and nothing is said of it since"
            yield BrokenPromise("P1", problem, section)
        if not memory.rewritten and (strict or not memory.rolled_back):
            yield first_rewrite(memory.binding, self.request)
        yield from self._repeats()
        if memory.binding and memory.is_undisturbed:
            yield from self._needless()
        if self._traits.states is None:
            yield from _out_of_order(self.sent, self._wanted)
        yield from self._lost_or_doubled()
        yield from self._strays()

    def _repeats(self) -> Iterator[BrokenPromise]:
        memory = self._memory
        # After a rewrite a harness may not know what survived, and restating is the safe choice.
        may_restate = (memory.rewritten or memory.rolled_back) and not self._traits.strict
        for earlier, again in repeats(self._mentions):
            survived = earlier.at < self._start or self.request[earlier.at] in memory.doubtful
            is_own = self._typed.isdisjoint((earlier.text, again.text))
            if is_own and again.at >= self._start and not (may_restate and survived):
                yield repeated(earlier, again)

    def _needless(self) -> Iterator[BrokenPromise]:
        """What need not be said, though it is no plain repeat."""
        new = [mention for mention in self._mentions if mention.at >= self._start]
        disturbed = {mention.section for mention in new if mention not in self.sent}
        for mention in self.sent:
            section = mention.section
            if section in disturbed or mention.follows_doubt:
                continue
            if self._memory.settings.get(section) == self._wanted.get(section):
                problem = f"{section} has not changed, but item {mention.at} speaks of it"
            elif mention is not self._told[section]:
                problem = f"{section} at item {mention.at} is superseded before the model reads it"
            else:
                continue
            lines = [problem, f"  told:   {printable(mention.text)}", "  wanted: nothing"]
            yield BrokenPromise("P2", "\n".join(lines), section, mention.at)

    def _lost_or_doubled(self) -> Iterator[BrokenPromise]:
        memory, exchange = self._memory, self._exchange
        # A compaction between turns came before the user's message, so it cannot account for it.
        is_owed = not memory.rewritten or (exchange.step == 0 and not exchange.rewritten)
        for text in sorted(memory.keeps.union(exchange.new_texts if is_owed else ())):
            if not (places := self._places(text)):
                yield BrokenPromise(
                    "history", f"{text!r} is lost, with no compaction to explain it"
                )
            for again in places[1:]:  # other messages may quote it
                if _gist(self.request[again]) == _gist(self.request[places[0]]):
                    problem = f"{text!r} is there twice, at the items {places[0]} and {again}"
                    yield BrokenPromise("history", problem, None, again)

    def _strays(self) -> Iterator[BrokenPromise]:
        for texts, why in (
            (self._memory.drops, "was rolled back, and is still"),
            (self._memory.foreign, "belongs to the other side of a fork, but is"),
        ):
            for text in sorted(texts):
                for index in self._places(text):
                    yield BrokenPromise("history", f"{text!r} {why} at item {index}", None, index)

    def _places(self, text: str) -> list[int]:
        """The kit's own texts are plain and unique, so they are found in any wrapping."""
        return [index for index, item in enumerate(self._json) if text in item]


def _gist(item: Item) -> tuple[object, ...]:
    """An item without its id or any other field that a harness fills in afresh."""
    return item.get("role"), texts_in(item), item.get("output")


def _first_new_item(memory: Obligations, request: list[Item]) -> int:
    known = (memory.doubtful, () if memory.rewritten else memory.binding)
    kept = next((old for old in known if old and first_rewrite(old, request) is None), ())
    if kept and memory.is_undisturbed:
        return len(kept)
    # Whatever the model has answered since is old.
    by_model = (i + 1 for i, item in enumerate(request) if item.get("role") in ("assistant", None))
    return max(len(kept), max(by_model, default=0))


def _out_of_order(sent: Sequence[Mention], wanted: Settings) -> Iterator[BrokenPromise]:
    """Updates are compared only with their neighbours: a look-alike leads to a second batch."""
    alone = {section for section, statement in wanted.items() if statement.own_message}
    for first, second in pairwise(sent):
        if second.at > first.at + 1:
            continue
        if _place(second) < _place(first):
            problem = f"is out of order: it belongs before {first.section} at item {first.at}"
        elif first.at < second.at and first.role == second.role:
            if not alone.isdisjoint((first.section, second.section)):
                continue
            problem = f"belongs in one message with {first.section} at item {first.at}"
        else:
            continue
        problem = f"{second.section} at item {second.at} {problem}"
        yield BrokenPromise("P4", problem, second.section, second.at)


def _place(mention: Mention) -> tuple[bool, int, str]:
    return send_order(mention.section, "user" if mention.role == "user" else "developer")
