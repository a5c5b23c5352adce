"""Every operation in any order, against a model that is a plain list (P1-P6)."""

import copy
import json
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.checker import Checker, is_withdrawal, last_words
from tests.items import assistant, call, compaction, output, user
from tests.strategies import any_settings, look_alikes, one_change
from turncontext import Ending, InternalContext, Session, TurnContext
from turncontext.fragments import TurnAborted
from turncontext.session import FileStore, NoSuchTurn

UNSYNCED = FileStore(sync=False)
ENDING = Ending.of("goal").to_item()
any_text = st.just("Hello.") | look_alikes
maybe_change = st.just({}) | one_change


def plain(items):
    """Leave out what an aborted result says after a resume, which test_journeys.py judges."""
    return [
        output(item["call_id"], "aborted") if "may have run" in item.get("output", "") else item
        for item in items
    ]


def unescaped(items):
    """Undo the defusing of a block that the user typed, which test_typed_blocks.py judges."""
    return json.loads(json.dumps(items).replace("&lt;", "<").replace("&#35;", "#"))


@dataclass
class History:
    """The conversation without the settings, which the checker judges."""

    entries: list = field(default_factory=list)  # (author, item)
    waiting: list = field(default_factory=list)
    held: list = field(default_factory=list)
    goal: dict | None = None
    ending_owed: bool = False
    typed: list = field(default_factory=list)  # the ids of the user's messages, compacted ones too
    goals: list = field(default_factory=list)  # every durable item
    kept_input: list = field(default_factory=list)  # unanswered, and now before a summary
    before_updates: list = field(default_factory=list)  # entries that an update parts from the next

    def say(self, author, item):
        if author == "user":
            self.typed.append(item["id"])
        (self.held if self.waiting else self.entries).append((author, item))

    def answer(self, call_id, text):
        self.entries.append(("model", output(call_id, text)))
        self.waiting.remove(call_id)
        if not self.waiting:
            self.entries, self.held = self.entries + self.held, []

    def abort_calls(self):
        for call_id in list(self.waiting):
            self.answer(call_id, "aborted")

    def everything(self):
        return self.entries + self.held

    def user_messages(self):
        return [entry for entry in self.everything() if entry[0] == "user"]

    def carried_goal(self):
        return [("harness", self.goal)] if self.goal else []

    def carried(self):
        """The goal, or else an ending that the model has not answered."""
        latest = takewhile(lambda entry: entry[0] != "model", reversed(self.everything()))
        return self.carried_goal() or [entry for entry in latest if entry[1] == ENDING][:1]

    def is_about_the_goal(self, entry):
        return entry[1] == ENDING or entry[1] in self.goals

    def unanswered(self):
        """The input and events that no reply has followed, and of the goal only its latest word."""
        found = []
        is_before_a_summary = False
        for entry in reversed(self.everything()):
            author, item = entry
            if author == "model" and "output" not in item:
                break
            is_before_a_summary |= author == "summary"
            is_new = not is_before_a_summary or any(entry is one for one in self.kept_input)
            is_outdated = self.is_about_the_goal(entry) and (
                entry not in self.carried() or entry in found
            )
            if author in ("user", "harness") and is_new and not is_outdated:
                found.insert(0, entry)
        return found

    def split(self):
        """The entries before the reply that waits for a result, and those from there on."""
        waiting = [("model", call(call_id)) for call_id in self.waiting]
        start = self.entries.index(waiting[0]) if waiting else len(self.entries)
        while waiting and start and self.entries[start - 1][0] == "model":
            entry = self.entries[start - 1]
            is_parted = any(entry is one for one in self.before_updates)
            if "output" in entry[1] or entry[1] == compaction() or is_parted:
                break
            start -= 1
        return self.entries[:start], self.entries[start:]

    def compacted(self, entries, at):
        """The model with `entries` as its start, and what they lack of the goal at that index."""
        unanswered = self.unanswered()
        held = [entry for entry in self.held if any(entry is one for one in unanswered)]
        carried = [entry for entry in self.carried() if entry not in entries + held]
        entries = [*entries[:at], *carried, *entries[at:], *self.split()[1]]
        kept_input = [entry for entry in unanswered if not self.is_about_the_goal(entry)]
        return replace(self, entries=entries, held=held, kept_input=kept_input)

    def before_a_request(self):
        self.abort_calls()
        if self.ending_owed:
            self.say("harness", ENDING)
        self.ending_owed = False


