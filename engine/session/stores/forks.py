"""Lets an object give up, in a forked child, what it must not share with the parent.

That is a file's lock, a socket, or a thread lock that another thread held. It cannot wait for the
object's first use, because a child that never touches a session still holds its descriptors. The
register of objects is global because a fork copies the whole process.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

# A fork waits for this lock. Hold it from opening a descriptor until its owner has called
# `after_fork`, so that no child inherits a descriptor that is not registered.
NO_FORK = threading.RLock()

# Each owner, under its id and its callback.
_OWNERS = WeakValueDictionary[tuple[int, Callable[[Any], None]], object]()


def after_fork(owner: T, callback: Callable[[T], None]) -> None:
    """Have each forked child call `callback(owner)` as it starts, while it has only one thread.

    This does not keep `owner` alive, provided that `callback` is not a bound method of it.
    """
    _OWNERS[id(owner), callback] = owner


def _run_callbacks() -> None:
    NO_FORK.release()
    for (_, callback), owner in list(_OWNERS.items()):
        callback(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=NO_FORK.acquire, after_in_parent=NO_FORK.release, after_in_child=_run_callbacks
    )
