"""Holds each request of a conversation against the promises. No harness is run here."""

from collections.abc import Iterator
from dataclasses import replace

from turncontext.context import render_context
from turncontext.fragments.blocks import find_section_blocks
from turncontext.testing.endings import ending_faults
from turncontext.testing.errors import BrokenPromise
from turncontext.testing.explaining import printable
from turncontext.testing.history import HistoryCheck
from turncontext.testing.mentions import in_force, latest, repeats
from turncontext.testing.obligations import Obligations
from turncontext.testing.order import first_out_of_order
from turncontext.testing.pairs import first_unpaired
from turncontext.testing.prefix import first_rewrite
from turncontext.testing.readers import MarkerReader
from turncontext.testing.script import ReceivedRequest
from turncontext.testing.sent import SentRequest
from turncontext.testing.traits import Traits
from turncontext.testing.truth import (
    as_user_text,
    first_untrue,
    repeated,
    verdict_needs_a_dialect,
)


class Judge:
    """One request, read once, against what the earlier ones oblige it to be.

    `typed` is what the user wrote, whatever it looks like.
    """

    def __init__(
        self,
        reader: MarkerReader,
        traits: Traits,
        typed: set[str],
        owed: Obligations,
        received: ReceivedRequest,
    ) -> None:
        self._reader, self._traits, self._typed = reader, traits, typed
        self._owed, self._received = owed, received
        self.request = received.sent
        self._history = HistoryCheck(self.request)
        self._wanted = render_context(received.context)
        self._mentions, self._misplaced = (
            [mention for mention in found if traits.covers(mention.section)]
            for found in reader.read(self.request)
        )
        if traits.states is not None:  # with no markers, a user's text is no look-alike
            self._mentions = [m for m in self._mentions if m.text not in typed]
        self._told = latest(self._mentions)
        self._start = _first_new_item(owed, self.request)
        # What the harness itself says in the request, and the part of that which is new.
        self.said = [m for m in self._mentions if not m.is_compaction and m.text not in typed]
        self.sent = [mention for mention in self.said if mention.at >= self._start]

    def first_failure(self) -> BrokenPromise | None:
        failures = filter(None, self._failures())
        return next((f for f in failures if f.promise not in self._traits.waives), None)

    def owed_afterwards(self) -> Obligations:
        owed, texts = self._owed, self._received.new_texts
        stated = in_force(self._mentions)
        if not self._received.answered:
            unsaid = owed.summarised.difference(self._told)
            failed = replace(owed, doubtful=self.request.items, in_force=stated, summarised=unsaid)
            return replace(failed, previewed=owed.previewed.difference(self._told)).given(
                texts, kept=()
            )
        answered = Obligations(
            self.request.items,
            self._wanted,
            keeps=owed.keeps,
            in_force=stated,
            sources=owed.sources._replace(untold=frozenset()),
            turns=owed.turns,
        )
        return answered.given(texts, kept=[text for text in texts if self._history.places(text)])

    def _failures(self) -> Iterator[BrokenPromise | None]:
        owed, strict = self._owed, self._traits.strict
        yield first_unpaired(self.request)
        yield self._untrue()
        if "mangling" not in self._traits.lacks:
            yield from self._stale_in_another_role()
        for section in sorted(owed.summarised - self._told.keys()) if strict else ():
            problem = f"{section} was in force at the compaction, and nothing is said of it since"
            yield BrokenPromise("P1", problem, section)
        for section in sorted(owed.previewed - self._told.keys()):
            problem = f"{section} was shown to the summariser, and nothing is said of it since"
            yield BrokenPromise("P1", problem, section)
        yield from ending_faults(self.request, owed, self._start)
        if not owed.rewritten and (strict or not owed.rolled_back):
            yield first_rewrite(owed.binding, self.request.items)
        yield from self._repeats()
        if owed.binding and owed.is_undisturbed:
            yield from self._needless()
        if self._traits.states is None and not self._may_be_merged():
            yield first_out_of_order(self.request, self.sent, self._wanted)
        yield from self._history.faults(owed, self._texts_owed())

    def _untrue(self) -> BrokenPromise | None:
        reader, context = self._reader, self._received.context
        failure = first_untrue(reader, self.request, self._told, context)
        if failure and self._traits.states is None and (other := as_user_text(self.request)):
            own = [m for m in reader.read(other).mentions if m.text not in self._typed]
            if any(m.role != "user" and m.section == failure.section for m in own):
                raise verdict_needs_a_dialect()
        return failure

    def _stale_in_another_role(self) -> Iterator[BrokenPromise]:
        """A statement whose role a store has changed is no look-alike: the model believed it."""
        own = (mention for mention in self._misplaced if mention.text not in self._typed)
        for section, mention in latest(own).items():
            is_last_word = section not in self._told or self._told[section].at < mention.at
            if is_last_word and not self._reader.is_true(mention, self._wanted.get(section)):
                problem = f"{section} is stale: item {mention.at} still says it, in another role"
                yield BrokenPromise("P1", problem, section, mention.at)

    def _may_be_merged(self) -> bool:
        """Whether placing or a rewrite can have brought two batches of updates together."""
        request, owed = self.request, self._owed
        if request.is_inline or request.has_one_system_turn:
            return not owed.is_undisturbed or any(map(find_section_blocks, self._typed))
        return bool(owed.doubtful) and (owed.rewritten or request.shape.placement == "after")

    def _texts_owed(self) -> list[str]:
        # A compaction between turns came before the user's message, so it cannot account for it.
        received = self._received
        is_owed = not self._owed.rewritten or (received.step == 0 and not received.rewritten)
        return received.new_texts if is_owed else []

    def _repeats(self) -> Iterator[BrokenPromise]:
        owed = self._owed
        # After a rewrite a harness may not know what survived, and restating is the safe choice.
        may_restate = (owed.rewritten or owed.rolled_back) and not self._traits.strict
        for earlier, again in repeats(self._mentions):
            survived = earlier.at < self._start or self.request.items[earlier.at] in owed.doubtful
            is_own = self._typed.isdisjoint((earlier.text, again.text))
            # Inline, a request does not show whether a rewrite left an extra section in its role.
            is_excused = may_restate or (
                owed.rewritten and self.request.is_inline and not again.role
            )
            if is_own and again.at >= self._start and not (is_excused and survived):
                yield repeated(earlier, again)

    def _needless(self) -> Iterator[BrokenPromise]:
        """What need not be said, though it is no plain repeat."""
        new = [mention for mention in self._mentions if mention.at >= self._start]
        disturbed = {mention.section for mention in new if mention not in self.sent}
        spoken_of = {mention.section for mention in self.said if mention.at < self._start}
        overdue = set(self._received.context.always_state) - spoken_of
        for mention in self.sent:
            section = mention.section
            if section in disturbed or section in overdue or mention.follows_doubt:
                continue
            if self._owed.settings.get(section) == self._wanted.get(section):
                problem = f"{section} has not changed, but item {mention.at} speaks of it"
            elif mention is not self._told[section]:
                problem = f"{section} at item {mention.at} is superseded before the model reads it"
            else:
                continue
            lines = [problem, f"  told:   {printable(mention.text)}", "  wanted: nothing"]
            yield BrokenPromise("P2", "\n".join(lines), section, mention.at)


def _first_new_item(owed: Obligations, request: SentRequest) -> int:
    known = (owed.doubtful, () if owed.rewritten else owed.binding)
    kept = next((old for old in known if old and first_rewrite(old, request.items) is None), ())
    if kept and owed.is_undisturbed:
        return len(kept)
    # Whatever the model has answered since is old.
    by_model = (at + 1 for at, message in enumerate(request.messages) if message.speaker == "model")
    return max(len(kept), max(by_model, default=0))