class Sessions(RuleBasedStateMachine):
    @initialize(first=any_settings)
    def begin(self, first):
        self.folder = Path(tempfile.mkdtemp())
        self.path, self.count = self.folder / "0.jsonl", 0
        self.session, self.wanted = (
            Session.open(self.path, store=UNSYNCED, keep_user_tokens=20_000),
            first,
        )
        self.model, self.checker = History(), Checker(authors_known=True)
        self.session.update(self.context())
        self.before_turns = []  # the model, the real history and what was owed, for each turn
        self.first_requests, self.first_contexts = {}, {}

    def teardown(self):
        if hasattr(self, "folder"):
            self.session.close()
            shutil.rmtree(self.folder)

    def context(self, change=None):
        self.wanted = self.wanted | (change or {})
        self.checker.learn(self.wanted)
        return TurnContext.from_dict(self.wanted)

    def unique(self):
        self.count += 1
        return str(self.count)

    def typed(self, text):
        """The id tells a user's look-alike from a statement, for the model only."""
        return user(text) | {"id": self.unique()}

    @rule(change=maybe_change, text=any_text, answered=st.booleans())
    def start_turn(self, change, text, answered):
        before = (copy.deepcopy(self.model), self.session.history(), set(self.checker.owed))
        self.before_turns.append(before)
        item = self.typed(text)
        self.session.start_turn(self.context(change), item)
        self.model.before_a_request()
        self.model.say("user", item)
        history = self.session.history()
        added = [i for i in range(len(before[1]), len(history)) if self.is_statement(history[i])]
        self.checker.check_updates(history, self.wanted, added)
        if answered:
            self.first_requests[self.session.turns] = self.prompt({})
            self.first_contexts[self.session.turns] = self.context()
            self.reply("Done.")

    @rule(change=maybe_change)
    def request(self, change):
        self.prompt(change)

    def prompt(self, change):
        known = len(self.session.history())
        request = self.session.prompt(self.context(change) if change else None)
        self.model.before_a_request()
        new = [i for i in range(known, len(request)) if self.is_statement(request[i])]
        self.checker.check(request, self.wanted, new)
        if new:
            self.model.before_updates = self.model.before_updates + self.model.entries[-1:]
        assert self.session.prompt() == request
        return request

    @rule(change=one_change)
    def update(self, change):
        self.session.update(self.context(change))

    @rule(text=any_text)
    def reply(self, text):
        self.session.record([assistant(text)])
        self.model.entries.append(("model", assistant(text)))

    @rule()
    def call_a_tool(self):
        call_id = self.unique()
        self.session.record(call(call_id))
        self.model.entries.append(("model", call(call_id)))
        self.model.waiting.append(call_id)

    @rule(text=any_text)
    def answer_a_call(self, text):
        call_id = self.model.waiting[-1] if self.model.waiting else "never made"
        self.session.record(output(call_id, text))
        if self.model.waiting:
            self.model.answer(call_id, text)

    @rule(text=any_text)
    def steer(self, text):
        item = self.typed(text)
        self.session.add_input(item)
        self.model.say("user", item)

    @rule(durable=st.booleans())
    def inject(self, durable):
        fragment = InternalContext("goal", self.unique(), durable)
        self.session.inject(fragment)
        self.model.say("harness", fragment.to_item())
        if durable:
            self.model.goal, self.model.ending_owed = fragment.to_item(), False
            self.model.goals.append(fragment.to_item())

    @rule()
    def release(self):
        self.session.release("goal")
        said = [
            item
            for _, item in self.model.everything()
            if 'source="goal"' in str(item.get("content"))
        ]
        ours = [item for item in said if "id" not in item and item["role"] == "user"]
        self.model.ending_owed |= bool(self.model.goal) or ours[-1:] not in ([], [ENDING])
        self.model.goal = None

    @rule()
    def interrupt(self):
        self.session.interrupt()
        self.model.abort_calls()
        self.model.say("harness", TurnAborted().to_item())

    def compacting(self, shown=()):
        """A summary may speak of all that its writer was `shown`, sent or not."""
        self.checker.rewritten(summarised=self.session.history()[: -len(self.model.held) or None])
        said = last_words(shown, authors_known=True)
        self.checker.owed |= {section for section in said if not is_withdrawal(said[section])}

    @rule(mid_turn=st.booleans(), text=any_text)
    def compact(self, mid_turn, text):
        self.compacting(self.session.pending_request())
        self.session.compact(lambda request: f"[summary]{text}", mid_turn=mid_turn)
        [summary] = [item for item in self.session.history() if "[summary]" in str(item)]
        unanswered = self.model.unanswered()
        kept = [
            entry
            for entry in self.model.split()[0]
            if entry[0] == "user" or any(entry is one for one in unanswered)
        ]
        typed_at = [at for at, entry in enumerate(kept) if entry[0] == "user"]
        at = typed_at[-1] if mid_turn and typed_at else len(kept)
        self.model = self.model.compacted([*kept, ("summary", summary)], at)

    @rule()
    def replace_the_history(self):
        self.compacting(self.session.pending_request())
        typed = self.typed("In short?")
        reply = assistant(f"In short, {self.unique()}.")
        self.session.compact([typed, reply])
        entries = [("user", typed), ("model", reply)]
        if not self.model.waiting:
            unanswered = self.model.unanswered()
            entries += [entry for entry in unanswered if not self.model.is_about_the_goal(entry)]
        self.model = self.model.compacted(entries, len(entries))

    @precondition(lambda self: not self.model.waiting)
    @rule()
    def provider_compacts(self):
        self.compacting()
        self.session.record([compaction(), assistant()])
        entries = [*self.model.user_messages(), ("model", compaction()), ("model", assistant())]
        self.model = replace(self.model, entries=entries + self.model.carried_goal())

    @rule(turns=st.integers(1, 3))
    def roll_back(self, turns):
        if turns > len(self.before_turns):
            with pytest.raises(NoSuchTurn):
                self.session.rollback(turns)
        else:
            self.session.rollback(turns)
            self.go_back_to(len(self.before_turns) - turns)

    def go_back_to(self, turns):
        self.model, history, owed = self.before_turns[turns]
        assert self.session.history() == history
        self.checker.rewritten()
        self.checker.owed = owed
        del self.before_turns[turns:]
        self.first_requests = {n: r for n, r in self.first_requests.items() if n <= turns}

    @rule(drop=st.integers(0, 2))
    def fork(self, drop):
        keep = max(0, len(self.before_turns) - drop)
        self.path = self.folder / f"{self.unique()}.jsonl"
        with self.session as parent:
            self.session = parent.fork(self.path, turn=keep)
        if keep < len(self.before_turns):
            self.go_back_to(keep)

    @rule(torn=st.sampled_from([b"", b'{"op":"turn","se']))
    def crash_and_resume(self, torn):
        self.session.close()
        with self.path.open("ab") as file:
            file.write(torn)
        self.session = Session.open(self.path, store=UNSYNCED, keep_user_tokens=20_000)

    @rule()
    def look_back(self):
        for turn, request in self.first_requests.items():
            assert self.session.request_at(turn) == request
            assert self.session.context_at(turn) == self.first_contexts[turn]

    @staticmethod
    def is_statement(item):
        return "id" not in item and bool(last_words([item]))

    @invariant()
    def the_conversation_is_the_models(self):
        conversation = [item for item in self.session.history() if not self.is_statement(item)]
        expected = [item for _, item in self.model.everything()]
        assert unescaped(plain(conversation)) == unescaped(expected)
        assert self.session.turns == len(self.before_turns)
        typed = [shown.id for shown in self.session.visible() if shown.kind == "user_message"]
        assert typed == self.model.typed

    @invariant()
    def a_reopened_session_equals_the_live_one(self):
        with Session.open(self.path, read_only=True) as reopened:
            assert plain(reopened.prompt()) == plain(self.session.pending_request())
            assert reopened.baseline == self.session.baseline
            assert reopened.context == self.session.context == self.context()


TestSessions = Sessions.TestCase
TestSessions.settings = settings(max_examples=100, stateful_step_count=30)
