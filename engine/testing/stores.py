"""`StoreSuite`: the pytest tests that every store must pass."""

import copy
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain
from typing import TypeVar

import pytest

from turncontext.context import TurnContext
from turncontext.fragments.settings import CollaborationMode
from turncontext.session import (
    HEADER,
    Log,
    LogDamageWarning,
    MemoryStore,
    Session,
    SessionConflict,
    SessionError,
    SessionExists,
    SessionNotFound,
    Store,
    copy_session,
    is_checkpoint,
)
from turncontext.session.records import CHECKPOINT_START
from turncontext.testing.child_process import in_child

__all__ = ["StoreSuite"]

T = TypeVar("T")

_PLANNING = TurnContext(collaboration_mode=CollaborationMode("plan"))
_BUILDING = TurnContext(collaboration_mode=CollaborationMode("default"))
_WRITERS = 4
_OWN_HEADER = HEADER[:-1] + b',"note":"longer"}'  # a valid header that differs from the default


class StoreSuite:
    """Checks a store against the contracts of `Store` and `Log`, and under real sessions.

    Subclass it under a name that starts with `Test`, and define the fixture `store`:

        class TestMyStore(StoreSuite):
            @pytest.fixture
            def store(self):
                return MyStore(...)  # empty, and new for each test

    A store may refuse a second writer either when it opens the log or when it appends. Some tests
    use the store from several threads. Others use it in a forked child, where it must either work
    or raise `SessionError`.
    """

    @pytest.fixture
    def store(self) -> Store:
        pytest.fail(f"{type(self).__name__} needs a fixture `store` that gives an empty store")

    # Opening and closing.

    def test_opening_creates_a_log_that_holds_the_header(self, store: Store) -> None:
        with closing(store.open("a")) as log:
            assert list(log.read()) == [(0, HEADER)]
            assert list(log.checkpoints()) == []
        assert list(store.lines("a")) == [HEADER]

    def test_ensure_gives_its_header_to_a_new_log_only(self, store: Store) -> None:
        store.ensure("a", _OWN_HEADER)
        store.ensure("a", HEADER)
        with closing(store.open("a")) as log:
            store.ensure("a", HEADER)
            log.append(b"one")
        assert list(store.lines("a")) == [_OWN_HEADER, b"one"]

    def test_open_with_gives_its_header_to_a_new_log_only(self, store: Store) -> None:
        for header in (_OWN_HEADER, HEADER):
            with closing(store.open_with("a", header)) as log:
                log.append(b"line")
        assert list(store.lines("a")) == [_OWN_HEADER, b"line", b"line"]

    def test_racing_calls_of_ensure_leave_one_header(self, store: Store) -> None:
        _race(lambda _: store.ensure("a", _OWN_HEADER))
        assert list(store.lines("a")) == [_OWN_HEADER]

    def test_reading_creates_nothing(self, store: Store) -> None:
        with pytest.raises(SessionNotFound):
            store.open("a", read_only=True)
        assert list(store.names()) == []

    def test_closing_twice_is_harmless(self, store: Store) -> None:
        with closing(store.open("a")) as log:
            log.close()
        assert list(store.lines("a")) == [HEADER]

    # Reading.

    def test_lines_come_back_byte_for_byte(self, store: Store) -> None:
        every_byte = bytes(range(256)).replace(b"\n", b"")
        lines = [every_byte, b"", b" same\r", b" same\r", b"\\N", every_byte * 10_000, b"last"]
        _append(store, "appended", *lines)
        store.create("created", iter([HEADER, *lines]))
        assert list(store.lines("appended")) == [HEADER, *lines]
        assert list(store.lines("created")) == [HEADER, *lines]

    def test_reading_starts_at_any_position(self, store: Store) -> None:
        _append(store, "a", b"one", b"two")
        with closing(store.open("a")) as log:
            log.append(b"three")
            rows = list(log.read())
            assert [line for _, line in rows] == [HEADER, b"one", b"two", b"three"]
            positions = [position for position, _ in rows]
            assert positions == sorted(set(positions))
            for index, position in enumerate(positions):
                assert list(log.read(position)) == rows[index:]
                assert log.line_number(position) == index + 1

    def test_two_reads_of_a_long_log_can_be_interleaved(self, store: Store) -> None:
        lines = [HEADER, *(b"%d" % number * 20 for number in range(2500))]
        store.create("a", lines)
        with closing(store.open("a")) as log:
            for expected, (_, one), (_, other) in zip(lines, log.read(), log.read(), strict=True):
                assert one == other == expected

    def test_checkpoints_come_newest_first(self, store: Store) -> None:
        checkpoint_and_lookalike = [CHECKPOINT_START, b"not " + CHECKPOINT_START]
        store.create("a", [HEADER, *checkpoint_and_lookalike * 150])
        with closing(store.open("a")) as log:
            log.append(CHECKPOINT_START)
            log.append(b"last")
            expected = [position for position, line in log.read() if is_checkpoint(line)]
            expected.reverse()
            assert len(expected) == 151
            assert list(log.checkpoints()) == expected
        with closing(store.open("a", read_only=True)) as log:
            assert list(log.checkpoints()) == expected

    def test_a_reader_sees_the_log_as_it_was_when_opened(self, store: Store) -> None:
        with closing(store.open("a")) as writer:
            writer.append(b"before")
            with closing(store.open("a", read_only=True)) as reader:
                writer.append(CHECKPOINT_START)
                assert [line for _, line in reader.read()] == [HEADER, b"before"]
                assert list(reader.checkpoints()) == []

    # Several writers.

    @pytest.mark.parametrize("second_line", [b"first", b"second"])
    def test_a_second_writer_changes_nothing(self, store: Store, second_line: bytes) -> None:
        with closing(store.open("a")) as first:
            with pytest.raises(SessionConflict), closing(store.open("a")) as second:
                first.append(b"first")
                second.append(second_line)
            first.append(b"more")
            stored = [line for _, line in first.read()]
        # "first" is missing if the store refused the second writer when it opened the log.
        assert stored in ([HEADER, b"more"], [HEADER, b"first", b"more"])
        assert list(store.lines("a")) == stored

    def test_racing_writers_lose_and_repeat_nothing(self, store: Store) -> None:
        def write(writer: int) -> list[bytes]:
            acknowledged = []
            for number in range(20):
                with suppress(SessionConflict), closing(store.open("a")) as log:
                    lines_seen = len(list(log.read()))
                    line = b"%d %d %d" % (lines_seen, writer, number)
                    log.append(line)
                    acknowledged.append(line)
            return acknowledged

        acknowledged = list(chain.from_iterable(_race(write)))
        header, *stored = store.lines("a")
        assert header == HEADER
        assert stored
        assert sorted(stored) == sorted(acknowledged)
        # Each writer had seen every line before its own.
        assert [int(line.split()[0]) for line in stored] == list(range(1, len(stored) + 1))

    # Forked processes.

    @pytest.mark.parametrize("childs_line", [b"same", b"other"])
    def test_a_log_that_crosses_a_fork_has_one_writer(
        self, store: Store, childs_line: bytes
    ) -> None:
        def write() -> bool:
            with suppress(SessionError):
                store.create("by the child", [HEADER])
            return _try_append(log, childs_line)

        with closing(store.open("a")) as log:
            with in_child(write) as result:
                by_child = result()
            by_parent = _try_append(log, b"same")
        # With a store in memory, the child writes to a copy, so both writes can succeed.
        is_shared_with_child = "by the child" in store.names()
        if is_shared_with_child:
            assert by_child != by_parent
        winners_line = b"same" if by_parent else childs_line
        assert list(store.lines("a")) == [HEADER, winners_line]

    def test_forked_readers_get_the_right_lines_or_a_refusal(self, store: Store) -> None:
        def check_lines() -> None:
            with suppress(SessionError):
                for position, line in rows * 10:
                    assert next(log.read(position), None) == (position, line)

        store.create("a", [HEADER, *(b"%d" % number * 100 for number in range(100))])
        with closing(store.open("a")) as log:
            rows = list(log.read())
            # Three processes read at once. They would disturb each other if they shared an offset.
            with in_child(check_lines) as wait_for_one, in_child(check_lines) as wait_for_other:
                check_lines()
                wait_for_one()
                wait_for_other()

    def test_a_child_that_closes_a_log_leaves_it_to_its_parent(self, store: Store) -> None:
        with closing(store.open("a")) as log:
            with in_child(log.close) as result:
                result()
            log.append(b"first")
            with pytest.raises(SessionConflict), closing(store.open("a")) as second:
                log.append(b"more")
                second.append(b"second")

    def test_an_idle_child_does_not_hold_the_log_of_its_dead_parent(self, store: Store) -> None:
        def open_and_fork() -> None:
            """Open the log and fork. This process then ends, and its child idles until released."""
            with suppress(SessionError):
                never_closed.append(store.open("a"))
            started_reader, started_writer = os.pipe()
            if os.fork() == 0:
                os.write(started_writer, b".")
                os.close(release_writer)
                os.read(release_reader, 1)  # returns when the test closes its end
                os._exit(0)
            os.read(started_reader, 1)

        never_closed: list[Log] = []
        release_reader, release_writer = os.pipe()
        try:
            with in_child(open_and_fork) as result:
                result()
            _append(store, "a", b"next")
        finally:
            os.close(release_writer)
            os.close(release_reader)
        assert list(store.lines("a")) == [HEADER, b"next"]

    # Creating, listing and deleting.

    def test_create_never_overwrites(self, store: Store) -> None:
        _append(store, "a", b"kept")
        with pytest.raises(SessionExists):
            store.create("a", [HEADER, b"other"])
        assert list(store.lines("a")) == [HEADER, b"kept"]

    def test_one_of_several_racing_creators_wins(self, store: Store) -> None:
        def create(writer: int) -> list[bytes] | None:
            lines = [HEADER, *[b"%d" % writer] * 50]
            try:
                store.create("a", lines)
            except SessionExists:
                return None
            return lines

        created = [lines for lines in _race(create) if lines is not None]
        assert created == [list(store.lines("a"))]

    def test_a_create_that_fails_leaves_nothing(self, store: Store) -> None:
        def lines() -> Iterator[bytes]:
            yield from (HEADER, b"one")
            raise ZeroDivisionError

        with pytest.raises(ZeroDivisionError):
            store.create("a", lines())
        assert list(store.names()) == []
        store.create("a", [HEADER])

    def test_names_are_sorted_and_are_only_names(self, store: Store) -> None:
        names = ["b", "a", "a.b", "a%", "a_", "%s", "'; DROP TABLE x; --", "Z 日本"]
        for name in names:
            _append(store, name, name.encode())
        assert list(store.names()) == sorted(names)
        for name in names:
            assert list(store.lines(name)) == [HEADER, name.encode()]

    def test_delete_removes_one_log(self, store: Store) -> None:
        for name in ("a", "ab"):
            _append(store, name, b"old")
        store.delete("a")
        assert list(store.names()) == ["ab"]
        assert list(store.lines("ab")) == [HEADER, b"old"]
        with pytest.raises(SessionNotFound):
            store.delete("a")
        _append(store, "a", b"new")
        assert list(store.lines("a")) == [HEADER, b"new"]

    def test_a_writer_cannot_revive_a_deleted_log_or_join_its_successor(self, store: Store) -> None:
        with closing(store.open("a")) as log:
            store.delete("a")
            with pytest.raises(SessionConflict):
                log.append(b"late")
            assert list(store.names()) == []
            store.create("a", [HEADER])
            with pytest.raises(SessionConflict):
                log.append(b"late")
        assert list(store.lines("a")) == [HEADER]

    # Sessions in the store.

    def test_a_session_reopened_for_each_call_equals_a_live_one(self, store: Store) -> None:
        # A call that is left open would differ: after a reopen, it may have run.
        call_and_result = [
            {"type": "function_call", "call_id": "c1"},
            {"type": "function_call_output", "call_id": "c1", "output": "Done."},
        ]
        calls: list[Callable[[Session], object]] = [
            lambda session: session.start_turn(_PLANNING, "NUL \0, line \n, 🙂"),
            lambda session: session.record(call_and_result),
            lambda session: session.start_turn(_BUILDING, "Second."),
            lambda session: session.compact("Summary."),
            lambda session: session.start_turn(_PLANNING, "Third."),
            lambda session: session.compact("Another.", mid_turn=True),
            lambda session: session.rollback(2),
            lambda session: session.start_turn(_BUILDING, "Again."),
        ]
        live = Session()
        for call in calls:
            call(live)
            with Session.open("a", store=store) as session:
                call(session)
            with Session.open("a", store=store, read_only=True) as session:
                assert session.prompt() == live.pending_request()
                assert session.baseline == live.baseline
                assert session.request_at(1) == live.request_at(1)

    def test_a_session_that_several_threads_reopen_holds_every_turn(self, store: Store) -> None:
        def converse(writer: int) -> list[str]:
            acknowledged = []
            for number in range(10):
                text = f"{writer}.{number}"
                with suppress(SessionConflict), Session.open("a", store=store) as session:
                    session.start_turn(_PLANNING, text)
                    acknowledged.append(text)
            return acknowledged

        acknowledged = list(chain.from_iterable(_race(converse)))
        with Session.open("a", store=store) as session:
            assert sorted(shown.text for shown in session.visible()) == sorted(acknowledged)

    def test_of_a_session_and_its_copy_the_first_to_write_goes_on(self, store: Store) -> None:
        with Session.open("a", store=store) as session:
            twin = copy.copy(session)
            twin.start_turn(_PLANNING, "First.")
            with pytest.raises(SessionConflict):
                session.start_turn(_PLANNING, "Lost.")
            twin.start_turn(_PLANNING, "Second.")
        with Session.open("a", store=store) as session:
            assert session.history() == twin.history()

    def test_a_fork_outlives_its_parent(self, store: Store) -> None:
        with Session.open("a", store=store) as session:
            session.start_turn(_PLANNING, "First.")
            expected = session.prompt()
            session.start_turn(_PLANNING, "Second.")
            session.fork("b", turn=1).close()
        store.delete("a")
        with Session.open("b", store=store) as branch:
            assert branch.prompt() == expected

    def test_a_copy_there_and_back_is_exact_and_keeps_damage(self, store: Store) -> None:
        memory = MemoryStore()
        with Session.open("sound", store=memory) as session:
            for text in ("First.", "Second.", "Third."):
                session.start_turn(_PLANNING, text)
        lines = [line.replace(b"Second.", b"\0\xff") for line in memory.lines("sound")]
        memory.create("a", lines)
        copy_session("a", source=memory, target=store)
        copy_session("a", "back", source=store, target=memory)
        assert list(memory.lines("back")) == lines
        with pytest.warns(LogDamageWarning, match="line 3"):
            Session.open("a", store=store).close()


def _append(store: Store, name: str, *lines: bytes) -> None:
    with closing(store.open(name)) as log:
        for line in lines:
            log.append(line)


def _try_append(log: Log, line: bytes) -> bool:
    """Append a line, and return whether the store accepted it."""
    with suppress(SessionError):
        log.append(line)
        return True
    return False


def _race(work: Callable[[int], T]) -> list[T]:
    """Start `work` in several threads at once, each with its number, and return the results."""
    start = threading.Barrier(_WRITERS)

    def run(writer: int) -> T:
        start.wait()
        return work(writer)

    with ThreadPoolExecutor(_WRITERS) as threads:
        return list(threads.map(run, range(_WRITERS)))
