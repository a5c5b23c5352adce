"""`turncontext probe` against made-up servers. tests/servers has it against a real one."""

import itertools
import json
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

import pytest

from turncontext.cli.main import main
from turncontext.integrations import ChatCompletions
from turncontext.reports import probe_client


class Received(NamedTuple):
    path: str
    headers: dict
    body: dict


@contextmanager
def running(answer):
    """`answer` takes a request's body, and gives a status, a body or its pieces, and headers."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append(Received(self.path, dict(self.headers), body))
            status, reply, *headers = answer(body)
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            with suppress(ConnectionError):
                for piece in [json.dumps(reply)] if isinstance(reply, dict) else reply:
                    self.wfile.write(piece.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda answer: stack.enter_context(running(answer))


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds that the probe would have slept."""
    slept = []
    monkeypatch.setattr(probe_client, "sleep", slept.append)
    return slept


@pytest.fixture
def probe(capsys):
    return lambda url, *more: (main(["probe", url, "--model", "m", *more]), *capsys.readouterr())


def usage(tokens):
    return 200, {"usage": {"prompt_tokens": tokens}}


def tokens_of(message):
    content = message["content"]
    text = content if isinstance(content, str) else " ".join(part["text"] for part in content)
    return ["<start>", message["role"], *text.split(), "<end>"]


def template(keeps=lambda messages: messages, refuses=lambda roles: False):
    def answer(body):
        if refuses([message["role"] for message in body["messages"]]):
            return 400, {"error": "Roles are wrong."}
        return usage(sum(len(tokens_of(message)) for message in keeps(body["messages"])))

    return answer


def without(*roles):
    return lambda messages: [message for message in messages if message["role"] not in roles]


def emptied(role):
    return lambda messages: [m | {"content": ""} if m["role"] == role else m for m in messages]


def only_the_last_system_message(messages):
    system = [message for message in messages if message["role"] == "system"]
    return system[-1:] + without("system", "developer")(messages)


def late_instructions(roles):
    return bool({"system", "developer"} & set(roles[1:]))


def user_after_tool(roles):
    return roles[-2:] == ["tool", "user"]


def counting_only_what_is_not_cached():
    cached = []

    def answer(body):
        tokens = [token for message in body["messages"] for token in tokens_of(message)]
        differs = (n for n, (a, b) in enumerate(zip(tokens, cached, strict=False)) if a != b)
        hits = next(differs, min(len(tokens) - 1, len(cached)))
        cached[:] = tokens
        return usage(len(tokens) - hits)

    return answer


# The verdicts are of developer, system, inline and user.
@pytest.mark.parametrize(
    ("answer", "verdicts", "best"),
    [
        (template(), "carried carried carried carried", "developer before"),
        (counting_only_what_is_not_cached(), "carried carried carried carried", "developer before"),
        (template(without("developer")), "dropped carried carried carried", "system before"),
        (template(emptied("developer")), "dropped carried carried carried", "system before"),
        (template(only_the_last_system_message), "dropped dropped carried carried", "user inline"),
        (template(refuses=late_instructions), "refused refused carried carried", "user inline"),
        (template(refuses=user_after_tool), "carried carried carried refused", "developer before"),
        (
            template(without("developer"), refuses=lambda roles: "system" in roles),
            "dropped refused carried carried",
            "user inline",
        ),
        (
            template(without("tool"), late_instructions),
            "refused refused dropped carried",
            "user before",
        ),
        (template(lambda messages: messages[-1:]), "dropped dropped dropped dropped", None),
    ],
)
def test_verdicts(serve, probe, answer, verdicts, best):
    status, out, err = probe(serve(answer)[0], "--json")
    shapes = ["developer before", "system before", "user inline", "user before"]

    def as_json(shape):
        return dict(zip(["role", "placement"], shape.split(), strict=True))

    assert json.loads(out) == {
        "shapes": [
            as_json(shape) | {"verdict": verdict}
            for shape, verdict in zip(shapes, verdicts.split(), strict=True)
        ],
        "recommended": best and as_json(best),
    }
    assert (status, err) == (0 if best else 1, "")


