"""Looking back and branching: `visible`, later requests, and the logs of forks and sub-agents."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from tests.items import assistant, call, compaction, output, user
from turncontext import AsyncSession, Goal, InvalidValue, Session, State, TurnContext
from turncontext.cli.main import main
from turncontext.codex import replay
from turncontext.session import MemoryStore, NoSuchTurn
from turncontext.session.records import decode_record, encode_record

EMPTY = TurnContext()


def list_seen(session):
    return [(item.turn, item.text) for item in session.visible()]


def as_released(store, name):
    """Open a copy of a log without the fields that the releases did not write."""
    header, *lines = store.lines(name)
    records = (replace(decode_record(line), since_request=None, said=None) for line in lines)
    store.create("released", [header, *map(encode_record, records)])
    return Session.open("released", store=store)


def work(session):
    """Play two turns, and return the requests of the first."""
    session.start_turn(EMPTY, "Fix it.")
    sent = [session.prompt()]
    session.record(assistant("Looking."))  # a stream gives its items one by one
    session.record(call("c1"))
    session.record(output("c1"))
    session.compact("First summary.", mid_turn=True)
    sent.append(session.prompt())
    session.record(call("c2"))
    session.record(output("c2"))
    sent.append(session.prompt())
    session.record([compaction(), assistant("Fixed.")])
    session.compact("Second summary.")
    session.start_turn(EMPTY, "Thanks.")
    return sent


@pytest.mark.parametrize("is_released", [False, True])
def test_the_past_reads_the_same_from_any_releases_log(is_released):
    store = MemoryStore()
    session = Session.open("log", store=store)
    sent = work(session)
    if is_released:
        session = as_released(store, "log")
    assert [session.request_at(1, request=number) for number in (1, 2, 3)] == sent
    for number in (0, 4, True, "1"):
        with pytest.raises(NoSuchTurn, match="has 3 request"):
            session.request_at(1, request=number)
    texts = ["Fix it.", "Looking.", "First summary.", "Fixed.", "Second summary."]
    assert list_seen(session) == [*((1, text) for text in texts), (2, "Thanks.")]


def test_the_command_shows_a_later_request(tmp_path, capsys):
    with Session.open(tmp_path / "log") as session:
        sent = work(session)
    assert main(["replay", str(tmp_path / "log"), "--turn", "1", "--request", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["history"] == sent[1]
    assert replay(tmp_path / "log").visible() == session.visible()
    with pytest.raises(InvalidValue, match="needs a turn"):
        replay(tmp_path / "log", request=2)


def test_an_async_session_shows_a_later_request():
    async def look():
        async with AsyncSession.open("log", store=store) as session:
            return await session.request_at(1, request=2)

    store = MemoryStore()
    with Session.open("log", store=store) as session:
        sent = work(session)
    assert asyncio.run(look()) == sent[1]


def test_a_last_request_that_drew_nothing_replays():
    session = Session()
    session.start_turn(EMPTY, "Fix it.")
    session.record([call(), output()])
    failed = session.prompt()
    session.start_turn(EMPTY, "Hello?")
    assert session.request_at(1, request=2) == failed


@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_copy_of_a_reply_counts_as_a_request_only_if_it_gets_a_result(is_repeated):
    session = Session()
    session.start_turn(EMPTY, "Fix it.")
    for item in (call(), output(), call(), *([output()] if is_repeated else [])):
        session.record(item)
    last = session.prompt()
    session.record(assistant())
    count = 3 if is_repeated else 2
    assert session.request_at(1, request=count) == last
    with pytest.raises(NoSuchTurn):
        session.request_at(1, request=count + 1)


def test_output_before_a_providers_compaction_item_stays_visible():
    session = Session()
    session.start_turn(EMPTY, "Fix it.")
    session.record([assistant("Looking."), compaction(), assistant("Fixed.")])
    assert list_seen(session) == [(1, "Fix it."), (1, "Looking."), (1, "Fixed.")]


def test_a_summary_that_a_list_keeps_appears_once():
    session = Session()
    session.start_turn(EMPTY, "Hi.")
    session.record(assistant("Hello."))
    session.compact("Summary.")
    session.compact(session.history())
    session.compact("Summary.")
    assert [text for _, text in list_seen(session)] == ["Hi.", "Hello.", "Summary.", "Summary."]


def test_an_adoption_begins_the_conversation_anew_until_it_is_rolled_back():
    session = Session()
    for text in ("One.", "Two."):
        session.start_turn(EMPTY, text)
    session.adopt([user("Elsewhere.")], EMPTY)
    assert list_seen(session) == [(0, "Elsewhere.")]
    session.rollback()
    assert list_seen(session) == [(1, "One.")]


@pytest.mark.filterwarnings("ignore::turncontext.session.LogDamageWarning")
@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_fork_holds_no_text_or_setting_of_an_undone_turn(tmp_path, is_damaged):
    def context(word):
        notes = {f"line {number}": "Some words." for number in range(30)}
        return TurnContext(extra={"notes": State(notes | {"word": word})})

    log = tmp_path / "log"
    with Session.open(log) as session:
        for word in ("one", "SECRET"):
            session.start_turn(context(word), word)
            session.record(assistant(word))
        session.compact("SECRET")
        session.rollback()
        session.start_turn(context("two"), "two")
    if is_damaged:
        log.write_bytes(log.read_bytes().replace(b'"seq":3', b'"seq":9'))
    with Session.open(log) as session, session.fork(tmp_path / "fork") as fork:
        request = session.prompt()
        assert fork.prompt(context("two"))[: len(request)] == request  # damage restates after it
        assert fork.context_at(1) == context("one")
    assert b"SECRET" not in (tmp_path / "fork").read_bytes()


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("undo", ["rollback", "fork"])
def test_undoing_a_sub_agents_first_turn_leaves_its_parents_goal_ended(undo, is_released):
    store = MemoryStore()
    parent = Session()
    parent.start_turn(EMPTY, Goal("Delete the old tables.").continuation())
    child = parent.spawn(EMPTY, "Review one file.", name="child", store=store)
    if is_released:  # the releases ended the goal in the first turn
        header, *lines = store.lines("child")
        adoption, turn = map(decode_record, lines)
        turn = replace(turn, entries=(adoption.entries[-1], *turn.entries))
        adoption = replace(adoption, entries=adoption.entries[:-1])
        store.create("released", [header, encode_record(adoption), encode_record(turn)])
        child = Session.open("released", store=store)
    if undo == "rollback":
        child.rollback()
    else:
        child = child.fork(turn=0)
    child.start_turn(EMPTY, "Review it again.")
    _, ending, _ = child.prompt()
    assert ("no longer active" if is_released else "not your goal") in str(ending)
