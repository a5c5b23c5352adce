"""The log on disk: cuts, damage, full disks, killed writers and other writers (P5)."""

import errno
import json
import multiprocessing
import os
import random
import stat
import subprocess
import sys
import time
import zlib
from pathlib import Path

import pytest

from tests.items import all_texts, assistant, call, compaction, output, sections, user
from tests.samples import FIRST, PAIRS
from turncontext import (
    CollaborationMode,
    Fragment,
    InvalidValue,
    Session,
    SessionConflict,
    TurnContext,
)
from turncontext.session import (
    HEADER,
    FileStore,
    LogDamageWarning,
    SessionError,
    SessionExists,
    SessionNotFound,
    UnreadableLog,
)
from turncontext.session.stores import files

PLAN = TurnContext(collaboration_mode=CollaborationMode("plan", "Plan."))
UNSYNCED = FileStore(sync=False)
OPERATIONS = [
    lambda session: session.start_turn(PLAN, "Café?"),
    lambda session: session.record(call()),
    lambda session: session.start_turn(TurnContext(), "Two."),
    lambda session: session.compact("Summary."),
    lambda session: session.start_turn(TurnContext(), "Three."),
    lambda session: session.rollback(1),
    lambda session: session.rollback(1),
]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "thread.jsonl"


def write_turns(log, count=4):
    with Session.open(log, store=UNSYNCED) as session:
        for turn in range(1, count + 1):
            session.start_turn(FIRST, f"Question {turn}.")
            session.record(assistant(f"Answer {turn}."))
        return session.history()


def reopened(log):
    with Session.open(log, read_only=True) as session:
        return session.history()


def test_it_is_private_json_lines_with_the_documented_checksum(log):
    write_turns(log)
    header, *lines = log.read_bytes().splitlines()
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    dialect = {"name": "responses", "role": "developer", "placement": "before"}
    assert json.loads(header) == {"format": "turncontext", "version": 2, "dialect": dialect}
    assert [json.loads(line)["op"] for line in lines] == ["turn", "record"] * 4
    for line in lines:
        assert json.loads(line)["crc"] == f"{zlib.crc32(line.rpartition(b',')[0]):08x}"


def test_unchanged_settings_are_not_written_again(log):
    write_turns(log, 1)
    size = log.stat().st_size
    with Session.open(log) as session:
        session.update(FIRST)
        session.prompt(FIRST)
        assert log.stat().st_size == size
        session.start_turn(FIRST, "Again.")
    assert log.stat().st_size - size < 250


def test_each_operation_is_synced_before_it_returns(log, monkeypatch):
    synced = []
    with Session.open(log) as session:
        monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(log.stat().st_size))
        session.start_turn(PLAN, "Hello.")
    assert synced == [log.stat().st_size]


def format_1(log, lines):
    """Every later release must pass the tests of this with the same files."""
    stored = Path(__file__).with_name("format_1.jsonl").read_bytes()
    log.write_bytes(b"".join(stored.splitlines(keepends=True)[:lines]))


def test_the_compactions_of_format_1_open(log):
    format_1(log, lines=24)
    assert compaction() in reopened(log)
    format_1(log, lines=25)
    with Session.open(log) as session:
        assert session.visible()[-1].text == "As given."


@pytest.mark.parametrize("lines", [22, None])  # the last four lines are a turn that is rolled back
def test_a_log_of_format_1_opens_whole(log, lines):
    format_1(log, lines)
    expected = json.loads(Path(__file__).with_name("format_1_expected.json").read_text())
    with Session.open(log) as session:
        assert session.history() == expected["history"]
        assert session.request_at(1) == expected["first_request"]
        assert session.context.permissions.sandbox == "workspace-write"
        session.rollback(session.turns)
        assert session.history() == expected["before_any_turn"]


