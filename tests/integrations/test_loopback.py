"""The server must refuse what a provider would, or the other tests prove little."""

import pytest

from tests.integrations.clients import CLAUDE_WITH_SYSTEM
from tests.integrations.dialect_harness import LOOPS, loop_for
from tests.integrations.loopback import call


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
        (CLAUDE_WITH_SYSTEM, "user system system"),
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
