"""A small coding agent on any of five APIs. Each run takes up the thread in LOG.

    python coding_agent.py responses|chat|anthropic|gemini|converse LOG "Plan a fix." /compact /undo

It starts in plan mode, and works in the current folder. MODEL names the model, and each client
reads its own key from the environment.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

from turncontext import CollaborationMode, Permissions, Session, Tools, TurnContext
from turncontext.integrations import (
    AnthropicMessages,
    BedrockConverse,
    ChatCompletions,
    Gemini,
    Responses,
)

PLANNING = TurnContext(
    permissions=Permissions("read-only", "never"), collaboration_mode=CollaborationMode("plan")
)
MODEL = os.environ["MODEL"]
CONTEXT_WINDOW = 100_000
SUMMARISE = "Summarise this conversation for whoever goes on with the work. Call no tools."


def define(api, name, description, *arguments):
    """Returns a tool as that API's tool list takes it."""
    properties = {argument: {"type": "string"} for argument in arguments}
    schema = {"type": "object", "properties": properties, "required": list(arguments)}
    named = {"name": name, "description": description}
    return {
        "responses": {"type": "function", **named, "parameters": schema, "strict": False},
        "chat": {"type": "function", "function": named | {"parameters": schema}},
        "anthropic": named | {"input_schema": schema},
        "gemini": {"function_declarations": [named | {"parameters_json_schema": schema}]},
        "converse": {"toolSpec": named | {"inputSchema": {"json": schema}}},
    }[api]


def define_fixed_tools(api):
    return [
        define(api, "list_files", "List the files of the project."),
        define(api, "read_file", "Read a file.", "path"),
        define(api, "start_work", "Leave plan mode, once the user has agreed to the plan."),
    ]


def build_working_context(api):
    """Once the work starts, the agent gains a tool."""
    return TurnContext(
        permissions=Permissions("workspace-write", "never"),
        collaboration_mode=CollaborationMode("default"),
        extra={"editing": Tools([define(api, "write_file", "Write a file.", "path", "text")])},
    )


def run_tool(session, api, name, arguments):
    """turncontext tells the model its permissions and tools. Enforcing them is up to us."""
    try:
        given = json.loads(arguments) if isinstance(arguments, str) else arguments
        if name == "start_work":
            session.update(build_working_context(api))
            return "Started."
        if name == "list_files":
            return "\n".join(sorted(os.listdir()))
        path = Path(given["path"]).resolve()
        if not path.is_relative_to(Path.cwd()):
            return "Refused: that is outside the project."
        if name == "read_file":
            return path.read_text(encoding="utf-8")
        if name != "write_file" or "editing" not in session.context.extra:
            return "Refused: that tool is not on offer."
        return f"Wrote {path.write_text(given['text'], encoding='utf-8')} characters."
    except (KeyError, OSError, ValueError) as error:
        return f"Failed: {error!r}"


# For each API: ask the model, and give its response, its text, and each call with its answer.
# `build_body` takes the client's keywords, and adds the messages and the context's tools.


def responses(build_body):
    from openai import OpenAI

    body = build_body(model=MODEL, tools=define_fixed_tools("responses"))
    response = OpenAI().responses.create(**body)

    def answers(run):
        for call in (item for item in response.output if item.type == "function_call"):
            output = run(call.name, call.arguments)
            yield {"type": "function_call_output", "call_id": call.call_id, "output": output}

    return response, response.output_text, answers


def chat(build_body):
    from openai import OpenAI

    body = build_body(model=MODEL, tools=define_fixed_tools("chat"))
    response = OpenAI().chat.completions.create(**body)
    message = response.choices[0].message

    def answers(run):
        for call in message.tool_calls or ():
            output = run(call.function.name, call.function.arguments)
            yield {"role": "tool", "tool_call_id": call.id, "content": output}

    return response, message.content, answers


def anthropic(build_body):
    from anthropic import Anthropic

    body = build_body(model=MODEL, tools=define_fixed_tools("anthropic"), max_tokens=4000)
    response = Anthropic().messages.create(**body)

    def answers(run):
        for call in (block for block in response.content if block.type == "tool_use"):
            output = run(call.name, call.input)
            yield {"type": "tool_result", "tool_use_id": call.id, "content": output}

    return response, "".join(b.text for b in response.content if b.type == "text"), answers


def gemini(build_body):
    from google import genai

    body = build_body(model=MODEL, config={"tools": define_fixed_tools("gemini")})
    with genai.Client() as client:
        response = client.models.generate_content(**body)

    def answers(run):
        for call in response.function_calls or ():
            output = {"output": run(call.name, call.args)}
            yield {"function_response": {"id": call.id, "name": call.name, "response": output}}

    return response, None if response.function_calls else response.text, answers


def converse(build_body):
    import boto3

    body = build_body(modelId=MODEL, toolConfig={"tools": define_fixed_tools("converse")})
    response = boto3.client("bedrock-runtime").converse(**body)
    blocks = response["output"]["message"]["content"]

    def answers(run):
        for call in (block["toolUse"] for block in blocks if "toolUse" in block):
            output = [{"text": run(call["name"], call["input"])}]
            yield {"toolResult": {"toolUseId": call["toolUseId"], "content": output}}

    return response, "".join(block.get("text", "") for block in blocks), answers


APIS = {
    "responses": (responses, Responses()),
    "chat": (chat, ChatCompletions(role="developer")),
    "anthropic": (anthropic, AnthropicMessages()),
    "gemini": (gemini, Gemini()),
    "converse": (converse, BedrockConverse()),
}


def compact(session, ask):
    dialect = session.dialect
    question = dialect.convert([{"role": "user", "content": SUMMARISE}])

    def summarise(request):
        # The conversation may end in a reply, so the question makes it end in the user's turn.
        response, _, _ = ask(partial(dialect.body, request + question, TurnContext()))
        return response  # `compact` takes its text, and refuses one that failed or was cut off

    session.compact(summarise, context_window=CONTEXT_WINDOW)


def take_turn(session, api, text):
    """Returns the model's last words."""
    ask, _ = APIS[api]
    session.start_turn(session.context if session.turns else PLANNING, text)
    while True:
        response, words, answers = ask(session.body)
        session.record(response)
        called = False
        for answer in answers(partial(run_tool, session, api)):
            session.record(answer)  # one by one, so that a crash loses only the call in progress
            called = True
        if not called:
            return words


def main(api, log, *texts):
    ask, dialect = APIS[api]
    with Session.open(log, dialect=dialect) as session:
        for text in texts:
            if text == "/undo":
                before = session.context_at(session.turns)
                session.rollback(1)
                session.update(before)
            elif text == "/compact":
                compact(session, ask)
            else:
                print(take_turn(session, api, text))


if __name__ == "__main__":
    main(*sys.argv[1:])
