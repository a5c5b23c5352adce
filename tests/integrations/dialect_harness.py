"""A hand-written loop on each provider's own client, which keeps the client's own objects."""

import functools

from tests.integrations.clients import (
    CLAUDE_WITH_SYSTEM,
    anthropic_options,
    bedrock_client,
    gemini_client,
    openai_options,
)
from tests.integrations.loopback import FAILURE, Reply, call
from tests.integrations.wire_harness import SYSTEM_PROMPT
from tests.testing.dialect_loop import (
    AnthropicShapes,
    ChatShapes,
    ConverseShapes,
    DialectLoop,
    GeminiShapes,
    ResponsesShapes,
)
from turncontext.integrations import (
    AnthropicMessages,
    BedrockConverse,
    ChatCompletions,
    Gemini,
    Responses,
)
from turncontext.testing import ModelError
from turncontext.wire.bodies import parse_body


class ResponsesLoop(ResponsesShapes):
    dialect = Responses()

    def __init__(self, url):
        from openai import OpenAI

        self.client = OpenAI(**openai_options(url))

    def ask(self, messages):
        """Return the model's messages, and the ids of its calls."""
        reply = self.client.responses.create(model="m", instructions=SYSTEM_PROMPT, input=messages)
        return reply.output, [item.call_id for item in reply.output if hasattr(item, "call_id")]


class ChatLoop(ChatShapes, ResponsesLoop):
    dialect = ChatCompletions(role="developer")

    def ask(self, messages):
        messages = [{"role": "system", "content": SYSTEM_PROMPT}, *messages]
        reply = self.client.chat.completions.create(model="m", messages=messages).choices[0].message
        return [reply], [call.id for call in reply.tool_calls or ()]


class InlineResponsesLoop(ResponsesLoop):
    dialect = Responses(placement="inline")


class InlineChatLoop(ChatLoop):
    dialect = ChatCompletions(placement="inline")


class AnthropicLoop(AnthropicShapes):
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


class AnthropicSystemLoop(AnthropicLoop):
    dialect = AnthropicMessages(role="system")
    model = CLAUDE_WITH_SYSTEM


class GeminiLoop(GeminiShapes):
    dialect = Gemini()

    def __init__(self, url):
        self.client = gemini_client(url)

    def ask(self, messages):
        config = {"system_instruction": SYSTEM_PROMPT}
        reply = self.client.models.generate_content(model="m", contents=messages, config=config)
        return [reply.candidates[0].content], [call.id for call in reply.function_calls or ()]


class ConverseLoop(ConverseShapes):
    dialect = BedrockConverse()

    def __init__(self, url):
        self.client = bedrock_client(url)

    def ask(self, messages):
        system = [{"text": SYSTEM_PROMPT}]
        response = self.client.converse(modelId="m", system=system, messages=messages)
        reply = [response["output"]["message"]]
        return reply, self.call_ids(reply)


LOOPS = {
    "responses": ResponsesLoop,
    "chat": ChatLoop,
    "responses-elsewhere": InlineResponsesLoop,
    "chat-elsewhere": InlineChatLoop,
    "anthropic": AnthropicLoop,
    "anthropic-system": AnthropicSystemLoop,
    "gemini": GeminiLoop,
    "converse": ConverseLoop,
}


@functools.lru_cache(maxsize=len(LOOPS))
def loop_for(api, url):
    return LOOPS[api](url)


class DialectHarness(DialectLoop):
    """The loop with a real client. The kit is given each request as the server received it."""

    setups = [(api, "sync") for api in LOOPS]
    lacks = {"reasoning"}  # `reply_to` passes only text and calls to the server

    def __init__(self, provider, api, mode, folder):
        self.provider = provider
        self.loop = loop_for(api, provider.url)
        super().__init__(folder, self.loop.dialect)

    def ask(self, turn):
        self.provider.reply_to = functools.partial(self.reply_to, turn)
        return self.loop.ask(self.request())

    def reply_to(self, turn, request):
        try:
            reply = turn.respond(parse_body(request.body).messages, parallel=True)
        except ModelError:
            return FAILURE
        if call_ids := self.shapes.call_ids(reply):
            return call(*[turn.TOOL] * len(call_ids))
        return Reply(self.dialect._format.show(reply[0])[0].text)

    def resume(self):
        """Keep the client's own objects. `request` answers a call that a crash left open."""
