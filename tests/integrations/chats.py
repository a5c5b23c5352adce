"""One conversation in each framework, behind the same few methods.

`items` is what the framework has stored. Each turn builds the agent anew, so options may change.
"""

import asyncio

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage, RemoveMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelRequest,
    SystemPromptPart,
    UserPromptPart,
)

from tests.integrations import langchain_harness, openai_agents_harness, pydantic_ai_harness
from tests.integrations.loopback import call
from tests.integrations.wire_harness import SYSTEM_PROMPT
from turncontext.integrations.langchain import TurnContextMiddleware
from turncontext.integrations.openai_agents import TurnContextRunner
from turncontext.integrations.pydantic_ai import TurnContextCapability, visible


class Chat:
    output = "Worked."  # of the tool; an exception is raised

    def __init__(self, provider, api, **shape):
        self.provider, self.shape, self.items = provider, shape, []
        self.model, self.others = self.harness.model_for(api, provider.url), []

    def say(self, context, text="Hello.", *, then=None):
        """One turn, and its last request. A tool call changes the settings to `then`."""
        self.context, self.then = context, then or context
        if then is not None:
            self.provider.script.append(call("work"))
        self.run(text)
        return self.provider.requests[-1]

    def work(self):
        """Do some work."""
        self.context = self.then
        if isinstance(self.output, Exception):
            raise self.output
        return self.output


class LangChainChat(Chat):
    harness, openai_role = langchain_harness, "developer"
    thread = {"configurable": {"thread_id": "1"}}

    def __init__(self, *arguments, **shape):
        super().__init__(*arguments, **shape)
        self.saver = InMemorySaver()

    def run(self, text):
        ours = TurnContextMiddleware(lambda: self.context, **self.shape)
        self.agent = create_agent(
            self.model,
            [self.work],
            system_prompt=SYSTEM_PROMPT,
            middleware=[*self.others, ours],
            checkpointer=self.saver,
        )
        said = text if isinstance(text, list) else [HumanMessage(text)]
        messages = [RemoveMessage(REMOVE_ALL_MESSAGES), *self.items, *said]
        self.items = self.agent.invoke({"messages": messages}, self.thread)["messages"]

    def with_system_turn(self, text, instruction):
        return [HumanMessage(text), SystemMessage(instruction)]

    def own_words(self):
        return [message.text for message in self.items if message.type in ("human", "tool")]

    def summarise(self, summary):
        self.items = [HumanMessage(summary)]

    def summarise_next_request(self, summary):
        model = FakeListChatModel(responses=[summary])
        self.others = [
            SummarizationMiddleware(model, trigger=("messages", 4), keep=("messages", 2))
        ]

    def join_parts(self):
        stored = self.agent.get_state(self.thread).values["turncontext_updates"]
        for updates in stored.values():
            for update in updates:
                update["content"] = _joined(update["content"])
        self.agent.update_state(self.thread, {"turncontext_updates": stored})


class AgentsChat(Chat):
    harness, openai_role = openai_agents_harness, "developer"

    def run(self, text):
        async def run(session):
            await session.add_items(self.items)
            tools = [agents.function_tool(self.work)]
            agent = agents.Agent("coder", instructions=SYSTEM_PROMPT, model=self.model, tools=tools)
            runner = TurnContextRunner(lambda: self.context, **self.shape)
            await runner.run(agent, text, session=session, run_config=self.config)
            self.items = await session.get_items()
            session.close()

        asyncio.run(run(agents.SQLiteSession("1")))

    config = openai_agents_harness.NO_TRACING

    def own_words(self):
        shown = TurnContextRunner(lambda: None, **self.shape).visible(self.items)
        own = (i for i in shown if i.get("role") == "user" or "output" in i)
        return [item.get("content") or item["output"] for item in own]

    def summarise(self, summary):
        self.items = [{"role": "user", "content": summary}]

    def join_parts(self):
        """And merge neighbours of one role."""
        merged = []
        for item in self.items:
            if item.get("role") in ("user", "developer", "system"):
                item = item | {"content": _joined(item["content"])}
                if merged and merged[-1].get("role") == item["role"]:
                    item["content"] = f"{merged.pop()['content']}\n{item['content']}"
            merged.append(item)
        self.items = merged


class PydanticAIChat(Chat):
    harness, openai_role = pydantic_ai_harness, "system"

    def run(self, text):
        ours = TurnContextCapability(lambda: self.context, **self.shape)
        agent = pydantic_ai.Agent(
            self.model,
            instructions=SYSTEM_PROMPT,
            tools=[self.work],
            capabilities=[*self.others, ours],
        )
        if isinstance(text, ModelRequest):
            text, self.items = None, [*self.items, text]
        stored = agent.run_sync(text, message_history=self.items).all_messages_json()
        self.items = ModelMessagesTypeAdapter.validate_json(stored)

    def with_system_turn(self, text, instruction):
        return ModelRequest([UserPromptPart(text), SystemPromptPart(instruction)])

    def own_words(self):
        parts = (part for message in visible(self.items) for part in message.parts)
        return [p.content for p in parts if p.part_kind in ("user-prompt", "tool-return")]

    def summarise(self, summary):
        self.items = [ModelRequest([UserPromptPart(summary)])]

    def summarise_next_request(self, summary):
        summaries = iter([summary])
        self.others = [pydantic_ai_harness.Summarise(lambda: next(summaries, None))]

    def join_parts(self):
        """As one string, which loses the tags."""
        for message in self.items:
            prompts = [p for p in message.parts if p.part_kind in ("user-prompt", "capability")]
            if prompts:
                lists = ([p.content] if isinstance(p.content, str) else p.content for p in prompts)
                text = "\n".join(getattr(one, "content", one) for each in lists for one in each)
                message.parts = [
                    *(p for p in message.parts if p not in prompts),
                    UserPromptPart(text),
                ]


CHATS = (LangChainChat, AgentsChat, PydanticAIChat)


def _joined(content):
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)
