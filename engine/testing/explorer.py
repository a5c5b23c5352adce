"""Looks for a short story that breaks a harness."""

from contextlib import suppress
from random import Random
from typing import TYPE_CHECKING

from turncontext.fragments.checks import invalid
from turncontext.testing.driver import traits_of
from turncontext.testing.edits import add_compaction_item
from turncontext.testing.errors import Unsupported
from turncontext.testing.protocol import MakeHarness
from turncontext.testing.random_stories import random_story, shortened
from turncontext.testing.scenario import Scenario
from turncontext.testing.traits import Traits

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_LONGEST = 200  # each request is read whole, so a story's cost grows with its square


def explore(make_harness: MakeHarness, *, seed: int = 0, runs: int = 100, length: int = 24) -> int:
    """Play `runs` random stories of about `length` steps, and return how many passed.

    A failure is shrunk, and raised with a note that holds the scenario to paste.
    """
    __tracebackhide__ = True
    if type(runs) is not int or runs < 1:
        raise invalid("runs", runs, "1 or more")
    _check_length(length)
    traits, random, trials = _probed(make_harness), Random(seed), _Trials(make_harness)
    for _ in range(runs):
        if trials.fails(story := random_story(random, traits, length)):
            story = shortened(story, trials.fails)
            error = trials.failures[str(story)]
            error.add_note(f"\nFound with seed {seed}. To run it again:\n\n{story}")
            raise error
    if not trials.passed:
        raise Unsupported("the harness supports none of the stories that were tried")
    return len(trials.passed)


def random_scenarios(make_harness: MakeHarness, *, length: int = 12) -> "SearchStrategy[Scenario]":
    """A Hypothesis strategy of the explorer's stories, for property tests of your own."""
    try:
        from hypothesis import strategies as st
    except ModuleNotFoundError as error:
        advice = "random_scenarios() needs hypothesis; install turncontext with the extra [testing]"
        raise ModuleNotFoundError(advice, name=error.name) from error
    _check_length(length)
    traits = st.just(_probed(make_harness))
    return st.builds(
        random_story, st.randoms(use_true_random=False), traits, st.integers(1, length)
    )


def _probed(make_harness: MakeHarness) -> Traits:
    """Some gaps show only in play, and every story that met one would be skipped."""
    traits, talking = traits_of(make_harness), Scenario().turn()
    for operation, probe in (
        ("steer", talking.tool_call(steer=True)),
        ("mid_turn_compaction", talking.tool_call(compact=True)),
        ("parallel_calls", talking.tool_call(calls=2)),
        ("spawn", talking.spawn()),
        ("provider_compaction", talking.rewrite(add_compaction_item)),
    ):
        with suppress(Exception):  # a failure is left for the stories to find and shrink
            try:
                probe.run(make_harness)
            except Unsupported:
                traits.lacks |= {operation}
    return traits


def _check_length(length: int) -> None:
    if type(length) is not int or not 1 <= length <= _LONGEST:
        raise invalid("length", length, f"1 to {_LONGEST}")


class _Trials:
    """Plays each story once, since shrinking comes to the same one in many ways."""

    def __init__(self, make_harness: MakeHarness) -> None:
        self._make_harness = make_harness
        self.passed: set[str] = set()
        self.failures: dict[str, Exception] = {}

    def fails(self, scenario: Scenario) -> bool:
        __tracebackhide__ = True
        source = str(scenario)
        if source not in self.passed and source not in self.failures:
            try:
                scenario.run(self._make_harness)
            except Unsupported:
                pass
            except Exception as error:
                self.failures[source] = error
            else:
                self.passed.add(source)
        return source in self.failures
