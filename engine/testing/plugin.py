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


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    """End the run with a line for each ability that a harness lacked."""
    reasons = []
    for report in terminalreporter.stats.get("skipped", ()):
        if isinstance(report.longrepr, tuple):
            _, _, reason = report.longrepr
            reasons.append(reason.removeprefix("Skipped: "))
    if not any("harness" in reason for reason in reasons):
        return
    from turncontext.testing.skips import summarise_skips

    if lines := summarise_skips(reasons):
        terminalreporter.section("turncontext: what went untested")
        for line in lines:
            terminalreporter.line(line)
