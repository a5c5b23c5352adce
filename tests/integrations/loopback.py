"""A model provider on the loopback interface, for the real clients to talk to.

It speaks five APIs, refuses a request that breaks that API's ordering rules, and keeps each request
as it arrived. Its replies follow a script. For the model `NEW_CLAUDE` it also binds thinking and
keeps a prompt cache, as `claude` describes.
"""

import itertools
import json
import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.integrations import wire_replies, wire_requests
from tests.integrations.claude import Claude, Receipt
from tests.integrations.wire_rules import Refused

KEY = "not-a-real-key"
NEW_CLAUDE = "new-claude-with-system"


@dataclass(frozen=True)
class Reply:
    text: str = "Done."
    calls: tuple[str, ...] = ()  # tools to call, in place of text
    arguments: str = "{}"  # of each call; only the Responses API takes any
    compacts: bool = False  # the provider compacts the history before it replies
    thinks: bool = False  # the reply starts with signed reasoning; Chat Completions has none
    status: int = 200
    # Only for Anthropic, and not in a stream. The text may be empty there too.
    searches: bool = False  # it ends in a call of the server's own, which pauses it if it is alone
    finds: bool = False  # it starts with the result of that call


FAILURE = Reply(status=500)


def call(*tools):
    return Reply(calls=tools)


@dataclass
class Request:
    api: str
    body: dict
    system: object  # the system prompt, as sent
    items: list  # the conversation as Responses items, each in the role it arrived in
    receipt: Receipt | None = None  # only for `NEW_CLAUDE`


class Provider:
    def __init__(self):
        self.reset()
        self._numbers = itertools.count(1)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def reset(self):
        self.script = deque()
        self.requests = []
        self.refusals = []
        self.reply_to = self.next_in_script
        self.claude = Claude()
        self._stored = []
        self._held = {}  # the history behind each response id

    def next_in_script(self, request):
        return self.script.popleft() if self.script else Reply()

    def answer(self, path, body, betas=()):
        """The status, and a JSON document or a list of server-sent events."""
        if "/conversations" in path:
            return 200, self._conversation(body.get("items", []))
        api = _api_at(path)
        try:
            earlier = self._history_behind(body.get("previous_response_id"))
            named = {"model": path} | body  # Gemini names the model in the path.
            request = Request(api, body, *wire_requests.read(api, named, earlier))
            if body.get("model") == NEW_CLAUDE:
                request.receipt = self.claude.receive(body, betas)
        except Refused as refusal:
            self.refusals.append(f"{api}: {refusal}")
            return 400, _error(400, str(refusal))
        number = next(self._numbers)
        if path.endswith("/compact"):
            return 200, wire_replies.compacted(request.items, number)
        self.requests.append(request)
        reply = self.reply_to(request)
        if reply.status != 200:
            return reply.status, _error(reply.status, "the script says that this call fails")
        model = body.get("model", "gemini")
        whole, events = wire_replies.write(api, reply, number, model, request.receipt)
        if request.receipt:
            self.claude.note_reply(whole["content"])
        if api == "responses":
            self._held[whole["id"]] = request.items + whole["output"]
        return 200, events if body.get("stream") or "streamGenerate" in path else whole

    def _conversation(self, items):
        """There is one stored conversation. Its items come back with ids, as OpenAI's do."""
        for item in items:
            if isinstance(item.get("content"), str):
                item = wire_requests.message(item["role"], [item["content"]])
            self._stored.append({"id": f"item_{next(self._numbers)}", "status": "completed"} | item)
        return {"id": "conv_1", "object": "list", "data": self._stored, "has_more": False}

    def _history_behind(self, response_id):
        if response_id is not None and response_id not in self._held:
            raise Refused(f"no response has the id {response_id}")
        return self._held.get(response_id, [])


def _api_at(path):
    endings = {"/responses": "responses", "/chat/": "chat", "/messages": "anthropic"}
    endings["/converse"] = "converse"
    return next((api for ending, api in endings.items() if ending in path), "gemini")


def _error(status, message):
    return {"type": "error", "error": {"type": "api_error", "code": status, "message": message}}


class _Server(ThreadingHTTPServer):
    block_on_close = False  # clients keep their connections open


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        betas = self.headers.get("anthropic-beta", "").replace(",", " ").split()
        status, answer = self.server.provider.answer(self.path.partition("?")[0], body, betas)
        streams = isinstance(answer, list)
        payload = ("".join(map(_event, answer)) if streams else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST

    def log_message(self, *_):
        pass


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"
