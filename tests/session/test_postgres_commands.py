"""`replay`, `timeline` and `audit` with `--store`."""

import json
import sys

import pytest
from psycopg.conninfo import make_conninfo

from tests.items import assistant, call
from tests.samples import FIRST, SECOND
from turncontext import Session
from turncontext.cli.main import main
from turncontext.session import HEADER, copy_session
from turncontext.session.postgres import PostgresStore


@pytest.fixture
def run(capsys):
    def run(*words):
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def store(database, tmp_path, monkeypatch):
    """It holds the session `thread-42`, as does a file of that name in the current folder."""
    monkeypatch.chdir(tmp_path)
    with Session.open("thread-42") as session:
        session.start_turn(FIRST, "One.")
        session.record(assistant())
        session.compact("Summary.")
        session.start_turn(SECOND, "Two.")
        session.record(call())
    with PostgresStore(database) as store:
        copy_session("thread-42", target=store)
        yield store


@pytest.mark.parametrize(
    "command", ["replay", "replay --turn 1", "replay --visible", "timeline", "audit"]
)
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_database_gives_what_the_file_gives(run, store, database, tmp_path, command, form):
    words = [*command.split(), "thread-42", *form]
    status, shown, problems = run(*words)
    assert (status, problems) == (command == "audit", "")
    (tmp_path / "thread-42").unlink()
    assert run(*words, "--store", database) == (status, shown.replace(f"{tmp_path}/", ""), "")


def test_a_page_can_replace_an_older_page(run, store, database, tmp_path):
    (tmp_path / "thread-42").rename("page.html")
    assert run("timeline", "thread-42", "--store", database, "--html", "page.html")[0] == 0
    assert "<html" in (tmp_path / "page.html").read_text()


def test_audit_reads_every_session_and_goes_on_past_a_bad_one(run, store, database):
    store.create("newer", [HEADER.replace(b"1", b"2")])
    store.open("sound")
    status, shown, problems = run("audit", "--store", database, "--json")
    findings = {file["path"]: len(file["findings"]) for file in json.loads(shown)["files"]}
    assert (status, findings) == (2, {"sound": 0, "thread-42": 1})
    assert problems.startswith("turncontext: newer: ")
    _, shown, problems = run("audit", "--store", database, "--json", "--redact")
    assert "thread-42" not in shown
    assert problems.startswith("turncontext: file 1: ")


@pytest.mark.parametrize("words", ["replay absent", "timeline absent", "audit absent", "audit"])
def test_a_missing_session_is_unusable_input_and_is_not_created(run, database, words):
    status, _, problems = run(*words.split(), "--store", database)
    assert status == 2
    assert "session" in problems
    assert list(PostgresStore(database).names()) == []


@pytest.mark.parametrize(
    "words",
    [
        "replay URL",
        "timeline URL",
        "audit URL",
        "replay a URL",
        "replay a --database=URL",
        "--store URL replay a",
        "demo --store URL",
        "replay a --store URL",
    ],
)
def test_no_mistake_shows_the_password(run, tmp_path, words):
    url = f"postgresql://app:s3cr3t@/db?host={tmp_path}"  # no server listens there
    status, shown, problems = run(*(word.replace("URL", url) for word in words.split()))
    assert status == 2
    assert problems
    assert "s3cr3t" not in shown + problems


def test_without_psycopg_the_command_names_the_extra(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "turncontext.session.postgres")
    status, _, problems = run("audit", "--store", make_conninfo(host=str(tmp_path)))
    assert status == 2
    assert '".[postgres]"' in problems
