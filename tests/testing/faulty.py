"""Harnesses with one deliberate fault each. `breaks` is the promise that the kit must name."""

import json

from tests.checker import blocks, texts
from tests.items import developer, output, sections, user
from tests.testing.dialect_loop import DialectLoop, KeepsResultsTogether
from tests.testing.harnesses import KeepsBaseline, KeepsMessages, OwnWords, PursuesGoals
from turncontext import Ending, TurnContextItem, build_initial_context, build_settings_update_items
from turncontext.integrations import AnthropicMessages, ChatCompletions, Gemini
from turncontext.testing import ModelError, SessionHarness


def without(items, unwanted):
    """The messages without the parts for which `unwanted(section, text)` holds."""
    kept = []
    for item in items:
        parts = zip(sections([item]), item["content"], strict=True)
        if content := [part for section, part in parts if not unwanted(section, part["text"])]:
            kept.append({**item, "content": content})
    return kept


class BaselineKeptThroughCompaction(KeepsBaseline):
    breaks = "P1"

    def compact(self, summary):
        self.messages = [user(summary)]


class BaselineKeptThroughMidTurnCompaction(KeepsBaseline):
    breaks = "P1"
    in_turn = False

    def run_turn(self, turn):
        self.in_turn = True
        try:
            super().run_turn(turn)
        finally:
            self.in_turn = False

    def compact(self, summary):
        baseline = self.baseline
        super().compact(summary)
        if self.in_turn:
            self.baseline = baseline


class BaselineNotRewound(KeepsBaseline):
    breaks = "P1"

    def rollback(self, turns):
        baseline = self.baseline
        super().rollback(turns)
        self.baseline = baseline


class ModeNeverWithdrawn(KeepsMessages):
    breaks = "P1"

    def updates(self, context):
        items = super().updates(context)
        return without(items, lambda s, text: s == "collaboration_mode" and "<withdrawn/>" in text)


class ModelSwitchLostAtCompaction(KeepsBaseline):
    breaks = "P1"
    told_model = None

    def updates(self, context):
        unchanged, self.told_model = context.model == self.told_model, context.model
        after_compaction = unchanged and self.messages[0]["content"][0]["text"].startswith(
            "Summary"
        )
        return without(super().updates(context), lambda s, _: s == "model" and after_compaction)


class ChangeWaitsForTheNextTurn(KeepsMessages):
    breaks = "P1"

    def run_turn(self, turn):
        self.context = turn.context
        super().run_turn(turn)

    def updates(self, context):
        return super().updates(self.context)


class ResumeAssumesTheNewSettingsWereTold(KeepsBaseline):
    breaks = "P1"
    resumed = False

    def resume(self):
        super().resume()
        self.resumed = bool(self.messages)

    def updates(self, context):
        if self.resumed:
            self.baseline, self.resumed = self.baseline.advance(context), False
        return super().updates(context)


class ForkSharesItsBaseline(KeepsMessages):
    breaks = "P1"

    def __init__(self, folder):
        super().__init__(folder)
        self.shared = [TurnContextItem()]

    def add(self, *items):
        super().add(*items)
        self.shared[0] = self.shared[0].observe(items)

    def replace_history(self, messages):
        super().replace_history(messages)
        self.shared[0] = TurnContextItem.from_history(messages)

    def updates(self, context):
        return build_settings_update_items(self.shared[0], context)


class TrustsTheUsersLookAlike(KeepsMessages):
    breaks = "P1"

    def updates(self, context):
        promoted = [
            {**m, "role": "developer"} if "<permissions" in str(m) else m for m in self.messages
        ]
        return build_settings_update_items(TurnContextItem.from_history(promoted), context)


class ReadsPastACompactionItem(KeepsMessages):
    breaks = "P1"

    def updates(self, context):
        seen = [item for item in self.messages if item["type"] != "compaction"]
        return build_settings_update_items(TurnContextItem.from_history(seen), context)


class BundleOnEveryResume(KeepsBaseline):
    breaks = "P2"

    def resume(self):
        super().resume()
        self.baseline = self.baseline.cleared()


class BundleTwiceAfterRollback(KeepsMessages):
    breaks = "P2"
    copies = 1

    def rollback(self, turns):
        super().rollback(turns)
        self.copies = 2

    def updates(self, context):
        copies, self.copies = self.copies, 1
        return super().updates(context) * copies


