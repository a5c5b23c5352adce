"""Pursue a goal over several turns, with a read-only sub-agent as the reviewer.

The client reads OPENAI_API_KEY, and OPENAI_BASE_URL if you use another server.
"""

import os

from openai import OpenAI

from turncontext import Goal, Permissions, Session, TurnContext

MODEL = os.environ.get("MODEL", "gpt-6.1-sol")
client = OpenAI()
working = TurnContext(permissions=Permissions("workspace-write", "never"))
reviewing = working.replace(permissions=working.permissions.replace(sandbox="read-only"))


def answer(session):
    response = client.responses.create(model=MODEL, input=session.prompt())
    session.record(response)
    return response


goal = Goal("Write a regular expression for ISO 8601 dates, with tests.", token_budget=20_000)
session = Session()
ending, review = goal.cancelled(), []

while goal.remaining_tokens:
    session.start_turn(working, [goal.continuation(), *review])
    used = answer(session).usage.total_tokens
    goal = goal.replace(tokens_used=goal.tokens_used + used)

    with session.spawn(
        reviewing, "Review the work above. Say APPROVED, or what is wrong."
    ) as child:
        verdict = answer(child).output_text
    print("reviewer:", verdict)
    if verdict.startswith("APPROVED"):
        ending = goal.completed()
        break
    review = [f"A reviewer found this: {verdict}"]

session.start_turn(working, [ending, "What did you do?"])
print("agent:", answer(session).output_text)
