"""The programs of the last release's manual run on today's source, and print what it showed.

A break that docs/changelog.md announces is applied to them first, as an entry of `UPGRADES`.
"""

import json
import runpy
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.integrations.loopback import KEY, Reply, call
from tests.manual import assert_prints, check_command, check_script

FIXTURE = Path(__file__).with_name("04f8ef8") / "manual.json"
MANUAL = json.loads(FIXTURE.read_text(encoding="utf-8"))


class Upgrade(NamedTuple):
    """A step of the changelog, as a user would apply it to one page's script or to one example."""

    program: str
    old: str
    new: str


UPGRADES: list[Upgrade] = [
    *(
        Upgrade(page, "ChatCompletions()", 'ChatCompletions(role="developer")')
        for page in ("README.md", "docs/adopting.md", "docs/dialects.md")
    ),
    Upgrade("README.md", "State(cart)", 'State(cart, role="developer")'),
    # A new log has the header of format 2. One that is created with `HEADER` keeps format 1's.
    Upgrade(
        "docs/log-format.md",
        "with Session.open(",
        "from turncontext.session import HEADER, FileStore\n"
        'FileStore().ensure("thread.jsonl", HEADER)\n'
        "with Session.open(",
    ),
]


def upgrade(program, source):
    for step in UPGRADES:
        if step.program == program:
            assert step.old in source, f"{step} changes nothing"
            source = source.replace(step.old, step.new)
    return source


class Run(NamedTuple):
    """How to run an example. In `arguments`, {url} is the loopback provider's address."""

    shown: str
    replies: tuple[Reply, ...] = ()
    arguments: str = ""


TWO_TURNS = Run("Find the bug.\nDone.\nFix it.\nDone.")
RUNS = {
    "async_session": Run("Unchanged after the timeout: True ... We planned a fix ... user: Go on."),
    "coding_agent": Run(
        "A plan.\nFixed.\nDone.",
        (Reply("A plan."), call("start_work"), Reply("Fixed."), Reply("A summary.")),
        "chat thread.jsonl Plan. Go. /compact /undo Again.",
    ),
    "continue_rollout": Run('believed collaboration mode "plan" ... mode is default'),
    "goal_loop": Run("reviewer: APPROVED\nagent: Done.", (Reply("A draft."), Reply("APPROVED"))),
    "langchain_agent": TWO_TURNS,
    "local_server": Run("With room Oak: Done.\nWith room Elm: Done.", arguments="{url}/v1 m"),
    "openai_agents_runner": TWO_TURNS,
    "openai_loop": Run(
        "told: ['<permissions instructions>', '<collaboration_mode>'] ... told: []\n"
        "told: ['<permissions instructions>', '<collaboration_mode>'] ... told: []",
        (Reply("A plan."), call("start_work")),
    ),
    "previous_response_id": Run("Fix it. (1 updates)\nAdd a test. (0 updates) ... (1 updates)"),
    "pydantic_ai_agent": TWO_TURNS,
    "replay_after_compaction": Run(
        "developer: <permissions instructions> <collaboration_mode>\n"
        "  user: Which step is riskiest?\nTurn 1 ... user: Plan the migration."
    ),
    "resume": Run("still the prefix: True\naborted ... The collaboration mode is default."),
    "shop_agent": Run('cart.P1 is removed\ncart.T1.qty = 3\ncoupon = "SPRING"'),
}
TESTED_APART = {"postgres_worker", "test_my_agent"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, which holds the release's `examples/`."""
    (tmp_path / "examples").mkdir()
    for path, source in MANUAL["examples"].items():
        (tmp_path / path).write_text(upgrade(path, source), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_example(name, arguments, monkeypatch):
    path = f"examples/{name}.py"
    monkeypatch.setattr(sys, "argv", [path, *arguments])
    runpy.run_path(path, run_name="__main__")


@pytest.mark.parametrize("page", MANUAL["scripts"])
def test_python_blocks(page, tmp_path):
    released = MANUAL["scripts"][page]
    check_script(upgrade(page, released["script"]), released["shown"], tmp_path)


@pytest.mark.parametrize("command", MANUAL["commands"])
def test_commands(command, folder):
    check_command(command, MANUAL["commands"][command], folder)


@pytest.mark.parametrize("name", RUNS)
def test_examples(name, folder, provider, monkeypatch, capsys):
    monkeypatch.setenv("MODEL", "m")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    for variable in ("OPENAI_API_BASE", "SERVER_API_KEY"):
        monkeypatch.delenv(variable, raising=False)
    run = RUNS[name]
    provider.script.extend(run.replies)
    run_example(name, run.arguments.format(url=provider.url).split(), monkeypatch)
    assert_prints(capsys.readouterr().out, run.shown)


def test_the_example_on_postgresql(folder, database, monkeypatch, capsys):
    run_example("postgres_worker", [database], monkeypatch)
    assert_prints(capsys.readouterr().out, "20 messages sent, 20 turns stored")


def test_the_example_that_tests_an_agent(folder):
    # The random stories are slow, and the script of docs/testing.md calls `explore` too.
    command = [sys.executable, "-m", "pytest", "examples/test_my_agent.py", "-k", "not random"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def test_every_example_is_run_and_every_upgrade_has_its_program():
    examples = {Path(path).stem for path in MANUAL["examples"] if path.endswith(".py")}
    assert examples == {*RUNS, *TESTED_APART}
    assert {step.program for step in UPGRADES} <= {*MANUAL["scripts"], *MANUAL["examples"]}
