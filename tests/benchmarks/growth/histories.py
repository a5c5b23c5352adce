"""Conversations of any length, in each dialect."""

from collections.abc import Callable
from typing import NamedTuple

from tests import items
from tests.formats import ConverseWriter
from tests.samples import FIRST, SECOND
from turncontext import Session
from turncontext.integrations import (
    AnthropicMessages,
    BedrockConverse,
    ChatCompletions,
    Gemini,
    Responses,
)

CONTEXTS = (FIRST, SECOND)
CONVERSE = ConverseWriter()


class Wire(NamedTuple):
    dialect: type
    user: Callable
    calls: Callable  # ids to the messages that make those calls at once
    results: Callable
    answer: dict


def plain_user(text):
    return {"role": "user", "content": text}


def chat_call(call_id):
    return {"id": call_id, "type": "function", "function": {"name": "f", "arguments": "{}"}}


def one_message(role, field, part):
    return lambda ids: [{"role": role, field: [part(call_id) for call_id in ids]}]


WIRES = {
    "Responses": Wire(
        Responses,
        items.user,
        lambda ids: [items.call(i) for i in ids],
        lambda ids: [items.output(i) for i in ids],
        items.assistant(),
    ),
    "ChatCompletions": Wire(
        ChatCompletions,
        plain_user,
        one_message("assistant", "tool_calls", chat_call),
        lambda ids: [{"role": "tool", "tool_call_id": i, "content": "ok"} for i in ids],
        {"role": "assistant", "content": "Done."},
    ),
    "AnthropicMessages": Wire(
        AnthropicMessages,
        plain_user,
        one_message(
            "assistant",
            "content",
            lambda i: {"type": "tool_use", "id": i, "name": "f", "input": {}},
        ),
        one_message(
            "user", "content", lambda i: {"type": "tool_result", "tool_use_id": i, "content": "ok"}
        ),
        {"role": "assistant", "content": "Done."},
    ),
    "Gemini": Wire(
        Gemini,
        lambda text: {"role": "user", "parts": [{"text": text}]},
        one_message("model", "parts", lambda i: {"function_call": {"name": i, "args": {}}}),
        one_message("user", "parts", lambda i: {"function_response": {"name": i, "response": {}}}),
        {"role": "model", "parts": [{"text": "Done."}]},
    ),
    "BedrockConverse": Wire(
        BedrockConverse,
        CONVERSE.user,
        lambda ids: CONVERSE.calls(*ids),
        lambda ids: CONVERSE.results(*ids),
        CONVERSE.reply(),
    ),
}
RESPONSES = WIRES["Responses"]


def ids(count):
    return [f"call_{number}" for number in range(count)]


def context_of_turn(number):
    return CONTEXTS[number // 10 % 2]


def output_of_turn(wire, number):
    return [*wire.calls([f"c{number}"]), *wire.results([f"c{number}"]), wire.answer]


def converse(session, turns, wire=RESPONSES, *, every_tenth=None):
    """Turns with a tool call each. Every section changes at every tenth."""
    for number in range(turns):
        session.start_turn(context_of_turn(number), f"Question {number}.")
        session.record(output_of_turn(wire, number))
        if every_tenth and number % 10 == 8:
            every_tenth(session)
    return session


def kept_history(turns, wire):
    """The same conversation, as a program that calls `prepare` keeps it."""
    dialect, history, told = wire.dialect(), [], []
    for number in range(turns):
        history.append(wire.user(f"Question {number}."))
        if number % 10 == 0:  # the last two updates are enough to go by, and keep this linear
            recent = [*told[-4:], history[-1]]
            updates = dialect.prepare(recent, context_of_turn(number))[len(recent) :]
            history += updates
            told += updates
        history += output_of_turn(wire, number)
    return [*history, wire.user("And now?")]


def responses_history(turns):
    return converse(Session(), turns).history()
