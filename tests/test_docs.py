"""Runs the manual's programs, and checks its links and its tables against the code."""

import re
from pathlib import Path

import msgspec
import pytest

import turncontext
from tests.manual import (
    BLOCK,
    check_command,
    check_script,
    list_pages,
    read_blocks,
    read_commands,
    read_script,
)
from turncontext.fragments import list_fragments
from turncontext.fragments.wording import list_template_variables
from turncontext.session.records import Record

ROOT = Path(__file__).parent.parent
PAGES = list_pages(ROOT)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def list_scripts():
    for page in PAGES:
        script, shown = read_script(read(page))
        if script:
            yield pytest.param(script, shown, id=page)


def list_commands():
    for page in PAGES:
        for command, shown in read_commands(read(page)):
            yield pytest.param(command, shown, id=f"{page}: {command}")


@pytest.mark.parametrize(("script", "shown"), list(list_scripts()))
def test_python_blocks(script, shown, tmp_path):
    check_script(script, shown, tmp_path)


@pytest.mark.parametrize(("command", "shown"), list(list_commands()))
def test_commands(command, shown):
    check_command(command, shown, ROOT)


@pytest.mark.parametrize("page", PAGES)
def test_excerpts_and_links(page):
    for block in read_blocks(read(page)):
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
    assert table("docs/reference/fragments.md", "Catalog") == [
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
    rows = table("docs/reference/fragments.md", "Wording")
    documented = {name: variables for names, variables in rows for name in names}
    assert documented == {
        name: list_template_variables(name) for name in turncontext.Wording.names()
    }


def list_stored_names(kind):
    """Yield the field names and the fixed values of a msgspec type, and of the types in it."""
    if isinstance(kind, msgspec.inspect.LiteralType):
        yield from kind.values
    elif isinstance(kind, msgspec.inspect.Field):
        yield kind.encode_name
        yield from list_stored_names(kind.type)
    elif isinstance(kind, msgspec.inspect.Type):
        yield from list_stored_names(msgspec.structs.astuple(kind))
    elif isinstance(kind, tuple):
        for part in kind:
            yield from list_stored_names(part)


def test_the_log_format_names_every_stored_field():
    stored = set(list_stored_names(msgspec.inspect.type_info(Record)))
    documented = re.findall(r"`(\w+)`", read("docs/reference/log-format.md"))
    assert stored.difference(documented) == set()
