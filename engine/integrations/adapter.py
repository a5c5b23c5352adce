"""What the framework adapters share: the user's callable, and the import of their framework."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeAlias, TypeVar

from turncontext.context import TurnContext
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue

RunT = TypeVar("RunT")
_Result: TypeAlias = TurnContext | Awaitable[TurnContext]
GetContext: TypeAlias = Callable[[RunT], _Result] | Callable[[], _Result]

# The key under which an adapter keeps its data in a framework's metadata.
TAG = "turncontext"


class ContextSource(Generic[RunT]):
    """The user's `get_context`. It may be async, and may take the framework's run context.

    Raises:
        InvalidValue: It is no function of one argument or none, or it returns no `TurnContext`.
    """

    def __init__(self, get_context: GetContext[RunT]) -> None:
        if not callable(get_context):
            raise invalid("get_context", get_context, "a function that returns the TurnContext")
        self._function: Callable[..., _Result] = get_context
        self._takes_run = _accepts(get_context, None)
        if not self._takes_run and not _accepts(get_context):
            raise invalid("get_context", get_context, "a function of one argument, or of none")

    def get(self, run: RunT) -> TurnContext:
        """Return the current context in a synchronous run, which refuses an async function."""
        context = self._call(run)
        if inspect.iscoroutine(context):
            context.close()
            raise InvalidValue("get_context is async, so the agent must be run asynchronously")
        return _require_result(context)

    async def aget(self, run: RunT) -> TurnContext:
        """Return the current context in an asynchronous run."""
        context = self._call(run)
        if inspect.isawaitable(context):
            context = await context
        return _require_result(context)

    def _call(self, run: RunT) -> _Result:
        return self._function(run) if self._takes_run else self._function()


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Name the extra to install if an adapter's imports of its framework fail."""
    try:
        yield
    except ImportError as error:
        raise type(error)(
            f"{error}. This adapter needs the extra turncontext[{extra}]: "
            f'in a clone of turncontext, run pip install ".[{extra}]"',
            name=error.name,
        ) from error


def _accepts(function: Callable[..., object], *arguments: object) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # a built-in with no signature, such as the `get` of a ContextVar
        return not arguments
    return True


def _require_result(context: object) -> TurnContext:
    if not isinstance(context, TurnContext):
        raise invalid("the result of get_context", context, "a TurnContext")
    return context
