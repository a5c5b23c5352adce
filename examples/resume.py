"""Stop during a tool call in plan mode, then resume from the log with other settings."""

import tempfile
from pathlib import Path

from turncontext import CollaborationMode, Session, TurnContext

with tempfile.TemporaryDirectory() as folder:
    log = Path(folder, "thread.jsonl")

    with Session.open(log) as session:
        session.start_turn(
            TurnContext(collaboration_mode=CollaborationMode("plan")), "Fix the bug."
        )
        before = session.prompt()
        session.record({"type": "function_call", "call_id": "c1", "name": "ls", "arguments": "{}"})

    with Session.open(log) as session:
        session.start_turn(TurnContext(collaboration_mode=CollaborationMode("default")), "Go on.")
        after = session.prompt()

print("The earlier request is still the prefix:", after[: len(before)] == before)
for item in after[len(before) + 1 :]:
    print(item["output"] if "output" in item else item["content"][0]["text"])
