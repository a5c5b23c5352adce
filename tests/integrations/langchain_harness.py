"""LangChain's `create_agent`, with its SQLite checkpointer and its own summarising."""

import functools
import sqlite3
import uuid
from contextlib import closing

import httpx2
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, before_model
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from tests.integrations.clients import (
    CLAUDE_WITH_SYSTEM,
    anthropic_options,
    gemini_options,
    options_for,
)
from tests.integrations.wire_harness import APIS, SYSTEM_PROMPT, WireHarness
from turncontext.integrations.langchain import TurnContextMiddleware


@functools.lru_cache(maxsize=len(APIS))
def model_for(api, url):
    if api.startswith(("responses", "chat")):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(
            model="m",
            use_responses_api=api.startswith("responses"),
            http_async_client=options_for(api, url).get("http_client"),
            **options_for(api, url, httpx2.Client),
        )
    if api == "gemini":
        from langchain_google_genai import ChatGoogleGenerativeAI

        return ChatGoogleGenerativeAI(model="m", max_retries=1, **gemini_options(url))
    from langchain_anthropic import ChatAnthropic

    takes_system = api == "anthropic-system"
    return ChatAnthropic(
        model=CLAUDE_WITH_SYSTEM if takes_system else "claude",
        profile={"mid_conversation_system_messages": takes_system},
        max_tokens=100,
        **anthropic_options(url),
    )


class LangChainHarness(WireHarness):
    """Each turn builds the agent and opens the database anew, so each is a restart."""

    setups = [(api, mode) for api in APIS for mode in ("sync", "async", "stream")]
    runs_parallel_calls = True

    def start(self):
        self.database = str(self.folder / "checkpoints.db")
        self.config = self.new_thread()
        self.before_turns = []

    def new_thread(self):
        return {"configurable": {"thread_id": uuid.uuid4().hex}}

    def settings_middleware(self):
        role = "system" if self.api == "anthropic-system" else None
        return TurnContextMiddleware(self.current_context, role=role)

    def agent(self, checkpointer):
        @tool
        def work():
            """Do some work."""
            return self.run_tool()

        @before_model
        def steer(state, runtime):
            typed = self.turn.take_input()
            return typed and {"messages": [("user", typed)]}

        summarise = SummarizationMiddleware(
            FakeListChatModel(responses=["A summary."]),
            trigger=("tokens", 100),
            token_counter=lambda messages: 100 if self.take_summary() else 0,
            keep=("messages", 1),
            trim_tokens_to_summarize=None,
        )
        return create_agent(
            model_for(self.api, self.provider.url),
            [work],
            system_prompt=SYSTEM_PROMPT,
            middleware=[steer, summarise, self.settings_middleware()],
            checkpointer=checkpointer,
        )

    def connect(self):
        connection = sqlite3.connect(self.database, check_same_thread=False)
        connection.execute("PRAGMA synchronous = OFF")
        return closing(connection)

    def run_turn(self, turn):
        self.before_turns = [*self.before_turns, self.config]
        try:
            super().run_turn(turn)
        finally:
            with self.connect() as connection:
                thread = {"configurable": {"thread_id": self.config["configurable"]["thread_id"]}}
                self.config = SqliteSaver(connection).get_tuple(thread).config

    def send(self, text):
        with self.connect() as connection:
            agent, question = self.agent(SqliteSaver(connection)), {"messages": [("user", text)]}
            if self.mode == "stream":
                list(agent.stream(question, self.config, stream_mode="messages"))
            else:
                agent.invoke(question, self.config)

    async def send_async(self, text):
        async with AsyncSqliteSaver.from_conn_string(self.database) as saver:
            await saver.conn.execute("PRAGMA synchronous = OFF")
            await self.agent(saver).ainvoke({"messages": [("user", text)]}, self.config)

    def rollback(self, turns):
        """LangGraph's time travel: go on from an earlier checkpoint."""
        config, self.before_turns = self.before_turns[-turns], self.before_turns[:-turns]
        self.config = config if "checkpoint_id" in config["configurable"] else self.new_thread()

    def resume(self):
        """LangChain leaves it to the application to answer a call that a crash left open."""
        with self.connect() as connection:
            agent = self.agent(SqliteSaver(connection))
            last = agent.get_state(self.config).values.get("messages", [None])[-1]
            for call in getattr(last, "tool_calls", ()):
                aborted = {"messages": [ToolMessage("aborted", tool_call_id=call["id"])]}
                self.config = agent.update_state(self.config, aborted, as_node="tools")

    def fork(self):
        twin = self.twin()
        if "checkpoint_id" not in self.config["configurable"]:
            twin.config = self.new_thread()
        return twin
