"""Every era and every way of saving a file gives the same history."""

import codecs
import json
import os

import pytest

from tests.codex import rollouts as r
from turncontext.codex import NotARollout, UnreadableRollout, audit, replay, timeline
from turncontext.reports.codex import line_file
from turncontext.reports.codex.rollout import ReleaseRules, RolloutHeader
from turncontext.reports.codex.settings import merge_patch


def sample():
    return r.Writer().turn(*r.bundle()).compact(r.user("Café ☕")).turn(*r.bundle()).turn()


def paginated(thread_id, parent=None, length=None, **more):
    if parent:
        more["history_base"] = {"thread_id": parent, "end_byte_offset": length}
    return r.Writer("0.177.3", thread_id, history_mode="paginated", **more)


SAVED_AS = {
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "bom on every line": lambda data: data.replace(b'{"timestamp', b'\xef\xbb\xbf{"timestamp'),
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: b"\n" * 200 + data.replace(b"\n", b"\n \r\n"),
    "no last newline": bytes.rstrip,
    "spaces and sorted keys": lambda data: "\n".join(
        json.dumps(json.loads(line), sort_keys=True) for line in data.splitlines()
    ).encode(),
    "unknown records": lambda data: data.replace(b"\n", b'\n{"type":"later","payload":[1]}\n'),
    "zstd": r.compress,
    "two zstd frames": lambda data: r.compress(data[:500]) + r.compress(data[500:]),
}


@pytest.mark.parametrize("block", [7, line_file._BLOCK_BYTES])
@pytest.mark.parametrize("form", SAVED_AS)
def test_however_it_was_saved(tmp_path, monkeypatch, form, block):
    clean = sample().save(tmp_path)
    wanted = replay(clean).history, replay(clean, 2).history
    monkeypatch.setattr(line_file, "_BLOCK_BYTES", block)
    (path := tmp_path / "saved").write_bytes(SAVED_AS[form](clean.read_bytes()))
    assert (replay(path).history, replay(path, 2).history) == wanted
    assert r.texts(wanted[0])[0] == "Café ☕"
    others = [finding for finding in audit(path).findings if "(BOM)" not in finding.message]
    assert (others, audit(path).turns) == ([], 3)


def test_the_bare_format_of_2025(tmp_path):
    items = [r.user("<user_instructions>Be brief.</user_instructions>"), r.bundle()[1]]
    items += [r.user("one"), r.call("c"), r.output("c"), r.assistant("done"), r.user("two")]
    lines = [{"id": "x", "timestamp": "2025-08-01T00:00:00Z", "instructions": None}]
    for item in items:
        lines += [{"record_type": "state"}, item]
    (path := tmp_path / "old.jsonl").write_bytes(b"".join(map(r.encode, lines)))
    assert replay(path).history == items
    assert replay(path, 1).history == items[:3]
    assert (audit(path).turns, audit(path).findings) == (2, [])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"type":"response_item","payl\n', "not valid JSON"),
        (b"\0\0\0\n", "NUL"),
        (b"[1, 2]\n", "not an object"),
        (r.Writer().rollback(None).lines[1], "how many turns"),
        (b'{"type":"later","payload":{"text":"caf\xe9"}}\n', "not UTF-8"),
        (r.Writer().items(r.user("x") | {"type": "Message"}).lines[1], "snake case"),
        (r.Writer().event("thread_rolled_back.", num_turns=1).lines[1], "snake case"),
        (r.Writer().add(" response_item ", r.user("x")).lines[1], "snake case"),
        (r.encode(r.user("x") | {"type": "\uff4dessage"}), "snake case"),
    ],
)
def test_a_damaged_line_is_a_finding_and_reading_goes_on(tmp_path, line, reason):
    writer = r.Writer().turn(*r.bundle()).raw(line)
    number = len(writer.lines)
    path = writer.turn().save(tmp_path)
    [finding] = audit(path).findings
    assert (finding.kind, finding.line) == ("damaged", number)
    assert reason in finding.message
    assert (r.texts(replay(path).history)[-1], replay(path).damaged_lines) == ("answer 2", 1)


