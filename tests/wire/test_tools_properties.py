"""Plays seeded conversations in which tools come and go, and judges every body."""

import json
import random
from itertools import count

import pytest

from tests import formats
from tests.integrations.wire_requests import read
from tests.offers import (
    define,
    find_offer,
    get_messages,
    list_blocks,
    list_thinking,
    pass_fixed,
    sign,
)
from turncontext import CollaborationMode, Session, Tools, TurnContext
from turncontext.session.stores.memory import MemoryStore

WRITERS = {
    writer.api: writer()
    for writer in (
        formats.ResponsesWriter,
        formats.ChatWriter,
        formats.AnthropicWriter,
        formats.GeminiWriter,
        formats.ConverseWriter,
    )
}
SHAPES = [(api, {}) for api in WRITERS] + [
    ("anthropic", {"role": "system"}),
    ("anthropic", {"tools": "append"}),
    ("anthropic", {"tools": "append", "role": "system"}),
    ("anthropic", {"tools": "append", "placement": "inline"}),
    ("responses", {"tools": "append"}),
    ("responses", {"tools": "append", "placement": "after"}),
    ("responses", {"tools": "append", "placement": "inline"}),
]
SEEDS = range(2)


class Player:
    """Chooses the tools, plays the model, and checks each body."""

    def __init__(self, api, options, seed):
        self.api = api
        self.writer = WRITERS[api]
        self.dialect = self.writer.kind(**options)
        self.random = random.Random(seed)
        self.ids = count()
        self.tools = {}  # the section and the description, by name
        self.mode = "plan"
        self.arguments = pass_fixed(api, [define(api, "f")]) | {"model": "with-system"}
        if api == "anthropic" and seed % 2:
            self.arguments["thinking"] = {"type": "adaptive"}
        self.answered = None  # the last body that drew a reply, unless the history was replaced

    def choose_context(self):
        chance = self.random
        for name in chance.sample("abcde", chance.choice([0, 0, 1, 2, 5])):
            if self.tools.pop(name, None) is None or chance.random() < 0.3:
                self.tools[name] = (chance.choice(["git", "web"]), chance.choice(["One.", "Two."]))
        if chance.random() < 0.2:
            self.mode = chance.choice(["plan", "default"])
        sections = {}
        for name in chance.sample(sorted(self.tools), len(self.tools)):
            section, description = self.tools[name]
            sections.setdefault(section, []).append(define(self.api, name, description))
        extra = {section: Tools(definitions) for section, definitions in sections.items()}
        return TurnContext(collaboration_mode=CollaborationMode(self.mode), extra=extra)

    def check(self, body):
        wanted = {name: description for name, (_, description) in self.tools.items()}
        assert find_offer(body) == wanted | {"f": "Does it."}
        read(self.api, body | self.writer.body(get_messages(body)))
        if self.api == "anthropic":
            may_drop = "block_binding" in body.get("thinking", {})
            assert all(list_thinking(body)) != may_drop
        earlier = self.answered
        if earlier is None or self.api not in ("anthropic", "responses"):
            return
        if self.dialect.tools == "append":
            assert body["tools"] == earlier["tools"]
        if body["tools"] != earlier["tools"] or "block_binding" in earlier.get("thinking", {}):
            return
        flatten = list_blocks if self.api == "anthropic" else list
        before = flatten(get_messages(earlier))
        assert flatten(get_messages(body))[: len(before)] == before

    def answer(self, body):
        """Return a reply, and the results of its calls."""
        self.answered = body
        call_id = f"call_{next(self.ids)}"
        calls = self.random.random() < 0.5
        [reply] = self.writer.calls(call_id) if calls else [self.writer.reply()]
        if self.api == "anthropic":
            thinking = {"type": "thinking", "thinking": "Hm.", "signature": sign(body)}
            blocks = reply["content"] if calls else [{"type": "text", "text": "Done."}]
            reply = self.writer.reply([thinking, *blocks])
        return reply, self.writer.results(call_id) if calls else []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("api", "options"), SHAPES, ids=str)
def test_a_list_offers_the_contexts_tools(api, options, seed):
    player = Player(api, options, seed)
    messages = []
    turn_starts = []
    for _ in range(12):
        if turn_starts and player.random.random() < 0.15:
            del messages[turn_starts.pop() :]
            player.answered = None
        turn_starts.append(len(messages))
        results = [player.writer.user("Go on.")]
        while results:
            messages += results
            for _ in range(player.random.choice([1, 1, 2])):  # the second is a retry
                context = player.choose_context()
                messages = json.loads(json.dumps(player.dialect.prepare(messages, context)))
                body = player.dialect.body(messages, context, **player.arguments)
                player.check(body)
            reply, results = player.answer(body)
            messages.append(reply)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("api", "options"), SHAPES, ids=str)
def test_a_session_offers_the_contexts_tools(api, options, seed):
    player = Player(api, options, seed)
    chance = player.random
    store = MemoryStore()
    name = "first"
    session = Session.open(name, store=store, dialect=player.dialect)

    def disturb(*events):
        nonlocal session, name
        event = chance.choice([*events, *[None] * 8])
        if event == "compact":
            session.compact("A summary.", mid_turn=chance.random() < 0.5)
        elif event == "keep" and session.turns:
            session.compact(lambda request: request)
        elif event == "rollback" and session.turns:
            session.rollback(chance.randint(1, min(3, session.turns)))
        elif event == "fork":
            name = f"fork {next(player.ids)}"
            with session:
                session = session.fork(name=name)
        elif event in ("resume", "switch"):
            session.close()
            dialect = chance.choice([None, player.writer.kind()])
            if event == "switch" and api in ("anthropic", "responses"):
                dialect = player.writer.kind(tools=chance.choice(["append", "rewrite"]))
                player.dialect = dialect
            session = Session.open(name, store=store, dialect=dialect)
            assert session.dialect.tools == player.dialect.tools
        if event in ("compact", "keep", "rollback", "switch"):
            player.answered = None

    for _ in range(12):
        disturb("compact", "keep", "rollback", "fork", "resume", "switch")
        session.start_turn(player.choose_context(), "Go on.")
        while True:
            disturb("compact", "resume")
            body = session.body(**player.arguments)
            player.check(body)
            if chance.random() < 0.3:  # a retry
                body = session.body(player.choose_context(), **player.arguments)
                player.check(body)
            reply, results = player.answer(body)
            session.record(reply)
            if not results:
                break
            disturb("compact", "resume")
            session.record(results)
            session.update(player.choose_context())
    session.close()
