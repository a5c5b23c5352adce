"""Damaged histories go through each adapter and its real client, and the server takes them.

A history is written once, as steps, and is then put into each framework's own messages.
"""

import logging
import re
from typing import NamedTuple

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, ToolMessageChunk
from langchain_core.output_parsers.openai_tools import make_invalid_tool_call
from pydantic_ai import messages as pydantic

from tests.integrations.chats import AgentsChat, LangChainChat, PydanticAIChat
from tests.integrations.loopback import Reply
from tests.integrations.stories import PLANNING, WORKING
from turncontext.integrations import AnthropicMessages, ChatCompletions, Gemini, Responses


class User(NamedTuple):
    text: str


class Model(NamedTuple):
    text: str | None = None
    calls: tuple = ()  # the ids
    arguments: str = "{}"


class Output(NamedTuple):
    id: str
    text: str


def a_round(call_id, output="Real 1.", **reply):
    return [Model(calls=(call_id,), **reply), Output(call_id, output)]


ASK = User("Ask.")
DONE = Model("Said.")
HISTORIES = {
    "blank reply": [ASK, Model(" \n")],
    "empty reply": [ASK, Model("")],
    "blank text beside a call": [ASK, *a_round("a", text=" "), DONE],
    "empty user turn": [ASK, DONE, User(""), DONE],
    "blank user turn": [ASK, DONE, User(" "), DONE],
    "empty output": [ASK, *a_round("a", ""), DONE],
    "cut-off arguments": [ASK, *a_round("a", arguments='{"path": "/e'), DONE],
    "cut-off and unanswered": [ASK, Model(calls=("a",), arguments='{"path": "/e')],
    "empty id": [ASK, *a_round(""), DONE],
    "empty ids": [ASK, Model(calls=("", "")), Output("", "Real 1."), Output("", "Real 2."), DONE],
    "id used again": [ASK, *a_round("a"), *a_round("a", "Real 2."), DONE],
    "id twice": [
        ASK,
        Model(calls=("a", "a")),
        Output("a", "Real 1."),
        Output("a", "Real 2."),
        DONE,
    ],
    "twin": [ASK, Model(calls=("a", "a")), Output("a", "Real 1."), DONE],
    "ill-formed id": [ASK, *a_round("functions.work:0"), DONE],
    "long id": [ASK, *a_round("a" * 50), DONE],
    "unanswered call": [ASK, Model(calls=("a",)), User("Stop."), DONE],
    "half answered": [ASK, Model(calls=("a", "b")), Output("b", "Real 1."), User("Stop."), DONE],
    "stray result": [ASK, DONE, Output("a", "Stray."), User("More."), DONE],
    "late result": [ASK, Model(calls=("a",)), User("More."), Output("a", "Real 1."), DONE],
    "reply in pieces": [ASK, Model(calls=("a",)), Model("Wait."), Output("a", "Real 1."), DONE],
    "calls in pieces": [
        ASK,
        *(Model(calls=(name,)) for name in "ab"),
        Output("a", "Real 1."),
        Output("b", "Real 2."),
        DONE,
    ],
    "trimmed start": [*a_round("a"), DONE],
}


def to_langchain(step):
    if isinstance(step, User):
        return [HumanMessage(step.text)]
    if isinstance(step, Output):
        return [ToolMessage(step.text, tool_call_id=step.id, name="work")]
    if step.arguments == "{}":
        calls = [{"id": call_id, "name": "work", "args": {}} for call_id in step.calls]
        return [AIMessage(step.text or "", tool_calls=calls)]
    function = {"name": "work", "arguments": step.arguments}
    calls = [
        make_invalid_tool_call({"id": one, "function": function}, "Cut.") for one in step.calls
    ]
    return [AIMessage(step.text or "", invalid_tool_calls=calls)]


def to_agents(step):
    if isinstance(step, User):
        return [{"role": "user", "content": step.text}]
    if isinstance(step, Output):
        return [{"type": "function_call_output", "call_id": step.id, "output": step.text}]
    text = {"type": "output_text", "text": step.text, "annotations": []}
    message = {"type": "message", "role": "assistant", "status": "completed", "content": [text]}
    items = [] if step.text is None else [message]
    call = {"type": "function_call", "name": "work", "arguments": step.arguments}
    return items + [call | {"call_id": call_id} for call_id in step.calls]


