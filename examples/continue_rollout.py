"""Continue a Codex thread that is stuck in plan mode. The next request corrects it."""

import sys
from pathlib import Path

from turncontext.codex import audit, import_rollout

rollout = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("stuck_plan_mode.jsonl")

for finding in audit(rollout).findings:
    print(finding.message)

session, context, base_instructions = import_rollout(rollout)
imported = len(session.history())
session.start_turn(context, "Go on from where we stopped.")
request = session.prompt()  # send it with base_instructions as the system prompt

for item in request[imported:]:
    print(f"\n[{item['role']}]")
    for part in item["content"]:
        print(part["text"])
