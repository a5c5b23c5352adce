"""One conversation through each framework, with its own dynamic instructions and with turncontext.

The figures come from the requests that reach the loopback server, and are the same on every run.
"""

import json
import os
import re
import tempfile
from pathlib import Path

from agents import Runner
from langchain.agents.middleware import dynamic_prompt

from tests.integrations.langchain_harness import LangChainHarness
from tests.integrations.loopback import Reply, call
from tests.integrations.openai_agents_harness import AgentsHarness
from tests.integrations.pydantic_ai_harness import PydanticAIHarness
from tests.integrations.wire_harness import SYSTEM_PROMPT
from turncontext import Environment, Permissions, TurnContext, UserInstructions

TURNS = 20
COMPACTED_BEFORE = 13
CHANGED_DURING = (3, 6, 9, 15, 18)  # in that turn's tool call
SANDBOXES = ("workspace-write", "read-only")
START = TurnContext(
    permissions=Permissions(SANDBOXES[0], "never"),
    user_instructions=UserInstructions("Run the tests before you finish. " * 60, "/repo"),
    environment=Environment("/repo", "bash", "2026-01-31"),
)


def as_prompt(context):
    return "\n".join([SYSTEM_PROMPT, *(value.render() for _, value in context.sections())])


class LangChainAlone(LangChainHarness):
    def settings_middleware(self):
        return dynamic_prompt(lambda request: as_prompt(self.turn.context))


class AgentsAlone(AgentsHarness):
    def runner(self):
        return Runner

    def instructions(self, context, agent):
        return as_prompt(self.turn.context)


class PydanticAIAlone(PydanticAIHarness):
    on_change = "rewrite"

    def settings_capabilities(self):
        return []

    def agent(self):
        agent = super().agent()
        for section, _ in START.sections():
            agent.instructions(name=section, on_change=self.on_change)(self.renderer(section))
        return agent

    def renderer(self, section):
        return lambda: getattr(self.turn.context, section).render()


class PydanticAIAppending(PydanticAIAlone):
    on_change = "append"


ROWS = (
    ("LangChain", "`dynamic_prompt`", LangChainAlone),
    ("LangChain", "turncontext", LangChainHarness),
    ("Agents SDK", "`instructions` function", AgentsAlone),
    ("Agents SDK", "turncontext", AgentsHarness),
    ("pydantic-ai", "`instructions` function", PydanticAIAlone),
    ("pydantic-ai", '`on_change="append"`', PydanticAIAppending),
    ("pydantic-ai", "turncontext", PydanticAIHarness),
)


class Story:
    """Stands in for the conformance suite's `Turn`, and judges nothing."""

    def __init__(self, harness):
        self.context, self.requests = START, []
        harness.reply_to = self.reply_to
        for self.number in range(1, TURNS + 1):
            if self.number == COMPACTED_BEFORE:
                self.compacted_at = len(self.requests)
                harness.compact("A summary.")
            self.text = f"Do step {self.number}."
            harness.run_turn(self)

    def reply_to(self, request):
        text = json.dumps([request.system, *request.items])[:-1]
        self.requests.append((text, self.context.permissions.sandbox))
        return call("work") if len(self.requests) % 2 else Reply()

    def run_tool(self):
        if self.number in CHANGED_DURING:
            other = SANDBOXES[self.context.permissions.sandbox == SANDBOXES[0]]
            self.context = self.context.replace(permissions=Permissions(other, "never"))
        return "A line of output. " * 100

    def take_summary(self):
        return None

    take_input = take_summary


def measure(provider, harness):
    """Requests with the wrong sandbox mode, rewritten prefixes, and characters past the prefix."""
    with tempfile.TemporaryDirectory() as folder:
        story = Story(harness(provider, "responses", "async", Path(folder)))
    wrong = rewritten = uncached = 0
    before = ""
    for index, (text, sandbox) in enumerate(story.requests):
        wrong += re.findall(r"Sandbox mode: `([\w-]+)`", text)[-1:] != [sandbox]
        rewritten += index != story.compacted_at and not text.startswith(before)
        uncached += len(text) - len(os.path.commonprefix([before, text]))  # noqa: RUF071
        before = text
    return wrong, rewritten, uncached


def table(provider):
    lines = [
        "| Framework | Settings sent by | Wrong requests | Prefix rewritten | Uncached text |",
        "|---|---|---|---|---|",
    ]
    for framework, way, harness in ROWS:
        wrong, rewritten, uncached = measure(provider, harness)
        lines.append(f"| {framework} | {way} | {wrong} | {rewritten} | {uncached / 1000:.0f} kB |")
    return "\n".join(lines)
