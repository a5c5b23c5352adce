"""Assertions on plain requests. They raise, so `python -O` does not remove them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from turncontext.context import TurnContext, require_context
from turncontext.fragments.base import Item
from turncontext.fragments.catalog import send_order
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.statements import Statement, statements_of
from turncontext.testing.assertions.explaining import as_json, printable, side_by_side, untrue
from turncontext.testing.assertions.mentions import (
    MarkerReader,
    Mention,
    States,
    items_of,
    latest,
    readable_items,
    reader_for,
)
from turncontext.testing.assertions.pairs import first_unpaired
from turncontext.testing.errors import BrokenPromise

Request = Iterable[object]


def assert_current(
    request: Request,
    context: TurnContext,
    *,
    earlier: Iterable[TurnContext] = (),
    states: States | None = None,
) -> None:
    """P1: the request leaves the model believing `context`, with removed sections withdrawn.

    With the `earlier` contexts a failure names the fields that differ. For wording of your own,
    `states(text, section, value)` says whether a text states a value; only the values in
    `context` and `earlier` can then be found.
    """
    __tracebackhide__ = True
    reader = reader_for([require_context(context), *earlier], states)
    items = readable_items(request)
    _raise(first_untrue(reader, items, latest(reader.mentions(items)), statements_of(context)))


def assert_no_repeats(
    request: Request, *, contexts: Iterable[TurnContext] = (), states: States | None = None
) -> None:
    """P2: no statement or withdrawal says what the one before it already said.

    `contexts` holds the settings that were used. It is needed only with `states`, or if your
    `Wording` changes the line that says "supersedes".
    """
    __tracebackhide__ = True
    contexts = list(contexts)
    if states is not None and not contexts:
        raise invalid("contexts", contexts, "the settings whose values `states` is asked about")
    mentions = reader_for(contexts, states).mentions(readable_items(request))
    _raise(next((repeated(*pair) for pair in repeats(mentions)), None))


def assert_append_only(*requests: Request) -> None:
    """P3: each request starts with the one before it, byte for byte."""
    __tracebackhide__ = True
    if len(requests) < 2:
        raise invalid("requests", len(requests), "two or more; for a list, write *requests")
    if all(request is requests[0] for request in requests):
        raise InvalidValue(
            "these requests are all one list, which cannot differ from itself; "
            "keep a copy.deepcopy of each request as it is sent"
        )
    for number, (before, after) in enumerate(pairwise(map(items_of, requests)), start=2):
        _raise(first_rewrite(before, after, f"request {number}"))


def assert_tool_calls_paired(request: Request) -> None:
    """Each tool call has one output after it, with no instruction or user message between."""
    __tracebackhide__ = True
    _raise(first_unpaired(readable_items(request)))


def first_untrue(
    reader: MarkerReader,
    request: Sequence[Item],
    told: Mapping[str, Mention],
    wanted: Mapping[str, Statement],
) -> BrokenPromise | None:
    """The failure names the first wrong section, and its message lists them all."""
    wrong = sorted(
        (s for s in {*told, *wanted} if not reader.is_true(told.get(s), wanted.get(s))),
        key=lambda section: send_order(section, "developer"),
    )
    if not wrong:
        return None
    problem = "\n".join(untrue(s, told.get(s), wanted.get(s), request) for s in wrong)
    return BrokenPromise("P1", problem, wrong[0], told[wrong[0]].at if wrong[0] in told else None)


def repeats(mentions: Iterable[Mention]) -> Iterator[tuple[Mention, Mention]]:
    """Each mention that says nothing new, after the one that it repeats."""
    last: dict[str, Mention] = {}
    for mention in mentions:
        earlier = last.get(mention.section)
        if earlier and mention.repeats(earlier):
            yield earlier, mention
        last[mention.section] = mention


def repeated(earlier: Mention, again: Mention) -> BrokenPromise:
    problem = (
        f"{again.section} is repeated: item {again.at} says what item {earlier.at} already said\n"
        f"  told:   {printable(again.text)}\n"
        f"  wanted: nothing"
    )
    return BrokenPromise("P2", problem, again.section, again.at)


def first_rewrite(
    before: Sequence[Item], after: Sequence[Item], name: str = "the request"
) -> BrokenPromise | None:
    for index, old in enumerate(before):
        if index == len(after):
            problem = f"{name} ends before item {index} of the one before it"
            return BrokenPromise(
                "P3", f"{problem}\n  before: {printable(as_json(old))}", None, index
            )
        was, now = as_json(old), as_json(after[index])
        if was != now:
            how = (
                "its keys in another order"
                if as_json(old, sort=True) == as_json(after[index], sort=True)
                else "changed"
            )
            lines = side_by_side(("before", "now"), was, now)
            problem = f"{name} does not start with the one before it: item {index} has {how}"
            differing = _sections_in(old) ^ _sections_in(after[index])
            section = min((section for section, _ in differing), default=None)
            problem += f" ({section})" if section else ""
            return BrokenPromise("P3", "\n".join([problem, *lines]), section, index)
    return None


def _sections_in(item: Item) -> set[tuple[str, str]]:
    return {(mention.section, mention.text) for mention in MarkerReader().mentions([item])}


def _raise(failure: BrokenPromise | None) -> None:
    __tracebackhide__ = True
    if failure is not None:
        raise failure
