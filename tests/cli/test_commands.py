"""replay, timeline and audit, as a user runs them."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests.codex import rollouts as r
from turncontext import CollaborationMode, Permissions, Session, TurnContext
from turncontext.cli.main import main
from turncontext.reports import folders

COMMAND = (sys.executable, "-m", "turncontext")
STUCK = Path(__file__).parents[2] / "examples" / "stuck_plan_mode.jsonl"
HOSTILE = "\x1b[2J\x9b1m\u202e\r[bold red]\n[user]"


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))


@pytest.fixture
def run(capsys):
    return lambda *words: (main([str(word) for word in words]), *capsys.readouterr())


def sound():
    return r.Writer().turn(*r.bundle())


def test_replay_is_readable_and_elides_base64(run, tmp_path):
    picture = {"type": "input_image", "image_url": "data:image/png;base64," + "QUJD" * 500}
    writer = r.Writer().items(r.user("one\r\ntwo"), r.call("c"), r.output("c", [picture]))
    path = writer.items({"type": "reasoning", "encrypted_content": "x" * 50}).save(tmp_path)
    assert run("replay", path)[1].splitlines() == [
        *("[user]", "  one", "  two", "[function_call shell c]", "  {}"),
        "[function_call_output c]",
        "  (input_image data:image/png;base64,…2,000 characters of base64…)",
        *("[reasoning]", "  (50 encrypted characters)"),
    ]
    assert json.loads(run("replay", path, "--json")[1])["history"][2]["output"] == [picture]


def test_replay_of_a_turn_as_a_person_saw_it(run, tmp_path):
    path = sound().turn().save(tmp_path)
    printed = run("replay", path, "--turn", 2, "--visible")[1]
    assert printed == "[user]\n  question 1\n[assistant]\n  answer 1\n[user]\n  question 2\n"
    shown = json.loads(run("replay", path, "--visible", "--json")[1])["history"]
    assert [item["kind"] for item in shown] == ["user_message", "agent_message"] * 2


def test_replay_says_when_it_left_lines_out(run, tmp_path):
    status, out, err = run("replay", sound().raw(b"{torn").save(tmp_path), "--json")
    assert (status, len(json.loads(out)["history"])) == (0, 4)
    assert "1 damaged line" in err


@pytest.mark.parametrize("command", ["replay", "timeline", "audit"])
def test_unusable_input_gets_one_line(run, tmp_path, command):
    (tmp_path / "notes.txt").write_text("Not a rollout.")
    (tmp_path / "empty").mkdir()
    for name in ("notes.txt", "absent.jsonl", "empty"):
        status, out, err = run(command, tmp_path / name)
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert name in err


def test_timeline_as_text(run, tmp_path):
    writer = sound().turn().turn().compact(r.user("sum")).turn(*r.bundle())
    writer.turn(r.developer(r.permissions("Never ask.")), approval_policy="never").rollback(1)
    lines = run("timeline", writer.save(tmp_path))[1].splitlines()
    assert lines[7:15] == [
        "turns 2-3, line 10: no change",
        "-- compaction, line 24",
        "turn 4, line 26: no change",
        "turn 5, line 34 (rolled back)",
        '  line 36: permissions changed: approval "on-request" -> "never"',
        "-- rollback, line 41: 1 turn(s)",
        "",
        "Bytes by record type",
    ]


def test_timeline_as_json(run):
    turns = json.loads(run("timeline", STUCK, "--json")[1])["turns"]
    assert [(turn["number"], len(turn["changes"])) for turn in turns][1:4] == [
        (2, 1),
        (3, 0),
        (4, 2),
    ]
    assert turns[3]["changes"][0] == {
        "section": "permissions",
        "kind": "changed",
        "line": 29,
        "fields": [{"name": "sandbox", "old": "read-only", "new": "workspace-write"}],
    }


def test_the_page_never_replaces_a_rollout(run, tmp_path):
    path, other = sound().save(tmp_path, "no-extension"), sound().save(tmp_path)
    for page in (path, other):
        assert run("timeline", path, "--html", page)[0] == 2
        assert page.read_bytes() == sound().data()


def test_audit_exit_status_and_json(run, tmp_path):
    assert run("audit", sound().save(tmp_path)) == (0, "No findings in 1 file.\n", "")
    status, out, _ = run("audit", STUCK, "--json")
    [file] = json.loads(out)["files"]
    [finding] = file["findings"]
    assert (status, file["path"], finding["line"]) == (1, str(STUCK), 29)
    assert (finding["kind"], finding["section"]) == ("stale", "collaboration_mode")
    assert len(finding["turn_ids"]) == 3


@pytest.mark.parametrize("in_workers", [False, True])
def test_audit_of_a_folder(run, tmp_path, monkeypatch, in_workers):
    monkeypatch.setattr(folders, "_LEAST_BYTES_FOR_WORKERS", 0 if in_workers else 10**9)
    both = sound().save(tmp_path, "a/both.jsonl")
    (tmp_path / "a/both.jsonl.zst").write_bytes(r.compress(both.read_bytes()))
    (tmp_path / "a/stuck.jsonl.zst").write_bytes(r.compress(STUCK.read_bytes()))
    (tmp_path / "a/history.jsonl").write_text('{"text": "something else"}\n')
    status, out, err = run("audit", tmp_path, both, "--json")
    report = json.loads(out)
    assert [Path(file["path"]).name for file in report["files"]] == [
        "both.jsonl",
        "stuck.jsonl.zst",
    ]
    assert (status, err.count("\n"), len(report["unusable"])) == (1, 1, 1)

    base = {"thread_id": "gone", "end_byte_offset": 9}
    r.Writer(history_mode="paginated", history_base=base).save(tmp_path, "a/orphan.jsonl")
    status, out, err = run("audit", tmp_path)
    assert status == 2 and "1 finding in 1 of 2 files" in out and "gone.jsonl" in err


def test_audit_with_no_path_reads_the_codex_home(run, tmp_path, monkeypatch):
    assert run("audit")[0] == 2
    sound().save(tmp_path, "codex/sessions/2026/01/01/a.jsonl")
    sound().save(tmp_path, "codex/archived_sessions/b.jsonl")
    (tmp_path / "codex/history.jsonl").write_text("{}\n")
    assert run("audit") == (0, "No findings in 2 files.\n", "")
    monkeypatch.delenv("CODEX_HOME")
    sound().save(tmp_path, "home/.codex/sessions/c.jsonl")
    assert run("audit") == (0, "No findings in 1 file.\n", "")


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_redacted_audit_names_no_path(run, tmp_path, options):
    sound().turn(cwd="/secret").save(tmp_path, "secret/secret.jsonl")
    base = {"thread_id": "secret-parent", "end_byte_offset": 9}
    r.Writer(history_mode="paginated", history_base=base).save(tmp_path, "secret/orphan.jsonl")
    _, out, err = run("audit", tmp_path, tmp_path / "secret-absent", "--redact", *options)
    assert "secret" not in out + err and "/" not in out + err
    assert "stale" in out and "file 1: its parent rollout is missing" in err


def test_the_commands_read_our_own_logs(run, tmp_path):
    log, context = tmp_path / "log.jsonl", TurnContext(collaboration_mode=CollaborationMode("plan"))
    with Session.open(log) as session:
        session.start_turn(context, "Plan it.")
        first = session.prompt()
        session.start_turn(context.replace(collaboration_mode=None), "Do it.")
        last = session.prompt()
    (packed := tmp_path / "log.jsonl.zst").write_bytes(r.compress(log.read_bytes()))
    for path in (log, packed):
        assert json.loads(run("replay", path, "--json")[1]) == {"history": last}
        assert json.loads(run("replay", path, "--json", "--turn", 1)[1]) == {"history": first}
        assert "collaboration_mode withdrawn" in run("timeline", path)[1]
        assert run("audit", path)[0] == 0


@pytest.mark.parametrize(
    "words", [["replay"], ["replay", "--visible"], ["replay", "--json"], ["timeline"], ["audit"]]
)
def test_text_from_a_file_cannot_drive_the_terminal(run, tmp_path, words):
    writer = r.Writer(HOSTILE).turn(*r.bundle()).start().context(model=HOSTILE, cwd="/" + HOSTILE)
    writer.ask(HOSTILE).items(r.call(HOSTILE) | {"name": HOSTILE}).add(HOSTILE, {})
    out = run(*words, writer.save(tmp_path, "\x1b[2J.jsonl"))[1]
    assert "[bold red]" in out and not set(out) & set("\x1b\x9b\u202e\r")
    assert out.splitlines().count("[user]") <= 3  # the three real ones


def test_a_file_name_that_is_not_utf8(run, tmp_path):
    path = sound().save(tmp_path, os.fsdecode(b"caf\xe9.jsonl"))
    assert json.loads(run("audit", path, "--json")[1])["files"][0]["path"] == str(path)
    assert run("timeline", path, "--html", tmp_path / "page.html")[0] == 0


@pytest.mark.parametrize("words", [["replay", "--json"], ["audit"]])
def test_output_piped_into_head_ends_quietly(tmp_path, words):
    writer = sound()
    for number in range(2_000):
        writer.turn(model=f"model-{number}")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *words, writer.save(tmp_path)], **pipes) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_terminal_gets_a_progress_bar(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for name in ("a.jsonl", "b.jsonl"):
        sound().save(tmp_path, name)
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as stderr:
        command = [*COMMAND, "audit", tmp_path, "--json"]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, check=True)
        assert b"Auditing 2 files" in terminal.read(1 << 16)
    assert len(json.loads(done.stdout)["files"]) == 2


def test_replay_of_a_rollout_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "replay", STUCK, "--json"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    names = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "msgspec" in names and not names & {"jinja2", "deepdiff", "rich", "pyrsistent"}


def test_a_folder_that_cannot_be_listed_is_reported(run, tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):  # a mode of 0 would not stop root
        if path.endswith("private"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    sound().save(tmp_path)
    (tmp_path / "private").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        status, printed, problems = run("audit", tmp_path)
    assert (status, printed) == (2, "No findings in 1 file.\n")
    assert problems.endswith("private: Permission denied\n")


def test_no_findings_says_when_the_settings_were_not_judged(run, tmp_path):
    sound().save(tmp_path, "sound.jsonl")
    for number in range(5):
        path = r.Writer().turn(r.developer("[redacted]")).save(tmp_path, f"{number}.jsonl")
    status, out, _ = run("audit", tmp_path)
    assert status == 0 and "text is redacted" in out and "and 2 more" in out
    assert out.endswith("6 files, but in 5 files some or all settings could not be judged.\n")
    assert "Settings not judged" in run("timeline", path)[1]


def test_a_long_value_is_cut_around_what_differs(run, tmp_path):
    stem = "/srv/" + "deep/" * 30
    path = r.Writer().turn(cwd=stem + "old").turn(cwd=stem + "new").save(tmp_path)
    assert 'cwd …/deep/deep/deep/old" -> …/deep/deep/deep/new"' in run("timeline", path)[1]


def test_the_timeline_of_a_log_is_the_same_in_every_run(tmp_path):
    with Session.open(tmp_path / "log.jsonl") as session:
        session.start_turn(TurnContext(permissions=Permissions("read-only", "never")), "Go.")
    printed = {
        subprocess.check_output(
            [*COMMAND, "timeline", tmp_path / "log.jsonl"],
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in "123"
    }
    assert len(printed) == 1 and b'sandbox "read-only"; approval "never"' in printed.pop()


def test_a_failure_on_one_file_leaves_the_others_audited(run, tmp_path, monkeypatch):
    def audit(path, real=folders.audit, **options):
        return 1 / 0 if path.endswith("a.jsonl") else real(path, **options)

    monkeypatch.setattr(folders, "audit", audit)
    paths = [sound().save(tmp_path, name) for name in ("a.jsonl", "b.jsonl")]
    status, out, err = run("audit", *paths)
    assert (status, out) == (2, "No findings in 1 file.\n") and "a.jsonl" in err


@pytest.mark.parametrize(("closed", "status"), [(">&-", 2), ("2>&-", 1), ("<&-", 1)])
def test_a_closed_stream(closed, status):
    script = f'"$@" {closed}'
    done = subprocess.run(["sh", "-c", script, "sh", *COMMAND, "audit", STUCK], capture_output=True)
    assert done.returncode == status and b"Traceback" not in done.stderr