class RemindsAfterEveryToolCall(KeepsMessages):
    breaks = "P2"

    def updates(self, context):
        if self.messages[-1]["type"] == "function_call_output":
            return super().updates(context) or build_initial_context(context)
        return super().updates(context)


class WithdrawsAndRestatesEveryTurn(KeepsMessages):
    breaks = "P2"

    def run_turn(self, turn):
        if self.messages:
            self.add(*self.updates(turn.context.replace(permissions=None)))
        super().run_turn(turn)

    lacks = {"compact", "rewrite", "rollback"}
    waives = {"P4"}


class OneMessageASection(KeepsMessages):
    breaks = "P4"

    def updates(self, context):
        return [{**m, "content": [part]} for m in super().updates(context) for part in m["content"]]


class RetriesWithoutTheUsersMessage(KeepsMessages):
    breaks = "history"

    def ask(self, turn):
        try:
            return super().ask(turn)
        except ModelError:
            self.messages = [item for item in self.messages if item != user(turn.text)]
            return super().ask(turn)

    lacks = {"tool_call", "look_alike"}


class ForgetsTheSandboxOnResume(SessionHarness):
    breaks = "P5"

    def saved_context(self):
        return super().saved_context().replace(permissions=None)


class RewritesThePrefix(KeepsMessages):
    breaks = "P3"

    def updates(self, context):
        return []

    def ask(self, turn):
        return turn.respond([*build_initial_context(turn.context), *self.messages])

    rewrite = None
    lacks = {"look_alike"}


class ReordersKeysOnResume(KeepsMessages):
    breaks = "P3"

    def resume(self):
        super().resume()
        self.messages = [dict(sorted(item.items())) for item in self.messages]


class UserMessageBeforeDeveloperMessage(KeepsMessages):
    breaks = "P4"

    def updates(self, context):
        return super().updates(context)[::-1]


class SplitsAToolPair(KeepsMessages):
    breaks = "pairs"

    def run_tool(self, turn, call_id):
        result = turn.run_tool()
        self.add(*self.updates(turn.context), output(call_id, result))


class LeavesACrashedCallOpen(KeepsMessages):
    breaks = "pairs"

    def resume(self):
        pass


class RollsBackOneTurnTooMany(KeepsMessages):
    breaks = "history"

    def rollback(self, turns):
        self.replace_history(self.before_turns[max(0, len(self.before_turns) - turns - 1)])
        self.before_turns = self.before_turns[:-turns]


class CountsEveryUserMessageAsATurn(KeepsMessages):
    breaks = "history"

    def rollback(self, turns):
        starts = [i for i, item in enumerate(self.messages) if item.get("role") == "user"]
        self.replace_history(self.messages[: starts[-turns]] if len(starts) >= turns else [])


class LosesTheLastReplyOnResume(KeepsMessages):
    breaks = "history"

    def resume(self):
        super().resume()
        if self.messages and self.messages[-1].get("role") == "assistant":
            self.messages = self.messages[:-1]


class ForkSharesItsMessages(KeepsMessages):
    breaks = "history"

    def add(self, *items):
        self.messages += items  # in place, and `fork` makes a shallow copy

    lacks = {"rollback"}


class RetryAddsTheUsersMessageAgain(KeepsMessages):
    breaks = "history"

    def ask(self, turn):
        try:
            return super().ask(turn)
        except ModelError:
            self.add({**user(turn.text), "id": "second"})
            return super().ask(turn)

    lacks = {"look_alike"}


class LateCompactionSwallowsTheNewMessage(KeepsMessages):
    breaks = "history"
    due = None

    def compact(self, summary):
        self.due = summary

    def updates(self, context):
        if self.due:
            super().compact(self.due)
            self.due = None
        return super().updates(context)


class OwnWordsNeverEndsPlanMode(OwnWords):
    breaks = "P1"

    def updates(self, context):
        ending = self.sentence("collaboration_mode", None)
        texts = [m["content"][0]["text"].replace(ending, "") for m in super().updates(context)]
        return [developer(text) for text in texts if text.strip()]


class SendsGeminiResultsSingly(DialectLoop):
    breaks = "pairs"
    dialect = Gemini()
    lacks = {"crash", "rewrite"}

    def request(self):
        return self.messages


