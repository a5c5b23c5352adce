"""P1-P3 for requests in every format, role and placement, through crashes and mangling stores."""

import ast
import json

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.checker import Checker, blocks, flatten
from tests.formats import WRITERS, as_read
from tests.mangling import with_neighbours_merged, with_parts_joined
from tests.strategies import any_settings, look_alikes, one_change
from turncontext import Session, TurnContext

PLACEMENTS = st.sampled_from(["before", "after", "inline"])
any_text = st.just("Hello.") | look_alikes
maybe_change = st.just({}) | one_change


def last_blocks(items, role, placement):
    """What the model last read of each section, in a place where it counts as a statement."""
    said, developers = {}, set()  # the sections in force in a role that user text cannot displace
    for item in items:
        texts = [part["text"] for part in item.get("content") or ()]
        if item.get("role") == "assistant":
            continue
        if placement == "inline" and "output" in item:
            output = item["output"]
            texts = list(ast.literal_eval(output).values()) if output.startswith("{") else [output]
        for section, own_role, piece in (block for text in texts for block in blocks(text)):
            is_users = item.get("role") == "user" and role != "user" and placement != "inline"
            if is_users and (own_role == "developer" or section in developers):
                continue
            said[section] = piece
            if "<withdrawn/>" in piece:
                developers.discard(section)
            elif item.get("role") in ("developer", "system"):
                developers.add(section)
    return said


class Conversation(RuleBasedStateMachine):
    w = None

    @initialize(first=any_settings, placement=PLACEMENTS, data=st.data())
    def begin(self, first, placement, data):
        self.wanted, self.placement = first, placement
        self.checker, self.answered = Checker(), []
        self.dialect = self.any_dialect(data)
        self.start()

    def any_dialect(self, data):
        return self.w.kind(
            role=data.draw(st.sampled_from(self.w.kind._format.roles)), placement=self.placement
        )

    def send(self, change, answer=None):
        """A request, which fails if there is no `answer`."""
        self.wanted = self.wanted | change
        context = TurnContext.from_dict(self.wanted)
        request = self.request(context)
        assert self.request(context) == request, "P2"
        assert request[: len(self.answered)] == self.answered, "P3"
        self.checker.learn(self.wanted)
        # A list that has lost a user turn takes no system turn, and the update is user text.
        falls_back = self.w.api == "anthropic" and isinstance(self, OnAList)
        role = "user" if falls_back else self.dialect.role
        said = last_blocks(as_read(self.w, request), role, self.placement)
        wanted = flatten(self.wanted)
        for section in {*said, *wanted}:
            assert self.is_true(section, said, wanted), f"P1: {section}: {said.get(section)}"
        if answer:
            self.answered = json.loads(json.dumps(request))
            self.add(answer)

    def is_true(self, section, said, wanted):
        self.checker.known_facts.setdefault(section, set())
        return self.checker.is_true(section, said, wanted)

    @rule(change=maybe_change, text=any_text, fails=st.booleans())
    def turn(self, change, text, fails):
        self.start_turn(TurnContext.from_dict(self.wanted | change), text)
        self.send(change, None if fails else [self.w.reply()])

    @rule(
        change=maybe_change,
        text=any_text,
        results=st.lists(st.sampled_from("abx"), max_size=3),
        then=st.sampled_from(["goes on", "crashes"]),
    )
    def tool_turn(self, change, text, results, then):
        self.start_turn(TurnContext.from_dict(self.wanted), "Use a tool.")
        self.send({}, [self.w.thought(), *self.w.calls("a", "b")])
        if then == "goes on":
            results = [*results, "b", "a"]
        self.add([self.w.result(call_id, text) for call_id in results])
        if then != "goes on":
            self.start_turn(TurnContext.from_dict(self.wanted | change), text)
        self.send(change, [self.w.reply()])


class OnAList(Conversation):
    def start(self):
        self.messages = []

    def start_turn(self, context, text):
        self.add([self.w.user(text)])

    def add(self, messages):
        self.messages += messages

    def request(self, context):
        self.messages = self.dialect.prepare(self.messages, context)
        return self.dialect.request(self.messages)

    def rewrite(self, messages):
        self.messages, self.answered = messages, []

    @rule(separator=st.sampled_from(["\n\n", "\n", " ", ""]))
    def join(self, separator):
        self.rewrite(with_parts_joined(self.messages, separator))

    @rule()
    def merge(self):
        self.rewrite(with_neighbours_merged(self.messages))

    @rule(data=st.data())
    def change_the_role(self, data):
        if self.w.api != "anthropic" or self.dialect.role == "user":
            self.dialect = self.any_dialect(data)
        self.rewrite(self.messages)

    @precondition(lambda self: self.messages)
    @rule(data=st.data())
    def lose_a_message(self, data):
        at = data.draw(st.integers(0, len(self.messages) - 1))
        self.rewrite([self.w.user("Start."), *self.messages[:at], *self.messages[at + 1 :]])


class InASession(Conversation):
    def start(self):
        self.session = Session(dialect=self.dialect)

    def start_turn(self, context, text):
        self.session.start_turn(context, text)

    def add(self, messages):
        self.session.record(messages)

    def request(self, context):
        return self.session.prompt(context)

    @rule()
    def resume(self):
        self.session = self.session.fork()

    @rule(mid_turn=st.booleans())
    def compact(self, mid_turn):
        self.session.compact("Summary.", mid_turn=mid_turn)
        self.answered = []

    @rule()
    def hand_over(self):
        self.session.adopt(self.session.history(), self.session.context)
        self.answered = []

    @precondition(lambda self: self.session.turns)
    @rule()
    def roll_back(self):
        self.session.rollback(1)
        self.answered = []


@pytest.mark.parametrize("keeper", [OnAList, InASession])
@pytest.mark.parametrize("w", WRITERS, ids=[w.api for w in WRITERS])
def test_every_request_is_valid_and_true(keeper, w):
    machine = type(keeper.__name__, (keeper,), {"w": w})
    run_state_machine_as_test(machine, settings=settings(max_examples=60, stateful_step_count=12))
