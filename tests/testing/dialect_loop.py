"""A correct loop on `dialect.prepare` and `dialect.request`, with messages written by hand."""

import os
from copy import copy

from tests.loops import MessageList
from turncontext.integrations import (
    AnthropicMessages,
    BedrockConverse,
    ChatCompletions,
    Gemini,
    Responses,
)


class ResponsesShapes:
    """Writes the user's and the tools' messages. `together` merges the results of one reply."""

    def user(self, text):
        return {"role": "user", "content": text}

    def call_ids(self, reply):
        return [item["call_id"] for item in reply if item["type"] == "function_call"]

    def result(self, call_id, output):
        return {"type": "function_call_output", "call_id": call_id, "output": output}

    def together(self, results):
        return results


class ChatShapes(ResponsesShapes):
    def call_ids(self, reply):
        return [call["id"] for call in reply[0].get("tool_calls", ())]

    def result(self, call_id, output):
        return {"role": "tool", "tool_call_id": call_id, "content": output}


class AnthropicShapes(ResponsesShapes):
    def call_ids(self, reply):
        return [block["id"] for block in reply[0]["content"] if block["type"] == "tool_use"]

    def result(self, call_id, output):
        return self.user([{"type": "tool_result", "tool_use_id": call_id, "content": output}])

    def together(self, results):
        return [self.user([result["content"][0] for result in results])]


class GeminiShapes:
    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def call_ids(self, reply):
        return [p["function_call"]["id"] for p in reply[0]["parts"] if "function_call" in p]

    def result(self, call_id, output):
        response = {"id": call_id, "name": "work", "response": {"output": output}}
        return {"role": "user", "parts": [{"function_response": response}]}

    def together(self, results):
        return [{"role": "user", "parts": [result["parts"][0] for result in results]}]


class ConverseShapes:
    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def call_ids(self, reply):
        return [one["toolUse"]["toolUseId"] for one in reply[0]["content"] if "toolUse" in one]

    def result(self, call_id, output):
        result = {"toolUseId": call_id, "content": [{"text": output}]}
        return {"role": "user", "content": [{"toolResult": result}]}

    def together(self, results):
        return [{"role": "user", "content": [result["content"][0] for result in results]}]


SHAPES = {
    Responses: ResponsesShapes(),
    ChatCompletions: ChatShapes(),
    AnthropicMessages: AnthropicShapes(),
    Gemini: GeminiShapes(),
    BedrockConverse: ConverseShapes(),
}
PLACEMENTS = ("before", "after", "inline")
EVERY_DIALECT = [
    kind(role=role, placement=placement)
    for kind in SHAPES
    for role in kind._format.roles
    for placement in PLACEMENTS
]
# Each format in each placement, and each role that is not a format's default once.
USUAL_DIALECTS = [
    *(kind(placement=placement) for kind in SHAPES for placement in PLACEMENTS),
    AnthropicMessages(role="system"),
    ChatCompletions(role="system"),
    ChatCompletions(role="user"),
]
FULL_MATRIX = bool(os.environ.get("TURNCONTEXT_FULL_MATRIX"))
DIALECTS = EVERY_DIALECT if FULL_MATRIX else USUAL_DIALECTS


def share_of(cases, dialect, shares=3):
    """A format's three placements share the cases out, unless the full matrix is asked for."""
    if FULL_MATRIX:
        return list(cases)
    return list(cases)[DIALECTS.index(dialect) % shares :: shares]


class DialectLoop(MessageList):
    """A harness in any dialect. It keeps each result as a message of its own."""

    supports = {"mangling", "amendments", "always_state"}

    def __init__(self, folder, dialect=None):
        super().__init__()
        self.dialect = dialect or self.dialect
        self.shapes = SHAPES[type(self.dialect)]

    def run_turn(self, turn):
        self.begin_turn(self.shapes.user(turn.text))
        while True:
            self.messages = self.dialect.prepare(self.messages, turn.context)
            reply, call_ids = self.ask(turn)
            self.add(*reply)
            if not call_ids:
                return
            self.run_tools(turn, call_ids)
            if text := turn.take_input():
                self.add(self.shapes.user(text))
            if summary := turn.take_summary():
                self.compact(summary)

    def ask(self, turn):
        """Return the model's messages, and the ids of its calls."""
        reply = turn.respond(self.request(), parallel=True)
        return reply, self.shapes.call_ids(reply)

    def request(self):
        return self.dialect.request(self.messages)

    def run_tools(self, turn, ids):
        for one in ids:
            self.add(self.shapes.result(one, turn.run_tool()))

    def compact(self, summary):
        self.replace_history([self.shapes.user(summary)])

    def rewrite(self, edit):
        self.replace_history(edit(self.messages))

    def fork(self):
        return copy(self)


class KeepsResultsTogether(DialectLoop):
    def run_tools(self, turn, ids):
        self.add(*self.shapes.together([self.shapes.result(one, turn.run_tool()) for one in ids]))
