"""Judges one request of a scenario. No harness is run here.

The judge is given the request, the harness's traits, and the `Obligations` that the conversation so
far has built up. It finds the first broken promise, and works out the next request's obligations.

A loop cannot always know what survived a compaction or a rollback. So unless the harness is
`strict`, the first request after one has these allowances:

- It may restate a section whose statement is still there.
- It need not withdraw a section of which no trace is left.
- After a rollback, it need not start with the request from before the rolled-back turns.
"""

from collections.abc import Iterator, Set
from dataclasses import replace
from itertools import pairwise

from turncontext.context import render_context
from turncontext.fragments.blocks import find_section_blocks, find_whole_blocks, remove_blocks
from turncontext.fragments.internal import read_source
from turncontext.templates.mends import ABORTED
from turncontext.testing.errors import BrokenPromise
from turncontext.testing.excuses import has_lost_temporary
from turncontext.testing.harness import Traits
from turncontext.testing.losses import (
    check_system_prompt,
    check_thinking_order,
    find_summaries,
    find_system_prompt,
)
from turncontext.testing.mentions import Mention, Reader, find_in_force, find_latest, is_believed
from turncontext.testing.obligations import Obligations
from turncontext.testing.pair_checks import check_pairs
from turncontext.testing.prefix_checks import check_cache_keys, check_extension, check_prefix
from turncontext.testing.requests import (
    SentRequest,
    build_ambiguity_error,
    dump_json,
    iter_output_texts,
    reread_as_inline,
)
from turncontext.testing.settings_checks import (
    check_current,
    check_order,
    find_repeats,
    report_needless,
    report_repeat,
)
from turncontext.testing.tool_checks import check_offer, find_last_rewrite
from turncontext.testing.turn import ReceivedRequest, Thinking
from turncontext.wire.format import BETWEEN_TEXTS

# What each check yields. None stands for a check that passed.
_Failures = Iterator[BrokenPromise | None]


