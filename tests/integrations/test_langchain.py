import asyncio
import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic.middleware import AnthropicPauseTurnMiddleware
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import RemoveMessage, messages_from_dict, messages_to_dict
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from tests.integrations.langchain_harness import model_for
from tests.integrations.loopback import FAILURE, Reply, call
from tests.integrations.stories import (
    PLANNING,
    PNG,
    ROLES,
    THINKING,
    WORKING,
    Settings,
    Verdict,
    check,
    check_both,
    in_step,
    texts,
    unavailable,
    withdraws_plan_mode,
)
from turncontext import InvalidValue
from turncontext.integrations.langchain import TurnContextMiddleware, visible

THREAD = {"configurable": {"thread_id": "1"}}
HELLO = {"messages": [("user", "Hello.")]}


@tool
def work():
    """Do some work."""
    return "Worked."


def agent_on(model, *outer, role=None, placement=None, tools=(work,), **options):
    ours = TurnContextMiddleware(
        lambda request: request.runtime.context, role=role, placement=placement
    )
    options.setdefault("checkpointer", InMemorySaver())
    return create_agent(model, tools, middleware=[*outer, ours], **options)


def talk(agent, *contexts):
    return [agent.invoke(HELLO, THREAD, context=context) for context in contexts][-1]


def test_two_conversations_at_once(provider):
    agent = agent_on(model_for("responses", provider.url))

    async def converse(name, *contexts):
        for context in contexts:
            thread = {"configurable": {"thread_id": name}}
            await agent.ainvoke({"messages": [("user", name)]}, thread, context=context)

    async def both():
        await asyncio.gather(converse("Ann", PLANNING, WORKING), converse("Bob", WORKING, PLANNING))

    in_step(provider)
    asyncio.run(both())
    check_both(provider)


def test_a_mode_that_only_the_summary_remembers_is_withdrawn(provider):
    summarise = SummarizationMiddleware(
        FakeListChatModel(responses=["We are in plan mode."]),
        trigger=("messages", 3),
        keep=("messages", 1),
    )
    talk(agent_on(model_for("chat", provider.url), summarise), PLANNING, WORKING, WORKING)
    check(provider.requests, [PLANNING, WORKING, WORKING], appends=False)
    assert "We are in plan mode." in texts(provider.requests[1])[0]
    assert list(map(withdraws_plan_mode, provider.requests)) == [False, True, False]


def test_trimming_that_lasts_one_request(provider):
    @wrap_model_call
    def last_three(request, handler):
        return handler(request.override(messages=request.messages[-3:]))

    contexts = [PLANNING, PLANNING, PLANNING, WORKING, WORKING, WORKING]
    talk(agent_on(model_for("chat", provider.url), last_three), *contexts)
    check(provider.requests, contexts, appends=False)


def test_a_turn_removed_from_the_state(provider):
    agent = agent_on(model_for("chat", provider.url))
    last_turn = talk(agent, PLANNING, WORKING)["messages"][2:]
    agent.update_state(THREAD, {"messages": [RemoveMessage(m.id) for m in last_turn]})
    talk(agent, WORKING)
    check(provider.requests[::2], [PLANNING, WORKING])


@pytest.mark.parametrize("output_version", [None, "v1"])
@pytest.mark.parametrize("api", ["responses", "anthropic"])
def test_the_providers_own_compaction(provider, api, output_version):
    options = {"betas": ["compact-2026-01-12"]} if api == "anthropic" else {}
    options |= {"output_version": output_version} if output_version else {}
    model = model_for(api, provider.url).model_copy(update=options)
    provider.script += [Reply(), Reply(compacts=True)]
    talk(agent_on(model), *[PLANNING] * 4)
    assert any(item["type"] == "compaction" for item in provider.requests[-1].items)
    check(provider.requests, [PLANNING] * 4, ROLES[api])


def test_a_retry_sends_the_same_request(provider):
    retry = ModelRetryMiddleware(initial_delay=0, jitter=False)
    provider.script += [Reply(), FAILURE]
    agent = agent_on(model_for("anthropic-system", provider.url), retry, role="system")
    talk(agent, PLANNING, WORKING, WORKING)
    assert provider.requests[1].body == provider.requests[2].body
    check(provider.requests, [PLANNING, WORKING, WORKING, WORKING], "system")


