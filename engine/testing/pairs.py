"""Finds a tool call and an output that a provider would refuse, in Responses or Chat form."""

from collections.abc import Sequence

from turncontext.fragments.base import Item
from turncontext.session.calls import Call, call_in, is_output, output_id
from turncontext.testing.errors import BrokenPromise


def first_unpaired(request: Sequence[Item]) -> BrokenPromise | None:
    waiting: dict[object, tuple[Call, int]] = {}
    for index, item in enumerate(request):
        for call in _calls_in(item):
            if call.call_id in waiting:
                return _unpaired(f"item {index} opens the call {call.call_id!r} again", index)
            waiting[call.call_id] = call, index
        if output := _output_in(item):
            answered = waiting.pop(output_id(output), None)
            if answered is None or not answered[0].is_answered_by(output):
                problem = f"the output at item {index} answers no open call ({output_id(output)!r})"
                return _unpaired(problem, index)
        elif waiting and item.get("role") in ("system", "developer", "user"):
            call, at = next(iter(waiting.values()))
            if not any(map(call.is_answered_by, filter(None, map(_output_in, request[index:])))):
                break
            problem = f"the {item['role']} message at item {index} splits the call "
            return _unpaired(f"{problem}{call.call_id!r} at item {at} from its output", index)
    for call, at in waiting.values():
        return _unpaired(f"the call {call.call_id!r} at item {at} has no output", at)
    return None


def _calls_in(item: Item) -> list[Call]:
    if call := call_in(item):
        return [call]
    return [Call("function_call", call.get("id")) for call in item.get("tool_calls") or ()]


def _output_in(item: Item) -> Item | None:
    if item.get("role") == "tool":
        return {"type": "function_call_output", "call_id": item.get("tool_call_id")}
    return item if is_output(item) else None


def _unpaired(problem: str, index: int) -> BrokenPromise:
    return BrokenPromise("pairs", problem, None, index)
