"""The probe's client, which asks a Chat Completions server how many tokens a prompt has.

`http.client` follows no redirect and uses no proxy, so requests and the key go to the URL alone.
No error shows the key or the URL's query.

A refusal counts against a shape, so the client first rules out two other causes:

- The server wants another way to limit its output. Until it has taken one request, a refusal makes
  the client try the other ways. The first that works is kept.
- The fault is a passing one. A busy server gets the request again, after a pause. So does one that
  answers 500, which is a refusal only if it is repeated.

Each attempt gets new messages, since a server may have cached the prompt of one that failed.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from time import monotonic, sleep
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

import msgspec

from turncontext.fragments.base import Item
from turncontext.fragments.errors import TurnContextError

# Builds a request's messages from the number of that request, which is counted from 1.
BuildMessages = Callable[[int], list[Item]]

_ENDPOINT = "/chat/completions"
_MAX_REPLY_BYTES = 1_000_000
_MAX_EXCERPT_LENGTH = 300
_REFUSAL_STATUSES = (400, 422, 500)  # llama.cpp answers 500 when a chat template raises.
_BUSY_STATUSES = (408, 429, 502, 503, 504, 529)

# The seconds to wait before each further attempt at one request.
_PAUSES_WHEN_BUSY = (1.0, 2.0, 4.0)
_PAUSES_AFTER_500 = (0.25, 0.5)  # These are short, since a template that raises costs them all.

# The ways to keep a reply short, in the order in which they are tried. `max_tokens` is first since
# a server that knows only that name may ignore the other, and write a whole reply.
_OUTPUT_LIMITS = (
    {"max_tokens": 1},
    {"max_completion_tokens": 1},
    {"max_completion_tokens": 16},  # for a server that has a minimum, or needs room to reason
)


class ProbeError(TurnContextError):
    """The probe's arguments are unusable, or the server gave nothing to judge by."""


class Refusal(NamedTuple):
    """The server would not take a request. `reason` is its status and the start of its reply."""

    reason: str


class _Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: str | None  # the header of that name


class _Usage(msgspec.Struct):
    prompt_tokens: int


class _Completion(msgspec.Struct):
    usage: _Usage