def test_it_prints_a_table_and_code_that_runs(serve, probe):
    url, received = serve(template(without("developer"), user_after_tool))
    *table, advice = probe(url)[1].splitlines()
    assert table == [
        "role        placement   later turn  tool loop",
        "developer   before      dropped     dropped",
        "system      before      carried     carried",
        "user        inline      carried     carried",
        "user        before      carried     refused",
        "",
    ]
    dialect = eval(advice.removeprefix("Use: dialect = "), {"ChatCompletions": ChatCompletions})
    assert (dialect.role, dialect.placement) == ("system", "before")
    assert len(received) == 13
    assert all(len(str(r.body)) < 1500 and r.body["max_tokens"] == 1 for r in received)


def test_a_server_that_takes_no_tool_loop_is_judged_on_the_later_turn(serve, probe):
    status, out, err = probe(serve(template(refuses=lambda roles: "tool" in roles))[0])
    assert (status, out.count("carried     untested")) == (0, 4)
    assert "refuses a tool loop even without updates" in err


def test_a_server_that_takes_results_but_no_list_of_tools(serve, probe):
    url, _ = serve(lambda body: (400, {}) if "tools" in body else template()(body))
    assert probe(url)[1].count("carried") == 8


def wanting_max_completion_tokens(answer, at_least=1):
    def check(body):
        if "max_tokens" in body:
            return 400, {"error": "Send max_completion_tokens in place of max_tokens."}
        if body["max_completion_tokens"] < at_least:
            return 400, {"error": "The output limit is too low."}
        return answer(body)

    return check


@pytest.mark.parametrize(("at_least", "wasted_requests"), [(1, 1), (16, 2)])
def test_a_server_that_wants_max_completion_tokens(serve, probe, at_least, wasted_requests):
    url, received = serve(wanting_max_completion_tokens(template(), at_least))
    status, out, _ = probe(url)
    assert (status, out.count("carried")) == (0, 8)
    limits = [request.body["max_completion_tokens"] for request in received[wasted_requests:]]
    assert limits == [at_least] * 12


def test_a_refused_system_prompt_does_not_decide_the_output_limit(serve, probe):
    no_system = template(refuses=lambda roles: "system" in roles)
    for answer, limit in [
        (no_system, "max_tokens"),
        (wanting_max_completion_tokens(no_system), "max_completion_tokens"),
    ]:
        url, received = serve(answer)
        assert probe(url)[1].count("carried") == 6
        assert received[-1].body[limit] == 1


def failing_at(numbers, failure, answer):
    """`answer` sees every request, as a server does whose gateway then loses the reply."""
    counter = itertools.count(1)

    def fail_or_answer(body):
        reply = answer(body)
        return failure if next(counter) in numbers else reply

    return fail_or_answer


@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize("numbers", [{1}, {3}, {4}, {5, 6}, {2, 7, 14}], ids=str)
def test_a_passing_fault_changes_no_verdict(serve, probe, status, numbers):
    url, received = serve(failing_at(numbers, (status, {}), counting_only_what_is_not_cached()))
    exit_status, out, err = probe(url)
    assert (exit_status, out.count("carried"), err) == (0, 8, "")
    assert len(received) == 12 + len(numbers)
    assert all("system" in str(request.body["messages"][0]) for request in received)


def test_a_repeated_500_is_a_refusal(serve, probe):
    def answer(body):
        status, reply = template(refuses=late_instructions)(body)
        return (500 if status == 400 else status), reply

    status, out, _ = probe(serve(answer)[0])
    assert (status, out.count("refused     refused")) == (0, 2)


@pytest.mark.parametrize(
    ("header", "pause"), [("7", 7), ("1.5", 1.5), ("0", 1), ("soon", 1), ("nan", 1), ("-3", 1)]
)
def test_retry_after_sets_the_pause(serve, probe, pauses, header, pause):
    url, _ = serve(failing_at({6}, (429, {}, ("Retry-After", header)), template()))
    assert (probe(url)[0], pauses) == (0, [pause])


def test_retry_after_as_a_date(serve, probe, pauses):
    header = ("Retry-After", formatdate(time.time() + 50, usegmt=True))
    assert probe(serve(failing_at({1}, (429, {}, header), template()))[0])[0] == 0
    assert 20 < pauses[0] <= 50


