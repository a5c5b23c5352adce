"""Follows the kit's own messages, replies and tool results from one request to the next."""

from collections.abc import Iterable, Iterator

from turncontext.fragments.blocks import find_section_blocks, remove_blocks
from turncontext.templates.mends import ABORTED
from turncontext.testing.errors import BrokenPromise
from turncontext.testing.explaining import as_json
from turncontext.testing.obligations import Obligations
from turncontext.testing.sent import SentRequest, output_texts
from turncontext.wire.format import BETWEEN_TEXTS


class HistoryCheck:
    def __init__(self, sent: SentRequest) -> None:
        self._sent = sent
        self._json = [as_json(item) for item in sent.items]

    def places(self, text: str) -> list[int]:
        """The kit's own texts are plain and unique, so they are found in any wrapping."""
        return [at for at, item in enumerate(self._json) if text in item]

    def faults(self, owed: Obligations, new_texts: Iterable[str]) -> Iterator[BrokenPromise]:
        for text in sorted(owed.keeps.union(new_texts)):
            yield from self._lost_or_doubled(text)
        for texts, why in (
            (owed.drops, "was rolled back, and is still"),
            (owed.foreign, "belongs to the other side of a fork, but is"),
        ):
            for text in sorted(texts):
                for at in self.places(text):
                    yield BrokenPromise("history", f"{text!r} {why} at item {at}", None, at)

    def _lost_or_doubled(self, text: str) -> Iterator[BrokenPromise]:
        if not (places := self.places(text)):
            yield BrokenPromise("history", f"{text!r} is lost, with no compaction to explain it")
        if self._sent.is_inline:  # where neighbouring messages become paragraphs of one
            copies = [at for at in places for piece in self._paragraphs(at) if piece == text]
        else:  # other messages may quote it
            copies = [at for at in places if at == places[0] or self._are_alike(places[0], at)]
        if len(copies) > 1:
            problem = f"{text!r} is there twice, at the items {copies[0]} and {copies[1]}"
            yield BrokenPromise("history", problem, None, copies[1])

    def _paragraphs(self, at: int) -> Iterator[str]:
        for text in self._sent.all_texts(at):
            yield from remove_blocks(text, find_section_blocks(text)).split(BETWEEN_TEXTS)

    def _are_alike(self, first: int, second: int) -> bool:
        """Apart from an id or any other field that a harness fills in afresh."""
        sent = self._sent
        is_one_speaker = sent.messages[first].speaker == sent.messages[second].speaker
        return is_one_speaker and sent.all_texts(first) == sent.all_texts(second)


def shown_as_aborted(sent: SentRequest, parent: Obligations) -> BrokenPromise | None:
    """A plain fork aborts the open call, which is the one that runs the sub-agent."""
    inherited = as_json(parent.binding)
    for at, message in enumerate(sent.messages):
        is_new = any(as_json(result.label) not in inherited for result in message.results)
        if is_new and any(text.startswith(ABORTED) for text in output_texts(message)):
            problem = f"item {at} tells the sub-agent that the call which started it was aborted"
            return BrokenPromise("history", problem, None, at)
    return None
