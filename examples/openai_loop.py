"""An agent loop on the `openai` client, with a tool that changes the settings in mid-turn.

The client reads OPENAI_API_KEY, and OPENAI_BASE_URL if you use another server.
"""

import os

from openai import OpenAI

from turncontext import CollaborationMode, Permissions, TurnContext
from turncontext.integrations import Responses

MODEL = os.environ.get("MODEL", "gpt-6.1-sol")
START_WORK = {
    "type": "function",
    "name": "start_work",
    "description": "Leave plan mode and get write access, once the user has agreed to the plan.",
    "parameters": {"type": "object", "properties": {}},
}

client, dialect = OpenAI(), Responses()
context = TurnContext(
    permissions=Permissions("read-only", "on-request"),
    collaboration_mode=CollaborationMode("plan"),
)
messages = []

for text in ["Plan a fix for the flaky test.", "Agreed, start work.", "What is left to do?"]:
    messages.append({"role": "user", "content": text})
    while True:
        known = len(messages)
        messages = dialect.prepare(messages, context)  # keep this
        new = messages[known:]
        print("told:", [part["text"].split("\n")[0] for m in new for part in m["content"]])

        request = dialect.request(messages)  # and send this
        response = client.responses.create(model=MODEL, input=request, tools=[START_WORK])
        messages += response.output
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            print("model:", response.output_text)
            break
        for call in calls:
            context = TurnContext(
                permissions=Permissions("workspace-write", "on-request"),
                collaboration_mode=CollaborationMode("default"),
            )
            messages.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": "Started."}
            )
