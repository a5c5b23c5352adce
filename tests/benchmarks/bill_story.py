"""The conversations that `bench_bill` plays, and the loop that plays one on the simulated Claude.

A harness has four methods: `start_turn(settings, text)`, `build_body(settings)`, `record(message)`
and `compact(send)`. Every harness gets the same settings, words, replies and results.
"""

import json
import random
from typing import NamedTuple

from tests.integrations import wire_requests
from tests.integrations.claude import Claude, compute_cost
from tests.integrations.loopback import NEW_CLAUDE

TURNS = 60
SECONDS_PER_REQUEST = 10
SECONDS_BETWEEN_TURNS = 60
PAUSE_SECONDS = 30 * 60
# The turns, counted from 1, at whose start or in which something happens.
PAUSE_TURN = 25
PARALLEL_TURN = 14
COMPACTION_TURN = 40
MODE_TURNS = (6, 16, 22, 34, 44, 54)
EDIT_TURNS = (11, 28, 47)
# Each MCP server comes at the start of a turn, and goes after the first round of a later one.
SERVER_TURNS = {"tracker": (8, 30), "browser": (19, 50)}

_WORDS = "the file test build value parser change error should returns module before each"


def write_prose(tokens, seed):
    """Return text of about that many tokens."""
    return " ".join(random.Random(seed).choices(_WORDS.split(), k=tokens))[: tokens * 4].strip()


def _define_tools(prefix, count):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    names = [f"{prefix}_{number}" for number in range(count)]
    return [
        {"name": name, "description": write_prose(150, name), "input_schema": schema}
        for name in names
    ]


SYSTEM = write_prose(3000, "system")
FIXED_TOOLS = _define_tools("local", 12)
SERVERS = {name: _define_tools(name, 8) for name in SERVER_TURNS}
OPTIONS = {"model": NEW_CLAUDE, "max_tokens": 4000, "thinking": {"type": "adaptive"}}
SUMMARISE = "Summarise this conversation."


class Settings(NamedTuple):
    clock: str
    mode: str
    rules: tuple[str, ...]  # the lines of AGENTS.md
    servers: tuple[str, ...]

    def list_server_tools(self):
        return [tool for server in self.servers for tool in SERVERS[server]]


def _find_settings(turn, round_number, seconds):
    switches = sum(1 for at in MODE_TURNS if at <= turn)
    rules = [write_prose(25, f"rule {line}") for line in range(60)]
    for at in EDIT_TURNS:
        if at <= turn:
            rules[at] = write_prose(25, f"edit {at}")
    servers = [
        name
        for name, (comes, goes) in SERVER_TURNS.items()
        if (comes, 0) <= (turn, round_number) < (goes, 1)
    ]
    hours, minutes = divmod(int(seconds) // 60, 60)
    mode = ("plan", "default")[switches % 2]
    return Settings(f"{9 + hours:02}:{minutes:02}", mode, tuple(rules), tuple(servers))


class Account:
    """Sends bodies to a simulated Claude, and adds up what their input costs."""

    def __init__(self):
        self.claude = Claude()
        self.cost = 0
        self.requests = 0

    def send(self, keywords, said):
        """Return the receipt, and a reply of thinking and `said`. A refusal raises `Refused`."""
        body = json.loads(json.dumps(keywords))
        betas = body.pop("extra_headers", {}).get("anthropic-beta", "").split(",")
        wire_requests.read("anthropic", body)
        receipt = self.claude.receive(body, betas)
        self.claude.now += SECONDS_PER_REQUEST
        self.cost += compute_cost(receipt.usage)
        self.requests += 1
        thought = write_prose(80, self.requests)
        content = [{"type": "thinking", "thinking": thought, "signature": receipt.signature}, *said]
        self.claude.note_reply(content)
        return receipt, {"role": "assistant", "content": content}

    def ask_for_summary(self, keywords):
        summary = write_prose(1000, "summary")
        self.send(keywords, [_as_text(summary)])
        return summary


def play_agent(harness, account):
    """Play the coding agent's 60 turns, and check the tools on offer in each request."""
    sizes = random.Random(0)
    for turn in range(1, TURNS + 1):
        account.claude.now += PAUSE_SECONDS if turn == PAUSE_TURN else SECONDS_BETWEEN_TURNS
        started_at = account.claude.now
        if turn == COMPACTION_TURN:
            harness.compact(account.ask_for_summary)
        batches = [sizes.choice([1, 1, 1, 2]) for _ in range(sizes.randint(1, 4))]
        if turn == PARALLEL_TURN:
            batches[0] = 14
        harness.start_turn(_find_settings(turn, 0, started_at), write_prose(40, f"user {turn}"))
        for round_number, batch in enumerate([*batches, 0]):
            settings = _find_settings(turn, round_number, started_at)
            ids = [f"call_{turn}_{round_number}_{index}" for index in range(batch)]
            said = list(map(_call, ids)) or [_as_text(write_prose(120, f"reply {turn}"))]
            receipt, reply = account.send(harness.build_body(settings), said)
            wanted = FIXED_TOOLS + settings.list_server_tools()
            assert receipt.tools == {tool["name"]: tool for tool in wanted}
            harness.record(reply)
            if ids:
                results = [_answer(one, sizes.randint(100, 900)) for one in ids]
                harness.record({"role": "user", "content": results})


def play_retrieval(session, context, wrap, account):
    """Play 30 questions. `wrap` makes input of the 2,000 tokens of passages that come with each."""
    system = write_prose(1500, "assistant")
    for turn in range(30):
        account.claude.now += SECONDS_BETWEEN_TURNS
        passages = wrap(write_prose(2000, f"passages {turn}"))
        session.start_turn(context, [passages, write_prose(30, f"question {turn}")])
        said = [_as_text(write_prose(200, f"answer {turn}"))]
        _, reply = account.send(session.body(system=system, **OPTIONS), said)
        session.record(reply)


def _as_text(text):
    return {"type": "text", "text": text}


def _call(call_id):
    return {"type": "tool_use", "id": call_id, "name": "local_0", "input": {"path": "src/main.py"}}


def _answer(call_id, tokens):
    return {"type": "tool_result", "tool_use_id": call_id, "content": write_prose(tokens, call_id)}
