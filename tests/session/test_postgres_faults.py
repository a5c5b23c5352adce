"""Cut connections, crashes and refused logins, on a cluster that these tests start themselves."""

import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from psycopg.conninfo import make_conninfo
from psycopg_pool import ConnectionPool, NullConnectionPool

from tests.databases import execute
from tests.items import all_texts, assistant
from tests.samples import FIRST
from turncontext import Session, SessionConflict
from turncontext.session import HEADER, SessionError, StoreUnavailable
from turncontext.session.postgres import PostgresStore

EITHER_LOSS = pytest.mark.parametrize("lose", ["request", "answer"])


@pytest.fixture(params=["url", "pool", "null pool"])
def proxied(proxy, request):
    if request.param == "url":
        with PostgresStore(proxy.url) as store:
            yield store
    else:
        kind, size = (ConnectionPool, 1) if request.param == "pool" else (NullConnectionPool, 0)
        with kind(proxy.url, min_size=size) as pool:
            yield PostgresStore(pool)


def texts(name, store):
    return all_texts(Session.open(name, store=store, read_only=True).history())


@EITHER_LOSS
def test_an_append_that_is_cut_off_is_stored_once(proxy, proxied, direct, lose):
    session = Session.open("a", store=proxied)
    expected = [f"item {number}" for number in range(10)]
    for text in expected:
        proxy.cut(text.encode(), lose=lose)
        session.record(assistant(text))
    assert proxy.cuts == 10
    assert texts("a", direct) == all_texts(session.history()) == expected


def test_a_rival_with_the_same_bytes_is_not_mistaken_for_a_lost_answer(proxy, proxied, direct):
    session, rival = Session.open("a", store=proxied), Session.open("a", store=direct)
    proxy.cut(b"same", lose="request", then=lambda: rival.record(assistant("same")))
    with pytest.raises(SessionConflict):
        session.record(assistant("same"))
    assert texts("a", direct) == ["same"]


def test_an_append_that_a_rival_has_built_on_is_still_acknowledged(proxy, proxied, direct):
    session = Session.open("a", store=proxied)
    proxy.cut(
        b"ours", lose="answer", then=lambda: Session.open("a", store=direct).record(assistant("b"))
    )
    session.record(assistant("ours"))
    assert texts("a", direct) == ["ours", "b"]


@EITHER_LOSS
@pytest.mark.parametrize("repeats", [True, False])
def test_after_giving_up_nothing_is_applied_twice_or_passed_over(proxy, direct, lose, repeats):
    with PostgresStore(proxy.url, timeout=0.05) as store:
        session = Session.open("a", store=store)
        proxy.cut(b"in doubt", lose=lose, then=lambda: setattr(proxy, "refuses", True))
        with pytest.raises(StoreUnavailable):
            session.record(assistant("in doubt"))
        assert session.history() == []
        proxy.refuses = False
        if repeats:
            session.record(assistant("in doubt"))
            assert texts("a", direct) == all_texts(session.history()) == ["in doubt"]
        elif lose == "request":
            session.record(assistant("other"))
            assert texts("a", direct) == ["other"]
        else:
            with pytest.raises(SessionConflict, match="cut off"):
                session.record(assistant("other"))
            assert texts("a", direct) == ["in doubt"]


def test_a_refusal_after_a_lost_answer_admits_the_doubt(proxy, proxied, url):
    session = Session.open("a", store=proxied)
    refuse = "ALTER TABLE turncontext_lines ADD CHECK (false) NOT VALID"
    proxy.cut(b"private", lose="answer", then=lambda: execute(url, refuse))
    with pytest.raises(StoreUnavailable, match="check constraint"):
        session.record(assistant("private"))


@EITHER_LOSS
@pytest.mark.parametrize("marker", [b"CREATE TABLE", b"COMMIT", b'"turncontext"'])
def test_a_first_open_that_is_cut_off_succeeds(proxy, proxied, direct, lose, marker):
    proxy.cut(marker, lose=lose)
    proxied.open("a")
    assert proxy.cuts == 1
    assert list(direct.lines("a")) == [HEADER]


