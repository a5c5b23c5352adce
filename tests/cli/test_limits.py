"""Input past a limit gets one line and status 2, in a process that cannot take much memory."""

import resource
import subprocess
import sys

import pytest

from tests.codex import rollouts as r
from turncontext.cli.main import main
from turncontext.reports.codex.line_file import MAX_LINE_BYTES

MEMORY_CAP = 200 << 20
OPENING = r.Writer().turn(*r.bundle()).data()


def long_line(path):
    with open(path, "wb") as file:
        file.write(OPENING)
        file.seek(MAX_LINE_BYTES + 1, 1)  # a hole, which takes no disk
        file.write(b"\n")


def bomb(filler):
    def write(path):
        frame = r.compress(filler * ((1 << 23) // len(filler)))
        path.write_bytes(r.compress(OPENING) + frame * 300)

    return write


def nested(path):
    path.write_bytes(OPENING + b'{"type":"later","payload":{"a":' + b"[" * 1_000_000 + b"\n")


def more_than_the_cap(path):
    with open(path, "wb") as file:
        file.write(OPENING)
        file.seek(MEMORY_CAP, 1)
        file.write(b"\n")


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


# `timeline` reads a file as `audit` does, and its errors take the same way out as `replay`'s.
@pytest.mark.parametrize("command", ["replay", "audit"])
@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (long_line, "limit of 256 MB"),
        (bomb(b"a"), "limit of 256 MB"),
        (bomb(b"\n"), "decompression bomb"),
        (bomb(r.encode(r.record("response_item", r.user("a" * 50_000)))), "decompression bomb"),
        (nested, "nested too deeply"),
        (more_than_the_cap, "not enough memory"),
    ],
    ids=["long line", "one-line bomb", "newline bomb", "record bomb", "nesting", "memory"],
)
def test_a_refusal(tmp_path, command, write, reason):
    write(path := tmp_path / "rollout.jsonl")
    done = subprocess.run(
        [sys.executable, "-m", "turncontext", command, path],
        capture_output=True,
        text=True,
        preexec_fn=cap_memory,
        timeout=60,
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert reason in done.stderr


@pytest.mark.parametrize("options", [[], ["--json"], ["--visible"]])
def test_nesting_near_the_limit_is_shown_or_refused(tmp_path, capsys, options):
    statuses = set()
    for depth in (*range(880, 1_000), 1_000_000):
        action = b"[" * depth + b'"\xc2\x9b"' + b"]" * depth
        line = r.encode(r.record("response_item", {"type": "web_search_call", "action": "@"}))
        path = r.Writer().raw(line.replace(b'"@"', action)).save(tmp_path)
        statuses.add(main(["replay", str(path), *options]))
    assert statuses == {0, 2}
