"""Joins the conformance suite to the loopback server, so that it judges requests as they arrive."""

import asyncio
import copy
import json
from itertools import groupby

from tests.checker import block
from tests.integrations.loopback import FAILURE, Reply, call
from tests.integrations.wire_requests import message
from turncontext.testing import ModelError

SYSTEM_PROMPT = "You are a coding agent."


def as_read(request, role, user_extras=()):
    """The system prompt and the items, with each text in the role that it stands for.

    `role` is the one that developer sections should arrive in. In any other they are not found.
    """
    items = [message("system", [json.dumps(request.system)])]
    for item in request.items:
        if item.get("role") != role:
            items.append(item)
            continue
        texts = [part["text"] for part in item["content"]]
        if role == "user":
            groups = groupby(texts, lambda text: _role_behind(text, user_extras))
            items += [message(own_role, group) for own_role, group in groups]
        elif role == "system" and items[-1].get("role") == "developer":
            # pydantic-ai sends OpenAI a message for each system part.
            items[-1]["content"] += item["content"]
        else:
            items.append(message("developer", texts))
    return items


def _role_behind(text, user_extras):
    found = block("developer", text)
    return "developer" if found and found[0] not in user_extras else "user"


class WireHarness:
    """One conversation of a real client or framework. Subclasses supply `start` and `send`.

    api: which of the server's APIs to use; "anthropic-system" is Anthropic with system turns.
    mode: "sync", "async" or "stream".
    """

    lacks = frozenset()

    def __init__(self, provider, api, mode, folder):
        self.provider, self.api, self.mode, self.folder = provider, api, mode, folder
        self.turn = None
        self.summary = None  # of a compaction that is due before the next request
        self.role = {"anthropic-system": "system"}.get(api, "user")
        if api in ("responses", "chat"):
            self.role = "developer"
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
            [output] = self.turn.respond(as_read(request, self.role, user_extras))
        except ModelError:
            return FAILURE
        return call(output["name"]) if "name" in output else Reply(output["content"][0]["text"])

    def current_context(self):
        return self.turn.context

    def run_tool(self):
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
