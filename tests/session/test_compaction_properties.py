"""Operations in any order, while a judge follows each message and each signature.

The judge reads only the requests. Every text has a name of its own, so it can be looked for in any
format. The model signs its thinking with a hash of the request that drew it, as Claude does.
"""

import hashlib
import re
from copy import deepcopy
from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.formats import WRITERS, as_read
from turncontext import Permissions, Session, TurnContext, estimate_tokens
from turncontext.session import MemoryStore

CONTEXTS = [TurnContext(permissions=Permissions(mode)) for mode in ("read-only", "workspace-write")]
SYSTEM = {"role": "system", "content": "Never quote prices."}
NAME = re.compile(r"(?:input|result)-\d+\.")
SIGNATURE = re.compile(r"signed-[0-9a-f]{12}")
placements = st.sampled_from(["before", "after", "inline"])
lengths = st.sampled_from([0, 0, 0, 600, 9_000])


def sign(prefix):
    return "signed-" + hashlib.sha256(repr(prefix).encode()).hexdigest()[:12]


@dataclass
class Owed:
    """What the judge still expects to see."""

    unanswered: set = field(default_factory=set)  # inputs that the next request must hold
    results: set = field(default_factory=set)  # the next request or summariser must get these
    unsummarised: set = field(default_factory=set)  # all that the next summariser must get
    running: list = field(default_factory=list)  # the calls that wait for a result
    waiting: set = field(default_factory=set)  # the results that came while one is still running
    signature: str | None = None  # that of the last reply, while nothing before it has changed


class Compactions(RuleBasedStateMachine):
    @initialize(w=st.sampled_from(WRITERS), placement=placements)
    def begin(self, w, placement):
        self.w = w
        self.store = MemoryStore()
        self.count = 0
        self.name = self.unique()
        self.session = Session.open(
            self.name, store=self.store, dialect=w.kind(placement=placement)
        )
        self.system = [SYSTEM] if w.api in ("responses", "chat") else []
        self.session.adopt([*self.system, w.user("Hello."), w.reply()], CONTEXTS[0])
        self.owed = Owed()
        self.before_turns = []

    def unique(self):
        self.count += 1
        return str(self.count)

    def write(self, kind, length, expected):
        name = f"{kind}-{self.unique()}."
        expected.add(name)
        self.owed.unsummarised.add(name)
        return name + " word" * length

    def may_say_more(self):
        return len(self.owed.unanswered) < 8  # so that the smallest window can hold them all

    @precondition(lambda self: not self.owed.running and self.may_say_more())
    @rule(context=st.sampled_from(CONTEXTS), length=lengths)
    def start_turn(self, context, length):
        self.before_turns.append(deepcopy(self.owed))
        self.session.start_turn(context, self.write("input", length, self.owed.unanswered))

    @precondition(may_say_more)
    @rule(length=lengths)
    def steer(self, length):
        self.session.add_input(self.write("input", length, self.owed.unanswered))

    @precondition(lambda self: not self.owed.running)
    @rule(calls=st.integers(0, 2), context=st.sampled_from(CONTEXTS))
    def ask_the_model(self, calls, context):
        if not self.owed.unanswered and not self.owed.results:
            self.steer(0)
        request = self.session.prompt(context)
        as_read(self.w, request)
        assert self.owed.unanswered | self.owed.results <= set(NAME.findall(str(request)))
        assert str(request).count(SYSTEM["content"]) == len(self.system)
        for index, message in enumerate(request):
            assert set(SIGNATURE.findall(str(message))) <= {sign(request[:index])}
        assert self.owed.signature is None or self.owed.signature in str(request)

        running = [f"call{self.unique()}" for _ in range(calls)]
        reply = self.w.calls(*running) if calls else [self.w.reply()]
        signature = None
        if self.w.api in ("anthropic", "converse"):
            signature = sign(request)
            reply = [self.add_thinking(reply[0], signature)]
        self.session.record(reply)
        self.owed = Owed(unsummarised=self.owed.unsummarised, running=running, signature=signature)

    def add_thinking(self, reply, signature):
        block = {"type": "thinking", "thinking": "Hm.", "signature": signature}
        if self.w.api == "converse":
            block = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": signature}}}
        said = reply["content"]
        if isinstance(said, str):
            said = [{"type": "text", "text": said}]
        return reply | {"content": [block, *said]}

    @precondition(lambda self: self.owed.running)
    @rule(length=lengths)
    def finish_a_call(self, length):
        owed = self.owed
        output = self.write("result", length, owed.waiting)
        self.session.record(self.w.result(owed.running.pop(0), output))
        if not owed.running:
            owed.results |= owed.waiting
            owed.waiting = set()

    @rule(mid_turn=st.booleans(), window=st.sampled_from([None, 4_096, 32_768]))
    def compact(self, mid_turn, window):
        requests = []

        def summarise(request):
            requests.append(request)
            return "Summary."

        self.session.compact(summarise, mid_turn=mid_turn, context_window=window)
        for request in requests:
            as_read(self.w, request)
        seen = str(requests)
        assert self.owed.unsummarised - self.owed.waiting <= set(NAME.findall(seen))
        assert "aborted" not in seen and not SIGNATURE.search(seen)
        if window:
            assert max(map(estimate_tokens, [*requests, self.session.pending_request()])) <= window
        self.owed.unsummarised = set(self.owed.waiting)
        self.owed.results = set()
        self.owed.signature = None

    @rule()
    def edit_the_history(self):
        history = [item for item in self.session.history() if item != SYSTEM]
        self.session.compact([self.w.user("Note."), self.w.reply(), *history])
        self.owed.signature = None

    @precondition(lambda self: self.before_turns)
    @rule(by_forking=st.booleans())
    def take_back_a_turn(self, by_forking):
        self.owed = self.before_turns.pop()
        self.owed.signature = None  # The shape may have changed since.
        if by_forking:
            self.name = self.unique()
            with self.session as parent:
                self.session = parent.fork(self.name, turn=len(self.before_turns))
        else:
            self.session.rollback()

    @rule(placement=st.none() | placements)
    def resume(self, placement):
        self.session.close()
        dialect = None
        if placement not in (None, self.session.dialect.placement):
            dialect = self.w.kind(placement=placement)
            self.owed.signature = None
        self.session = Session.open(self.name, store=self.store, dialect=dialect)


TestCompactions = Compactions.TestCase
TestCompactions.settings = settings(max_examples=60, stateful_step_count=30)
