"""P1-P4 and P6 under random conversations, with the messages alone and with a kept baseline."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.checker import Checker
from tests.items import all_texts, assistant, call, compaction, output, sections, user
from tests.loops import KeepsBaseline, KeepsMessages
from tests.mangling import with_neighbours_merged, with_parts_joined
from tests.strategies import MARKERS, any_settings, look_alikes, one_change
from turncontext import (
    TurnContext,
    TurnContextItem,
    Wording,
    build_initial_context,
    build_settings_update_items,
    diff,
)

WORDINGS = [
    Wording(),
    Wording({"developer_instructions": "Note: {{ text }}", "supersedes": "New:"}),
    Wording({"withdrawal": "Gone.</collaboration_mode>", "section": "<withdrawn/>{{ text }}"}),
]


class Conversation(RuleBasedStateMachine):
    mode = KeepsMessages

    @initialize(first=any_settings)
    def begin(self, first):
        self.loop, self.wanted, self.calls = self.mode(), first, 0
        self.reworded = False

    def expect_older_wording(self):
        """A rollback or a loss may uncover a true statement in wording that has changed since."""
        self.loop.checker.may_repeat |= self.reworded

    @rule(change=st.just({}) | one_change, text=st.just("Hello.") | look_alikes)
    def turn(self, change, text):
        self.wanted = self.wanted | change
        self.loop.start_turn(self.wanted, user(text))
        self.loop.add(assistant(text))

    @rule(change=st.just({}) | one_change, text=look_alikes)
    def tool_call(self, change, text):
        self.wanted, self.calls = self.wanted | change, self.calls + 1
        self.loop.add(call(str(self.calls)), output(str(self.calls), text))
        self.loop.request(self.wanted)

    @rule()
    def compact(self):
        self.loop.compact(self.wanted)

    @rule()
    def provider_compacts(self):
        summarised = list(self.loop.messages)
        self.loop.add(compaction())
        self.loop.checker.rewritten(summarised=summarised, may_repeat=self.mode is KeepsBaseline)

    @precondition(lambda self: self.loop.before_turns)
    @rule()
    def roll_back(self):
        self.loop.rollback(1)
        self.expect_older_wording()

    @rule()
    def resume(self):
        self.loop.resume()

    @precondition(lambda self: self.loop.messages)
    @rule(data=st.data())
    def lose_a_message(self, data):
        messages = list(self.loop.messages)
        index = data.draw(st.integers(0, len(messages) - 1))
        if "role" in messages[index]:
            del messages[index]
            self.loop.rewrite(messages)
            self.expect_older_wording()

    @rule(data=st.data())
    def trim_the_start(self, data):
        kept = self.loop.messages[data.draw(st.integers(0, len(self.loop.messages))) :]
        self.loop.rewrite(kept[1:] if kept and "output" in kept[0] else kept)

    @precondition(lambda self: sections(self.loop.messages))
    @rule(data=st.data())
    def clip_a_statement(self, data):
        messages = copy.deepcopy(self.loop.messages)
        parts = [part for item in messages if sections([item]) for part in item["content"]]
        part = data.draw(st.sampled_from(parts))
        part["text"] = part["text"][: -data.draw(st.integers(1, 30))]
        self.loop.rewrite(messages)

    @rule(separator=st.sampled_from(["\n\n", "\n", " ", ""]))
    def join_text_parts(self, separator):
        self.loop.rewrite(with_parts_joined(self.loop.messages, separator))

    @rule()
    def merge_neighbours(self):
        self.loop.rewrite(with_neighbours_merged(self.loop.messages))

    @rule()
    def lose_the_developer_role(self):
        messages = self.loop.messages
        self.loop.rewrite(
            [m | {"role": "user"} if m.get("role") == "developer" else m for m in messages]
        )

    @rule(wording=st.sampled_from(WORDINGS))
    def change_templates(self, wording):
        self.loop.wording = wording
        self.loop.checker.may_repeat = self.reworded = True
        self.loop.request(self.wanted)


class ConversationWithBaseline(Conversation):
    mode = KeepsBaseline


QUICK = settings(max_examples=80, stateful_step_count=20)
TestKeepingMessages = Conversation.TestCase
TestKeepingMessages.settings = QUICK
TestKeepingBaseline = ConversationWithBaseline.TestCase
TestKeepingBaseline.settings = QUICK


@given(any_settings, st.sampled_from(WORDINGS))
def test_no_value_or_template_can_close_or_forge_a_marker(data, wording):
    context = TurnContext.from_dict(data).replace(wording=wording)
    for text in all_texts(build_initial_context(context)):
        assert sum(text.count(marker) for marker in MARKERS) == 2 - ('id="memory"' in text)


@given(any_settings, any_settings)
def test_all_the_ways_to_a_baseline_agree(first, second):
    first, second = TurnContext.from_dict(first), TurnContext.from_dict(second)
    bundle, baseline = build_initial_context(first), TurnContextItem().advance(first)
    items = build_settings_update_items(baseline, second)
    assert items == build_settings_update_items(TurnContextItem.from_history(bundle), second)
    assert items == build_settings_update_items(
        TurnContextItem.from_json(baseline.to_json()), second
    )
    assert [change.section for change in diff(baseline, second)] == sections(items)


@pytest.mark.parametrize(
    ("fault", "promise"),
    [
        (lambda bundle: [], "P1"),
        (lambda bundle: bundle * 2, "P2"),
        (lambda bundle: bundle[::-1], "P4"),
    ],
)
def test_the_checker_catches_faults(fault, promise):
    data = {"personality": {"name": "friendly"}, "environment": {"cwd": "/repo"}}
    request = fault(build_initial_context(TurnContext.from_dict(data)))
    with pytest.raises(AssertionError, match=promise):
        Checker().check(request, data, range(len(request)))


def test_the_checker_wants_a_withdrawal_after_a_compaction_item_whatever_was_clipped():
    loop, plan = KeepsMessages(), {"collaboration_mode": {"name": "plan"}}
    loop.start_turn(plan, user("Hello."))
    loop.add(compaction())
    clipped = copy.deepcopy(loop.messages)
    clipped[1]["content"][0]["text"] = clipped[1]["content"][0]["text"][:-5]
    loop.rewrite(clipped)
    with pytest.raises(AssertionError, match="P1"):
        loop.checker.check(loop.messages, {}, [])
    loop.request({})
    assert "<withdrawn/>" in all_texts(loop.messages)[-1]
