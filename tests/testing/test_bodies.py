"""The assertions on whole bodies: cache keys, tools on offer, and the two exceptions to P3."""

from copy import deepcopy
from functools import partial

import pytest

from tests.offers import define
from tests.testing.dialect_loop import DIALECTS, SHAPES
from tests.testing.test_assertions import NOTHING, READ, WRITE, failure
from turncontext import Session, Tools
from turncontext.fragments import Temporary
from turncontext.integrations import AnthropicMessages, Gemini, Responses
from turncontext.session import MemoryStore
from turncontext.testing import Scenario, SessionHarness, assert_append_only, assert_current
from turncontext.wire.items import map_strings

CLAUDE = AnthropicMessages()
APPENDING = [AnthropicMessages(tools="append"), Responses(tools="append")]
PASSAGE = Temporary("A passage.")
HELLO = [{"role": "user", "content": "Hi."}]


def offering(dialect, *names, description="Does it."):
    definitions = [define(dialect._format.name, name, description) for name in names]
    return READ.replace(extra={"mcp": Tools(definitions)})


class Thread:
    """A session whose model thinks. `bodies` has each request."""

    def __init__(self, dialect, **arguments):
        self.session = Session.open("thread", store=MemoryStore(), dialect=dialect)
        self.format = dialect._format
        self.shapes = SHAPES[type(dialect)]
        self.arguments = arguments
        self.bodies = []

    def say(self, context, *words):
        self.session.start_turn(context, list(words))
        return self.ask(context)

    def ask(self, context):
        self.bodies.append(self.session.body(context, **self.arguments))
        return self

    def call(self, context, *events):
        call_id = f"call_{len(self.bodies)}"
        self.record(self.format.build_calls("work", [call_id]))
        self.session.record(self.shapes.result(call_id, "Done."))
        for event in events:
            self.session.inject(event)
        return self.ask(context)

    def answer(self):
        self.record([self.format.build_reply("Because.")])
        return self

    def record(self, reply):
        number = len(self.bodies)
        self.session.record(self.format.add_thinking(reply, f"Hm {number}.", f"Sign{number:04}"))


def replace_text(body, old, new):
    changed = map_strings(body, lambda text: text.replace(old, new))
    assert changed is not body
    return changed


def without_thinking(body, index):
    body = deepcopy(body)
    del body["messages"][index]["content"][0]
    return body


class TestCacheKeys:
    @pytest.mark.parametrize(
        ("first", "changes", "named"),
        [
            ({"messages": HELLO, "model": "a"}, {"model": "b"}, "model"),
            ({"messages": HELLO}, {"tool_choice": {"type": "any"}}, "tool_choice"),
            ({"messages": HELLO}, {"thinking": {"type": "adaptive"}}, "thinking.type"),
            ({"messages": HELLO}, {"parallel_tool_calls": False}, "parallel_tool_calls"),
            ({"messages": HELLO}, {"extra_body": {"cache_salt": "x"}}, "cache_salt"),
            ({"messages": HELLO, "modelId": "a"}, {"modelId": "b"}, "modelId"),
            ({"input": "Hi."}, {"reasoning": {"effort": "low"}}, "reasoning.effort"),
            ({"input": "Hi."}, {"prompt_cache_key": "k"}, "prompt_cache_key"),
            ({"contents": "Hi.", "model": "a"}, {"model": "b"}, "model"),
        ],
    )
    def test_a_change_of_one_is_named(self, first, changes, named):
        error = failure(assert_append_only, deepcopy(first), first | changes)
        assert f"`{named}` has changed" in str(error)

    def test_other_arguments_may_change(self):
        from anthropic import omit

        first = {"messages": HELLO, "max_tokens": 1, "thinking": {"type": "adaptive"}}
        dropping = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        changes = {"max_tokens": 2, "stream": True, "thinking": dropping, "tool_choice": omit}
        assert_append_only(deepcopy(first), first | changes)


class TestTemporary:
    @pytest.mark.parametrize("dialect", DIALECTS, ids=repr)
    def test_it_may_go_once_it_has_expired_and_nothing_else_may(self, dialect):
        thread = Thread(dialect).say(READ, PASSAGE, " Why? ").call(WRITE, Temporary("Later."))
        thread.answer().say(READ, Temporary("Another."), "And then?").answer()
        thread.say(READ, "Go on.").answer().say(READ, "Thanks.")
        bodies = thread.bodies
        assert "A passage." not in str(bodies[2])
        assert_append_only(*bodies, dialect=dialect)
        assert_append_only(bodies[0], bodies[-1], dialect=dialect)
        assert_append_only(*bodies)
        assert_current(bodies[-1], READ, dialect=dialect)
        for old, new in [("Why?", "How?"), ("read-only", "open"), ("Done.", "No.")]:
            changed = replace_text(bodies[2], old, new)
            failure(assert_append_only, bodies[1], changed, dialect=dialect)

    @pytest.mark.parametrize("dialect", DIALECTS, ids=repr)
    def test_it_may_not_go_in_a_tool_loop_or_a_retry(self, dialect):
        first, _ = Thread(dialect).say(READ, PASSAGE, "Why?").call(READ).bodies
        steered = Thread(dialect).say(READ, "Why?").call(READ)
        steered.session.add_input("And quickly.")
        for later in steered.ask(READ).bodies:
            later = later | {key: first[key] for key in first if key == "prompt_cache_key"}
            error = failure(assert_append_only, first, later, dialect=dialect)
            assert "before it has expired" in str(error)

    def test_only_the_thinking_after_it_may_go(self):
        thread = Thread(CLAUDE).say(READ, "Hi.").answer().say(READ, PASSAGE, "Why?").call(READ)
        *_, before, after = thread.answer().say(READ, "Thanks.").bodies
        assert ("Hm 1." in str(after), "Hm 2." in str(after)) == (True, False)
        first_reply = [one["role"] for one in after["messages"]].index("assistant")
        failure(assert_append_only, before, without_thinking(after, first_reply), dialect=CLAUDE)

    @pytest.mark.parametrize("kind", SHAPES)
    def test_a_scenario_may_inject_one(self, kind):
        story = Scenario().reason().turn().inject(PASSAGE).turn().tool_call()
        story = story.expect_text(PASSAGE.text).turn().expect_text(PASSAGE.text, 0).turn()
        story.run(partial(SessionHarness, dialect=kind()))


