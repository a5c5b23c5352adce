"""`AsyncSession`: a `Session` whose calls run in threads. It holds no rules of its own."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, Generic, Self, TypeVar

from turncontext.baseline import TurnContextItem
from turncontext.context import TurnContext
from turncontext.dialects import Dialect
from turncontext.fragments.base import Fragment, Item
from turncontext.session.compaction import checked_result
from turncontext.session.session import Input, Replacement, Session, TokenCounter
from turncontext.session.stores.access import Name
from turncontext.session.stores.forks import after_fork
from turncontext.session.stores.interface import Store
from turncontext.session.window import History
from turncontext.tokens import estimate_item_tokens
from turncontext.visibility import TurnItem

T = TypeVar("T")
S = TypeVar("S", bound="AsyncSession")
Summariser = Callable[[list[Item]], Replacement | Awaitable[Replacement]]

# The compactions whose summariser the current task is, or was started by.
_WITHIN: ContextVar[tuple[object, ...]] = ContextVar("turncontext_compactions", default=())


class AsyncSession:
    """`Session` for asyncio: the same methods, awaited, with any store.

    Calls that write run one at a time, in the order in which they were made. A cancelled call has
    happened wholly or not at all by the time it raises `CancelledError`.
    """

    def __init__(
        self,
        *,
        dialect: Dialect | None = None,
        count_tokens: TokenCounter = estimate_item_tokens,
        keep_user_tokens: int = 20_000,
    ) -> None:
        self._session = Session(
            dialect=dialect, count_tokens=count_tokens, keep_user_tokens=keep_user_tokens
        )
        self._lock = asyncio.Lock()
        self._compaction: object = None  # stands for the one that is waiting for its summary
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
        keep_user_tokens: int = 20_000,
    ) -> "_Opening[Self]":
        """Create or resume a session. Await the result, or use it in `async with`."""
        return _Opening(
            cls._made_by(
                lambda: Session.open(
                    name,
                    store=store,
                    read_only=read_only,
                    dialect=dialect,
                    count_tokens=count_tokens,
                    keep_user_tokens=keep_user_tokens,
                )
            )
        )

    async def close(self) -> None:
        """Wait for earlier calls, then close. It closes even if it is cancelled."""
        try:
            async with self._turn_to_write():
                pass
        finally:
            await _in_thread(self._session.close, even_if_cancelled=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start_turn(self, context: TurnContext, input: Input = None) -> None:
        await self._write(lambda: self._session.start_turn(context, input))

    async def prompt(self, context: TurnContext | None = None) -> list[Item]:
        return await self._write(lambda: self._session.prompt(context))

    async def record(self, items: Any) -> None:
        await self._write(lambda: self._session.record(items))

    async def add_input(self, input: Input) -> None:
        await self._write(lambda: self._session.add_input(input))

    async def inject(self, *fragments: Fragment) -> None:
        await self._write(lambda: self._session.inject(*fragments))

    async def release(self, source: str) -> None:
        await self._write(lambda: self._session.release(source))

    async def update(self, context: TurnContext) -> None:
        await self._write(lambda: self._session.update(context))

    async def interrupt(self) -> None:
        await self._write(self._session.interrupt)

    async def compact(self, summary: Replacement | Summariser, *, mid_turn: bool = False) -> None:
        """As `Session.compact`, and the callable may be async. A plain one runs in a thread.

        Other tasks' writes wait for the summary, so that it cannot swallow them unread.
        """
        async with self._turn_to_write():
            shown = await _in_thread(self._session._shown_to_summariser)
            result = await self._summarise(summary, shown) if callable(summary) else summary
            await _in_thread(lambda: self._session._compact(result, mid_turn, shown))

    async def adopt(self, history: Iterable[Any], context: TurnContext) -> None:
        await self._write(lambda: self._session.adopt(history, context))

    async def rollback(self, turns: int = 1) -> None:
        await self._write(lambda: self._session.rollback(turns))

    def fork(
        self, name: Name | None = None, *, turn: int | None = None, store: Store | None = None
    ) -> "_Opening[Self]":
        """As `Session.fork`. Await the result, or use it in `async with`."""
        return self._branch(lambda: self._session.fork(name, turn=turn, store=store))

    def spawn(
        self,
        context: TurnContext,
        input: Input = None,
        *,
        name: Name | None = None,
        store: Store | None = None,
    ) -> "_Opening[Self]":
        """As `Session.spawn`. Await the result, or use it in `async with`."""
        return self._branch(lambda: self._session.spawn(context, input, name=name, store=store))

    @property
    def turns(self) -> int:
        return self._session.turns

    @property
    def dialect(self) -> Dialect:
        return self._session.dialect

    @property
    def baseline(self) -> TurnContextItem:
        return self._session.baseline

    @property
    def context(self) -> TurnContext:
        return self._session.context

    async def history(self) -> list[Item]:
        return await _in_thread(self._session.history)

    async def pending_request(self) -> list[Item]:
        return await _in_thread(self._session.pending_request)

    async def request_at(self, turn: int) -> list[Item]:
        return await _in_thread(lambda: self._session.request_at(turn))

    async def context_at(self, turn: int) -> TurnContext:
        return await _in_thread(lambda: self._session.context_at(turn))

    async def visible(self) -> list[TurnItem]:
        return await _in_thread(self._session.visible)

    async def estimate_tokens(self, input: Input = None) -> int:
        return await _in_thread(lambda: self._session.estimate_tokens(input))

    async def should_compact(
        self, context_window: int, input: Input = None, *, share: float = 0.9
    ) -> bool:
        return await _in_thread(
            lambda: self._session.should_compact(context_window, input, share=share)
        )

    @classmethod
    async def _made_by(cls, make: Callable[[], Session]) -> Self:
        made = cls()
        placeholder = made._session
        try:
            await _in_thread(lambda: setattr(made, "_session", make()))
        except asyncio.CancelledError:
            if made._session is not placeholder:
                await made.close()  # nobody else can, and it may hold a file's lock
            raise
        return made

    def _renew_lock(self) -> None:
        """The task that holds it belongs to the parent's loop."""
        self._lock = asyncio.Lock()

    def _branch(self, make: Callable[[], Session]) -> "_Opening[Self]":
        async def branch() -> Self:
            async with self._turn_to_write():
                return await self._made_by(make)

        return _Opening(branch())

    async def _write(self, call: Callable[[], T]) -> T:
        async with self._turn_to_write():
            return await _in_thread(call)

    @contextlib.asynccontextmanager
    async def _turn_to_write(self) -> AsyncIterator[None]:
        """A summariser may use its own session, as with `Session`, and must not wait for itself."""
        async with contextlib.nullcontext() if self._compaction in _WITHIN.get() else self._lock:
            yield

    async def _summarise(self, summariser: Summariser, shown: History) -> Replacement:
        request = await _in_thread(shown.request)
        outer, self._compaction = self._compaction, object()
        token = _WITHIN.set((*_WITHIN.get(), self._compaction))
        result: Replacement | Awaitable[Replacement]
        try:
            if inspect.iscoroutinefunction(summariser):
                result = summariser(request)
            else:
                result = await _in_own_thread(lambda: summariser(request))
            return checked_result(await result if isinstance(result, Awaitable) else result)
        finally:
            self._compaction = outer
            _WITHIN.reset(token)


class _Opening(Coroutine[Any, Any, S], Generic[S]):
    """A coroutine that gives a session, and that `async with` also accepts."""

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

    A thread cannot be stopped, so `asyncio.to_thread` would leave it changing the session behind
    the caller's back.
    """
    claim = threading.Lock()  # for the thread or a cancellation, whichever comes first

    def unless_cancelled() -> T:
        if not claim.acquire(blocking=False):
            raise asyncio.CancelledError
        return call()

    running = _submitted(None, unless_cancelled)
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
    """For a wait on a model. A few of those would fill the default executor and stall all sessions.

    If it is cancelled, `call` is left to finish and its result is dropped.
    """
    executor = ThreadPoolExecutor(1, "turncontext-summariser")
    try:
        return await _submitted(executor, call)
    finally:
        executor.shutdown(wait=False)


def _submitted(executor: Executor | None, call: Callable[[], T]) -> asyncio.Future[T]:
    def run() -> T:
        try:
            return call()
        except StopIteration as error:  # on Python 3.11 its future would never end
            raise RuntimeError("the call raised StopIteration") from error

    return asyncio.get_running_loop().run_in_executor(executor, copy_context().run, run)
