"""The suite and the explorer each catch every deliberate fault."""

import pytest
from hypothesis import Phase, find, settings

from tests.testing import faulty
from tests.testing.harnesses import DISTINCT_SCENARIOS, KeepsMessages, OnlyClearsItsBaseline
from turncontext import InvalidValue
from turncontext.testing import (
    SCENARIOS,
    BrokenPromise,
    SessionHarness,
    Unsupported,
    explore,
    random_scenarios,
    run_suite,
)


def found_by_explorer(harness, **options):
    with pytest.raises(BrokenPromise) as caught:
        explore(harness, **options)
    names = {}
    exec(caught.value.__notes__[-1].partition("\n\n")[2], names)
    return caught.value, names["scenario"]


@pytest.mark.parametrize("harness", faulty.FAULTY)
def test_the_named_scenarios_catch_it(harness):
    for scenario in DISTINCT_SCENARIOS:
        if failed := run_suite(harness, [scenario]).failed:
            assert failed[scenario.name].promise == harness.breaks
            return
    pytest.fail("no scenario caught it")


@pytest.mark.parametrize("harness", faulty.FAULTY)
def test_the_explorer_prints_a_few_steps_that_fail_when_pasted(harness):
    error, scenario = found_by_explorer(harness)
    assert error.promise == harness.breaks
    # An amendment or a goal takes two steps to set up.
    assert len(scenario.steps) <= (7 if hasattr(harness, "supports") else 5)
    with pytest.raises(BrokenPromise) as again:
        scenario.run(harness)
    assert str(again.value) == str(error)
    scenario.run(SessionHarness)


@pytest.mark.parametrize(
    "harness", [faulty.BaselineKeptThroughCompaction, faulty.LosesTheLastReplyOnResume]
)
def test_hypothesis_shrinks_a_story_in_few_runs(harness):
    played = []

    def fails(scenario):
        played.append(scenario)
        return not run_suite(harness, [scenario])

    options = settings(derandomize=True, database=None, phases=[Phase.generate, Phase.shrink])
    assert len(find(random_scenarios(harness), fails, settings=options).steps) <= 4
    assert len(played) < 200


def test_a_seed_gives_the_same_stories():
    def requests(seed):
        seen = []

        class Recording(KeepsMessages):
            def ask(self, turn):
                seen.append(self.messages)
                return super().ask(turn)

        explore(Recording, seed=seed, runs=5)
        return seen

    assert requests(1) == requests(1) != requests(2)


def test_a_harnesses_own_exception_is_shrunk_too():
    class Fragile(KeepsMessages):
        def rollback(self, turns):
            raise KeyError("no such turn")

    with pytest.raises(KeyError) as caught:
        explore(Fragile)
    assert caught.value.__notes__[-1].endswith(".turn()\n    .rollback()\n    .turn()\n)")


def test_exploring_nothing_is_a_skip_and_not_a_pass():
    class Refuses(KeepsMessages):
        def run_turn(self, turn):
            raise Unsupported("not today")

    with pytest.raises(Unsupported):
        explore(Refuses, runs=3)
    assert not run_suite(Refuses)


@pytest.mark.parametrize("options", [{"runs": 0}, {"length": 10_000}, {"runs": "9"}])
def test_the_explorers_limits(options):
    with pytest.raises(InvalidValue, match="expected 1 "):
        explore(KeepsMessages, **options)


@pytest.mark.parametrize(
    ("loop", "name", "promise"),
    [
        (OnlyClearsItsBaseline, "rollback_of_a_change", "P2"),
        (KeepsMessages, "plan_ends_at_a_compaction", "P1"),
    ],
)
def test_strict_refuses_what_only_a_session_can_do_better(loop, name, promise):
    SCENARIOS[name].run(loop)
    with pytest.raises(BrokenPromise, match=f"^{promise}"):
        SCENARIOS[name].run(type("Strict", (loop,), {"strict": True}))


def test_a_waived_promise_is_not_checked_and_the_rest_are():
    class Dynamic(faulty.RewritesThePrefix):
        waives = {"P3"}

    SCENARIOS["rollback_of_a_change"].run(Dynamic)
    with pytest.raises(BrokenPromise, match=r"^P2"):
        SCENARIOS["resume_sends_nothing"].run(
            type("Noisy", (faulty.BundleOnEveryResume,), {"waives": {"P3"}})
        )
