"""What the store suite cannot say about PostgreSQL. Faults are in test_postgres_faults.py."""

import gc
import os
import subprocess
import sys
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest
from psycopg.conninfo import make_conninfo
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolClosed

from tests.databases import execute, server_url
from tests.samples import FIRST, SECOND
from turncontext import InvalidValue, Session, SessionConflict
from turncontext.session import (
    HEADER,
    LogDamageWarning,
    MemoryStore,
    SessionError,
    StoreUnavailable,
    UnreadableLog,
)
from turncontext.session.postgres import PostgresStore
from turncontext.session.stores import postgres_pools

ROOT = Path(__file__).parents[2]
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1"


@pytest.fixture
def store(database):
    with PostgresStore(database) as store:
        yield store


def test_the_rows_are_the_lines_of_a_file_and_sql_can_read_them(store, database, tmp_path):
    for session in (Session.open("a", store=store), Session.open(tmp_path / "a")):
        with session:
            session.start_turn(FIRST, "Olá.")
            session.compact("Summary.")
    query = "SELECT line, convert_from(line, 'UTF8')::json ->> 'op' FROM turncontext_lines"
    lines, operations = zip(*execute(database, f"{query} ORDER BY position"), strict=True)
    assert list(lines) == (tmp_path / "a").read_bytes().splitlines()
    assert operations == (None, "turn", "checkpoint")


def test_the_loser_of_a_race_is_unchanged_and_can_start_again(store):
    winner, loser = (Session.open("a", store=store) for _ in range(2))
    winner.start_turn(FIRST, "One.")
    with pytest.raises(SessionConflict):
        loser.start_turn(SECOND, "Two.")
    assert (loser.turns, loser.history()) == (0, [])
    retry = Session.open("a", store=store)
    assert retry.history() == winner.history()
    retry.start_turn(SECOND, "Two.")


def test_reading_creates_no_table(store, database):
    assert list(store.names()) == []
    with pytest.raises(FileNotFoundError):
        store.delete("a")
    assert execute(database, TABLES) == []


def test_workers_that_start_together_all_get_going(database):
    def work(number):
        with PostgresStore(database) as store:
            list(store.names())  # connects, so that the race is for the tables
            start.wait()
            store.open(str(number % 4))

    for _ in range(3):
        start = threading.Barrier(8)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, range(8)))
        assert execute(database, "SELECT line FROM turncontext_lines") == [(HEADER,)] * 4
        execute(database, "DROP TABLE turncontext_lines, turncontext_sessions")


def test_any_text_is_a_name(store):
    names = ["\0", "a\0b", "a", "A", "a ", "../a", "a\nb", "\\x61", "%(a)s", "🙂" * 256]
    for name in names:
        store.create(name, [HEADER, ascii(name).encode()])
    assert list(store.names()) == sorted(names)
    assert [list(store.lines(name))[1].decode() for name in names] == list(map(ascii, names))


@pytest.mark.parametrize("name", ["", "a" * 1025, "\ud800", 42])
def test_an_unusable_name_is_refused_before_connecting(tmp_path, name):
    with pytest.raises(InvalidValue, match="1,024 bytes"):
        PostgresStore(make_conninfo(host=str(tmp_path))).open(name)


def test_listing_goes_past_one_page(store, database):
    store.open("0")
    numbers = "SELECT gen_random_uuid(), n::text::bytea FROM generate_series(1, 2499) n"
    execute(database, f"INSERT INTO turncontext_sessions {numbers}")
    assert list(store.names()) == sorted(map(str, range(2500)))


def test_deleting_leaves_no_row_and_stops_a_reader(store, database):
    store.create("a", [HEADER, *[b"x" * 400_000] * 10])
    lines = store.lines("a")
    next(lines)
    store.delete("a")
    with pytest.raises(SessionConflict, match="deleted"):
        list(lines)
    assert execute(database, "SELECT count(*) FROM turncontext_lines") == [(0,)]


def test_rows_that_were_removed_by_hand_are_noticed(store, database):
    with Session.open("a", store=store) as session:
        for text in ("One.", "Two.", "Three."):
            session.start_turn(FIRST, text)
    execute(database, "DELETE FROM turncontext_lines WHERE position = 2")
    with pytest.warns(LogDamageWarning, match="missing"):
        assert Session.open("a", store=store).turns == 3
    execute(database, "DELETE FROM turncontext_lines")
    with pytest.raises(UnreadableLog, match="header"):
        Session.open("a", store=store)


def test_reading_crosses_a_gap_wider_than_a_page(store, database):
    store.create("a", [HEADER, *(b"%d" % number for number in range(1, 2600))])
    execute(database, "DELETE FROM turncontext_lines WHERE position BETWEEN 2 AND 2597")
    assert list(store.lines("a")) == [HEADER, b"1", b"2598", b"2599"]


def test_a_newer_format_is_refused(store):
    store.create("a", [HEADER.replace(b"1", b"2")])
    with pytest.raises(UnreadableLog, match="upgrade"):
        Session.open("a", store=store)


def test_a_users_pool_is_left_as_it_was(database):
    with ConnectionPool(database, min_size=1) as pool:
        with PostgresStore(pool) as store:
            Session.open("a", store=store).start_turn(FIRST, "One.")
        with pool.connection() as connection:
            assert not connection.autocommit
        with pytest.raises(SessionError, match="closed"):
            store.open("a")
    with pytest.raises(StoreUnavailable, match="closed"):
        PostgresStore(pool).open("a")


