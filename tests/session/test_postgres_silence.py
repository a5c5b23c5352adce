"""A server that stays connected and does not answer. Without a limit, each of these would hang."""

import asyncio
import threading
import time
from contextlib import closing

import psycopg
import pytest
from psycopg_pool import ConnectionPool, NullConnectionPool

from tests.databases import execute
from tests.items import all_texts, assistant
from turncontext import AsyncSession, Session
from turncontext.session import HEADER, StoreUnavailable
from turncontext.session.postgres import PostgresStore
from turncontext.session.stores import postgres_connections
from turncontext.testing.child_process import in_child

LIMIT = 1  # the seconds that an attempt gets with `timeout=0`
POOLS = {
    "pool": lambda url: ConnectionPool(url, min_size=1, open=False),
    "checking pool": lambda url: ConnectionPool(
        url, min_size=1, check=ConnectionPool.check_connection, open=False
    ),
    "null pool": lambda url: NullConnectionPool(url, open=False),
}


@pytest.fixture(autouse=True)
def no_hang(proxy):
    """A call that would wait for ever gets its answer in the end, and so fails its test."""
    timer = threading.Timer(20, proxy.resume)
    timer.start()
    yield
    timer.cancel()


@pytest.fixture
def store(proxy, request):
    if kind := POOLS.get(getattr(request, "param", "url")):
        with kind(proxy.url) as pool:
            pool.wait()
            yield PostgresStore(pool, timeout=0)
    else:
        with PostgresStore(proxy.url, timeout=0) as store:
            yield store


@pytest.mark.parametrize("store", ["url", *POOLS], indirect=True)
def test_a_write_gives_up_and_its_repeat_is_stored_once(proxy, store, direct):
    session = Session.open("a", store=store)
    proxy.silence()
    with pytest.raises(StoreUnavailable):
        session.record(assistant("once"))
    proxy.resume()  # the abandoned request now races its repeat
    session.record(assistant("once"))
    session.record(assistant("next"))
    assert all_texts(Session.open("a", store=direct).history()) == ["once", "next"]


def test_a_write_whose_answer_never_comes_is_stored_once(proxy, store, direct):
    session = Session.open("a", store=store)
    proxy.cut(b"once", lose="answer", then=proxy.silence)
    with pytest.raises(StoreUnavailable, match="no answer"):
        session.record(assistant("once"))
    proxy.resume()
    session.record(assistant("once"))
    assert all_texts(Session.open("a", store=direct).history()) == ["once"]


@pytest.mark.parametrize(
    "call",
    [
        lambda store: store.open("a"),
        lambda store: store.ensure("b", HEADER),
        lambda store: store.create("b", [HEADER]),
        lambda store: store.delete("a"),
        lambda store: list(store.names()),
    ],
    ids=["open", "ensure", "create", "delete", "names"],
)
def test_every_call_gives_up(proxy, store, call, monkeypatch):
    store.open("a")
    monkeypatch.setattr(postgres_connections, "_MIN_ATTEMPT_SECONDS", 0.05)
    proxy.silence()
    with pytest.raises(StoreUnavailable, match="no answer"):
        call(store)


def test_a_copy_gives_up_halfway_and_can_be_repeated(proxy, store, direct):
    direct.open("makes the tables")
    lines = [HEADER, b"middle", *[b"x" * 100_000] * 50]
    proxy.cut(b"middle", lose="request", then=proxy.silence)
    with pytest.raises(StoreUnavailable):
        store.create("a", lines)
    proxy.resume()
    store.create("a", lines)
    assert list(direct.lines("a")) == lines


def test_connecting_gives_up_whatever_the_url_allows(proxy):
    proxy.silence()
    with pytest.raises(StoreUnavailable, match="timeout"):
        PostgresStore(f"{proxy.url} connect_timeout=100", timeout=0).open("a")


