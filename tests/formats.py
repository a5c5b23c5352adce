"""Writes messages in each format, and reads a request as the loopback provider does.

It imports only the dialects' classes, so that the wire layer is not judged by its own code.
"""

import json
from dataclasses import dataclass

import pytest

from tests.integrations.wire_requests import read
from turncontext.integrations import (
    AnthropicMessages,
    BedrockConverse,
    ChatCompletions,
    Gemini,
    Responses,
)


class ResponsesWriter:
    api, kind = "responses", Responses

    def user(self, text):
        return {"role": "user", "content": text}

    def reply(self, text="Done."):
        return {"role": "assistant", "content": text}

    def calls(self, *ids):
        return [
            {"type": "function_call", "call_id": i, "name": "f", "arguments": "{}"} for i in ids
        ]

    def result(self, call_id, text="ok"):
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def results(self, *ids):
        return [self.result(call_id) for call_id in ids]

    def thought(self):
        return {"type": "reasoning", "id": "rs_1", "summary": []}

    def image(self, data):
        return {"type": "input_image", "image_url": f"data:image/png;base64,{data}"}

    def body(self, request):
        return {"input": request}


class ChatWriter(ResponsesWriter):
    api, kind = "chat", ChatCompletions

    def calls(self, *ids):
        function = {"name": "f", "arguments": "{}"}
        calls = [{"id": i, "type": "function", "function": function} for i in ids]
        return [{"role": "assistant", "content": None, "tool_calls": calls}]

    def result(self, call_id, text="ok"):
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def thought(self):
        return {"role": "assistant", "content": "", "reasoning_content": "Hm."}

    def image(self, data):
        return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}

    def body(self, request):
        return {"model": "with-system", "messages": request}


class AnthropicWriter(ChatWriter):
    api, kind = "anthropic", AnthropicMessages

    def calls(self, *ids):
        return [self.reply([{"type": "tool_use", "id": i, "name": "f", "input": {}} for i in ids])]

    def result(self, call_id, text="ok"):
        return self.user([{"type": "tool_result", "tool_use_id": call_id, "content": text}])

    def results(self, *ids):
        return [self.user([self.result(call_id)["content"][0] for call_id in ids])]

    def thought(self):
        return self.reply([{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}])

    def image(self, data):
        source = {"type": "base64", "media_type": "image/png", "data": data}
        return {"type": "image", "source": source}


class GeminiWriter:
    api, kind = "gemini", Gemini

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def reply(self, text="Done."):
        return {"role": "model", "parts": [{"text": text}]}

    def calls(self, *ids):
        parts = [{"function_call": {"id": i, "name": "f", "args": {}}} for i in ids]
        return [{"role": "model", "parts": parts}]

    def result(self, call_id, text="ok"):
        response = {"id": call_id, "name": "f", "response": {"output": text}}
        return {"role": "user", "parts": [{"function_response": response}]}

    def results(self, *ids):
        return [{"role": "user", "parts": [self.result(i)["parts"][0] for i in ids]}]

    def thought(self):
        return {"role": "model", "parts": [{"text": "Hm.", "thought": True}]}

    def image(self, data):
        return {"inline_data": {"mime_type": "image/png", "data": data}}

    def body(self, request):
        """In the spelling that the client sends."""
        text = json.dumps(request)
        names = ("function_call", "function_response", "inline_data", "thought_signature")
        for name in (*names, "executable_code", "code_execution_result"):
            first, *others = name.split("_")
            text = text.replace(f'"{name}":', f'"{first}{"".join(map(str.title, others))}":')
        return {"contents": json.loads(text)}


class ConverseWriter:
    api, kind = "converse", BedrockConverse

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def reply(self, text="Done."):
        return {"role": "assistant", "content": [{"text": text}]}

    def calls(self, *ids):
        blocks = [{"toolUse": {"toolUseId": i, "name": "f", "input": {}}} for i in ids]
        return [{"role": "assistant", "content": blocks}]

    def result(self, call_id, text="ok"):
        result = {"toolUseId": call_id, "content": [{"text": text}]}
        return {"role": "user", "content": [{"toolResult": result}]}

    def results(self, *ids):
        return [{"role": "user", "content": [self.result(i)["content"][0] for i in ids]}]

    def thought(self):
        reasoning = {"reasoningText": {"text": "Hm.", "signature": "c2ln"}}
        return {"role": "assistant", "content": [{"reasoningContent": reasoning}]}

    def image(self, data):
        return {"image": {"format": "png", "source": {"bytes": data}}}

    def body(self, request):
        return {"messages": request}


WRITERS = [ResponsesWriter(), ChatWriter(), AnthropicWriter(), GeminiWriter(), ConverseWriter()]
every_format = pytest.mark.parametrize("w", WRITERS, ids=[writer.api for writer in WRITERS])
every_placement = pytest.mark.parametrize("placement", ["before", "after", "inline"])


def as_read(writer, request):
    """The request as Responses items. It raises `Refused` where the provider would."""
    return read(writer.api, writer.body(request))[1]


@dataclass
class Heard:
    """All that the model reads, in order, whatever holds it."""

    text: str

    @classmethod
    def of(cls, writer, request):
        pieces = []
        for item in as_read(writer, request):
            pieces += [part["text"] for part in item.get("content") or ()]
            # The provider's reader shows structured output by its repr.
            pieces += [item["output"].replace("\\n", "\n")] if "output" in item else []
        return cls("\n\n".join(pieces))

    def last(self, marker):
        """The last block that opens with `marker`, up to its end marker's "</"."""
        return self.text.rpartition(marker)[2].partition("</")[0] if marker in self.text else None
