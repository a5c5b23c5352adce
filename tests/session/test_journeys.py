"""Follows each system prompt, user message and tool result through a session's whole life.

Every text is a unique token, such as `[u7]`. The judge is a plain record of what was said and sent,
which uses none of the library's reading. It finds the tokens in a request's JSON, in any dialect.
"""

import copy
import json
import re
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.formats import WRITERS, as_read
from turncontext import Permissions, Session, TurnContext
from turncontext.codex import audit, replay
from turncontext.session import MemoryStore, NoSuchTurn

SANDBOXES = st.sampled_from(["read-only", "workspace-write"])


def find_tokens(value):
    return re.findall(r"\[[a-z]\d+\]", json.dumps(value))


@dataclass
class Truth:
    """What has happened in the surviving turns."""

    seen: list = field(default_factory=list)  # (turn, token), as a person saw them
    owed: list = field(default_factory=list)  # the tokens that the next request must hold
    said: set = field(default_factory=set)  # the tokens that it may hold
    open_call: str | None = None
    outcomes: dict = field(default_factory=dict)  # by call: words that its result must hold
    sent: list = field(default_factory=list)  # for each turn, the requests that drew a reply


class Journeys(RuleBasedStateMachine):
    @initialize(writer=st.sampled_from(WRITERS), placement=st.sampled_from(["before", "inline"]))
    def begin(self, writer, placement):
        self.writer = writer
        self.store = MemoryStore()
        self.count = 0
        self.name = self.make_token("n")
        self.session = Session.open(
            self.name, store=self.store, dialect=writer.kind(placement=placement)
        )
        self.truth = Truth()
        self.before_turns = []
        self.calls_at_a_crash = set()
        self.context = TurnContext()
        if writer.api in ("responses", "chat"):
            token = self.make_token("p")
            self.session.adopt([{"role": "system", "content": token}], self.context)
            self.note(token)

    def make_token(self, letter):
        self.count += 1
        return f"[{letter}{self.count}]"

    def note(self, token, *, is_seen=False):
        self.truth.owed.append(token)
        self.truth.said.add(token)
        if is_seen:
            self.truth.seen.append((len(self.before_turns), token))
        return token

    def give_up_on_the_call(self):
        call = self.truth.open_call
        if call is not None:
            is_unknown = call in self.calls_at_a_crash
            self.truth.outcomes[call] = "may have run" if is_unknown else "aborted"
            self.truth.open_call = None

    def note_turn(self):
        self.before_turns.append(copy.deepcopy(self.truth))
        self.give_up_on_the_call()
        self.truth.sent.append([])
        return self.note(self.make_token("u"), is_seen=True)

    @rule(sandbox=SANDBOXES)
    def start_turn(self, sandbox):
        self.context = TurnContext(permissions=Permissions(sandbox))
        self.session.start_turn(self.context, self.note_turn())

    @precondition(lambda self: self.before_turns)
    @rule()
    def add_input(self):
        self.session.add_input(self.note(self.make_token("u"), is_seen=True))

    @precondition(lambda self: self.before_turns)
    @rule(calls=st.booleans(), is_steered=st.booleans(), sandbox=st.none() | SANDBOXES)
    def ask_the_model(self, calls, is_steered, sandbox):
        if sandbox:
            self.context = TurnContext(permissions=Permissions(sandbox))
        self.give_up_on_the_call()
        request = self.session.prompt(self.context)
        self.judge(request)
        self.truth.sent[-1].append(request)
        if is_steered:  # while the request is in flight
            self.add_input()
        if calls:
            self.truth.open_call = f"c{self.make_token('c')[2:-1]}"
            self.session.record(self.writer.calls(self.truth.open_call))
        else:
            self.session.record(self.writer.reply(self.note(self.make_token("a"), is_seen=True)))

    @precondition(lambda self: self.truth.open_call)
    @rule(is_reply_recorded_again=st.booleans())
    def answer_the_call(self, is_reply_recorded_again):
        call = self.truth.open_call
        token = self.note(self.make_token("r"))
        self.session.record(self.writer.result(call, token))
        self.truth.outcomes[call] = token
        self.truth.open_call = None
        is_call_in_history = call in json.dumps(self.session.history()[-8:])
        if is_reply_recorded_again and is_call_in_history:
            self.session.record(self.writer.calls(call))
            self.ask_the_model(calls=False, is_steered=False, sandbox=None)

    @precondition(lambda self: self.truth.sent and self.truth.sent[-1])
    @rule(mid_turn=st.booleans())
    def compact(self, mid_turn):
        token = self.make_token("s")
        self.session.compact(token, mid_turn=mid_turn)
        self.truth.owed = [one for one in self.truth.owed if one[1] in "pu"]
        self.truth.outcomes = {}
        self.note(token, is_seen=True)

    @precondition(lambda self: self.before_turns)
    @rule(turns=st.integers(1, 2))
    def roll_back(self, turns):
        turns = min(turns, len(self.before_turns))
        self.session.rollback(turns)
        self.go_back_to(len(self.before_turns) - turns)

    def go_back_to(self, turns):
        if turns < len(self.before_turns):
            self.truth = self.before_turns[turns]
            del self.before_turns[turns:]

    @rule()
    def crash_and_resume(self):
        self.session.close()
        self.session = Session.open(self.name, store=self.store)
        for truth in (*self.before_turns, self.truth):
            self.calls_at_a_crash.add(truth.open_call)

    @rule(dropped=st.integers(0, 1))
    def fork(self, dropped):
        turns = max(0, len(self.before_turns) - dropped)
        self.name = self.make_token("n")
        self.session = self.session.fork(self.name, turn=turns)
        self.go_back_to(turns)
        self.judge_new_log()

    @rule()
    def spawn(self):
        truth = self.truth
        truth.seen = [(0, token) for _, token in truth.seen if token in truth.owed]
        truth.open_call = None
        truth.sent = []
        self.before_turns = []
        self.name = self.make_token("n")
        self.session = self.session.spawn(self.context, self.note_turn(), name=self.name)
        self.judge_new_log()

    def judge_new_log(self):
        text = b"".join(self.store.lines(self.name)).decode()
        assert {token for token in find_tokens(text) if token[1] != "n"} <= self.truth.said
        assert self.session.context == self.context
        report = audit(self.name, store=self.store)
        assert report.turns == len(self.before_turns)
        assert {finding.kind for finding in report.findings} <= {"unpaired"}
        for turn, requests in enumerate(self.truth.sent, start=1):
            for number, request in enumerate(requests, start=1):
                assert replay(self.name, turn, request=number, store=self.store).history == request

    def judge(self, request):
        tokens = find_tokens(request)
        assert len(tokens) == len(set(tokens))
        assert set(self.truth.owed) <= set(tokens) <= self.truth.said
        typed = [token for token in tokens if token[1] in "pu"]
        assert typed == sorted(typed, key=lambda token: int(token[2:-1]))
        outputs = [item["output"] for item in as_read(self.writer, request) if "output" in item]
        outcomes = list(self.truth.outcomes.values())
        # A compaction may have kept older results, which stand before these.
        latest = outputs[len(outputs) - len(outcomes) :]
        for words, output in zip(outcomes, latest, strict=True):
            assert words in output
            assert ("may have run" in output) == (words == "may have run")

    @invariant()
    def a_person_sees_what_was_said(self):
        seen = [(item.turn, item.text) for item in self.session.visible()]
        # A compaction may reorder what a sub-agent then inherits, at turn 0.
        assert sorted(seen) == sorted(self.truth.seen)
        assert [one for one in seen if one[0]] == [one for one in self.truth.seen if one[0]]

    @invariant()
    def every_request_replays(self):
        for turn, requests in enumerate(self.truth.sent, start=1):
            for number, request in enumerate(requests, start=1):
                assert self.session.request_at(turn, number) == request
            with pytest.raises(NoSuchTurn):  # one more may be waiting for its reply
                self.session.request_at(turn, len(requests) + 2)


TestJourneys = Journeys.TestCase
TestJourneys.settings = settings(max_examples=40, stateful_step_count=20)
