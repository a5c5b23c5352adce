"""One session object in two places: copies, and forks beside a thread or task that is using it."""

import asyncio
import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.items import user
from turncontext import AsyncSession, Session, SessionConflict, TurnContext
from turncontext.session import SessionError
from turncontext.testing.child_process import in_child


def test_a_copy_that_fell_behind_keeps_its_history_and_leaves_the_log_alone():
    session = Session()
    session.start_turn(TurnContext(), "One.")
    twin = copy.copy(session)
    session.rollback()
    assert twin.history() == [user("One.")]
    for call in (twin.prompt, twin.fork, lambda: twin.request_at(1)):
        with pytest.raises(SessionConflict, match="copy"):
            call()
    twin.close()
    with pytest.raises(SessionError, match="closed"):
        session.add_input("Two.")


def test_a_copy_of_an_async_session_is_the_same_session():
    async def main():
        session = AsyncSession()
        await asyncio.gather(session.add_input("One."), copy.copy(session).add_input("Two."))
        return await session.history()

    assert asyncio.run(main()) == [user("One."), user("Two.")]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
@pytest.mark.parametrize("place", ["memory", "file", "async"])
def test_a_deep_copy_is_refused_with_advice(tmp_path, duplicate, place):
    with Session.open(tmp_path / "log") as in_a_file, pytest.raises(TypeError, match="its name"):
        duplicate({"memory": Session(), "file": in_a_file, "async": AsyncSession()}[place])


def test_a_child_does_not_wait_for_a_thread_that_it_does_not_have():
    def summarise(_):
        started.set()
        finish.wait()
        return "Summary."

    def work():
        with session, pytest.raises(SessionConflict, match="another thread"):
            session.add_input("Two.")

    session, started, finish = Session(), threading.Event(), threading.Event()
    session.add_input("One.")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(session.compact, summarise)
        started.wait()
        try:
            with in_child(work) as result:
                result()
        finally:
            finish.set()


def test_a_child_does_not_wait_for_a_task_of_its_parent():
    async def write():
        await session.add_input("Two.")
        return await session.history()

    def fork():
        with in_child(lambda: asyncio.run(write())) as result:
            return result()

    async def summarise(_):
        loop = asyncio.get_running_loop()  # its executor does not pass on the task's context
        assert await loop.run_in_executor(None, fork) == [user("One."), user("Two.")]
        return "Summary."

    async def main():
        await session.add_input("One.")
        await session.compact(summarise)

    session = AsyncSession()
    asyncio.run(main())
