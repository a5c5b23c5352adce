"""The three ways to use the library: a list, a list with a baseline, and a session.

`MessageList` and `WithBaseline` keep a conversation. The `Keeps...` classes here put the three ways
behind one interface, and have `tests/checker.py` judge every request. Those of the same names in
`tests/testing/harnesses.py` make harnesses for the kit of the first two.
"""

import json

from tests.checker import Checker
from tests.items import output, user
from turncontext import Session, TurnContext, TurnContextItem, Wording, build_settings_update_items


class MessageList:
    """Keeps a list of messages, and reads the baseline from it before every request.

    No list is changed in place, so a shallow copy of the object is a fork.
    """

    def __init__(self):
        self.messages = []
        self.before_turns = []

    def begin_turn(self, message):
        self.before_turns = [*self.before_turns, self.messages]
        self.add(message)

    def add(self, *items):
        self.messages = [*self.messages, *items]

    def updates(self, context):
        return build_settings_update_items(TurnContextItem.from_history(self.messages), context)

    def replace_history(self, messages):
        self.messages = messages

    def rollback(self, turns):
        self.replace_history(self.before_turns[-turns])
        self.before_turns = self.before_turns[:-turns]

    def resume(self):
        self.messages = json.loads(json.dumps(self.messages))


class WithBaseline(MessageList):
    """Keeps the baseline beside the messages, and clears it when the history is replaced."""

    baseline = TurnContextItem()

    def add(self, *items):
        super().add(*items)
        self.baseline = self.baseline.observe(items)

    def updates(self, context):
        items = build_settings_update_items(self.baseline, context)
        self.baseline = self.baseline.advance(context)
        return items

    def replace_history(self, messages):
        super().replace_history(messages)
        self.baseline = self.baseline.cleared()

    def resume(self):
        super().resume()
        self.baseline = TurnContextItem.from_json(self.baseline.to_json())


class KeepsMessages(MessageList):
    """A list whose requests the checker judges."""

    def __init__(self):
        super().__init__()
        self.checker = Checker()
        self.wording = Wording()

    def start_turn(self, settings, item):
        self.begin_turn(item)
        self.request(settings)

    def request(self, settings):
        context = TurnContext.from_dict(settings).replace(wording=self.wording)
        start = len(self.messages)
        self.messages = [*self.messages, *self.updates(context)]
        self.checker.check(self.messages, settings, range(start, len(self.messages)))

    def abort_call(self, call_id):
        self.add(output(call_id, "aborted"))

    def compact(self, settings, mid_turn=False):
        self.rewrite([user("Summary.")])

    def rewrite(self, messages):
        self.replace_history(messages)

    def replace_history(self, messages):
        super().replace_history(messages)
        self.checker.rewritten()

    def fork(self, drop):
        self.resume()
        if drop:
            self.rollback(drop)


class KeepsBaseline(WithBaseline, KeepsMessages):
    """A list with a baseline, whose requests the checker judges."""

    def compact(self, settings, mid_turn=False):
        summarised = self.messages
        owed = set(self.checker.owed)
        super().compact(settings)
        self.checker.owed = owed
        self.checker.rewritten(summarised=summarised)

    def replace_history(self, messages):
        super().replace_history(messages)
        self.checker.may_repeat = True


class KeepsSession:
    """A session in a file, whose requests the checker judges."""

    def __init__(self, folder):
        self.checker = Checker(authors_known=True)
        self.path = folder / "thread.jsonl"
        self.session = Session.open(self.path)
        self.owed_before_turns = []

    def start_turn(self, settings, item):
        self.owed_before_turns.append(set(self.checker.owed))
        start = len(self.session.history())
        self.session.start_turn(TurnContext.from_dict(settings), item)
        added = self.session.history()[start:-1]
        self.check(settings, [start + i for i, new in enumerate(added) if "role" in new])

    def add(self, *items):
        self.session.record(items)

    def request(self, settings):
        start = len(self.session.history())
        request = self.session.prompt(TurnContext.from_dict(settings))
        self.check(settings, [i for i in range(start, len(request)) if "role" in request[i]])

    def check(self, settings, injected):
        self.checker.check(self.session.prompt(), settings, injected)

    def abort_call(self, call_id):
        """The session does this by itself."""

    def compact(self, settings, mid_turn=False):
        self.checker.rewritten(summarised=self.session.history())
        owed = set(self.checker.owed)  # the summary's writer may have seen the pending updates too
        self.checker.rewritten(summarised=self.session.pending_request())
        self.checker.owed |= owed
        self.session.compact("Summary.", mid_turn=mid_turn)

    def rollback(self, turns):
        self.session.rollback(turns)
        self.forget(turns)

    def forget(self, turns):
        self.checker.rewritten()
        self.checker.owed = self.owed_before_turns[-turns]
        del self.owed_before_turns[-turns:]

    def resume(self):
        self.session.close()
        self.session = Session.open(self.path)

    def fork(self, drop):
        self.path = self.path.with_stem(self.path.stem + "-fork")
        with self.session as parent:
            self.session = parent.fork(self.path, turn=parent.turns - drop)
        if drop:
            self.forget(drop)