def test_cut_at_every_byte(log):
    with Session.open(log, store=UNSYNCED) as session:
        histories = {0: []}
        for operation in OPERATIONS:
            operation(session)
            histories[log.stat().st_size - 1] = session.history()  # whole, even with no newline
    data = log.read_bytes()
    for cut in range(len(data) + 1):
        log.write_bytes(data[:cut])
        expected = histories[max(size for size in histories if size <= cut)]
        with Session.open(log, store=UNSYNCED) as session:
            assert session.history() == expected, cut
            session.record(assistant("Next."))
        assert reopened(log) == [*expected, assistant("Next.")], cut
        assert all(map(json.loads, log.read_bytes().splitlines()))


@pytest.mark.parametrize("end", [b"\n", b""])
def test_a_reformatted_last_line_is_named_as_such_and_stays_on_disk(log, end):
    write_turns(log, 1)
    *lines, last = log.read_bytes().splitlines()
    spaced = json.dumps(json.loads(last)).encode()
    log.write_bytes(b"\n".join([*lines, spaced]) + end)
    with pytest.warns(LogDamageWarning, match="line 3 .* edited or reformatted"):
        session = Session.open(log)
    with session:
        session.start_turn(FIRST, "Again.")
    assert log.read_bytes().splitlines()[2] == spaced


def test_a_file_with_a_part_of_any_header_is_an_empty_log(log, monkeypatch):
    monkeypatch.delattr(os, "link")
    torn, header = b'{"format":"turncontext","version":2,"a":{"b":"}"}}', HEADER[:-1] + b',"c":1}'
    for cut in range(len(torn)):
        log.write_bytes(torn[:cut])
        assert reopened(log) == []
        UNSYNCED.ensure(str(log), header)
        assert log.read_bytes() == header + b"\n"


WRITER = """
import itertools, sys
from turncontext import Environment, Session, TurnContext
with Session.open(sys.argv[1]) as session:
    for turn in itertools.islice(itertools.count(session.turns + 1), 2000):
        session.start_turn(TurnContext(environment=Environment(f"/{turn}")), "x" * 200_000)
        print(turn, flush=True)
        if turn % 3 == 0:
            session.compact("Summary.")
"""


def test_killed_writers_lose_nothing_that_was_acknowledged(log):
    seeded = random.Random(0)
    for _ in range(6):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER, log], stdout=subprocess.PIPE
        ) as writer:
            first = writer.stdout.readline()
            with pytest.raises(SessionConflict):
                Session.open(log)
            time.sleep(seeded.uniform(0, 0.05))
            writer.kill()
            acknowledged = int((first + writer.stdout.read()).split()[-1])
        with Session.open(log) as session:
            assert session.turns in (acknowledged, acknowledged + 1)
            assert f"<cwd>/{session.turns}</cwd>" in "".join(all_texts(session.prompt()))


class TestFailedWrites:
    def test_a_real_limit_on_the_files_size(self, log):
        script = """
import resource, signal, sys
from turncontext import Session, TurnContext
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
with Session.open(sys.argv[1]) as session:
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    try:
        session.start_turn(TurnContext(), "x" * 5000)
    except OSError:
        session.start_turn(TurnContext(), f"After {session.turns} turns.")
"""
        subprocess.run([sys.executable, "-B", "-c", script, log], check=True)
        assert reopened(log) == [user("After 0 turns.")]

    @pytest.mark.parametrize("failing", ["write", "fsync"])
    @pytest.mark.parametrize("index", range(len(OPERATIONS)))
    def test_each_operation_leaves_the_session_as_it_was(self, log, monkeypatch, failing, index):
        write = os.write

        def full_disk(descriptor, data=b""):
            write(descriptor, data[:20])
            raise OSError(errno.ENOSPC, "No space left on device")

        with Session.open(log) as session:
            for operation in OPERATIONS[:index]:
                operation(session)
            before = (session.history(), session.context, log.read_bytes())
            with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
                patch.setattr(os, failing, full_disk)
                OPERATIONS[index](session)
            assert (session.history(), session.context, log.read_bytes()) == before
            OPERATIONS[index](session)
            assert reopened(log) == session.history()


