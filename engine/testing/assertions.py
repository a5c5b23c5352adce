"""The assertions that users call on requests. They raise, so `python -O` does not remove them.

Each takes a request as it is sent, and the `dialect` that made it. A request is a list of messages
or a whole body. With no dialect, the messages are OpenAI's Responses items or Chat messages, with
developer sections in a developer or system message.

Each raises `InvalidValue` if it cannot read the request, or if the verdict depends on a dialect and
none was given.
"""

from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise

from turncontext.context import TurnContext, require_context
from turncontext.dialects import Dialect
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.testing.errors import BrokenPromise
from turncontext.testing.mentions import States, choose_reader, find_latest
from turncontext.testing.pair_checks import check_pairs
from turncontext.testing.prefix_checks import check_cache_keys, check_extension
from turncontext.testing.requests import (
    Request,
    SentRequest,
    build_ambiguity_error,
    read_request,
    require_known_roles,
    reread_as_inline,
)
from turncontext.testing.settings_checks import check_current, find_repeats, report_repeat
from turncontext.testing.tool_checks import check_offer
from turncontext.wire.bodies import parse_body


def assert_current(
    request: Request,
    context: TurnContext,
    *,
    earlier: Iterable[TurnContext] = (),
    states: States | None = None,
    dialect: Dialect | None = None,
) -> None:
    """P1: assert that the request leaves the model believing `context`.

    A section that `context` lacks must be withdrawn or never stated. The assertion passes while a
    server's own tool call is pending, since nothing can be told then. A body must also offer
    the tools of each `Tools` section, and none that has left one.

    Args:
        earlier: Settings that were used before. With them, a failure names the fields that differ.
        states: For wording of your own. `states(text, section, value)` says whether a text states
            that value or, for None, withdraws the section. Only the values in `context` and
            `earlier` can then be found.

    Raises:
        BrokenPromise: A section is stale, missing, in the wrong role or never withdrawn, or the
            tools on offer are wrong.
    """
    __tracebackhide__ = True
    earlier = list(earlier)
    reader = choose_reader([require_context(context), *earlier], states)

    def check(sent: SentRequest) -> BrokenPromise | None:
        reading = reader.read(sent)
        failure = check_current(sent, find_latest(reading.mentions), reading.misplaced, context)
        return failure or check_offer(sent, reading.mentions, context, earlier)

    _assert_in_either_reading(check, read_request(request, dialect), states)


def assert_no_repeats(
    request: Request,
    *,
    contexts: Iterable[TurnContext] = (),
    states: States | None = None,
    dialect: Dialect | None = None,
) -> None:
    """P2: assert that no statement or withdrawal says what the one before it already said.

    Args:
        contexts: The settings that were used. They are needed only with `states`, or if your
            `Wording` changes the line that says "supersedes".
        states: For wording of your own, as in `assert_current`.

    Raises:
        BrokenPromise: A section is repeated.
    """
    __tracebackhide__ = True
    contexts = list(contexts)
    if states is not None and not contexts:
        raise invalid("contexts", contexts, "the settings whose values `states` is asked about")
    reader = choose_reader(contexts, states)

    def check(sent: SentRequest) -> BrokenPromise | None:
        for earlier, repeat in find_repeats(reader.read(sent).mentions):
            return report_repeat(earlier, repeat)
        return None

    _assert_in_either_reading(check, read_request(request, dialect), states)


def assert_append_only(*requests: Request, dialect: Dialect | None = None) -> None:
    """P3: assert that each request starts with the one before it, byte for byte.

    The order of keys counts, and cache marks may move. With a `dialect`, a message that was never
    answered may gain an update. There are two exceptions, each with the signed thinking that it
    unbinds: a `Temporary` may go once it has expired, and the tools of a `Tools` section may be
    rewritten in the request that tells of their change. The thinking of an open tool round may go
    too, if its body asked the provider to drop unbound thinking.

    Args:
        requests: Two or more, which are all lists of messages or all whole bodies.

    Raises:
        BrokenPromise: An earlier part changed. For bodies, it names the first of `tools`, `system`
            and `messages` that differs, or else a field that a cache is keyed on, such as `model`.
    """
    __tracebackhide__ = True
    if len(requests) < 2:
        raise invalid("requests", len(requests), "two or more; for a list, write *requests")
    bodies = [parse_body(request) for request in requests if isinstance(request, Mapping)]
    if 0 < len(bodies) < len(requests):
        raise InvalidValue(
            "requests: expected all lists of messages or all bodies, not some of each"
        )
    message_lists = [body.messages for body in bodies] or list(requests)
    share_one_list = all(messages is message_lists[0] for messages in message_lists)
    if share_one_list and all(body == bodies[0] for body in bodies):
        raise InvalidValue(
            "these requests are all one list, which cannot differ from itself; "
            "keep a copy.deepcopy of each request as it is sent"
        )

    sent = (read_request(request, dialect) for request in requests)
    for number, (before, after) in enumerate(pairwise(sent), start=2):
        name = f"request {number}"
        _raise_if_failed(check_extension(before, after, name, may_retry=dialect is not None))
        _raise_if_failed(check_cache_keys(before, after, name))


def assert_tool_calls_paired(request: Request, *, dialect: Dialect | None = None) -> None:
    """Assert that each tool call has one output, with no instruction or user message between.

    Raises:
        BrokenPromise: A call has no output, an output has no call, or a message splits the two.
    """
    __tracebackhide__ = True
    _raise_if_failed(check_pairs(read_request(request, dialect)))


def _assert_in_either_reading(
    check: Callable[[SentRequest], BrokenPromise | None],
    request: SentRequest,
    states: States | None,
) -> None:
    """Raise what `check` finds, or ask for a dialect if two readings of the request disagree."""
    __tracebackhide__ = True
    require_known_roles(request)
    failure = check(request)
    if states is None:  # a harness's own words count in any role, so they have one reading
        inline = reread_as_inline(request)
        if inline is not None and _locate(check(inline)) != _locate(failure):
            raise build_ambiguity_error()
    _raise_if_failed(failure)


def _locate(failure: BrokenPromise | None) -> tuple[str | None, int | None] | None:
    if failure is None:
        return None
    return failure.section, failure.index


def _raise_if_failed(failure: BrokenPromise | None) -> None:
    __tracebackhide__ = True
    if failure is not None:
        raise failure