def to_pydantic_ai(step):
    if isinstance(step, User):
        return [pydantic.ModelRequest([pydantic.UserPromptPart(step.text)])]
    if isinstance(step, Output):
        return [pydantic.ModelRequest([pydantic.ToolReturnPart("work", step.text, step.id)])]
    parts = [] if step.text is None else [pydantic.TextPart(step.text)]
    parts += [pydantic.ToolCallPart("work", step.arguments, call_id) for call_id in step.calls]
    return [pydantic.ModelResponse(parts)]


CONVERTERS = {LangChainChat: to_langchain, AgentsChat: to_agents, PydanticAIChat: to_pydantic_ai}
DIALECTS = {
    "responses": Responses(),
    "chat": ChatCompletions(role="developer"),
    "anthropic": AnthropicMessages(),
    "gemini": Gemini(),
}
SETUPS = [
    (kind, api)
    for kind in CONVERTERS
    for api in DIALECTS
    if kind is not AgentsChat or api in ("responses", "chat")
]
# What a framework does before or after the adapter has the request.
OUT_OF_REACH = {
    # The SDK keeps only the last call with an id.
    AgentsChat: {"empty ids", "id used again", "id twice"},
    # pydantic-ai refuses to run.
    PydanticAIChat: {"cut-off and unanswered"},
    LangChainChat: set(),
}


def turns(request):
    return request.body.get("messages") or request.body.get("input") or request.body["contents"]


@pytest.mark.parametrize(("kind", "api"), SETUPS)
def test_damaged_histories_are_mended(provider, caplog, kind, api):
    caplog.set_level(logging.DEBUG, "turncontext.mends")
    chat = kind(provider, api)
    for name, steps in HISTORIES.items():
        if name in OUT_OF_REACH[kind]:
            continue
        chat.items = [message for step in steps for message in CONVERTERS[kind](step)]
        sent = turns(chat.say(PLANNING))
        assert re.findall(r"Real \d", str(sent)) == re.findall(r"Real \d", str(steps)), name
        caplog.clear()
        DIALECTS[api].request(sent)
        assert caplog.messages == [], name


@pytest.mark.parametrize("placement", ["before", "inline"])
@pytest.mark.parametrize(("kind", "api"), SETUPS)
def test_a_mended_history_keeps_its_prefix(provider, kind, api, placement):
    chat = kind(provider, api, placement=placement)
    names = ("empty id", "long id", "blank text beside a call", "blank user turn", "empty reply")
    steps = [step for name in names for step in HISTORIES[name]]
    chat.items = [message for step in steps for message in CONVERTERS[kind](step)]
    earlier = turns(chat.say(PLANNING))
    assert turns(chat.say(WORKING))[: len(earlier)] == earlier


@pytest.mark.parametrize(
    "answer",
    [
        HumanMessage([{"type": "tool_result", "tool_use_id": "a", "content": "Real 1."}]),
        ToolMessage(
            [{"type": "tool_result", "tool_use_id": "a", "content": "Real 1."}], tool_call_id="a"
        ),
        ToolMessageChunk("Real 1.", tool_call_id="a"),
    ],
    ids=["in a user's message", "as a block", "as a chunk"],
)
def test_langchain_drops_no_result_in_another_form(provider, answer):
    block = {"type": "tool_use", "id": "a", "name": "work", "input": {}}
    chat = LangChainChat(provider, "anthropic")
    chat.items = [HumanMessage("Ask.")]
    for _ in range(2):
        call = AIMessage([block], tool_calls=[{"id": "a", "name": "work", "args": {}}])
        chat.items += [call, answer.model_copy()]
    items = chat.say(PLANNING).items
    outputs = [item for item in items if item["type"] == "function_call_output"]
    assert ["Real 1." in output["output"] for output in outputs] == [True, True]
    assert outputs[0]["call_id"] != outputs[1]["call_id"]


@pytest.mark.parametrize("api", ["responses", "anthropic"])
def test_langchain_drops_thinking_that_ends_a_reply(provider, api):
    chat = LangChainChat(provider, api)
    provider.script.append(Reply(thinks=True))
    chat.say(PLANNING)
    chat.items[-1].content = chat.items[-1].content[:1]
    assert "reasoning" not in [item["type"] for item in chat.say(PLANNING).items]
