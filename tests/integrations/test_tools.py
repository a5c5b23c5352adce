"""Sends bodies with `Tools` through the real clients, and checks them against their types."""

import anthropic
import openai
import pydantic
import pytest
from anthropic.types import beta
from google.genai import types as genai_types
from openai.types.responses.response_input_param import AdditionalTools

from tests.integrations import chats, clients
from tests.integrations.loopback import NEW_CLAUDE, Reply
from tests.offers import define, find_offer, pass_fixed
from turncontext import InvalidValue, Session, Tools, TurnContext
from turncontext.integrations import (
    AnthropicMessages,
    BedrockConverse,
    ChatCompletions,
    Gemini,
    Responses,
)


def having(api, names):
    return TurnContext(extra={"git": Tools([define(api, name) for name in names])})


def connect(api, url):
    """The client's method, and the keywords that it needs."""
    if api == "anthropic":
        create = anthropic.Anthropic(**clients.anthropic_options(url)).messages.create
        return create, {"model": NEW_CLAUDE, "max_tokens": 2000, "thinking": {"type": "adaptive"}}
    if api == "gemini":
        client = clients.gemini_client(url)
        return lambda **body: client.models.generate_content(**body), {"model": "m"}
    if api == "converse":
        return clients.bedrock_client(url).converse, {"modelId": "m"}
    client = openai.OpenAI(**clients.openai_options(url))
    return (client.chat.completions if api == "chat" else client.responses).create, {"model": "m"}


@pytest.mark.parametrize(
    ("api", "dialect"),
    [
        ("responses", Responses()),
        ("responses", Responses(tools="append")),
        ("chat", ChatCompletions()),
        ("anthropic", AnthropicMessages()),
        ("anthropic", AnthropicMessages(tools="append")),
        ("gemini", Gemini()),
        ("converse", BedrockConverse(cache="5m")),
    ],
    ids=repr,
)
def test_each_body_goes_through_its_client(api, dialect, provider):
    send, arguments = connect(api, provider.url)
    arguments |= pass_fixed(api, [define(api, "f")])
    session = Session(dialect=dialect)
    for first, second in (("ab", "bc"), ("bc", ""), ("a", "a")):
        session.start_turn(having(api, first), "Go on.")
        provider.script += [Reply(calls=("f",), thinks=True), Reply(thinks=True)]
        for names in (first, second):  # The call gets an aborted result, so its round is open.
            session.record(send(**session.body(having(api, names), **arguments)))
            arrived = provider.requests[-1]
            assert find_offer(arrived.body).keys() == {"f", *names}
            assert arrived.receipt is None or arrived.receipt.tools.keys() == {"f", *names}


def require_type(kind, value):
    """Validation drops unknown keys, so an equal result shows that there are none."""
    adapter = pydantic.TypeAdapter(kind)
    assert adapter.dump_python(adapter.validate_python(value), mode="json", warnings=False) == value


def test_our_shapes_have_the_clients_types():
    session = Session(dialect=AnthropicMessages(tools="append"))
    session.start_turn(having("anthropic", "a"), "Hello.")
    session.record({"role": "assistant", "content": "Done."})
    session.start_turn(having("anthropic", "b"), "Hello.")
    removal, addition = session.body()["messages"][-1]["content"]
    require_type(beta.BetaRequestToolRemovalBlockParam, removal)
    require_type(beta.BetaRequestToolAdditionBlockParam, addition)

    session = Session(dialect=Responses(tools="append"))
    session.start_turn(having("responses", "a"), "Hello.")
    require_type(AdditionalTools, session.body()["input"][1])


def test_geminis_own_objects(provider):
    def look_up(word: str) -> str:
        """Look up a word."""

    functions = [genai_types.FunctionDeclaration(name=name, description="It.") for name in "ba"]
    tool = genai_types.Tool(
        function_declarations=functions, google_search=genai_types.GoogleSearch()
    )
    config = genai_types.GenerateContentConfig(tools=[look_up], temperature=0.5)
    session = Session(dialect=Gemini())
    session.start_turn(TurnContext(extra={"git": Tools([tool])}), "Hello.")
    send, arguments = connect("gemini", provider.url)
    send(**session.body(config=config, **arguments))
    arrived = provider.requests[-1].body
    declared = [
        one["name"] for tool in arrived["tools"] for one in tool.get("functionDeclarations", ())
    ]
    assert declared == ["look_up", "a", "b"] and {"googleSearch": {}} in arrived["tools"]
    assert arrived["generationConfig"] == {"temperature": 0.5} and config.tools == [look_up]
    with pytest.raises(InvalidValue, match="'look_up' is used twice"):
        session.body(having("gemini", ["look_up"]), config=config)


def test_converse_asks_claude_to_drop_an_open_rounds_thinking(provider):
    send, arguments = connect("converse", provider.url)
    thinking = {"type": "enabled", "budget_tokens": 1024}
    arguments["additionalModelRequestFields"] = {"thinking": thinking, "anthropic_beta": ["mine"]}
    session = Session(dialect=BedrockConverse())
    session.start_turn(having("converse", "a"), "Hello.")
    provider.script.append(Reply(calls=("a",), thinks=True))
    session.record(send(**session.body(**arguments)))
    send(**session.body(having("converse", "b"), **arguments))
    arrived = provider.requests[-1].body
    assert "reasoningContent" in str(arrived["messages"])
    assert arrived["additionalModelRequestFields"] == {
        "thinking": thinking | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}},
        "anthropic_beta": ["mine", "thinking-binding-controls-2026-08-01"],
    }


@pytest.mark.parametrize("kind", chats.CHATS)
def test_an_adapter_refuses_tools(kind, provider):
    with pytest.raises(InvalidValue, match="an adapter cannot offer"):
        kind(provider, "responses").say(having("responses", "a"))
    assert provider.requests == []
