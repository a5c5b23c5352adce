"""The conformance suite, on the requests that real frameworks and clients send.

Each scenario runs once for each adapter, taking the providers and modes in turn, and the
scenarios in `EVERYWHERE` run with all of them. TURNCONTEXT_FULL_MATRIX=1 runs every combination.
"""

import os
from functools import partial

import pytest

from tests.integrations.dialect_harness import DialectHarness
from tests.integrations.langchain_harness import LangChainHarness
from tests.integrations.openai_agents_harness import AgentsHarness
from tests.integrations.pydantic_ai_harness import PydanticAIHarness
from turncontext.testing import SCENARIOS

HARNESSES = (DialectHarness, LangChainHarness, AgentsHarness, PydanticAIHarness)
EVERYWHERE = ("request_after_a_tool_call_fails",)


def cases():
    for harness in HARNESSES:
        for number, name in enumerate(SCENARIOS):
            everywhere = name in EVERYWHERE or os.environ.get("TURNCONTEXT_FULL_MATRIX")
            in_turn = harness.setups[number % len(harness.setups)]
            for api, mode in harness.setups if everywhere else [in_turn]:
                label = f"{harness.__name__.removesuffix('Harness')}-{api}-{mode}-{name}"
                yield pytest.param(harness, api, mode, name, id=label)


@pytest.mark.parametrize(("harness", "api", "mode", "name"), list(cases()))
def test_scenario(provider, harness, api, mode, name):
    SCENARIOS[name].run(partial(harness, provider, api, mode))
