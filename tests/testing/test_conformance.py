"""The suite passes correct harnesses."""

from functools import partial

import pytest
from hypothesis import given, settings

from tests.testing import harnesses
from turncontext.session import MemoryStore
from turncontext.testing import SCENARIOS, SessionHarness, explore, random_scenarios, run_suite

LOOPS = [
    harnesses.KeepsMessages,
    harnesses.KeepsBaseline,
    harnesses.OnlyClearsItsBaseline,
    harnesses.Retries,
    harnesses.DropsAFailedRequest,
    harnesses.DropsAFailedTurn,
]


def test_a_session_in_a_file(turncontext_scenario):
    turncontext_scenario.run(SessionHarness)


def test_a_session_in_memory(turncontext_scenario):
    turncontext_scenario.run(partial(SessionHarness, store=MemoryStore()))


def test_a_session_skips_nothing():
    assert run_suite(SessionHarness).passed == list(SCENARIOS)


@pytest.mark.parametrize("loop", LOOPS)
def test_a_hand_rolled_loop(loop):
    report = run_suite(loop)
    assert report, report
    assert report.skipped == {
        "durable_context_survives_compaction": "the harness lacks inject",
        "resume_with_no_settings": "the harness lacks saved_context",
    }


@pytest.mark.parametrize("harness", [SessionHarness, *LOOPS, harnesses.OwnWords])
def test_the_explorer_finds_nothing(harness):
    assert explore(harness, runs=30) == 30


@settings(max_examples=30)
@given(random_scenarios(SessionHarness))
def test_the_stories_as_a_hypothesis_strategy(scenario):
    assert scenario.run().requests