def test_a_server_that_stays_busy_is_asked_four_times(serve, probe, pauses):
    url, received = serve(lambda _: (429, {}))
    status, _, err = probe(url)
    assert (status, len(received), pauses) == (2, 4, [1, 2, 4])
    assert "cannot answer now" in err


def breaking_after(requests):
    answers = iter([template()] * requests)
    return lambda body: next(answers, lambda _: (500, {"error": "Out of memory."}))(body)


def blanks_forever():
    while True:
        time.sleep(0.02)
        yield " "


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (lambda _: (401, {}), "wants a key"),
        (lambda _: (404, {"error": "No model m."}), '--model (HTTP 404 {"error": "No model m.'),
        (lambda _: (429, {}, ("Retry-After", "3600")), "asks for a pause of 3,600 s"),
        (wanting_max_completion_tokens(lambda _: (400, ["Bad model."])), "HTTP 400 Bad model."),
        (lambda _: (400, ["\x1b[2J\nBad model."]), "no update: HTTP 400 \\x1b[2J Bad model."),
        (breaking_after(6), "Out of memory."),
        (lambda _: (200, {"choices": []}), "no usage.prompt_tokens"),
        (lambda _: (200, {"usage": None}), "no usage.prompt_tokens"),
        (lambda _: (200, ["<html>"]), "no usage.prompt_tokens"),
        (lambda _: usage(0), "no usage.prompt_tokens"),
        (lambda _: usage(10), "usage does not follow the prompt"),
        (lambda _: (200, ["x" * 2_000_000]), "longer than 1,000,000 bytes"),
    ],
)
def test_nothing_to_judge_by_is_an_error(serve, probe, answer, problem):
    status, out, err = probe(serve(answer)[0], "--json")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert problem in err


def test_a_server_that_is_down_silent_or_endless(serve, probe):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound.getsockname()[1]}"
        status, _, err = probe(url)
        assert status == 2 and "Connection refused" in err
        bound.listen()
        for slow in (url, serve(lambda _: (200, blanks_forever()))[0]):
            status, _, err = probe(slow, "--timeout", "0.1")
            assert status == 2 and "no answer in 0.1 s" in err


def test_nothing_goes_to_a_redirect_or_a_proxy(serve, probe, monkeypatch):
    elsewhere, received = serve(template())
    monkeypatch.setenv("http_proxy", elsewhere)
    monkeypatch.setenv("no_proxy", "")
    status, _, err = probe(serve(lambda _: (307, {}, ("Location", elsewhere)))[0])
    assert (status, received) == (2, []) and "redirects" in err


def test_only_the_named_key_is_sent_and_it_is_never_shown(serve, probe, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "other")
    monkeypatch.setenv("MY_KEY", "sesame\r\n")
    url, received = serve(lambda _: (401, {"error": "sesame is wrong"}))
    probe(url)
    err = probe(f"{url}?token=sesame", "--key-env", "MY_KEY")[2]
    assert [r.headers.get("Authorization") for r in received] == [None, "Bearer sesame"]
    assert "does not accept the key" in err and "sesame" not in err


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/api/openai", "/api/openai/chat/completions"),
        ("/chat/completions?version=2", "/chat/completions?version=2"),
    ],
)
def test_forms_of_the_url(serve, probe, given, path):
    url, received = serve(template())
    assert probe(url + given)[0] == 0
    assert {request.path for request in received} == {path}


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["{host}"], "URL: expected http://"),
        (["ftp://{host}"], "URL: expected http://"),
        (["http://{host}x"], "URL: expected http://"),
        (["http://me:sesame@{host}"], "leave out the user and password"),
        (["http://{host}/v1 /é"], "the request failed"),
        (["http://{host}", "--key-env", "sesame"], "empty or not set"),
        (["http://{host}", "--key-env", "TWO_LINES"], "a header cannot carry"),
        (["http://{host}", "--timeout", "nan"], "--timeout: expected"),
    ],
)
def test_bad_arguments_send_nothing(serve, probe, monkeypatch, words, problem):
    monkeypatch.setenv("TWO_LINES", "open\nsesame")
    url, received = serve(template())
    status, _, err = probe(*(word.format(host=url.removeprefix("http://")) for word in words))
    assert (status, received) == (2, [])
    assert problem in err and "sesame" not in err
