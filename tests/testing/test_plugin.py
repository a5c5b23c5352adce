"""The kit as a user meets it: in a new process, from an empty folder."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from turncontext.testing import SCENARIOS

EXAMPLE = Path(__file__).parents[2] / "examples" / "test_my_agent.py"


def python(folder, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def pytest_in(folder, *arguments):
    plugins = ["--disable-plugin-autoload", "-p", "turncontext"]  # the entry point, by its name
    return python(folder, "-m", "pytest", "-q", "-rs", *plugins, *arguments)


def test_the_example_passes_and_skips_what_its_harness_lacks(tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    result = pytest_in(tmp_path, "-k", "not random")  # The explorer has tests of its own.
    passed, skipped = map(int, re.search(r"(\d+) passed, (\d+) skipped", result.stdout).groups())
    assert (result.returncode, passed + skipped) == (0, len(SCENARIOS) + 1)
    assert passed > 30
    advice = re.findall(
        r"^(\w+) \(\d+ skipped\)\. Untested: .+\. To test it, ", result.stdout, re.M
    )
    assert "rollback" in advice
    assert len(advice) == len(set(advice))
    assert {"amendments", "always_state", "resume", "reasoning"}.isdisjoint(advice)


def test_a_failure_reads_well_in_pytest(tmp_path):
    stale = EXAMPLE.read_text().replace("lambda: turn.context", "lambda c=turn.context: c")
    (tmp_path / "test_stale.py").write_text(stale)
    output = pytest_in(tmp_path, "-k", "change_during_a_tool_call or random").stdout
    assert "2 failed" in output
    assert "sandbox: told 'read-only', wanted 'workspace-write'" in output
    assert "scenario = (" in output
    assert "runner.py" not in output
    assert "steps.py" not in output


def test_an_unrelated_run_loads_nothing_but_the_plugin(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_other():\n"
        "    ours = {name for name in sys.modules if name.startswith('turncontext')}\n"
        "    assert ours == {'turncontext', 'turncontext.testing', 'turncontext.testing.plugin'}\n"
    )
    assert "1 passed" in pytest_in(tmp_path).stdout


def test_optimised_and_without_pytest_or_hypothesis(tmp_path):
    script = """
import sys
sys.modules.update(pytest=None, _pytest=None, hypothesis=None)
from turncontext import Permissions, TurnContext
from turncontext.testing import *
print(str(run_suite(SessionHarness, [*SCENARIOS.values()][:3])))
for attempt in (
    lambda: assert_current([], TurnContext(permissions=Permissions())),
    lambda: assert_append_only([{"a": 1}], []),
    lambda: assert_tool_calls_paired([{"type": "function_call", "call_id": "c"}]),
    lambda: Scenario().turn().expect_quiet().run(),
    lambda: print(explore(SessionHarness, runs=2)),
    lambda: random_scenarios(SessionHarness),
):
    try:
        attempt()
    except (AssertionError, ImportError) as error:
        print(getattr(error, "promise", error))
"""
    assert python(tmp_path, "-O", "-c", script).stdout.splitlines() == [
        "3 passed, 0 failed, 0 skipped",
        "P1",
        "P3",
        "pairs",
        "expectation",
        "2",
        "random_scenarios() needs hypothesis; install turncontext with the extra [testing]",
    ]
