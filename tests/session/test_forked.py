"""A session or a store in a forked child. What holds for every store is in the store suite."""

import os
import threading
import time
from contextlib import closing
from multiprocessing import Pipe

import psycopg
import pytest
from psycopg_pool import ConnectionPool, NullConnectionPool

from tests.items import user
from turncontext import Session, SessionConflict
from turncontext.session import HEADER, FileStore, MemoryStore, SessionError
from turncontext.session.postgres import PostgresStore
from turncontext.testing.child_process import in_child


def in_a_child(work):
    with in_child(work) as result:
        return result()


class TestFiles:
    @pytest.fixture
    def store(self, tmp_path):
        return FileStore(tmp_path, sync=False)

    def test_a_child_reads_but_is_told_why_it_cannot_write(self, store):
        def work():
            with pytest.raises(SessionConflict, match="after the fork"):
                session.add_input("Two.")
            return session.fork().history()

        with Session.open("a", store=store) as session:
            session.add_input("One.")
            assert in_a_child(work) == [user("One.")]

    @pytest.mark.parametrize("parent_writes", [False, True])
    def test_a_child_takes_over_only_a_log_that_was_left_as_it_knows_it(
        self, store, tmp_path, parent_writes
    ):
        def work():
            wait.recv()
            try:
                log.append(b"child")
            except SessionConflict:
                store.open("a").close()  # it has not kept the lock
            else:
                with pytest.raises(SessionConflict):
                    store.open("a")

        # The parent's line is as long as the torn one that it replaces.
        (tmp_path / "a").write_bytes(HEADER + b"\n" + b"torn..." * parent_writes)
        log, (wait, go) = store.open("a"), Pipe()
        with in_child(work) as result:
            with closing(log):
                if parent_writes:
                    log.append(b"parent")
            go.send(None)
            result()
        assert list(store.lines("a")) == [HEADER, b"parent" if parent_writes else b"child"]

    @pytest.mark.parametrize("is_replaced", [False, True])
    def test_a_child_is_not_given_another_file_of_that_name(self, store, tmp_path, is_replaced):
        def work():
            with pytest.raises(SessionConflict, match="moved"):
                list(log.read())

        with closing(store.open("a")) as log:
            (tmp_path / "a").rename(tmp_path / "b")
            if is_replaced:
                store.create("a", [HEADER])
            in_a_child(work)
        assert (tmp_path / "a").exists() == is_replaced


def test_a_memory_store_works_though_its_lock_was_held():
    store = MemoryStore()
    with store._lock:
        in_a_child(lambda: store.open("a").append(b"line"))


class TestPostgres:
    def test_an_inherited_pool_is_refused_and_stays_sound(self, database):
        def work():
            for store in (inherited, PostgresStore(pool)):
                with pytest.raises(SessionError, match="after the fork"):
                    store.open("child")

        with ConnectionPool(database, min_size=1) as pool:
            inherited = PostgresStore(pool)
            inherited.open("parent")
            in_a_child(work)
            assert list(inherited.names()) == ["parent"]

    def test_a_pool_that_shares_no_connection_works(self, database):
        def open_late():
            with unopened:
                late.open("a")

        unopened = ConnectionPool(database, min_size=1, open=False)
        late = PostgresStore(unopened)
        in_a_child(open_late)
        with NullConnectionPool(database) as pool:
            store = PostgresStore(pool)
            in_a_child(lambda: store.ensure("b", HEADER))
            assert list(store.names()) == ["a", "b"]

    def test_a_parent_that_dies_in_a_transaction_leaves_no_lock_with_its_child(self, database):
        def fork_amid_a_copy():
            threading.Thread(target=store.create, args=("b", [HEADER])).start()
            while not blocker.execute(blocked).fetchall():
                time.sleep(0.01)
            if not os.fork():
                wait.poll(60)
                os._exit(0)

        blocked = "SELECT 1 FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        wait, go = Pipe()
        with PostgresStore(database, timeout=10) as store, psycopg.connect(database) as blocker:
            store.open("a")
            blocker.execute("LOCK turncontext_lines")
            try:
                in_a_child(fork_amid_a_copy)
                blocker.rollback()
                store.create("b", [HEADER, b"ours"])
            finally:
                go.send(None)
            assert list(store.lines("b")) == [HEADER, b"ours"]
