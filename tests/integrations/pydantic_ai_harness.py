"""A pydantic-ai agent, with its own compaction, and its history stored as its own JSON."""

import functools

from pydantic_ai import Agent, capture_run_messages
from pydantic_ai.capabilities import AbstractCapability, CompactionResult
from pydantic_ai.messages import CompactionPart, ModelMessagesTypeAdapter, ModelRequest

from tests.integrations.clients import (
    CLAUDE_WITH_SYSTEM,
    anthropic_options,
    gemini_client,
    options_for,
)
from tests.integrations.wire_harness import APIS, SYSTEM_PROMPT, WireHarness
from turncontext.integrations.pydantic_ai import TurnContextCapability


@functools.lru_cache(maxsize=len(APIS))
def model_for(api, url):
    if api.startswith(("responses", "chat")):
        from openai import AsyncOpenAI
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        kind = OpenAIResponsesModel if api.startswith("responses") else OpenAIChatModel
        client = AsyncOpenAI(**options_for(api, url))
        return kind("m", provider=OpenAIProvider(openai_client=client))
    if api == "gemini":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel("m", provider=GoogleProvider(client=gemini_client(url)))
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    takes_system = api == "anthropic-system"
    return AnthropicModel(
        CLAUDE_WITH_SYSTEM if takes_system else "claude",
        provider=AnthropicProvider(anthropic_client=AsyncAnthropic(**anthropic_options(url))),
        profile={"supports_inline_system_prompts": takes_system},
    )


class Summarise(AbstractCapability):
    """Compacts through the framework's hook whenever `take_summary` gives a summary."""

    def __init__(self, take_summary):
        super().__init__()
        self.take_summary = take_summary

    async def before_model_request(self, ctx, request_context):
        self.summary = self.take_summary()
        if self.summary:
            ctx.request_compaction()
        return request_context

    async def compact_history(self, ctx, request):
        part = CompactionPart(self.summary)
        is_mid_turn = request.messages[-1].parts[0].part_kind == "tool-return"
        kept = request.messages[-2 if is_mid_turn else -1 :]
        return CompactionResult(messages=[ModelRequest([part]), *kept], part=part, handler="test")


class PydanticAIHarness(WireHarness):
    """Each turn builds the agent and reads the history anew, so each is a restart."""

    setups = [(api, mode) for api in APIS for mode in ("sync", "async", "stream")]
    runs_parallel_calls = True

    def start(self):
        self.stored, self.before_turns = b"[]", []
        if self.role == "developer":
            self.role = "system"  # the role that pydantic-ai gives a system prompt part

    def settings_capabilities(self):
        role = "system" if self.api == "anthropic-system" else None
        return [TurnContextCapability(self.current_context, role=role)]

    def agent(self):
        agent = Agent(
            model_for(self.api, self.provider.url),
            instructions=SYSTEM_PROMPT,
            capabilities=[Summarise(self.take_summary), *self.settings_capabilities()],
        )

        @agent.tool
        async def work(ctx) -> str:
            output = self.run_tool()
            if typed := self.turn.take_input():
                ctx.enqueue(typed)
            return output

        return agent

    def run_turn(self, turn):
        self.before_turns = [*self.before_turns, self.stored]
        self.history = ModelMessagesTypeAdapter.validate_json(self.stored)
        with capture_run_messages() as captured:
            self.messages = captured  # all that a run which fails leaves behind
            try:
                super().run_turn(turn)
            finally:
                self.stored = ModelMessagesTypeAdapter.dump_json(self.messages)

    def send(self, text):
        if self.mode == "stream":
            with self.agent().run_stream_sync(text, message_history=self.history) as result:
                result.get_output()
        else:
            result = self.agent().run_sync(text, message_history=self.history)
        self.messages = result.all_messages()

    async def send_async(self, text):
        self.messages = (await self.agent().run(text, message_history=self.history)).all_messages()

    def rollback(self, turns):
        self.stored, self.before_turns = self.before_turns[-turns], self.before_turns[:-turns]

    def resume(self):
        self.history = None

    def fork(self):
        return self.twin()