def test_a_respelled_item_of_a_compaction_is_a_finding_and_the_others_stay(tmp_path):
    path = r.Writer().compact(r.user("lost") | {"type": "Message"}, r.user("kept")).save(tmp_path)
    [finding] = audit(path).findings
    assert "Codex skips an item of its replacement history" in finding.message
    assert (r.texts(replay(path).history), replay(path).damaged_lines) == (["kept"], 1)


@pytest.mark.parametrize("count", [1.0, "1"])
def test_a_count_that_another_tool_has_rewritten(tmp_path, count):
    path = r.Writer().turn().turn().rollback(count).save(tmp_path)
    assert r.texts(replay(path).history) == ["question 1", "answer 1"]


def test_a_torn_last_line_and_a_torn_header(tmp_path):
    writer = r.Writer().turn(*r.bundle()).raw(b'{"timestamp":"2026')
    writer.lines[0] = writer.lines[0][:30] + b"\n"
    path = writer.save(tmp_path)
    assert [finding.line for finding in audit(path).findings] == [1, len(writer.lines)]
    assert r.texts(replay(path).history)[-1] == "answer 1"


def test_a_ruined_file_makes_a_bounded_report(tmp_path):
    findings = audit(r.Writer().raw(b"x\n" * 1_500).save(tmp_path)).findings
    assert len(findings) == 1_001
    assert findings[-1].message == "500 more lines are damaged, from line 1002 on."


def test_redaction_that_breaks_types_is_not_damage(tmp_path):
    writer = r.Writer(base_instructions="[gone]").event("task_started", turn_id=7)
    writer.items({"type": "message", "role": "developer", "content": "[gone]"})
    writer.add("world_state", {}).add("turn_context", {"sandbox_policy": "[gone]", "cwd": []})
    writer.items({"type": "message", "role": "user", "content": [{"text": 5}, "[gone]"]})
    writer.add("response_item", "[gone]").items(r.assistant("kept") | {"call_id": {}})
    path = writer.save(tmp_path)
    assert [item["role"] for item in replay(path).history] == ["developer", "user", "assistant"]
    assert audit(path).findings == []


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"Dear diary\n", "session header"),
        (b'{"id":"1","timestamp":"today","level":"info"}\n', "session header"),
        (b"".join(sample().lines[1:]), "session header"),
        (sample().data().decode().encode("utf-16"), "UTF-16"),
    ],
    ids=["empty", "prose", "other jsonl", "no header", "utf-16"],
)
def test_what_is_no_rollout_says_why(tmp_path, data, reason):
    (path := tmp_path / "a.jsonl").write_bytes(data)
    with pytest.raises(NotARollout, match=reason):
        replay(path)


def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe.jsonl")
    with pytest.raises(NotARollout, match="a file is needed"):
        audit(tmp_path / "pipe.jsonl")


def test_cut_zstd_data_and_an_unknown_history_mode_are_refused(tmp_path):
    (path := tmp_path / "a.jsonl.zst").write_bytes(r.compress(sample().data())[:-20])
    with pytest.raises(UnreadableRollout, match="zstd data is damaged"):
        replay(path)
    with pytest.raises(UnreadableRollout, match="history_mode"):
        replay(r.Writer(history_mode="sharded").save(tmp_path))


def test_a_concatenated_session_starts_a_new_history(tmp_path):
    second = r.Writer(thread_id="other").turn(*r.bundle(), model="model-b").compact(r.user("sum"))
    second.header("other").turn(*r.bundle())  # a header again, as when metadata is updated
    path = sample().raw(second.data()).save(tmp_path)
    assert replay(path).history == replay(second.save(tmp_path, "second.jsonl")).history
    assert (audit(path).turns, audit(path).findings) == (5, [])


def test_a_legacy_fork_is_one_history(tmp_path):
    parent = sample()
    fork = r.Writer(thread_id="child", forked_from_id="thread-1").raw(parent.data())
    path = fork.header("thread-1").turn().save(tmp_path)
    wanted = replay(parent.save(tmp_path, "parent.jsonl")).history
    assert replay(path).history == [*wanted, r.user("question 1"), r.assistant("answer 1")]


