"""The assertions that users call. They raise, so `python -O` does not remove them."""

from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any

from turncontext.context import TurnContext, require_context
from turncontext.dialects import Dialect
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.testing.errors import BrokenPromise
from turncontext.testing.mentions import latest, repeats
from turncontext.testing.pairs import first_unpaired
from turncontext.testing.prefix import first_rewrite, first_rewrite_ahead, is_sent_again
from turncontext.testing.readers import States, reader_for
from turncontext.testing.sent import SentRequest, read_request, with_known_roles
from turncontext.testing.truth import (
    as_user_text,
    first_untrue,
    repeated,
    verdict_needs_a_dialect,
)
from turncontext.wire.bodies import parse_body

Request = Iterable[object]


def assert_current(
    request: Request,
    context: TurnContext,
    *,
    earlier: Iterable[TurnContext] = (),
    states: States | None = None,
    dialect: Dialect | None = None,
) -> None:
    """P1: the request leaves the model believing `context`, with removed sections withdrawn.

    With the `earlier` contexts a failure names the fields that differ. For wording of your own,
    `states(text, section, value)` says whether a text states a value; only the values in
    `context` and `earlier` can then be found.
    """
    __tracebackhide__ = True
    reader = reader_for([require_context(context), *earlier], states)

    def judge(sent: SentRequest) -> BrokenPromise | None:
        return first_untrue(reader, sent, latest(reader.read(sent).mentions), context)

    _raise(_verdict(judge, read_request(request, dialect), states))


def assert_no_repeats(
    request: Request,
    *,
    contexts: Iterable[TurnContext] = (),
    states: States | None = None,
    dialect: Dialect | None = None,
) -> None:
    """P2: no statement or withdrawal says what the one before it already said.

    `contexts` holds the settings that were used. It is needed only with `states`, or if your
    `Wording` changes the line that says "supersedes".
    """
    __tracebackhide__ = True
    contexts = list(contexts)
    if states is not None and not contexts:
        raise invalid("contexts", contexts, "the settings whose values `states` is asked about")
    reader = reader_for(contexts, states)

    def judge(sent: SentRequest) -> BrokenPromise | None:
        return next((repeated(*pair) for pair in repeats(reader.read(sent).mentions)), None)

    _raise(_verdict(judge, read_request(request, dialect), states))


def assert_append_only(
    *requests: Request | Mapping[str, Any], dialect: Dialect | None = None
) -> None:
    """P3: each request starts with the one before it, byte for byte, apart from cache marks.

    Requests are all lists of messages, or all whole bodies. With a `dialect`, a message that was
    never answered may gain an update.
    """
    __tracebackhide__ = True
    if len(requests) < 2:
        raise invalid("requests", len(requests), "two or more; for a list, write *requests")
    bodies = [parse_body(request) for request in requests if isinstance(request, Mapping)]
    if 0 < len(bodies) < len(requests):
        raise InvalidValue(
            "requests: expected all lists of messages or all bodies, not some of each"
        )
    lists = [body.messages for body in bodies] or list(requests)
    if all(one is lists[0] for one in lists) and all(body == bodies[0] for body in bodies):
        raise InvalidValue(
            "these requests are all one list, which cannot differ from itself; "
            "keep a copy.deepcopy of each request as it is sent"
        )
    for at, (before, after) in enumerate(pairwise(read_request(one, dialect) for one in lists)):
        name = f"request {at + 2}"
        if bodies:
            _raise(first_rewrite_ahead(bodies[at], bodies[at + 1], name))
        failure = first_rewrite(before.items, after.items, name + ", in `messages`," * bool(bodies))
        if failure and not (dialect and is_sent_again(before, after, failure.index or 0)):
            raise failure


def assert_tool_calls_paired(request: Request, *, dialect: Dialect | None = None) -> None:
    """Each tool call has one output after it, with no instruction or user message between."""
    __tracebackhide__ = True
    _raise(first_unpaired(read_request(request, dialect)))


def _verdict(
    judge: Callable[[SentRequest], BrokenPromise | None], sent: SentRequest, states: States | None
) -> BrokenPromise | None:
    failure = judge(with_known_roles(sent))
    other = as_user_text(sent) if states is None else None
    if other is not None and _gist(judge(other)) != _gist(failure):
        raise verdict_needs_a_dialect()
    return failure


def _gist(failure: BrokenPromise | None) -> object:
    return failure and (failure.section, failure.index)


def _raise(failure: BrokenPromise | None) -> None:
    __tracebackhide__ = True
    if failure is not None:
        raise failure
