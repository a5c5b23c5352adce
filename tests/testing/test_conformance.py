"""The suite passes correct harnesses."""

from functools import partial

import pytest

from tests.testing import harnesses
from turncontext.session import MemoryStore
from turncontext.testing import SessionHarness, explore, run_suite

LOOPS = [
    harnesses.KeepsMessages,
    harnesses.KeepsBaseline,
    harnesses.OnlyClearsItsBaseline,
    harnesses.Retries,
    harnesses.ForgetsAFailedTurn,
]


def test_a_session_in_a_file(turncontext_scenario):
    turncontext_scenario.run(SessionHarness)


def test_a_session_in_memory(turncontext_scenario):
    turncontext_scenario.run(partial(SessionHarness, store=MemoryStore()))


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
    assert explore(harness, runs=60) > 30
