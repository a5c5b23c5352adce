"""Damaged histories go through each adapter and its real client, and the server takes them.

A history is written once, as steps, and is then put into each framework's own messages.
"""

import json
import re
from typing import NamedTuple

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.output_parsers.openai_tools import make_invalid_tool_call
from pydantic_ai import messages as pydantic

from tests.integrations.chats import AgentsChat, LangChainChat, PydanticAIChat
from tests.integrations.stories import PLANNING, WORKING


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
    "long id": [ASK, *a_round("a" * 90), DONE],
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
