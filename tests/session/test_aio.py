import asyncio
import inspect
import random
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path

import pytest

from tests.items import all_texts, assistant, call, output, user
from tests.samples import FIRST, SECOND
from turncontext import AsyncSession, InternalContext, Session, SessionConflict
from turncontext.session import MemoryStore, NoSuchTurn, SessionError
from turncontext.session.postgres import PostgresStore


def in_a_loop(test):
    def run(*arguments, **named):
        asyncio.run(asyncio.wait_for(test(*arguments, **named), 30))

    run.__signature__ = inspect.signature(test)
    return run


class Gated(MemoryStore):
    """A store whose calls block their thread while the gate is shut."""

    def __init__(self):
        super().__init__()
        self.gate, self.reached = threading.Event(), threading.Event()
        self.gate.set()
        self.failure, self.open_logs = None, set()

    def wait(self):
        assert threading.current_thread() is not threading.main_thread()
        self.reached.set()
        assert self.gate.wait(10)
        if self.failure:
            raise self.failure

    def open(self, name, *, read_only=False):
        self.wait()
        log = super().open(name, read_only=read_only)
        append = log.append
        log.append = lambda line: self.wait() or append(line)
        log.close = lambda: self.open_logs.discard(log)
        self.open_logs.add(log)
        return log

    async def blocked(self, coroutine):
        """A task that is inside the store. Returning at all shows that the loop is free."""
        self.gate.clear()
        self.reached.clear()
        task = asyncio.create_task(coroutine)
        assert await asyncio.to_thread(self.reached.wait, 10)
        return task

    async def cancel_within(self, coroutine):
        task = await self.blocked(coroutine)
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0)
        assert not task.done()
        self.gate.set()
        with pytest.raises(asyncio.CancelledError):
            await task


async def stored(name, store):
    async with AsyncSession.open(name, store=store, read_only=True) as session:
        return await session.history()


def test_it_has_every_method_of_session_with_the_same_parameters():
    def surface(cls):
        names = ["__init__", *(name for name in vars(cls) if not name.startswith("_"))]
        return {name: parameters(getattr(cls, name)) for name in names}

    def parameters(member):
        if not isinstance(member, property):
            return [
                (p.name, p.kind, p.default) for p in inspect.signature(member).parameters.values()
            ]

    assert surface(AsyncSession) == surface(Session)


@in_a_loop
async def test_it_gives_the_same_results_and_writes_the_same_log_as_session():
    calls = [
        ("start_turn", (FIRST, "One."), {}),
        ("inject", (InternalContext("goal", "Ship.", durable=True), InternalContext("n", "x")), {}),
        ("record", (call(),), {}),
        ("interrupt", (), {}),
        ("add_input", ("More.",), {}),
        ("prompt", (SECOND,), {}),
        ("update", (FIRST,), {}),
        ("pending_request", (), {}),
        ("compact", ("Summary.",), {"mid_turn": True}),
        ("release", ("goal",), {}),
        ("start_turn", (SECOND, "Two."), {}),
        ("start_turn", (SECOND, "Three."), {}),
        ("rollback", (2,), {}),
        ("request_at", (1,), {}),
        ("adopt", ([user("Old."), call(), output()], SECOND), {}),
        ("compact", (lambda request: request[:1],), {}),
        ("visible", (), {}),
        ("history", (), {}),
        ("estimate_tokens", ("Next.",), {}),
        ("should_compact", (100_000, "Next."), {"share": 0.0001}),
    ]
    store, options = Gated(), {"count_tokens": lambda item: 7, "keep_user_tokens": 7}
    plain_store = MemoryStore()
    plain = Session.open("a", store=plain_store, **options)
    async with await AsyncSession.open("a", store=store, **options) as session:
        for name, arguments, named in calls:
            expected = getattr(plain, name)(*arguments, **named)
            assert await getattr(session, name)(*arguments, **named) == expected
        for name in ("turns", "baseline", "context"):
            assert getattr(session, name) == getattr(plain, name)
        async with session.fork("b", turn=0) as branch:
            assert await branch.prompt() == plain.fork(turn=0).prompt()
        with pytest.raises(NoSuchTurn):
            await session.rollback(9)
    assert await asyncio.to_thread(list, store.lines("a")) == list(plain_store.lines("a"))
    assert not store.open_logs


