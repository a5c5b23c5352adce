"""The simulated Claude must follow the documented rules, or its verdicts and bills mean nothing."""

import pytest
from anthropic import Anthropic

from tests.integrations.claude import BINDING_BETA, INLINE_TOOLS_BETA, Claude, compute_cost
from tests.integrations.clients import anthropic_options
from tests.integrations.loopback import NEW_CLAUDE, Reply
from tests.integrations.wire_rules import Refused

LONG = "word " * 1000
TOOL = {"name": "read", "input_schema": {"type": "object"}}
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
USE = {"type": "tool_use", "id": "a", "name": "read", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}


def text(words, ttl=None):
    mark = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    return {"type": "text", "text": words, **mark}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def body(*messages, **others):
    return {"model": "m", "messages": list(messages), **others}


def answer(claude, messages, said=None):
    """Return `messages` and a reply that starts with thinking."""
    signature = claude.receive(body(*messages)).signature
    content = [{"type": "thinking", "thinking": "Hm.", "signature": signature}, said or text("Hi.")]
    claude.note_reply(content)
    return [*messages, {"role": "assistant", "content": content}]


def converse(claude):
    """Return three turns with thinking, and the start of a fourth."""
    messages = [user(text("Go."))]
    for _ in range(3):
        messages = [*answer(claude, messages), user(text("Go."))]
    return messages


def drop_thinking(messages, *positions):
    messages = list(messages)
    for at in positions:
        messages[at] = messages[at] | {"content": messages[at]["content"][1:]}
    return messages


@pytest.mark.parametrize("positions", [(), (1,), (1, 3), (5,), (1, 5), (1, 3, 5)])
def test_thinking_may_go_from_either_end(positions):
    claude = Claude()
    messages = drop_thinking(converse(claude), *positions)
    assert claude.receive(body(*messages)).thoughts == 3 - len(positions)


@pytest.mark.parametrize("opening", ["Go.", [text("Go.", "5m")]])
def test_a_mark_or_a_plain_string_is_no_change(opening):
    claude = Claude()
    later = converse(claude)[1:]
    assert claude.receive(body({"role": "user", "content": opening}, *later)).thoughts == 3


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda messages: body(*messages, system="New."), 0),
        (lambda messages: body(*messages, tools=[TOOL]), 0),
        (lambda messages: body(*messages[:2], user(text("Other.")), *messages[3:]), 1),
        (lambda messages: body(*drop_thinking(messages, 3)), 1),
    ],
)
def test_a_changed_prefix_is_refused_unless_its_thinking_may_be_dropped(change, left):
    claude = Claude()
    changed = change(converse(claude))
    with pytest.raises(Refused, match="different conversation"):
        claude.receive(changed)
    with pytest.raises(Refused, match="needs the beta"):
        claude.receive(changed | {"thinking": DROP})
    assert claude.receive(changed | {"thinking": DROP}, [BINDING_BETA]).thoughts == left


def test_dropped_thinking_may_not_come_back():
    claude = Claude()
    messages = converse(claude)
    reply = answer(claude, drop_thinking(messages, 1))[-1]
    with pytest.raises(Refused, match="different conversation"):
        claude.receive(body(*messages, reply, user(text("Go."))))


def test_an_open_tool_round_needs_its_thinking():
    claude = Claude()
    messages = drop_thinking([*answer(claude, [user(text("Go."))], USE), user(RESULT)], 1)
    with pytest.raises(Refused, match="open tool round"):
        claude.receive(body(*messages, thinking={"type": "adaptive"}))


@pytest.mark.parametrize(
    ("lifetimes", "complaint"), [(["5m"] * 5, "more than four"), (["5m", "1h"], "follows one")]
)
def test_marks_that_are_refused(lifetimes, complaint):
    with pytest.raises(Refused, match=complaint):
        Claude().receive(body(user(*(text("Hi.", ttl) for ttl in lifetimes))))


@pytest.mark.parametrize(("ttl", "seconds", "price"), [("5m", 300, 1.25), ("1h", 3600, 2)])
def test_a_prefix_is_cheap_for_its_lifetime_and_a_read_renews_that(ttl, seconds, price):
    claude = Claude()
    full_price = compute_cost(claude.receive(body(user(text(LONG)))).usage)
    costs = []
    for wait in (0, seconds - 1, seconds - 1, seconds):
        claude.now += wait
        costs.append(compute_cost(claude.receive(body(user(text(LONG, ttl)))).usage) / full_price)
    assert costs == pytest.approx([price, 0.1, 0.1, price])


@pytest.mark.parametrize(
    ("first", "second", "on_bedrock", "hits"),
    [
        ([text(LONG, "5m")], [text(LONG), *[text("a")] * 18], False, True),
        ([text(LONG, "5m")], [text(LONG), *[text("a")] * 19], False, False),
        ([text(LONG, "5m")], [text(LONG), *[USE] * 14, *[RESULT] * 14], False, True),
        ([text(LONG, "5m")], [text(LONG), *[USE] * 14, *[RESULT] * 14], True, False),
        ([text(LONG), text("a", "5m")], [text(LONG)], False, False),
        ([text("Short.", "5m")], [text("Short.")], False, False),
    ],
)
def test_a_hit_is_a_long_marked_prefix_within_reach(first, second, on_bedrock, hits):
    claude = Claude(on_bedrock)
    claude.receive(body(user(*first)))
    usage = claude.receive(body(user(*second, text("End.", "5m")))).usage
    assert bool(usage["cache_read_input_tokens"]) is hits


def test_tool_changes_decide_the_offer():
    new = TOOL | {"name": "write"}
    changes = [
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": new}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "read"}},
    ]
    request = body(user(text("Go.")), {"role": "system", "content": changes}, tools=[TOOL])
    assert Claude().receive(request, [INLINE_TOOLS_BETA]).tools == {"write": new}
    with pytest.raises(Refused, match="needs the beta"):
        Claude().receive(request)


def test_the_real_client_gets_the_usage_and_the_refusal(provider):
    create = Anthropic(**anthropic_options(provider.url)).messages.create
    provider.script.append(Reply(thinks=True))
    messages = [user(text(LONG, "5m"))]
    first = create(model=NEW_CLAUDE, max_tokens=9, messages=messages)
    messages += [{"role": "assistant", "content": first.content}, user(text("Go.", "5m"))]
    second = create(model=NEW_CLAUDE, max_tokens=9, messages=messages)
    assert second.usage.cache_read_input_tokens == first.usage.cache_creation_input_tokens > 1024
    with pytest.raises(Exception, match="different conversation"):
        create(model=NEW_CLAUDE, max_tokens=9, messages=messages, system="New.")
    assert provider.refusals.pop()
