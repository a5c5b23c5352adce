"""A pydantic-ai agent whose settings come from the run's dependencies.

The client reads OPENAI_API_KEY, and OPENAI_BASE_URL if you use another server.
"""

import os

from pydantic_ai import Agent

from turncontext import Permissions, TurnContext
from turncontext.integrations.pydantic_ai import TurnContextCapability, visible

MODEL = os.environ.get("MODEL", "gpt-6.1-sol")


def current(ctx):
    return TurnContext(permissions=Permissions(ctx.deps, "never"))


agent = Agent(f"openai:{MODEL}", deps_type=str, capabilities=[TurnContextCapability(current)])

history = []
for text, sandbox in [("Find the bug.", "read-only"), ("Fix it.", "workspace-write")]:
    history = agent.run_sync(text, deps=sandbox, message_history=history).all_messages()

for message in visible(history):
    print(*(part.content for part in message.parts))