class Judge:
    """Reads one request once, and holds it against every promise.

    Args:
        user_texts: All that the user typed in the scenario. A mention with such a text is a
            look-alike, for which the harness is not blamed.

    Attributes:
        own_mentions: All that the harness itself says of the sections in this request.
        added: The part of `own_mentions` that no earlier request held.
    """

    def __init__(
        self,
        received: ReceivedRequest,
        owed: Obligations,
        reader: Reader,
        traits: Traits,
        user_texts: Set[str],
    ) -> None:
        self.request = received.request
        self._received = received
        self._owed = owed
        self._reader = reader
        self._traits = traits
        self._user_texts = user_texts
        self._wanted = render_context(received.context)
        self._item_json = [dump_json(item) for item in self.request.items]
        self._first_new = self._find_first_new_item()

        reading = reader.read(self.request)
        self._mentions = [one for one in reading.mentions if traits.covers(one.section)]
        self._misplaced = [one for one in reading.misplaced if traits.covers(one.section)]
        if traits.states is not None:
            # Without our markers, the user's text cannot pass for a statement.
            self._mentions = [one for one in self._mentions if self._is_own(one)]
        self._latest = find_latest(self._mentions)
        self.own_mentions = [one for one in self._mentions if self._is_own(one)]
        self.added = [one for one in self.own_mentions if one.index >= self._first_new]

    def find_failure(self) -> BrokenPromise | None:
        """Return the first broken promise that the harness does not waive.

        Raises:
            InvalidValue: The verdict depends on a dialect, and the harness names none.
        """
        for failure in self._run_checks():
            if failure is not None and failure.promise not in self._traits.waives:
                return failure
        return None

    def derive_obligations(self) -> Obligations:
        """Return what the next request owes, given that this one passed."""
        owed = self._owed
        new_texts = self._received.new_texts
        in_force = find_in_force(self._mentions)
        if not self._received.was_answered:
            after_failure = replace(
                owed,
                last_failed=self.request.items,
                in_force=in_force,
                summarised=owed.summarised.difference(self._latest),
                shown_to_summariser=owed.shown_to_summariser.difference(self._latest),
            )
            return after_failure.add_texts(new_texts, required=())
        system_prompt = owed.system_prompt
        if system_prompt is None:
            system_prompt = find_system_prompt(self.request, self._list_own_words())
        still_there = frozenset(filter(self._find_text, owed.required_texts))
        after_answer = Obligations(
            last_sent=self.request,
            system_prompt=system_prompt,
            last_settings=self._wanted,
            required_texts=still_there | find_summaries(self._item_json),
            in_force=in_force,
            sources=owed.sources._replace(ending_due=frozenset()),
            turns=owed.turns,
        )
        present = [text for text in new_texts if self._find_text(text)]
        return after_answer.add_texts(new_texts, required=present)

    def _run_checks(self) -> _Failures:
        """Run the checks one by one. Their order decides which of several faults is reported."""
        yield check_pairs(self.request)
        yield from self._check_current()
        yield from self._check_changed_roles()
        yield from self._check_summarised_sections()
        yield from self._check_endings()
        yield from self._check_system_prompt()
        yield from self._check_summaries()
        yield from self._check_thinking()
        yield from self._check_prefix()
        yield from self._check_repeats()
        yield from self._check_needless_updates()
        yield from self._check_order()
        yield from self._check_required_texts()
        yield from self._check_forbidden_texts()

    def _is_own(self, mention: Mention) -> bool:
        """Whether the harness wrote it, and not the user or the provider's compaction."""
        return not mention.is_compaction and mention.text not in self._user_texts

    def _list_own_words(self) -> set[str]:
        """Return the texts that state a section without our markers."""
        if self._traits.states is None:
            return set()
        return {mention.text for mention in self._mentions}

    def _find_first_new_item(self) -> int:
        """Return the index from which the items were in no earlier request."""
        owed = self._owed
        earlier_requests = [owed.last_failed]
        if not owed.was_rewritten:
            earlier_requests.append(owed.last_answered)
        kept = 0
        for earlier in earlier_requests:
            if earlier and check_prefix(earlier, self.request.items) is None:
                kept = len(earlier)
                break
        if kept and owed.is_undisturbed:
            return kept
        # The earlier requests are no sure guide, but whatever the model has answered is old.
        return max(kept, self.request.find_unanswered_start())

    # P1: what the model believes is true

    def _check_current(self) -> _Failures:
        context = self._received.context
        misplaced = list(filter(self._is_own, self._misplaced))
        failure = check_current(self.request, self._latest, misplaced, context)
        if failure and self._could_be_stated_inline(failure.section):
            raise build_ambiguity_error()
        yield failure
        yield check_offer(self.request, self.own_mentions, context)

    def _could_be_stated_inline(self, section: str | None) -> bool:
        """Whether the harness names no dialect, and sends this developer section as user text."""
        inline = reread_as_inline(self.request)
        if inline is None or self._traits.states is not None:
            return False
        return any(
            mention.section == section
            and mention.role != "user"
            and mention.text not in self._user_texts
            for mention in self._reader.read(inline).mentions
        )

    def _check_changed_roles(self) -> _Failures:
        """A statement whose role a store has changed is no look-alike: the model believed it."""
        if not self._traits.has("mangling"):
            return
        for section, moved in find_latest(filter(self._is_own, self._misplaced)).items():
            is_last_word = section not in self._latest or self._latest[section].index < moved.index
            if is_last_word and not is_believed(self._wanted.get(section), moved):
                problem = f"{section} is stale: item {moved.index} still says it, in another role"
                yield BrokenPromise("P1", problem, section, moved.index)

    def _check_summarised_sections(self) -> _Failures:
        """A summary may repeat a section, so the section must be restated or withdrawn after it."""
        if self._traits.strict:
            for section in sorted(self._owed.summarised.difference(self._latest)):
                reason = "was in force at the compaction, and nothing is said of it since"
                yield BrokenPromise("P1", f"{section} {reason}", section)
        for section in sorted(self._owed.shown_to_summariser.difference(self._latest)):
            reason = "was shown to the summariser, and nothing is said of it since"
            yield BrokenPromise("P1", f"{section} {reason}", section)

    def _check_endings(self) -> _Failures:
        """A durable context that was released must be ended (P1), and only once (P2)."""
        owed = self._owed
        for source in sorted(owed.sources.ended):
            blocks = list(_find_blocks_of_source(self.request, source))
            if blocks:
                index, is_ending = blocks[-1]
                if not is_ending:
                    reason = f"item {index} says it does, with no ending after"
                    problem = f"{source} no longer applies, but {reason}"
                    yield BrokenPromise("P1", problem, None, index)
            elif source in owed.sources.ending_due:
                yield BrokenPromise("P1", f"{source} has ended, and the model was never told")

            for (first, first_ends), (second, second_ends) in pairwise(blocks):
                is_new_repeat = first_ends and second_ends and second >= self._first_new
                # A harness may not recognise an ending that came through a rewrite.
                is_excused = owed.was_rewritten and first < self._first_new
                if is_new_repeat and not is_excused:
                    problem = f"{source} is ended twice, at the items {first} and {second}"
                    yield BrokenPromise("P2", problem, None, second)

    # P2: nothing is said without need

    def _check_repeats(self) -> _Failures:
        for earlier, repeat in find_repeats(self._mentions):
            is_new = repeat.index >= self._first_new
            are_own = self._is_own(earlier) and self._is_own(repeat)
            if is_new and are_own and not self._may_restate(earlier, repeat):
                yield report_repeat(earlier, repeat)

    def _may_restate(self, earlier: Mention, repeat: Mention) -> bool:
        """Whether the harness cannot be sure that `earlier` survived a rewrite or a rollback."""
        owed = self._owed
        was_in_failed_request = self.request.items[earlier.index] in owed.last_failed
        if earlier.index >= self._first_new and not was_in_failed_request:
            return False  # both were written for this request
        if (owed.was_rewritten or owed.was_rolled_back) and not self._traits.strict:
            return True
        # Inline, a request does not show whether a rewrite left an extra section in its role.
        return owed.was_rewritten and self.request.is_inline and repeat.role is None

    def _check_needless_updates(self) -> _Failures:
        """Find updates that are no plain repeat, and that the model did not need either."""
        owed = self._owed
        if not owed.last_answered or not owed.is_undisturbed:
            return
        excused = self._find_sections_due_anyway()
        for mention in self.added:
            section = mention.section
            if section in excused or mention.follows_doubt:
                continue
            if owed.last_settings.get(section) == self._wanted.get(section):
                reason = f"has not changed, but item {mention.index} speaks of it"
                yield report_needless(mention, reason)
            elif mention is not self._latest[section]:
                reason = f"at item {mention.index} is superseded before the model reads it"
                yield report_needless(mention, reason)

    def _find_sections_due_anyway(self) -> set[str]:
        """Return the sections that the harness may state though they have not changed.

        Those are the ones that a look-alike or a provider's compaction has just put in doubt, and
        those of `always_state` that were never spoken of.
        """
        new = [one for one in self._mentions if one.index >= self._first_new]
        put_in_doubt = {one.section for one in new if not self._is_own(one)}
        spoken_of = {one.section for one in self.own_mentions if one.index < self._first_new}
        return put_in_doubt | (set(self._received.context.always_state) - spoken_of)

    # P3 and P4: the prefix and the order

    def _check_prefix(self) -> _Failures:
        owed = self._owed
        is_excused = owed.was_rewritten or (owed.was_rolled_back and not self._traits.strict)
        if is_excused or owed.last_sent is None:
            return
        yield check_extension(owed.last_sent, self.request)

        if owed.last_settings.get("model") != self._wanted.get("model"):
            return  # The story has switched to another model, which has another cache.
        excused = None
        if owed.was_forked or owed.was_rolled_back:
            # A fork may have a key of its own, and a rollback may go back to before a fork.
            excused = self.request.shape.format.cache_key_argument
        yield check_cache_keys(owed.last_sent, self.request, excused=excused)

    def _check_order(self) -> _Failures:
        if self._traits.states is None and not self._may_hold_two_batches():
            yield check_order(self.request, self.added, self._wanted)

    def _may_hold_two_batches(self) -> bool:
        """Whether placing or a rewrite can have put two batches of updates side by side."""
        owed = self._owed
        if self.request.joins_inputs or self.request.has_one_system_turn:
            user_sent_look_alike = any(map(find_section_blocks, self._user_texts))
            return user_sent_look_alike or not owed.is_undisturbed
        if not owed.last_failed:
            return False
        return owed.was_rewritten or self.request.shape.placement == "after"

    # The history: the kit's numbered texts are all there, once, and on the right branch

    def _check_system_prompt(self) -> _Failures:
        # A harness that waives P3 may have put its statements into a new system prompt.
        statements = set() if "P3" in self._traits.waives else self._list_own_words()
        yield check_system_prompt(self.request, self._owed.system_prompt or (), statements)

    def _check_summaries(self) -> _Failures:
        for summary in sorted(find_summaries(self._owed.required_texts)):
            if not self._find_text(summary):
                problem = f"the summary {summary!r} is lost, with no later compaction to explain it"
                yield BrokenPromise("history", problem)

    def _check_thinking(self) -> _Failures:
        for text in sorted(self._collect_required_texts()):
            if not isinstance(text, Thinking):
                continue
            if found := self._find_text(text):
                holders = {*found, *self._find_text(text.leads_to)}
                yield check_thinking_order(self.request, text, holders)
            elif not self._may_unbind():
                problem = f"the model's thinking is dropped or altered: no item has {text!r}"
                yield BrokenPromise("history", problem)

    def _may_unbind(self) -> bool:
        """Whether one of the cases in `excuses.py` may apply. P3 then judges what is dropped."""
        before = self._owed.last_sent
        if before is None:
            return False
        if before.body is not None and before.body.drops_unbound_thinking:
            return True
        return has_lost_temporary(before, self.request) or find_last_rewrite(self.request) > 0

    def _collect_required_texts(self) -> frozenset[str]:
        received = self._received
        required = self._owed.required_texts
        # A compaction between turns came before the user's message, so it cannot have taken that.
        opens_the_turn = received.cues_before == 0 and not received.follows_rewrite
        if opens_the_turn or not self._owed.was_rewritten:
            required = required.union(received.new_texts)
        return required

    def _check_required_texts(self) -> _Failures:
        for text in sorted(self._collect_required_texts()):
            if isinstance(text, Thinking):
                continue
            holders = self._find_text(text)
            if not holders:
                yield BrokenPromise(
                    "history", f"{text!r} is lost, with no compaction to explain it"
                )
                continue
            copies = _find_copies(self.request, text, holders)
            if len(copies) > 1:
                problem = f"{text!r} is there twice, at the items {copies[0]} and {copies[1]}"
                yield BrokenPromise("history", problem, None, copies[1])

    def _check_forbidden_texts(self) -> _Failures:
        forbidden = [
            (self._owed.rolled_back_texts, "was rolled back, and is still"),
            (self._owed.foreign_texts, "belongs to the other side of a fork, but is"),
        ]
        for texts, reason in forbidden:
            for text in sorted(texts):
                for index in self._find_text(text):
                    yield BrokenPromise(
                        "history", f"{text!r} {reason} at item {index}", None, index
                    )

    def _find_text(self, text: str) -> list[int]:
        """Return the index of each item that holds a numbered text, in whatever wrapping."""
        if isinstance(text, Thinking):
            text = dump_json(text)  # With its quotes, it matches only a whole string.
        return [index for index, item in enumerate(self._item_json) if text in item]


