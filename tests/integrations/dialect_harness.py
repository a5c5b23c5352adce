"""A hand-written loop on each provider's own client, which keeps the client's own objects."""

import functools

from tests.integrations.clients import (
    CLAUDE_WITH_SYSTEM,
    anthropic_options,
    gemini_client,
    openai_options,
)
from tests.integrations.loopback import FAILURE, Reply, call
from tests.integrations.wire_harness import SYSTEM_PROMPT, WireHarness
from turncontext.integrations import AnthropicMessages, ChatCompletions, Gemini, Responses
from turncontext.testing import ModelError
from turncontext.wire.bodies import parse_body


class ResponsesLoop:
    dialect = Responses()

    def __init__(self, url):
        from openai import OpenAI

        self.client = OpenAI(**openai_options(url))

    def user(self, text):
        return {"role": "user", "content": text}

    def ask(self, messages):
        """The model's messages, and the ids of its calls."""
        reply = self.client.responses.create(model="m", instructions=SYSTEM_PROMPT, input=messages)
        return reply.output, [item.call_id for item in reply.output if hasattr(item, "call_id")]

    def result(self, call_id, output):
        return {"type": "function_call_output", "call_id": call_id, "output": output}


class ChatLoop(ResponsesLoop):
    dialect = ChatCompletions()

    def ask(self, messages):
        messages = [{"role": "system", "content": SYSTEM_PROMPT}, *messages]
        reply = self.client.chat.completions.create(model="m", messages=messages).choices[0].message
        return [reply], [call.id for call in reply.tool_calls or ()]

    def result(self, call_id, output):
        return {"role": "tool", "tool_call_id": call_id, "content": output}


class InlineResponsesLoop(ResponsesLoop):
    dialect = Responses(placement="inline")


class InlineChatLoop(ChatLoop):
    dialect = ChatCompletions(placement="inline")


class AnthropicLoop(ResponsesLoop):
    dialect = AnthropicMessages()
    model = "claude"

    def __init__(self, url):
        from anthropic import Anthropic

        self.client = Anthropic(**anthropic_options(url))

    def ask(self, messages):
        blocks = self.client.beta.messages.create(
            model=self.model, system=SYSTEM_PROMPT, messages=messages, max_tokens=100
        ).content
        calls = [block.id for block in blocks if block.type == "tool_use"]
        return [{"role": "assistant", "content": blocks}], calls

    def result(self, call_id, output):
        return self.user([{"type": "tool_result", "tool_use_id": call_id, "content": output}])


class AnthropicSystemLoop(AnthropicLoop):
    dialect = AnthropicMessages(role="system")
    model = CLAUDE_WITH_SYSTEM


class GeminiLoop:
    dialect = Gemini()

    def __init__(self, url):
        self.client = gemini_client(url)

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def ask(self, messages):
        config = {"system_instruction": SYSTEM_PROMPT}
        reply = self.client.models.generate_content(model="m", contents=messages, config=config)
        return [reply.candidates[0].content], [call.id for call in reply.function_calls or ()]

    def result(self, call_id, output):
        response = {"id": call_id, "name": "work", "response": {"output": output}}
        return {"role": "user", "parts": [{"function_response": response}]}


LOOPS = {
    "responses": ResponsesLoop,
    "chat": ChatLoop,
    "responses-elsewhere": InlineResponsesLoop,
    "chat-elsewhere": InlineChatLoop,
    "anthropic": AnthropicLoop,
    "anthropic-system": AnthropicSystemLoop,
    "gemini": GeminiLoop,
}


@functools.lru_cache(maxsize=len(LOOPS))
def loop_for(api, url):
    return LOOPS[api](url)


class DialectHarness(WireHarness):
    """The kit is given each request in its own format, as the server received it."""

    supports = frozenset({"mangling", "amendments", "always_state"})
    setups = [(api, "sync") for api in LOOPS]

    def start(self):
        self.loop = loop_for(self.api, self.provider.url)
        self.dialect, self.waives = self.loop.dialect, set()
        self.messages, self.before_turns = [], []

    def reply_to(self, request):
        try:
            reply = self.turn.respond(parse_body(request.body).messages, parallel=True)
        except ModelError:
            return FAILURE
        format = self.dialect._format
        tools = [self.turn.TOOL for message in reply for _ in format.read(message).calls]
        return call(*tools) if tools else Reply(format.show(reply[0])[0].text)

    def send(self, text):
        loop = self.loop
        self.before_turns = [*self.before_turns, self.messages]
        self.messages = [*self.messages, loop.user(text)]
        while True:
            self.messages = loop.dialect.prepare(self.messages, self.turn.context)
            output, calls = loop.ask(loop.dialect.request(self.messages))
            self.messages += output
            if not calls:
                return
            for call_id in calls:
                self.messages.append(loop.result(call_id, self.run_tool()))
            if typed := self.turn.take_input():
                self.messages.append(loop.user(typed))
            if summary := self.take_summary():
                self.compact(summary)

    def compact(self, summary):
        self.messages = [self.loop.user(summary)]

    def rewrite(self, edit):
        self.messages = edit(self.messages)

    def rollback(self, turns):
        self.messages, self.before_turns = self.before_turns[-turns], self.before_turns[:-turns]

    def resume(self):
        """`request` answers a call that a crash left open."""

    def fork(self):
        return self.twin()