class SendsOnlyTheFirstResultOfAMessage(KeepsResultsTogether):
    breaks = "pairs"
    dialect = AnthropicMessages()

    def request(self):
        return [
            {**message, "content": message["content"][:1]}
            if "tool_result" in str(message)
            else message
            for message in super().request()
        ]


class SteersBetweenTwoResults(DialectLoop):
    breaks = "pairs"
    dialect = ChatCompletions(role="developer")
    lacks = {"crash", "rewrite"}

    def request(self):
        return self.messages

    def run_tools(self, turn, ids):
        for one in ids:
            super().run_tools(turn, [one])
            if text := turn.take_input():
                self.add(self.shapes.user(text))


class InlinesWithoutDefusing(DialectLoop):
    breaks = "P1"
    dialect = ChatCompletions(placement="inline")

    def request(self):
        return json.loads(json.dumps(super().request()).replace("&lt;perm", "<perm"))

    lacks = {"rewrite"}


class ReadsOnlyTheFirstBlockOfAText(KeepsMessages):
    breaks = "P1"
    supports = {"mangling"}

    def updates(self, context):
        told = TurnContextItem.from_history(
            developer(*(next(blocks(text), " " * 3)[2] for text in texts(item)))
            if item.get("role") == "developer"
            else item
            for item in self.messages
        )
        return build_settings_update_items(told, context)


class ForgetsWhatChangedItsRole(KeepsMessages):
    breaks = "P1"
    supports = {"mangling"}

    def updates(self, context):
        seen = [m for m in self.messages if m.get("role") != "user" or sections([m])]
        return build_settings_update_items(TurnContextItem.from_history(seen), context)


class AmendsWhatWasTrimmedAway(KeepsBaseline):
    breaks = "P1"
    supports = {"amendments"}
    waives = {"P2"}

    def rewrite(self, edit):
        baseline = self.baseline
        super().rewrite(edit)
        if "<amended/>" in str(self.messages):
            self.baseline = baseline


class KeepsOnlyTheLatestAmendment(KeepsMessages):
    breaks = "P1"
    supports = {"amendments"}
    waives = {"P3"}

    def ask(self, turn):
        amending = [item for item in self.messages if "<amended/>" in str(item)]
        return turn.respond(m for m in self.messages if not any(m is a for a in amending[:-1]))


class ReadsNoAmendments(KeepsMessages):
    breaks = "P1"
    supports = {"amendments"}
    waives = {"P2"}

    def updates(self, context):
        whole = [item for item in self.messages if "<amended/>" not in str(item)]
        return build_settings_update_items(TurnContextItem.from_history(whole), context)


class GoalEndsInSilence(PursuesGoals):
    breaks = "P1"

    def release(self, source):
        self.goal = None


class EndingLostAtCompaction(PursuesGoals):
    breaks = "P1"

    def release(self, source):
        super().release(source)
        self.goal = None


class EndsTheGoalAgainOnResume(PursuesGoals):
    breaks = "P2"

    def resume(self):
        super().resume()
        if isinstance(self.goal, Ending):
            self.inject(self.goal)


class SubAgentTakesTheGoal(PursuesGoals):
    breaks = "P1"

    def sub_agent(self):
        child = self.fork()
        child.messages = self.messages[:-1]
        return child


class SubAgentIsAPlainFork(PursuesGoals):
    breaks = "history"

    def sub_agent(self):
        child = self.fork()
        child.resume()
        child.release("goal")
        return child


class SubAgentKeepsItsParentsSettings(PursuesGoals):
    breaks = "P1"

    def sub_agent(self):
        child, context = super().sub_agent(), self.contexts[-1]
        child.updates = lambda _: PursuesGoals.updates(child, context)
        return child


class UndoBringsBackTheLatestSettings(PursuesGoals):
    breaks = "P5"

    def updates(self, context):
        self.contexts = (*self.contexts[:-1], context)
        return super().updates(context)


class SummariserSeesWhatWasNeverSent(PursuesGoals):
    breaks = "P1"

    def updates(self, context):
        self.latest = context
        return super().updates(context)

    def compact(self, summary):
        if callable(summary):
            summary = summary([*self.messages, *self.updates(self.latest)])
        super().compact(summary)


class DropsAlwaysState(PursuesGoals):
    breaks = "P1"

    def updates(self, context):
        return super().updates(context.replace(always_state=()))


FAULTY = [
    kind for kind in list(globals().values()) if isinstance(kind, type) and hasattr(kind, "breaks")
]
