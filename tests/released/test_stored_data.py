"""What release 6639069 stored opens whole, and goes on with the bytes that it would have sent."""

import json
import shutil
from pathlib import Path

import pytest

from tests.databases import execute
from tests.released import stories
from turncontext import Session, TurnContextItem, build_settings_update_items
from turncontext.session.postgres import PostgresStore

DATA = Path(__file__).with_name("data")


def text_of(name):
    return (DATA / name).read_text(encoding="utf-8")


def records_in(log):
    """Without checksums, since the order of a value's keys differs from one process to the next."""
    return [json.loads(line) | {"crc": None} for line in log.splitlines()]


def assert_opens_whole(session):
    assert session.context == stories.BUILDING
    seen, released = stories.read_session(session), json.loads(text_of("session.json"))
    assert seen == released
    assert json.dumps(seen["changed"]) == json.dumps(released["changed"])  # the order of keys too


def test_a_log_file_opens_whole(tmp_path):
    with Session.open(shutil.copy(DATA / "session.jsonl", tmp_path)) as session:
        assert_opens_whole(session)


def test_the_same_calls_write_the_same_log(tmp_path):
    with Session.open(tmp_path / "log") as session:
        stories.fill_session(session)
    reworded = text_of("session.jsonl").replace(
        r"The earlier statements in section \"notes\" no longer apply.",
        "The notes information given earlier has been removed and is no longer valid. "
        "There is no notes information now.",
    )
    assert records_in((tmp_path / "log").read_text(encoding="utf-8")) == records_in(reworded)


def test_postgresql_rows_open_whole(database):
    execute(database, text_of("postgres.sql"))
    with PostgresStore(database) as store:
        assert list(store.names()) == ["café"]
        with Session.open("café", store=store) as session:
            assert_opens_whole(session)
            history = session.history()
        with Session.open("café", store=store) as session:
            assert session.history() == history


def test_a_baseline_opens_whole():
    baseline = TurnContextItem.from_json(text_of("baseline.json"))
    assert baseline == TurnContextItem().advance(stories.PLANNING).advance(stories.BUILDING)
    assert baseline.to_json() == text_of("baseline.json").strip()
    sent = {name: build_settings_update_items(baseline, new) for name, new in stories.NEXT.items()}
    assert sent == json.loads(text_of("baseline_updates.json"))


@pytest.mark.parametrize(("framework", "api"), stories.FRAMEWORKS)
def test_a_frameworks_history_goes_on_with_the_same_bytes(provider, framework, api):
    released = json.loads(text_of(f"{framework}_{api}.json"))
    for name, context in stories.NEXT.items():
        turn = (provider, framework, api, released["stored"], context)
        assert stories.next_request(*turn, placement="after") == released[name]
        # By default only the new turn differs: its updates now precede the user's words.
        sent = stories.next_request(*turn)
        new = next(at for at, message in enumerate(released[name]) if '"Next."' in message)
        assert sent[:new] == released[name][:new]
        assert '"Next."' in sent[-1]
        assert "<" not in sent[-1].partition('"Next."')[2]
        assert sorted("".join(sent)) == sorted("".join(released[name]))
