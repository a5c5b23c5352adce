"""What release 04f8ef8 stored opens whole, and goes on behind the bytes that it had sent."""

import json
from pathlib import Path

import pytest

from tests.released import shaped_stories as stories
from tests.released.shaped_stories import CHANGED, FIRST, LAST, dump_messages
from turncontext import Session, TurnContextItem, build_settings_update_items
from turncontext.codex import audit
from turncontext.testing import assert_current

DATA = Path(__file__).with_name("04f8ef8")


def load(name):
    return json.loads((DATA / f"{name}.json").read_text(encoding="utf-8"))


def list_shapes(shapes):
    return [pytest.param(shape, id=shape.name) for shape in shapes]


def list_threads():
    for framework, shapes in stories.ADAPTERS.items():
        for shape in shapes:
            yield pytest.param(framework, shape, id=f"{framework}-{shape.name}")


def write_log(name, folder):
    log = folder / "thread.jsonl"
    log.write_bytes("".join(f"{line}\n" for line in load("logs")[name]["stored"]).encode())
    return log


def assert_amends_behind_the_prefix(request, released):
    """The request for `CHANGED` keeps what was answered, and builds on the stored amendments."""
    answered = released["next"][:-1]
    assert request[: len(answered)] == answered
    added = "".join(request[len(answered) :])
    assert "tea0 = 4" in added
    assert "tea1" not in added


@pytest.mark.parametrize("name", load("baselines"))
def test_a_baseline_gives_the_same_updates(name):
    released = load("baselines")[name]
    baseline = TurnContextItem.from_json(released["stored"])
    assert dump_messages(build_settings_update_items(baseline, LAST)) == released["unchanged"]
    assert dump_messages(build_settings_update_items(baseline, CHANGED)) == released["changed"]


@pytest.mark.parametrize("shape", list_shapes(stories.LISTS))
def test_a_kept_list_goes_on(shape):
    released = load("lists")[shape.name]
    assert stories.send_next_list_turn(shape, released["stored"], LAST) == released["next"]
    request = stories.send_next_list_turn(shape, released["stored"], CHANGED)
    assert_amends_behind_the_prefix(request, released)
    assert_current(list(map(json.loads, request)), CHANGED, dialect=shape.build_dialect())


@pytest.mark.parametrize("name", load("logs"))
def test_a_log_opens_whole_and_goes_on(name, tmp_path):
    released = load("logs")[name]
    log = write_log(name, tmp_path)
    with Session.open(log) as session:
        described = stories.describe_session(session)
        assert described == {key: released[key] for key in described}
        assert session.context == LAST
        assert stories.send_next_session_turn(session.fork(), LAST) == released["next"]
        request = stories.send_next_session_turn(session, CHANGED)
        assert_amends_behind_the_prefix(request, released)
    with Session.open(log) as session:
        assert dump_messages(session.prompt()) == request
        assert_current(session.prompt(), CHANGED, dialect=session.dialect)
    assert audit(log).findings == []


@pytest.mark.parametrize("shape", list_shapes(stories.LOGS))
def test_a_log_reopens_with_its_dialect_and_rolls_back_across_its_compaction(shape, tmp_path):
    released = load("logs")[shape.name]
    with Session.open(write_log(shape.name, tmp_path), dialect=shape.build_dialect()) as session:
        assert stories.send_next_session_turn(session.fork(), LAST) == released["next"]
        assert session.context_at(1) == FIRST
        session.rollback(session.turns - 1)
        request = stories.send_next_session_turn(session, FIRST)
    first = released["first_request"]
    assert request[: len(first)] == first


@pytest.mark.parametrize(("framework", "shape"), list(list_threads()))
def test_an_adapters_thread_goes_on(provider, framework, shape):
    released = load(framework)[shape.name]
    thread = (provider, framework, shape, released["stored"])
    assert stories.send_next_adapter_turn(*thread, LAST) == released["next"]
    assert_amends_behind_the_prefix(stories.send_next_adapter_turn(*thread, CHANGED), released)