class TestTools:
    @pytest.mark.parametrize("dialect", [*DIALECTS, *APPENDING], ids=repr)
    def test_each_change_passes_and_each_body_is_current(self, dialect):
        one = offering(dialect, "a")
        two = offering(dialect, "a", "b")
        reworded = offering(dialect, "b", description="Does more.")
        thread = Thread(dialect).say(READ, "Hi.").call(one).call(two).answer()
        thread.say(reworded, "Go on.").answer().say(READ, "Thanks.")
        assert_append_only(*thread.bodies, dialect=dialect)
        assert_append_only(*thread.bodies)
        for body, context in zip(thread.bodies, [READ, one, two, reworded, READ], strict=True):
            assert_current(body, context, dialect=dialect)

    def test_thinking_may_go_when_the_round_of_the_change_is_over(self):
        tools = offering(CLAUDE, "a")
        thread = Thread(CLAUDE, thinking={"type": "adaptive"}).say(READ, "Hi.").call(tools)
        _, during, after = thread.answer().say(tools, "Thanks.").bodies
        assert ("Hm 1." in str(during), "Hm 1." in str(after)) == (True, False)
        assert_append_only(*thread.bodies, dialect=CLAUDE)

    def test_nothing_but_the_tools_that_were_told_of_may_change(self):
        tools = offering(CLAUDE, "a")
        thread = Thread(CLAUDE, tools=[define("anthropic", "work", "Fixed.")], system="Be brief.")
        thread.say(READ, "Hi.").answer().say(tools, "Go on.").call(tools).call(tools)
        first, second, third, fourth = thread.bodies
        last_reply = len(third["messages"]) - 2
        for before, after, named in [
            (first, replace_text(second, "Fixed.", "Other."), "`tools`"),
            (first, replace_text(second, "Be brief.", "Be long."), "`system`"),
            (first, replace_text(second, "Hi.", "Ho."), "`messages`"),
            (second, replace_text(third, "Does it.", "Other."), "`tools`"),
            (third, without_thinking(fourth, last_reply), "`messages`"),
        ]:
            assert named in str(failure(assert_append_only, before, after, dialect=CLAUDE))

    def test_appended_tools_unbind_nothing(self):
        dialect = APPENDING[0]
        thread = Thread(dialect).say(READ, "Hi.").call(READ).call(offering(dialect, "a"))
        _, before, after = thread.bodies
        after = without_thinking(after, len(before["messages"]) - 2)
        failure(assert_append_only, before, after, dialect=dialect)
        failure(assert_append_only, before, after)

    def test_each_way_for_the_offer_to_be_wrong(self):
        tools = offering(CLAUDE, "a")
        with_tools, without = Thread(CLAUDE).say(tools, "Hi.").call(READ).bodies
        for body, context, words in [
            (with_tools | {"tools": []}, tools, "is not on offer"),
            (replace_text(with_tools, "Does it.", "Other."), tools, "another definition"),
            (without | {"tools": with_tools["tools"]}, READ, "is still on offer"),
        ]:
            error = failure(assert_current, body, context, dialect=CLAUDE)
            assert (error.promise, error.section) == ("P1", "mcp")
            assert words in str(error)


def test_a_statement_in_the_system_prompt_counts():
    body = {"system": f"Be brief.\n\n{READ.permissions.render()}", "messages": HELLO}
    assert_current(body, READ, dialect=CLAUDE)
    error = failure(assert_current, body, NOTHING, dialect=CLAUDE)
    assert "stated at the system prompt and never withdrawn" in str(error)


@pytest.mark.parametrize("contexts", [[READ], [WRITE, READ], [READ, NOTHING]])
def test_right_words_in_another_role_are_not_called_missing_or_stale(contexts):
    sender = AnthropicMessages(role="system")
    *earlier, now = contexts
    messages = HELLO
    for context in earlier:
        messages = [*CLAUDE.prepare(messages, context), sender._format.build_reply("Yes."), *HELLO]
    update = CLAUDE.prepare(messages, now)[-1] | {"role": "system"}
    headline = str(failure(assert_current, [*messages, update], now, dialect=CLAUDE)).split("\n")[0]
    assert headline.startswith("P1: permissions is in the wrong role")
    assert "in a system message" in headline


@pytest.mark.parametrize("dialect", [Responses(), CLAUDE, Gemini(), *APPENDING], ids=repr)
def test_the_reference_harness_plays_tools_that_come_and_go(dialect):
    def offering(*names):
        return {"server": Tools([define(dialect._format.name, name) for name in names])}

    story = Scenario().reason().turn().change(extra=offering("a", "b")).turn().tool_call()
    story = story.resume().change(extra=offering("b", "c")).turn().fork().turn().compact().turn()
    story.change(extra={}).turn().run(partial(SessionHarness, dialect=dialect))
