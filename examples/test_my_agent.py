"""Test your own agent loop. Copy this file to an empty folder and run `pytest` there."""

from turncontext import Permissions, TurnContextItem, build_settings_update_items
from turncontext.testing import Scenario, explore


class Agent:
    """Stands for your code: a loop that keeps a list of messages."""

    def __init__(self):
        self.messages = []

    def ask(self, text, *, model, tool, settings):
        self.messages.append({"role": "user", "content": text})
        while True:
            told = TurnContextItem.from_history(self.messages)
            self.messages += build_settings_update_items(told, settings())
            [reply] = model(self.messages)
            self.messages.append(reply)
            if reply["type"] != "function_call":
                return
            output = {"call_id": reply["call_id"], "output": tool()}
            self.messages.append({"type": "function_call_output", **output})

    def summarise(self, summary):
        self.messages = [{"role": "user", "content": summary}]


class MyHarness:
    def __init__(self, folder):
        self.agent = Agent()

    def run_turn(self, turn):
        self.agent.ask(
            turn.text, model=turn.respond, tool=turn.run_tool, settings=lambda: turn.context
        )

    def compact(self, summary):
        self.agent.summarise(summary)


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
