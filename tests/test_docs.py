"""Runs the manual, and checks its tables against the code.

- A page's `python` blocks run in order as one script, in an empty folder. A `text` block right
  after one is what it prints.
- In a `console` block, each `$ turncontext …` runs from the repository's root.
- A block after `<!-- file: PATH -->` is an excerpt of that file, which has a test of its own.

In shown output, `...` stands for anything.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import turncontext
from turncontext.fragments import list_fragments
from turncontext.fragments.wording import list_template_variables

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- file: (\S+) -->\n+)?```(\w*)\n(.*?)^```$\n*", re.M | re.S)


class Block(NamedTuple):
    file: str | None
    language: str
    text: str
    start: int
    end: int


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    return [Block(*match.groups(), *match.span()) for match in BLOCK.finditer(read(page))]


def scripts():
    for page in PAGES:
        code = [block for block in blocks(page) if block.language == "python" and not block.file]
        ends = {block.end for block in code}
        shown = [b.text for b in blocks(page) if b.language == "text" and b.start in ends]
        if code:
            yield pytest.param("\n".join(block.text for block in code), shown, id=page)


def commands():
    for page in PAGES:
        for block in blocks(page):
            if block.language == "console":
                for run in re.split(r"^\$ ", block.text, flags=re.M)[1:]:
                    command, _, shown = run.partition("\n")
                    if command.startswith("turncontext "):
                        yield pytest.param(command, shown, id=f"{page}: {command}")


def pattern(shown):
    return ".*".join(map(re.escape, re.split(r"\s*\.\.\.\s*", shown.strip())))


@pytest.mark.parametrize(("script", "shown"), list(scripts()))
def test_python_blocks(script, shown, tmp_path):
    (tmp_path / "page.py").write_text(script, encoding="utf-8")
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for text in shown:
        assert re.search(pattern(text), run.stdout, re.S), run.stdout


@pytest.mark.parametrize(("command", "shown"), list(commands()))
def test_commands(command, shown):
    words = [sys.executable, "-m", *shlex.split(command, comments=True)]
    run = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    printed = (run.stdout + run.stderr).strip()
    assert run.returncode in (0, 1), printed
    assert re.fullmatch(pattern(shown), printed, re.S), printed


@pytest.mark.parametrize("page", PAGES)
def test_excerpts_and_links(page):
    for block in blocks(page):
        if block.file:
            assert block.text in read(block.file)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", read(page))):
        file = (ROOT / page).parent / target if target else ROOT / page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(file).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({page})" not in read("README.md")] == []


def test_every_public_name_is_documented():
    manual = "".join(map(read, PAGES))
    assert [name for name in turncontext.__all__ if not re.search(rf"\b{name}\b", manual)] == []


def table(page, heading):
    section = read(page).partition(f"## {heading}\n")[2].partition("\n## ")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")]
    return [[re.findall("`(.*?)`", cell) for cell in row] for row in rows[2:]]


def test_the_catalog_table():
    assert table("docs/fragments.md", "Catalog") == [
        [
            [f"{entry.fragment.__name__}({', '.join(entry.fragment.__struct_fields__)})"],
            [entry.section] if entry.section else [],
            [entry.role],
            [entry.markers[0]] if entry.markers[0] else [],
            [entry.template],
        ]
        for entry in list_fragments()
    ]


def test_the_table_of_templates():
    rows = table("docs/fragments.md", "Wording")
    documented = {name: variables for names, variables in rows for name in names}
    assert documented == {
        name: list_template_variables(name) for name in turncontext.Wording.names()
    }