def test_a_caller_that_waits_while_the_store_closes_gets_no_connection(database, monkeypatch):
    monkeypatch.setattr(postgres_pools, "_MAX_CONNECTIONS", 1)
    pool = postgres_pools.make_pool(database)
    only_connection = pool.take(5)
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(pool.take, 5)
        with pytest.raises(TimeoutError):
            waiter.result(0.1)
        pool.close()
        pool.give_back(only_connection)
        with pytest.raises(PoolClosed):
            waiter.result()


def test_a_store_that_is_dropped_closes_its_connections(database):
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Session.open("a", store=PostgresStore(database)).close()
        gc.collect()
    assert caught == []


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_process_uses_connections_of_its_own(database):
    name = uuid4().hex
    backends = "SELECT pid FROM pg_stat_activity WHERE application_name = %s"
    with PostgresStore(make_conninfo(database, application_name=name)) as store:
        store.open("parent")
        (parents,) = execute(database, backends, name)
        if not (child := os.fork()):
            connections = 0
            try:
                with closing(store):
                    store.open("child")
                    connections = len(execute(database, backends, name))
            finally:
                os._exit(connections)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
        assert list(store.names()) == ["child", "parent"]
        assert parents in execute(database, backends, name)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:s3c@r3t@/db",
        "postgresql://app:s3c/r3t@/db",
        "postgresql://app:s3c?r3t@/db",
        "postgresql://app:s3c%r3t@/db",
        "postgresql://app:s3c%ffr3t@/db",
        "postgresql://app:s3c\0r3t@/db",
        "postgresql://app:s3cr3t@[/db",
        "postgresql://:1?password=s3c@r3t",
        "postgresql:///db&password=s3cr3t",
        "postgresql+psycopg://app:s3cr3t@/db",
        "postgresql+psycopg://app:s3cr3t@/db?sslmode=require",
        " postgresql://app:s3cr3t@/db",
        "postgresql://app:s3cr3t/db",
        "postgresql://app:s3cr3t%40db.example:5432/db",
        "postgresql://db.example@app:s3cr3t/db",
        "dbname=postgresql://app:s3cr3t@/db",
        "host=postgresql://app:s3cr3t@/db",
        "user= password=s3cr3t",
        "password=s3c r3t",
        b"postgresql://app:s3cr3t@/db",
    ],
)
def test_a_url_that_would_be_misread_is_refused_and_not_shown(url):
    with pytest.raises(InvalidValue) as caught:
        PostgresStore(url)  # never connects
    shown = "".join(traceback.format_exception(caught.value))
    assert "s3c" not in shown
    assert "r3t" not in shown
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    "url",
    [
        "postgres://app:s3c%40%2Fr3t@db.example:5433/db?sslmode=require",
        "postgresql://db.example/db?user=me@example.com",
        "postgresql://app@a.example,b.example/db?target_session_attrs=read-write",
        "postgresql://app@a.example:5433,[::1],b.example:5434/db",
        "host=db.example password='a b@c/d'",
    ],
)
def test_a_sound_url_is_accepted_without_connecting(url):
    assert "s3c" not in repr(PostgresStore(url))


def test_other_mistakes_are_named():
    with pytest.raises(InvalidValue, match="empty"):
        PostgresStore("")
    with pytest.raises(InvalidValue, match="got AsyncConnectionPool"):
        PostgresStore(AsyncConnectionPool(open=False))
    with pytest.raises(InvalidValue, match="got MemoryStore"):
        PostgresStore(MemoryStore())
    with pytest.raises(InvalidValue, match="timeout"):
        PostgresStore("host=db.example", timeout=-1)


def test_without_psycopg_sessions_work_and_the_error_names_the_extra():
    program = """
import sys
sys.modules["psycopg"] = None
import turncontext
print(turncontext.AsyncSession().turns)
import turncontext.session.postgres
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "0\n"
    assert '".[postgres]"' in done.stderr.splitlines()[-1]


def test_the_example(database):
    command = [sys.executable, ROOT / "examples/postgres_worker.py", database]
    assert subprocess.check_output(command).startswith(b"20 messages sent, 20 turns stored\n")
    assert execute(database, "SELECT count(*) FROM turncontext_sessions") == [(0,)]


def test_the_script_gives_a_command_a_cluster_and_removes_it():
    server_url()  # this runs where the other database tests do
    program = """
import os, psycopg
with psycopg.connect(os.environ["TURNCONTEXT_TEST_POSTGRES"]) as connection:
    print(*connection.execute("SELECT current_setting('data_directory')").fetchone())
    assert connection.execute("SHOW listen_addresses").fetchone() == ("",)
raise SystemExit(7)
"""
    command = [ROOT / ".ci/postgres", sys.executable, "-c", program]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (7, "")
    assert not Path(done.stdout.strip()).parent.exists()


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_without_a_server_tests_skip_but_not_in_ci(monkeypatch, ci, outcome):
    monkeypatch.delenv("TURNCONTEXT_TEST_POSTGRES", raising=False)
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as caught:
        server_url()
    assert caught.type is outcome.Exception
