"""Runs the manual's recipe for a framework with no adapter, on smolagents and a scripted model."""

import runpy
from itertools import pairwise
from pathlib import Path

import pytest
from smolagents import OpenAIModel

from tests.integrations.loopback import KEY, Reply, call
from turncontext import CollaborationMode, TurnContext
from turncontext.integrations import ChatCompletions
from turncontext.testing import assert_current, assert_no_repeats

RECIPE = str(Path(__file__).parents[2] / "examples" / "smolagents_agent.py")
ANSWER = Reply('{"name": "final_answer", "arguments": {"answer": "Done."}}')
INLINE = ChatCompletions(role="user", placement="inline")


@pytest.fixture(autouse=True)
def pointed_at_the_provider(provider, monkeypatch):
    monkeypatch.setenv("MODEL", "m")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@pytest.fixture
def agent():
    recipe = runpy.run_path(RECIPE)
    return recipe["AgentWithSettings"](tools=[recipe["start_work"]], model=OpenAIModel("m"))


def list_requests(provider):
    return [request.body["messages"] for request in provider.requests]


def assert_mode(request, mode):
    context = TurnContext(collaboration_mode=CollaborationMode(mode))
    assert_current(request, context, dialect=INLINE)
    assert_no_repeats(request, dialect=INLINE)


def test_each_request_is_current_and_extends_the_last(provider):
    provider.script += [ANSWER, call("start_work"), ANSWER]
    runpy.run_path(RECIPE, run_name="__main__")
    requests = list_requests(provider)
    for request, mode in zip(requests, ["plan", "plan", "default"], strict=True):
        assert_mode(request, mode)
    for earlier, later in pairwise(requests):
        assert later[: len(earlier)] == earlier


def test_a_reset_memory_is_told_again(agent, provider):
    provider.script += [ANSWER, ANSWER]
    agent.run("Plan a fix.")
    agent.run("Plan another.")
    assert_mode(list_requests(provider)[1], "plan")


def test_the_answer_after_the_last_step_is_current(agent, provider):
    provider.script += [call("start_work"), Reply("Out of steps.")]
    assert agent.run("Start work.", max_steps=1) == "Out of steps."
    assert_mode(list_requests(provider)[1], "default")


def test_a_block_in_the_task_is_not_the_last_word(agent, provider):
    provider.script.append(ANSWER)
    agent.run(CollaborationMode("default").render())
    assert_mode(list_requests(provider)[0], "plan")
