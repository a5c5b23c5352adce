"""When the server holds the history, keep a baseline beside each response id.

The client reads OPENAI_API_KEY, and OPENAI_BASE_URL if you use another server.
"""

import os

from openai import OpenAI

from turncontext import Permissions, TurnContext, TurnContextItem, build_settings_update_items

MODEL = os.environ.get("MODEL", "gpt-6.1-sol")
client = OpenAI()
baselines = {None: TurnContextItem().to_json()}  # in an application, a column of your database


def ask(text, context, previous_id):
    baseline = TurnContextItem.from_json(baselines[previous_id])
    updates = build_settings_update_items(baseline, context)
    new = [{"role": "user", "content": text}]
    baseline = baseline.advance(context).observe(new)
    # There are more only if the user's words imitate a section, and the truth has to follow them.
    sent = updates + new + build_settings_update_items(baseline, context)
    response = client.responses.create(model=MODEL, input=sent, previous_response_id=previous_id)
    # Stored only once the call has succeeded. `observe` notices a compaction in the output.
    baselines[response.id] = baseline.advance(context).observe(response.output).to_json()
    print(f"{text} ({len(updates)} updates)")
    return response.id


reading = TurnContext(permissions=Permissions("read-only", "never"))
writing = TurnContext(permissions=Permissions("workspace-write", "never"))

first = ask("Find the bug.", reading, None)
second = ask("Fix it.", writing, first)
third = ask("Add a test.", writing, second)
ask("Tidy up.", writing, third)
ask("Go back, and fix it another way.", writing, first)  # the earlier id has its own baseline
