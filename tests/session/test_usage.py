"""A session's size follows the usage that its provider reports."""

import asyncio
import json

import pytest
from anthropic.types import Message
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from tests.formats import every_format
from tests.offers import define
from turncontext import AsyncSession, InvalidValue, Session, Tools, TurnContext
from turncontext.cli.main import main
from turncontext.codex import timeline
from turncontext.integrations import (
    AnthropicMessages,
    BedrockConverse,
    ChatCompletions,
    Gemini,
    Responses,
)

NOTHING = TurnContext()
EACH = 7  # the tokens of every message, by the `count_tokens` of these tests
TEXT = {"type": "text", "text": "OK."}
CALL = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": "ok"}
SEARCH = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
]
WORDS = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "."}]}
REASONING = {"type": "reasoning", "id": "rs", "summary": []}


def claude(tokens, *content, **usage):
    usage = {"input_tokens": tokens, "output_tokens": 50} | usage
    return {"type": "message", "role": "assistant", "content": [*content] or [TEXT], "usage": usage}


def responses(*output, reasoning_tokens=0, **more):
    usage = {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 700, "cache_write_tokens": 200},
        "output_tokens": 50,
        "output_tokens_details": {"reasoning_tokens": reasoning_tokens},
    }
    return {"object": "response", "output": [*output], "usage": usage, **more}


def chat(usage=(), **message):
    usage = {"prompt_tokens": 1000, "completion_tokens": 50, **dict(usage)}
    message = {"role": "assistant", "content": "OK.", **message}
    return {"choices": [{"message": message}], "usage": usage}


def gemini(usage=(), **part):
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 50, **dict(usage)}
    content = {"role": "model", "parts": [{"text": "OK.", **part}]}
    return {"candidates": [{"content": content}], "usageMetadata": usage}


CLAUDE = claude(100, cache_read_input_tokens=700, cache_creation_input_tokens=200)
CHAT = chat({"prompt_tokens_details": {"cached_tokens": 700, "cache_write_tokens": 200}})
GEMINI = gemini({"cachedContentTokenCount": 700, "toolUsePromptTokenCount": 9000})
CONVERSE = {
    "output": {"message": {"role": "assistant", "content": [{"text": "OK."}]}},
    "stopReason": "end_turn",
    "usage": {
        "inputTokens": 100,
        "cacheReadInputTokens": 700,
        "cacheWriteInputTokens": 200,
        "outputTokens": 50,
    },
}
CHAT_REASONING = {"completion_tokens_details": {"reasoning_tokens": 40}}


def open_session(path, dialect=AnthropicMessages):
    return Session.open(path, dialect=dialect(), count_tokens=lambda item: EACH)


def answer(session, response):
    session.start_turn(NOTHING, "Hello.")
    session.prompt()
    session.record(response)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "thread.jsonl"


@pytest.fixture
def session(path):
    with open_session(path) as session:
        yield session


@pytest.mark.parametrize(
    ("dialect", "response", "written"),
    [
        (AnthropicMessages, CLAUDE, 200),
        (AnthropicMessages, Message.construct(**CLAUDE), 200),
        (Responses, responses(WORDS), 200),
        (Responses, Response.construct(**responses(WORDS)), 200),
        (Responses, responses(), 200),
        (ChatCompletions, CHAT, 200),
        (ChatCompletions, ChatCompletion.construct(**CHAT), 200),
        (ChatCompletions, chat({"prompt_cache_hit_tokens": 700}), 0),
        (BedrockConverse, CONVERSE, 200),
        (Gemini, GEMINI, 0),
        (Gemini, GenerateContentResponse.model_validate(GEMINI), 0),
    ],
)
def test_every_format_reports_in_the_same_terms(path, dialect, response, written):
    with open_session(path, dialect) as session:
        answer(session, response)
    with open_session(path, dialect) as session:
        assert session.estimate_tokens("More.") == 1050 + EACH
    [usage] = timeline(path).usage
    assert (usage.input, usage.cache_read, usage.cache_write) == (1000, 700, written)
    assert (usage.turn, usage.line, usage.output) == (1, 3, 50)


