"""The suite and the explorer in every format and placement."""

from functools import partial

import pytest

from tests.testing.dialect_loop import (
    DIALECTS,
    FULL_MATRIX,
    SHAPES,
    DialectLoop,
    KeepsResultsTogether,
    share_of,
)
from tests.testing.harnesses import DISTINCT_SCENARIOS, KeepsMessages
from turncontext import InvalidValue, Model
from turncontext.codex import audit
from turncontext.integrations import AnthropicMessages, BedrockConverse, ChatCompletions, Gemini
from turncontext.session import MemoryStore
from turncontext.testing import SCENARIOS, Scenario, SessionHarness, explore, run_suite
from turncontext.testing.edits import merge_messages

PARALLEL = [scenario for name, scenario in SCENARIOS.items() if "parallel" in name]
each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=repr)
each_format = pytest.mark.parametrize("kind", SHAPES)


class Audited(SessionHarness):
    def close(self):
        super().close()
        assert not audit(self.name).findings


class InMemory(SessionHarness):
    def __init__(self, folder, dialect):
        super().__init__(folder, MemoryStore(), dialect=dialect)


@each_dialect
def test_a_session_passes_and_leaves_clean_logs(dialect):
    report = run_suite(partial(Audited, dialect=dialect), share_of(DISTINCT_SCENARIOS, dialect))
    assert report, report
    if isinstance(dialect, ChatCompletions | Gemini | BedrockConverse):  # They never compact.
        report.skipped.pop("provider_compaction_item", None)
    assert not report.skipped


@each_dialect
def test_a_loop_on_a_bare_list_passes(dialect):
    report = run_suite(partial(DialectLoop, dialect=dialect), share_of(DISTINCT_SCENARIOS, dialect))
    assert report, report


@each_dialect
@pytest.mark.parametrize("harness", [InMemory, DialectLoop])
def test_the_explorer_finds_nothing(harness, dialect):
    runs = 60 if FULL_MATRIX else 6
    seed = DIALECTS.index(dialect)
    assert explore(partial(harness, dialect=dialect), runs=runs, seed=seed) == runs


def test_two_batches_that_a_store_merged_are_not_out_of_order():
    failed = Scenario().turn().model_error().change(model=Model("other"))
    story = failed.rewrite(merge_messages).turn()
    assert story.run(partial(DialectLoop, dialect=Gemini())).requests


class SessionGivenResultsTogether(SessionHarness):
    def run_turn(self, turn):
        session = self.session
        shapes = SHAPES[type(self.dialect)]
        session.start_turn(turn.context, turn.text)
        while True:
            session.record(reply := turn.respond(session.prompt(turn.context), parallel=True))
            if not (ids := shapes.call_ids(reply)):
                return
            session.record(shapes.together([shapes.result(one, turn.run_tool()) for one in ids]))
            if text := turn.take_input():
                session.add_input(text)
            if summary := turn.take_summary():
                session.compact(summary, mid_turn=True)


@each_format
@pytest.mark.parametrize("placement", ["before", "inline"])
@pytest.mark.parametrize("harness", [KeepsResultsTogether, SessionGivenResultsTogether])
def test_results_that_come_together(harness, kind, placement):
    report = run_suite(partial(harness, dialect=kind(placement=placement)), PARALLEL)
    assert len(report.passed) == 5, report


@each_format
def test_a_transcript_is_the_same_in_every_format(kind):
    story = SCENARIOS["change_during_parallel_calls"]
    lines = story.run(partial(SessionHarness, dialect=kind(placement="inline"))).lines
    assert lines == story.run().lines
    assert lines[1] == "  tool_call x3 change permissions -> +permissions"


@pytest.mark.parametrize("dialect", [AnthropicMessages(), Gemini()], ids=repr)
def test_a_harness_that_names_no_dialect_is_asked_for_one(dialect):
    class Silent:
        def __init__(self, folder):
            self.run_turn = DialectLoop(folder, dialect).run_turn

    with pytest.raises(InvalidValue, match=f"dialect={type(dialect).__name__}"):
        Scenario().turn().run(Silent)


@pytest.mark.parametrize(
    ("dialect", "words"),
    [("postgresql", "Mislabelled.dialect"), (Gemini(), r"needs dialect=Responses\(\)")],
    ids=repr,
)
def test_a_dialect_that_is_not_that_of_the_requests_is_refused(dialect, words):
    harness = type("Mislabelled", (KeepsMessages,), {"dialect": dialect})
    with pytest.raises(InvalidValue, match=words):
        Scenario().turn().tool_call().run(harness)
