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

_MAX_SECONDS = 60


@contextmanager
def in_child(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Run `work` in a forked child, which is killed at the end of the `with` block.

    The test is skipped on a system that cannot fork.

    Yields:
        A function that waits for the result of `work`, which must be picklable. It fails the test
        if `work` raised, or gave no result within a minute.
    """
    if not hasattr(os, "fork"):
        pytest.skip("this system cannot fork")
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with warnings.catch_warnings():
        # Python warns of a fork beside other threads, which is what these tests are about.
        warnings.simplefilter("ignore", DeprecationWarning)
        child_pid = os.fork()
    if child_pid == 0:
        try:
            sender.send((work(), None))
        except BaseException:
            sender.send((None, traceback.format_exc()))
        finally:
            os._exit(0)  # the child must not return into pytest

    def wait_for_result() -> T:
        if not receiver.poll(_MAX_SECONDS):
            pytest.fail(f"the forked child gave no result in {_MAX_SECONDS} seconds")
        value: T
        value, failure = receiver.recv()
        if failure:
            pytest.fail(f"in the forked child:\n{failure}")
        return value

    sender.close()
    try:
        yield wait_for_result
    finally:
        receiver.close()
        os.kill(child_pid, signal.SIGKILL)
        os.waitpid(child_pid, 0)
