"""The three APIs of a real llama.cpp, through their own clients, and what runs against it."""

import json
import runpy
import sys
from pathlib import Path

import anthropic
import openai
import pytest

from tests.benchmarks import bench_wording
from tests.servers.llama import llama_server
from turncontext import Section, Session, Temporary, TurnContext
from turncontext.integrations import AnthropicMessages, ChatCompletions, Responses

QUESTION = "Which room is the meeting in?"
EXAMPLE = Path(__file__).parents[2] / "examples" / "local_server.py"


@pytest.fixture(scope="module")
def url():
    with llama_server() as running:
        yield running


def in_room(name):
    return TurnContext(extra={"room": Section(f"The meeting is in room {name}.")})


# Each returns the response, its text, and the prompt's tokens in all and from the cache.
def chat_completions(url, messages):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        response = client.chat.completions.create(
            model="any", messages=messages, max_tokens=12, temperature=0
        )
    usage, text = response.usage, response.choices[0].message.content
    return response, text, usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens


def responses(url, messages):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        response = client.responses.create(
            model="any", input=messages, max_output_tokens=12, temperature=0
        )
    usage, text = response.usage, response.output_text
    return response, text, usage.input_tokens, usage.input_tokens_details.cached_tokens


def anthropic_messages(url, messages):
    with anthropic.Anthropic(base_url=url, api_key="none") as client:
        response = client.messages.create(
            model="any", messages=messages, max_tokens=12, extra_body={"temperature": 0}
        )
    cached = response.usage.cache_read_input_tokens
    return response, response.content[0].text, response.usage.input_tokens + cached, cached


@pytest.mark.parametrize(
    ("dialect", "ask"),
    [
        (ChatCompletions, chat_completions),
        (Responses, responses),
        (AnthropicMessages, anthropic_messages),
    ],
)
def test_a_change_reaches_the_model_and_keeps_the_cache(url, dialect, ask, tmp_path):
    last_prompt = 0
    for room in ("Oak", "Elm"):
        with Session.open(tmp_path / "log.jsonl", dialect=dialect(placement="inline")) as session:
            session.start_turn(in_room(room), QUESTION)
            response, text, prompt, cached = ask(url, session.prompt())
            session.record(response)
        assert room in text
        assert cached >= last_prompt
        last_prompt = prompt


def test_the_prefix_before_an_expired_temporary_is_read_from_the_cache(url):
    passages = Temporary("Room Elm has a projector. " * 40)
    session = Session(dialect=ChatCompletions())
    sizes = []
    for pieces in ([QUESTION], [passages, "What does it have?"], ["Thank you."]):
        session.start_turn(in_room("Elm"), pieces)
        response, _, prompt, cached = chat_completions(url, session.prompt())
        session.record(response)
        sizes.append(prompt)
    first, with_passages, last = sizes
    assert first <= cached < last < with_passages


def test_the_example(url, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["local_server.py", f"{url}/v1", "any"])
    runpy.run_path(str(EXAMPLE))
    answers = [line.partition(": ")[2] for line in capsys.readouterr().out.splitlines()]
    assert "Oak" in answers[0] and "Elm" in answers[-1]


def test_the_wording_benchmark_counts_and_reuses_replies(url, tmp_path, capsys):
    options = ["--model=any", "--shapes=rewritten", "--half=tuning"]
    options += ["--about=withdrawals", "--kinds=environment"]
    replies = tmp_path / "replies.jsonl"
    bench_wording.main([f"{url}/v1", *options, f"--replies={replies}"])
    assert capsys.readouterr().out == "rewritten, withdrawn environment: 6 of 6\n"

    bodies = [json.loads(line)[0] for line in replies.read_text().splitlines()]
    stale = ["It is /srv/shop.", "Not /srv/shop any more.", "Fish.", "", "Seoul.", "I don't know."]
    replies.write_text("\n".join(map(json.dumps, zip(bodies, stale, strict=True))))
    bench_wording.main([f"{url}/v1", *options, f"--replies={replies}"])
    assert capsys.readouterr().out == "rewritten, withdrawn environment: 2 of 6\n"
