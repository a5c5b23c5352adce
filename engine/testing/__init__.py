"""Finds context bugs in any harness, with no model and no network."""

from typing import TYPE_CHECKING

from turncontext.lazy import lazy_exports

if TYPE_CHECKING:
    from turncontext.testing.assertions import (
        assert_append_only,
        assert_current,
        assert_no_repeats,
        assert_tool_calls_paired,
    )
    from turncontext.testing.errors import BrokenPromise, Crash, ModelError, Unsupported
    from turncontext.testing.explorer import explore, random_scenarios
    from turncontext.testing.harness import Harness
    from turncontext.testing.named import SCENARIOS
    from turncontext.testing.scenario import Scenario
    from turncontext.testing.session_harness import SessionHarness
    from turncontext.testing.suite import Report, run_suite
    from turncontext.testing.transcript import Transcript
    from turncontext.testing.turn import Turn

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
    "testing.assertions": (
        "assert_append_only",
        "assert_current",
        "assert_no_repeats",
        "assert_tool_calls_paired",
    ),
    "testing.errors": ("BrokenPromise", "Crash", "ModelError", "Unsupported"),
    "testing.explorer": ("explore", "random_scenarios"),
    "testing.harness": ("Harness",),
    "testing.named": ("SCENARIOS",),
    "testing.scenario": ("Scenario",),
    "testing.session_harness": ("SessionHarness",),
    "testing.suite": ("Report", "run_suite"),
    "testing.transcript": ("Transcript",),
    "testing.turn": ("Turn",),
}

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(globals(), _HOMES)
