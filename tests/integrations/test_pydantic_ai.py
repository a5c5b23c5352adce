import asyncio
import base64
from dataclasses import replace

import pytest
from pydantic_ai import Agent, BinaryContent, ModelRetry
from pydantic_ai.capabilities import (
    AbstractCapability,
    CompactionResult,
    Hooks,
    ModelFallback,
    NativeCompaction,
    ProcessHistory,
    ReinjectSystemPrompt,
    WebSearch,
)
from pydantic_ai.conversation_store import InMemoryConversationStore
from pydantic_ai.messages import CompactionPart, ModelRequest, TextContent
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

from tests.integrations.loopback import FAILURE, Reply, call
from tests.integrations.pydantic_ai_harness import Summarise, model_for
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
from turncontext.integrations.pydantic_ai import TurnContextCapability, visible


def work() -> str:
    return "Worked."


def agent_on(model, *others, **options):
    """Ours is listed first, where it would be outermost, to show that order does not matter."""
    ours = TurnContextCapability(lambda ctx: ctx.deps)
    return Agent(model, tools=[work], capabilities=[ours, *others], **options)


def talk(agent, *contexts, history=None):
    for context in contexts:
        history = agent.run_sync("Hello.", deps=context, message_history=history).all_messages()
    return history


def stream(agent, prompt, history, **options):
    with agent.run_stream_sync(prompt, message_history=history, **options) as result:
        result.get_output()
    return result


def test_two_conversations_at_once_in_the_frameworks_store(provider):
    agent, store = agent_on(model_for("responses", provider.url)), InMemoryConversationStore()

    async def converse(name, first, second):
        await store.save(await agent.run(name, deps=first, conversation_id=name))
        await agent.run(name, deps=second, conversation=await store.load(name))

    async def both():
        await asyncio.gather(converse("Ann", PLANNING, WORKING), converse("Bob", WORKING, PLANNING))

    in_step(provider)
    asyncio.run(both())
    check_both(provider, "system")


def test_new_messages_hold_the_updates(provider):
    agent, history = agent_on(model_for("chat", provider.url)), []
    provider.script += [call("work")]
    for context in (PLANNING, WORKING, WORKING):
        history += agent.run_sync("Hello.", deps=context, message_history=history).new_messages()
    check(provider.requests, [PLANNING, PLANNING, WORKING, WORKING], "system")


def test_the_request_that_compacts_is_true_and_withdraws_what_has_ended(provider):
    summaries = iter([None, "We are in plan mode.", None])
    agent = agent_on(model_for("chat", provider.url), Summarise(lambda: next(summaries)))
    talk(agent, PLANNING, WORKING, WORKING)
    assert "We are in plan mode." in "".join(texts(provider.requests[1]))
    assert withdraws_plan_mode(provider.requests[1])
    check(provider.requests[1:], [WORKING, WORKING], "system")


def test_native_compaction_on_demand(provider):
    def compact_once(ctx, request_context):
        if len(provider.requests) == 2:
            ctx.request_compaction()
        return request_context

    asking = Hooks(before_model_request=compact_once)
    agent = agent_on(model_for("responses", provider.url), NativeCompaction(), asking)
    talk(agent, PLANNING, WORKING, WORKING, WORKING)
    assert any(item["type"] == "compaction" for item in provider.requests[2].items)
    check(provider.requests[2:], [WORKING, WORKING], "system")


@pytest.mark.parametrize(("api", "role"), [("responses", "system"), ("anthropic", "user")])
def test_the_providers_own_compaction(provider, api, role):
    provider.script += [Reply(), Reply(compacts=True)]
    talk(agent_on(model_for(api, provider.url)), *[PLANNING] * 4)
    assert any(item["type"] == "compaction" for item in provider.requests[-1].items)
    check(provider.requests[2:], [PLANNING] * 2, role)


def test_trimming_leaves_the_system_prompt_to_be_reinjected(provider):
    trim = ProcessHistory(lambda messages: messages[-3:])
    model, contexts = model_for("chat", provider.url), [PLANNING] * 3 + [WORKING] * 3
    talk(agent_on(model, trim, ReinjectSystemPrompt(), system_prompt="Be brief."), *contexts)
    assert {texts(request)[0] for request in provider.requests} == {"Be brief."}
    check(provider.requests, contexts, "system", appends=False)


def test_the_first_update_does_not_outrank_later_ones(provider):
    model = model_for("chat", provider.url)
    profile = {"supports_inline_system_prompts": False}
    talk(agent_on(type(model)("m", provider=model.provider, profile=profile)), PLANNING, WORKING)
    items = provider.requests[-1].items
    assert [item["role"] for item in items if "Sandbox mode" in str(item)] == ["user", "user"]
    assert "" not in texts(provider.requests[-1])


