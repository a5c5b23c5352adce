"""`Session` as a harness: the reference that passes everything, and a scenario's default."""

from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Self
from uuid import uuid4

from turncontext.context import TurnContext
from turncontext.dialects import Dialect, get_shape
from turncontext.fragments.base import Fragment, Item
from turncontext.rules.tools import Tools
from turncontext.session import Session, Store
from turncontext.testing.harness import OPT_IN_ABILITIES
from turncontext.testing.turn import Turn


class SessionHarness:
    """Drives a `Session`. It has every method that `Harness` describes, apart from `states`.

    Args:
        folder: Where the log's file goes, if there is no `store`.
        store: A store to keep the log in.
        dialect: The session's dialect. A subclass may set it as a class attribute.

    Attributes:
        session: The open session.
        name: The path of its file, or its name in the store.
    """

    strict = True
    supports = frozenset(OPT_IN_ABILITIES)
    dialect: Dialect | None = None

    def __init__(
        self, folder: Path, store: Store | None = None, *, dialect: Dialect | None = None
    ) -> None:
        self._folder = folder
        self._store = store
        self.dialect = dialect or self.dialect
        self.name = self._make_name()
        self.session = Session.open(self.name, store=store, dialect=self.dialect)

    def run_turn(self, turn: Turn) -> None:
        """Start a turn, and make requests until the model answers with text."""
        self.session.start_turn(turn.context, turn.text)
        self._finish_turn(self.session, turn)

    def compact(self, summary: str | Callable[[list[Item]], str]) -> None:
        """Compact with a summary, or with a function that writes one for a request."""
        self.session.compact(summary)

    def rewrite(self, edit: Callable[[list[Item]], list[Item]]) -> None:
        """Log the edited history as a compaction that something else made."""
        edited = edit(self.session.history())
        if edited:
            self.session.compact(edited)
        else:  # `compact` takes an empty list for a summariser's failure
            self.session.adopt([], self.session.context)

    def rollback(self, turns: int) -> None:
        """Take back the last turns."""
        self.session.rollback(turns)

    def inject(self, fragment: Fragment) -> None:
        """Add an event fragment."""
        self.session.inject(fragment)

    def release(self, source: str) -> None:
        """End the durable context of a source."""
        self.session.release(source)

    def context_at(self, turn: int) -> TurnContext:
        """Return the settings with which a turn began, counting from 1."""
        return self.session.context_at(turn)

    def fork(self) -> Self:
        """Return a harness for a fork of the session, in the same folder or store."""
        branch = copy(self)
        branch.name = self._make_name()
        branch.session = self.session.fork(branch.name)
        return branch

    def resume(self) -> None:
        """Close the session and open it again with no dialect, so that the log has to supply it."""
        self.session.close()
        self.session = Session.open(self.name, store=self._store)

    def saved_context(self) -> TurnContext:
        """Return the latest settings that the log holds."""
        return self.session.context

    def close(self) -> None:
        """Close the session."""
        self.session.close()

    def _finish_turn(self, session: Session, turn: Turn) -> None:
        format = get_shape(session.dialect).format
        while True:
            reply = turn.respond(_build_request(session, turn.context), parallel=True)
            session.record(reply)
            calls = [call for message in reply for call in format.read(message).calls]
            if not calls:
                return
            for call in calls:
                result = format.build_result(call, turn.run_tool())
                if task := turn.take_task():
                    with session.spawn(task.context, task.text) as sub_agent:
                        self._finish_turn(sub_agent, task)
                # Input is added while the call is still open, which the session has to cope with.
                if text := turn.take_input():
                    session.add_input(text)
                session.record(result)
            if summary := turn.take_summary():
                session.update(turn.context)
                session.compact(summary, mid_turn=True)

    def _make_name(self) -> str:
        name = uuid4().hex  # unique, since a store may outlive the folder
        if self._store is None:
            return str(self._folder / f"{name}.jsonl")
        return name


def _build_request(session: Session, context: TurnContext) -> list[Item] | Item:
    """Return the messages, or the whole body if there are tools, which the messages may lack."""
    if not any(isinstance(fragment, Tools) for fragment in context.extra.values()):
        return session.prompt(context)
    return session.body(context)
