"""replay, timeline and audit of a log in each provider's format."""

import json

import pytest

from turncontext import CollaborationMode, Session, TurnContext
from turncontext.cli.main import main
from turncontext.codex import audit, replay, timeline
from turncontext.integrations import AnthropicMessages, ChatCompletions, Gemini

PLANNING = TurnContext(collaboration_mode=CollaborationMode("plan"))
PICTURE = "QUJD-_9x" * 10_000


def chat_call(call_id):
    return {"id": call_id, "type": "function", "function": {"name": "ls", "arguments": '{"a": 1}'}}


def gemini_part(kind, call_id, **fields):
    return {kind: {"name": "ls", "id": call_id, **fields}}


# Each has a picture, a reply that thinks, speaks and makes two calls, and each call's result.
STORIES = {
    "chat": (
        ChatCompletions,
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}},
        {
            "role": "assistant",
            "reasoning_content": "Hmm.",
            "content": "Looking.",
            "tool_calls": [chat_call("c1"), chat_call("c2")],
        },
        lambda call_id: {"role": "tool", "tool_call_id": call_id, "content": "a.py"},
    ),
    "anthropic": (
        AnthropicMessages,
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hmm.", "signature": "sealed"},
                {"type": "text", "text": "Looking."},
                *(
                    {"type": "tool_use", "id": c, "name": "ls", "input": {"a": 1}}
                    for c in ("c1", "c2")
                ),
            ],
        },
        lambda call_id: {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": call_id, "content": "a.py"}],
        },
    ),
    "gemini": (
        Gemini,
        {"inline_data": {"mime_type": "image/png", "data": PICTURE}},
        {
            "role": "model",
            "parts": [
                {"text": "Hmm.", "thought": True},
                {"text": "Looking."},
                *(gemini_part("function_call", c, args={"a": 1}) for c in ("c1", "c2")),
            ],
        },
        lambda call_id: {
            "role": "user",
            "parts": [gemini_part("function_response", call_id, response={"output": "a.py"})],
        },
    ),
}


@pytest.fixture(params=STORIES)
def name(request):
    return request.param


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.jsonl"


def opened(log, name, **options):
    """After the reply and the result of its second call."""
    dialect, picture, reply, result = STORIES[name]
    session = Session.open(log, dialect=dialect(**options))
    session.start_turn(PLANNING, ["What is this?", picture])
    first = session.prompt()
    session.record(reply)
    session.record(result("c2"))
    return session, first


@pytest.mark.parametrize("placement", ["before", "after", "inline"])
def test_each_request_is_replayed_as_it_was_sent(log, name, placement, capsys):
    session, first = opened(log, name, placement=placement)
    with session:
        session.record(STORIES[name][3]("c1"))
        session.start_turn(TurnContext(), "Now build it.")
        assert [replay(log, turn).history for turn in (1, 2)] == [first, session.prompt()]
        assert (replay(log).history, replay(log).visible()) == (
            session.history(),
            session.visible(),
        )
    assert main(["replay", str(log), "--turn", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"history": first, "dialect": name}

    result = timeline(log)
    assert (result.dialect, result.findings) == (name, [])
    assert [[change.kind for change in t.changes] for t in result.turns] == [
        ["added"],
        ["withdrawn"],
    ]
    assert [(said.section, said.line) for said in result.turns[0].statements] == [
        ("collaboration_mode", 2)
    ]
    assert 1_800 < result.turns[0].tokens < 2_500  # a picture counts the same at any size


def test_the_transcript_sets_thoughts_calls_and_results_apart(log, name, capsys):
    opened(log, name)[0].close()
    assert main(["replay", str(log)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "80,000 characters of base64" in lines[-11]
    assert lines[-10:-2] == [
        *("[reasoning]", "  Hmm.", "[model]" if name == "gemini" else "[assistant]", "  Looking."),
        *("[call ls c1]", '  {"a": 1}', "[call ls c2]", '  {"a": 1}'),
    ]
    assert lines[-2].startswith("[result") and lines[-2].endswith("c2]") and "a.py" in lines[-1]

    assert main(["replay", str(log), "--visible"]) == 0
    shown = capsys.readouterr().out
    assert "What is this?" in shown and "Looking." in shown
    assert "plan" not in shown and "a.py" not in shown


def test_the_audit_names_the_call_that_is_still_open(log, name):
    opened(log, name)[0].close()
    [finding] = audit(log).findings
    assert (finding.kind, finding.line, finding.turns) == ("unpaired", 3, [1])
    assert '"c1"' in finding.message


def test_a_log_with_only_its_header_names_its_dialect(log, name, capsys):
    Session.open(log, dialect=STORIES[name][0]()).close()
    assert replay(log).dialect == audit(log).dialect == name
    assert main(["timeline", str(log)]) == 0
    assert f"({name} dialect, 0 turns)" in capsys.readouterr().out