@pytest.mark.parametrize("placement", ["before", "inline"])
def test_a_paused_turn_goes_back_as_it_came_in_a_later_run_too(provider, placement):
    ours = TurnContextCapability(lambda ctx: ctx.deps, placement=placement)
    agent = Agent(model_for("anthropic", provider.url), capabilities=[ours, WebSearch()])
    provider.script += [Reply(searches=True), Reply(finds=True), Reply(finds=True)]
    question, reply = talk(agent, PLANNING)
    paused = replace(reply, parts=reply.parts[:2], state="suspended")
    agent.run_sync(deps=WORKING, message_history=[question, paused])
    first, continued, resumed = (request.body["messages"] for request in provider.requests)
    assert continued[:-1] == resumed[:-1] == first


@pytest.mark.parametrize("placement", ["before", "after", "inline"])
def test_always_state_after_a_compaction_between_runs(provider, placement):
    class Summary(AbstractCapability):
        async def compact_history(self, ctx, request):
            part = CompactionPart("We are in plan mode.")
            return CompactionResult(messages=[ModelRequest([part])], part=part, handler="test")

    ours = TurnContextCapability(lambda ctx: ctx.deps, placement=placement)
    agent = Agent(model_for("chat", provider.url), capabilities=[ours, Summary()])
    compacted = asyncio.run(agent.compact_history(talk(agent, PLANNING), deps=PLANNING))
    context = WORKING.replace(always_state=["collaboration_mode"])
    talk(agent, context, context, history=compacted.all_messages())
    for request in provider.requests[1:]:
        earlier, later = "".join(texts(request)).split("We are in plan mode.")
        assert ("<collaboration_mode>" in earlier, later.count("<withdrawn/>")) == (False, 1)


def test_a_retry_takes_an_inline_update(provider):
    settings = Settings()

    def reject_once(ctx, *, request_context, response):
        if len(provider.requests) == 1:
            raise ModelRetry(settings.work())
        return response

    capabilities = [TurnContextCapability(settings), Hooks(after_model_request=reject_once)]
    talk(Agent(model_for("chat-elsewhere", provider.url), capabilities=capabilities), None)
    assert [item["role"] for item in provider.requests[1].items] == ["user", "assistant", "user"]
    check(provider.requests, [PLANNING, WORKING], "inline")


def test_updates_that_were_stored_in_the_users_part(provider):
    agent = agent_on(model_for("chat", provider.url))
    history = talk(agent, PLANNING)
    own, *ours = history[0].parts
    merged = [own.content]
    for part in ours:
        merged += [TextContent(text, metadata=part.metadata) for text in part.content]
    history[0].parts = [replace(own, content=merged)]
    assert [part.content for part in visible(history)[0].parts] == [["Hello."]]
    later = talk(agent, WORKING, WORKING, history=history)
    check(provider.requests, [PLANNING, WORKING, WORKING], "system")
    assert "Sandbox mode" not in str(VercelAIAdapter.dump_messages(later))
    assert history[0].parts[0].content == merged


def test_a_fallback_to_another_provider_gets_that_providers_role(provider):
    fallback = ModelFallback(model_for("anthropic", provider.url))
    provider.script += [Reply(), FAILURE]
    talk(agent_on(model_for("chat", provider.url), fallback), PLANNING, WORKING, WORKING)
    check([provider.requests[2]], [WORKING], "user")
    check([r for r in provider.requests if r.api == "chat"], [PLANNING, WORKING, WORKING], "system")


def test_a_second_attempt_replaces_what_the_first_stored(provider):
    def copied(ctx, request_context):
        request_context.messages = [replace(message) for message in request_context.messages]
        return request_context

    model = model_for("chat", provider.url)
    provider.script += [FAILURE]
    fallback = ModelFallback(type(model)("other", provider=model.provider))
    agent = agent_on(model, Hooks(before_model_request=copied), fallback)
    talk(agent, PLANNING, WORKING)
    assert provider.requests[0].items == provider.requests[1].items
    check(provider.requests, [PLANNING, PLANNING, WORKING], "system")


def test_a_fallback_while_streaming_events(provider):
    async def drain(ctx, events):
        async for _ in events:
            pass

    agent = agent_on(
        model_for("chat", provider.url), ModelFallback(model_for("anthropic", provider.url))
    )
    provider.script += [call("work"), FAILURE]
    agent.run_sync("Hello.", deps=PLANNING, event_stream_handler=drain)
    assert provider.requests[2].body["stream"]
    check(provider.requests[2:], [PLANNING], "user")


