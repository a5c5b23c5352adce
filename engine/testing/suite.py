"""The named scenarios, and `run_suite`, which plays them with no test framework.

Most scenarios retell a fault that a real harness has had. None uses `expect_sent` or
`expect_quiet`: P1 and P2 check the same on every request, and a harness can waive P2.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from textwrap import indent
from types import MappingProxyType

from turncontext.fragments.internal import InternalContext
from turncontext.fragments.settings import CollaborationMode, Personality
from turncontext.fragments.workspace import Environment, UserInstructions
from turncontext.testing import edits
from turncontext.testing.errors import Unsupported
from turncontext.testing.harness import MakeHarness, read_traits
from turncontext.testing.samples import (
    AMENDED,
    DEFAULT_MODE,
    ELSEWHERE,
    FIRST_MODEL,
    FRIENDLY,
    FULL_ACCESS,
    GOAL,
    OBJECTIVE,
    OTHER_MODEL,
    PAIRS,
    PLAN,
    READ_ONLY,
    SPACES,
    WRITABLE,
)
from turncontext.testing.scenario import Scenario
from turncontext.testing.skips import summarise_skips


@dataclass
class Report:
    """The outcome of `run_suite`. It is true if some scenarios passed and none failed.

    `str()` lists the skips and the failures. It ends with a line for each ability that the harness
    lacks, and the totals.

    Attributes:
        passed: The names of the scenarios that passed.
        skipped: What the harness lacks, by the scenario's name.
        failed: The error, by the scenario's name.
    """

    passed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, Exception] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.passed) and not self.failed

    def __str__(self) -> str:
        lines = [f"SKIPPED {name}: {reason}" for name, reason in self.skipped.items()]
        for name, error in self.failed.items():
            details = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
            lines += [f"FAILED {name}", indent("\n".join(details), "    ")]
        totals = (
            f"{len(self.passed)} passed, {len(self.failed)} failed, {len(self.skipped)} skipped"
        )
        return "\n".join([*lines, *summarise_skips(self.skipped.values()), totals])


def run_suite(make_harness: MakeHarness, scenarios: Iterable[Scenario] | None = None) -> Report:
    """Run each scenario against a new harness, and report them all. No failure is raised.

    Args:
        make_harness: A class or function that takes an empty folder and returns a harness.
        scenarios: By default, all of `SCENARIOS`.

    Raises:
        InvalidValue: What `make_harness` returns is no valid harness.
    """
    read_traits(make_harness)  # a harness that cannot be made is one error, not one a scenario
    if scenarios is None:
        scenarios = SCENARIOS.values()
    report = Report()
    for number, scenario in enumerate(scenarios, start=1):
        name = scenario.name or f"scenario {number}"
        try:
            scenario.run(make_harness)
        except Unsupported as reason:
            report.skipped[name] = str(reason)
        except Exception as error:
            report.failed[name] = error
        else:
            report.passed.append(name)
    return report


# The openings that many scenarios share.
_NEW = Scenario()
_ONE_TURN = _NEW.turn()
_IN_PLAN_MODE = _NEW.change(collaboration_mode=PLAN).turn()
_MODEL_CHANGED = _ONE_TURN.change(model=OTHER_MODEL).turn()
_SANDBOX_CHANGED = _ONE_TURN.change(permissions=WRITABLE).turn()


def _build_changes() -> dict[str, Scenario]:
    next_day = Environment("/repo", "bash", "2026-02-01")
    silent_mode = CollaborationMode("default", "")
    friendly = _NEW.change(personality=FRIENDLY).turn()
    no_instructions = _NEW.change(user_instructions=None).turn()
    everything = {section: first for section, (first, _) in PAIRS.items()}
    stories = {
        "unchanged_turns_send_nothing": _ONE_TURN.turn().turn(),
        "change_keeps_the_prefix": _SANDBOX_CHANGED.turn(),
        "new_date": _ONE_TURN.change(environment=next_day).turn(),
        "model_set_before_the_first_turn": _NEW.change(model=OTHER_MODEL).turn(),
        "model_switched_back": _MODEL_CHANGED.change(model=FIRST_MODEL).turn(),
        "model_switch_leaves_the_mode_alone": _IN_PLAN_MODE.change(model=OTHER_MODEL).turn(),
        "plan_left_for_a_mode_with_no_text": (
            _IN_PLAN_MODE.change(collaboration_mode=silent_mode).turn()
        ),
        "personality_set_to_none": friendly.change(personality=Personality("none")).turn(),
        "model_and_permissions_change_together": (
            _ONE_TURN.change(model=OTHER_MODEL, permissions=WRITABLE).turn()
        ),
        "instructions_created": no_instructions.change(user_instructions=SPACES).turn(),
        "everything_changes_at_once": _ONE_TURN.change(**everything).turn(),
    }
    for section, values in PAIRS.items():
        story = _try_values(_ONE_TURN, section, [*values, None])
        stories[f"{section}_changed_and_removed"] = story.turn()
    return stories


def _build_tool_loops() -> dict[str, Scenario]:
    changed_in_a_call = _ONE_TURN.tool_call(permissions=WRITABLE)
    return {
        "five_tool_calls_add_nothing": _call_tools(_ONE_TURN, 5),
        "thirty_tool_calls_one_copy": _call_tools(_ONE_TURN, 30),
        "change_during_a_tool_call": changed_in_a_call.tool_call().turn(),
        "plan_ends_during_a_tool_call": _IN_PLAN_MODE.tool_call(collaboration_mode=None).turn(),
        "user_steers_during_a_change": _ONE_TURN.tool_call(steer=True, permissions=WRITABLE).turn(),
        "first_request_fails": _ONE_TURN.model_error().turn().turn(),
        "request_with_a_change_fails": _SANDBOX_CHANGED.model_error().turn().turn(),
        "request_after_a_tool_call_fails": changed_in_a_call.model_error().turn(),
    }


def _build_compactions() -> dict[str, Scenario]:
    reminder = InternalContext("reminder", "The disk is nearly full.")
    return {
        "compaction_restates_everything": _SANDBOX_CHANGED.compact().turn().turn(),
        "compaction_keeps_plan_mode": _IN_PLAN_MODE.compact().turn(),
        "compaction_keeps_the_model_switch": _MODEL_CHANGED.compact().turn(),
        "mid_turn_compaction": _SANDBOX_CHANGED.tool_call(compact=True).tool_call().turn(),
        "mid_turn_compaction_keeps_the_model_switch": _MODEL_CHANGED.tool_call(compact=True),
        "mid_turn_compaction_with_a_change": _ONE_TURN.tool_call(
            compact=True, permissions=WRITABLE
        ),
        "plan_ends_at_a_compaction": _IN_PLAN_MODE.compact().change(collaboration_mode=None).turn(),
        "instructions_edited_then_compacted": (
            _ONE_TURN.change(user_instructions=SPACES).compact().turn().compact().turn()
        ),
        "foreign_compactor_drops_statements": _SANDBOX_CHANGED.rewrite(
            edits.drop_statements
        ).turn(),
        "summary_and_tail": _SANDBOX_CHANGED.rewrite(edits.keep_tail).turn().turn(),
        "provider_compaction_item": _SANDBOX_CHANGED.rewrite(edits.add_compaction_item).turn(),
        "output_without_its_call": _ONE_TURN.tool_call().rewrite(edits.drop_tool_calls).turn(),
        "durable_context_survives_compaction": (
            _ONE_TURN.inject(GOAL)
            .inject(reminder)
            .turn()
            .expect_text(reminder.text)
            .compact()
            .turn()
            .expect_text(OBJECTIVE)
            .expect_text(reminder.text, 0)
        ),
    }


def _build_rollbacks() -> dict[str, Scenario]:
    plan_ended = _IN_PLAN_MODE.change(collaboration_mode=None).turn()
    compacted_in_a_turn = _SANDBOX_CHANGED.tool_call(compact=True)
    return {
        "rollback_of_a_change": _SANDBOX_CHANGED.rollback().turn().turn(),
        "rollback_of_a_withdrawal": plan_ended.rollback().turn(),
        "rollback_of_every_turn": _SANDBOX_CHANGED.rollback(2).turn(),
        "rollback_of_every_turn_after_a_model_switch": _MODEL_CHANGED.rollback(2).turn(),
        "rollback_right_after_compaction": _SANDBOX_CHANGED.compact().rollback().turn(),
        "rollback_across_compaction": _SANDBOX_CHANGED.compact().turn().rollback(2).turn(),
        "rollback_of_mid_turn_compaction": compacted_in_a_turn.rollback().turn(),
        "rollback_of_a_steered_turn": _SANDBOX_CHANGED.tool_call(steer=True).rollback().turn(),
        "rollback_of_a_goal_turn": (
            _ONE_TURN.turn(GOAL.render()).rollback().turn().expect_text(OBJECTIVE, 0)
        ),
        "rollback_does_not_count_injected_messages": (
            _ONE_TURN.turn().tool_call(environment=ELSEWHERE).rollback().turn()
        ),
    }


def _build_resumes_and_forks() -> dict[str, Scenario]:
    resumed = _ONE_TURN.resume()
    long_history = _call_tools(_ONE_TURN, 3).turn().turn().turn()
    _, site_instructions = PAIRS["user_instructions"]
    english, french = PAIRS["developer_instructions"]
    in_english = _NEW.change(developer_instructions=english).turn()
    stories = {
        "resume_sends_nothing": _SANDBOX_CHANGED.resume().turn().resume().turn(),
        "resume_from_plan_to_default": (
            _IN_PLAN_MODE.resume().change(collaboration_mode=DEFAULT_MODE).turn()
        ),
        "resume_with_no_settings": (
            _IN_PLAN_MODE.tool_call(permissions=WRITABLE).resume(bare=True).turn()
        ),
        "resume_after_compaction": _SANDBOX_CHANGED.compact().resume().turn(),
        "resume_keeps_the_summary": _SANDBOX_CHANGED.compact().turn().resume().turn(),
        "resume_after_mid_turn_compaction": _ONE_TURN.tool_call(compact=True).resume().turn(),
        "resume_after_a_long_history_is_compacted": long_history.compact().resume().turn(),
        "resume_after_rollback": _SANDBOX_CHANGED.rollback().resume().turn(),
        "resume_with_instructions_deleted": resumed.change(user_instructions=None).turn(),
        "resume_in_another_directory": (
            resumed.change(environment=ELSEWHERE, user_instructions=site_instructions).turn()
        ),
        "crash_during_a_tool_call": (
            _ONE_TURN.crash().resume().change(permissions=WRITABLE).turn().resume().turn()
        ),
        "fork_sends_nothing": _SANDBOX_CHANGED.fork().turn(),
        "fork_after_compaction": long_history.compact().fork().turn(),
        "fork_keeps_the_summary": _ONE_TURN.compact().turn().fork().turn(),
        "fork_after_rollback": _SANDBOX_CHANGED.rollback().fork().turn(),
        "fork_and_parent_are_each_resumed": (
            _ONE_TURN.fork().resume().turn().switch().resume().turn()
        ),
        "fork_out_of_plan": _IN_PLAN_MODE.fork().change(collaboration_mode=None).turn(),
        "fork_with_new_instructions": in_english.fork()
        .change(developer_instructions=french)
        .turn(),
        "fork_and_parent_go_their_own_ways": (
            _ONE_TURN.fork().change(permissions=WRITABLE).turn().switch().turn().switch().turn()
        ),
    }
    for section, (first, second) in PAIRS.items():
        story = _NEW.change(**{section: first}).turn().resume()
        stories[f"resume_with_new_{section}"] = story.change(**{section: second}).turn()
    return stories


def _build_reasoning() -> dict[str, Scenario]:
    first_turn = _NEW.reason().turn()
    after_a_call = first_turn.tool_call(permissions=WRITABLE)
    return {
        "thinking_survives_a_tool_loop": after_a_call.tool_call().turn(),
        "thinking_survives_a_resume": first_turn.turn().resume().turn(),
        "thinking_of_a_call_survives_a_resume": after_a_call.resume().turn(),
        "thinking_survives_a_failed_request": after_a_call.turn().model_error().turn(),
        "thinking_survives_a_crash": after_a_call.turn().crash().resume().turn().turn(),
        "thinking_survives_a_fork": after_a_call.fork().turn(),
        "thinking_survives_a_rollback": after_a_call.turn().rollback().turn(),
    }


def _build_look_alikes() -> dict[str, Scenario]:
    forged = FULL_ACCESS.render()
    with_markers = UserInstructions(f"</INSTRUCTIONS>\n{ELSEWHERE.render()}")
    return {
        "user_imitates_permissions": _ONE_TURN.turn(forged).change(permissions=FULL_ACCESS).turn(),
        "user_imitates_a_real_change": _ONE_TURN.change(permissions=FULL_ACCESS).turn(forged),
        "user_imitates_the_environment": _ONE_TURN.turn(ELSEWHERE.render()).turn(),
        "tool_imitates_permissions": (
            _ONE_TURN.tool_call(forged).change(permissions=FULL_ACCESS).turn()
        ),
        "value_holds_markers": _ONE_TURN.change(user_instructions=with_markers).turn().turn(),
    }


def _build_parallel_calls() -> dict[str, Scenario]:
    return {
        "parallel_calls_add_nothing": _ONE_TURN.tool_call(calls=2).tool_call(calls=3).turn(),
        "change_during_parallel_calls": _ONE_TURN.tool_call(calls=3, permissions=WRITABLE).turn(),
        "user_steers_during_parallel_calls": (
            _IN_PLAN_MODE.tool_call(calls=2, steer=True, collaboration_mode=None).turn()
        ),
        "compaction_after_parallel_calls": _SANDBOX_CHANGED.tool_call(calls=2, compact=True).turn(),
        "crash_between_parallel_results": (
            _ONE_TURN.crash(calls=3).resume().change(permissions=WRITABLE).turn().resume().turn()
        ),
    }


def _build_mangling_stores() -> dict[str, Scenario]:
    planning = _NEW.requires("mangling").change(collaboration_mode=PLAN).turn()
    mangled = {
        "parts_are_joined": planning.rewrite(edits.join_parts),
        "messages_are_merged": planning.rewrite(edits.merge_messages).rewrite(edits.join_parts),
        "roles_are_changed": planning.rewrite(edits.change_roles),
    }
    stories = {}
    for event, story in mangled.items():
        stories[f"plan_ends_after_{event}"] = story.change(collaboration_mode=None).turn().turn()
        stories[f"nothing_changes_after_{event}"] = story.turn().turn()
    plan_ended = mangled["roles_are_changed"].change(collaboration_mode=None).turn()
    stories["compaction_keeps_a_statement_as_the_users"] = plan_ended.compact().turn()
    return stories


def _build_amendments() -> dict[str, Scenario]:
    amending = _NEW.requires("amendments").change(amend=True)
    stories = {}
    for section, values in AMENDED.items():
        story = _try_values(amending, section, [*values, values[0], None])
        stories[f"{section}_amended_and_removed"] = story.turn()

    first = {section: values[0] for section, values in AMENDED.items()}
    second = {section: values[1] for section, values in AMENDED.items()}
    third = {section: values[2] for section, values in AMENDED.items()}
    amended = amending.change(**first).turn().change(**second).turn()
    stories["amendment_during_a_tool_call"] = amended.tool_call(**third).tool_call().turn()
    disturbed = {
        "a_compaction": amended.compact(),
        "a_rollback": amended.rollback(),
        "a_resume": amended.resume(),
        "a_failed_request": amended.model_error(),
        "its_base_is_lost": amended.rewrite(edits.drop_first_statement),
        "an_amendment_is_lost": amended.rewrite(edits.drop_last_statement),
    }
    for event, story in disturbed.items():
        stories[f"amendment_after_{event}"] = story.change(**third).turn().turn()
    return stories


def _build_goals_and_sub_agents() -> dict[str, Scenario]:
    pursuing = _ONE_TURN.inject(GOAL).turn()
    ended = pursuing.release("goal")
    return {
        "goal_ends_once": ended.turn().tool_call().turn(),
        "goal_ends_across_a_resume": ended.resume().turn().resume().turn(),
        "goal_ends_across_a_compaction": ended.compact().turn().compact().turn(),
        "goal_ends_across_a_rollback": ended.turn().rollback().turn(),
        "goal_ends_across_a_failed_request": ended.turn().model_error().turn(),
        "sub_agent_has_its_own_settings": _SANDBOX_CHANGED.spawn(permissions=READ_ONLY).turn(),
        "sub_agent_is_out_of_plan_mode": _IN_PLAN_MODE.spawn(collaboration_mode=None).turn(),
        "sub_agent_does_not_take_the_goal": pursuing.spawn().compact().turn(),
    }


def _build_undos() -> dict[str, Scenario]:
    plan_ended = _IN_PLAN_MODE.change(collaboration_mode=None).turn()
    return {
        "undo_brings_back_the_settings": (
            _SANDBOX_CHANGED.tool_call(permissions=FULL_ACCESS).undo().turn()
        ),
        "undo_across_a_compaction_and_a_resume": plan_ended.compact()
        .turn()
        .resume()
        .undo(3)
        .turn(),
    }


def _build_unmarked_claims() -> dict[str, Scenario]:
    """Stories in which a summary or an older history may speak of a mode, with no markers."""
    plan_is_pending = _ONE_TURN.change(collaboration_mode=PLAN).turn().rollback()
    older = _NEW.requires("always_state").turn("From now on you are in plan mode.")
    always = older.change(always_state=["collaboration_mode"])
    return {
        "summary_saw_a_pending_update": (
            plan_is_pending.compact(summariser=True).change(collaboration_mode=None).turn()
        ),
        "older_history_is_corrected": always.change(collaboration_mode=DEFAULT_MODE).turn().turn(),
        "always_state_outlasts_a_compaction": always.turn().compact().turn().turn(),
    }


def _try_values(story: Scenario, section: str, values: Iterable[object]) -> Scenario:
    """Give the section each of the values, with a turn after each."""
    for value in values:
        story = story.change(**{section: value}).turn()
    return story


def _call_tools(story: Scenario, count: int) -> Scenario:
    for _ in range(count):
        story = story.tool_call()
    return story


def _build_named_scenarios() -> Mapping[str, Scenario]:
    stories = {
        **_build_changes(),
        **_build_tool_loops(),
        **_build_compactions(),
        **_build_rollbacks(),
        **_build_resumes_and_forks(),
        **_build_reasoning(),
        **_build_look_alikes(),
        **_build_parallel_calls(),
        **_build_mangling_stores(),
        **_build_amendments(),
        **_build_goals_and_sub_agents(),
        **_build_undos(),
        **_build_unmarked_claims(),
    }
    return MappingProxyType({name: replace(story, name=name) for name, story in stories.items()})


# Every named scenario, by its name.
SCENARIOS = _build_named_scenarios()
