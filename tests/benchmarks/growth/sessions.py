"""Long sessions, and the stores."""

import asyncio
import warnings
from contextlib import closing
from pathlib import Path

from tests.benchmarks.growth.histories import (
    CONTEXTS,
    WIRES,
    context_of_turn,
    converse,
    ids,
    responses_history,
)
from tests.benchmarks.growth.rows import lines, row
from tests.benchmarks.growth.settings import ROOMY, cart
from tests.items import assistant, call, output
from turncontext import AsyncSession, InternalContext, Session, State
from turncontext.session import HEADER, FileStore, MemoryStore, copy_session

FILES = FileStore(sync=False)
UPHEAVALS = {
    "plain": None,
    "rollbacks": Session.rollback,
    "compactions": lambda session: session.compact("Summary."),
}


def stored(turns, every_tenth=None):
    """A log called "log". Its compactions keep a fixed amount, so it grows as the turns do."""
    with Session.open("log", store=FILES, keep_user_tokens=50) as session:
        converse(session, turns, every_tenth=every_tenth)


@row(200, each=WIRES)
def turns(size, wire):
    return lambda: converse(Session(dialect=wire.dialect()), size, wire)


@row(200, each=UPHEAVALS)
def turns_in_a_file(size, upheaval):
    return lambda: stored(size, upheaval)


@row(300, each=UPHEAVALS)
def opening(size, upheaval):
    stored(size, upheaval)
    return lambda: Session.open("log").close()


@row(300)
def opening_a_damaged_log(size):
    def work():
        with warnings.catch_warnings(action="ignore"):
            Session.open("log").close()

    stored(size)
    Path("log").write_bytes(Path("log").read_bytes().replace(b"7.", b"7!"))
    return work


@row(300, each=WIRES)
def views_of_the_history(size, wire):
    session = converse(Session(dialect=wire.dialect()), size, wire)
    return lambda: (
        session.prompt(),
        session.body(),
        session.pending_request(),
        session.history(),
        session.visible(),
        session.should_compact(10**9),
    )


@row(200, each=UPHEAVALS)
def going_back(size, upheaval):
    session = converse(Session(keep_user_tokens=50), size, every_tenth=upheaval)
    middle = session.turns // 2
    return lambda: (
        session.request_at(middle),
        session.context_at(middle),
        session.fork(turn=middle),
        session.spawn(CONTEXTS[0], "Review one file."),
        session.rollback(middle),
    )


@row(300, each=UPHEAVALS)
def the_conversation_of_a_reopened_log(size, upheaval):
    stored(size, upheaval)
    return Session.open("log", read_only=True).visible


@row(300, each=WIRES)
def the_last_request_of_a_long_turn(size, wire):
    def work():
        session = Session(dialect=wire.dialect())
        session.start_turn(CONTEXTS[0], "Go.")
        for one in ids(size):
            session.record(wire.calls([one]))
            session.record(wire.results([one]))
        return session.request_at(1, request=size)

    return work


@row(200, each=WIRES)
def turns_whose_reply_is_recorded_twice(size, wire):
    def work():
        session = Session(dialect=wire.dialect())
        for one in ids(size):
            session.start_turn(CONTEXTS[0], "Go.")
            for messages in (wire.calls([one]), wire.results([one]), wire.calls([one])):
                session.record(messages)
        return session.visible()

    return work


@row(500)
def rolling_back_turn_by_turn(size):
    session = converse(Session(), size)
    return lambda: [session.rollback() for _ in range(size)]


@row(500, each=WIRES)
def compacting(size, wire):
    session = converse(Session(dialect=wire.dialect(), keep_user_tokens=10**9), size, wire)
    return lambda: session.compact(lambda request: "Summary.")


@row(300)
def adopting(size):
    history = responses_history(size)
    return lambda: Session().adopt(history, CONTEXTS[0])


@row(500, each=WIRES)
def many_calls_answered_backwards_at_once(size, wire):
    session = Session(dialect=wire.dialect())
    session.record(wire.calls(ids(size)))
    return lambda: session.start_turn(CONTEXTS[0], wire.results(ids(size)[::-1]))


@row(200, each=WIRES)
def many_calls_answered_backwards_one_by_one(size, wire):
    session = Session(dialect=wire.dialect())
    session.record(wire.calls(ids(size)))
    return lambda: [session.record(wire.results([one])) for one in ids(size)[::-1]]


@row(500)
def many_calls_interrupted(size):
    session = Session()
    session.record([call(one) for one in ids(size)])
    return session.interrupt


@row(300)
def input_that_waits_for_a_call(size):
    session = Session()
    session.record(call())
    return lambda: ([session.add_input("More.") for _ in range(size)], session.record(output()))


@row(200)
def durable_contexts(size):
    def work():
        for source in sources:
            session.inject(InternalContext(source, "A note.", durable=True))
        session.compact("Summary.")
        for source in sources:
            session.release(source)
        session.prompt()

    session, sources = Session(), ids(size)
    return work


@row(200)
def changes_of_settings(size):
    session = Session()
    return lambda: [session.update(CONTEXTS[number % 2]) for number in range(size)]


@row(50)
def turns_that_amend_a_state(size):
    def work():
        for number in range(size):
            state = State({"notes": notes, "step": number})
            session.start_turn(ROOMY.replace(extra={"s": state}), "Go on.")
            session.record(assistant())

    session, notes = Session(), lines(30)
    return work


@row(500)
def turns_with_a_large_state(size):
    def work():
        for start in range(3):
            session.start_turn(ROOMY.replace(extra={"s": cart(words[start:])}), "Go on.")
            session.prompt()
        return session.baseline, session.context

    session, words = Session(), lines(size).splitlines()
    return work


@row(20_000)
def one_long_message(size):
    def work():
        with Session.open("log", store=FILES) as session:
            session.start_turn(CONTEXTS[0], text)
            session.compact("Summary.")
        Session.open("log").close()

    text = lines(size)
    return work


@row(20)
def async_session(size):
    async def work():
        async with AsyncSession.open("log", store=FILES) as session:
            for number in range(size):
                await session.start_turn(context_of_turn(number), "Question.")
                await session.inject(InternalContext("notes", "A note.", durable=True))
                await session.add_input("More.")
                await session.record(assistant())
                await session.release("notes")
                await session.update(CONTEXTS[0])
                await session.interrupt()
            for view in (session.prompt, session.body, session.pending_request, session.visible):
                await view()
            await session.request_at(size)
            await session.context_at(size)
            await session.estimate_tokens()
            await session.should_compact(10**9)
            await session.fork()
            await session.spawn(CONTEXTS[0], "Review one file.")
            await session.rollback()
            await session.adopt(await session.history(), CONTEXTS[0])
            await session.compact("Summary.")

    return lambda: asyncio.run(work())


STORES = {"memory": MemoryStore, "files": lambda: FileStore(".", sync=False)}


@row(10_000, each=STORES)
def copying_a_long_log(size, make_store):
    def work():
        copy_session("a", "b", source=store, target=store)
        with closing(store.open("b")) as log:
            log.line_number(max(position for position, _ in log.read()))
        return list(store.lines("b"))

    store = make_store()
    store.create("a", [HEADER, *lines(size).encode().splitlines()])
    return work


@row(200, each=STORES)
def many_logs(size, make_store):
    def work():
        for name in ids(size):
            store.ensure(name, HEADER)
        for name in list(store.names()):
            store.delete(name)

    store = make_store()
    return work