def test_a_chain_of_parents_through_archives_and_compression(tmp_path):
    first = paginated("aaa").turn(*r.bundle())
    length = len(first.data())
    (tmp_path / "archived_sessions").mkdir()
    archived = tmp_path / "archived_sessions/rollout-1-aaa.jsonl.zst"
    archived.write_bytes(r.compress(first.turn().data()))
    second = paginated("bbb", "aaa", length).start().context().ask("in the fork").answer()
    second.save(tmp_path, "sessions/2026/01/01/rollout-2-bbb.jsonl")
    third = paginated("ccc", "bbb", len(second.data())).start().context().ask("last").answer()
    path = third.save(tmp_path, "sessions/2026/02/02/rollout-3-ccc.jsonl")
    said = ["question 1", "answer 1", "in the fork", "answer 1", "last"]
    assert r.texts(replay(path).history)[2:] == [*said, "answer 1"]
    assert r.texts(replay(path, 1).history)[2:] == said
    assert [turn.line for turn in timeline(path).turns] == [2]


def test_a_fault_inherited_from_a_parent_says_where_its_cause_is(tmp_path):
    parent = paginated("aaa").turn(*r.bundle())
    parent.turn(r.developer(r.model_switch("You are model-b.")), model="model-b")
    parent.compact(r.user("sum")).turn(*r.bundle()).raw(b"torn\n").save(tmp_path, "aaa.jsonl")
    child = paginated("bbb", "aaa", len(parent.data())).turn(model="model-b")
    [finding] = audit(child.save(tmp_path)).findings
    assert (finding.section, finding.turns, finding.line) == ("model", [1], 3)
    assert "compaction on line 19 of a parent rollout" in finding.message


@pytest.mark.parametrize(
    ("parent", "length", "reason"),
    [
        (None, 10, r"missing.*aaa\.jsonl"),
        (paginated("aaa", "bbb", 10).data(), 10, "cycle"),
        (r.Writer(thread_id="aaa").data(), 10, "not a paginated"),
        (b"prose", 3, "not a rollout"),
        (paginated("aaa").data(), 10**6, "shorter"),
        (r.compress(paginated("aaa").data()), 10**6, "shorter"),
        (paginated("aaa").data(), "ten", "names no part"),
    ],
    ids=["missing", "cycle", "legacy", "prose", "short", "short zstd", "no offset"],
)
def test_an_unusable_parent_is_refused(tmp_path, parent, length, reason):
    if parent:
        (tmp_path / "rollout-aaa.jsonl").write_bytes(parent)
    path = paginated("bbb", "aaa", length).turn().save(tmp_path, "rollout-bbb.jsonl")
    for command in (replay, audit):
        with pytest.raises(UnreadableRollout, match=reason):
            command(path)


def test_the_end_is_replayed_without_reading_what_precedes_the_last_compaction(tmp_path):
    writer = r.Writer().turn().raw(b"[" * 100_000 + b"\n").compact(r.user("sum")).turn()
    path = writer.save(tmp_path)
    assert r.texts(replay(path).history) == ["sum", "question 2", "answer 2"]
    with pytest.raises(UnreadableRollout, match="nested too deeply"):
        audit(path)


@pytest.mark.parametrize(
    ("release", "rules"),
    [
        ("0.98.0", ReleaseRules(True, False, False, True)),
        ("0.111.0-alpha.1", ReleaseRules(False, False, False, True)),
        ("0.152.9", ReleaseRules(False, True, False)),
        ("0.153.0-alpha.1", ReleaseRules(False, True, True)),
        ("1.0.0", ReleaseRules(False, True, True)),
        ("0.0.0", ReleaseRules(False, True, True)),
        (None, ReleaseRules(False, True, True)),
    ],
)
def test_rules_go_by_ranges_of_releases(release, rules):
    assert RolloutHeader(release=release).rules == rules


def test_merge_patch():
    target = {"a": {"b": 1, "c": [1]}, "d": 2}
    patch = {"a": {"b": None, "c": [2]}, "d": {"e": {"f": None}}}
    assert merge_patch(target, patch) == {"a": {"c": [2]}, "d": {"e": {}}}
    assert target == {"a": {"b": 1, "c": [1]}, "d": 2}
