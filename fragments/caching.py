"""A cache for pure functions that is bounded by bytes, since one section can be a megabyte."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

MOST_BYTES = 16_000_000  # for each cached function
_BYTES_PER_ENTRY = 2_000  # so that small entries are bounded too


def cached_by_size(
    function: Callable[[*Arguments], Result], weigh: Callable[..., int]
) -> Callable[[*Arguments], Result]:
    """`weigh(result, *arguments)` estimates the bytes that an entry keeps alive.

    The entry that was used longest ago goes first.
    """
    entries: OrderedDict[Hashable, tuple[Result, int]] = OrderedDict()
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):  # or a child could inherit the lock from another thread
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    total = 0

    def cached(*arguments: *Arguments) -> Result:
        nonlocal total
        with lock:
            if found := entries.get(arguments):
                entries.move_to_end(arguments)
                return found[0]
        result = function(*arguments)
        size = weigh(result, *arguments) + _BYTES_PER_ENTRY
        with lock:
            if size <= MOST_BYTES and arguments not in entries:
                entries[arguments] = result, size
                total += size
                while total > MOST_BYTES:
                    total -= entries.popitem(last=False)[1][1]
        return result

    return cached
