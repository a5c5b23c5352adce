"""An Agents SDK agent, with its SQLite session and its own compaction."""

import asyncio
import functools
import uuid
from contextlib import contextmanager

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesCompactionSession,
    OpenAIResponsesModel,
    RunConfig,
    SQLiteSession,
    function_tool,
)
from openai import AsyncOpenAI

from tests.integrations.clients import options_for
from tests.integrations.wire_harness import OPENAI_APIS, SYSTEM_PROMPT, WireHarness
from turncontext.integrations.openai_agents import TurnContextRunner
from turncontext.testing import Unsupported

NO_TRACING = RunConfig(tracing_disabled=True)


@functools.lru_cache(maxsize=4)
def client_for(url, api="responses"):
    return AsyncOpenAI(**options_for(api, url))


def model_for(api, url):
    kind = OpenAIResponsesModel if api.startswith("responses") else OpenAIChatCompletionsModel
    return kind("m", client_for(url, api))


async def run_to_the_end(runner, mode, *arguments, **options):
    options.setdefault("run_config", NO_TRACING)
    if mode != "stream":
        return await runner.run(*arguments, **options)
    result = runner.run_streamed(*arguments, **options)
    async for _ in result.stream_events():
        pass
    return result


class AgentsHarness(WireHarness):
    """Each turn builds the runner and opens the database anew, so each is a restart."""

    setups = [(api, mode) for api in OPENAI_APIS for mode in ("sync", "async", "stream")]
    runs_parallel_calls = True
    # The SDK takes input and compacts only between runs.
    lacks = WireHarness.lacks | {"steer", "mid_turn_compaction"}

    def start(self):
        self.session_id, self.before_turns = uuid.uuid4().hex, []

    def runner(self):
        return TurnContextRunner(self.current_context)

    def instructions(self, context, agent):
        return SYSTEM_PROMPT

    def agent(self):
        @function_tool(failure_error_function=None)
        async def work() -> str:
            return self.run_tool()

        model = model_for(self.api, self.provider.url)
        return Agent("coder", instructions=self.instructions, model=model, tools=[work])

    @contextmanager
    def session(self):
        stored = SQLiteSession(self.session_id, self.folder / "sessions.db")
        try:
            yield OpenAIResponsesCompactionSession(
                self.session_id,
                stored,
                client=client_for(self.provider.url),
                compaction_mode="input",
                should_trigger_compaction=lambda _: False,
            )
        finally:
            stored.close()

    def on_session(self, method, *arguments):
        with self.session() as session:
            return asyncio.run(getattr(session, method)(*arguments))

    def run_turn(self, turn):
        self.before_turns = [*self.before_turns, len(self.on_session("get_items"))]
        super().run_turn(turn)

    def send(self, text):
        if self.mode == "stream":
            return asyncio.run(self.send_async(text))
        with self.session() as session:
            options = {"session": session, "run_config": NO_TRACING, "max_turns": None}
            self.runner().run_sync(self.agent(), text, **options)

    async def send_async(self, text):
        with self.session() as session:
            options = {"session": session, "max_turns": None}
            await run_to_the_end(self.runner(), self.mode, self.agent(), text, **options)

    def compact(self, summary):
        if self.api.startswith("chat"):  # the SDK's compaction needs the Responses API
            return self.rewrite(lambda items: [{"role": "user", "content": summary}])
        self.on_session("run_compaction", {"force": True})
        self.before_turns = []

    def rewrite(self, edit):
        items = edit(self.on_session("get_items"))
        if self.api.startswith("chat") and any(item.get("type") == "compaction" for item in items):
            raise Unsupported("Chat Completions has no compaction item")
        kinds = [item.get("type") for item in items]
        if kinds.count("function_call_output") > kinds.count("function_call"):
            raise Unsupported("the SDK sends an output that has lost its call")
        self.on_session("clear_session")
        self.on_session("add_items", items)
        self.before_turns = []

    def rollback(self, turns):
        if turns > len(self.before_turns):
            raise Unsupported("the SDK's compaction deletes the turns that it replaces")
        for _ in self.on_session("get_items")[self.before_turns[-turns] :]:
            self.on_session("pop_item")
        self.before_turns = self.before_turns[:-turns]

    def resume(self):
        """Nothing is kept in memory between turns."""

    def fork(self):
        twin = self.twin()
        twin.session_id = uuid.uuid4().hex
        twin.on_session("add_items", self.on_session("get_items"))
        return twin
