"""Nothing that the library does gets a body refused by a Claude that binds its thinking."""

import json
import random

import pytest

from tests.formats import AnthropicWriter
from tests.integrations.loopback import NEW_CLAUDE, Reply
from turncontext import Permissions, Section, Session, Temporary, Tools, TurnContext
from turncontext.integrations import AnthropicMessages
from turncontext.session import MemoryStore

W = AnthropicWriter()
SEEDS = range(30)
STEPS = 40


def define(name, description="A tool."):
    return {"name": name, "description": description, "input_schema": {"type": "object"}}


FIXED = define("work")
TOOL_SETS = [[], [define("a")], [define("a", "Changed.")], [define("a"), define("b")]]


class Walk:
    """Takes random steps. A subclass keeps the conversation, and says which steps it has."""

    def __init__(self, provider, seed):
        self.provider = provider
        self.random = random.Random(seed)
        self.arguments = {"model": NEW_CLAUDE, "system": "Be exact.", "tools": [FIXED]}
        if self.flip():
            self.arguments["thinking"] = {"type": "adaptive"}
        self.dialect = self.pick_dialect()
        self.context = TurnContext()
        self.tools = []
        self.open_calls = []
        self.has_input = False
        self.trail = [repr(self.dialect), list(self.arguments)]

    def run(self):
        self.change_tools()
        self.start_turn()
        for step in self.random.choices(list(self.steps), self.steps.values(), k=STEPS):
            self.trail.append(step)
            getattr(self, step)()

    def flip(self, chance=0.5):
        return self.random.random() < chance

    def pick_dialect(self):
        return AnthropicMessages(
            role=self.random.choice(["user", "system"]),
            placement=self.random.choice(["before", "after", "inline"]),
            tools=self.random.choice(["rewrite", "append"]),
        )

    def change_settings(self):
        self.context = self.context.replace(
            permissions=self.random.choice([None, Permissions(), Permissions("workspace-write")]),
            extra={**self.context.extra, "clock": Section(f"Step {len(self.trail)}.")},
        )

    def change_tools(self):
        self.tools = self.random.choice(TOOL_SETS)
        self.context = self.context.replace(extra={**self.context.extra, "mcp": Tools(self.tools)})

    def write_input(self):
        passages = [Temporary(f"Passage {len(self.trail)}.")] if self.flip(0.3) else []
        self.has_input = True
        return [*passages, f"Words {len(self.trail)}."]

    def answer_calls(self):
        if self.open_calls:
            self.record(W.results(*self.open_calls))
            self.open_calls = []

    def post(self, keywords):
        body = json.loads(json.dumps(keywords))
        betas = body.pop("extra_headers", {}).get("anthropic-beta", "").split(",")
        status, response = self.provider.answer("/v1/messages", body, betas)
        assert status == 200, (response, self.trail)
        return response

    def send(self):
        """Send the next request, and return the reply. As a step, the reply is lost."""
        if not self.has_input:
            self.start_turn()
        self.answer_calls()
        calls = ("work",) * self.random.choice([0, 0, 1, 2])
        self.provider.script.append(Reply(calls=calls, thinks=self.flip(0.9)))
        response = self.post(self.build_body())
        offered = self.provider.requests[-1].receipt.tools
        assert offered == {tool["name"]: tool for tool in [FIXED, *self.tools]}, self.trail
        return {"role": "assistant", "content": response["content"]}

    def ask(self):
        reply = self.send()
        self.record([reply])
        self.open_calls = [block["id"] for block in reply["content"] if "id" in block]
        self.has_input = bool(self.open_calls)


class ListWalk(Walk):
    steps = {"ask": 10, "send": 1, "start_turn": 1, "change_settings": 2, "change_tools": 2}
    messages = ()

    def start_turn(self):
        self.answer_calls()
        *passages, words = self.write_input()
        self.record([*self.dialect.convert(one.to_item() for one in passages), W.user(words)])

    def record(self, messages):
        self.messages = [*self.messages, *messages]

    def build_body(self):
        self.messages = self.dialect.prepare(self.messages, self.context)
        return self.dialect.body(self.messages, self.context, **self.arguments)


class SessionWalk(Walk):
    steps = ListWalk.steps | dict.fromkeys(
        [
            "answer_calls",
            "add_input",
            "compact",
            "rollback",
            "resume",
            "fork",
            "spawn",
            "interrupt",
        ],
        1,
    )

    def __init__(self, provider, seed):
        super().__init__(provider, seed)
        self.store = MemoryStore()
        self.name = "first"
        self.session = Session.open(self.name, store=self.store, dialect=self.dialect)

    def start_turn(self):
        self.session.start_turn(self.context, self.write_input())
        self.open_calls = []

    def record(self, messages):
        self.session.record(messages)

    def build_body(self):
        return self.session.body(self.context, **self.arguments)

    def add_input(self):
        self.session.add_input(self.write_input())

    def interrupt(self):
        self.session.interrupt()
        self.end_turn()

    def compact(self):
        def summarise(request):
            messages = self.session.dialect.request([*request, W.user("Summarise.")])
            assert "mcp" not in json.dumps(messages)
            return self.post({"model": NEW_CLAUDE, "messages": messages})

        def hand_back(request):
            # A summariser gets no thinking, so it cannot hand back a tool round that is open.
            return [*request, W.reply("A summary.")]

        summary = self.random.choice([summarise, hand_back, "A summary."])
        self.session.compact(summary, mid_turn=self.flip())

    def rollback(self):
        self.session.rollback(min(self.session.turns, self.random.randint(1, 2)))
        self.end_turn()

    def resume(self):
        self.session.close()
        dialect = self.pick_dialect()
        self.trail.append(repr(dialect))
        self.session = Session.open(self.name, store=self.store, dialect=dialect)

    def fork(self):
        turn = self.random.randint(0, self.session.turns)
        if turn < self.session.turns or turn == 0:
            self.end_turn()
        self.name = f"fork{len(self.trail)}"
        self.session = self.session.fork(self.name, turn=turn)

    def spawn(self):
        self.name = f"agent{len(self.trail)}"
        self.session = self.session.spawn(self.context, self.write_input(), name=self.name)
        self.open_calls = []

    def end_turn(self):
        self.open_calls = []
        self.has_input = False


@pytest.mark.parametrize("kind", [ListWalk, SessionWalk])
@pytest.mark.parametrize("seed", SEEDS)
def test_no_body_is_refused(provider, kind, seed):
    kind(provider, seed).run()


@pytest.mark.parametrize("kind", [ListWalk, SessionWalk])
def test_thinking_stays_while_requests_only_grow(provider, kind):
    class Appending(kind):
        def pick_dialect(self):
            return AnthropicMessages(tools="append")

        def write_input(self):
            return super().write_input()[-1:]

        steps = ListWalk.steps

    walk = Appending(provider, seed=0)
    walk.run()
    kept = walk.messages if kind is ListWalk else walk.session.history()
    made = json.dumps(kept).count('"signature"')
    walk.send()
    assert provider.requests[-1].receipt.thoughts == made > 10
