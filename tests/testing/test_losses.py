"""The named scenarios catch what a resume or a compaction loses, and name it."""

import json
from functools import partial

import pytest
from hypothesis import Phase, find, settings

from tests.testing.dialect_loop import SHAPES, DialectLoop
from tests.testing.harnesses import KeepsMessages
from turncontext import State, Temporary
from turncontext.integrations import AnthropicMessages, BedrockConverse, ChatCompletions, Responses
from turncontext.testing import (
    SCENARIOS,
    BrokenPromise,
    Scenario,
    SessionHarness,
    explore,
    random_scenarios,
    run_suite,
)

THINKING = [story for name, story in SCENARIOS.items() if name.startswith("thinking")]
COMPACTING = [
    story
    for name, story in SCENARIOS.items()
    if (name.startswith("resume") and "compact(" in str(story)) or name == "resume_sends_nothing"
]
FORKING = [story for name, story in SCENARIOS.items() if name.startswith("fork")]
PROMPT = {"role": "system", "content": "You are a coding agent."}


def list_problems(harness, scenarios):
    """The first line of each failure."""
    failed = run_suite(harness, scenarios).failed
    return [str(error).split("\n")[0] for error in failed.values()]


class Loop(DialectLoop):
    dialect = Responses()

    def fork(self):
        """Load the copy from what was stored."""
        branch = super().fork()
        branch.resume()
        return branch


@pytest.mark.parametrize("kind", SHAPES)
def test_a_resume_that_alters_thinking(kind):
    class Alters(DialectLoop):
        def resume(self):
            stored = json.dumps(self.messages).replace('"Sign', '"sign').replace('.\\n"', '."')
            self.messages = json.loads(stored)

    assert len(run_suite(partial(DialectLoop, dialect=kind()), THINKING).passed) == len(THINKING)
    problems = list_problems(partial(Alters, dialect=kind()), THINKING)
    assert len(problems) == 3
    assert all("thinking is dropped or altered" in problem for problem in problems)


def test_a_resume_that_drops_reasoning_items():
    class Drops(Loop):
        def resume(self):
            self.messages = [item for item in self.messages if item.get("type") != "reasoning"]

    assert "thinking is dropped or altered" in list_problems(Drops, THINKING)[0]
    with pytest.raises(BrokenPromise, match="thinking is dropped"):
        explore(Drops)


def test_a_resume_that_drops_redacted_thinking():
    class Drops(DialectLoop):
        dialect = AnthropicMessages()

        def resume(self):
            super().resume()
            for message in self.messages:
                if message["role"] == "assistant":
                    message["content"] = [one for one in message["content"] if "data" not in one]

    assert "thinking is dropped or altered" in list_problems(Drops, THINKING)[0]


@pytest.mark.parametrize("kind", [Responses, AnthropicMessages, BedrockConverse])
def test_thinking_that_is_kept_behind_its_reply(kind):
    class Reverses(DialectLoop):
        def ask(self, turn):
            reply, call_ids = super().ask(turn)
            reply[-1].get("content", []).reverse()
            return reply[::-1], call_ids

        def request(self):
            return self.messages

    [problem] = list_problems(partial(Reverses, dialect=kind()), THINKING[:1])
    assert "thinking is out of order" in problem


class KeepsTheFirstItem(KeepsMessages):
    def ask(self, turn):
        return super().ask(turn)[:1]


class KeepsTheLastItem(KeepsMessages):
    def ask(self, turn):
        return super().ask(turn)[-1:]


class LooksForCallsInTheFirstItem(Loop):
    def ask(self, turn):
        reply, _ = super().ask(turn)
        return reply, self.shapes.call_ids(reply[:1])


class ThinksOnlyWithinATurn(Loop):
    waives = {"P3"}

    def begin_turn(self, message):
        self.messages = [item for item in self.messages if item.get("type") != "reasoning"]
        super().begin_turn(message)


