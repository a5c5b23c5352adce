"""The log knows each request's role and placement, and a session keeps the latest."""

import json
import random
import zlib

import pytest

from tests.formats import WRITERS, every_format
from turncontext import CollaborationMode, Permissions, Session, TurnContext
from turncontext.codex import audit, replay, timeline
from turncontext.integrations import AnthropicMessages, ChatCompletions
from turncontext.session import HEADER, FileStore, LogDamageWarning

FILES = FileStore(sync=False)
BUILD = TurnContext(permissions=Permissions("workspace-write"))
PLAN = BUILD.replace(collaboration_mode=CollaborationMode("plan"))
OK = {"role": "assistant", "content": "OK."}
DEVELOPER = ChatCompletions(role="developer", placement="before")
INLINE = ChatCompletions(role="user", placement="inline")
AFTER = ChatCompletions(role="developer", placement="after")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.jsonl"


def shape_of(dialect):
    return dialect.role, dialect.placement


def take_turn(log, dialect, context):
    with Session.open(log, store=FILES, dialect=dialect) as session:
        session.start_turn(context, "Go.")
        request = session.prompt()
        session.record(OK)
    return request


@every_format
@pytest.mark.parametrize("seed", range(3))
def test_every_request_replays_as_it_was_sent(w, seed, log):
    chance = random.Random(seed)
    roles = {"anthropic": ["user", "system"], "chat": ["developer", "system", "user"]}
    roles = roles.get(w.api, [w.kind().role, "user"])
    started = []
    surviving = []
    for number in range(12):
        placement = chance.choice(["before", "after", "inline"])
        dialect = w.kind(role=chance.choice(roles), placement=placement)
        with Session.open(log, store=FILES, dialect=dialect) as session:
            if number % 4 == 3:
                session.compact("Summary.")
            if number % 5 == 4:
                session.rollback(2)
                del surviving[-2:]
            session.start_turn(chance.choice([PLAN, BUILD]), f"Turn {number}.")
            started.append(session.prompt())
            surviving.append(started[-1])
            session.record(w.reply())

    fork_log = log.with_name("fork.jsonl")
    with Session.open(log, store=FILES) as session, session.fork(fork_log, turn=6) as fork:
        assert [session.request_at(n + 1) for n in range(session.turns)] == surviving
        assert [fork.request_at(n + 1) for n in range(6)] == surviving[:6]
    assert [replay(log, n + 1).history for n in range(12)] == started
    assert audit(log).findings == audit(fork_log).findings == timeline(log).findings == []


@pytest.mark.parametrize("plain", [None, ChatCompletions()])
@pytest.mark.parametrize(
    "last_call",
    [lambda s: None, lambda s: s.compact("Summary."), Session.rollback, lambda s: s.rollback(2)],
)
def test_a_plain_reopen_keeps_the_latest_shape(log, plain, last_call):
    take_turn(log, DEVELOPER, PLAN)
    take_turn(log, INLINE, BUILD)
    with Session.open(log) as session:
        last_call(session)
        pending = session.pending_request()
    with Session.open(log, dialect=plain) as session:
        assert shape_of(session.dialect) == shape_of(INLINE)
        assert session.prompt() == pending


def test_a_statement_in_a_role_that_was_given_up_is_restated_even_after_a_rollback(log):
    take_turn(log, DEVELOPER, PLAN)
    take_turn(log, DEVELOPER, PLAN)
    with Session.open(log, dialect=ChatCompletions(role="user", placement="before")) as session:
        session.rollback()
        session.start_turn(PLAN, "Again.")
        assert "mode is plan" in str([m for m in session.prompt() if m["role"] == "user"])


@pytest.mark.parametrize("placement", ["before", "after", "inline"])
def test_a_stored_system_turn_is_placed_validly_once_the_role_is_the_users(log, placement):
    take_turn(log, AnthropicMessages(role="system"), PLAN)
    request = take_turn(log, AnthropicMessages(role="user", placement=placement), PLAN)
    roles = [message["role"] for message in request]
    assert roles[0] == "user"
    for index, role in enumerate(roles):
        if role == "system":
            assert (roles[index - 1], roles[index + 1]) == ("user", "assistant")
    assert "mode is plan" in str([message for message in request if message["role"] == "user"])


def test_a_retry_in_another_shape_is_logged_although_nothing_is_missing(log):
    with Session.open(log, dialect=DEVELOPER) as session:
        session.start_turn(PLAN, "Go.")
        refused = session.prompt()
    with Session.open(log, dialect=AFTER) as session, session.fork() as fork:
        for one in (session, fork):
            retried = one.prompt()
            one.record(OK)
            assert one.request_at(1) == retried != refused
        size = log.stat().st_size
        session.prompt()
        assert log.stat().st_size == size


def test_a_reply_that_is_recorded_in_another_shape_answers_the_request_that_was_sent(log):
    with Session.open(log, dialect=DEVELOPER) as session:
        session.start_turn(PLAN, "Go.")
        sent = session.prompt()
    with Session.open(log, dialect=INLINE) as session:
        session.record(OK)
        assert session.request_at(1) == sent


@pytest.mark.parametrize("read_only", [True, False])
def test_looking_in_another_shape_changes_nothing(log, read_only):
    sent = take_turn(log, DEVELOPER, PLAN)
    stored = log.read_bytes()
    with Session.open(log, dialect=INLINE, read_only=read_only) as session:
        assert [message["role"] for message in session.pending_request()] == ["user", "assistant"]
        assert session.request_at(1) == sent
    assert log.read_bytes() == stored


def test_a_fork_and_a_sub_agent_keep_the_parents_current_shape(log, tmp_path):
    take_turn(log, DEVELOPER, PLAN)
    with Session.open(log, dialect=INLINE, read_only=True) as session:
        session.fork(tmp_path / "fork", turn=0).close()
        with session.spawn(BUILD, "Look.", name=tmp_path / "child") as child:
            sent = child.prompt()
            child.record(OK)
    take_turn(tmp_path / "child", AFTER, BUILD)
    assert replay(tmp_path / "child", 1).history == sent
    with Session.open(tmp_path / "fork") as fork:
        assert shape_of(fork.dialect) == shape_of(INLINE)


def test_losing_the_record_that_changed_the_shape_does_not_lose_the_shape(log):
    take_turn(log, DEVELOPER, PLAN)
    take_turn(log, INLINE, BUILD)
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join(lines[:3] + lines[4:]))
    with pytest.warns(LogDamageWarning), Session.open(log) as session:
        assert shape_of(session.dialect) == shape_of(INLINE)


def test_a_log_of_format_1_with_chat_messages_goes_on_in_another_shape(log):
    asked = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}
    answered = {"role": "assistant", "content": "A cat.", "tool_calls": None, "refusal": None}
    entries = [{"by": "user", "item": asked}, {"by": "model", "item": answered}]
    record = {"op": "turn", "seq": 1, "turns": 1, "started": 1, "entries": entries}
    body = json.dumps(record, separators=(",", ":")).encode()[:-1]
    log.write_bytes(HEADER + b"\n" + body + b',"crc":"%08x"}\n' % zlib.crc32(body))
    sent = take_turn(log, WRITERS[0].kind(placement="inline"), PLAN)
    with Session.open(log) as session:
        assert session.history()[:2] == [asked, answered]
        assert session.request_at(2) == sent
        assert session.dialect.placement == "inline"