def test_a_fallback_to_another_provider_gets_that_providers_role(provider):
    fallback = ModelFallbackMiddleware(model_for("anthropic", provider.url))
    provider.script += [Reply(), FAILURE]
    talk(agent_on(model_for("chat", provider.url), fallback), PLANNING, WORKING, WORKING)
    check([provider.requests[2]], [WORKING], "user")
    check([r for r in provider.requests if r.api == "chat"], [PLANNING, WORKING, WORKING])


@pytest.mark.parametrize("role", ["system", "developer"])
def test_gemini_gets_user_text_whatever_the_role(provider, role):
    talk(agent_on(model_for("gemini", provider.url), role=role), PLANNING, WORKING)
    check(provider.requests, [PLANNING, WORKING], "user")


def test_history_held_by_the_server(provider):
    model = model_for("responses", provider.url)
    chained = model.model_copy(update={"use_previous_response_id": True})
    talk(agent_on(chained), PLANNING, WORKING, WORKING)
    assert len(provider.requests[-1].body["input"]) == 1
    check(provider.requests, [PLANNING, WORKING, WORKING])


@pytest.mark.parametrize("config", [None, THREAD], ids=["no thread", "a thread that is not saved"])
def test_history_kept_by_the_caller(provider, config):
    contexts = iter([PLANNING, WORKING])
    ours = TurnContextMiddleware(lambda: next(contexts))
    agent = create_agent(model_for("chat", provider.url), middleware=[ours])
    messages = agent.invoke(HELLO, config)["messages"]
    assert [message.text for message in visible(messages)] == ["Hello.", "Done."]
    assert "Sandbox mode" not in str(visible(messages))
    stored = json.dumps(messages_to_dict(messages))
    agent.invoke({"messages": [*messages_from_dict(json.loads(stored)), ("user", "Go.")]}, config)
    check(provider.requests, [PLANNING, WORKING])


def test_a_ui_sees_nothing_of_the_updates(provider):
    agent = agent_on(model_for("chat", provider.url))
    modes = ["messages", "updates"]
    events = list(agent.stream(HELLO, THREAD, context=PLANNING, stream_mode=modes))
    chunks = [data for mode, data in events if mode == "messages"]
    assert "".join(chunk.text for chunk, _ in chunks) == "Done."
    [update] = [data["model"] for mode, data in events if mode == "updates"]
    assert [message.text for message in update["messages"]] == ["Done."]
    state = talk(agent, WORKING)
    assert list(state) == ["messages"]
    assert [message.text for message in state["messages"]] == ["Hello.", "Done."] * 2
    assert "Sandbox mode" not in str([chunks, update["messages"], state])


def test_a_checkpointer_takes_the_updates_out_of_earlier_replies(provider):
    model = model_for("chat", provider.url)
    earlier = talk(agent_on(model, checkpointer=None), PLANNING)["messages"]
    assert "Sandbox mode" in str(earlier)
    agent = agent_on(model)
    agent.update_state(THREAD, {"messages": earlier})
    chunks = agent.stream(HELLO, THREAD, context=WORKING, stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in chunks) == "Done."
    messages = talk(agent, WORKING)["messages"]
    assert [message.text for message in messages] == ["Hello.", "Done."] * 3
    assert "Sandbox mode" not in str(messages)
    check(provider.requests, [PLANNING, WORKING, WORKING])


def test_a_subgraph_that_keeps_its_state_returns_no_updates(provider):
    agent = agent_on(model_for("chat", provider.url), checkpointer=True)
    graph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
    state = talk(graph.compile(InMemorySaver()), PLANNING, WORKING)
    assert "Sandbox mode" not in str(state)
    check(provider.requests, [PLANNING, WORKING])


def test_the_updates_of_a_paused_reply_are_kept(provider):
    agent = agent_on(model_for("anthropic", provider.url), AnthropicPauseTurnMiddleware())
    provider.script += [Reply(searches=True), Reply(finds=True)]
    assert "Sandbox mode" not in str(talk(agent, PLANNING, WORKING))
    first, *later = (request.body["messages"] for request in provider.requests)
    assert [messages[:1] for messages in later] == [first, first]


def test_a_system_turn_never_follows_the_models_own(provider):
    agent = agent_on(model_for("anthropic-system", provider.url), role="system")
    talk(agent, PLANNING)
    agent.invoke({"messages": []}, THREAD, context=WORKING)
    assert "`workspace-write`" in texts(provider.requests[-1])[-2]


