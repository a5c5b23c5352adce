"""Runs the two agents in examples/, unchanged, on the real clients against the loopback server."""

import os
import runpy
from pathlib import Path

import pytest

from tests.integrations.loopback import KEY, Reply, call
from tests.offers import find_offer
from turncontext import Session
from turncontext.codex import audit

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def pointed_at_the_provider(provider, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI"):
        monkeypatch.delenv(name, raising=False)
    for name in ("AWS_PROFILE", "AWS_BEARER_TOKEN_BEDROCK", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {
        "MODEL": "m",
        "OPENAI_BASE_URL": f"{provider.url}/v1",
        "ANTHROPIC_BASE_URL": provider.url,
        "GOOGLE_GEMINI_BASE_URL": provider.url,
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": provider.url,
        **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], KEY),
    }.items():
        monkeypatch.setenv(name, value)


def texts(request):
    return [part["text"] for item in request.items for part in item.get("content") or ()]


def last(request, marker):
    return next((text for text in reversed(texts(request)) if text.startswith(marker)), "")


def without_reasoning(request):
    return [item for item in request.items if item["type"] != "reasoning"]


def settings(request):
    mode = last(request, "<collaboration_mode>")
    return last(request, "<permissions").split("`")[1], "mode is plan" in mode


@pytest.mark.parametrize("api", ["responses", "chat", "anthropic", "gemini", "converse"])
def test_coding_agent(api, provider, monkeypatch, capsys):
    main = runpy.run_path(str(EXAMPLES / "coding_agent.py"))["main"]
    planning, working = ("read-only", True), ("workspace-write", False)

    def run(text, *script):
        provider.script.extend(script)
        start = len(provider.requests)
        main(api, "thread.jsonl", text)
        return provider.requests[start:]

    def crash():
        raise KeyboardInterrupt

    (first,) = run("Plan a fix.", Reply("A plan.", thinks=True))
    assert (settings(first), texts(first)[-1]) == (planning, "Plan a fix.")

    parallel = Reply(calls=("list_files", "start_work"), thinks=True)
    before, after = run("Go ahead.", parallel, Reply("Fixed."))
    assert [settings(before), settings(after)] == [planning, working]
    assert find_offer(after.body).keys() - find_offer(before.body).keys() == {"write_file"}
    assert without_reasoning(after)[: len(without_reasoning(before))] == without_reasoning(before)
    # Only Claude's thinking is bound to the tool list. Other signatures go back as they came.
    assert str(after.body).count("c2lnbmVk") == (2 if api in ("responses", "gemini") else 0)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            os, "listdir", lambda path=None, real=os.listdir: real(path) if path else crash()
        )
        run("Look again.", call("list_files"))
    (resumed,) = run("Still there?")
    assert resumed.items[: len(after.items)] == after.items
    assert "aborted" in resumed.items[-2]["output"]

    run("/compact", Reply("We fixed the bug."))
    (compacted,) = run("Add a test.")
    assert settings(compacted) == working
    assert "A plan." not in texts(compacted) and "We fixed the bug." in str(texts(compacted))

    for _ in range(4):
        assert run("/undo") == []
    (undone,) = run("Plan it another way.")
    assert settings(undone) == planning
    assert "write_file" not in find_offer(undone.body)
    assert undone.items[: len(first.items)] == first.items

    with Session.open("thread.jsonl", read_only=True) as session:
        shown = [item.text for item in session.visible() if item.kind != "reasoning"]
    assert shown == ["Plan a fix.", "A plan.", "Plan it another way.", "Done."]
    assert audit("thread.jsonl").findings == []
    assert capsys.readouterr().out.splitlines()[:2] == ["A plan.", "Fixed."]


def test_goal_loop(provider, capsys):
    provider.script += map(Reply, ["A draft.", "No leap years.", "Mended.", "APPROVED", "A regex."])
    runpy.run_path(str(EXAMPLES / "goal_loop.py"))
    printed = ["reviewer: No leap years.", "reviewer: APPROVED", "agent: A regex."]
    assert capsys.readouterr().out.splitlines() == printed
    goal_words = ["is active", "not your goal", "is active", "not your goal", "is complete"]
    for request, words in zip(provider.requests, goal_words, strict=True):
        assert words in last(request, "<codex_internal_context")
        assert ("`read-only`" in last(request, "<permissions")) == (words == "not your goal")
    assert "Review the work" not in str(provider.requests[-1].items)
