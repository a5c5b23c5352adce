"""An OpenAI Agents SDK agent whose settings come from the run's context.

The client reads OPENAI_API_KEY, and OPENAI_BASE_URL if you use another server.
"""

import asyncio
import os

from agents import Agent, RunConfig, SQLiteSession

from turncontext import Permissions, TurnContext, parse_turn_item
from turncontext.integrations.openai_agents import TurnContextRunner

MODEL = os.environ.get("MODEL", "gpt-6.1-sol")


def current(call):
    return TurnContext(permissions=Permissions(call.context["sandbox"], "never"))


runner = TurnContextRunner(current)  # in place of agents.Runner

# An agent tool that has a config of its own gets its settings if the runner builds that config.
config = runner.run_config(RunConfig(model=MODEL))
review = Agent("reviewer").as_tool("review", "Review a change.", run_config=config)


async def main():
    agent = Agent("coder", model=MODEL, tools=[review])
    session = SQLiteSession("1")
    for text, sandbox in [("Find the bug.", "read-only"), ("Fix it.", "workspace-write")]:
        await runner.run(agent, text, session=session, context={"sandbox": sandbox})

    for item in runner.visible(await session.get_items()):
        if item.get("role"):
            print(parse_turn_item(item).text)
    session.close()


asyncio.run(main())
