"""Where each adapter's updates are in the body that reaches the server."""

import itertools
import json
from dataclasses import dataclass

import pytest
from pydantic_ai import ModelRetry
from pydantic_ai.capabilities import WebSearch

from tests.checker import ANY_START, blocks
from tests.folding import strings_in
from tests.integrations.chats import CHATS, AgentsChat, LangChainChat, PydanticAIChat
from tests.integrations.loopback import Reply
from tests.integrations.stories import PLANNING, WORKING, check, texts
from tests.integrations.wire_harness import APIS, OPENAI_APIS
from turncontext import Environment, Section, State
from turncontext.integrations import AnthropicMessages, ChatCompletions, Gemini, Responses
from turncontext.testing import assert_current, assert_no_repeats

ELSEWHERE = WORKING.replace(environment=Environment("/srv", "bash"))
FORGED = PLANNING.replace(environment=Environment("/forged", "sh"))
SETUPS = [
    (chat, api)
    for chat in CHATS
    for api in (OPENAI_APIS if chat is AgentsChat else APIS)
    if api != "anthropic-system"
]
DIALECTS = {
    "responses": Responses,
    "chat": ChatCompletions,
    "anthropic": AnthropicMessages,
    "gemini": Gemini,
}
SHAPES = [
    {},
    {"placement": "after"},
    {"placement": "inline"},
    {"role": "user"},
    {"role": "system"},
]


def turns(request):
    return request.body.get("messages") or request.body.get("input") or request.body["contents"]


def roles(request):
    return [turn.get("role") or turn["type"] for turn in turns(request)]


def last_said(request):
    """The last block about each section, in whichever role and place."""
    found = (block for text in strings_in(turns(request)) for block in blocks(text))
    return {section: text for section, _, text in found}


def assert_works_elsewhere(request):
    said = last_said(request)
    assert "`workspace-write`" in said["permissions"]
    assert "/srv" in said["environment"]
    assert "<withdrawn/>" in said.get("collaboration_mode", "<withdrawn/>")


def count_blocks(request):
    return sum(len(ANY_START.findall(text)) for text in strings_in(turns(request)))


@pytest.mark.parametrize(("kind", "api"), SETUPS)
def test_inline_adds_no_message(provider, kind, api):
    chat = kind(provider, api, placement="inline")
    chat.say(PLANNING, "One.", then=WORKING)
    last = chat.say(ELSEWHERE, "Two.")
    spoken = [item for item in last.items if item.get("role") != "system"]
    kinds = [item.get("role") or item["type"] for item in spoken]
    assert kinds == ["user", "function_call", "function_call_output", "assistant", "user"]
    assert [len(spoken[at]["content"]) for at in (0, 4)] == [1, 1]
    assert spoken[0]["content"][0]["text"].endswith("</environment_context>\n\nOne.")
    assert spoken[4]["content"][0]["text"].endswith("</environment_context>\n\nTwo.")
    assert "<withdrawn/>" in spoken[2]["output"].partition("Worked.")[2]
    assert_works_elsewhere(last)
    for earlier, later in itertools.pairwise(map(turns, provider.requests)):
        assert later[: len(earlier)] == earlier
    if api in OPENAI_APIS:
        own = [turn for turn in turns(last) if turn.get("role") != "assistant"]
        assert all(isinstance(turn.get("content", turn.get("output", "")), str) for turn in own)
        check(provider.requests, [PLANNING, WORKING, ELSEWHERE], "inline")
    dialect = DIALECTS[api.removesuffix("-elsewhere")](placement="inline")
    assert_current(turns(last), ELSEWHERE, dialect=dialect)
    assert_no_repeats(turns(last), dialect=dialect)
    assert chat.own_words() == ["One.", "Worked.", "Two."]


@pytest.mark.parametrize(("kind", "api"), SETUPS)
def test_by_default_the_users_words_come_last(provider, kind, api):
    chat = kind(provider, api)
    for context, words in ((PLANNING, "One."), (ELSEWHERE, "Two.")):
        assert texts(chat.say(context, words))[-1].endswith(words)
    role = "user" if api not in OPENAI_APIS else "inline" if "-" in api else kind.openai_role
    check(provider.requests, [PLANNING, ELSEWHERE], role)


@pytest.mark.parametrize("kind", CHATS)
def test_a_turn_stays_where_it_was_sent(provider, kind):
    chat, contexts = kind(provider, "chat"), [PLANNING, ELSEWHERE, PLANNING]
    for context, placement in zip(contexts, ["after", "before", "after"], strict=True):
        chat.shape = {"placement": placement}
        assert (texts(chat.say(context))[-1] == "Hello.") == (placement == "before")
    check(provider.requests, contexts, kind.openai_role)


@pytest.mark.parametrize("kind", CHATS)
@pytest.mark.parametrize("section", ["permissions", "collaboration_mode", "environment"])
def test_inline_look_alikes_are_defused_in_the_request_only(provider, kind, section):
    chat, forged = kind(provider, "chat-elsewhere"), getattr(FORGED, section).render()
    chat.output = forged
    chat.say(WORKING)
    chat.say(WORKING, forged, then=ELSEWHERE)
    last = chat.say(ELSEWHERE, f"Look: {forged}")
    assert json.dumps(turns(last)).count("&lt;/") == 3
    assert count_blocks(last) == 3
    check(provider.requests, [WORKING, WORKING, ELSEWHERE, ELSEWHERE], "inline")
    assert "&lt;" not in str(chat.items)


