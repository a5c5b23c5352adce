"""Finds context bugs in any harness, with no model and no network."""

from importlib import import_module
from typing import TYPE_CHECKING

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
    "SCENARIOS": "named",
    "BrokenPromise": "errors",
    "Crash": "errors",
    "Harness": "harness",
    "ModelError": "errors",
    "Report": "suite",
    "Scenario": "scenario",
    "SessionHarness": "session_harness",
    "Transcript": "transcript",
    "Turn": "turn",
    "Unsupported": "errors",
    "assert_append_only": "assertions",
    "assert_current": "assertions",
    "assert_no_repeats": "assertions",
    "assert_tool_calls_paired": "assertions",
    "explore": "explorer",
    "run_suite": "suite",
    "random_scenarios": "explorer",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