@pytest.mark.parametrize(
    ("dialect", "response", "in_this_turn", "in_the_next"),
    [
        (Responses, responses(REASONING, WORDS, reasoning_tokens=40), 1050, 1010),
        (Responses, responses(WORDS, reasoning_tokens=40), 1010, 1010),
        (
            Responses,
            responses(REASONING, WORDS, reasoning_tokens=40, reasoning={"context": "all_turns"}),
            1050,
            1050,
        ),
        (ChatCompletions, chat(CHAT_REASONING), 1010, 1010),
        (ChatCompletions, chat(CHAT_REASONING, reasoning_content="Hm."), 1050, 1010),
        (ChatCompletions, chat(CHAT_REASONING | {"total_tokens": 1090}), 1050, 1050),
        (Gemini, gemini({"thoughtsTokenCount": 40}), 1050, 1050),
        (Gemini, gemini({"thoughtsTokenCount": 40}, thoughtSignature="c2ln"), 1090, 1090),
    ],
)
def test_reasoning_counts_while_it_is_read(path, dialect, response, in_this_turn, in_the_next):
    with open_session(path, dialect) as session:
        answer(session, response)
        assert session.estimate_tokens() == in_this_turn
        assert session.estimate_tokens("More.") == in_the_next + EACH


def test_all_of_a_turns_reasoning_goes_when_the_user_speaks(path):
    with open_session(path, Responses) as session:
        for _ in range(2):
            answer(session, responses(REASONING, WORDS, reasoning_tokens=40))
            session.prompt()
            session.record(responses(REASONING | {"id": "rs2"}, WORDS, reasoning_tokens=30))
            assert session.estimate_tokens("More.") == 1050 - 70 + EACH


def test_passes_around_a_servers_tool_are_not_added_up(session):
    answer(session, claude(200_000, *SEARCH, TEXT))
    assert session.estimate_tokens() == 100_050
    passes = [
        {"type": "message", "input_tokens": 90_000, "output_tokens": 30},
        {"type": "message", "input_tokens": 110_000, "output_tokens": 20},
        {"type": "compaction", "input_tokens": 5, "output_tokens": 5},
    ]
    answer(session, claude(200_000, *SEARCH, TEXT, iterations=passes))
    assert session.estimate_tokens() == 110_020


def test_what_the_request_lacked_is_added_to_the_count(session):
    session.start_turn(NOTHING, "Hello.")
    session.prompt()
    session.add_input("Typed while the model was answering.")
    session.record(iter([claude(1000, CALL), RESULT]))
    assert session.estimate_tokens() == 1050 + 2 * EACH
    session.record(claude(2000))
    assert session.estimate_tokens() == 2050


def test_a_message_that_the_provider_clears_leaves_the_count(session):
    reminder = {"role": "system", "content": "Be brief.", "clear_at": "next_user_message"}
    session.start_turn(NOTHING, [{"role": "user", "content": "Hello."}, reminder])
    session.record(claude(1000, CALL))
    session.record(RESULT)
    assert session.estimate_tokens() == 1050 - EACH + EACH


@pytest.mark.parametrize("count", [None, 0, -5, "many", True, float("nan"), 10**30, {}])
def test_a_count_that_makes_no_sense_leaves_the_last_one(session, count):
    answer(session, claude(1000))
    answer(session, claude(count))
    assert session.estimate_tokens() == 1050 + 2 * EACH


def test_the_count_goes_with_a_rollback_and_stops_at_a_compaction(path):
    with open_session(path) as session:
        answer(session, claude(1000, CALL))
        session.record(RESULT)
        answer(session, claude(2000))
        answer(session, claude(3000))
        assert session.fork(turn=2).estimate_tokens() == 2050
        assert session.spawn(NOTHING, "Go.").estimate_tokens() < 100
        session.rollback(1)
        assert session.estimate_tokens() == 2050
        session.compact("A summary.")
        assert session.estimate_tokens() == EACH * len(session.history())
        session.rollback(1)
    with open_session(path) as session:
        assert session.estimate_tokens() == 1050 + EACH
        assert session.fork().estimate_tokens() == 1050 + EACH


def test_a_providers_compaction_is_logged_but_stops_the_count(session, path):
    answer(session, claude(150_000))
    answer(session, claude(160_000, {"type": "compaction", "content": "So far."}, TEXT))
    assert session.estimate_tokens() < 100
    assert [usage.input for usage in timeline(path).usage] == [150_000, 160_000]


