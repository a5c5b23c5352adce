"""Behaviours that Codex's own tests pin. docs/reference/codex.md lists the differences.

Codex also derives a baseline and previous settings from a replay. turncontext has neither: what
was told follows from the history, and the settings are the last recorded. `resumed` shows both.
"""

import json

import pytest

from tests.codex import rollouts as r
from turncontext.codex import import_rollout, replay

TURN_1 = [r.permissions(), r.environment(cwd="/repo", shell="bash"), "question 1", "answer 1"]
TOLD_1 = {"permissions", "environment"}


@pytest.fixture
def resumed(tmp_path):
    def resume(writer):
        path = writer.save(tmp_path)
        session, context, _ = import_rollout(path)
        model = context.model and context.model.name
        return r.texts(replay(path).history), set(session.baseline.sections), model

    return resume


def new():
    return r.Writer("0.154.0")


def one_turn():
    return new().turn(*r.bundle())


def test_a_lone_turn_context(resumed):
    assert resumed(new().context()) == ([], set(), "model-a")


def test_a_turn_context_without_an_id(resumed):
    writer = new().start().add("turn_context", {"model": "model-b"}).ask().answer()
    assert resumed(writer) == (["question 1", "answer 1"], set(), "model-b")


def test_rolling_back_a_turn_on_another_model(resumed):
    writer = one_turn().turn(r.developer(r.model_switch("B")), model="model-b").rollback(1)
    assert resumed(writer) == (TURN_1, TOLD_1, "model-b")


def test_rolling_back_an_unfinished_turn(resumed):
    assert resumed(one_turn().start().ask().rollback(1)) == (TURN_1, TOLD_1, "model-a")


def test_a_turn_of_assistant_output_goes_with_the_user_turn_before_it(resumed):
    writer = one_turn().turn().start().answer().rollback(1)
    assert resumed(writer) == (TURN_1, TOLD_1, "model-a")


def test_a_message_from_another_agent_opens_a_turn(resumed):
    mail = json.dumps({"author": "/root/a", "recipient": "/root", "content": "Found it."})
    writer = one_turn().start().context().items(r.assistant(mail)).answer().rollback(1)
    assert resumed(writer) == (TURN_1, TOLD_1, "model-a")


def test_rolling_back_more_turns_than_there_are(resumed):
    assert resumed(new().turn().rollback(99)) == ([], set(), "model-a")


def test_an_empty_turn_is_not_counted(resumed):
    assert resumed(new().turn().start().end().rollback(1)) == ([], set(), "model-a")


def test_rolling_back_an_unfinished_turn_that_compacted(resumed):
    writer = one_turn().start().ask().compacted().rollback(1)
    assert resumed(writer) == (TURN_1, TOLD_1, "model-a")


def test_an_empty_replacement_history(resumed):
    assert resumed(new().context().compacted()) == ([], set(), "model-a")


def test_a_compaction_without_a_replacement_history(resumed):
    writer = new().items(r.user("asked"), r.assistant("said")).add("compacted", {"message": "sum"})
    assert resumed(writer) == (["asked", "sum"], set(), None)


def test_a_turn_after_a_compaction_without_a_replacement_history(resumed):
    writer = new().add("compacted", {"message": "sum"}).turn(*r.bundle())
    assert resumed(writer) == (["sum", *TURN_1], TOLD_1, "model-a")


def test_a_turn_context_after_a_compaction_in_one_turn(resumed):
    writer = new().start().ask().compacted(*r.bundle()).context(model="model-b").end()
    assert resumed(writer) == (TURN_1[:2], TOLD_1, "model-b")


def test_a_compaction_after_a_turn_aborted_without_an_id(resumed):
    writer = one_turn().start().ask().event("turn_aborted").compacted()
    assert resumed(writer) == ([], set(), "model-a")


def test_the_abort_of_another_turn_does_not_end_this_one(resumed, tmp_path):
    writer = one_turn().start().event("turn_aborted", turn_id="other")
    writer.context(model="model-b").ask().answer()
    assert resumed(writer) == ([*TURN_1, "question 2", "answer 2"], TOLD_1, "model-b")
    assert r.texts(replay(writer.save(tmp_path), "t2").history) == [*TURN_1, "question 2"]


