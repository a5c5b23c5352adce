"""What the kit raises: at a harness that broke a promise, and into a harness to try it."""

from unittest import SkipTest

from turncontext.fragments.errors import TurnContextError


class BrokenPromise(TurnContextError, AssertionError):
    """A request is wrong.

    promise: "P1" to "P5", "pairs", "history", "expectation" or "harness".
    section, index: the section and the request's item that are at fault, where there is one.
    """

    def __init__(
        self, promise: str, problem: str, section: str | None = None, index: int | None = None
    ) -> None:
        super().__init__(promise, problem, section, index)
        self.promise, self.problem, self.section, self.index = promise, problem, section, index

    def __str__(self) -> str:
        return f"{self.promise}: {self.problem}"


class Unsupported(TurnContextError, SkipTest):
    """The harness lacks an operation. pytest and unittest report it as a skip."""


class ModelError(TurnContextError):
    """The scripted model failed this request. The harness may retry, or let the turn fail."""


class Crash(TurnContextError):
    """The process is taken to have died. Let it end the turn; `resume` is called next."""