@in_a_loop
async def test_writes_keep_their_order_and_close_waits_for_them():
    store = Gated()
    session = await AsyncSession.open("a", store=store)
    items = [assistant(str(number)) for number in range(50)]
    await asyncio.gather(*map(session.record, items), session.close())
    assert await stored("a", store) == items


@in_a_loop
async def test_a_write_that_had_begun_is_whole_when_its_cancellation_arrives():
    store = Gated()
    session = await AsyncSession.open("a", store=store)
    await store.cancel_within(session.start_turn(FIRST, "One."))
    assert session.turns == 1
    await session.start_turn(SECOND, "Two.")
    assert await session.history() == await stored("a", store)


@in_a_loop
async def test_a_write_that_fails_while_cancelled_changes_nothing():
    store = Gated()
    session = await AsyncSession.open("a", store=store)
    store.failure = OSError("disk full")
    await store.cancel_within(session.start_turn(FIRST, "One."))
    store.failure = None
    assert await session.history() == await stored("a", store) == []


@in_a_loop
async def test_a_write_that_was_waiting_its_turn_never_happens():
    store = Gated()
    session = await AsyncSession.open("a", store=store)
    first = await store.blocked(session.record(assistant("kept")))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(session.record(assistant("dropped")), 0.01)
    store.gate.set()
    await first
    assert await session.history() == await stored("a", store) == [assistant("kept")]


@in_a_loop
async def test_a_call_that_was_waiting_for_a_thread_never_happens_unless_it_closes():
    store, release, loop = Gated(), threading.Event(), asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    session = await AsyncSession.open("a", store=store)
    busy = loop.run_in_executor(None, release.wait, 10)
    for waiting in (session.record(assistant("dropped")), AsyncSession.open("b", store=store)):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(waiting, 0.01)
    closing = asyncio.create_task(session.close())
    await asyncio.sleep(0)
    closing.cancel()
    await asyncio.sleep(0)
    release.set()
    assert await busy  # and did not time out, with the cancellations waiting behind it
    await asyncio.wait([closing])
    assert not store.open_logs
    assert list(store.names()) == ["a"]
    assert await stored("a", store) == []


@in_a_loop
async def test_a_cancelled_open_fork_or_close_leaves_nothing_open():
    store = Gated()
    await store.cancel_within(AsyncSession.open("a", store=store))
    assert not store.open_logs
    session = await AsyncSession.open("a", store=store)
    await store.cancel_within(session.fork("b"))
    assert len(store.open_logs) == 1
    write = await store.blocked(session.record(assistant()))
    closing = asyncio.create_task(session.close())
    await asyncio.sleep(0)
    closing.cancel()
    store.gate.set()
    await asyncio.wait([write, closing])
    assert closing.cancelled()
    assert not store.open_logs
    assert await stored("a", store) == [assistant()]


async def count_items(request):
    await asyncio.sleep(0)
    return f"{len(request)} items"


def count_items_in_a_thread(request):
    assert threading.current_thread() is not threading.main_thread()
    return f"{len(request)} items"


@pytest.mark.parametrize(
    "summariser", [count_items, lambda r: count_items(r), count_items_in_a_thread]
)
@in_a_loop
async def test_any_callable_can_summarise(summariser):
    session = AsyncSession()
    await session.start_turn(FIRST, "One.")
    await session.compact(summariser)
    assert "3 items" in all_texts(await session.history())[-1]


@in_a_loop
async def test_a_summariser_that_fails_or_is_cancelled_changes_nothing():
    async def fail(_):
        raise ZeroDivisionError

    session = AsyncSession()
    await session.start_turn(FIRST, "One.")
    before = await session.history()
    with pytest.raises(ZeroDivisionError):
        await session.compact(fail)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(session.compact(lambda _: asyncio.sleep(60)), 0.05)
    assert await session.prompt() == before