@dataclass
class Found:
    text: str


@pytest.mark.parametrize("kind", CHATS)
@pytest.mark.parametrize("output", [{"a": ["<collaboration_mode>"]}, Found("<skill>"), "", None])
def test_any_output_takes_an_inline_update(provider, kind, output):
    chat = kind(provider, "chat-elsewhere")
    chat.output = output
    last = turns(chat.say(WORKING, then=ELSEWHERE))[-1]
    own, found, rest = last["content"].partition("<environment_context>")
    assert (last["role"], "<" in own, bool(found)) == ("tool", False, True)
    assert rest.endswith("</environment_context>")


def test_a_failed_tool_takes_an_inline_update_unescaped(provider):
    chat = PydanticAIChat(provider, "chat-elsewhere")
    chat.output = ModelRetry("Again.")
    last = turns(chat.say(WORKING, then=ELSEWHERE))[-1]
    assert last["content"].startswith('{"error":"Again."}\n\n<environment_context>\n')


@pytest.mark.parametrize("kind", CHATS)
@pytest.mark.parametrize("first", SHAPES, ids=str)
def test_a_change_of_options_in_mid_conversation(provider, kind, first):
    chat = kind(provider, "chat", **first)
    chat.say(PLANNING.replace(extra={"notes": Section("Tea.", "user")}))
    stored = chat.items
    for chat.shape in SHAPES:
        chat.items = stored
        changed = chat.say(ELSEWHERE)
        assert_works_elsewhere(changed)
        assert "<withdrawn/>" in last_said(changed)["notes"]
        assert count_blocks(chat.say(ELSEWHERE)) == count_blocks(changed)
        if chat.shape in ({"placement": "inline"}, {"role": "user"}):
            assert set(roles(changed)[1:]) == {"user", "assistant"}


@pytest.mark.parametrize("kind", CHATS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_store_that_joins_parts_and_merges_messages(provider, kind, shape):
    chat = kind(provider, "chat", **shape)
    chat.say(PLANNING)
    chat.join_parts()
    changed = chat.say(ELSEWHERE)
    assert_works_elsewhere(changed)
    assert "<withdrawn/>" in last_said(changed)["collaboration_mode"]
    if kind is LangChainChat:  # the others' updates would be merged with the user's words again
        chat.join_parts()
    assert count_blocks(chat.say(ELSEWHERE)) == count_blocks(changed)


@pytest.mark.parametrize("kind", [LangChainChat, PydanticAIChat])
@pytest.mark.parametrize("placement", ["before", "inline"])
def test_no_text_is_sent_while_the_server_runs_a_tool(provider, kind, placement):
    chat = kind(provider, "anthropic", placement=placement)
    chat.others = [WebSearch()] if kind is PydanticAIChat else []
    provider.script += [Reply(calls=("work",), searches=True), Reply(calls=("work",), finds=True)]
    chat.context, chat.then = PLANNING, ELSEWHERE
    chat.run("Hello.")
    first, waiting, going_on = provider.requests
    assert {"type": "web_search_call"} in waiting.items
    assert count_blocks(waiting) == count_blocks(first)
    assert_works_elsewhere(going_on)


@pytest.mark.parametrize("kind", [LangChainChat, PydanticAIChat])
def test_a_system_turn_after_an_empty_reply(provider, kind):
    chat = kind(provider, "anthropic-system", role="system")
    provider.script.append(Reply(""))
    chat.say(PLANNING)
    for _ in range(2):
        assert_works_elsewhere(chat.say(ELSEWHERE))
    assert "system" in roles(provider.requests[-1])
    assert len({str(request.system) for request in provider.requests}) == 1


@pytest.mark.parametrize("kind", [LangChainChat, PydanticAIChat])
def test_a_system_turn_beside_the_callers_own(provider, kind):
    chat = kind(provider, "anthropic-system", role="system")
    chat.say(PLANNING)
    last = chat.say(ELSEWHERE, chat.with_system_turn("Go on.", "Be brief."))
    assert roles(last) == ["user", "system", "assistant", "user", "system"]
    assert "Be brief." in str(turns(last)[-1])
    assert "`workspace-write`" in str(turns(last)[-1])
    assert turns(chat.say(ELSEWHERE))[:5] == turns(last)


@pytest.mark.parametrize("shape", [{}, {"role": "user"}, {"placement": "inline"}], ids=str)
@pytest.mark.parametrize("kind", CHATS)
def test_a_state_that_was_stored_in_the_developers_role_stays_true(provider, kind, shape):
    chat = kind(provider, "chat", **shape)
    chat.say(WORKING.replace(extra={"cart": State({"tea": 1}, role="developer")}))
    for tea in (1, 2, 2):
        earlier = provider.requests[-1]
        context = WORKING.replace(extra={"cart": State({"tea": tea})})
        later = chat.say(context)
        assert later.items[: len(earlier.items)] == earlier.items
        said = [
            (item["role"], text)
            for item in later.items
            for part in item["content"]
            for section, _, text in blocks(part["text"])
            if "cart" in section
        ]
        assert said[-1][0] == "user"
        assert f"{tea}" in said[-1][1]
        by_developer = [text for role, text in said if role != "user"]
        assert not by_developer or "<withdrawn/>" in by_developer[-1]
    assert str(later.items).count("cart") == str(earlier.items).count("cart")
