"""Asks a Chat Completions server how many tokens a prompt has.

`http.client` follows no redirect and uses no proxy, so requests and the key go to the URL alone.
"""

import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import SplitResult, urlsplit

import msgspec

from turncontext.cli.probing import ProbeError, Refusal
from turncontext.fragments.base import Item

_ENDPOINT = "/chat/completions"
_MAX_REPLY_BYTES = 1_000_000
_REFUSALS = (400, 422, 500)  # 500 is llama.cpp's answer when a template raises


class _Usage(msgspec.Struct):
    prompt_tokens: int


class _Completion(msgspec.Struct):
    usage: _Usage


class ChatServer:
    def __init__(self, url: str, model: str, key: str | None, timeout: float) -> None:
        self._url = _endpoint(url)
        self._model, self._key, self._timeout = model, key, timeout
        self._name = self._url._replace(query="").geturl()  # a query may hold a secret

    def count_tokens(self, messages: list[Item], tools: list[Item]) -> int | Refusal:
        body = {"model": self._model, "messages": messages, "max_tokens": 1}
        try:
            status, reply = self._post(body | {"tools": tools} if tools else body)
        except TimeoutError:
            raise self._error(f"no answer in {self._timeout:g} s; raise --timeout") from None
        except (OSError, HTTPException, UnicodeError) as error:
            raise self._error(f"the request failed: {self._excerpt(str(error))}") from None
        reason = f"HTTP {status} {self._excerpt(reply.decode(errors='replace'))}".strip()
        if status in _REFUSALS:
            return Refusal(reason)
        if status != 200:
            raise self._error(f"{self._explain(status)} ({reason})")
        try:
            tokens = msgspec.json.decode(reply, type=_Completion).usage.prompt_tokens
        except (msgspec.DecodeError, RecursionError):
            tokens = 0
        if tokens <= 0:
            raise self._error(f"the reply has no usage.prompt_tokens to judge by ({reason})")
        return tokens

    def _post(self, body: object) -> tuple[int, bytes]:
        deadline = time.monotonic() + self._timeout
        headers = {"Content-Type": "application/json", "User-Agent": "turncontext"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        connect = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        with closing(connect(self._url.netloc, timeout=self._timeout)) as connection:
            target = self._url._replace(scheme="", netloc="").geturl()
            connection.request("POST", target, msgspec.json.encode(body), headers)
            response, reply = connection.getresponse(), bytearray()
            # In pieces, since a busy server may send blanks for as long as it likes.
            while piece := response.read1(65536):
                reply += piece
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(reply) > _MAX_REPLY_BYTES:
                    raise self._error(f"the reply is longer than {_MAX_REPLY_BYTES:,} bytes")
            return response.status, bytes(reply)

    def _explain(self, status: int) -> str:
        if status in (401, 403) and self._key:
            return "the server does not accept the key"
        if status in (401, 403):
            return "the server wants a key; name the variable that holds it with --key-env"
        if status in (404, 405):
            return "no such endpoint or model; check the URL and --model"
        if 300 <= status < 400:
            return "the server redirects, and the probe does not follow; give the final URL"
        return "the server cannot answer now"

    def _excerpt(self, text: str) -> str:
        return " ".join((text.replace(self._key, "(key)") if self._key else text).split())[:300]

    def _error(self, problem: str) -> ProbeError:
        return ProbeError(f"{self._name}: {problem}")


def _endpoint(url: str) -> SplitResult:
    """Takes a client's base URL, the whole endpoint, or a bare host."""
    try:
        parts = urlsplit(url.strip())
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        raise ProbeError("URL: expected http://HOST:PORT/v1, or the same with https")
    if "@" in parts.netloc:
        raise ProbeError("URL: leave out the user and password, and give a key with --key-env")
    base = (parts.path.rstrip("/") or "/v1").removesuffix(_ENDPOINT)
    return parts._replace(path=base + _ENDPOINT, fragment="")
