"""Lets objects let go of what a forked child must not share with its parent.

A child that never touches a session still holds its descriptors, so this cannot wait for a first
use. A fork copies the whole process, which is why the register is the process's.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

# Hold it from opening a descriptor until its owner is registered, so no child gets one unawares.
NO_FORK = threading.RLock()
_OWNERS = WeakValueDictionary[tuple[int, Callable[[Any], None]], object]()


def after_fork(owner: T, mend: Callable[[T], None]) -> None:
    """While `owner` lives, each new child starts with `mend(owner)`, in its only thread."""
    _OWNERS[id(owner), mend] = owner


def _mend_all() -> None:
    NO_FORK.release()
    for (_, mend), owner in list(_OWNERS.items()):
        mend(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=NO_FORK.acquire, after_in_parent=NO_FORK.release, after_in_child=_mend_all
    )
