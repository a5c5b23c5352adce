"""Test your own agent loop. Copy this file to an empty folder and run `pytest` there."""

import json
from functools import partial

from turncontext import Permissions
from turncontext.integrations import Responses
from turncontext.testing import Scenario, explore

DIALECT = Responses()


class Agent:
    """Stands for your code: a loop that keeps a list of messages in a file."""

    def __init__(self, path):
        self.path = path
        self.messages = []
        if path.exists():
            self.messages = json.loads(path.read_text())

    def ask(self, text, *, model, tool, settings):
        self.messages.append({"role": "user", "content": text})
        while True:
            self.messages = DIALECT.prepare(self.messages, settings())
            reply = model(DIALECT.request(self.messages))
            self.messages += reply
            self.save()
            calls = [item for item in reply if item.get("type") == "function_call"]
            if not calls:
                return
            for call in calls:
                output = {"call_id": call["call_id"], "output": tool()}
                self.messages.append({"type": "function_call_output", **output})

    def summarise(self, summary):
        self.messages = [{"role": "user", "content": summary}]
        self.save()

    def save(self):
        self.path.write_text(json.dumps(self.messages))


class MyHarness:
    dialect = DIALECT
    # These are true of any loop that passes its context on, and keeps each reply whole.
    supports = {"amendments", "always_state", "reasoning"}

    def __init__(self, folder):
        self.path = folder / "thread.json"
        self.agent = Agent(self.path)

    def run_turn(self, turn):
        model = partial(turn.respond, parallel=True)
        self.agent.ask(turn.text, model=model, tool=turn.run_tool, settings=lambda: turn.context)

    def compact(self, summary):
        self.agent.summarise(summary)

    def resume(self):
        self.agent = Agent(self.path)


def test_known_faults(turncontext_scenario):
    turncontext_scenario.run(MyHarness)


def test_random_stories():
    explore(MyHarness)


def test_a_story_of_your_own():
    (
        Scenario()
        .turn("Fix the bug")
        .tool_call(permissions=Permissions("workspace-write"))
        .expect_sent("permissions")
        .compact()
        .turn("Go on")
        .expect_copies("permissions", 1)
        .run(MyHarness)
    )
