"""Random damaged histories, in every format, role and placement, as lists and in sessions.

For a longer run: `python -m tests.wire.test_damaged_histories 2000`.
"""

import copy
import json
import random
import sys

import pytest

from tests.formats import WRITERS
from tests.integrations.wire_requests import read
from tests.integrations.wire_rules import ALTERNATING, SIGNING
from tests.wire.damage import DAMAGES, Damage
from turncontext import Environment, Permissions, Session, TurnContext
from turncontext.wire.cache_marks import strip_cache_marks

ROUNDS = 5
CONTEXTS = [
    TurnContext(),
    TurnContext(permissions=Permissions("read-only")),
    TurnContext(permissions=Permissions("workspace-write"), environment=Environment(cwd="/a")),
]
SHAPES = {
    f"{writer.api}-{role}-{placement}": (writer, writer.kind(role=role, placement=placement))
    for writer in WRITERS
    for role in writer.kind._format.roles
    for placement in ("before", "after", "inline")
}


class OnAList:
    def __init__(self, dialect):
        self.dialect = dialect
        self.kept = []

    def add(self, messages):
        self.kept += messages

    def start_turn(self, context, messages):
        self.add(messages)

    def request(self, context):
        self.kept = self.dialect.prepare(self.kept, context)
        before = copy.deepcopy(self.kept)
        request = self.dialect.request(self.kept)
        assert self.kept == before, "the kept list was changed"
        assert find_containers(request).isdisjoint(find_containers(self.kept))
        return request


class InASession:
    def __init__(self, dialect):
        self.session = Session(dialect=dialect)
        self.add = self.session.record
        self.start_turn = self.session.start_turn
        self.request = self.session.prompt


def find_containers(value):
    """Return the identity of every dict and list within `value`."""
    if not isinstance(value, dict | list):
        return set()
    members = value.values() if isinstance(value, dict) else value
    return {id(value)}.union(*map(find_containers, members))


def hear(writer, dialect, request):
    """Return the request as the provider reads it, or raise `Refused`."""
    body = writer.body(request)
    if writer.api == "chat" and dialect.placement == "inline":
        body["model"] = ALTERNATING
    if writer.api == "gemini":
        body["model"] = SIGNING
    return read(writer.api, body)


def require_sound(writer, dialect, request, damage):
    hear(writer, dialect, request)
    sent = json.dumps(request)
    assert [word for word in damage.said if word not in sent] == []
    assert sent.count('"aborted') <= damage.lost


def talk(writer, dialect, keeper, seed, contexts):
    """Check each request of a random conversation. Return those that any keeper must agree on."""
    draw = random.Random(seed)
    damage = DAMAGES.get(writer.api, Damage)(writer, draw)
    requests = []
    answered = []
    reply = []
    is_ambiguous = False
    for _ in range(ROUNDS):
        context = contexts[int(draw.random() * len(contexts))]
        is_in_a_tool_loop = bool(damage.open)
        lost_before = damage.lost
        keeper.add(damage.answer())
        has_crashed = damage.lost > lost_before
        if not is_in_a_tool_loop or has_crashed or damage.chance(0.3):
            said_before = len(damage.said)
            keeper.start_turn(context, damage.draw("input"))
            if len(damage.said) > said_before:
                damage.is_paused = False
        request = keeper.request(context)
        require_sound(writer, dialect, request, damage)
        assert strip_cache_marks(request[: len(answered)]) == answered, "P3"
        # Only a session knows whether a request was made between a lost call and the next piece.
        is_ambiguous = is_ambiguous or (has_crashed and len(reply) > 1)
        if not is_ambiguous:
            requests.append(request)

        said_before = len(damage.said)
        will_change = damage.is_paused  # The server's open call is dropped once the user speaks.
        reply = damage.draw("reply")
        keeper.add(reply)
        # A reply that says nothing counts as a failed call, after which the last run may change.
        says_something = damage.open or len(damage.said) > said_before
        if says_something and not will_change:
            answered = strip_cache_marks(request)
    return requests


def check_conversation(writer, dialect, seed):
    for keeper in (OnAList, InASession):
        talk(writer, dialect, keeper(dialect), seed, CONTEXTS)
    # The two keep updates in different places, so they are compared where nothing is due.
    on_a_list = OnAList(dialect)
    requests = talk(writer, dialect, on_a_list, seed, CONTEXTS[:1])
    assert talk(writer, dialect, InASession(dialect), seed, CONTEXTS[:1]) == requests
    history = [*on_a_list.kept, writer.user("Thanks."), writer.reply()]
    adopter = Session(dialect=dialect)
    adopter.adopt(history, CONTEXTS[0])
    expected = hear(writer, dialect, dialect.request(history))
    assert hear(writer, dialect, adopter.prompt()) == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_no_request_is_refused_and_nothing_is_lost(shape, conversations=6):
    for number in range(conversations):
        seed = f"{shape} {number}"
        print("seed:", seed)
        check_conversation(*SHAPES[shape], seed)


if __name__ == "__main__":
    for name in SHAPES:
        test_no_request_is_refused_and_nothing_is_lost(name, int(sys.argv[1]))
