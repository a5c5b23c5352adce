"""Runs one turn in a framework, from what it had stored to what it has stored afterwards.

What is stored is text in the framework's own form: a dump of LangGraph's SQLite checkpointer,
pydantic-ai's JSON, or the items of an Agents SDK session. An empty text is a new thread.
"""

import asyncio
import json
import sqlite3
from contextlib import closing
from importlib import import_module

# The Agents SDK has clients for OpenAI's two APIs only.
FRAMEWORKS = [
    (framework, api)
    for framework in ("langchain", "pydantic_ai", "openai_agents")
    for api in ("responses", "chat", "anthropic", "gemini")
    if framework != "openai_agents" or api in ("responses", "chat")
]


def run_turn(provider, framework, api, stored, context, text, *, after_tool=None, **shape):
    """Return what the framework has stored after one more turn.

    Args:
        after_tool: The settings once the model has called the tool `work`, if they change.
        shape: The adapter's `role` and `placement`.
    """

    def current():
        return context

    def work() -> str:
        """Do some work."""
        nonlocal context
        context = after_tool or context
        return "ok"

    model = import_module(f"tests.integrations.{framework}_harness").model_for(api, provider.url)
    return _TURNS[framework](model, stored, current, work, text, **shape)


def read_last_request(provider):
    """Return the system prompt and the messages, each as JSON with its keys in their order."""
    body = provider.requests[-1].body
    system = body.get("system") or body.get("instructions") or body.get("systemInstruction")
    messages = body.get("input") or body.get("messages") or body["contents"]
    return [json.dumps(message) for message in (system, *messages)]


def _run_langchain(model, stored, current, work, text, **shape):
    from langchain.agents import create_agent
    from langgraph.checkpoint.sqlite import SqliteSaver

    from turncontext.integrations.langchain import TurnContextMiddleware

    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
        database.executescript(stored)
        middleware = [TurnContextMiddleware(current, **shape)]
        agent = create_agent(
            model, [work], middleware=middleware, checkpointer=SqliteSaver(database)
        )
        thread = {"configurable": {"thread_id": "thread"}}
        agent.invoke({"messages": [("user", text)]}, thread, durability="exit")
        # The last checkpoint holds the whole thread, so the others would only swell the fixture.
        database.execute(
            "DELETE FROM checkpoints WHERE rowid < (SELECT max(rowid) FROM checkpoints)"
        )
        return "\n".join(database.iterdump())


def _run_pydantic_ai(model, stored, current, work, text, **shape):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelMessagesTypeAdapter

    from turncontext.integrations.pydantic_ai import TurnContextCapability

    agent = Agent(model, tools=[work], capabilities=[TurnContextCapability(current, **shape)])
    history = ModelMessagesTypeAdapter.validate_json(stored or "[]")
    return agent.run_sync(text, message_history=history).all_messages_json().decode()


def _run_openai_agents(model, stored, current, work, text, **shape):
    from agents import Agent, RunConfig, SQLiteSession, function_tool

    from turncontext.integrations.openai_agents import TurnContextRunner

    async def run(session):
        await session.add_items(json.loads(stored or "[]"))
        agent = Agent("coder", model=model, tools=[function_tool(work)])
        options = {"session": session, "run_config": RunConfig(tracing_disabled=True)}
        await TurnContextRunner(current, **shape).run(agent, text, **options)
        return json.dumps(await session.get_items())

    with closing(SQLiteSession("thread")) as session:
        return asyncio.run(run(session))


_TURNS = {
    "langchain": _run_langchain,
    "pydantic_ai": _run_pydantic_ai,
    "openai_agents": _run_openai_agents,
}
