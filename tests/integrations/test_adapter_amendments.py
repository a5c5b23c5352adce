"""Amendments and `always_state` in each placement, as the frameworks trim and summarise."""

import json

import pytest

from tests.engine.test_amended_histories import World
from tests.integrations.chats import CHATS, LangChainChat, PydanticAIChat
from tests.integrations.stories import PLANNING, WORKING

PLACEMENTS = pytest.mark.parametrize("placement", ["before", "after", "inline"])


def edited(world, number):
    world.put_in_cart("item 1", number)
    world.put_skill(number, "New.")
    world.edit_rules(0, 1, [f"Edit {number}."])
    return world.context()


def count(request, token):
    return json.dumps(request.body).count(token)


def amended(chat):
    """A first turn, and one whose settings are amended at its start and again in its tool call."""
    world = World()
    chat.say(world.context())
    request = chat.say(edited(world, 1), then=edited(world, 2))
    world.assert_believed(request.body)
    assert count(request, "<amended/>") == 6
    return world


@PLACEMENTS
@pytest.mark.parametrize("kind", CHATS)
def test_amendments_heal_whatever_is_lost(provider, kind, placement):
    chat = kind(provider, "chat", placement=placement)
    world = amended(chat)
    assert count(chat.say(world.context()), "<amended/>") == 6
    items = chat.items
    _, second, third = (at for at, item in enumerate(items) if "Hello." in str(item))
    for chat.items in (items[second:], items[third:], items[:second] + items[third:]):
        world.assert_believed(chat.say(world.context()).body)
        world.assert_believed(chat.say(edited(world, len(provider.requests))).body)


@PLACEMENTS
@pytest.mark.parametrize("kind", [LangChainChat, PydanticAIChat])
def test_amendments_after_the_frameworks_summary(provider, kind, placement):
    chat = kind(provider, "chat", placement=placement)
    world = amended(chat)
    chat.summarise_next_request("A summary.")
    summarised = chat.say(edited(world, 3))
    world.assert_believed(summarised.body)
    sent = json.dumps(summarised.body)
    assert sent.index("A summary.") < sent.index("<skills_instructions>")
    chat.others = []
    later = chat.say(edited(world, 4))
    world.assert_believed(later.body)
    assert count(later, "<amended/>") == count(summarised, "<amended/>") + 3


@PLACEMENTS
@pytest.mark.parametrize("kind", CHATS)
def test_always_state_answers_a_summary_that_left_no_trace(provider, kind, placement):
    chat = kind(provider, "chat", placement=placement)
    chat.say(PLANNING)
    chat.summarise("We are in plan mode.")
    for _ in range(2):
        sent = json.dumps(chat.say(WORKING.replace(always_state=["collaboration_mode"])).body)
        assert sent.count("<withdrawn/>") == 1
        assert sent.index("We are in plan mode.") < sent.index("<withdrawn/>")
