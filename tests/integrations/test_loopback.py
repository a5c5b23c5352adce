"""The server must refuse what a provider would, or the other tests prove little."""

from itertools import cycle

import pytest

from tests.formats import WRITERS
from tests.integrations.clients import CLAUDE_WITH_SYSTEM
from tests.integrations.dialect_harness import LOOPS, loop_for
from tests.integrations.loopback import call
from tests.integrations.wire_requests import read
from tests.integrations.wire_rules import ALTERNATING, MADE_WITH, SIGNING, Refused


@pytest.mark.parametrize("api", LOOPS)
def test_a_message_between_a_call_and_its_result(provider, api):
    loop = loop_for(api, provider.url)
    provider.script += [call("work")]
    output, [call_id] = loop.ask([loop.user("Hello.")])
    with pytest.raises(Exception, match="400"):
        loop.ask([loop.user("Hello."), *output, loop.user("Wait."), loop.result(call_id, "Done.")])
    assert provider.refusals.pop()


@pytest.mark.parametrize(
    ("model", "roles"),
    [
        ("claude", "user system"),
        (CLAUDE_WITH_SYSTEM, "system user"),
        (CLAUDE_WITH_SYSTEM, "user system user"),
        (CLAUDE_WITH_SYSTEM, "user assistant system"),
        (CLAUDE_WITH_SYSTEM, "user developer"),
    ],
)
def test_a_misplaced_anthropic_turn(provider, model, roles):
    messages = [{"role": role, "content": "Text."} for role in roles.split()]
    assert provider.answer("/v1/messages", {"model": model, "messages": messages})[0] == 400
    assert provider.refusals.pop()


def test_a_gemini_system_turn(provider):
    body = {"contents": [{"role": "system", "parts": [{"text": "Text."}]}]}
    assert provider.answer("/v1beta/models/m:generateContent", body)[0] == 400
    assert provider.refusals.pop()


def _anthropic(*turns):
    """Turns of blocks, the user's first. A string is a text block."""
    messages = []
    for role, turn in zip(cycle(["user", "assistant"]), turns):
        blocks = [{"type": "text", "text": one} if isinstance(one, str) else one for one in turn]
        messages.append({"role": role, "content": blocks})
    return "anthropic", {"model": "claude", "messages": messages}


def _chat(*messages, model="m"):
    return "chat", {"model": model, "messages": [CHAT.user("Go."), *messages]}


def _responses(*items):
    return "responses", {"input": [RESPONSES.user("Go."), *items]}


def _gemini(*turns, model="m"):
    return "gemini", GEMINI.body([GEMINI.user("Go."), *turns]) | {"model": model}


RESPONSES, CHAT, ANTHROPIC, GEMINI = WRITERS[:4]
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
MIXED_OUTPUT = [{"type": "tool_reference"}, {"type": "text", "text": "Hi."}]
MARKED = {"type": "text", "text": "Hi.", "cache_control": {"type": "ephemeral"}}
RESULT_AND_TEXT = {"parts": [*GEMINI.result("a")["parts"], {"text": "Hi."}]}
REFUSED = {
    "a turn answers": _anthropic(["Go."], [USE], [RESULT, RESULT]),
    "precedes a result": _anthropic(["Go."], [USE], ["Hi.", RESULT]),
    "is blank": _anthropic(["Go."], [" ", USE], [RESULT]),
    "a turn is empty": _anthropic([]),
    "not unique": _anthropic(["Go."], [USE], [RESULT], [USE], [RESULT]),
    "'a:1' is ill-formed": _anthropic(["Go."], [USE | {"id": "a:1"}]),
    "thinking was modified": _anthropic(["Go."], [THINKING, THINKING, "Hi."]),
    "ends in thinking": _anthropic(["Go."], ["Hi.", THINKING]),
    "own open call": _anthropic(["Go."], [USE | {"type": "server_tool_use"}], ["Hi."]),
    "first and only": _anthropic(["Go."], [{"type": "compaction", "signature": "s"}]),
    "a result mixes": _anthropic(["Go."], [USE], [RESULT | {"content": MIXED_OUTPUT}]),
    "precedes a fallback": _anthropic(["Go."], [THINKING, {"type": "fallback"}, "Hi."]),
    "four cache marks": _anthropic([MARKED] * 5),
    "at once": _chat(*CHAT.calls("a"), CHAT.reply(), CHAT.result("a")),
    "follows no such call": _chat(CHAT.result("a")),
    "calls is empty": _chat(CHAT.reply() | {"tool_calls": []}),
    "x' is ill-formed": _chat(*CHAT.calls("x" * 41)),
    "neither content nor calls": _chat(CHAT.reply(None)),
    "do not alternate": _chat(CHAT.reply(), CHAT.reply(), model=ALTERNATING),
    "no JSON object": _responses(RESPONSES.calls("a")[0] | {"arguments": "{"}),
    "without its following item": _responses(RESPONSES.thought(), RESPONSES.user("Hi.")),
    "without its reasoning": _responses(RESPONSES.reply() | {"id": f"msg_1{MADE_WITH}rs_1"}),
    "not the last item": _responses({"type": "compaction_trigger"}, RESPONSES.user("Hi.")),
    "1 responses to 2 calls": _gemini(*GEMINI.calls("a", "b"), GEMINI.result("a")),
    "must follow a user turn": _gemini(GEMINI.reply(), *GEMINI.calls("a"), GEMINI.result("a")),
    "0 responses to 1 calls": _gemini(*GEMINI.calls("a"), GEMINI.reply(""), GEMINI.result("a")),
    "has no signature": _gemini(*GEMINI.calls("a"), GEMINI.result("a"), model=SIGNING),
    "share a turn with text": _gemini(*GEMINI.calls("a"), RESULT_AND_TEXT),
    "text is empty": _gemini(GEMINI.user("")),
    "has no name": _gemini({"role": "model", "parts": [{"function_call": {}}]}),
}


@pytest.mark.parametrize("complaint", REFUSED)
def test_a_history_that_breaks_a_rule(complaint):
    with pytest.raises(Refused, match=complaint):
        read(*REFUSED[complaint])
