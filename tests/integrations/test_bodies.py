"""A `body` goes through its provider's real client with `**`, and nothing of it is lost."""

import json
import re
from copy import deepcopy

import pytest

from tests.integrations.arguments import SYSTEM, build_arguments
from tests.integrations.dialect_harness import loop_for
from tests.integrations.loopback import Reply
from tests.offers import define
from turncontext import Permissions, Session, Temporary, Tools, TurnContext

# For each API: the client's method, and the name of a cache mark if `cache=` gives any.
METHODS = {
    "responses": (lambda client: client.responses.create, None),
    "chat": (lambda client: client.chat.completions.create, "cache_control"),
    "anthropic": (lambda client: client.messages.create, "cache_control"),
    "gemini": (lambda client: client.models.generate_content, None),
    "converse": (lambda client: client.converse, "cachePoint"),
}


def list_replies(api, response):
    """Return the model's messages as the client's own objects."""
    if api == "responses":
        return response.output
    if api == "chat":
        return [response.choices[0].message]
    if api == "anthropic":
        return [{"role": "assistant", "content": response.content}]
    if api == "gemini":
        return [response.candidates[0].content]
    return [response["output"]["message"]]


class KeptList:
    """A list behind the methods of a session."""

    def __init__(self, *, dialect):
        self.dialect = dialect
        self.messages = []

    def start_turn(self, context, given):
        for one in given:
            self.record(self.dialect.convert([one.to_item()]) if type(one) is Temporary else [one])

    def record(self, messages):
        self.messages += messages

    def body(self, context, **arguments):
        self.messages = self.dialect.prepare(self.messages, context)
        return self.dialect.body(self.messages, context, **arguments)


@pytest.mark.parametrize("keeper", [KeptList, Session])
@pytest.mark.parametrize(
    ("api", "tools"),
    [*((api, "rewrite") for api in METHODS), ("anthropic", "append"), ("responses", "append")],
)
def test_the_real_client_takes_each_body(provider, api, tools, keeper):
    loop = loop_for(api, provider.url)
    get_method, mark = METHODS[api]
    dialect = type(loop.dialect)(tools=tools, cache="1h" if mark else None)
    kept = keeper(dialect=dialect)
    arguments = build_arguments(api)
    given = deepcopy(arguments)

    def ask(context, reply):
        provider.script.append(reply)
        response = get_method(loop.client)(**kept.body(context, **arguments))
        replies = list_replies(api, response)
        kept.record(replies)
        return replies

    reading = TurnContext(permissions=Permissions(), extra={"mcp": Tools([define(api, "pour")])})
    writing = TurnContext(extra={"mcp": Tools([define(api, "stir")])})
    opening = [{"role": "system", "content": SYSTEM}] if api == "chat" else []
    kept.start_turn(reading, [*opening, Temporary("A passage."), loop.user("Weigh it.")])
    replies = ask(reading, Reply(calls=("weigh",), thinks=True))
    call_id = re.search(r"call_\d+_0", repr(replies))[0]
    kept.record([loop.result(call_id, "2 kg")])
    ask(writing, Reply(thinks=True))
    kept.start_turn(writing, [loop.user("And now?")])
    ask(writing, Reply())

    assert arguments == given
    first, second, third = (json.dumps(request.body) for request in provider.requests)
    for arrived in (first, second, third):
        assert SYSTEM in arrived
        assert '"name": "weigh"' in arrived
        assert mark is None or 1 <= arrived.count(mark) <= 4
    assert '"name": "pour"' in first
    assert '"name": "stir"' in second
    assert "A passage." in second
    assert "A passage." not in third
