"""`body`: the caller's arguments, the messages and the cache marks."""

import asyncio
import copy
import json

import pytest

from tests.formats import WRITERS, every_format
from turncontext import AsyncSession, InvalidValue, Model, Session, TurnContext
from turncontext.integrations import (
    AnthropicMessages,
    BedrockConverse,
    ChatCompletions,
    Gemini,
    Responses,
)

_, CHAT, ANTHROPIC, *_ = WRITERS
NOTHING = TurnContext()
SHORT = {"type": "ephemeral"}
LONG = {"type": "ephemeral", "ttl": "1h"}
TOOL = {"name": "weigh", "input_schema": {"type": "object"}}


def tool_loop(w):
    return [w.user("Weigh it."), *w.calls("a"), w.result("a"), *w.calls("b"), w.result("b")]


def marks(body):
    """Each mark, after the name or the index of what carries it."""
    holders = [(name, body.get(name)) for name in ("tools", "system")]
    holders += [(at, message["content"]) for at, message in enumerate(body["messages"])]
    return [
        (place, part["cache_control"])
        for place, parts in holders
        if isinstance(parts, list)
        for part in parts
        if "cache_control" in part
    ]


def marked_text(mark):
    return [{"type": "text", "text": "Be exact.", "cache_control": mark}]


@every_format
def test_with_no_marks_it_is_the_request_and_the_arguments(w):
    dialect = w.kind(cache=None)
    body = dialect.body(tool_loop(w), NOTHING, model="m")
    assert list(body.values()) == ["m", dialect.request(tool_loop(w))]


def test_anthropic_marks_the_system_prompt_and_the_ends_of_the_last_two_requests():
    arguments = {"system": "Be exact.", "tools": [TOOL]}
    messages = tool_loop(ANTHROPIC)
    before = copy.deepcopy((messages, arguments))
    body = AnthropicMessages().body(messages, NOTHING, **arguments)
    assert marks(body) == [("system", SHORT), (2, SHORT), (4, SHORT)]
    assert (messages, arguments) == before


def test_with_no_system_prompt_the_last_tool_that_is_loaded_is_marked():
    tools = iter([TOOL, TOOL | {"name": "later", "defer_loading": True}])
    body = AnthropicMessages(cache="1h").body([ANTHROPIC.user("Go.")], NOTHING, tools=tools)
    assert marks(body) == [("tools", LONG), (0, LONG)]
    assert "cache_control" in body["tools"][0] and len(body["tools"]) == 2


def test_the_callers_marks_count_and_the_end_comes_first():
    tools = [TOOL | {"name": name, "cache_control": SHORT} for name in "abc"]
    body = AnthropicMessages().body(tool_loop(ANTHROPIC), NOTHING, tools=tools, system="Be exact.")
    assert [place for place, _ in marks(body)] == ["tools", "tools", "tools", 4]


def test_an_automatic_mark_takes_the_place_of_ours_at_the_end():
    body = AnthropicMessages().body(tool_loop(ANTHROPIC), NOTHING, cache_control=SHORT)
    assert marks(body) == [(2, SHORT)] and body["cache_control"] == SHORT


def test_of_too_many_marks_the_newest_stay():
    tools = [TOOL | {"name": name, "cache_control": SHORT} for name in "abcde"]
    body = AnthropicMessages(cache=None).body([ANTHROPIC.user("Go.")], NOTHING, tools=tools)
    assert [tool["name"] for tool in body["tools"] if "cache_control" in tool] == list("bcde")


def test_a_long_mark_never_follows_a_short_one():
    hello = [ANTHROPIC.user("Go.")]
    body = AnthropicMessages(cache="1h").body(hello, NOTHING, system=marked_text(SHORT))
    assert marks(body) == [("system", SHORT), (0, SHORT)]
    body = AnthropicMessages().body([ANTHROPIC.user(marked_text(LONG))], NOTHING, system="Hi.")
    assert marks(body) == [("system", LONG), (0, LONG)]


def test_chat_marks_only_on_request():
    messages = [{"role": "system", "content": "Be exact."}, *tool_loop(CHAT)]
    assert "cache_control" not in json.dumps(ChatCompletions().body(messages, NOTHING))
    body = ChatCompletions(cache="5m").body(messages, NOTHING)
    assert marks(body) == [(0, SHORT), (3, SHORT), (5, SHORT)]


def test_converse_gets_cache_points():
    point = {"cachePoint": {"type": "default"}}
    config = {"tools": [{"toolSpec": {"name": "weigh"}}], "toolChoice": {"auto": {}}}
    hello = [{"role": "user", "content": [{"text": "Go."}]}]
    body = BedrockConverse(cache="5m").body(hello, NOTHING, toolConfig=config)
    assert body["toolConfig"] == config | {"tools": [*config["tools"], point]}
    assert body["messages"][0]["content"] == [{"text": "Go."}, point]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: AnthropicMessages().body([], NOTHING, messages=[]), "messages: leave it out"),
        (lambda: Responses().body([], NOTHING, input="Hi."), "input: leave it out"),
        (lambda: Responses().body([], NOTHING, previous_response_id="r"), "previous_response_id"),
        (lambda: Gemini().body([], NOTHING, contents="Hi."), "contents: leave it out"),
        (lambda: Gemini(cache="5m"), "Gemini.cache: got '5m'"),
        (lambda: AnthropicMessages(cache=True), "expected 5m, 1h or None"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(InvalidValue, match=message):
        misuse()


@every_format
def test_a_sessions_body_is_that_of_a_list(w):
    session = Session(dialect=w.kind())
    session.start_turn(NOTHING, "Weigh it.")
    session.record([*w.calls("a"), w.result("a")])
    body = session.body(model="m")
    body.pop("prompt_cache_key", None)
    assert body == w.kind().body(session.history(), NOTHING, model="m")


def test_a_resumed_session_and_its_fork_mark_as_their_dialect_says(tmp_path):
    with Session.open(tmp_path / "log", dialect=AnthropicMessages()) as session:
        session.start_turn(NOTHING, "Hello.")
    with Session.open(tmp_path / "log", dialect=AnthropicMessages(cache="1h")) as session:
        assert marks(session.body()) == marks(session.fork().body()) == [(0, LONG)]
    with Session.open(tmp_path / "log") as session:
        assert marks(session.body()) == [(0, SHORT)]


def test_a_session_keeps_its_own_cache_key_unless_the_caller_gives_one(tmp_path):
    keys = []
    for name in ("ann", "ann", "bob"):
        with Session.open(tmp_path / name) as session:
            session.start_turn(NOTHING, "Hello.")
            keys.append(session.body()["prompt_cache_key"])
            assert session.body(prompt_cache_key="mine")["prompt_cache_key"] == "mine"
    assert keys[0] == keys[1] != keys[2]
    assert "ann" not in keys[0]


def test_a_refused_argument_leaves_the_session_unchanged():
    session = Session()
    with pytest.raises(InvalidValue, match="input: leave it out"):
        session.body(TurnContext(model=Model("m")), input=[])
    assert session.history() == []


def test_an_async_session_gives_the_same_body():
    async def build():
        session = AsyncSession(dialect=AnthropicMessages())
        await session.start_turn(NOTHING, "Hello.")
        return await session.body(system="Be exact.")

    assert marks(asyncio.run(build())) == [("system", SHORT), (0, SHORT)]