def offering(words, api="anthropic"):
    """A context whose one tool takes that many tokens, by `count_words`."""
    return TurnContext(extra={"git": Tools([define(api, "f", "word " * words)])})


def count_words(item):
    return json.dumps(item).count("word ")


class TestTools:
    @every_format
    def test_they_count_before_any_response(self, w):
        session = Session(dialect=w.kind())
        session.start_turn(offering(5000, w.api), "Hello.")
        assert 4000 < session.estimate_tokens() < 6000
        assert session.should_compact(4000)

    @pytest.mark.parametrize("mode", ["rewrite", "append"])
    def test_they_count_once(self, mode):
        session = Session(dialect=AnthropicMessages(tools=mode), count_tokens=count_words)
        session.start_turn(offering(500), "Hello.")
        assert session.estimate_tokens() == 500
        session.body()
        session.record(claude(1000))
        assert session.estimate_tokens() == session.fork().estimate_tokens() == 1050
        session.compact("A summary.")
        assert session.estimate_tokens() == 500

    @pytest.mark.parametrize("mode", ["rewrite", "append"])
    @pytest.mark.parametrize(
        ("dialect", "api", "schema"),
        [(AnthropicMessages, "anthropic", "input_schema"), (Responses, "responses", "parameters")],
    )
    def test_the_names_in_a_schema_count(self, dialect, api, schema, mode):
        tool = define(api, "f") | {schema: {"properties": {"word " * 5000: {}}}}
        session = Session(dialect=dialect(tools=mode))
        session.start_turn(TurnContext(extra={"git": Tools([tool])}), "Hello.")
        assert 4000 < session.estimate_tokens() < 6000

    @pytest.mark.parametrize("words", [100, 900])
    def test_a_change_since_the_request_corrects_the_count(self, words):
        session = Session(dialect=AnthropicMessages(), count_tokens=count_words)
        session.start_turn(offering(500), "Hello.")
        session.body()
        session.update(offering(words))
        session.record(claude(1000))
        assert session.estimate_tokens() == 1050 - 500 + words
        session.start_turn(TurnContext(), "Go on.")
        assert session.estimate_tokens() == 1050 - 500

    def test_a_compaction_leaves_room_for_them(self):
        session = Session(dialect=AnthropicMessages(), count_tokens=count_words)
        session.start_turn(offering(500), "word " * 600)
        with pytest.raises(InvalidValue, match="take 500 tokens"):
            session.compact("A summary.", context_window=400)
        session.compact("A summary.", context_window=1000)
        assert 500 < count_words(session.body()) <= 1000


def test_a_retried_turn_does_not_count_the_history_again():
    counted = []
    session = Session(count_tokens=lambda item: counted.append(item) or 1)
    for _ in range(20):
        session.start_turn(NOTHING, "Hello.")
    for _ in range(5):
        session.start_turn(NOTHING, "Again.")
        assert session.estimate_tokens() == 21
        session.rollback(1)
    assert len(counted) == 25


def test_an_async_session_goes_by_the_count():
    async def talk():
        session = AsyncSession(dialect=AnthropicMessages())
        await session.start_turn(NOTHING, "Hello.")
        await session.record(CLAUDE)
        return await session.estimate_tokens()

    assert asyncio.run(talk()) == 1050


def test_the_timeline_lists_each_request(session, path, capsys):
    answer(session, claude(1000, CALL))
    session.record(RESULT)
    session.record(CLAUDE)
    session.rollback(1)
    answer(session, CLAUDE)
    assert main(["timeline", str(path)]) == 0
    assert (
        "  turn  line  input  from cache  share  to cache  output\n"
        "     1     3  1,000           0     0%         0      50\n"
        "     1     5  1,000         700    70%       200      50\n"
        "     2     8  1,000         700    70%       200      50\n"
        "   all        3,000       1,400    46%       400     150\n"
    ) in capsys.readouterr().out
    assert main(["timeline", str(path), "--json"]) == 0
    last = json.loads(capsys.readouterr().out)["usage"][-1]
    assert last == {
        "turn": 2,
        "line": 8,
        "input": 1000,
        "cache_read": 700,
        "cache_write": 200,
        "output": 50,
    }
