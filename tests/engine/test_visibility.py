"""What a UI shows of each kind of item."""

import pytest
from openai.types.responses import ResponseOutputMessage

from tests.items import assistant, call, compaction, developer, output, user
from tests.samples import FIRST
from turncontext import Fragment, InternalContext, build_initial_context, parse_turn_item
from turncontext.fragments import HookPrompt, InvokedSkill, RecommendedPlugins, UserShellCommand
from turncontext.visibility import AgentMessage, HookPrompts, ImageGeneration, Reasoning, WebSearch

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
ENVIRONMENT = "<environment_context>x</environment_context>"
AGENTS_MD = "# AGENTS.md instructions\n\n<INSTRUCTIONS>\nx\n</INSTRUCTIONS>"


def test_text_and_images_are_shown_in_order():
    item = user("Look.", IMAGE, IMAGE)
    shown = parse_turn_item(item)
    assert (shown.kind, shown.text, list(shown.content)) == (
        "user_message",
        "Look.",
        item["content"],
    )


@pytest.mark.parametrize("label", ["<image>", "<image name=[Image #1]>"])
def test_labels_around_an_image_are_left_out(label):
    shown = parse_turn_item(user(label, IMAGE, "</image>", "</image>"))
    assert list(shown.content) == user(IMAGE, "</image>")["content"]


@pytest.mark.parametrize(
    "item",
    [
        user(AGENTS_MD),
        user(ENVIRONMENT),
        user(RecommendedPlugins(["a"]).render(), AGENTS_MD, ENVIRONMENT),
        user("Ordinary text.", IMAGE, ENVIRONMENT),
        user("Ordinary text.", HookPrompt("x", "1").render()),
        InvokedSkill("a", "/a", "x").to_item(),
        UserShellCommand("ls", 0, 1, "x").to_item(),
        InternalContext("goal", "x").to_item(),
        *build_initial_context(FIRST),
        developer("Plain."),
        call(),
        output(),
        compaction(),
        {"type": "image_generation_call"},
    ],
)
def test_one_injected_part_hides_the_message(item):
    assert parse_turn_item(item) is None


def test_hook_prompts_come_first():
    item = user(ENVIRONMENT, '<hook_prompt hook_run_id="h1">a &amp; b</hook_prompt>') | {"id": "m"}
    assert parse_turn_item(item) == HookPrompts((HookPrompt("a & b", "h1"),), "m")


def test_any_text_part_of_the_assistant_is_shown():
    assert parse_turn_item(user("Hi.") | {"role": "assistant"}) == AgentMessage("Hi.")
    assert parse_turn_item({"role": "assistant", "content": "Hi."}) == AgentMessage("Hi.")
    message = ResponseOutputMessage.construct(id="m", phase="final_answer", **assistant("Hi."))
    assert parse_turn_item(message) == AgentMessage("Hi.", "m", "final_answer")


def test_reasoning_and_hosted_tools():
    summary, content = [{"text": "a"}, {"text": "b"}], [{"text": "c"}]
    reasoning = {"type": "reasoning", "summary": summary, "content": content}
    assert parse_turn_item(reasoning) == Reasoning(("a", "b"), ("c",))
    assert parse_turn_item({"type": "web_search_call", "action": {}}) == WebSearch({})
    assert parse_turn_item({"type": "image_generation_call", "id": "i"}) == ImageGeneration("i")


def test_your_own_marked_fragment_is_hidden_when_you_name_it():
    class Ticket(Fragment):
        role, markers, template = "user", ("<ticket>", "</ticket>"), "Open."

    assert parse_turn_item(Ticket().to_item()) is not None
    assert parse_turn_item(Ticket().to_item(), also=[Ticket]) is None


@pytest.mark.parametrize(
    "item",
    [
        HookPrompt("Text.", "run").to_item(),
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Text."}]},
        {"type": "web_search_call", "action": {"type": "search", "query": "Text."}},
        {"type": "image_generation_call", "id": "1", "revised_prompt": "Text."},
    ],
)
def test_every_kind_has_a_text(item):
    assert parse_turn_item(item).text == "Text."