class TestDamage:
    @pytest.mark.parametrize(
        "damage",
        [
            lambda line: line.replace(b"Answer 2", b"Answer 7"),
            lambda line: line[:30] + b"\0" * 40 + line[70:],
            lambda line: b"\0" * len(line),
            lambda line: line[:-1] + b"x",
            lambda line: line[:50] + b"\n",
            lambda line: b"",
        ],
        ids=["a byte", "NULs", "NULs over the newline", "the newline", "cut short", "deleted"],
    )
    def test_in_the_middle(self, log, damage):
        history = write_turns(log)
        with Session.open(log) as session:
            context = session.context
        lines = log.read_bytes().splitlines(keepends=True)
        lines[4] = damage(lines[4])
        log.write_bytes(damaged := b"".join(lines))
        history.remove(assistant("Answer 2."))
        for _ in range(2):  # the second opening must not restate again
            with (
                pytest.warns(LogDamageWarning, match="line 5 ") as caught,
                Session.open(log) as session,
            ):
                request = session.prompt(context)
            assert len(caught) == 1
            assert request[: len(history)] == history
            assert sections(request[len(history) :]) == list(PAIRS)
        assert log.read_bytes().startswith(damaged)

    @pytest.mark.parametrize("end", [b"x", b"\0"])
    def test_a_last_record_that_may_have_been_acknowledged_stays_on_disk(self, log, end):
        write_turns(log)
        log.write_bytes(damaged := log.read_bytes()[:-1] + end)
        with pytest.warns(LogDamageWarning, match="line 9 "), Session.open(log) as session:
            session.add_input("More.")
        assert log.read_bytes().startswith(damaged + b"\n")

    @pytest.mark.filterwarnings("ignore::turncontext.session.LogDamageWarning")
    @pytest.mark.parametrize("lost", range(1, len(OPERATIONS) + 1))
    def test_whichever_record_is_lost_the_session_stays_usable_and_true(self, log, lost):
        with Session.open(log) as session:
            for operation in [*OPERATIONS, OPERATIONS[0]]:
                operation(session)
        lines = log.read_bytes().splitlines(keepends=True)
        lines[lost] = lines[lost].replace(b'"seq"', b'"sex"')
        log.write_bytes(b"".join(lines))
        with Session.open(log) as session:
            assert session.turns == 2
            while session.turns:
                session.rollback(1)
                request = session.prompt(PLAN)
                assert "mode is plan" in [t for t in all_texts(request) if "<collab" in t][-1]
                assert reopened(log) == request

    def test_a_line_written_twice_counts_once(self, log):
        history = write_turns(log)
        log.write_bytes(log.read_bytes() + log.read_bytes().splitlines(keepends=True)[-1])
        with pytest.warns(LogDamageWarning, match="repeats"):
            assert reopened(log) == history


@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\n\n"),
        lambda data: data.rstrip(),
    ],
    ids=["BOM and CRLF", "blank lines", "no final newline"],
)
def test_a_log_that_went_through_an_editor(log, save):
    history = write_turns(log)
    log.write_bytes(save(log.read_bytes()))
    with Session.open(log) as session:
        session.add_input("More.")
    assert reopened(log) == [*history, user("More.")]


@pytest.mark.parametrize("chunk", [1, 7, 19, 20, 64])
def test_lines_and_checkpoints_that_straddle_a_read(log, monkeypatch, chunk):
    with Session.open(log) as session:
        for operation in OPERATIONS:
            operation(session)
    monkeypatch.setattr(files, "_CHUNK", chunk)
    opened = FileStore().open(str(log), read_only=True)
    assert [line for _, line in opened.read()] == log.read_bytes().splitlines()
    assert [opened.line_number(position) for position in opened.checkpoints()] == [8, 5]
    opened.close()


@pytest.mark.parametrize(
    "text", ["\0\x1b\r\n\u2028\ufeff\U0010ffff", '"}\n{"op":"checkpoint",', ""]
)
def test_any_text_round_trips(log, text):
    with Session.open(log) as session:
        session.start_turn(TurnContext(), text)
        session.record([call(), output(text=text)])
    assert reopened(log) == [user(text), call(), output(text=text)]


