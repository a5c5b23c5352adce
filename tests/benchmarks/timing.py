"""Timing and reporting that the benchmarks share."""

import time


def seconds_per_call(function, calls=1, rounds=5):
    """Processor time of the best round, so that other load on the machine counts for little."""
    best = float("inf")
    for _ in range(rounds):
        start = time.process_time()
        for _ in range(calls):
            function()
        best = min(best, time.process_time() - start)
    return best / calls


def report(what, ratio, *, at_least=None, at_most=None):
    met = ratio >= at_least if at_least else ratio <= at_most
    target = f"at least {at_least}" if at_least else f"at most {at_most}"
    print(f"{what}: {ratio:.3g} ({target}: {'met' if met else 'MISSED'})")
