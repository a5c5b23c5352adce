"""A recipe for a framework that has no adapter, here smolagents.

The client reads OPENAI_API_KEY, and OPENAI_BASE_URL if you use another server.
"""

import os
from dataclasses import dataclass

from smolagents import ChatMessage, OpenAIModel, ToolCallingAgent, tool
from smolagents.memory import MemoryStep

from turncontext import CollaborationMode, TurnContext
from turncontext.integrations import ChatCompletions

MODEL = os.environ.get("MODEL", "gpt-6.1-sol")
settings = {"mode": "plan"}


def current():
    return TurnContext(collaboration_mode=CollaborationMode(settings["mode"]))


# smolagents has no developer role, and sends tool calls and their results as plain text.
dialect = ChatCompletions(role="user", placement="inline")
CHAT_ROLES = {"tool-call": "assistant", "tool-response": "user"}


@dataclass
class UpdateStep(MemoryStep):
    """Keeps updates in the agent's memory, so that they are trimmed and reset with it."""

    updates: list[dict]

    def to_messages(self, summary_mode=False):
        if summary_mode:
            return []
        return [ChatMessage.from_dict(update) for update in self.updates]


class AgentWithSettings(ToolCallingAgent):
    def write_memory_to_messages(self, summary_mode=False):
        messages = super().write_memory_to_messages(summary_mode)
        if summary_mode:  # a digest for a plan or a manager, which is not the conversation
            return messages
        kept = [convert_to_chat(message) for message in messages]
        prepared = dialect.prepare(kept, current())
        updates = prepared[len(kept) :]
        if updates:
            self.memory.steps.append(UpdateStep(updates))
        return [ChatMessage.from_dict(message) for message in dialect.request(prepared)]


def convert_to_chat(message):
    role = message.role.value
    return {"role": CHAT_ROLES.get(role, role), "content": message.content}


@tool
def start_work() -> str:
    """Leave plan mode, once the user has agreed to the plan."""
    settings["mode"] = "default"
    return "Started."


if __name__ == "__main__":
    agent = AgentWithSettings(tools=[start_work], model=OpenAIModel(MODEL))
    agent.run("Plan a fix for the flaky test.")
    agent.run("Agreed, start work.", reset=False)
