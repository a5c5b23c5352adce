"""What the three adapters have in common."""

import contextvars
import importlib
import subprocess
import sys

import pytest

from tests.integrations.stories import PLANNING
from turncontext import InvalidValue
from turncontext.integrations.adapter import ContextSource

ADAPTERS = [
    ("langchain", "TurnContextMiddleware", "langchain", "langchain"),
    ("openai_agents", "TurnContextRunner", "agents", "openai-agents"),
    ("pydantic_ai", "TurnContextCapability", "pydantic_ai", "pydantic-ai"),
]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("module", "name", "framework", "extra"), ADAPTERS)
def test_a_missing_extra_is_named(module, name, framework, extra):
    hide = f"import sys; sys.modules[{framework!r}] = None"
    error = python(f"{hide}; import turncontext.integrations.{module}").stderr.splitlines()[-1]
    assert error.startswith("ModuleNotFoundError")
    assert f'pip install ".[{extra}]"' in error


def test_the_dialects_load_no_client_or_framework():
    loaded = python("import sys, turncontext.integrations; print(*sys.modules)").stdout.split()
    assert "turncontext.wire.gemini" in loaded
    assert not {"openai", "anthropic", "google.genai", "pydantic", "langchain"} & set(loaded)


@pytest.mark.parametrize(("module", "name"), [adapter[:2] for adapter in ADAPTERS])
def test_bad_options_are_refused_at_once(module, name):
    adapter = getattr(importlib.import_module(f"turncontext.integrations.{module}"), name)
    with pytest.raises(InvalidValue, match="expected a function that returns the TurnContext"):
        adapter(PLANNING)
    with pytest.raises(InvalidValue, match="expected a function of one argument, or of none"):
        adapter(lambda one, two: PLANNING)
    with pytest.raises(InvalidValue, match="role: got 'assistant'"):
        adapter(lambda: PLANNING, role="assistant")
    with pytest.raises(InvalidValue, match="placement: got 'last'"):
        adapter(lambda: PLANNING, placement="last")


def test_a_context_variable_is_not_given_the_run_as_its_default():
    variable = contextvars.ContextVar("settings", default=PLANNING)
    assert ContextSource(variable.get).get("the run") is PLANNING


def test_a_result_that_is_no_context_is_named():
    with pytest.raises(InvalidValue, match="the result of get_context: got None"):
        ContextSource(lambda: None).get("the run")
