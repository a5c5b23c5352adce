"""Faults that real harnesses have had, and the scenarios that would catch each of them."""

import warnings
from pathlib import Path

from turncontext import read_project_instructions
from turncontext.session import LogDamageWarning
from turncontext.testing import SCENARIOS, Scenario, SessionHarness, run_suite

CODEX_FAULTS = {
    "compaction drops the model switch": (
        "compaction_keeps_the_model_switch mid_turn_compaction_keeps_the_model_switch"
    ),
    "developer instructions wait for a compaction": "resume_with_new_developer_instructions",
    "AGENTS.md is ignored in a session": (
        "instructions_created user_instructions_changed_and_removed "
        "instructions_edited_then_compacted"
    ),
    "AGENTS.md stays stale": (
        "resume_with_new_user_instructions resume_with_instructions_deleted "
        "resume_in_another_directory"
    ),
    "no personality withdraws nothing": "personality_set_to_none",
    "leaving plan mode withdraws nothing": "plan_left_for_a_mode_with_no_text fork_out_of_plan",
    "a first-turn model sends no switch": (
        "model_set_before_the_first_turn rollback_of_every_turn_after_a_model_switch"
    ),
    "a rollback after compaction loses all": "rollback_right_after_compaction",
    "a rollback of a mid-turn compaction loses messages": "rollback_of_mid_turn_compaction",
    "an update is sent twice": "rollback_of_every_turn rollback_of_a_steered_turn",
    "a rollback takes a turn too many": "rollback_of_a_goal_turn rollback_right_after_compaction",
    "a new model repeats the mode": "model_switch_leaves_the_mode_alone",
    "a bare resume loses settings": "resume_with_no_settings",
    "every resume appends a bundle": "resume_sends_nothing",
    "a change at resume sends nothing": (
        "resume_with_new_model resume_with_new_environment resume_with_new_permissions"
    ),
}
REPORTS = {
    "openai/codex#25582": "plan_left_for_a_mode_with_no_text",
    "openai/codex#36161": "resume_from_plan_to_default",
    "anthropics/claude-code#46663": "compaction_keeps_plan_mode",
    "openai/codex#38269": "mid_turn_compaction",
    "OpenHands/software-agent-sdk#4544": "foreign_compactor_drops_statements",
    "openai/codex#32922": "durable_context_survives_compaction",
    "langchain-ai/langchain#33856": "summary_and_tail",
    "openai/codex#46186": "compaction_restates_everything instructions_edited_then_compacted",
    "pydantic/pydantic-ai#7237": "change_keeps_the_prefix",
    "anomalyco/opencode#48778": "new_date",
    "google/adk-python#6062": "five_tool_calls_add_nothing",
    "cyzus/suzent#162": (
        "user_imitates_permissions user_imitates_the_environment tool_imitates_permissions "
        "value_holds_markers"
    ),
    "anthropics/claude-code#46465": "change_during_a_tool_call",
    "openai/codex#32653": "crash_during_a_tool_call",
    "openai/openai-agents-python#4827": "output_without_its_call",
    "openai/codex#19045": "fork_with_new_instructions "
    + " ".join(name for name in SCENARIOS if name.startswith("resume_with_new_")),
    "openai/codex#27473": "resume_with_new_user_instructions resume_with_instructions_deleted",
    "openai/codex#33322": "model_and_permissions_change_together",
    "openai/codex#23000": "rollback_of_a_steered_turn rollback_does_not_count_injected_messages",
    "anthropics/claude-code#32057": "thirty_tool_calls_one_copy",
}
KNOWN = CODEX_FAULTS | REPORTS


def test_each_known_fault_has_its_scenarios_in_the_suite():
    """`test_conformance.py` plays them."""
    named = {name for names in KNOWN.values() for name in names.split()}
    assert named <= SCENARIOS.keys()


class TearsItsLog(SessionHarness):
    """openai/codex#24425: the process dies within a write."""

    strict = False  # damage has every setting restated
    waives = {"P2"}

    def resume(self):
        with Path(self.name).open("ab") as log:
            log.write(b'{"op":"record","se')
        with warnings.catch_warnings(action="ignore", category=LogDamageWarning):
            super().resume()


def test_a_torn_record_loses_nothing_before_or_after_it():
    report = run_suite(TearsItsLog, [SCENARIOS["crash_during_a_tool_call"]])
    assert report, report


def test_an_edited_and_a_deleted_instructions_file(tmp_path):
    file = tmp_path / "AGENTS.md"
    story = Scenario()
    for text in ("Use tabs.", "Use spaces."):
        file.write_text(text)
        story = story.change(user_instructions=read_project_instructions(tmp_path))
        story = story.turn().expect_text(text).resume()
    file.unlink()
    story = story.change(user_instructions=read_project_instructions(tmp_path)).turn()
    assert str(story.run()).endswith("turn -> -user_instructions")
