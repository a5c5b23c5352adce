"""Makes a harness, calls its methods whether or not they are async, and cleans up after it."""

import asyncio
import inspect
from collections.abc import Awaitable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from turncontext.fragments.checks import invalid
from turncontext.testing.protocol import Harness, MakeHarness
from turncontext.testing.traits import Traits


def traits_of(make: MakeHarness) -> Traits:
    with ExitStack() as stack:
        return Driver(stack, make).traits


class Driver:
    """The harness's folder, its event loop and its closing are left to `stack`."""

    def __init__(self, stack: ExitStack, make: MakeHarness) -> None:
        if not callable(make):
            raise invalid("make_harness", make, "a class or a function, not an instance")
        self._stack = stack
        folder = stack.enter_context(TemporaryDirectory(prefix="turncontext-"))
        self._loop = asyncio.Runner()  # it makes its event loop only when first used
        stack.callback(self._loop.close)
        self.first = self.adopt(self._finished(make(Path(folder))))
        self.traits = Traits(self.first)

    def adopt(self, harness: Harness) -> Harness:
        if hasattr(harness, "close"):
            self._stack.callback(self.call, harness, "close")
        return harness

    def call(self, harness: Harness, method: str, *arguments: object) -> Any:
        __tracebackhide__ = True
        return self._finished(getattr(harness, method)(*arguments))

    def _finished(self, result: Any) -> Any:
        __tracebackhide__ = True
        return self._loop.run(_awaited(result)) if inspect.isawaitable(result) else result


async def _awaited(result: Awaitable[Any]) -> Any:
    __tracebackhide__ = True
    return await result
