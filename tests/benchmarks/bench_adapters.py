"""What each adapter adds to its framework's own time for a turn, and what it changes on the wire.

The framework alone has the same settings as a fixed system prompt. Time is processor time, without
the loopback server's. The three setups leave less and less to compare with:

    client   the framework's real OpenAI client, and its store
    store    a fake model that answers at once, and the framework's store
    bare     the fake model, and a history that is passed in as a list
"""

import asyncio
import gc
import os
import statistics
import time

from tests.benchmarks.timing import report
from tests.integrations.loopback import Provider, Reply
from tests.integrations.offline import NO_TELEMETRY
from tests.samples import FIRST, PAIRS
from turncontext import UserInstructions

MESSAGES = 100
ROUNDS = 60
# Every built-in section, 20 kB in all.
CONTEXT = FIRST.replace(user_instructions=UserInstructions("Run the tests first. " * 900, "/repo"))
CHANGED = CONTEXT.replace(permissions=PAIRS["permissions"][1])
PROMPT = "\n".join(value.render() for _, value in CONTEXT.sections())
QUESTION, ANSWER = "Please look at the next file. " * 5, "I have looked, and it is fine. " * 10


class LangChain:
    """Each framework has `load`, which makes a history the current one, `turn` and `history`."""

    def __init__(self, adapted, setup, url, **shape):
        from langchain.agents import create_agent
        from langchain_core.language_models import FakeListChatModel
        from langgraph.checkpoint.memory import InMemorySaver

        from tests.integrations.langchain_harness import model_for
        from turncontext.integrations.langchain import TurnContextMiddleware

        fake = FakeListChatModel(responses=[ANSWER])
        self.saver = None if setup == "bare" else InMemorySaver()
        self.thread = {"configurable": {"thread_id": "1"}}
        self.agent = create_agent(
            model_for("responses", url) if setup == "client" else fake,
            system_prompt=None if adapted else PROMPT,
            middleware=[TurnContextMiddleware(lambda r: r.runtime.context, **shape)]
            if adapted
            else [],
            checkpointer=self.saver,
        )

    async def load(self, history):
        state = history or {"messages": []}
        self.given = [] if self.saver else state["messages"]
        if self.saver:
            self.saver.delete_thread("1")
            self.agent.update_state(self.thread, state, as_node="model")

    async def turn(self, context):
        question = {"messages": [*self.given, ("user", QUESTION)]}
        self.state = self.agent.invoke(question, self.thread, context=context)

    def history(self):
        return self.agent.get_state(self.thread).values if self.saver else self.state


class AgentsSDK:
    def __init__(self, adapted, setup, url, **shape):
        from agents import Agent, Model, ModelResponse, Runner, SQLiteSession, Usage
        from openai.types.responses import ResponseOutputMessage, ResponseOutputText

        from tests.integrations.openai_agents_harness import NO_TRACING, model_for
        from turncontext.integrations.openai_agents import TurnContextRunner

        class Fake(Model):
            stream_response = None

            async def get_response(self, *arguments, **options):
                text = ResponseOutputText(type="output_text", text=ANSWER, annotations=[])
                message = ResponseOutputMessage(
                    id="msg", type="message", role="assistant", status="completed", content=[text]
                )
                return ModelResponse([message], Usage(), None)

        model = model_for("responses", url) if setup == "client" else Fake()
        self.agent = Agent("coder", model=model, instructions=None if adapted else PROMPT)
        self.runner = TurnContextRunner(lambda call: call.context, **shape) if adapted else Runner
        self.session = None if setup == "bare" else SQLiteSession("1")
        self.options = {"session": self.session, "run_config": NO_TRACING}

    async def load(self, history):
        self.given = [] if self.session else history
        if self.session:
            await self.session.clear_session()
            await self.session.add_items(history)

    async def turn(self, context):
        items = [*self.given, {"role": "user", "content": QUESTION}]
        self.result = await self.runner.run(self.agent, items, context=context, **self.options)

    def history(self):
        return self.result.to_input_list()


class PydanticAI:
    def __init__(self, adapted, setup, url, **shape):
        from pydantic_ai import Agent
        from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart
        from pydantic_ai.models.function import FunctionModel
        from pydantic_ai.usage import RequestUsage

        from tests.integrations.pydantic_ai_harness import model_for
        from turncontext.integrations.pydantic_ai import TurnContextCapability

        async def answer(messages, info):
            # With no usage given, the fake would spend its time estimating tokens.
            return ModelResponse([TextPart(ANSWER)], usage=RequestUsage(input_tokens=1))

        self.json = None if setup == "bare" else ModelMessagesTypeAdapter
        self.agent = Agent(
            model_for("responses", url) if setup == "client" else FunctionModel(answer),
            # As `instructions` it would be stored again with every request.
            system_prompt=() if adapted else PROMPT,
            capabilities=[TurnContextCapability(lambda ctx: ctx.deps, **shape)] if adapted else [],
        )

    async def load(self, history):
        self.given = self.json.dump_json(history) if self.json else history

    async def turn(self, context):
        history = self.json.validate_json(self.given) if self.json else self.given
        self.result = await self.agent.run(QUESTION, message_history=history, deps=context)
        if self.json:
            self.result.new_messages_json()

    def history(self):
        return self.result.all_messages()


async def history_for(framework):
    """Fifty turns, in which the permissions change at every tenth."""
    history = []
    for number in range(MESSAGES // 2):
        await framework.load(history)
        await framework.turn(CHANGED if number // 10 % 2 else CONTEXT)
        history = framework.history()
    return history


async def seconds_for_a_turn(framework, history, context, clock):
    await framework.load(history)
    start = clock()
    await framework.turn(context)
    return clock() - start


async def compare(kind, setup, url):
    alone, adapted = kind(False, setup, url), kind(True, setup, url)
    own_history, history = await history_for(alone), await history_for(adapted)
    cases = [
        (alone, own_history, CONTEXT),
        (adapted, history, CONTEXT),
        (adapted, history, CHANGED),
        (kind(True, setup, url, placement="inline"), history, CHANGED),
    ]
    clock = time.thread_time if setup == "client" else time.process_time
    gc.collect()
    gc.freeze()  # or one collection of the frameworks' modules would swamp a round
    rounds = [[await seconds_for_a_turn(*case, clock) for case in cases] for _ in range(ROUNDS)]
    milliseconds = statistics.median(times[0] for times in rounds) * 1000
    print(f"{kind.__name__}, {setup}: {milliseconds:.1f} ms a turn alone")
    for column, what in ((1, "nothing changed"), (2, "one change"), (3, "one change, inline")):
        ratio = statistics.median(times[column] / times[0] for times in rounds)
        report(f"  with the adapter, {what}", ratio, at_most=1.1)


def main():
    os.environ.update(NO_TELEMETRY)  # before any framework is imported
    from tests.integrations.comparison import table

    with Provider() as provider:
        for kind in (LangChain, AgentsSDK, PydanticAI):
            for setup in ("client", "store", "bare"):
                provider.reset()
                provider.reply_to = lambda request: Reply(ANSWER)
                asyncio.run(compare(kind, setup, provider.url))
        print(table(provider))


if __name__ == "__main__":
    main()