def test_a_lone_surrogate_is_refused_before_anything_is_written(log):
    with Session.open(log) as session:
        before = log.read_bytes()
        for operation in (
            session.add_input,
            session.compact,
            lambda t: session.start_turn(PLAN, t),
        ):
            with pytest.raises(InvalidValue, match="surrogate"):
                operation("\ud800")
        assert log.read_bytes() == before


class TestOtherPeoplesFiles:
    @pytest.mark.parametrize(
        ("content", "message"),
        [
            (b"Shopping list", "not a turncontext log"),
            (b'{"type":"session_meta"}\n{"torn', "not a turncontext log"),
            (b'{"format":"turncontext","version":2}\n{"torn', "format 2.*upgrade"),
        ],
    )
    def test_they_are_refused_and_left_untouched(self, log, content, message):
        log.write_bytes(content)
        with pytest.raises(UnreadableLog, match=message):
            Session.open(log)
        assert (log.read_bytes(), os.listdir(log.parent)) == (content, [log.name])

    def test_a_fork_never_overwrites(self, log):
        log.write_bytes(b"")
        with pytest.raises(SessionExists):
            Session().fork(log)
        assert (log.read_bytes(), os.listdir(log.parent)) == (b"", [log.name])

    def test_reading_creates_nothing(self, log):
        with pytest.raises(SessionNotFound):
            Session.open(log, read_only=True)
        assert not log.exists()

    def test_one_writer_under_any_name_and_any_number_of_readers(self, log):
        log.with_name("alias").symlink_to(log)
        with Session.open(log) as writer:
            writer.update(PLAN)
            with pytest.raises(SessionConflict):
                Session.open(log.with_name("alias"))
            before = log.read_bytes()
            with Session.open(log, read_only=True) as reader:
                assert sections(reader.prompt()) == ["collaboration_mode"]
                with pytest.raises(SessionError, match="read-only"):
                    reader.add_input("Hello.")
            assert log.read_bytes() == before

    @pytest.mark.parametrize("meddle", [Path.unlink, lambda log: log.write_bytes(b"Other.")])
    def test_a_writer_notices_that_its_file_was_taken_away(self, log, meddle):
        with Session.open(log) as session:
            meddle(log)
            with pytest.raises(SessionConflict):
                session.add_input("Hello.")


def test_a_lost_tool_output_does_not_reorder_the_later_turns(log):
    with Session.open(log) as session:
        session.start_turn(TurnContext(), "One.")
        session.record(call())
        session.record(output(text="[lost]"))
        for text in ("Two.", "Three."):
            session.start_turn(TurnContext(), text)
            session.record(assistant(f"Re: {text}"))
        expected = session.history()
    log.write_bytes(log.read_bytes().replace(b"[lost]", b"[LOST]"))
    expected[2] = output(text="aborted")
    with pytest.warns(LogDamageWarning, match="line 4"):
        assert reopened(log) == expected


@pytest.mark.parametrize(
    "go_back", [Session.rollback, lambda s: s.request_at(4), lambda s: s.fork(turn=3)]
)
def test_going_back_warns_of_damage_that_opening_did_not_reach(log, go_back):
    write_turns(log)
    with Session.open(log) as session:
        session.compact("Summary.")
    log.write_bytes(log.read_bytes().replace(b"Answer 1", b"Answer !"))
    with Session.open(log) as session, pytest.warns(LogDamageWarning, match="line 3") as caught:
        go_back(session)
    assert caught[0].filename == __file__


def test_a_child_process_does_not_keep_a_closed_session_locked(log):
    with Session.open(log):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
        child.start()
    try:
        assert write_turns(log) == reopened(log)
    finally:
        child.kill()
        child.join()


def test_a_field_that_json_cannot_hold_does_not_make_the_log_grow(log):
    class Tool(Fragment):
        template = "A tool is connected."
        client: object

    with Session.open(log) as session:
        for client in [object() for _ in range(3)]:
            session.start_turn(TurnContext(extra={"tool": Tool(client)}), "Hello.")
    assert log.read_text().count('"settings"') == 1
