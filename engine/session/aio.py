"""`AsyncSession`, which runs a `Session`'s calls in threads so that the event loop never blocks.

It holds no rules about conversations. It adds these, about tasks:

- Calls that write hold an asyncio lock, so they run one at a time, in the order of the calls.
- A thread cannot be stopped. So a cancellation either keeps a call from starting, or waits for it.
- A compaction holds the lock while it waits for its summary. Its summariser may still write to the
  session, as with `Session`, so that summariser and the tasks that it starts skip the lock.

For example, a task is cancelled while `record` is writing to the store. The write finishes, and
only then does the task get `CancelledError`.
"""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Generic, Self, TypeVar

from turncontext.baseline import TurnContextItem
from turncontext.context import TurnContext
from turncontext.dialects import Dialect
from turncontext.fragments.base import Fragment, Item
from turncontext.session.session import Input, Replacement, Session, TokenCounter
from turncontext.session.stores.access import Name
from turncontext.session.stores.forks import after_fork
from turncontext.session.stores.interface import Store
from turncontext.tokens import estimate_item_tokens
from turncontext.visibility import TurnItem

T = TypeVar("T")
S = TypeVar("S", bound="AsyncSession")
Summariser = Callable[[list[Item]], Replacement | Awaitable[Replacement]]

# The tokens of the compactions whose summariser is the current task, or started it.
_ENCLOSING_COMPACTIONS: ContextVar[tuple[object, ...]] = ContextVar(
    "turncontext_compactions", default=()
)


