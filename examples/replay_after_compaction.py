"""Compact a session in plan mode, then look at requests from before and after."""

from turncontext import CollaborationMode, Permissions, Session, TurnContext


def show(title, request):
    print(title)
    for item in request:
        print(f"  {item['role']}:", *(part["text"].split("\n")[0][:40] for part in item["content"]))


def reply(text):
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
    }


context = TurnContext(
    permissions=Permissions("read-only", "never"), collaboration_mode=CollaborationMode("plan")
)
session = Session()
session.start_turn(context, "Plan the migration.")
session.record(reply("Three steps."))

# A real summariser would send the request to a model.
session.compact(lambda request: f"{len(request)} items, ending in a plan of three steps.")
session.start_turn(context, "Which step is riskiest?")

show("After the compaction, the settings are stated again:", session.prompt())
show("Turn 1, as the model saw it:", session.request_at(1))
