"""What long sessions and large logs cost. Whole runs, with garbage collection on."""

import json
import tempfile
import time
import tracemalloc
from pathlib import Path

from tests.benchmarks.bench_engine import context, prose
from tests.benchmarks.timing import report, seconds_per_call
from tests.formats import WRITERS
from turncontext import Session
from turncontext.session import FileStore

# Without fsync, whose fixed cost would hide any growth.
STORE = FileStore(sync=False)
SIZES = (1000, 10_000)


def run(log, turns, w=WRITERS[0], *, compact_every=None, prompt=False, output_lines=4):
    """Seconds for each turn of a whole run."""
    contexts = [context(f"/{n}") for n in range(4)]
    text, question = prose(output_lines), prose(2)
    start = time.process_time()
    with Session.open(log, store=STORE, dialect=w.kind()) as session:
        for turn in range(1, turns + 1):
            session.start_turn(contexts[turn // 25 % 4], f"{turn}. {question}")
            if prompt:
                session.prompt()
            session.record([*w.calls(str(turn)), w.result(str(turn), text), w.reply()])
            if compact_every and turn % compact_every == 0 and turn < turns:
                session.compact("Summary.")
    return (time.process_time() - start) / turns


def growth(folder):
    for name, options in [
        ("never compacted, without prompt()", {}),
        ("compacted every 40 turns, with prompt()", {"compact_every": 40, "prompt": True}),
    ]:
        for w in WRITERS:
            short, long = (run(folder / f"{n} {w.api} {name}", n, w, **options) for n in SIZES)
            report(f"a turn of 10,000 / of 1,000, {w.api}, {name}", long / short, at_most=2)
            print(f"  {short * 1e6:.0f} µs and {long * 1e6:.0f} µs")


def prompting(folder):
    """The cost of a copy goes by the number of items, and that of json.dumps by their bytes."""

    def measure(output_lines):
        log = folder / f"outputs of {output_lines} lines"
        run(log, 10_000, output_lines=output_lines)
        with Session.open(log) as session:
            request = session.prompt()
            dumps = seconds_per_call(lambda: json.dumps(request), 5)
            ratio = seconds_per_call(session.prompt, 5) / dumps
        size = len(json.dumps(request)) // len(request)
        print(f"prompt() / json.dumps, {len(request):,} items of {size} bytes: {ratio:.3g}")

    for output_lines in (4, 20, 70):
        measure(output_lines)


def reopening(folder):
    def load_each_line():
        with log.open("rb") as lines:
            for line in lines:
                json.loads(line)

    def reopen():
        with Session.open(log) as session:
            session.prompt()

    for turns in SIZES:
        log = folder / f"large {turns}"
        run(log, turns, compact_every=40, output_lines=140)
        ratio = seconds_per_call(reopen) / seconds_per_call(load_each_line)
        tracemalloc.start()
        reopen()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"reopening {log.stat().st_size / 1e6:.0f} MB allocates {peak / 1e6:.1f} MB at its peak"
        )
    report("reopening / json.loads of each line", ratio, at_most=0.2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        growth(Path(scratch))
        prompting(Path(scratch))
        reopening(Path(scratch))
