"""The pytest plugin. Every pytest run loads it, so it imports the kit only when a test asks."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

_ARGUMENT = "turncontext_scenario"


def pytest_generate_tests(metafunc: "pytest.Metafunc") -> None:
    """Run a test that takes `turncontext_scenario` once for each named scenario."""
    if _ARGUMENT in metafunc.fixturenames:
        from turncontext.testing.suite import SCENARIOS

        metafunc.parametrize(_ARGUMENT, list(SCENARIOS.values()), ids=list(SCENARIOS))
