"""Finds context bugs in any harness, with no model and no network."""

from typing import TYPE_CHECKING

from turncontext.lazy import lazy_exports

if TYPE_CHECKING:
    from turncontext.testing.assertions.promises import (
        assert_append_only,
        assert_current,
        assert_no_repeats,
        assert_tool_calls_paired,
    )
    from turncontext.testing.errors import BrokenPromise, Crash, ModelError, Unsupported
    from turncontext.testing.harnesses.protocol import Harness
    from turncontext.testing.harnesses.session import SessionHarness
    from turncontext.testing.harnesses.turn import Turn
    from turncontext.testing.scenarios.explorer import explore, random_scenarios
    from turncontext.testing.scenarios.named import SCENARIOS
    from turncontext.testing.scenarios.scenario import Scenario
    from turncontext.testing.scenarios.suite import Report, run_suite
    from turncontext.testing.scenarios.transcript import Transcript

__all__ = [
    "SCENARIOS",
    "BrokenPromise",
    "Crash",
    "Harness",
    "ModelError",
    "Report",
    "Scenario",
    "SessionHarness",
    "Transcript",
    "Turn",
    "Unsupported",
    "assert_append_only",
    "assert_current",
    "assert_no_repeats",
    "assert_tool_calls_paired",
    "explore",
    "random_scenarios",
    "run_suite",
]

# Every pytest run imports this package for its plugin, so modules load on first use.
_HOMES = {
    "testing.assertions.promises": (
        "assert_append_only",
        "assert_current",
        "assert_no_repeats",
        "assert_tool_calls_paired",
    ),
    "testing.errors": ("BrokenPromise", "Crash", "ModelError", "Unsupported"),
    "testing.scenarios.explorer": ("explore", "random_scenarios"),
    "testing.harnesses.protocol": ("Harness",),
    "testing.scenarios.named": ("SCENARIOS",),
    "testing.scenarios.scenario": ("Scenario",),
    "testing.harnesses.session": ("SessionHarness",),
    "testing.scenarios.suite": ("Report", "run_suite"),
    "testing.scenarios.transcript": ("Transcript",),
    "testing.harnesses.turn": ("Turn",),
}

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(globals(), _HOMES)