@pytest.mark.parametrize("waives", [set(), {"P3"}], ids=str)
@pytest.mark.parametrize(
    "harness", [KeepsMessages, KeepsTheFirstItem, KeepsTheLastItem, LooksForCallsInTheFirstItem]
)
def test_a_loop_that_takes_one_item_for_each_reply_skips_reasoning(harness, waives):
    report = run_suite(type("Waiving", (harness,), {"waives": waives}), THINKING)
    assert not report.failed
    assert set(report.skipped.values()) == {"the harness lacks reasoning"}


def test_a_loop_that_waives_p3_may_drop_the_thinking_of_earlier_turns():
    assert not list_problems(ThinksOnlyWithinATurn, THINKING)


def test_thinking_that_is_never_sent_back_fails_a_loop_that_supports_reasoning():
    class Claims(KeepsTheLastItem):
        supports = {"reasoning"}

    assert "thinking is dropped" in list_problems(Claims, THINKING)[0]


class Trims(Loop):
    """Uses no summary, and leaves a short history alone."""

    def compact(self, summary):
        self.messages = self.messages[-8:]


@pytest.mark.parametrize("harness", [Loop, Trims])
def test_a_compaction_that_was_never_saved(harness):
    class SavesOnlyTurns(harness):
        def run_turn(self, turn):
            super().run_turn(turn)
            self.saved = self.messages

        def resume(self):
            self.messages = self.saved

    assert run_suite(harness, COMPACTING + FORKING)
    for stories in (COMPACTING, [SCENARIOS["fork_after_compaction"]]):
        problems = list_problems(SavesOnlyTurns, stories)
        assert problems
        assert all("the compaction was not saved" in problem for problem in problems)
    assert "was rolled back, and is still" in list_problems(SavesOnlyTurns, FORKING)[-1]


@pytest.mark.parametrize("operation", ["compact", "rollback"])
def test_hypothesis_finds_an_operation_that_was_never_saved(operation):
    class SavesOnlyTurns(Loop):
        lacks = {"fork", "rewrite", "compact", "rollback"} - {operation}

        def run_turn(self, turn):
            try:
                super().run_turn(turn)
            finally:
                self.saved = self.messages

        def resume(self):
            self.messages = self.saved

    def fails(story):
        return run_suite(SavesOnlyTurns, [story]).failed

    phases = [Phase.generate, Phase.shrink]
    options = settings(max_examples=100, derandomize=True, database=None, phases=phases)
    story = find(random_scenarios(SavesOnlyTurns), fails, settings=options)
    assert [step.name for step in story.steps[-3:]] == [operation, "resume", "turn"]


def test_a_fork_that_saves_over_its_parent():
    class SharesItsFile(Loop):
        def __init__(self, folder):
            super().__init__(folder)
            self.file = folder / "messages.json"

        def add(self, *items):
            super().add(*items)
            self.file.write_text(json.dumps(self.messages))

        def resume(self):
            self.messages = json.loads(self.file.read_text())

    [problem] = list_problems(SharesItsFile, [SCENARIOS["fork_and_parent_are_each_resumed"]])
    assert "belongs to the other side of a fork" in problem


def test_a_summary_that_a_resume_or_a_fork_loses():
    class Loses(Loop):
        def resume(self):
            self.messages = [item for item in self.messages if "Summary" not in str(item)]

    problems = list_problems(Loses, COMPACTING + FORKING)
    assert len(problems) == 5
    assert all("Summary" in problem and "lost" in problem for problem in problems)


class KeepsItsPrompt(Loop):
    def __init__(self, folder, dialect=None):
        super().__init__(folder, dialect)
        self.messages = [PROMPT]

    def compact(self, summary):
        self.messages = [PROMPT, self.shapes.user(summary)]


class RefreshesItsPrompt(KeepsItsPrompt):
    def compact(self, summary):
        self.messages = [PROMPT | {"content": "It is a new day."}, self.shapes.user(summary)]


class CompactsItsPromptAway(KeepsItsPrompt):
    def compact(self, summary):
        self.messages = [PROMPT | {"content": summary}]


class ResumesWithNoPrompt(KeepsItsPrompt):
    waives = {"P3"}

    def resume(self):
        self.messages = [item for item in self.messages if item != PROMPT]


