"""Runs a part of a test in a forked child."""

import multiprocessing
import os
import signal
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import pytest

T = TypeVar("T")

_MOST_SECONDS = 60


@contextmanager
def in_child(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start `work`, and give a function that waits for its result. The child then gets killed."""
    if not hasattr(os, "fork"):
        pytest.skip("this system cannot fork")
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside other threads
        child = os.fork()
    if not child:
        try:
            theirs.send((work(), None))
        except BaseException:
            theirs.send((None, traceback.format_exc()))
        finally:
            os._exit(0)

    def result() -> T:
        if not ours.poll(_MOST_SECONDS):
            pytest.fail(f"the forked child gave no result in {_MOST_SECONDS} seconds")
        value: T
        value, failure = ours.recv()
        if failure:
            pytest.fail(f"in the forked child:\n{failure}")
        return value

    theirs.close()
    try:
        yield result
    finally:
        ours.close()
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