def check_spawning_call(request: SentRequest, parent: Obligations) -> BrokenPromise | None:
    """Check that a sub-agent's request does not show the call that started it as aborted.

    A sub-agent that is a plain fork has that fault, since a fork aborts the open calls.
    """
    inherited = dump_json(parent.last_answered)
    for index, message in enumerate(request.messages):
        answers_new_call = any(dump_json(one.label) not in inherited for one in message.results)
        says_aborted = any(text.startswith(ABORTED) for text in iter_output_texts(message))
        if answers_new_call and says_aborted:
            problem = f"item {index} tells the sub-agent that the call which started it was aborted"
            return BrokenPromise("history", problem, None, index)
    return None


def _find_copies(request: SentRequest, text: str, holders: list[int]) -> list[int]:
    """Return an index for each true copy of `text` among the items that hold it.

    A message that only quotes the text is no copy.
    """
    if request.joins_inputs:
        # Neighbouring messages become parts or paragraphs of one, so a copy is a paragraph.
        copies = []
        for index in holders:
            for whole in request.list_all_texts(index):
                words = remove_blocks(whole, find_section_blocks(whole))
                copies += [index for paragraph in words.split(BETWEEN_TEXTS) if paragraph == text]
        return copies

    first, *others = holders
    return [first, *(index for index in others if _are_alike(request, first, index))]


def _are_alike(request: SentRequest, first: int, second: int) -> bool:
    """Whether two items have one speaker and the same words. Their ids may differ."""
    if request.messages[first].speaker != request.messages[second].speaker:
        return False
    return request.list_all_texts(first) == request.list_all_texts(second)


def _find_blocks_of_source(request: SentRequest, source: str) -> Iterator[tuple[int, bool]]:
    """Yield the index of each block of `source` that the model can read, and whether it ends it."""
    compactions = [index for index, message in enumerate(request.messages) if message.compacts]
    start = max(compactions, default=0)
    for index, message in enumerate(request.messages[start:], start):
        for text in request.list_stating_texts(message):
            for block in find_whole_blocks(text):
                block_source, is_ending = read_source(block.text) or (None, False)
                if block_source == source:
                    yield index, is_ending