@pytest.mark.parametrize(
    ("marker", "lose"), [(b"middle", "request"), (b"COMMIT", "request"), (b"COMMIT", "answer")]
)
def test_a_copy_that_is_cut_off_is_stored_whole_and_once(proxy, proxied, direct, marker, lose):
    direct.open("makes the tables")
    lines = [HEADER, *[b"x" * 1000] * 100, b"middle", b"last"]
    proxy.cut(marker, lose=lose)
    proxied.create("a", iter(lines))
    assert proxy.cuts == 1
    assert list(direct.lines("a")) == lines


def test_a_repeated_delete_spares_a_new_session_of_that_name(proxy, proxied, direct):
    direct.open("a")
    proxy.cut(b"DELETE", lose="answer", then=lambda: direct.create("a", [HEADER, b"new"]))
    proxied.delete("a")
    assert list(direct.lines("a")) == [HEADER, b"new"]


def test_opening_is_one_round_trip_and_reads_from_the_last_compaction(proxy, direct):
    with Session.open("a", store=direct) as session:
        for _ in range(20):
            session.start_turn(FIRST, "Go.")
            session.record(assistant("x" * 100_000))
            session.compact("Summary.")
        session.start_turn(FIRST, "Last.")
    with PostgresStore(proxy.url) as store:
        list(store.names())  # connects
        proxy.bytes_to_client = proxy.round_trips = 0
        assert Session.open("a", store=store).history() == session.history()
        assert proxy.round_trips == 1
        assert proxy.bytes_to_client < 20_000


def test_a_crash_of_the_server_loses_nothing_and_no_call_fails(cluster, direct):
    def work(name):
        session, written = Session.open(name, store=direct), []
        while not written or not stop.is_set():
            written.append(str(len(written)))
            session.record(assistant(written[-1]))
            under_way.set()
        session.record(assistant("after"))
        return [*written, "after"]

    under_way, stop = threading.Event(), threading.Event()
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(work, "abcd")
        try:
            assert under_way.wait(30)
            time.sleep(0.2)
            cluster.crash()
            cluster.start()
        finally:
            stop.set()
        assert list(results) == [texts(name, direct) for name in "abcd"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"password": "s3cr3t-not"}, "password authentication failed"),
        ({"dbname": "absent"}, '"absent" does not exist'),
        ({"port": 1}, "No such file"),
        ({"sslmode": "perhaps"}, "sslmode"),
        ({"connect_timeout": "soon"}, "connect_timeout"),
        ({}, "permission denied"),
    ],
)
def test_a_refusal_gives_its_reason_at_once_and_no_password(url, change, reason, caplog):
    login = {"user": f"role_{uuid4().hex}", "password": "s3cr3t"}
    execute(url, "CREATE ROLE {user} LOGIN PASSWORD '{password}'".format(**login))
    store = PostgresStore(make_conninfo(url, **{**login, **change}), timeout=86_400)
    with caplog.at_level("DEBUG"), pytest.raises(SessionError, match=reason) as caught:
        Session.open("a", store=store)
    assert "s3cr3t" not in "".join([*traceback.format_exception(caught.value), caplog.text])


@pytest.mark.parametrize("grants", ["SELECT", "SELECT, INSERT, DELETE"])
def test_a_role_needs_only_the_documented_rights(url, direct, grants):
    Session.open("a", store=direct).record(assistant("one"))
    role = f"role_{uuid4().hex}"
    execute(url, f"CREATE ROLE {role} LOGIN PASSWORD 'p'")
    execute(url, f"GRANT {grants} ON turncontext_sessions, turncontext_lines TO {role}")
    with PostgresStore(make_conninfo(url, user=role, password="p")) as store:
        assert texts("a", store) == ["one"]
        if grants != "SELECT":
            Session.open("a", store=store).fork("b").record(assistant("two"))
            store.delete("a")
            assert texts("b", store) == ["one", "two"]
