import json

import pytest

from tests.codex import rollouts as r
from turncontext.codex import replay
from turncontext.session import NoSuchTurn

ABORTED = "<turn_aborted>\nStopped.\n</turn_aborted>"


@pytest.fixture
def said(tmp_path):
    return lambda writer, turn=None: r.texts(replay(writer.save(tmp_path), turn).history)


def early_turn(writer, *updates, **changes):
    """As releases before task_started wrote one: the settings follow the user's message."""
    writer.turns += 1
    writer.settings |= changes
    writer.items(*updates).ask().add("turn_context", writer.settings)
    return writer.items(r.assistant(f"answer {writer.turns}"))


def test_turns_are_numbered_in_file_order_and_a_compaction_is_none(said):
    writer = r.Writer("0.154.0").turn().turn().rollback(1).compact(r.user("sum")).turn()
    assert said(writer, 2) == said(writer, "t2") == ["question 1", "answer 1", "question 2"]
    assert said(writer, 3) == ["sum", "question 3"]
    for unknown in (0, 4, "compacting"):
        with pytest.raises(NoSuchTurn, match="it has 3 turn"):
            said(writer, unknown)


@pytest.mark.parametrize(
    "ending",
    [r.user(ABORTED), r.user("steering"), r.call("c"), {"type": "reasoning", "summary": []}],
)
def test_where_a_first_request_ends(said, ending):
    skill = "<skill>\nHow to.\n</skill>"
    writer = r.Writer().start().context().ask().items(r.user(skill), ending).answer()
    assert said(writer, 1) == ["question 1", skill]


def test_a_compaction_before_the_turn_is_part_of_its_request(said):
    writer = r.Writer().turn().start().items(r.assistant("summary")).compacted(r.user("sum"))
    assert said(writer.context().ask().answer(), 2) == ["sum", "question 2"]


def test_a_turn_with_no_reply_still_has_a_request(said):
    writer = r.Writer().start().context().ask().end().turn(r.developer(r.mode()))
    assert said(writer, 1) == ["question 1"]


@pytest.mark.parametrize(
    ("release", "left"), [("0.152.0", []), ("0.153.0", ["question 1", "answer 1"])]
)
def test_a_rollback_past_the_only_compaction(said, release, left):
    writer = r.Writer(release).turn().turn().compact(r.user("kept"), r.user("sum")).rollback(1)
    assert said(writer) == left


def test_old_releases_cut_the_newest_replacement_even_if_it_was_rolled_back(said):
    writer = r.Writer("0.136.0").turn().compact(r.user("first")).turn()
    assert said(writer.compact(r.user("kept"), r.user("sum")).rollback(1)) == ["kept"]


def test_a_rollback_past_many_compactions(said):
    writer = r.Writer("0.154.0").turn(*r.bundle())
    wanted = said(writer)
    for _ in range(8):
        writer.turn().compact(r.user("sum"))
    assert said(writer.rollback(8)) == wanted
    assert said(writer.turn(), 10) == [*wanted, "question 10"]


@pytest.mark.parametrize(("release", "parts"), [("0.136.0", 2), ("0.154.0", 1)])
def test_rolling_back_the_first_turn_drops_its_model_switch(tmp_path, release, parts):
    opening = r.developer(r.model_switch("B"), r.permissions(), **r.stamp("t1"))
    writer = r.Writer(release).start().items(opening).context()
    writer.items(r.user("question", **r.stamp("t1"))).answer().rollback(1)
    [left] = replay(writer.save(tmp_path)).history
    assert left["content"] == opening["content"][-parts:]


def test_an_early_compaction_keeps_the_bundle_and_the_users_text(said):
    writer = early_turn(early_turn(r.Writer("0.98.0"), *r.bundle()))
    writer.add("compacted", {"message": "first"}).add("compacted", {"message": "second"})
    assert said(early_turn(writer), 3) == [
        *r.texts(r.bundle()),
        *("question 1", "question 2", "second", "question 3"),
    ]


def test_such_a_compaction_keeps_20000_tokens(said):
    writer = r.Writer().items(r.user("oldest"), r.user("a" * 1_000), r.user("b" * 79_960))
    kept = said(writer.add("compacted", {"message": "sum"}))
    assert kept == ["a" * 20 + "…240 tokens truncated…" + "a" * 20, "b" * 79_960, "sum"]


def test_which_items_are_kept(tmp_path):
    dropped = [{"type": "ghost_snapshot"}, r.message("system", "x"), {"type": "not_yet_invented"}]
    kept = [
        {"type": "compaction", "encrypted_content": "abc"},
        {"type": "function_call_output", "output": "has no call_id"},
        {"type": "tool_search_output", "call_id": "s", "execution": "server", "tools": []},
    ]
    writer = r.Writer().compacted(*dropped, *kept).items(*dropped, *kept)
    assert replay(writer.save(tmp_path)).history == kept * 2


def test_a_record_from_another_agent_becomes_an_item(tmp_path):
    names = {"author": "/root/a", "recipient": "/root"}
    writer = r.Writer().add("inter_agent_communication", {**names, "content": "Found it."})
    content = [{"type": "input_text", "text": "Found it."}]
    wanted = {"type": "agent_message", **names, "content": content}
    assert replay(writer.save(tmp_path)).history == [wanted]


def test_what_a_person_saw(tmp_path):
    summary = r.user("Another language model started to solve this problem. So far: little.")
    writer = r.Writer().turn().compact(summary).turn(*r.bundle()).items(r.call("c"))
    shown = replay(writer.save(tmp_path)).visible()
    assert [item.kind for item in shown] == ["summary", "user_message", "agent_message"]


def shell_result(text, code, seconds):
    metadata = {"exit_code": code, "duration_seconds": seconds}
    return json.dumps({"output": text, "metadata": metadata})


@pytest.mark.parametrize(
    ("release", "as_text"),
    [("0.44.0", False), ("0.45.0", True), ("0.131.0", True), ("0.132.0", False)],
)
def test_shell_results_beside_the_free_form_patch_tool(tmp_path, release, as_text):
    long, short = shell_result("Total output lines: 9\n\na", 2, 0.3), shell_result("ok", 0, 12.0)
    writer = r.Writer(release).start().context().ask().items(r.call("a"), r.output("a", long))
    writer.items(r.call("b") | {"name": "other"}, r.output("b", long), r.call("c"), r.output("c"))

    def outputs():
        return [item["output"] for item in replay(writer.save(tmp_path)).history[2::2]]

    assert outputs() == [long, long, "done"]
    writer.items(r.call("d", "custom_tool_call") | {"name": "apply_patch"})
    writer.items(r.output("d", short, "custom_tool_call_output"))
    if as_text:
        assert outputs() == [
            "Exit code: 2\nWall time: 0.3 seconds\nTotal output lines: 9\nOutput:\na",
            long,
            "done",
            "Exit code: 0\nWall time: 12 seconds\nOutput:\nok",
        ]
    else:
        assert outputs() == [long, long, "done", short]