class AsyncSession:
    """`Session` for asyncio: the same methods, awaited, with any store.

    The arguments, results and errors are those of `Session`. Each call runs in the loop's default
    executor. Tasks can share a session: calls that write, `prompt` among them, run one at a time,
    in the order in which they were made.

    A cancelled call has happened wholly or not at all by the time it raises `CancelledError`. If
    the call itself failed, its error is the `__cause__`.
    """

    def __init__(
        self,
        *,
        dialect: Dialect | None = None,
        count_tokens: TokenCounter = estimate_item_tokens,
        keep_user_tokens: int | None = None,
    ) -> None:
        self._session = Session(
            dialect=dialect, count_tokens=count_tokens, keep_user_tokens=keep_user_tokens
        )
        self._lock = asyncio.Lock()
        # A token for the compaction that is waiting for its summary, if there is one.
        self._compaction: object = None
        after_fork(self, AsyncSession._renew_lock)

    @classmethod
    def open(
        cls,
        name: Name,
        *,
        store: Store | None = None,
        read_only: bool = False,
        dialect: Dialect | None = None,
        count_tokens: TokenCounter = estimate_item_tokens,
        keep_user_tokens: int | None = None,
    ) -> "_Opening[Self]":
        """See `Session.open`. Await the result, or use it in `async with`."""

        def open_session() -> Session:
            return Session.open(
                name,
                store=store,
                read_only=read_only,
                dialect=dialect,
                count_tokens=count_tokens,
                keep_user_tokens=keep_user_tokens,
            )

        return _Opening(cls._wrap(open_session))

    async def close(self) -> None:
        """Wait for earlier writes, then call `Session.close`, even if this task is cancelled."""
        try:
            async with self._write_lock():
                pass
        finally:
            await _in_thread(self._session.close, even_if_cancelled=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start_turn(self, context: TurnContext, input: Input = None) -> None:
        """See `Session.start_turn`."""
        await self._write(lambda: self._session.start_turn(context, input))

    async def prompt(self, context: TurnContext | None = None) -> list[Item]:
        """See `Session.prompt`."""
        return await self._write(lambda: self._session.prompt(context))

    async def body(self, context: TurnContext | None = None, /, **arguments: Any) -> Item:
        """See `Session.body`."""
        return await self._write(lambda: self._session.body(context, **arguments))

    async def record(self, items: Any) -> None:
        """See `Session.record`."""
        await self._write(lambda: self._session.record(items))

    async def add_input(self, input: Input) -> None:
        """See `Session.add_input`."""
        await self._write(lambda: self._session.add_input(input))

    async def inject(self, *fragments: Fragment) -> None:
        """See `Session.inject`."""
        await self._write(lambda: self._session.inject(*fragments))

    async def release(self, source: str) -> None:
        """See `Session.release`."""
        await self._write(lambda: self._session.release(source))

    async def update(self, context: TurnContext) -> None:
        """See `Session.update`."""
        await self._write(lambda: self._session.update(context))

    async def interrupt(self) -> None:
        """See `Session.interrupt`."""
        await self._write(self._session.interrupt)

    async def compact(
        self,
        summary: Replacement | Summariser,
        *,
        mid_turn: bool = False,
        context_window: int | None = None,
    ) -> None:
        """See `Session.compact`. The summariser may also be async.

        An async summariser runs on the loop, and a plain one in a thread of its own. Meanwhile
        other tasks can read, but their writes wait, so that the summary replaces nothing that the
        summariser did not see. A cancellation during that wait abandons the compaction.
        """
        session = self._session
        async with self._write_lock():
            summarising = await _in_thread(
                lambda: session._begin_compaction(mid_turn, context_window)
            )
            if callable(summary):
                while (request := await _in_thread(summarising.build_next_request)) is not None:
                    result = await self._summarise(summary, request)
                    await _in_thread(partial(summarising.take, result))
            else:
                await _in_thread(partial(summarising.take, summary))
            await _in_thread(lambda: session._finish_compaction(summarising, mid_turn))

    async def adopt(self, history: Iterable[Any], context: TurnContext) -> None:
        """See `Session.adopt`."""
        await self._write(lambda: self._session.adopt(history, context))

    async def rollback(self, turns: int = 1) -> None:
        """See `Session.rollback`."""
        await self._write(lambda: self._session.rollback(turns))

    def fork(
        self, name: Name | None = None, *, turn: int | None = None, store: Store | None = None
    ) -> "_Opening[Self]":
        """See `Session.fork`. Await the result, or use it in `async with`."""
        return self._branch(lambda: self._session.fork(name, turn=turn, store=store))

    def spawn(
        self,
        context: TurnContext,
        input: Input = None,
        *,
        name: Name | None = None,
        store: Store | None = None,
    ) -> "_Opening[Self]":
        """See `Session.spawn`. Await the result, or use it in `async with`."""
        return self._branch(lambda: self._session.spawn(context, input, name=name, store=store))

    @property
    def turns(self) -> int:
        """See `Session.turns`."""
        return self._session.turns

    @property
    def dialect(self) -> Dialect:
        """See `Session.dialect`."""
        return self._session.dialect

    @property
    def baseline(self) -> TurnContextItem:
        """See `Session.baseline`."""
        return self._session.baseline

    @property
    def context(self) -> TurnContext:
        """See `Session.context`."""
        return self._session.context

    async def history(self) -> list[Item]:
        """See `Session.history`."""
        return await _in_thread(self._session.history)

    async def pending_request(self) -> list[Item]:
        """See `Session.pending_request`."""
        return await _in_thread(self._session.pending_request)

    async def request_at(self, turn: int, request: int = 1) -> list[Item]:
        """See `Session.request_at`."""
        return await _in_thread(lambda: self._session.request_at(turn, request))

    async def context_at(self, turn: int) -> TurnContext:
        """See `Session.context_at`."""
        return await _in_thread(lambda: self._session.context_at(turn))

    async def visible(self) -> list[TurnItem]:
        """See `Session.visible`."""
        return await _in_thread(self._session.visible)

    async def estimate_tokens(self, input: Input = None) -> int:
        """See `Session.estimate_tokens`."""
        return await _in_thread(lambda: self._session.estimate_tokens(input))

    async def should_compact(
        self, context_window: int, input: Input = None, *, share: float = 0.9
    ) -> bool:
        """See `Session.should_compact`."""
        return await _in_thread(
            lambda: self._session.should_compact(context_window, input, share=share)
        )

    @classmethod
    async def _wrap(cls, make: Callable[[], Session]) -> Self:
        """Call `make` in a thread, and return its session as an `AsyncSession`."""
        wrapper = cls()
        placeholder = wrapper._session

        def replace_placeholder() -> None:
            wrapper._session = make()

        try:
            await _in_thread(replace_placeholder)
        except asyncio.CancelledError:
            # The caller will never get the session, which may hold a file's lock.
            if wrapper._session is not placeholder:
                await wrapper.close()
            raise
        return wrapper

    def _renew_lock(self) -> None:
        """In a forked child, drop the lock, which a task of the parent's loop may hold."""
        self._lock = asyncio.Lock()

    def _branch(self, make: Callable[[], Session]) -> "_Opening[Self]":
        """Make a new session from this one, once the earlier writes are done."""

        async def branch() -> Self:
            async with self._write_lock():
                return await self._wrap(make)

        return _Opening(branch())

    async def _write(self, call: Callable[[], T]) -> T:
        async with self._write_lock():
            return await _in_thread(call)

    @contextlib.asynccontextmanager
    async def _write_lock(self) -> AsyncIterator[None]:
        """Hold the lock, unless the caller is the summariser of the compaction that holds it."""
        if self._compaction in _ENCLOSING_COMPACTIONS.get():
            yield
        else:
            async with self._lock:
                yield

    async def _summarise(self, summariser: Summariser, request: list[Item]) -> Replacement:
        outer_compaction = self._compaction  # a summariser may itself compact
        self._compaction = object()
        restore = _ENCLOSING_COMPACTIONS.set((*_ENCLOSING_COMPACTIONS.get(), self._compaction))
        result: Replacement | Awaitable[Replacement]
        try:
            if inspect.iscoroutinefunction(summariser):
                result = summariser(request)
            else:
                result = await _in_own_thread(lambda: summariser(request))
            if isinstance(result, Awaitable):  # a plain function may return one too
                result = await result
            return result
        finally:
            self._compaction = outer_compaction
            _ENCLOSING_COMPACTIONS.reset(restore)


class _Opening(Coroutine[Any, Any, S], Generic[S]):
    """A coroutine that returns a session. In `async with`, it also closes the session."""

    def __init__(self, opening: Coroutine[Any, Any, S]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, S]:
        return self._opening.__await__()

    def send(self, value: Any, /) -> Any:
        return self._opening.send(value)

    def throw(self, *error: Any) -> Any:
        return self._opening.throw(*error)

    def close(self) -> None:
        self._opening.close()

    async def __aenter__(self) -> S:
        self._session = await self._opening
        return self._session

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()


async def _in_thread(call: Callable[[], T], *, even_if_cancelled: bool = False) -> T:
    """Run `call` in the loop's default executor. Once it has begun, a cancellation waits for it.

    `asyncio.to_thread` would raise `CancelledError` at once, while the thread went on changing the
    session.

    Args:
        even_if_cancelled: Run `call` even if the cancellation comes before it has begun.
    """
    # The thread and a cancellation both try to take this. The first decides whether `call` runs.
    claim = threading.Lock()

    def run_unless_cancelled() -> T:
        if not claim.acquire(blocking=False):
            raise asyncio.CancelledError
        return call()

    running = _submit(None, run_unless_cancelled)
    cancellation = None
    while not running.done():
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError as error:
            if not even_if_cancelled and claim.acquire(blocking=False):
                running.cancel()
                raise
            cancellation = error
    if cancellation is not None:
        raise cancellation from running.exception()
    return running.result()


async def _in_own_thread(call: Callable[[], T]) -> T:
    """Run `call` in a new thread. After a cancellation, it runs on and its result is dropped.

    This is for calls that wait for a model. A few of those would fill the default executor, and
    stall every session.
    """
    executor = ThreadPoolExecutor(1, "turncontext-summariser")
    try:
        return await _submit(executor, call)
    finally:
        executor.shutdown(wait=False)


def _submit(executor: Executor | None, call: Callable[[], T]) -> asyncio.Future[T]:
    """Start `call` in an executor, with the current task's context variables."""

    def run() -> T:
        try:
            return call()
        except StopIteration as error:  # on Python 3.11, this would leave the future pending
            raise RuntimeError("the call raised StopIteration") from error

    return asyncio.get_running_loop().run_in_executor(executor, copy_context().run, run)
