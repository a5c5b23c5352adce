"""PostgreSQL behind a pooler in transaction mode."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg_pool import ConnectionPool

from tests.databases import execute
from tests.pgbouncer import pgbouncer
from turncontext.session import HEADER
from turncontext.session.postgres import PostgresStore
from turncontext.testing.stores import StoreSuite


@pytest.fixture(scope="module")
def pooler(cluster):
    with pgbouncer(cluster) as url:
        yield url


@pytest.fixture
def pooled(cluster, pooler):
    """The pooler's address, with no tables and several connections to the server behind it."""
    cluster.start()
    execute(cluster.url, "DROP TABLE IF EXISTS turncontext_lines, turncontext_sessions")
    with psycopg.connect(pooler) as one, psycopg.connect(pooler) as other:
        one.execute("SELECT")
        other.execute("SELECT")
    return pooler


class TestThroughPgBouncer(StoreSuite):
    @pytest.fixture
    def store(self, pooled):
        with PostgresStore(pooled) as store:
            yield store


def test_a_users_pool_needs_no_setting_and_keeps_its_own(pooled):
    def write(name):
        log = store.open(name)
        for _ in range(20):
            log.append(b"line")
        return len(list(store.lines(name)))

    with ConnectionPool(pooled, min_size=2) as pool, ThreadPoolExecutor(4) as threads:
        store = PostgresStore(pool)
        assert list(threads.map(write, "abcd")) == [21] * 4
        with pool.connection() as connection:
            assert connection.prepare_threshold == 5
    for _ in range(3):  # each of the pooler's connections to the server
        assert execute(pooled, "SELECT name FROM pg_prepared_statements") == []


def test_a_write_outlasts_a_crash_behind_the_pooler(cluster, pooled):
    with PostgresStore(pooled) as store, ThreadPoolExecutor(1) as thread:
        log = store.open("a")
        cluster.crash()
        written = thread.submit(log.append, b"once")
        cluster.start()
        written.result()
        assert list(store.lines("a")) == [HEADER, b"once"]


def test_statements_are_still_prepared_without_a_pooler(url):
    with ConnectionPool(url, min_size=1) as pool:
        log = PostgresStore(pool).open("a")
        for _ in range(10):
            log.append(b"line")
        with pool.connection() as connection:
            assert connection.execute("SELECT name FROM pg_prepared_statements").fetchall()
