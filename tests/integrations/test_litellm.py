"""The default shapes arrive through the real LiteLLM's Anthropic, Gemini and Bedrock routes."""

import json
from itertools import pairwise

import litellm
import pytest
from agents.extensions.models.litellm_model import LitellmModel
from langchain_litellm import ChatLiteLLM
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.litellm import LiteLLMProvider

from tests.integrations.chats import AgentsChat, LangChainChat, PydanticAIChat
from tests.integrations.loopback import KEY, Reply
from turncontext import CollaborationMode, Permissions, Session, TurnContext
from turncontext.integrations import ChatCompletions

litellm.disable_hf_tokenizer_download = True
# pydantic warns of LiteLLM's own types.
pytestmark = pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier")

ROUTES = {
    "anthropic": "anthropic/claude-sonnet-4-5",
    "gemini": "gemini/gemini-2.5-flash",
    "converse": "bedrock/converse/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
}
every_route = pytest.mark.parametrize("api", ROUTES)

SYSTEM = {"role": "system", "content": "You are a coding agent."}
TOOL = {"name": "work", "description": "Work.", "parameters": {"type": "object", "properties": {}}}
PLANNING = TurnContext(
    permissions=Permissions("read-only"), collaboration_mode=CollaborationMode("plan")
)
READING = PLANNING.replace(collaboration_mode=CollaborationMode("default"))
WRITING = READING.replace(permissions=Permissions("workspace-write"))


def get_base(provider, api):
    return f"{provider.url}/v1beta" if api == "gemini" else provider.url


def complete(provider, api, messages):
    return litellm.completion(
        ROUTES[api],
        messages,
        tools=[{"type": "function", "function": TOOL}],
        api_base=get_base(provider, api),
        api_key=KEY,
        max_retries=0,
    )


def answer_calls(response):
    calls = response.choices[0].message.tool_calls or ()
    return [{"role": "tool", "tool_call_id": call.id, "content": "Worked."} for call in calls]


def read_settings(request):
    """The last mode and sandbox that the conversation states."""
    said = json.dumps(request.items)
    mode = said.rpartition("The collaboration mode is ")[2].partition(".")[0]
    sandbox = said.rpartition("<permissions instructions>")[2].split("`")[1]
    return mode, sandbox


def assert_all_arrived(provider, api):
    """Three requests: in plan mode, after it, and after a tool call that widened the sandbox."""
    requests = provider.requests
    assert [request.api for request in requests] == [api] * 3
    for request in requests:
        assert SYSTEM["content"] in json.dumps(request.system)
        assert "<" not in json.dumps(request.system)
    assert list(map(read_settings, requests)) == [
        ("plan", "read-only"),
        ("default", "read-only"),
        ("default", "workspace-write"),
    ]
    for earlier, later in pairwise(requests):
        assert later.items[: len(earlier.items)] == earlier.items


@every_route
def test_a_list(provider, api):
    dialect = ChatCompletions()
    provider.script += [Reply("A plan."), Reply(calls=("work", "work"), thinks=True)]
    messages = [SYSTEM]
    for context, text in ((PLANNING, "Plan it."), (READING, "Go ahead."), (WRITING, None)):
        if text:
            messages.append({"role": "user", "content": text})
        messages = dialect.prepare(messages, context)
        response = complete(provider, api, dialect.request(messages))
        messages += [response.choices[0].message, *answer_calls(response)]
    assert_all_arrived(provider, api)
    assert "c2lnbmVk" in json.dumps(provider.requests[-1].body)  # The reply's signature.


@every_route
def test_a_session_that_is_resumed_for_each_request(provider, api, tmp_path):
    provider.script += [Reply("A plan."), Reply(calls=("work", "work"), thinks=True)]
    for context, text in ((PLANNING, "Plan it."), (READING, "Go ahead."), (WRITING, None)):
        with Session.open(tmp_path / "thread.jsonl", dialect=ChatCompletions()) as session:
            if text:
                session.start_turn(context, text)
            response = complete(provider, api, [SYSTEM, *session.prompt(context)])
            session.record([response, *answer_calls(response)])
    assert_all_arrived(provider, api)
    assert "c2lnbmVk" in json.dumps(provider.requests[-1].body)


@every_route
def test_litellm_moves_an_opening_developer_message_into_the_system_prompt(provider, api):
    """This is why the default is inline: there, plan mode would outrank its own withdrawal."""
    dialect = ChatCompletions(role="developer")
    messages = dialect.prepare([SYSTEM, {"role": "user", "content": "Plan it."}], PLANNING)
    complete(provider, api, dialect.request(messages))
    assert "mode is plan" in json.dumps(provider.requests[0].system)


@every_route
def test_the_agents_sdk(provider, api):
    chat = AgentsChat(provider, "chat")
    chat.model = LitellmModel(ROUTES[api], base_url=get_base(provider, api), api_key=KEY)
    chat.say(PLANNING)
    chat.say(READING, then=WRITING)
    assert_all_arrived(provider, api)


@every_route
def test_langchain(provider, api):
    chat = LangChainChat(provider, "chat")
    chat.model = ChatLiteLLM(model=ROUTES[api], api_base=get_base(provider, api), api_key=KEY)
    chat.say(PLANNING)
    chat.say(READING, then=WRITING)
    assert_all_arrived(provider, api)


@every_route
def test_pydantic_ai(provider, api):
    """It speaks Chat Completions to LiteLLM's proxy, so its requests are handed to LiteLLM here."""
    proxy = LiteLLMProvider(api_base=f"{provider.url}/v1", api_key=KEY)
    chat = PydanticAIChat(provider, "chat")
    chat.model = OpenAIChatModel(ROUTES[api], provider=proxy)
    chat.say(PLANNING)
    chat.say(READING, then=WRITING)
    sent_to_the_proxy = [request.body["messages"] for request in provider.requests]
    provider.requests.clear()
    for messages in sent_to_the_proxy:
        complete(provider, api, messages)
    assert_all_arrived(provider, api)
