"""The suite passes correct harnesses."""

import asyncio

import pytest
from hypothesis import given, settings

from tests.testing import harnesses
from tests.testing.harnesses import DISTINCT_SCENARIOS
from turncontext.testing import (
    SCENARIOS,
    Scenario,
    SessionHarness,
    explore,
    random_scenarios,
    run_suite,
)

LOOPS = [
    harnesses.KeepsMessages,
    harnesses.KeepsBaseline,
    harnesses.OnlyClearsItsBaseline,
    harnesses.SendsSystemMessages,
    harnesses.QuotesTheUser,
    harnesses.RestatesEverything,
]
# These differ from `KeepsMessages` only in a turn that fails.
RECOVERING_LOOPS = [harnesses.Retries, harnesses.DropsAFailedRequest, harnesses.DropsAFailedTurn]
PARTIAL_LOOPS = [
    harnesses.PursuesGoals,
    harnesses.OwnWords,
    harnesses.HasSectionsOfItsOwn,
    harnesses.RebuildsItsPrefix,
]


def test_a_session_in_a_file(turncontext_scenario):
    turncontext_scenario.run(SessionHarness)


@pytest.mark.parametrize("loop", LOOPS)
def test_a_hand_rolled_loop(loop):
    report = run_suite(loop, DISTINCT_SCENARIOS)
    assert report, report
    lacking = {reason.removeprefix("the harness lacks ") for reason in report.skipped.values()}
    assert lacking == {
        *("inject", "inject, release", "saved_context", "context_at", "spawn", "parallel_calls"),
        *("mangling", "amendments", "always_state", "summariser", "reasoning"),
    }


@pytest.mark.parametrize("loop", RECOVERING_LOOPS)
def test_each_way_to_recover_from_a_failed_turn(loop):
    failing = [story for name, story in SCENARIOS.items() if "fail" in name or "crash" in name]
    report = run_suite(loop, failing)
    assert report, report


@pytest.mark.parametrize("loop", PARTIAL_LOOPS)
def test_a_loop_is_judged_only_by_what_it_takes_on(loop):
    report = run_suite(loop, DISTINCT_SCENARIOS)
    assert report, report
    assert {"change_keeps_the_prefix", "compaction_keeps_plan_mode"} <= {*report.passed}


def test_the_explorer_spends_no_story_on_what_a_turn_never_asks_for():
    class NeverAsks(harnesses.KeepsMessages):
        def run_turn(self, turn):
            turn.take_input = turn.take_summary = lambda: None
            super().run_turn(turn)

    assert explore(NeverAsks, runs=30) == 30


def test_a_summariser_may_see_what_a_failed_request_stated():
    failed = Scenario().turn().model_error().change(permissions=None)
    transcript = failed.compact(summariser=True).turn().run(harnesses.PursuesGoals)
    assert "permissions" not in transcript.lines[-1]


def test_a_method_may_return_any_awaitable():
    class InATask(harnesses.KeepsMessages):
        def run_turn(self, turn):
            run_turn = super().run_turn

            class Running:
                def __await__(self):
                    return asyncio.to_thread(run_turn, turn).__await__()

            return Running()

    assert len(SCENARIOS["change_keeps_the_prefix"].run(InATask).requests) == 3


@pytest.mark.parametrize("harness", [*LOOPS, *RECOVERING_LOOPS, *PARTIAL_LOOPS])
def test_the_explorer_finds_nothing(harness):
    assert explore(harness, runs=30) == 30


@settings(max_examples=30)
@given(random_scenarios(SessionHarness))
def test_the_stories_as_a_hypothesis_strategy(scenario):
    assert scenario.run().requests
