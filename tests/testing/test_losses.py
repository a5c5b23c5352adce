"""The named scenarios catch what a resume or a compaction loses, and name it."""

import json
from functools import partial

import pytest

from tests.testing.dialect_loop import SHAPES, DialectLoop
from tests.testing.harnesses import KeepsMessages
from turncontext.integrations import AnthropicMessages, ChatCompletions, Responses
from turncontext.testing import SCENARIOS, BrokenPromise, explore, run_suite

THINKING = [story for name, story in SCENARIOS.items() if name.startswith("thinking")]
COMPACTING = [
    story
    for name, story in SCENARIOS.items()
    if (name.startswith("resume") and "compact(" in str(story)) or name == "resume_sends_nothing"
]
PROMPT = {"role": "system", "content": "You are a coding agent."}


def list_problems(harness, scenarios):
    """The first line of each failure."""
    failed = run_suite(harness, scenarios).failed
    return [str(error).split("\n")[0] for error in failed.values()]


class Loop(DialectLoop):
    dialect = Responses()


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


class KeepsTheFirstItem(KeepsMessages):
    def ask(self, turn):
        return super().ask(turn)[:1]


class KeepsTheLastItem(KeepsMessages):
    def ask(self, turn):
        return super().ask(turn)[-1:]


@pytest.mark.parametrize("harness", [KeepsMessages, KeepsTheFirstItem, KeepsTheLastItem])
def test_a_loop_that_takes_one_item_for_each_reply_skips_reasoning(harness):
    report = run_suite(harness, THINKING)
    assert list(report.skipped.values()) == ["the harness lacks reasoning"] * len(THINKING)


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

    assert run_suite(harness, COMPACTING)
    problems = list_problems(SavesOnlyTurns, COMPACTING)
    assert problems
    assert all("the compaction was not saved" in problem for problem in problems)


def test_a_summary_that_a_resume_loses():
    class Loses(Loop):
        def resume(self):
            self.messages = [item for item in self.messages if "Summary" not in str(item)]

    problems = list_problems(Loses, COMPACTING)
    assert len(problems) == 3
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


def test_a_system_prompt_beside_the_messages():
    class SendsBodies(Loop):
        dialect = AnthropicMessages()
        arguments = {"system": "You are a coding agent."}

        def request(self):
            return {"messages": super().request(), **self.arguments}

    class Forgets(SendsBodies):
        def resume(self):
            self.arguments = {}

    assert run_suite(SendsBodies, COMPACTING)
    assert set(list_problems(Forgets, COMPACTING)) == {"history: the system prompt is lost"}
