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
    load_settings,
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


@pytest.mark.parametrize("target", ["../private.txt", "up/private.txt", ".git/config", ".env"])
def test_a_link_to_a_private_file_is_refused(tmp_path, target):
    clone = tmp_path / "clone"
    (clone / ".git").mkdir(parents=True)
    (clone / "up").symlink_to("..")
    (clone / target).write_text("hunter2")
    (clone / "AGENTS.md").symlink_to(target)
    with pytest.raises(InvalidValue, match=r"AGENTS\.md links"):
        read_project_instructions(clone)


def test_a_link_within_the_project_is_read(tmp_path):
    (tmp_path / "clone" / ".git").mkdir(parents=True)
    (tmp_path / "clone" / "src").mkdir()
    (tmp_path / "clone" / "RULES.md").write_text("Be brief.")
    (tmp_path / "clone" / "src" / "AGENTS.md").symlink_to("../RULES.md")
    (tmp_path / "alias").symlink_to("clone")
    assert read_project_instructions(tmp_path / "alias" / "src").text == "Be brief."


@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "[[{}]]", "x = {{ {} = 1 }}", "{}"])
@pytest.mark.parametrize("part", ["a", ' "a.#" ', "'\"'"])
def test_a_toml_key_with_thousands_of_parts_is_refused(tmp_path, line, part):
    file = tmp_path / "settings.toml"
    file.write_text('model = """a""""\n' + line.format(".".join([part] * 20_000)))
    with pytest.raises(InvalidValue, match="line 2: a key has at most 64 parts"):
        load_settings(file)


@pytest.mark.parametrize("quotes", ['"', "'", '"""', "'''"])
def test_dots_in_toml_text_are_no_key(tmp_path, quotes):
    dots = "a." * 100
    file = tmp_path / "settings.toml"
    file.write_text(f"# {dots}\ndeveloper_instructions = {quotes}{dots}{quotes}")
    assert load_settings(file).developer_instructions.text == dots
