"""Conversations that an earlier release stored, and how each one is taken up again."""

import json
import sqlite3
from contextlib import closing

from tests.integrations.loopback import Reply, call
from turncontext import (
    Apps,
    CollaborationMode,
    DeveloperInstructions,
    Entry,
    Environment,
    Goal,
    Model,
    Permissions,
    Personality,
    Plugins,
    Realtime,
    Section,
    Skills,
    TurnContext,
    UserInstructions,
)

PLANNING = TurnContext(
    model=Model("model-a", "Be careful."),
    permissions=Permissions("read-only", approved_prefixes=["git status"]),
    collaboration_mode=CollaborationMode("plan"),
    realtime=Realtime(False),
    personality=Personality("friendly"),
    developer_instructions=DeveloperInstructions("Answer in English."),
    skills=Skills([Entry("pdf", "Reads <b> & more", "/skills/pdf")]),
    plugins=Plugins(["git"]),
    apps=Apps(["mail"]),
    user_instructions=UserInstructions("Run the tests.\n\nNo café talk.", "/repo"),
    environment=Environment("/repo", "bash", "2026-01-31", "UTC", ["a.example"], ["b.example"]),
    extra={"team": Section("Be brief."), "notes": Section("I like tea.", "user", True)},
)
BUILDING = PLANNING.replace(
    collaboration_mode=None,
    permissions=Permissions("workspace-write", writable_roots=["/repo"]),
    extra={"team": Section("Be thorough.")},
)
NEXT = {
    "unchanged": BUILDING,
    "changed": BUILDING.replace(collaboration_mode=CollaborationMode("plan"), apps=None),
}


def fill_session(session):
    def reply():
        session.record({"role": "assistant", "content": "Done."})

    session.start_turn(PLANNING, "Plan it.")
    session.inject(Goal("Ship it").continuation())
    reply()
    session.compact("A plan was made.")
    session.start_turn(PLANNING, "Check it.")
    session.record({"type": "function_call", "call_id": "c1", "name": "work", "arguments": "{}"})
    session.add_input("And then build it.")
    session.record({"type": "function_call_output", "call_id": "c1", "output": "ok"})
    session.prompt(BUILDING)
    reply()
    session.start_turn(PLANNING, "A turn to undo.")
    session.rollback(1)
    session.start_turn(BUILDING, "Go on.")
    session.record({"type": "function_call", "call_id": "c2", "name": "work", "arguments": "{}"})
    session.interrupt()


def read_session(session):
    """All that a session holds, and the requests that it goes on with."""
    seen = {
        "turns": session.turns,
        "history": session.history(),
        "requests": [session.request_at(turn + 1) for turn in range(session.turns)],
        "baseline": json.loads(session.baseline.to_json()),
    }
    for name, context in NEXT.items():
        session.start_turn(context, "Next.")
        seen[name] = session.prompt()
    return seen


def langchain_turn(model, stored, context, text, **shape):
    from langchain.agents import create_agent
    from langgraph.checkpoint.sqlite import SqliteSaver

    from turncontext.integrations.langchain import TurnContextMiddleware

    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
        database.executescript(stored)
        middleware = [TurnContextMiddleware(lambda: context, **shape)]
        agent = create_agent(
            model, [work], middleware=middleware, checkpointer=SqliteSaver(database)
        )
        thread = {"configurable": {"thread_id": "thread"}}
        agent.invoke({"messages": [("user", text)]}, thread, durability="exit")
        database.execute(
            "DELETE FROM checkpoints WHERE rowid < (SELECT max(rowid) FROM checkpoints)"
        )
        return "\n".join(database.iterdump())


def pydantic_ai_turn(model, stored, context, text, **shape):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelMessagesTypeAdapter

    from turncontext.integrations.pydantic_ai import TurnContextCapability

    agent = Agent(
        model, tools=[work], capabilities=[TurnContextCapability(lambda: context, **shape)]
    )
    history = ModelMessagesTypeAdapter.validate_json(stored or "[]")
    return agent.run_sync(text, message_history=history).all_messages_json().decode()


def openai_agents_turn(model, stored, context, text, **shape):
    import asyncio

    from agents import Agent, RunConfig, SQLiteSession, function_tool

    from turncontext.integrations.openai_agents import TurnContextRunner

    async def run(session):
        await session.add_items(json.loads(stored or "[]"))
        agent = Agent("coder", model=model, tools=[function_tool(work)])
        options = {"session": session, "run_config": RunConfig(tracing_disabled=True)}
        await TurnContextRunner(lambda: context, **shape).run(agent, text, **options)
        return json.dumps(await session.get_items())

    with closing(SQLiteSession("thread")) as session:
        return asyncio.run(run(session))


def work() -> str:
    """Do some work."""
    return "ok"


# The Agents SDK has clients for OpenAI's two APIs only.
FRAMEWORKS = [
    (framework, api)
    for framework in ("langchain", "pydantic_ai", "openai_agents")
    for api in ("responses", "chat", "anthropic", "gemini")
    if framework != "openai_agents" or api in ("responses", "chat")
]


def run_turn(provider, framework, api, stored, context, text, **shape):
    """What the framework has stored after one more turn."""
    from tests.integrations import langchain_harness, openai_agents_harness, pydantic_ai_harness

    harness, turn = {
        "langchain": (langchain_harness, langchain_turn),
        "pydantic_ai": (pydantic_ai_harness, pydantic_ai_turn),
        "openai_agents": (openai_agents_harness, openai_agents_turn),
    }[framework]
    return turn(harness.model_for(api, provider.url), stored, context, text, **shape)


def fill_framework(provider, framework, api):
    provider.script.extend([call("work"), Reply(), Reply()])
    stored = run_turn(provider, framework, api, "", PLANNING, "Plan it.")
    return run_turn(provider, framework, api, stored, BUILDING, "Build it.")


def next_request(provider, framework, api, stored, context, **shape):
    """The conversation in the next request, a message a line, with its keys in their order."""
    run_turn(provider, framework, api, stored, context, "Next.", **shape)
    body = provider.requests[-1].body
    system = body.get("system") or body.get("instructions") or body.get("systemInstruction")
    messages = body.get("input") or body.get("messages") or body["contents"]
    return [json.dumps(message) for message in (system, *messages)]
