import pytest

from tests.samples import FIRST, SECOND
from turncontext import Session
from turncontext.session import (
    MemoryStore,
    SessionExists,
    SessionNotFound,
    UnreadableLog,
    copy_session,
)
from turncontext.session.postgres import PostgresStore


@pytest.fixture
def log(tmp_path):
    with Session.open(tmp_path / "thread.jsonl") as session:
        session.start_turn(FIRST, "One \0.")
        session.compact("Summary.")
        session.start_turn(SECOND, "Two.")
    return tmp_path / "thread.jsonl"


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.rstrip(),
        lambda data: data + b"\n\n",
        lambda data: data + b'{"op":"torn',
    ],
)
def test_a_file_goes_to_the_database_is_continued_and_comes_back(log, database, resave):
    expected = Session.open(log, read_only=True).fork()
    log.write_bytes(resave(log.read_bytes()))
    with PostgresStore(database) as store:
        copy_session(log, "thread-42", target=store)
        for session in (expected, Session.open("thread-42", store=store)):
            session.rollback(2)
            session.start_turn(FIRST, "Three.")
        copy_session("thread-42", log.with_stem("back"), source=store)
    with Session.open(log.with_stem("back")) as back:
        assert back.prompt() == expected.prompt()


def test_a_copy_is_exact_private_and_works_beside_a_writer(log):
    copy = log.with_stem("copy")
    with Session.open(log):
        copy_session(log, copy)
    assert copy.read_bytes() == log.read_bytes()
    assert copy.stat().st_mode & 0o777 == 0o600


def test_what_cannot_be_copied_leaves_no_trace(log):
    source, target = MemoryStore(), MemoryStore()
    source.create("notes", [b"not a log"])
    with pytest.raises(UnreadableLog):
        copy_session("notes", source=source, target=target)
    with pytest.raises(SessionNotFound):
        copy_session("absent", source=source, target=target)
    with pytest.raises(SessionExists):
        copy_session(log)
    assert (list(source.names()), list(target.names())) == (["notes"], [])