class ChatClient:
    """Sends requests to one model on one server.

    Args:
        url: A client's base URL, the whole endpoint, or just the scheme and the host.
        key: Sent as a bearer token, unless it is None.
        timeout: The longest wait, in seconds, for one reply or for a server's Retry-After.

    Raises:
        ProbeError: The URL is not one of HTTP or HTTPS, or holds a user or a password.
    """

    def __init__(self, url: str, model: str, key: str | None, timeout: float) -> None:
        self._url = _parse_endpoint(url)
        self._model = model
        self._key = key
        self._timeout = timeout
        self._requests_sent = 0
        self._output_limit: dict[str, int] | None = None  # known once a request is taken

    def count_tokens(self, build_messages: BuildMessages, tools: Sequence[Item]) -> int | Refusal:
        """Return the server's count of a request's prompt tokens, or its refusal.

        Raises:
            ProbeError: There is no reply, or one that is neither a count nor a refusal.
        """
        if self._output_limit is None:
            reply = self._find_output_limit(build_messages, tools)
        else:
            reply = self._send_patiently(build_messages, tools, self._output_limit)
        if reply.status in _REFUSAL_STATUSES:
            return Refusal(self._quote_reply(reply))
        if reply.status != 200:
            problem = self._explain_status(reply.status)
            raise self._build_error(f"{problem} ({self._quote_reply(reply)})")
        tokens = _read_prompt_tokens(reply.body)
        if tokens <= 0:
            raise self._build_error(
                f"the reply has no usage.prompt_tokens to judge by ({self._quote_reply(reply)})"
            )
        return tokens

    def _find_output_limit(self, build_messages: BuildMessages, tools: Sequence[Item]) -> _Reply:
        """Send a request with each output limit until one is not refused, and keep that limit."""
        refusals = []
        for limit in _OUTPUT_LIMITS:
            reply = self._send_patiently(build_messages, tools, limit)
            if reply.status not in _REFUSAL_STATUSES:
                self._output_limit = limit
                return reply
            refusals.append(reply)
        # A complaint about a limit that the server does not know would hide the real reason.
        for reply in refusals:
            if not re.search(rb"max_(completion_)?tokens", reply.body):
                return reply
        return refusals[-1]

    def _send_patiently(
        self, build_messages: BuildMessages, tools: Sequence[Item], limit: dict[str, int]
    ) -> _Reply:
        """Send a request until its fault passes or the pauses run out. Return the last reply."""
        pauses_when_busy = iter(_PAUSES_WHEN_BUSY)
        pauses_after_500 = iter(_PAUSES_AFTER_500)
        while True:
            reply = self._send(build_messages, tools, limit)
            pause = None
            if reply.status in _BUSY_STATUSES:
                pause = next(pauses_when_busy, None)
            elif reply.status == 500:
                pause = next(pauses_after_500, None)
            if pause is None:
                return reply
            asked_pause = _parse_retry_after(reply.retry_after)
            if asked_pause > self._timeout:
                raise self._build_error(
                    f"the server asks for a pause of {asked_pause:,.0f} s; try later, or raise "
                    f"--timeout ({self._quote_reply(reply)})"
                )
            sleep(max(pause, asked_pause))

    def _send(
        self, build_messages: BuildMessages, tools: Sequence[Item], limit: dict[str, int]
    ) -> _Reply:
        self._requests_sent += 1
        messages = build_messages(self._requests_sent)
        body = {"model": self._model, "messages": messages, **limit}
        if tools:
            body["tools"] = tools
        try:
            return self._post(msgspec.json.encode(body))
        except TimeoutError:
            raise self._build_error(f"no answer in {self._timeout:g} s; raise --timeout") from None
        except (OSError, HTTPException, UnicodeError) as error:
            raise self._build_error(f"the request failed: {self._quote(str(error))}") from None

    def _post(self, body: bytes) -> _Reply:
        deadline = monotonic() + self._timeout
        headers = {"Content-Type": "application/json", "User-Agent": "turncontext"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        path_and_query = self._url._replace(scheme="", netloc="").geturl()
        connect = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        with closing(connect(self._url.netloc, timeout=self._timeout)) as connection:
            connection.request("POST", path_and_query, body, headers)
            response = connection.getresponse()
            reply_body = self._read_body(response, deadline)
            return _Reply(response.status, reply_body, response.getheader("Retry-After"))

    def _read_body(self, response: HTTPResponse, deadline: float) -> bytes:
        """Read in pieces, since a busy server can outlast a socket's timeout by sending blanks."""
        body = bytearray()
        while piece := response.read1(65536):
            body += piece
            if monotonic() > deadline:
                raise TimeoutError
            if len(body) > _MAX_REPLY_BYTES:
                raise self._build_error(f"the reply is longer than {_MAX_REPLY_BYTES:,} bytes")
        return bytes(body)

    def _explain_status(self, status: int) -> str:
        if status in (401, 403) and self._key:
            return "the server does not accept the key"
        if status in (401, 403):
            return "the server wants a key; name the variable that holds it with --key-env"
        if status in (404, 405):
            return "no such endpoint or model; check the URL and --model"
        if 300 <= status < 400:
            return "the server redirects, and the probe does not follow; give the final URL"
        return "the server cannot answer now"

    def _quote_reply(self, reply: _Reply) -> str:
        text = self._quote(reply.body.decode(errors="replace"))
        return f"HTTP {reply.status} {text}".strip()

    def _quote(self, text: str) -> str:
        """Return the start of a text on one line. The key is hidden, since servers echo it."""
        if self._key:
            text = text.replace(self._key, "(key)")
        return " ".join(text.split())[:_MAX_EXCERPT_LENGTH]

    def _build_error(self, problem: str) -> ProbeError:
        url = self._url._replace(query="").geturl()  # A query may hold a secret.
        return ProbeError(f"{url}: {problem}")


def _read_prompt_tokens(body: bytes) -> int:
    """Return a completion's count of prompt tokens, or 0 if `body` has none."""
    try:
        return msgspec.json.decode(body, type=_Completion).usage.prompt_tokens
    except (msgspec.DecodeError, RecursionError):
        return 0


def _parse_retry_after(header: str | None) -> float:
    """Return the pause that the header asks for, as seconds or as a date, or else 0."""
    if header is None:
        return 0
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        return float(header)
    try:
        date = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return 0
    if date.tzinfo is None:  # HTTP's dates are in UTC, and one of their forms does not say so.
        date = date.replace(tzinfo=UTC)
    return (date - datetime.now(UTC)).total_seconds()


def _parse_endpoint(url: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # The host or the port is malformed.
        is_usable = False
    if not is_usable:
        raise ProbeError("URL: expected http://HOST:PORT/v1, or the same with https")
    if "@" in parts.netloc:
        raise ProbeError("URL: leave out the user and password, and give a key with --key-env")
    base_path = parts.path.rstrip("/") or "/v1"
    return parts._replace(path=base_path.removesuffix(_ENDPOINT) + _ENDPOINT, fragment="")
