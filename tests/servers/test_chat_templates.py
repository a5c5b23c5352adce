"""Inline updates get through the chat templates of open-weight models.

A chat is played twice, with settings and with none. A template is judged on the chats that it
renders whole with none, since some take no tools, no system prompt or only one kind of content.
"""

import itertools
import re
from typing import NamedTuple

import pytest

from tests.servers.chat_templates import renderer, template_sources
from turncontext import Environment, Permissions, Section, Session, TurnContext
from turncontext.integrations import ChatCompletions

# Every text holds one such word, which no template's own text does and no escaping changes.
WORD = re.compile(r"(?:Said|Result|Thought|Setting)\d+|withdrawn/")
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string", "description": "Where."}}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "read", "description": "Read a file.", "parameters": PARAMETERS},
    }
]


def settings(number, *, note=True):
    return TurnContext(
        permissions=Permissions("workspace-write", writable_roots=[f"/Setting{number}0"]),
        environment=Environment(cwd=f"/Setting{number}2"),
        extra={"note": Section(f"Setting{number}1")} if note else {},
    )


class Chat(NamedTuple):
    system_prompt: bool
    calls: int  # in each step of a tool loop
    in_parts: bool

    def message(self, role, text, **more):
        content = [{"type": "text", "text": text}] if self.in_parts else text
        return {"role": role, "content": content, **more}

    def tool_step(self, number):
        ids = [f"call000{number}{n}" for n in range(self.calls)]
        function = {"name": "read", "arguments": '{"path": "a"}'}
        calls = [{"id": id_, "type": "function", "function": function} for id_ in ids]
        thought = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], f"Thought{number}")
        return [
            {"role": "assistant", "content": "", "tool_calls": calls, **thought},
            *(self.message("tool", f"Result{id_[-2:]}", tool_call_id=id_) for id_ in ids),
        ]

    def steps(self):
        """What is added before each request, the settings then, and the words of its update."""

        def turn(number):
            reply = self.message("assistant", f"Said{number}0")
            return [reply, self.message("user", f"Said{number}1")]

        yield turn(1)[1:], settings(1), "Setting10 Setting11 Setting12"
        yield turn(2), settings(2), "Setting20 Setting21 Setting22"
        yield turn(3), settings(2), ""
        if self.calls:
            yield self.tool_step(4), settings(4), "Setting40 Setting41 Setting42"
            yield self.tool_step(5), settings(4), ""
            yield self.tool_step(6), settings(6), "Setting60 Setting61 Setting62"
        yield turn(7), settings(7, note=False), "Setting70 withdrawn/ Setting72"


CHATS = [
    Chat(system_prompt=True, calls=0, in_parts=False),
    Chat(system_prompt=False, calls=0, in_parts=False),
    Chat(system_prompt=False, calls=0, in_parts=True),
    Chat(system_prompt=False, calls=1, in_parts=False),
    Chat(system_prompt=True, calls=2, in_parts=False),
    Chat(system_prompt=True, calls=2, in_parts=True),
]


def through_a_dialect(dialect, steps):
    messages = []
    for added, context in steps:
        messages = dialect.prepare(messages + added, context)
        yield dialect.request(messages)
    yield dialect.request(dialect.prepare(added[-1:], context))  # all that a compactor kept


def through_a_session(dialect, steps):
    session = Session(dialect=dialect)
    for added, context in steps:
        if added[-1]["role"] == "user":
            session.record(added[:-1])
            session.start_turn(context, added[-1])
        else:
            session.record(added)
            session.update(context)
        yield session.prompt()
    session.compact("Said80")
    yield session.prompt()


def play(way, dialect, chat, *, with_settings):
    """The requests of `chat`. The last one follows a compaction."""
    steps = [(added, ctx if with_settings else TurnContext()) for added, ctx, _ in chat.steps()]
    system = [chat.message("system", "Said00")] if chat.system_prompt else []
    return [system + request for request in way(dialect, steps)]


def rendered_whole(render, chat, requests):
    try:
        prompts = [render(request, TOOLS if chat.calls else None) for request in requests]
    except Exception:  # a template's expressions can raise anything
        return None
    for request, prompt in zip(requests, prompts, strict=True):
        said = WORD.findall(str([message["content"] for message in request]))
        if not set(said) <= set(WORD.findall(prompt)) or "'type': 'text'" in prompt:
            return None
    return prompts


def shared_start(one, other):
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return one[: next(differences, len(other))]


def faults(render, chat, plain_requests, requests):
    """What the updates cost in this template, or None if it cannot render the chat anyway."""
    plain = rendered_whole(render, chat, plain_requests)
    if plain is None:
        return None
    tools = TOOLS if chat.calls else None
    try:
        prompts = [render(request, tools) for request in requests]
    except Exception:
        return {"raises"}

    found = set()
    updates = [words.split() for *_, words in chat.steps()]
    expected = [*itertools.accumulate(updates), ["Setting70", "Setting72"]]
    for prompt, plain_prompt, told in zip(prompts, plain, expected, strict=True):
        words = WORD.findall(prompt)
        if [word for word in words if word.startswith(("Setting", "withdrawn"))] != told:
            found.add("drops or reorders an update")
        if not set(WORD.findall(plain_prompt)) <= set(words):
            found.add("loses reasoning or words")
    for step in range(len(updates) - 1):
        kept, plain_kept = (shared_start(*both[step : step + 2]) for both in (prompts, plain))
        keeps_less = not set(WORD.findall(plain_kept)) <= set(WORD.findall(kept))
        if keeps_less or (plain_kept == plain[step] and kept != prompts[step]):
            found.add("loses a prefix")
    return found


@pytest.fixture(scope="module")
def templates():
    return {name: renderer(source) for name, source in template_sources().items()}


def judge(templates, way, dialect):
    """The faults of each template that renders some chat."""
    found = {}
    for chat in CHATS:
        plain, updated = (play(way, dialect, chat, with_settings=on) for on in (False, True))
        for name, render in templates.items():
            if (in_chat := faults(render, chat, plain, updated)) is not None:
                found.setdefault(name, set()).update(in_chat)
    return found


@pytest.mark.parametrize("way", [through_a_dialect, through_a_session])
def test_every_template_carries_inline_updates(templates, way):
    found = judge(templates, way, ChatCompletions(placement="inline"))
    assert {name: faults for name, faults in found.items() if faults} == {}
    assert found.keys() == templates.keys()


@pytest.mark.parametrize("way", [through_a_dialect, through_a_session])
@pytest.mark.parametrize("with_settings", [False, True])
def test_text_stays_a_plain_string(way, with_settings):
    chat = Chat(system_prompt=True, calls=2, in_parts=False)
    requests = play(way, ChatCompletions(placement="inline"), chat, with_settings=with_settings)
    assert {type(message["content"]) for request in requests for message in request} == {str}


def test_updates_in_messages_of_their_own_meet_every_fault(templates):
    found = judge(templates, through_a_dialect, ChatCompletions(role="system"))
    found |= judge({"qwen3": templates["qwen3"]}, through_a_dialect, ChatCompletions(role="user"))
    assert set().union(*found.values()) == {
        "raises",
        "drops or reorders an update",
        "loses reasoning or words",
        "loses a prefix",
    }
