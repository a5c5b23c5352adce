"""Joins the conformance suite to the loopback server, so that it judges requests as they arrive."""

import asyncio
import copy
import json
import threading
from itertools import groupby

from tests.checker import ANY_START, block, blocks, texts
from tests.integrations.loopback import FAILURE, Reply, call
from tests.integrations.wire_requests import message
from turncontext.testing import ModelError

SYSTEM_PROMPT = "You are a coding agent."
OPENAI_APIS = ("responses", "chat", "responses-elsewhere", "chat-elsewhere")
APIS = (*OPENAI_APIS, "anthropic", "anthropic-system", "gemini")
_ONE_TOOL_AT_A_TIME = threading.Lock()  # LangChain runs parallel calls in threads


def as_read(request, role, user_extras=()):
    """The system prompt and the items, with each text in the role that it stands for.

    `role` is the one that developer sections should arrive in. In any other they are not found.
    With "inline" they should open the user's text or close a tool's output.
    """
    items = [message("system", [json.dumps(request.system)])]
    for item in request.items:
        if role == "inline":
            items += _taken_apart(item, user_extras)
            continue
        if item.get("role") != role:
            items.append(item)
            continue
        if role == "user":
            groups = groupby(texts(item), lambda text: _role_behind(text, user_extras))
            items += [message(own_role, group) for own_role, group in groups]
        elif role == "system" and items[-1].get("role") == "developer":
            # pydantic-ai sends OpenAI a message for each system part.
            items[-1]["content"] += item["content"]
        else:
            items.append(message("developer", texts(item)))
    return items


def _taken_apart(item, user_extras):
    """A message or an output, and the updates in it as messages of their own."""
    is_output = item["type"] == "function_call_output"
    if not is_output and item.get("role") != "user":
        assert not any(ANY_START.search(text) for text in texts(item)), "an update is not inline"
        return [item]
    items = []
    for text in [item["output"]] if is_output else texts(item):
        for *_, found in blocks(text):
            before, _, text = text.partition(found)
            items += [("words", before.strip()), (_role_behind(found, user_extras), found)]
        items.append(("words", text.strip() if items else text))
    output = [item | {"output": items.pop(0)[1]}] if is_output else []
    groups = groupby((one for one in items if one[1]), lambda one: one[0])
    return output + [
        message(role.replace("words", "user"), [text for _, text in group])
        for role, group in groups
    ]


def _role_behind(text, user_extras):
    found = block("developer", text)
    return "developer" if found and found[0] not in user_extras else "user"


class WireHarness:
    """One conversation of a real client or framework. Subclasses supply `start` and `send`.

    api: which of the server's APIs to use; "anthropic-system" is Anthropic with system turns, and
        "chat-elsewhere" is Chat Completions at a server that is not OpenAI's.
    mode: "sync", "async" or "stream".
    """

    lacks = frozenset({"reasoning"})  # `reply_to` passes only text and calls to the server
    runs_parallel_calls = False

    def __init__(self, provider, api, mode, folder):
        self.provider, self.api, self.mode, self.folder = provider, api, mode, folder
        self.turn = None
        self.summary = None  # of a compaction that is due before the next request
        self.role = {"anthropic-system": "system"}.get(api, "user")
        if api in ("responses", "chat"):
            self.role = "developer"
        elif api in OPENAI_APIS:
            self.role = "inline"
        # Anthropic wants the system turn after the user's, which is P4's order reversed.
        self.waives = {"P4"} if api == "anthropic-system" else set()
        self.start()

    def run_turn(self, turn):
        self.turn, self.provider.reply_to = turn, self.reply_to
        if self.mode == "async":
            asyncio.run(self.send_async(turn.text))
        else:
            self.send(turn.text)

    def reply_to(self, request):
        extra = self.turn.context.extra
        user_extras = [section for section in extra if extra[section].role == "user"]
        try:
            read = as_read(request, self.role, user_extras)
            outputs = self.turn.respond(read, parallel=self.runs_parallel_calls)
        except ModelError:
            return FAILURE
        names = [output["name"] for output in outputs if "name" in output]
        return call(*names) if names else Reply(outputs[0]["content"][0]["text"])

    def current_context(self):
        return self.turn.context

    def run_tool(self):
        with _ONE_TOOL_AT_A_TIME:
            output = self.turn.run_tool()
            self.summary = self.turn.take_summary()
        return output

    def compact(self, summary):
        self.summary = summary

    def take_summary(self):
        summary, self.summary = self.summary, None
        return summary

    def twin(self):
        return copy.copy(self)
