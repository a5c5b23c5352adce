"""Correct harnesses on a list of Responses items. `faulty.py` adds deliberate faults to them."""

from copy import copy

from tests.items import developer, output, user
from tests.loops import MessageList, WithBaseline
from turncontext import (
    Ending,
    Environment,
    Section,
    TurnContextItem,
    build_initial_context,
    build_settings_update_items,
)
from turncontext.testing import SCENARIOS, Crash, ModelError


def retells_another(name):
    """Whether a scenario is another one again, with more tool calls or with another section."""
    is_one_for_each_section = name.startswith("resume_with_new_") or name.endswith(
        "_changed_and_removed"
    )
    is_kept = any(section in name for section in ("permissions", "collaboration_mode", "extra"))
    return name == "thirty_tool_calls_one_copy" or (is_one_for_each_section and not is_kept)


# For the tests that play the suite against many harnesses.
DISTINCT_SCENARIOS = [story for name, story in SCENARIOS.items() if not retells_another(name)]


class KeepsMessages(MessageList):
    """The baseline is read from the messages before every request."""

    def __init__(self, folder):
        super().__init__()

    def run_turn(self, turn):
        self.begin_turn(user(turn.text))
        while True:
            self.add(*self.updates(turn.context))
            [reply] = self.ask(turn)
            self.add(reply)
            if reply["type"] != "function_call":
                return
            self.run_tool(turn, reply["call_id"])
            if text := turn.take_input():
                self.add(user(text))
            if summary := turn.take_summary():
                self.compact(summary)

    def ask(self, turn):
        return turn.respond(self.messages)

    def run_tool(self, turn, call_id):
        self.add(output(call_id, turn.run_tool()))

    def compact(self, summary):
        self.replace_history([user(summary)])

    def rewrite(self, edit):
        edited = edit(self.messages)
        calls = {item["call_id"] for item in edited if item["type"] == "function_call"}
        self.replace_history([i for i in edited if "call_id" not in i or i["call_id"] in calls])

    def fork(self):
        return copy(self)

    def resume(self):
        super().resume()
        if self.messages and self.messages[-1]["type"] == "function_call":
            self.add(output(self.messages[-1]["call_id"], "aborted"))


class OnlyClearsItsBaseline(WithBaseline, KeepsMessages):
    """The baseline is kept beside the messages. After a rewrite it restates even what survived."""


class KeepsBaseline(OnlyClearsItsBaseline):
    """After a rewrite, the baseline learns what survived."""

    def replace_history(self, messages):
        super().replace_history(messages)
        self.baseline = self.baseline.observe(messages)


class Retries(KeepsMessages):
    """Like a framework: a failed request is sent again, and its updates are kept with the reply."""

    def ask(self, turn):
        try:
            return super().ask(turn)
        except ModelError:
            return super().ask(turn)


class DropsAFailedRequest(KeepsMessages):
    def run_turn(self, turn):
        self.saved = self.messages
        try:
            super().run_turn(turn)
        except ModelError:
            self.messages = self.saved
            raise

    def ask(self, turn):
        reply = super().ask(turn)
        self.saved = self.messages
        return reply


class OwnWords(KeepsMessages):
    """Uses nothing of turncontext but the values, and knows two settings."""

    sections = {"permissions", "collaboration_mode"}

    def sentence(self, section, value):
        if section == "permissions":
            return f"[sandbox: {value.sandbox if value else 'unset'}]"
        return f"[mode: {value.name if value else 'unset'}]"

    def states(self, text, section, value):
        return self.sentence(section, value) in text

    def updates(self, context):
        said = "".join(
            message["content"][0]["text"]
            for message in self.messages[self.window_start() :]
            if message.get("role") == "developer"
        )
        news = []
        for section in sorted(self.sections):
            value = getattr(context, section)
            sentence = self.sentence(section, value)
            last_said_at = said.rfind(sentence.split(":")[0])
            goes_without_saying = last_said_at < 0 and not value and not self.window_start()
            if not goes_without_saying and not said[last_said_at:].startswith(sentence):
                news.append(sentence)
        return [developer(" ".join(news))] if news else []

    def window_start(self):
        """The index of the provider's last compaction, before which the model sees nothing."""
        return max((i for i, m in enumerate(self.messages) if m["type"] == "compaction"), default=0)


class DropsAFailedTurn(KeepsMessages):
    """Stores a turn only when it has ended."""

    def run_turn(self, turn):
        before = self.messages
        try:
            super().run_turn(turn)
        except (ModelError, Crash):
            self.messages = before
            raise


class SendsSystemMessages(KeepsMessages):
    """For a provider that has no developer role."""

    def ask(self, turn):
        return turn.respond(
            {**item, "role": "system"} if item.get("role") == "developer" else item
            for item in self.messages
        )


class QuotesTheUser(KeepsMessages):
    def run_tool(self, turn, call_id):
        super().run_tool(turn, call_id)
        self.add(user(f"The task is still: {turn.text}"))


class HasSectionsOfItsOwn(KeepsMessages):
    """Takes two settings from the scenario, and works out others by itself."""

    sections = {"permissions", "collaboration_mode"}

    def updates(self, context):
        budget = {"budget": Section(f"{len(self.messages)} items so far.")}
        return super().updates(context.replace(environment=Environment("/own"), extra=budget))


class RestatesEverything(KeepsMessages):
    waives = {"P2"}

    def updates(self, context):
        told = TurnContextItem.from_history(self.messages)
        return build_settings_update_items(told.cleared(), context)


class RebuildsItsPrefix(KeepsMessages):
    waives = {"P3"}
    lacks = {"look_alike", "rewrite"}

    def updates(self, context):
        return []

    def ask(self, turn):
        return turn.respond([*build_initial_context(turn.context), *self.messages])


class PursuesGoals(KeepsMessages):
    """Does without a `Session` what that does for goals, sub-agents and undo."""

    supports = {"always_state", "summariser"}
    lacks = {"rewrite"}
    goal = None
    contexts = ()
    goals_before = ()

    def run_turn(self, turn):
        self.contexts += (turn.context,)
        self.goals_before += (self.goal,)
        super().run_turn(turn)

    def ask(self, turn):
        reply = super().ask(turn)
        if isinstance(self.goal, Ending):  # which the model has now read
            self.goal = None
        return reply

    def run_tool(self, turn, call_id):
        result = turn.run_tool()
        if task := turn.take_task():
            self.sub_agent().run_turn(task)
        self.add(output(call_id, result))

    def sub_agent(self):
        child = self.fork()
        child.messages = self.messages[:-1]
        child.release("goal")
        return child

    def inject(self, fragment):
        self.add(fragment.to_item())
        if fragment.source == "goal":
            self.goal = fragment

    def release(self, source):
        if self.goal and not isinstance(self.goal, Ending):
            self.inject(Ending.of(source))

    def compact(self, summary):
        super().compact(summary(self.messages) if callable(summary) else summary)
        if self.goal:
            self.add(self.goal.to_item())

    def rollback(self, turns):
        super().rollback(turns)
        self.goal = self.goals_before[-turns]
        self.contexts = self.contexts[:-turns]
        self.goals_before = self.goals_before[:-turns]

    def context_at(self, turn):
        return self.contexts[turn - 1]
