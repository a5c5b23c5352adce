"""What the plugin costs a pytest run that does not use it."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.timing import report

ROUNDS = 15


def processor_seconds(folder, *options):
    """Return the CPU time of one pytest process. Other plugins are off, as they hide the cost."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_one.py").write_text("def test_one():\n    assert 1 + 1 == 2\n")
        # Any `-p` makes pytest list every installed package, so both runs name a plugin.
        Path(folder, "empty_plugin.py").touch()
        rounds = [
            (
                processor_seconds(folder, "-p", "empty_plugin"),
                processor_seconds(folder, "-p", "turncontext.testing.plugin"),
            )
            for _ in range(ROUNDS)
        ]
    without, with_plugin = map(min, zip(*rounds, strict=True))
    print(f"a run of one test: {without * 1e3:.0f} ms, and {with_plugin * 1e3:.0f} ms with it")
    report("with the plugin / without", with_plugin / without, at_most=1.05)


if __name__ == "__main__":
    main()
