"""A store that remembers a closed session gives what a store that reads it in full gives."""

import pytest

from tests.databases import execute
from tests.items import assistant
from tests.samples import FIRST, SECOND
from turncontext import Session
from turncontext.integrations import ChatCompletions
from turncontext.session import LogDamageWarning, SessionNotFound, StoreUnavailable
from turncontext.session.postgres import PostgresStore
from turncontext.session.stores import postgres_log

LARGE = "x" * 50_000


@pytest.fixture
def store(proxy):
    """It has closed the session "a"."""
    with PostgresStore(proxy.url, timeout=0) as store:
        converse(store, "a", "One.")
        yield store


def converse(store, name, text, **options):
    with Session.open(name, store=store, **options) as session:
        session.start_turn(FIRST, text)
        session.record({"role": "assistant", "content": LARGE})


def seen(store, **options):
    with Session.open("a", store=store, read_only=True, **options) as session:
        return session.prompt(), session.turns, session.context, session.baseline


def traffic_of_opening(proxy, store, name="a", **options):
    proxy.bytes_to_client = proxy.round_trips = 0
    Session.open(name, store=store, **options).close()
    return proxy.round_trips, proxy.bytes_to_client > len(LARGE)


def test_reopening_takes_one_round_trip_and_reads_only_what_is_new(proxy, store, direct):
    assert traffic_of_opening(proxy, store) == (1, False)
    Session.open("a", store=direct).start_turn(SECOND, "Two.")
    assert traffic_of_opening(proxy, store) == (1, False)
    with Session.open("a", store=store) as session:
        session.compact(LARGE)
    assert traffic_of_opening(proxy, store) == (1, False)


def test_a_dialect_costs_no_round_trip(proxy, store):
    converse(store, "chat", "One.", dialect=ChatCompletions())
    assert traffic_of_opening(proxy, store, "chat", dialect=ChatCompletions()) == (1, False)


@pytest.mark.parametrize("by_another", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda session: session.start_turn(SECOND, "Two."),
        lambda session: session.rollback(),
        lambda session: session.compact("Summary."),
        lambda session: (session.compact("Summary."), session.rollback()),
        lambda session: session.add_input(LARGE * 3),
        lambda session: [session.add_input(str(number)) for number in range(120)],
    ],
    ids=["turn", "rollback", "compaction", "both", "long line", "many lines"],
)
def test_every_change_is_seen(url, store, direct, change, by_another):
    with Session.open("a", store=direct if by_another else store) as session:
        change(session)
    with PostgresStore(url) as fresh:
        assert seen(store) == seen(store) == seen(fresh)


def test_another_placement_is_not_given_the_remembered_one(store, direct):
    store.delete("a")
    converse(store, "a", "One.", dialect=ChatCompletions(role="developer"))
    inline = ChatCompletions(placement="inline")
    assert seen(store, dialect=inline) == seen(direct, dialect=inline) != seen(store)


def test_a_deleted_or_replaced_session_is_not_brought_back(store, direct):
    direct.delete("a")
    with pytest.raises(SessionNotFound):
        seen(store)
    converse(direct, "a", "Uno.")
    assert "Uno." in str(seen(store))


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE turncontext_lines SET line = set_byte(line, 40, 0) WHERE position = 1",
        "DELETE FROM turncontext_lines WHERE position = 1",
    ],
)
def test_damage_is_found_and_reported_at_every_opening(url, store, damage):
    execute(url, damage)
    for _ in range(2):
        with pytest.warns(LogDamageWarning):
            Session.open("a", store=store, read_only=True).close()


def test_a_write_in_doubt_is_seen(proxy, store):
    with Session.open("a", store=store) as session:
        proxy.cut(b"in doubt", lose="answer")
        with pytest.raises(StoreUnavailable):
            session.record(assistant("in doubt"))
    assert seen(store)[0][-1] == assistant("in doubt")


def test_the_session_closed_longest_ago_is_forgotten(proxy, store, monkeypatch):
    monkeypatch.setattr(postgres_log, "_MAX_REMEMBERED_BYTES", 2.9 * len(LARGE))
    for name in "bc":
        converse(store, name, "One.")
    assert [traffic_of_opening(proxy, store, name)[1] for name in "cba"] == [False, False, True]
