import datetime
import hashlib
import time

import pytest

from tests.items import said
from turncontext import (
    InvalidValue,
    SectionTooLarge,
    Session,
    TurnContext,
    build_initial_context,
    current_environment,
    read_project_instructions,
)


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "AGENTS.md").write_text("Outside the project.")
    (tmp_path / "repo/.git").mkdir(parents=True)
    (tmp_path / "repo/src/deep").mkdir(parents=True)
    (tmp_path / "repo/AGENTS.md").write_text("Root.\nRules.\n")
    return tmp_path / "repo"


def test_the_current_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHELL", "/usr/bin/fish")
    earlier, environment, later = (
        datetime.date.today(),
        current_environment(),
        datetime.date.today(),
    )
    assert (environment.cwd, environment.shell) == (str(tmp_path), "fish")
    assert environment.current_date in (str(earlier), str(later))
    assert environment.timezone


@pytest.mark.parametrize(
    ("given", "stated"),
    [
        ("JST-9", "UTC+09:00"),
        ("UTC+3", "UTC-03:00"),  # POSIX counts westwards
        ("<+0545>-5:45", "UTC+05:45"),
        ("", "UTC"),
        ("No/Such_Place", "UTC"),
        ("Asia/Tokyo", "Asia/Tokyo"),
        (":Europe/Paris", "Europe/Paris"),
        (":/usr/share/zoneinfo/Asia/Tokyo", "Asia/Tokyo"),
    ],
)
def test_the_zone_is_the_one_that_the_process_uses(given, stated):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", given)
            time.tzset()
            assert current_environment().timezone == stated
    finally:
        time.tzset()


def test_a_file_of_another_name_is_named_inside_the_block(repo):
    def body(folder):
        instructions = read_project_instructions(folder, filenames=["CLAUDE.md", "AGENTS.md"])
        bundle = build_initial_context(TurnContext(user_instructions=instructions))
        head, _, rest = said(bundle, "user_instructions")[0].partition("<INSTRUCTIONS>\n")
        assert head == f"# AGENTS.md instructions for {folder}\n\n"
        return rest.removesuffix("\n</INSTRUCTIONS>")

    (repo / "src/CLAUDE.md").write_text("Source.")
    assert body(repo) == "Root.\nRules."
    assert body(repo / "src") == (
        "These instructions come from AGENTS.md, CLAUDE.md.\n\nRoot.\nRules.\n\nSource."
    )


def test_files_are_joined_from_the_root_down(repo):
    (repo / "src/deep/AGENTS.md").write_text("Shadowed.")
    (repo / "src/deep/AGENTS.override.md").write_text("Deep.")
    assert read_project_instructions(repo / "src/deep").text == "Root.\nRules.\n\nDeep."
    assert read_project_instructions(repo / "src", root=repo / "src") is None
    with pytest.raises(InvalidValue, match="root"):
        read_project_instructions(repo, root=repo / "src")


def test_a_file_saved_on_windows_reads_the_same(repo):
    clean = read_project_instructions(repo)
    (repo / "AGENTS.md").write_bytes(b"\xef\xbb\xbfRoot.\r\nRules.\r\n")
    assert read_project_instructions(repo) == clean


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(repo, encoding):
    (repo / "AGENTS.md").write_text("Cafe." if "16" in encoding else "Café.", encoding=encoding)
    with pytest.raises(InvalidValue, match=r"AGENTS\.md.*UTF-8"):
        read_project_instructions(repo)


def test_a_huge_file_is_refused(repo):
    with pytest.raises(SectionTooLarge, match=r"AGENTS\.md"):
        read_project_instructions(repo, max_bytes=5)


@pytest.mark.parametrize(("is_live", "text"), [(False, "Root.\nRules."), (True, "Edited.")])
def test_pinned_and_live_instructions_both_record_path_and_digest(repo, is_live, text):
    session, instructions = Session(), read_project_instructions(repo)
    session.start_turn(TurnContext(user_instructions=instructions), "Hello.")
    (repo / "AGENTS.md").write_text("Edited.")
    session.compact("Summary.")
    instructions = read_project_instructions(repo) if is_live else instructions
    [stated] = said(
        session.prompt(TurnContext(user_instructions=instructions)), "user_instructions"
    )
    assert text in stated
    [file] = session.context.user_instructions.files
    assert (file.path, file.sha256) == (
        str(repo / "AGENTS.md"),
        hashlib.sha256(text.encode()).hexdigest(),
    )