@pytest.mark.parametrize("dialect", [Responses(), ChatCompletions()], ids=repr)
def test_a_system_prompt_may_change_at_a_compaction_but_not_go(dialect):
    for harness in (KeepsItsPrompt, RefreshesItsPrompt):
        assert run_suite(partial(harness, dialect=dialect), COMPACTING)
    for harness in (CompactsItsPromptAway, ResumesWithNoPrompt):
        problems = list_problems(partial(harness, dialect=dialect), COMPACTING)
        assert set(problems) == {"history: the system prompt is lost"}


class SendsBodies(Loop):
    dialect = AnthropicMessages()
    arguments = {"system": "You are a coding agent."}

    def request(self):
        return {"messages": super().request(), **self.arguments}


def test_a_system_prompt_beside_the_messages():
    class Forgets(SendsBodies):
        def resume(self):
            self.arguments = {}

    assert run_suite(SendsBodies, COMPACTING)
    assert set(list_problems(Forgets, COMPACTING)) == {"history: the system prompt is lost"}


@pytest.mark.parametrize(("thinking", "fails"), [("adaptive", True), ("disabled", False)])
def test_thinking_that_a_body_asks_for_must_be_sent_back(thinking, fails):
    class KeepsTheLastBlock(SendsBodies):
        arguments = {"thinking": {"type": thinking}}

        def ask(self, turn):
            [reply], call_ids = super().ask(turn)
            return [reply | {"content": reply["content"][-1:]}], call_ids

    assert bool(list_problems(KeepsTheLastBlock, THINKING)) == fails


def test_thinking_that_the_provider_was_asked_to_drop_may_go():
    class Thinks(SessionHarness):
        dialect = AnthropicMessages()

        def run_turn(self, turn):
            self.session.prompt = partial(self.session.body, thinking={"type": "adaptive"})
            super().run_turn(turn)

    thinking = Scenario().reason().turn()
    thinking.crash().resume().compact().turn().turn().run(Thinks)
    thinking.tool_call(compact=True).tool_call().turn().run(Thinks)


def test_a_resume_that_changes_what_the_cache_is_keyed_on():
    class Changes(SendsBodies):
        def resume(self):
            self.arguments = self.arguments | {"tool_choice": {"type": "any"}}

    [problem] = list_problems(Changes, [SCENARIOS["resume_sends_nothing"]])
    assert "`tool_choice` has changed" in problem


def test_a_body_may_follow_the_storys_model_and_a_fork_may_have_its_own_key():
    class NamesItsModel(SessionHarness):
        def run_turn(self, turn):
            self.session.start_turn(turn.context, turn.text)
            self.session.record(turn.respond(self.session.body(model=turn.context.model.name)))

    SCENARIOS["model_switched_back"].fork().turn().rollback().rollback().turn().run(NamesItsModel)


class RetrievesOnePassage(SessionHarness):
    def run_turn(self, turn):
        turn.text = [Temporary("Refunds take five days."), turn.text]
        return super().run_turn(turn)


@pytest.mark.parametrize("dialect", [AnthropicMessages(), BedrockConverse(), Responses()])
def test_thinking_may_go_with_a_temporary_that_the_next_turn_has_again(dialect):
    report = run_suite(partial(RetrievesOnePassage, dialect=dialect), THINKING)
    assert len(report.passed) == len(THINKING), report


def test_a_failure_on_a_section_of_the_harness_says_how_to_leave_it_out():
    class AddsItsCart(SessionHarness):
        def run_turn(self, turn):
            context = turn.context.replace(extra={"cart": State({"tea": 1})})
            self.session.start_turn(context, turn.text)
            self.session.record(turn.respond(self.session.prompt()))

    class SaysSo(AddsItsCart):
        sections = {"permissions"}

    story = Scenario().turn()
    with pytest.raises(BrokenPromise, match=r"never gave 'cart'.*`sections`.*without 'extra'"):
        story.run(AddsItsCart)
    story.run(SaysSo)
