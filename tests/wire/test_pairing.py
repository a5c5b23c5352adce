"""Which call a result answers, where several could be meant."""

from turncontext.wire.message import Call, Result
from turncontext.wire.pairing import OpenCalls


def test_a_deferred_call_with_the_id_comes_before_a_due_one_with_the_name():
    running = Call("function", "x", "search", {"query": "old"}, "later")
    due = Call("function", None, "search", {"query": "new"})
    calls = OpenCalls()
    calls.open(running)
    calls.open(due)
    assert calls.answer(Result("function", "x", "search", {}, "found")) == (0, running)
    assert calls.waiting() == [due]


def test_a_reply_that_reuses_one_id_and_is_stored_twice_waits_for_each_call_once():
    reply = [Call("function", "call_0", "read", {"path": path}) for path in "abc"]
    calls = OpenCalls()
    for call in reply * 2:
        calls.open(call)
    assert calls.waiting() == reply
