"""Replay, audit and timeline of logs and of Codex's rollouts, in Python and as commands."""

import io
from contextlib import redirect_stdout
from pathlib import Path

from tests.benchmarks.growth import sessions
from tests.benchmarks.growth.histories import ids
from tests.benchmarks.growth.rows import row
from tests.codex import rollouts as r
from turncontext.cli.main import main
from turncontext.codex import audit, import_rollout, replay, timeline


def log(upheaval):
    return lambda size: sessions.stored(size, upheaval)


def rollout(every_tenth):
    def write(size):
        out = r.Writer().turn(*r.bundle())
        for number in range(size):
            out.turn(r.user(r.environment(cwd=f"/{number}")), cwd=f"/{number}")
            if number % 10 == 8:
                every_tenth(out)
        out.save(Path(), "log")

    return write


def rollout_with_legacy_compactions(size):
    """Each keeps all the earlier messages, since they are short."""
    out = r.Writer("0.98.0").items(*r.bundle())
    for _ in range(size):
        out.ask("Go.").add("turn_context", out.settings).items(r.assistant("Done."))
        out.add("compacted", {"message": "Summary."})
    out.save(Path(), "log")


def rollout_with_many_calls(size):
    out = r.Writer().start().items(*r.bundle()).context().ask()
    out.items(*map(r.call, ids(size * 3)), *map(r.output, ids(size * 3)[::-2])).answer().turn()
    out.save(Path(), "log")


ROLLOUTS = {
    "rollout, plain": rollout(lambda out: None),
    "rollout, rollbacks": rollout(lambda out: out.rollback(1)),
    "rollout, compactions": rollout(lambda out: out.compact(r.user("Summary.")).turn(*r.bundle())),
    "rollout, legacy compactions": rollout_with_legacy_compactions,
    "rollout, findings": rollout(lambda out: out.turn(cwd="/untold")),
    "rollout, many calls": rollout_with_many_calls,
}
FILES = {f"log, {name}": log(one) for name, one in sessions.UPHEAVALS.items()} | ROLLOUTS


@row(200, each=FILES)
def replay_of_the_end_and_a_turn(size, write):
    write(size)
    return lambda: (replay("log").visible(), replay("log", turn=2))


@row(200, each=FILES)
def audit_of_a_file(size, write):
    write(size)
    return lambda: audit("log")


@row(100, each=FILES)
def timeline_of_a_file(size, write):
    write(size)
    return lambda: timeline("log")


@row(200, each=ROLLOUTS)
def importing(size, write):
    write(size)
    return lambda: import_rollout("log")


def command(*words):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        assert main(words) in (0, 1)


COMMANDS = ["replay", "replay --json", "audit", "audit --json", "timeline", "timeline --html page"]


@row(50, each={words: words.split() for words in COMMANDS})
def command_on_a_rollout(size, words):
    ROLLOUTS["rollout, findings"](size)
    return lambda: command(words[0], "log", *words[1:])


@row(10)
def audit_command_on_a_folder(size):
    for number in range(size):
        r.Writer().turn(*r.bundle()).turn(cwd="/untold").save(Path(), f"rollout-{number}.jsonl")
    return lambda: command("audit", ".")


@row(200)
def diff_command(size):
    for name, offset in (("old.toml", 0), ("new.toml", size // 10)):
        skills = (f'[[skills.entries]]\nname = "s{offset + n}"\n' for n in range(size))
        Path(name).write_text("".join(skills))
    return lambda: command("diff", "old.toml", "new.toml")
