"""`Session` as a harness: the reference, and the default for a scenario."""

from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Self
from uuid import uuid4

from turncontext.context import TurnContext
from turncontext.dialects import Dialect, get_shape
from turncontext.fragments.base import Fragment, Item
from turncontext.session import Session, Store
from turncontext.testing.traits import ON_REQUEST
from turncontext.testing.turn import Turn
from turncontext.wire.replies import result_message


class SessionHarness:
    """A `Session` in a file in `folder`, or in `store`."""

    strict = True
    supports = frozenset(ON_REQUEST)
    dialect: Dialect | None = None

    def __init__(
        self, folder: Path, store: Store | None = None, *, dialect: Dialect | None = None
    ) -> None:
        self._folder, self._store = folder, store
        self.name, self.dialect = self._new_name(), dialect or self.dialect
        self.session = Session.open(self.name, store=store, dialect=self.dialect)

    def run_turn(self, turn: Turn) -> None:
        self.session.start_turn(turn.context, turn.text)
        self._finish_turn(self.session, turn)

    def compact(self, summary: str | Callable[[list[Item]], str]) -> None:
        self.session.compact(summary)

    def rewrite(self, edit: Callable[[list[Item]], list[Item]]) -> None:
        self.session.compact(edit(self.session.history()))

    def rollback(self, turns: int) -> None:
        self.session.rollback(turns)

    def inject(self, fragment: Fragment) -> None:
        self.session.inject(fragment)

    def release(self, source: str) -> None:
        self.session.release(source)

    def context_at(self, turn: int) -> TurnContext:
        return self.session.context_at(turn)

    def fork(self) -> Self:
        branch = copy(self)
        branch.name = self._new_name()
        branch.session = self.session.fork(branch.name)
        return branch

    def resume(self) -> None:
        self.session.close()
        self.session = Session.open(self.name, store=self._store)

    def saved_context(self) -> TurnContext:
        return self.session.context

    def close(self) -> None:
        self.session.close()

    def _finish_turn(self, session: Session, turn: Turn) -> None:
        format = get_shape(session.dialect).format
        while True:
            reply = turn.respond(session.prompt(turn.context), parallel=True)
            session.record(reply)
            if not (calls := [call for message in reply for call in format.read(message).calls]):
                return
            for call in calls:
                result = result_message(format, call, turn.run_tool())
                if task := turn.take_task():
                    with session.spawn(task.context, task.text) as sub_agent:
                        self._finish_turn(sub_agent, task)
                if text := turn.take_input():
                    session.add_input(text)
                session.record(result)
            if summary := turn.take_summary():
                session.update(turn.context)
                session.compact(summary, mid_turn=True)

    def _new_name(self) -> str:
        name = uuid4().hex  # a store may outlive the folder
        return str(self._folder / f"{name}.jsonl") if self._store is None else name
