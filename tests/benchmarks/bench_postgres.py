"""Eight worker processes on 1,000 sessions, against bare INSERTs, and through a server crash.

It starts a cluster of its own, with fsync on. Rates are by the clock, since most of the work is the
server's. The loads take turns, so that other work on the machine weighs on each alike.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle

import psycopg

from tests.benchmarks.bench_engine import context, prose
from tests.benchmarks.timing import report
from tests.cluster import Cluster, find_programs
from tests.databases import execute
from tests.items import all_texts, assistant
from turncontext import Session, SessionConflict
from turncontext.session.postgres import PostgresStore

WORKERS, SESSIONS, TURNS, ROUNDS = 8, 1000, 4, 5
CONTEXT, ANSWER = context("/repo"), assistant(prose(4))
READ = """
SELECT line FROM turncontext_lines
WHERE session = (SELECT id FROM turncontext_sessions WHERE name = %s)
"""
EVERYONE = None


def join(barrier):
    global EVERYONE
    EVERYONE = barrier


def timed(step, targets):
    """When this worker began and ended its steps. All the workers start as one."""
    EVERYONE.wait()
    start = time.monotonic()
    for _ in range(TURNS):
        for target in targets:
            step(target)
    return start, time.monotonic()


def turn(session):
    """Two writes."""
    session.start_turn(CONTEXT, "What next?")
    session.prompt()
    session.record(ANSWER)


def begun(store, names):
    """Sessions past their first turn, whose large bundle of settings is not typical."""
    sessions = [Session.open(name, store=store) for name in names]
    for session in sessions:
        turn(session)
    return sessions


def typical_lines(store, name):
    session = Session.open(name, store=store)
    turn(session)
    turn(session)
    return list(store.lines(name))[-2:]


def insert(connection, name, lines):
    for line in lines:
        connection.execute("INSERT INTO bare (name, line) VALUES (%s, %s)", (name, line))


def bare_inserts(url, names):
    with PostgresStore(url) as store, psycopg.connect(url, autocommit=True) as connection:
        lines = typical_lines(store, names[0])
        return timed(lambda name: insert(connection, name, lines), names)


def store_appends(url, names):
    def append(log):
        for line in lines:
            log.append(line)

    with PostgresStore(url) as store:
        lines = typical_lines(store, names[0])
        return timed(append, [store.open(name) for name in names])


def open_sessions(url, names):
    with PostgresStore(url) as store:
        return timed(turn, begun(store, names))


def turn_on_reopening(store, name):
    with Session.open(name, store=store) as session:
        turn(session)


def reopened_sessions(url, names):
    """Each session comes back to the worker that had it last."""
    with PostgresStore(url) as store:
        for name in names:
            turn_on_reopening(store, name)
        return timed(partial(turn_on_reopening, store), names)


def sessions_reopened_in_alternation(url, names):
    """Each finds that another worker has given it a turn since."""
    with PostgresStore(url) as one, PostgresStore(url) as other:
        stores = {name: cycle([one, other]) for name in names}
        for name in names * 2:
            turn_on_reopening(next(stores[name]), name)
        return timed(lambda name: turn_on_reopening(next(stores[name]), name), names)


def sessions_opened_for_the_first_time(url, names):
    """The store remembers only sessions that were closed, so each of these is read in full."""
    with PostgresStore(url) as store:
        begun(store, names)
        return timed(lambda name: turn(Session.open(name, store=store)), names)


def an_empty_round_trip_and_bare_inserts(url, names):
    """The most that any turn can reach which asks the server once whether it is behind."""

    def step(name):
        connection.execute("SELECT 1").fetchall()
        insert(connection, name, lines)

    with PostgresStore(url) as store, psycopg.connect(url, autocommit=True) as connection:
        lines = typical_lines(store, names[0])
        return timed(step, names)


def a_bare_read_of_the_log_and_bare_inserts(url, names):
    """The most that a turn can reach which reads its log in full."""

    def step(name):
        connection.execute(READ, (name.encode(),), binary=True).fetchall()
        insert(connection, name, lines)

    with PostgresStore(url) as store, psycopg.connect(url, autocommit=True) as connection:
        lines = typical_lines(store, names[0])
        begun(store, names)
        return timed(step, names)


WITH_A_TARGET = (store_appends, open_sessions, reopened_sessions)
FOR_COMPARISON = (
    sessions_reopened_in_alternation,
    sessions_opened_for_the_first_time,
    an_empty_round_trip_and_bare_inserts,
    a_bare_read_of_the_log_and_bare_inserts,
)


def rates(url, workers, sessions):
    execute(url, "CREATE TABLE bare (id bigserial PRIMARY KEY, name text, line bytea)")
    loads = {load: [] for load in (bare_inserts, *WITH_A_TARGET, *FOR_COMPARISON)}
    for round_ in range(ROUNDS):
        for load, measured in loads.items():
            names = [f"{load.__name__} {round_} {number}" for number in range(sessions)]
            shares = [names[worker::WORKERS] for worker in range(WORKERS)]
            starts, ends = zip(*workers.map(load, [url] * WORKERS, shares), strict=True)
            measured.append(2 * TURNS * sessions / (max(ends) - min(starts)))
    bare = loads.pop(bare_inserts)
    print(f"bare INSERTs: {statistics.median(bare):,.0f} a second")
    for load, measured in loads.items():
        ratios = sorted(ours / theirs for ours, theirs in zip(measured, bare, strict=True))
        what = load.__name__.replace("_", " ")
        if load in WITH_A_TARGET:
            report(f"{what} / bare INSERTs", statistics.median(ratios), at_least=0.5)
        else:
            print(f"{what} / bare INSERTs: {statistics.median(ratios):.3g}")
        rate = statistics.median(measured)
        print(f"  {rate:,.0f} writes a second; rounds from {ratios[0]:.2f} to {ratios[-1]:.2f}")


def contend(url, worker):
    """Give every session a turn. The workers go in step, so they often meet."""
    acknowledged, conflicts = [], 0
    with PostgresStore(url) as store:
        for number in range(SESSIONS):
            if number == SESSIONS // 2 and worker == 0:
                EVERYONE.abort()  # tells the parent that it is time
            while True:
                try:
                    with Session.open(f"shared {number}", store=store) as session:
                        session.start_turn(CONTEXT, f"message {number} {worker}")
                    break
                except SessionConflict:
                    conflicts += 1
            acknowledged.append(f"message {number} {worker}")
    return acknowledged, conflicts


def crash(cluster, workers, barrier):
    running = [workers.submit(contend, cluster.url, worker) for worker in range(WORKERS)]
    while not barrier.broken and not running[0].done():
        time.sleep(0.005)
    cluster.crash()
    interrupted = sum(not worker.done() for worker in running)
    cluster.start()
    lists, conflicts = zip(*(worker.result() for worker in running), strict=True)
    acknowledged = Counter(text for texts in lists for text in texts)
    with PostgresStore(cluster.url) as store:
        sessions = (Session.open(f"shared {number}", store=store) for number in range(SESSIONS))
        texts = (text for session in sessions for text in all_texts(session.history()))
        stored = Counter(text for text in texts if text.startswith("message "))
    lost, repeated = (acknowledged - stored).total(), (stored - acknowledged).total()
    print(
        f"server crashed under {interrupted} workers: {acknowledged.total():,} turns acknowledged, "
        f"{lost} lost, {repeated} repeated; {sum(conflicts):,} conflicts retried"
    )
    if lost or repeated:
        raise SystemExit(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=SESSIONS, help="for the rates")
    sessions = parser.parse_args().sessions
    spawn = multiprocessing.get_context("spawn")
    barrier = spawn.Barrier(WORKERS, timeout=300)
    with (
        Cluster(durable=True) as cluster,
        ProcessPoolExecutor(WORKERS, spawn, join, (barrier,)) as workers,
    ):
        version = execute(cluster.url, "SHOW server_version")[0][0]
        print(f"PostgreSQL {version}, on the same {os.cpu_count()} cores as the workers")
        rates(cluster.url, workers, sessions)
        crash(cluster, workers, barrier)


if __name__ == "__main__":
    if find_programs():
        main()
    else:
        print("skipped: PostgreSQL's server is not installed")
