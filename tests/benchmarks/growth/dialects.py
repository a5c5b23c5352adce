"""A provider's own message list, and the test kit's assertions on it."""

from tests.benchmarks.growth.histories import (
    CONTEXTS,
    WIRES,
    context_of_turn,
    ids,
    kept_history,
    responses_history,
)
from tests.benchmarks.growth.rows import lines, row
from tests.items import developer
from turncontext import Session, Temporary, Tools, TurnContext
from turncontext.integrations import AnthropicMessages, ChatCompletions, Gemini
from turncontext.testing import (
    assert_append_only,
    assert_current,
    assert_no_repeats,
    assert_tool_calls_paired,
)

PLACED = {
    f"{name}, {placement}": (wire, wire.dialect(placement=placement))
    for name, wire in WIRES.items()
    for placement in ("before", "inline")
}


@row(300, each=WIRES)
def prepare_baseline_and_visible(size, wire):
    history, dialect = kept_history(size, wire), wire.dialect()
    return lambda: (
        dialect.prepare(history, CONTEXTS[0]),
        dialect.baseline(history, CONTEXTS[0]),
        dialect.visible(history),
    )


@row(300, each=PLACED)
def a_message_with_many_pasted_blocks(size, placed):
    wire, dialect = placed
    block = '<context_section id="git" tools="0123456789ab">\nTools:\n{}\n</context_section>\n'
    pasted = "".join(block.format(name) for name in ids(size))
    history = [wire.user(pasted), wire.answer, wire.user(f"{pasted}What is this?")]
    return lambda: dialect.request(dialect.prepare(history, CONTEXTS[0]))


@row(1000, each=WIRES)
def convert(size, wire):
    items = [developer(line) for line in lines(size).splitlines()]
    return lambda: wire.dialect().convert(items)


@row(300, each={"rewrite": "rewrite", "append": "append"})
def body_with_many_tools(size, mode):
    def work():
        context = TurnContext(extra={"server": Tools(definitions)})
        return dialect.body(dialect.prepare([{"role": "user", "content": "Hi."}], context), context)

    dialect = AnthropicMessages(tools=mode)
    definitions = [{"name": f"t{n}", "input_schema": {"type": "object"}} for n in range(size)]
    return work


@row(200)
def body_with_many_expired_temporaries(size):
    dialect = AnthropicMessages()
    turn = [
        *dialect.convert([Temporary("A passage.").to_item()]),
        {"role": "user", "content": "Why?"},
        {"role": "assistant", "content": "Because."},
    ]
    return lambda: dialect.body(turn * size, TurnContext())


@row(300, each=PLACED)
def request(size, placed):
    wire, dialect = placed
    history = kept_history(size, wire)
    return lambda: dialect.request(history)


@row(1000, each=PLACED)
def request_with_many_calls_half_answered_backwards(size, placed):
    wire, dialect = placed
    history = [wire.user("Go."), *wire.calls(ids(size)), *wire.results(ids(size)[::-2])]
    history = dialect.prepare([*history, wire.user("Stop.")], CONTEXTS[0])
    return lambda: dialect.request(history)


@row(4000, each=PLACED)
def request_with_many_unanswered_messages(size, placed):
    wire, dialect = placed
    history = dialect.prepare(map(wire.user, lines(size).splitlines()), CONTEXTS[0])
    return lambda: dialect.request(history)


@row(100, each=WIRES)
def assertions(size, wire):
    dialect, context = wire.dialect(), context_of_turn(size - 1)
    sent = dialect.request(dialect.prepare(kept_history(size, wire), context))

    def work():
        assert_current(sent, context, earlier=CONTEXTS, dialect=dialect)
        assert_no_repeats(sent, contexts=CONTEXTS, dialect=dialect)
        assert_tool_calls_paired(sent, dialect=dialect)
        assert_append_only(sent[:-1], sent, dialect=dialect)

    return work


@row(1000, each=WIRES)
def assertion_on_many_calls_answered_backwards(size, wire):
    sent = [wire.user("Go."), *wire.calls(ids(size)), *wire.results(ids(size)[::-1])]
    return lambda: assert_tool_calls_paired(sent, dialect=wire.dialect())


@row(100)
def assertion_on_many_requests(size):
    requests = [responses_history(2) for _ in range(size)]
    return lambda: assert_append_only(*requests)


def calls_and_results_with_no_ids(size, *, call_ids):
    """Only the order pairs them. The calls have ids of their own, or none."""
    wire = WIRES["ChatCompletions"]
    calls = wire.calls(ids(size) if call_ids else [""] * size)
    return [wire.user("Go."), *calls], wire.results([""] * size)


@row(1000, each={"calls with ids": True, "calls with none": False})
def request_with_results_that_have_no_ids(size, call_ids):
    start, results = calls_and_results_with_no_ids(size, call_ids=call_ids)
    return lambda: ChatCompletions().request([*start, *results])


@row(100, each={"calls with ids": True, "calls with none": False})
def record_results_that_have_no_ids_one_by_one(size, call_ids):
    start, results = calls_and_results_with_no_ids(size, call_ids=call_ids)
    session = Session(dialect=ChatCompletions())
    session.record(start)
    return lambda: [session.record(result) for result in results]


@row(1000)
def request_with_a_call_streamed_in_many_pieces(size):
    arguments = ({"json_path": "$.text", "string_value": line} for line in lines(size).split("\n"))
    pieces = [{"name": "note"}, *({"partial_args": [argument]} for argument in arguments)]
    replies = [{"role": "model", "parts": [{"function_call": piece}]} for piece in pieces]
    return lambda: Gemini().request(["Go.", *replies])
