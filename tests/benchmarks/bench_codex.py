"""Audit and replay of a large rollout, as whole processes, against `json.loads` of each line.

`--huge` adds a 3 GB file, to show that memory does not grow. `--shape` picks another mix of lines.
It ends with how the cost of reading a rollout or a log grows with its length.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.big_rollout import SHAPES
from tests.benchmarks.timing import report, seconds_per_call
from tests.codex import rollouts as r
from turncontext import Permissions, Session, TurnContext
from turncontext.codex import audit, timeline
from turncontext.session import MemoryStore

COMMAND = (sys.executable, "-m", "turncontext")
LOADS = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
SMALL_FILE = Path(__file__).parents[2] / "examples" / "stuck_plan_mode.jsonl"
# `ru_maxrss` counts bytes on macOS, and kibibytes elsewhere.
MAXRSS_PER_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024


def measure(commands, rounds):
    """Return each command's best processor time and peak memory in MB, over interleaved rounds."""
    seconds = [float("inf")] * len(commands)
    peaks = [0] * len(commands)
    for _ in range(rounds):
        for index, command in enumerate(commands):
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            assert process.returncode in (0, 1), command
            seconds[index] = min(seconds[index], usage.ru_utime + usage.ru_stime)
            peaks[index] = max(peaks[index], usage.ru_maxrss / MAXRSS_PER_MB)
    return seconds, peaks


def large_file(megabytes, shape, rounds):
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "rollout.jsonl")
        # In a process of its own, since a child's peak memory starts from its parent's.
        generator = (sys.executable, "-m", "tests.benchmarks.big_rollout")
        subprocess.run([*generator, path, str(megabytes), shape], check=True)
        commands = [(*COMMAND, name, path, "--json") for name in ("audit", "replay")]
        seconds, peaks = measure([(sys.executable, "-c", LOADS, path), *commands], rounds)
    print(f"{megabytes} MB, {shape}: json.loads of each line takes {seconds[0]:.2f} s")
    report("  audit / json.loads", seconds[1] / seconds[0], at_most=1.0)
    report("  replay / json.loads", seconds[2] / seconds[0], at_most=0.3)
    report("  audit, peak MB", peaks[1], at_most=150)
    report("  replay, peak MB", peaks[2], at_most=150)


def legacy_compactions(folder, turns):
    """Short messages, so that each compaction keeps all of them."""
    writer = r.Writer("0.98.0").items(*r.bundle())
    for _ in range(turns):
        writer.ask("go").add("turn_context", writer.settings).items(r.assistant("Done."))
        writer.add("compacted", {"message": "So far, little."})
    return writer.save(folder, f"rollout-{turns}.jsonl")


def uncompacted_log(folder, turns):
    """A change of settings and a rollback in every ten turns."""
    contexts = [TurnContext(permissions=Permissions(s)) for s in ("read-only", "workspace-write")]
    store = MemoryStore()
    with Session.open("log", store=store) as session:
        for number in range(turns):
            session.start_turn(contexts[number // 10 % 2], ["Go on.", r.assistant("Done.")])
            if number % 10 == 9:
                session.rollback(1)
    path = folder / f"log-{turns}.jsonl"
    path.write_bytes(b"".join(line + b"\n" for line in store.lines("log")))
    return path


def growth():
    with tempfile.TemporaryDirectory() as folder:
        for write in (legacy_compactions, uncompacted_log):
            paths = [write(Path(folder), turns) for turns in (1_000, 10_000)]
            for read in (audit, timeline):
                small, large = (seconds_per_call(partial(read, path), rounds=3) for path in paths)
                what = f"{read.__name__}, {write.__name__.replace('_', ' ')}, 10,000 / 1,000 turns"
                report(what, large / small, at_most=15)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--huge", action="store_true")
    parser.add_argument("--shape", choices=SHAPES, default="usual")
    arguments = parser.parse_args()
    small = [(sys.executable, "-c", "import msgspec"), (*COMMAND, "replay", SMALL_FILE, "--json")]
    (bare, replay), _ = measure(small, rounds=20)
    report("replay --json of a small file / import msgspec", replay / bare, at_most=3)
    large_file(300, arguments.shape, rounds=3)
    if arguments.huge:
        large_file(3_000, arguments.shape, rounds=1)
    growth()  # last, since a child's peak memory starts from its parent's


if __name__ == "__main__":
    main()
