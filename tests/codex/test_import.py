import subprocess
import sys
from pathlib import Path

import pytest

from tests.codex import rollouts as r
from turncontext import CollaborationMode, Environment, Model, Permissions, Session
from turncontext.codex import audit, import_rollout, replay
from turncontext.session import LogDamageWarning, SessionExists
from turncontext.testing import assert_current

EXAMPLES = Path(__file__).parents[2] / "examples"
STUCK = EXAMPLES / "stuck_plan_mode.jsonl"


def test_the_next_request_ends_a_stuck_plan_mode():
    session, context, base_instructions = import_rollout(STUCK)
    assert context.collaboration_mode == CollaborationMode("default")
    assert context.permissions == Permissions("workspace-write", "on-request", False)
    assert context.environment == Environment("/srv/shop", "bash", "2026-03-02", "Europe/Paris")
    assert (session.context, base_instructions) == (context, r.BASE_INSTRUCTIONS)
    history, request = replay(STUCK).history, session.prompt()
    assert request[: len(history)] == history
    assert "The collaboration mode is default" in str(request[len(history) :])
    assert_current(request, context)
    assert session.prompt() == request


def test_a_damaged_line_is_left_out_with_a_warning(tmp_path):
    path = r.Writer().turn().items(r.user("lost") | {"type": "Message"}).save(tmp_path)
    with pytest.warns(LogDamageWarning, match="left out 1 damaged line"):
        session = import_rollout(path).session
    assert r.texts(session.history()) == ["question 1", "answer 1"]


def test_a_lost_model_switch_is_stated_again_with_its_instructions(tmp_path):
    writer = r.Writer().turn(*r.bundle(), r.user(r.agents_md("Use tabs.")))
    writer.turn(r.developer(r.model_switch("You are model-b.")), model="model-b")
    session, context, _ = import_rollout(writer.compact(r.user("sum")).save(tmp_path))
    assert context.model == Model("model-b", "You are model-b.")
    assert context.user_instructions.text == "Use tabs."
    assert "You are model-b." in str(session.prompt())


def test_settings_come_from_the_history_where_no_record_has_them(tmp_path):
    block = r.environment(
        cwd="/r&amp;d", approval_policy="never", sandbox_mode="read-only", network_access="enabled"
    )
    context = import_rollout(r.Writer().items(r.user(block)).save(tmp_path)).context
    assert context.environment == Environment("/r&d")
    assert context.permissions == Permissions("read-only", "never", True)


def test_items_lose_what_only_codex_understands(tmp_path):
    writer = r.Writer().items(r.user("hello", id=None, **r.stamp("t1")), r.call("c"))
    history = import_rollout(writer.save(tmp_path)).session.history()
    assert history == [r.user("hello"), r.call("c"), r.output("c", "aborted")]


def test_text_that_only_codex_injects_is_not_the_users(tmp_path):
    writer = r.Writer().items(r.user("hello"), r.user("<goal_context>\nGo on.\n</goal_context>"))
    session = import_rollout(writer.save(tmp_path)).session
    assert [item.text for item in session.visible()] == ["hello"]


def test_a_named_session_is_stored_and_never_overwrites(tmp_path):
    log = tmp_path / "thread.jsonl"
    session, context, _ = import_rollout(STUCK, log)
    with session:
        session.start_turn(context, "Go on.")
        request = session.prompt()
    with Session.open(log) as again:
        assert again.prompt() == request
    assert audit(log).findings == []
    with pytest.raises(SessionExists):
        import_rollout(STUCK, log)


def test_the_example_runs():
    command = [sys.executable, EXAMPLES / "continue_rollout.py"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert 'believed collaboration mode "plan"' in printed
    assert "The collaboration mode is default" in printed
