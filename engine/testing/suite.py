"""Runs the named scenarios with no test framework."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from textwrap import indent

from turncontext.testing.driver import traits_of
from turncontext.testing.errors import Unsupported
from turncontext.testing.named import SCENARIOS
from turncontext.testing.protocol import MakeHarness
from turncontext.testing.scenario import Scenario


@dataclass
class Report:
    """Scenarios by name. It is true if some passed and none failed, and `str()` says why not."""

    passed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, Exception] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.passed) and not self.failed

    def __str__(self) -> str:
        lines = [f"SKIPPED {name}: {reason}" for name, reason in self.skipped.items()]
        for name, error in self.failed.items():
            details = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
            lines += [f"FAILED {name}", indent("\n".join(details), "    ")]
        totals = (
            f"{len(self.passed)} passed, {len(self.failed)} failed, {len(self.skipped)} skipped"
        )
        return "\n".join([*lines, totals])


def run_suite(make_harness: MakeHarness, scenarios: Iterable[Scenario] | None = None) -> Report:
    """Run each scenario, by default the named ones, against a harness of its own."""
    traits_of(make_harness)  # a harness that cannot be made is one error, not one a scenario
    report = Report()
    for number, scenario in enumerate(SCENARIOS.values() if scenarios is None else scenarios, 1):
        name = scenario.name or f"scenario {number}"
        try:
            scenario.run(make_harness)
        except Unsupported as reason:
            report.skipped[name] = str(reason)
        except Exception as error:
            report.failed[name] = error
        else:
            report.passed.append(name)
    return report
