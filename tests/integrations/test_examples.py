"""Runs each example that needs a provider, unchanged, against the loopback server."""

import runpy
from pathlib import Path

import pytest

from tests.checker import Checker, last_words
from tests.integrations.loopback import KEY, Reply, call

EXAMPLES = Path(__file__).parents[2] / "examples"
PLANNING = {
    "permissions": {"sandbox": "read-only", "approval": "on-request"},
    "collaboration_mode": {"name": "plan"},
}
WORKING = {
    "permissions": {"sandbox": "workspace-write", "approval": "on-request"},
    "collaboration_mode": {"name": "default"},
}


@pytest.fixture
def run(provider, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    for name in ("MODEL", "OPENAI_API_BASE"):
        monkeypatch.delenv(name, raising=False)

    def run_example(name, *script):
        provider.script.extend(script)
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run_example


def test_openai_loop(run, provider):
    printed = run("openai_loop.py", Reply("A plan."), call("start_work"))
    both = "told: ['<permissions instructions>', '<collaboration_mode>']"
    assert [line for line in printed if "told" in line] == [both, "told: []", both, "told: []"]
    checker = Checker()
    settings = [PLANNING, PLANNING, WORKING, WORKING]
    for request, wanted, injected in zip(
        provider.requests, settings, [[0], [], [6], []], strict=True
    ):
        checker.check(request.items, wanted, injected)


def test_previous_response_id(run, provider):
    printed = run("previous_response_id.py", Reply(), Reply(), Reply(compacts=True))
    assert [line[-11:-1] for line in printed] == [f"({n} updates" for n in (1, 1, 0, 1, 1)]
    sandboxes = ["read-only", *["workspace-write"] * 4]
    for request, sandbox in zip(provider.requests, sandboxes, strict=True):
        assert f"`{sandbox}`" in last_words(request.items)["permissions"]
        assert len(request.body["input"]) <= 2


@pytest.mark.parametrize(
    "name", ["langchain_agent.py", "openai_agents_runner.py", "pydantic_ai_agent.py"]
)
def test_adapter(run, provider, name):
    """OPENAI_BASE_URL names a server that is not OpenAI's, so the updates go inline."""
    assert run(name) == ["Find the bug.", "Done.", "Fix it.", "Done."]
    turns = [("read-only", "Find the bug."), ("workspace-write", "Fix it.")]
    for request, (sandbox, words) in zip(provider.requests, turns, strict=True):
        last = (request.body.get("input") or request.body["messages"])[-1]
        assert last["role"] == "user"
        assert f"Sandbox mode: `{sandbox}`" in last["content"]
        assert last["content"].endswith(words)
