"""Which shape an adapter chooses for which server. Every client connects to the loopback one."""

from dataclasses import replace

import agents
import httpx2
import openai
import pytest
from langchain.chat_models import init_chat_model
from langchain_core.runnables import ConfigurableField
from langchain_openai import AzureChatOpenAI, ChatOpenAI
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers.litellm import LiteLLMProvider
from pydantic_ai.providers.ollama import OllamaProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.integrations.chats import CHATS, AgentsChat, LangChainChat, PydanticAIChat
from tests.integrations.clients import openai_options, posing_as
from tests.integrations.loopback import FAILURE, KEY
from tests.integrations.stories import PLANNING
from turncontext.integrations.servers import identify_by_integration, identify_by_route


def shape_sent(chat, model=None):
    """The role of the permissions, unless they are inline."""
    chat.model = model or chat.model
    items = chat.say(PLANNING).items
    [update] = [item for item in items if "<permissions instructions>" in str(item)]
    return "inline" if update["content"][0]["text"].endswith("Hello.") else update["role"]


def model_at(kind, host, url):
    if kind is LangChainChat:
        return ChatOpenAI(model="m", **posing_as(host, url, httpx2.Client))
    client = openai.AsyncOpenAI(**posing_as(host, url))
    if kind is AgentsChat:
        return agents.OpenAIChatCompletionsModel("m", client)
    return OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))


@pytest.mark.parametrize("kind", CHATS)
@pytest.mark.parametrize(
    ("host", "is_openai"),
    [
        ("eu.api.openai.com", True),
        ("team.openai.azure.com", True),
        ("team.services.ai.azure.com", True),
        ("api.openai.com.example", False),
        ("models.example/api.openai.com", False),
    ],
)
def test_the_host_decides(provider, kind, host, is_openai):
    sent = shape_sent(kind(provider, "chat"), model_at(kind, host, provider.url))
    assert sent == (kind.openai_role if is_openai else "inline")


@pytest.mark.parametrize("kind", CHATS)
@pytest.mark.parametrize(
    ("api", "options", "wanted"),
    [
        ("chat-elsewhere", {"role": "system"}, "system"),
        ("chat-elsewhere", {"role": "user"}, "user"),
        ("chat-elsewhere", {"placement": "before"}, "user"),
        ("chat", {"placement": "inline", "role": "system"}, "inline"),
    ],
)
def test_options_win(provider, kind, api, options, wanted):
    assert shape_sent(kind(provider, api, **options)) == wanted


def test_an_azure_client_counts_as_openai_at_any_host(provider):
    options = {"azure_endpoint": provider.url, "api_key": KEY, "api_version": "1"}
    assert shape_sent(LangChainChat(provider, "chat"), AzureChatOpenAI(**options)) == "developer"
    model = agents.OpenAIChatCompletionsModel("m", openai.AsyncAzureOpenAI(**options))
    assert shape_sent(AgentsChat(provider, "chat"), model) == "developer"


@pytest.mark.parametrize(("api", "wanted"), [("chat", "developer"), ("chat-elsewhere", "inline")])
def test_langchains_wrappers(provider, api, wanted):
    model = LangChainChat(provider, api).model
    configurable = model.configurable_fields(temperature=ConfigurableField("warmth"))
    for wrapped in (model.bind(seed=1), model.with_fallbacks([model]), configurable):
        assert shape_sent(LangChainChat(provider, api), wrapped) == wanted


def test_a_langchain_model_that_the_run_configures(provider):
    chat = LangChainChat(provider, "chat")
    chosen = {"model": "openai:m"} | openai_options(provider.url)
    chat.thread = {"configurable": {"thread_id": "1"} | chosen}
    assert shape_sent(chat, init_chat_model(configurable_fields=list(chosen))) == "inline"


@pytest.mark.parametrize(("api", "wanted"), [("chat-elsewhere", "inline"), ("anthropic", "user")])
@pytest.mark.parametrize("kind", [LangChainChat, PydanticAIChat])
def test_fallbacks_get_a_shape_that_all_carry(provider, kind, api, wanted):
    chat, other = kind(provider, "chat"), kind(provider, api).model
    provider.script.append(FAILURE)
    if kind is LangChainChat:
        assert shape_sent(chat, chat.model.with_fallbacks([other])) == wanted
    else:
        assert shape_sent(chat, WrapperModel(FallbackModel(chat.model, other))) == wanted
    assert len(provider.requests) == 2


def test_pydantic_ais_providers_for_open_weights(provider):
    url = f"{provider.url}/v1"
    for other in (OllamaProvider(base_url=url), LiteLLMProvider(api_base=url, api_key=KEY)):
        model = OpenAIChatModel("m", provider=other)
        assert shape_sent(PydanticAIChat(provider, "chat"), model) == "inline"


@pytest.mark.parametrize(("api", "wanted"), [("chat", "developer"), ("chat-elsewhere", "inline")])
def test_each_way_to_give_the_agents_sdk_its_model(provider, api, wanted):
    class Wrapping(agents.Model):
        stream_response = None

        def __init__(self, *models):
            self.models = models

        async def get_response(self, *arguments, **options):
            return await self.models[0].get_response(*arguments, **options)

    model = AgentsChat(provider, api).model
    assert shape_sent(AgentsChat(provider, api), Wrapping(model)) == wanted
    overridden, named = AgentsChat(provider, "responses"), AgentsChat(provider, api)
    overridden.config = replace(overridden.config, model=model)
    assert shape_sent(overridden) == wanted
    models = agents.OpenAIProvider(openai_client=model._client)
    named.config = {"tracing_disabled": True, "model_provider": models}
    assert shape_sent(named, "m") == wanted


@pytest.mark.parametrize(
    ("model", "base_url", "wanted"),
    [
        ("ollama_chat/m", None, "templated"),
        ("hosted_vllm/team/m", "http://models.example", "templated"),
        ("openai/m", "http://models.example", "templated"),
        ("m", "http://models.example", "templated"),
        ("openai/m", None, "openai"),
        ("azure/m", "https://gateway.example", "openai"),
        ("anthropic/m", "https://gateway.example", "other"),
        ("m", None, "other"),
    ],
)
def test_a_routers_model(monkeypatch, model, base_url, wanted):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        monkeypatch.delenv(name, raising=False)
    assert identify_by_route(model, base_url) == wanted


def test_a_router_reads_the_base_url_from_the_environment(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://models.example")
    assert identify_by_route("openai/m", None) == "templated"


def test_an_integration_with_a_client_of_its_own():
    names = ("chat-ollama", "llama-cpp-python", "anthropic-chat", "amazon_bedrock_converse_chat")
    assert list(map(identify_by_integration, names)) == ["templated", "templated", "other", "other"]
