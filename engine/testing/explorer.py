"""Looks for a short story that breaks a harness. Hypothesis draws the stories."""

from random import Random

from turncontext.fragments.checks import invalid
from turncontext.testing.errors import Unsupported
from turncontext.testing.harness import MakeHarness
from turncontext.testing.runner import traits_of
from turncontext.testing.scenario import Scenario

_MOST = {"runs": 1_000_000, "length": 500}


def explore(make_harness: MakeHarness, *, seed: int = 0, runs: int = 100, length: int = 24) -> int:
    """Play up to `runs` random stories of about `length` steps, and return how many passed.

    A failure is shrunk, and raised with a note that holds the scenario to paste. The same seed
    gives the same stories, for one version of Hypothesis.
    """
    __tracebackhide__ = True
    for name, number in (("runs", runs), ("length", length)):
        if type(number) is not int or not 1 <= number <= _MOST[name]:
            raise invalid(name, number, f"1 to {_MOST[name]:,}")
    trials = _Trials(make_harness)
    found = _search(trials, seed, runs, length)
    if found is not None:
        error = trials.failures[str(found)]
        error.add_note(f"\nFound with seed {seed}. To run it again:\n\n{found}")
        raise error
    if not trials.passed:
        raise Unsupported("the harness supports none of the stories that were tried")
    return len(trials.passed)


class _Trials:
    """Plays each story once, since many draws come to the same story."""

    def __init__(self, make_harness: MakeHarness) -> None:
        self.make_harness = make_harness
        self.passed: set[str] = set()
        self.failures: dict[str, Exception] = {}

    def fails(self, scenario: Scenario) -> bool:
        source = str(scenario)
        if source not in self.passed and source not in self.failures:
            try:
                scenario.run(self.make_harness)
            except Unsupported:
                pass
            except Exception as error:
                self.failures[source] = error
            else:
                self.passed.add(source)
        return source in self.failures


def _search(trials: _Trials, seed: int, runs: int, length: int) -> Scenario | None:
    try:
        from hypothesis import HealthCheck, Phase, errors, find, settings
    except ModuleNotFoundError as error:
        advice = "explore() needs hypothesis; install turncontext with the extra [testing]"
        raise ModuleNotFoundError(advice, name=error.name) from error
    from turncontext.testing.stories import shortened, stories

    options = settings(
        settings.get_profile("default"),  # not the profile of the user's own tests
        max_examples=runs,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    strategy = stories(traits_of(trials.make_harness), length)
    try:
        found = find(strategy, trials.fails, settings=options, random=Random(seed))
    except errors.NoSuchExample:
        return None
    return shortened(found, trials.fails)
