"""Runs every public entry at a size and at ten times that. None may take over 15 times as long.

The rows are in `growth/`, and `growth/rows.py` says how to add one. Words on the command line pick
the rows whose names hold them all, and `--profile` shows where the larger size spends its time.
"""

import argparse
import cProfile
import gc
import importlib
import inspect
import pkgutil
import pstats
import resource
import signal
import sys
import tempfile
import threading
from contextlib import chdir, contextmanager

from tests.benchmarks import growth
from tests.benchmarks.growth.rows import NOTHING_TO_GROW, Row
from tests.benchmarks.timing import report

FACTOR, LIMIT = 10, 15
FEWEST_ROUNDS, MOST_ROUNDS = 2, 6
MOST_SECONDS = 8
PACKAGES = ("", ".session", ".fragments", ".integrations", ".testing", ".codex")


def all_rows():
    for module in pkgutil.iter_modules(growth.__path__):
        for value in [*vars(importlib.import_module(f"{growth.__name__}.{module.name}")).values()]:
            if isinstance(value, Row):
                yield from value.variants(module.name)


@contextmanager
def prepared(prepare, size):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        work = prepare(size)
        gc.collect()
        gc.freeze()  # collection stays on, but only for what the work itself makes
        try:
            yield work
        finally:
            gc.unfreeze()


def processor_time():
    """Not `time.process_time`, which on Linux moves only by ticks while a timer is set."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def run_for_a_while(work):
    """Stops work that takes `MOST_SECONDS`, so that a row that has exploded holds up no other."""
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        work()
    except KeyboardInterrupt:
        if signal.getitimer(signal.ITIMER_PROF)[0]:
            raise
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def seconds(prepare, size):
    with prepared(prepare, size) as work:
        start = processor_time()
        run_for_a_while(work)
        return processor_time() - start


def measure(prepare, size):
    """The best time at each size. A row that is near the limit gets more rounds."""
    small = large = float("inf")
    for done in range(1, MOST_ROUNDS + 1):
        small = min(small, seconds(prepare, size))
        large = min(large, seconds(prepare, size * FACTOR))
        if large >= MOST_SECONDS * 0.9:
            return small, float("inf")
        if done >= FEWEST_ROUNDS and not 0.85 * LIMIT < large / small < 2 * LIMIT:
            break
    return small, large


def code_run_by(prepare):
    """Also imports what the row needs, so that no timed round does."""
    ran = set()
    with prepared(prepare, 10) as work:
        for watch in (sys.setprofile, threading.setprofile):
            watch(lambda frame, *_: ran.add(frame.f_code))
        try:
            work()
        finally:
            sys.setprofile(None)
            threading.setprofile(None)
    return ran


def public_entries():
    for package in PACKAGES:
        module = importlib.import_module(f"turncontext{package}")
        for value in (getattr(module, name) for name in module.__all__):
            names = [n for n in dir(value) if n[0] != "_"] if inspect.isclass(value) else []
            for entry in (value, *(getattr(value, name, None) for name in names)):
                entry = inspect.unwrap(getattr(entry, "__func__", entry))
                is_ours = inspect.isfunction(entry) and entry.__module__.startswith("turncontext")
                if is_ours and not getattr(entry, "__isabstractmethod__", False):
                    yield entry


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--profile", action="store_true")
    arguments = parser.parse_args()
    ran, ratios = set(), {}
    for name, prepare, size in all_rows():
        if not all(word in name for word in arguments.words):
            continue
        ran |= code_run_by(prepare)
        small, large = measure(prepare, size)
        ratios[name] = large / small
        what = f"{name}, {size:,}: {small * 1e3:.1f} ms, then {large * 1e3:.0f} ms"
        report(what, ratios[name], at_most=LIMIT)
        if arguments.profile:
            with prepared(prepare, size * FACTOR) as work, cProfile.Profile() as profile:
                run_for_a_while(work)
            pstats.Stats(profile).sort_stats("tottime").print_stats(8)
    missed = [name for name, ratio in ratios.items() if ratio > LIMIT]
    print(f"{len(ratios)} rows; missed: {', '.join(missed) or 'none'}")
    unreached = {e.__qualname__ for e in public_entries() if e.__code__ not in ran}
    unreached = [] if arguments.words else sorted(unreached - NOTHING_TO_GROW)
    if unreached:
        print(f"public entries that need a row: {', '.join(unreached)}")
    return bool(missed or unreached)


if __name__ == "__main__":
    sys.exit(main())