@pytest.mark.parametrize("output_version", [None, "v1"])
def test_a_paused_turn_goes_back_as_it_came(provider, output_version):
    contexts = iter([PLANNING, WORKING, WORKING])
    model = model_for("anthropic", provider.url).model_copy(
        update={"output_version": output_version}
    )
    middleware = [AnthropicPauseTurnMiddleware(), TurnContextMiddleware(lambda: next(contexts))]
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    provider.script += [Reply(searches=True), Reply(finds=True)]
    agent.invoke(HELLO, THREAD)
    assert provider.requests[1].body["messages"][-1]["role"] == "assistant"
    agent.update_state(THREAD, {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), ("user", "Sum.")]})
    agent.invoke(HELLO, THREAD)
    assert withdraws_plan_mode(provider.requests[2])


@pytest.mark.parametrize("placement", ["before", "inline"])
def test_an_update_stays_after_the_summary_that_replaced_its_question(provider, placement):
    summarise = SummarizationMiddleware(
        FakeListChatModel(responses=["We are in plan mode."]),
        trigger=("messages", 5),
        keep=("messages", 2),
    )
    agent = agent_on(model_for("chat", provider.url), summarise, placement=placement)
    talk(agent, PLANNING, WORKING, WORKING)
    sent = "".join(texts(provider.requests[-1]))
    assert sent.index("We are in plan mode.") < sent.index("<withdrawn/>")


def test_an_async_callable_needs_an_async_run(provider):
    async def current():
        return PLANNING

    ours = TurnContextMiddleware(current)
    agent = create_agent(model_for("chat", provider.url), middleware=[ours])
    with pytest.raises(InvalidValue, match="must be run asynchronously"):
        agent.invoke(HELLO)
    asyncio.run(agent.ainvoke(HELLO))
    check(provider.requests, [PLANNING])


def test_a_callable_that_raises_sends_nothing(provider):
    ours = TurnContextMiddleware(unavailable)
    with pytest.raises(LookupError, match="no settings"):
        create_agent(model_for("chat", provider.url), middleware=[ours]).invoke(HELLO)
    assert provider.requests == []


@pytest.mark.parametrize("api", ROLES)
def test_pictures_reasoning_and_parallel_calls(provider, api):
    settings, picture = Settings(), {"type": "image", "base64": PNG, "mime_type": "image/png"}
    agent = create_agent(
        model_for(api, provider.url),
        [settings.work],
        middleware=[TurnContextMiddleware(settings)],
        checkpointer=InMemorySaver(),
    )
    provider.script += THINKING
    for _ in range(2):
        list(agent.stream({"messages": [("user", [picture])]}, THREAD, stream_mode="messages"))
    check(provider.requests, [PLANNING, WORKING, WORKING], ROLES[api])


def test_structured_output(provider):
    provider.reply_to = lambda request: call("Verdict")
    agent = agent_on(model_for("anthropic", provider.url), response_format=ToolStrategy(Verdict))
    assert talk(agent, PLANNING, WORKING, WORKING)["structured_response"] == Verdict()
    check(provider.requests, [PLANNING, WORKING, WORKING], "user")


def test_an_approved_call_to_a_sub_agent(provider):
    model = model_for("chat", provider.url)
    nested = agent_on(model, checkpointer=None)

    def delegate():
        """Delegate."""
        return nested.invoke(HELLO, context=WORKING)["messages"][-1].text

    agent = agent_on(model, HumanInTheLoopMiddleware({"delegate": True}), tools=[delegate])
    provider.script += [call("delegate")]
    talk(agent, PLANNING)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD, context=PLANNING)
    check(provider.requests[::2], [PLANNING] * 2)
    check([provider.requests[1]], [WORKING])
    assert not withdraws_plan_mode(provider.requests[1])


def test_two_agents_that_share_a_graphs_messages(provider):
    def node(context):
        ours = TurnContextMiddleware(lambda: context)
        return create_agent(model_for("chat", provider.url), middleware=[ours])

    graph = StateGraph(MessagesState).add_edge(START, "plan")
    graph.add_sequence([("plan", node(PLANNING)), ("work", node(WORKING))])
    talk(graph.compile(InMemorySaver()), None, None)
    check(provider.requests, [PLANNING, WORKING] * 2)
