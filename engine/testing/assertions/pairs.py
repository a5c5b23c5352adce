"""Finds a tool call and an output that a provider would refuse, in Responses or Chat form."""

from collections.abc import Sequence

from turncontext.fragments.base import Item
from turncontext.testing.errors import BrokenPromise
from turncontext.wire.formats import format_of
from turncontext.wire.pairing import OpenCalls


def first_unpaired(request: Sequence[Item]) -> BrokenPromise | None:
    calls, opened = OpenCalls(), {}
    messages = [format_of(item).read(item) for item in request]
    for index, message in enumerate(messages):
        for call in message.calls:
            if (call.kind, call.label) in calls.due:
                return _unpaired(f"item {index} opens the call {call.label!r} again", index)
            opened[id(call)] = index
        for result in calls.take(message):
            problem = f"the output at item {index} answers no open call ({result.label!r})"
            return _unpaired(problem, index)
        if calls.due and message.speaker in ("system", "developer", "user"):
            call = calls.waiting()[0]
            if not any(r.label == call.label for m in messages[index:] for r in m.results):
                break
            problem = f"the {message.speaker} message at item {index} splits the call "
            at = opened[id(call)]
            return _unpaired(f"{problem}{call.label!r} at item {at} from its output", index)
    for call in calls.waiting():
        at = opened[id(call)]
        return _unpaired(f"the call {call.label!r} at item {at} has no output", at)
    return None


def _unpaired(problem: str, index: int) -> BrokenPromise:
    return BrokenPromise("pairs", problem, None, index)