def test_wait_for_ends_and_is_told_of_the_doubt(proxy, store):
    async def write():
        session = await AsyncSession.open("a", store=store)
        proxy.silence()
        await asyncio.wait_for(session.record(assistant()), 0.3)

    with pytest.raises(TimeoutError) as caught:
        asyncio.run(write())
    assert isinstance(caught.value.__cause__.__cause__, StoreUnavailable)


def test_a_statement_that_was_given_up_does_not_keep_waiting_in_the_server(url, store):
    log = store.open("a")
    with psycopg.connect(url) as migration:
        migration.execute("LOCK turncontext_lines")
        with pytest.raises(StoreUnavailable):
            log.append(b"blocked")
        deadline = time.monotonic() + 10
        while execute(url, "SELECT pid FROM pg_locks WHERE NOT granted"):
            assert time.monotonic() < deadline


def test_the_limit_does_not_stay_on_a_users_connection(url):
    with ConnectionPool(url, min_size=1) as pool:
        PostgresStore(pool, timeout=0).open("a")
        with pool.connection() as connection:
            assert connection.execute("SELECT 1 FROM pg_sleep(%s)", [1.3 * LIMIT]).fetchone() == (
                1,
            )


def test_a_copy_that_keeps_moving_outlasts_the_limit(url):
    def slow_rows():
        for number in range(15):
            time.sleep(LIMIT / 10)
            yield (number,)

    execute(url, "CREATE TABLE numbers (number int)")
    with closing(postgres_connections.Database(url, timeout=0)) as database:
        database.run(lambda attempt: attempt.copy("COPY numbers FROM STDIN", ["int4"], slow_rows()))
    assert execute(url, "SELECT count(*) FROM numbers") == [(15,)]


def test_a_forked_child_gives_up_too(proxy, store):
    def write():
        with pytest.raises(StoreUnavailable, match="no answer"):
            log.append(b"blocked")

    log = store.open("a")  # the parent's watchdog is still running at the fork
    proxy.cut(b"blocked", lose="request", then=proxy.silence)
    with in_child(write) as result:
        result()


def test_an_idle_store_has_no_threads_and_still_works(url):
    with ConnectionPool(url, min_size=1) as pool:
        earlier = set(threading.enumerate())
        log = PostgresStore(pool).open("a")
        started = set(threading.enumerate()) - earlier
        assert started
        for thread in started:
            thread.join(10)
            assert not thread.is_alive()
        log.append(b"later")


def test_calls_work_where_no_thread_can_start(url, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    with ConnectionPool(url, min_size=1) as pool, monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        store = PostgresStore(pool)
        store.open("a").append(b"at exit")
        assert list(store.lines("a")) == [HEADER, b"at exit"]


class Traced:
    """Stands in for the proxy in which a tracer wraps a connection. It has no `__dict__`."""

    __slots__ = ("__weakref__", "_wrapped")

    def __init__(self, wrapped):
        object.__setattr__(self, "_wrapped", wrapped)

    def __getattr__(self, name):
        return getattr(self._wrapped, name)

    def __setattr__(self, name, value):
        setattr(self._wrapped, name, value)


@pytest.fixture
def tracer(monkeypatch):
    connect = psycopg.Connection.connect

    def connect_traced(*arguments, **options):
        wrapped.append(Traced(connect(*arguments, **options)))
        return wrapped[-1]

    wrapped = []
    monkeypatch.setattr(psycopg, "connect", connect_traced)
    monkeypatch.setattr(psycopg.Connection, "connect", connect_traced)
    return wrapped


@pytest.mark.parametrize("store", ["url", "pool"], indirect=True)
def test_connections_that_a_tracer_wraps_work_and_give_up(proxy, tracer, store):
    store.create("a", [HEADER, b"copied"])
    log = store.open("a")
    proxy.silence()
    with pytest.raises(StoreUnavailable, match="no answer"):
        log.append(b"once")
    proxy.resume()
    log.append(b"once")
    assert list(store.lines("a")) == [HEADER, b"copied", b"once"]
    assert len(tracer) >= 2
