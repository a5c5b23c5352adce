"""Finds and runs the programs of a manual, today's or a release's.

- A page's `python` blocks run in order as one script, in an empty folder. A `text` block right
  after one is what it prints. Its `test_…` functions that take no argument are called at the end.
  The OpenAI and Anthropic clients in it talk to the loopback provider.
- In a `console` block, each `$ turncontext …` runs from the folder that holds `examples/`.
- A block after `<!-- file: PATH -->` is an excerpt of that file, which has a test of its own.

In shown output, `...` stands for anything.
"""

import os
import re
import shlex
import subprocess
import sys
from typing import NamedTuple

from tests.integrations.loopback import KEY, Provider
from tests.integrations.offline import NO_TELEMETRY

BLOCK = re.compile(r"^(?:<!-- file: (\S+) -->\n+)?```(\w*)\n(.*?)^```$\n*", re.M | re.S)


class Block(NamedTuple):
    file: str | None
    language: str
    text: str
    start: int
    end: int


def list_pages(root):
    pages = [page.relative_to(root).as_posix() for page in root.glob("docs/**/*.md")]
    return ["README.md", *sorted(pages)]


def read_blocks(text):
    return [Block(*match.groups(), *match.span()) for match in BLOCK.finditer(text)]


def read_script(text):
    """Return a page's script, which may be empty, and the texts that it is shown to print."""
    blocks = read_blocks(text)
    code = [block for block in blocks if block.language == "python" and not block.file]
    ends = {block.end for block in code}
    shown = [block.text for block in blocks if block.language == "text" and block.start in ends]
    script = "\n".join(block.text for block in code)
    for test in re.findall(r"^def (test_\w+)\(\):", script, re.M):
        script += f"\n{test}()\n"
    return script, shown


def read_commands(text):
    """Yield each of a page's commands, with what it is shown to print."""
    for block in read_blocks(text):
        if block.language == "console":
            for run in re.split(r"^\$ ", block.text, flags=re.M)[1:]:
                command, _, shown = run.partition("\n")
                if command.startswith("turncontext "):
                    yield command, shown


def build_pattern(shown):
    return ".*".join(map(re.escape, re.split(r"\s*\.\.\.\s*", shown.strip())))


def assert_prints(printed, shown):
    assert re.search(build_pattern(shown), printed, re.S), f"{shown}\nis not in:\n{printed}"


def check_script(script, shown, folder):
    (folder / "page.py").write_text(script, encoding="utf-8")
    with Provider() as provider:
        clients = {
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": provider.url,
            "ANTHROPIC_API_KEY": KEY,
        }
        environment = os.environ | NO_TELEMETRY | clients
        environment.pop("ANTHROPIC_AUTH_TOKEN", None)
        words = [sys.executable, "page.py"]
        run = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for text in shown:
        assert_prints(run.stdout, text)


def check_command(command, shown, folder):
    words = [sys.executable, "-m", *shlex.split(command, comments=True)]
    run = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    printed = (run.stdout + run.stderr).strip()
    assert run.returncode in (0, 1), printed
    assert re.fullmatch(build_pattern(shown), printed, re.S), printed
