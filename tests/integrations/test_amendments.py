"""Amendments and `always_state` reach the provider through each framework's stored history."""

import pytest

from tests.engine.test_amended_histories import World
from tests.folding import strings_in
from tests.integrations.loopback import call
from tests.released.frameworks import FRAMEWORKS, run_turn


@pytest.mark.parametrize(("framework", "api"), FRAMEWORKS)
def test_each_change_arrives_once(provider, framework, api):
    world, stored = World(), ""
    for changes in (0, 1, 2, 2):
        if changes:
            world.put_in_cart("item 1", changes)
            world.put_skill(changes, "New.")
            world.edit_rules(0, 1, [f"Edit {changes}."])
        context = world.context().replace(always_state=["collaboration_mode"])
        provider.script.append(call("work"))
        stored = run_turn(provider, framework, api, stored, context, "Go on.")
        for request in provider.requests[-2:]:
            world.assert_believed([request.system, request.items])
            text = "".join(strings_in(request.body))
            assert (text.count("<amended/>"), text.count("<withdrawn/>")) == (3 * changes, 1)
