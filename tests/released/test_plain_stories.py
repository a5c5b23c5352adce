"""What release 6639069 stored opens whole, and goes on with the bytes that it would have sent."""

import json
import shutil
from pathlib import Path

import pytest

from tests.databases import execute
from tests.released import plain_stories as stories
from tests.released.frameworks import FRAMEWORKS
from turncontext import Session, TurnContextItem, build_settings_update_items
from turncontext.session.postgres import PostgresStore

DATA = Path(__file__).with_name("6639069")


def text_of(name):
    return (DATA / name).read_text(encoding="utf-8")


def assert_opens_whole(session):
    assert session.context == stories.BUILDING
    seen = stories.read_session(session)
    released = json.loads(text_of("session.json"))
    assert seen == released
    assert json.dumps(seen["changed"]) == json.dumps(released["changed"])  # the order of keys too


def test_a_log_file_opens_whole(tmp_path):
    with Session.open(shutil.copy(DATA / "session.jsonl", tmp_path)) as session:
        assert_opens_whole(session)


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
    sent = {name: build_settings_update_items(baseline, new) for name, new in stories.NEXT.items()}
    assert sent == json.loads(text_of("baseline_updates.json"))


@pytest.mark.parametrize(("framework", "api"), FRAMEWORKS)
def test_a_frameworks_history_goes_on_with_the_same_bytes(provider, framework, api):
    released = json.loads(text_of(f"{framework}_{api}.json"))
    for name, context in stories.NEXT.items():
        turn = (provider, framework, api, released["stored"], context)
        assert stories.send_next_turn(*turn, placement="after") == released[name]
        # By default only the new turn differs: its updates precede the user's words.
        sent = stories.send_next_turn(*turn)
        new = next(at for at, message in enumerate(released[name]) if '"Next."' in message)
        assert sent[:new] == released[name][:new]
        assert '"Next."' in sent[-1]
        assert "<" not in sent[-1].partition('"Next."')[2]
        assert sorted("".join(sent)) == sorted("".join(released[name]))
