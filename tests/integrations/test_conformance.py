"""The conformance suite, on the requests that real frameworks and clients send.

Each distinct scenario runs once for each adapter, taking the APIs and the modes in turn. A loop on
the real clients runs every fourth, since tests/testing/ runs them all in each dialect.
TURNCONTEXT_FULL_MATRIX=1 runs every combination.
"""

import os
from functools import partial
from itertools import cycle

import pytest

from tests.integrations.dialect_harness import DialectHarness
from tests.integrations.langchain_harness import LangChainHarness
from tests.integrations.openai_agents_harness import AgentsHarness
from tests.integrations.pydantic_ai_harness import PydanticAIHarness
from tests.testing.harnesses import retells_another
from turncontext.testing import SCENARIOS

HARNESSES = (DialectHarness, LangChainHarness, AgentsHarness, PydanticAIHarness)
# Each API takes tool calls, and each mode fails, in its own way. So this scenario meets them all.
ON_EVERY_API = "request_after_a_tool_call_fails"
# Not every API has a compaction item. Responses, which is each harness's first, does.
ON_RESPONSES = "provider_compaction_item"


def choose_setups(harness, number, name):
    """Return the pairs of an API and a mode in which a scenario runs."""
    setups = harness.setups
    if os.environ.get("TURNCONTEXT_FULL_MATRIX"):
        return setups
    if name == ON_EVERY_API:
        apis = dict.fromkeys(api for api, _ in setups)
        modes = dict.fromkeys(mode for _, mode in setups)
        return list(zip(apis, cycle(modes)))
    if name == ON_RESPONSES:
        return setups[:1]
    if retells_another(name) or (harness is DialectHarness and number % 4):
        return []
    return [setups[number % len(setups)]]


def list_cases():
    for harness in HARNESSES:
        for number, name in enumerate(SCENARIOS):
            for api, mode in choose_setups(harness, number, name):
                label = f"{harness.__name__.removesuffix('Harness')}-{api}-{mode}-{name}"
                yield pytest.param(harness, api, mode, name, id=label)


@pytest.mark.parametrize(("harness", "api", "mode", "name"), list(list_cases()))
def test_scenario(provider, harness, api, mode, name):
    SCENARIOS[name].run(partial(harness, provider, api, mode))