def test_a_fallback_model_gets_user_text(provider):
    model = FallbackModel(model_for("chat", provider.url), model_for("gemini", provider.url))
    provider.script += [Reply(), FAILURE]
    talk(agent_on(model), PLANNING, WORKING)
    check(provider.requests, [PLANNING, WORKING, WORKING], "user", appends=False)


def test_a_rejected_reply_keeps_the_updates_before_it(provider):
    def reject_once(ctx, *, request_context, response):
        if len(provider.requests) == 1:
            raise ModelRetry("Again.")
        return response

    talk(
        agent_on(model_for("chat", provider.url), Hooks(after_model_request=reject_once)), PLANNING
    )
    check(provider.requests, [PLANNING, PLANNING], "system")


def test_history_held_by_the_server(provider):
    settings = {"openai_previous_response_id": "auto"}
    agent = agent_on(model_for("responses", provider.url), model_settings=settings)
    talk(agent, PLANNING, WORKING, WORKING)
    assert len(provider.requests[-1].body["input"]) == 1
    check(provider.requests, [PLANNING, WORKING, WORKING], "system")


def test_a_run_from_a_history_that_ends_in_a_request(provider):
    agent = agent_on(model_for("chat", provider.url))
    given = talk(agent, PLANNING)[:-1]
    parts = list(given[-1].parts)
    result = agent.run_sync(deps=WORKING, message_history=given)
    assert given[-1].parts == parts
    talk(agent, WORKING, history=result.all_messages())
    check(provider.requests[1:], [WORKING, WORKING], "system")
    assert texts(provider.requests[1])[-1] == "Hello."


def test_visible_hides_updates_and_shows_a_users_look_alike(provider):
    agent, typed = agent_on(model_for("chat", provider.url)), WORKING.environment.render()
    history = agent.run_sync(typed, deps=PLANNING).all_messages()
    assert [part.content for m in visible(history) for part in m.parts] == [typed, "Done."]
    assert len(history[0].parts) > 1


def test_a_history_that_a_browser_keeps_is_told_afresh(provider):
    agent = agent_on(model_for("chat", provider.url))
    shown = VercelAIAdapter.dump_messages(talk(agent, PLANNING))
    assert "Sandbox mode" not in str(shown)
    assert [part.text for message in shown for part in message.parts] == ["Hello.", "Done."]
    talk(agent, WORKING, history=VercelAIAdapter.load_messages(shown))
    check(provider.requests, [PLANNING, WORKING], "system", appends=False)


def test_a_callable_that_raises_sends_nothing(provider):
    ours = TurnContextCapability(unavailable)
    with pytest.raises(LookupError, match="no settings"):
        talk(Agent(model_for("chat", provider.url), capabilities=[ours]), None)
    assert provider.requests == []


@pytest.mark.parametrize("api", [*ROLES, "chat-elsewhere"])
def test_pictures_reasoning_and_parallel_calls(provider, api):
    settings, history = Settings(), None
    ours = TurnContextCapability(settings)
    agent = Agent(model_for(api, provider.url), tools=[settings.work], capabilities=[ours])
    picture = BinaryContent(base64.b64decode(PNG), media_type="image/png")
    provider.script += THINKING
    for _ in range(2):
        history = stream(agent, [picture], history).all_messages()
    role = ROLES.get(api, "inline").replace("developer", "system")
    check(provider.requests, [PLANNING, WORKING, WORKING], role)


def test_a_streamed_result_holds_the_updates_with_structured_output_too(provider):
    agent, history = agent_on(model_for("chat", provider.url), output_type=Verdict), []
    provider.reply_to = lambda request: call("final_result")
    for context in (PLANNING, WORKING, WORKING):
        history += stream(agent, "Hello.", history, deps=context).new_messages()
    check(provider.requests, [PLANNING, WORKING, WORKING], "system")


def test_a_sub_agent_with_the_same_async_capability(provider):
    async def current(ctx):
        return ctx.deps

    async def delegate() -> str:
        return (await agent.run("Hello.", deps=WORKING)).output

    ours = TurnContextCapability(current)
    agent = Agent(model_for("chat", provider.url), tools=[delegate], capabilities=[ours])
    provider.script += [call("delegate")]
    talk(agent, PLANNING)
    check(provider.requests[::2], [PLANNING] * 2, "system")
    check([provider.requests[1]], [WORKING], "system")
    assert not withdraws_plan_mode(provider.requests[1])
