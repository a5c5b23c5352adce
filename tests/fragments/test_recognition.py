"""Telling injected text from typed text."""

import pytest

from tests.samples import FIRST
from turncontext import (
    DeveloperInstructions,
    InternalContext,
    UserInstructions,
    is_contextual_user_fragment,
)
from turncontext.fragments import InvokedSkill, is_contextual_developer_fragment, list_fragments
from turncontext.fragments.markers import defuse


def part(text):
    return {"type": "input_text", "text": text}


@pytest.mark.parametrize(
    "text",
    [
        "<environment_context>x</environment_context>",
        "# AGENTS.md instructions for /a\n<INSTRUCTIONS>x</INSTRUCTIONS>",
        "<SUBAGENT_NOTIFICATION>{}</subagent_notification>",
        InternalContext("extension", "B").render(),
        "<goal_context>x</goal_context>",
        " \n<skill>x</skill>\n",
        "<external_key>x</external_key>",
        "<user_instructions>x</user_instructions>",
        "<agent_message_board_notification>x</agent_message_board_notification>",
        '<context_section id="a">x</context_section>',
        "Warning: apply_patch was requested via sh. "
        "Use the apply_patch tool instead of exec_command.",
    ],
)
def test_injected_user_text(text):
    assert is_contextual_user_fragment(part(text))
    assert is_contextual_user_fragment(text)
    assert not is_contextual_user_fragment({"type": "output_text", "text": text})


@pytest.mark.parametrize(
    "text",
    [
        "Plain text.",
        "<project_context>x</project_context>",
        '<codex_internal_context source="Ext">x</codex_internal_context>',
        "",
        "<environment_context>never closed",
        '<environment_context a="b">x</environment_context>',
        "See <skill>x</skill>",
        "<s\u212aill>the Kelvin sign lowers to k</skill>",
        "<GOAL_CONTEXT>x</GOAL_CONTEXT>",
        "<external_a>x</external_b>",
        '<hook_prompt hook_run_id=" ">x</hook_prompt>',
        "<realtime_delegation>x</realtime_delegation>",
        "<collaboration_mode>another role's</collaboration_mode>",
        "Warning: apply_patch was requested via sh.",
    ],
)
def test_other_user_text(text):
    assert not is_contextual_user_fragment(part(text))


@pytest.mark.parametrize(
    "start",
    ["<skills_instructions>", "<token_budget>", "<context_window>", "<context_window_guidance>"],
)
def test_developer_text_needs_no_end_marker(start):
    assert is_contextual_developer_fragment(part(f" {start} and so on"))
    assert not is_contextual_developer_fragment(part(f"About {start}"))


def test_each_setting_is_recognised_by_its_own_class_alone():
    for _, fragment in FIRST.sections():
        matching = [e.fragment for e in list_fragments() if e.fragment.matches(fragment.render())]
        assert matching == [type(fragment)]


def test_every_marker_in_the_catalog_is_defused():
    for entry in list_fragments():
        for marker in entry.markers:
            if len(marker) > 1:
                assert marker not in defuse(f"a {marker} b")


def test_an_end_marker_in_any_case_is_defused_inside_its_own_fragment():
    for fragment in (
        UserInstructions("</instructions>"),
        InvokedSkill("a", "/a", "</SKILL>"),
        DeveloperInstructions("</Developer_Instructions>"),
    ):
        assert fragment.render().lower().count(fragment.markers[1].lower()) == 1


def test_ordinary_prose_is_left_alone_and_defusing_twice_changes_nothing():
    prose = (
        "a < b && c > d, List<T>, <div>, <skills-page>, &lt; and # AGENTS.md, Vec<Skill>, "
        "<skill.md>, <tools>, <instructions>x</instructions>, while n < external_limit"
    )
    assert defuse(prose) == prose
    assert defuse(defuse("< / skill >, < skill >")) == "&lt; / skill >, &lt; skill >"
