"""A LangChain agent whose settings come from the run's context.

The client reads OPENAI_API_KEY, and OPENAI_BASE_URL if you use another server.
"""

import os

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from turncontext import Permissions, TurnContext
from turncontext.integrations.langchain import TurnContextMiddleware

MODEL = os.environ.get("MODEL", "gpt-6.1-sol")


def current(request):
    return TurnContext(permissions=Permissions(request.runtime.context["sandbox"], "never"))


agent = create_agent(
    f"openai:{MODEL}",
    middleware=[TurnContextMiddleware(current)],
    checkpointer=InMemorySaver(),
)

thread = {"configurable": {"thread_id": "1"}}
for text, sandbox in [("Find the bug.", "read-only"), ("Fix it.", "workspace-write")]:
    state = agent.invoke({"messages": [("user", text)]}, thread, context={"sandbox": sandbox})

for message in state["messages"]:  # the updates are not among them
    print(message.text)
