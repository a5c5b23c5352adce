"""The three ways to use the library behind one interface. The checker judges every request."""

import json

from tests.checker import Checker
from tests.items import output, user
from turncontext import Session, TurnContext, TurnContextItem, Wording, build_settings_update_items


class KeepsMessages:
    """The baseline is read from the messages before every request."""

    def __init__(self):
        self.checker = Checker()
        self.wording = Wording()
        self.messages, self.before_turns = [], []

    def start_turn(self, settings, item):
        self.before_turns.append(list(self.messages))
        self.add(item)
        self.request(settings)

    def add(self, *items):
        self.messages += items

    def request(self, settings):
        context = TurnContext.from_dict(settings).replace(wording=self.wording)
        start = len(self.messages)
        self.messages += self.updates(context)
        self.checker.check(self.messages, settings, range(start, len(self.messages)))

    def updates(self, context):
        return build_settings_update_items(TurnContextItem.from_history(self.messages), context)

    def abort_call(self, call_id):
        self.add(output(call_id, "aborted"))

    def compact(self, settings, mid_turn=False):
        self.rewrite([user("Summary.")])

    def rollback(self, turns):
        restored = self.before_turns[-turns]
        del self.before_turns[-turns:]
        self.rewrite(restored)

    def rewrite(self, messages):
        self.messages = messages
        self.checker.rewritten()

    def resume(self):
        self.messages = json.loads(json.dumps(self.messages))

    def fork(self, drop):
        self.resume()
        if drop:
            self.rollback(drop)


class KeepsBaseline(KeepsMessages):
    """The baseline is kept beside the messages."""

    def __init__(self):
        super().__init__()
        self.baseline = TurnContextItem()

    def add(self, *items):
        super().add(*items)
        self.baseline = self.baseline.observe(items)

    def updates(self, context):
        items = build_settings_update_items(self.baseline, context)
        self.baseline = self.baseline.advance(context)
        return items

    def compact(self, settings, mid_turn=False):
        summarised, owed = self.messages, set(self.checker.owed)
        super().compact(settings)
        self.checker.owed = owed
        self.checker.rewritten(summarised=summarised)

    def rewrite(self, messages):
        super().rewrite(messages)
        self.baseline = self.baseline.cleared()
        self.checker.may_repeat = True

    def resume(self):
        super().resume()
        self.baseline = TurnContextItem.from_json(self.baseline.to_json())


class KeepsSession:
    """A session in a file."""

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