@pytest.mark.parametrize("starts_again", [False, True])
def test_an_unfinished_turn_that_ends_in_a_compaction(resumed, starts_again):
    writer = one_turn().start().ask().compacted()
    assert resumed(writer.start() if starts_again else writer) == ([], set(), "model-a")


def test_a_turn_that_never_completed(resumed):
    writer = new().start().items(*r.bundle()).context().ask()
    assert resumed(writer) == (TURN_1[:3], TOLD_1, "model-a")


@pytest.mark.parametrize(("turns", "left"), [(1, ["question 1", "answer 1"]), (99, [])])
def test_what_precedes_the_first_turn_stays(resumed, turns, left):
    writer = new().items(r.assistant("hello")).turn().turn().rollback(turns)
    assert resumed(writer)[0] == ["hello", *left]


@pytest.mark.parametrize("turns", [2, 3])
def test_contextual_messages_are_no_turns(resumed, turns):
    tags = ("skill", "user_shell_command", "subagent_notification")
    opening = [r.environment(cwd="/repo"), r.agents_md("Rule."), *(f"<{t}>x</{t}>" for t in tags)]
    writer = new().items(*map(r.user, opening)).turn().turn().rollback(turns)
    assert resumed(writer)[0] == opening


def test_updates_go_with_their_turn_and_an_unmarked_note_stays(resumed):
    updates = [r.developer(r.mode()), r.developer("<personality_spec>never closed")]
    writer = one_turn().turn(r.developer("A note."), *updates, r.user(r.environment(cwd="/new")))
    assert resumed(writer.rollback(1))[:2] == ([*TURN_1, "A note."], TOLD_1)


def test_a_mixed_developer_message_goes_too(resumed):
    mixed = r.developer(r.permissions("Read only."), "A note.")
    writer = one_turn().turn(mixed, r.user(r.environment(cwd="/new"))).rollback(1)
    assert resumed(writer)[:2] == (TURN_1, TOLD_1)


def history(tmp_path, *items, **settings):
    return replay(new().start().context(**settings).items(*items).save(tmp_path)).history


@pytest.mark.parametrize("kind", ["function_call", "custom_tool_call"])
def test_a_call_without_an_output(tmp_path, kind):
    call, later = r.call("c", kind), r.user("later")
    aborted = r.output("c", "aborted", f"{kind}_output")
    assert history(tmp_path, call, later) == [call, aborted, later]


def test_a_local_shell_call_pairs_with_a_function_output(tmp_path):
    call = r.call("c", "local_shell_call")
    assert history(tmp_path, call) == [call, r.output("c", "aborted")]
    assert history(tmp_path, call, r.output("c")) == [call, r.output("c")]


@pytest.mark.parametrize("kind", ["function_call_output", "custom_tool_call_output"])
def test_an_output_without_a_call(tmp_path, kind):
    assert history(tmp_path, r.output("c", kind=kind)) == []


@pytest.mark.parametrize("kind", ["function_call", "custom_tool_call"])
def test_a_long_output_is_cut_where_the_file_records_the_limit(tmp_path, kind):
    items = r.call("c", kind), r.output("c", "é" * 1_000, f"{kind}_output")
    cut = history(tmp_path, *items, truncation_policy={"mode": "tokens", "limit": 10})[1]
    assert cut["output"] == "é" * 12 + "…488 tokens truncated…" + "é" * 12
    assert history(tmp_path, *items) == list(items)


def test_both_ends_of_an_output_survive(tmp_path):
    lines = "\n".join(f"line {number}" for number in range(100))
    items = r.call("a"), r.output("a", lines), r.call("b"), r.output("b", "short")
    cut = history(tmp_path, *items, truncation_policy={"mode": "bytes", "limit": 10})
    assert [item["output"] for item in cut[1::2]] == ["line 0…777 chars truncated…ine 99", "short"]