@in_a_loop
async def test_during_a_summary_other_tasks_can_read_and_their_writes_wait():
    async def summarise(_):
        started.set()
        await finish.wait()
        return "Summary."

    started, finish, session = asyncio.Event(), asyncio.Event(), AsyncSession()
    await session.record(assistant("early"))
    compaction = asyncio.create_task(session.compact(summarise))
    await started.wait()
    write = asyncio.create_task(session.record(assistant("late")))
    assert await session.history() == [assistant("early")]
    finish.set()
    await asyncio.gather(compaction, write)
    assert (await session.history())[1:] == [assistant("late")]


@in_a_loop
async def test_a_plain_summariser_takes_no_thread_from_other_calls():
    def summarise(_):
        return str(asyncio.run_coroutine_threadsafe(other.history(), loop).result(5))

    loop, other = asyncio.get_running_loop(), AsyncSession()
    loop.set_default_executor(ThreadPoolExecutor(1))
    await other.record(assistant("From elsewhere."))
    session = AsyncSession()
    await session.compact(summarise)
    assert "From elsewhere." in all_texts(await session.history())[-1]


@in_a_loop
async def test_a_summariser_that_has_run_out_of_answers_does_not_hang():
    with pytest.raises(RuntimeError, match="StopIteration"):
        await AsyncSession().compact(lambda _: next(iter([])))


@in_a_loop
async def test_a_summariser_can_use_its_own_session():
    async def summarise(_):
        (request,) = await asyncio.gather(session.prompt(SECOND))
        return f"{len(request)} items"

    session = AsyncSession()
    await session.start_turn(FIRST, "One.")
    await session.compact(summarise)
    assert "5 items" in all_texts(await session.history())[-1]


@in_a_loop
async def test_a_closed_session_refuses_before_it_pays_for_a_summary():
    session, requests = AsyncSession(), []
    await session.close()
    with pytest.raises(SessionError, match="closed"):
        await session.compact(requests.append)
    assert requests == []


@in_a_loop
async def test_a_thread_sees_the_context_variables_of_its_task():
    cost = ContextVar("cost")
    cost.set(5)
    assert await AsyncSession(count_tokens=lambda _: cost.get()).estimate_tokens("Hi.") == 5


@in_a_loop
async def test_cancelling_at_random_leaves_the_live_session_equal_to_its_file(tmp_path):
    chance, path, cancelled = random.Random(7), tmp_path / "a.jsonl", 0
    async with AsyncSession.open(path) as session:
        for number in range(150):
            work = chance.choice(
                [
                    lambda: session.start_turn(chance.choice([FIRST, SECOND]), "Go."),
                    lambda: session.record(call(str(chance.random()))),
                    lambda: session.compact(count_items),
                    lambda: session.rollback(min(1, session.turns)),
                    session.prompt,
                ]
            )
            task = asyncio.create_task(work())
            for _ in range(number % 6):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            cancelled += task.cancelled()
            assert task.cancelled() or not task.exception()
            assert await session.history() == await stored(path, None)
    assert cancelled > 30


@in_a_loop
async def test_many_tasks_share_a_database_and_one_of_each_pair_wins(database):
    async def race(name):
        pair = [await AsyncSession.open(name, store=store) for _ in range(2)]
        turns = (session.start_turn(FIRST, "Hello.") for session in pair)
        return {type(result) for result in await asyncio.gather(*turns, return_exceptions=True)}

    with PostgresStore(database) as store:
        outcomes = await asyncio.gather(*(race(str(number)) for number in range(40)))
    assert outcomes == [{type(None), SessionConflict}] * 40


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/async_session.py"))
    shown = capsys.readouterr().out
    assert "Unchanged after the timeout: True" in shown
    assert shown.index("We planned a fix in 3 items.") < shown.index("<collaboration_mode>")
