"""`Session`: runs the pure steps against a store. It holds no rules of its own."""

import logging
import warnings
from collections.abc import Callable, Iterable
from itertools import chain, islice, takewhile
from typing import Any, Literal, Self

from turncontext.baseline import TurnContextItem, build_baseline
from turncontext.context import TurnContext, render_context, restore_context
from turncontext.dialects import Dialect, build_dialect, get_shape
from turncontext.fragments.base import Fragment, Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.wording import BUILT_IN_WORDING, Wording
from turncontext.session import branching, compaction, entries, given, replay, steps
from turncontext.session.errors import LogDamageWarning, NoSuchTurn, SessionError
from turncontext.session.meter import TokenMeter
from turncontext.session.records import (
    LogEntry,
    Origin,
    Record,
    as_stored,
    check_header,
    encode_record,
    header_for,
)
from turncontext.session.retention import Retention
from turncontext.session.state import SessionState, apply
from turncontext.session.stores.access import Hold, Name, checked_name, store_or_files
from turncontext.session.stores.interface import Log, Store
from turncontext.session.stores.memory import MemoryStore
from turncontext.session.window import History, find_stray_results
from turncontext.tokens import estimate_item_tokens
from turncontext.visibility import TurnItem
from turncontext.wire.shape import Shape

# Text, content parts, items, fragments, or a list of these.
Input = Any
# A summary, or a whole replacement history.
Replacement = str | Iterable[Any]
TokenCounter = Callable[[Item], int]

_MOST_WARNINGS = 20  # finding a line's number means reading all that comes before it


class Session:
    """A conversation whose every request states the current settings.

    `Session()` lives in memory and `Session.open` in a store. A call that raises has changed
    nothing. `dialect` gives the format of its messages, by default OpenAI's Responses.
    `count_tokens` counts one item. A compaction keeps the user's recent messages up to
    `keep_user_tokens`.
    """

    def __init__(
        self,
        *,
        dialect: Dialect | None = None,
        count_tokens: TokenCounter = estimate_item_tokens,
        keep_user_tokens: int = 20_000,
    ) -> None:
        if type(keep_user_tokens) is not int or keep_user_tokens < 0:
            raise invalid("keep_user_tokens", keep_user_tokens, "a whole number, 0 or more")
        self._retention = Retention(keep_user_tokens, count_tokens)
        self._meter = TokenMeter(count_tokens)
        self._store: Store | None = None
        self._name = "session"
        shape, memory = get_shape(dialect), MemoryStore()
        self._hold = Hold(memory.open_with(self._name, header_for(shape)))
        self._read_only = False
        self._state = SessionState(window=History(shape))
        self._wording: Wording = BUILT_IN_WORDING

    @classmethod
    def open(
        cls,
        name: Name,
        *,
        store: Store | None = None,
        read_only: bool = False,
        dialect: Dialect | None = None,
        count_tokens: TokenCounter = estimate_item_tokens,
        keep_user_tokens: int = 20_000,
    ) -> Self:
        """Create or resume a session. In the default store its name is a file's path.

        A log knows its dialect. One that is given must have the same format.
        """
        session = cls(count_tokens=count_tokens, keep_user_tokens=keep_user_tokens)
        session._store, session._name = store_or_files(store), checked_name(name)
        wanted = get_shape(dialect)
        if wanted != Shape() and not read_only:
            log = session._store.open_with(session._name, header_for(wanted))
        else:
            log = session._store.open(session._name, read_only=read_only)
        session._hold.log, session._read_only = log, read_only
        try:
            logged = check_header(next(log.read())[1], session._name)
            if dialect is not None and wanted.format is not logged.format:
                raise InvalidValue(
                    f"{session._name} holds messages of dialect={logged.format.dialect}(), not of "
                    f"{wanted.format.dialect}; a session cannot change its format"
                )
            session._state, damage = replay.latest(log, logged if dialect is None else wanted)
            session._hold.seq, session._hold.is_damaged = session._state.seq, bool(damage)
            session._warn_of(damage)
        except BaseException:
            log.close()
            raise
        return session

    def close(self) -> None:
        with self._hold:
            self._hold.close(self._state, self._state.seq)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start_turn(self, context: TurnContext, input: Input = None) -> None:
        """Log `context`, then append the updates that it needs and the turn's input."""
        with self._hold:
            wanted, wording = render_context(context), context.wording
            new = given.from_input(self._shape, input, wording)
            self._commit(lambda state: steps.start_turn(state, wanted, new, wording), context)

    def prompt(self, context: TurnContext | None = None) -> list[Item]:
        """Append what is missing, and return the request. A `context` replaces the logged one."""
        with self._hold:
            wanted = self._state.settings if context is None else render_context(context)
            wording = self._wording if context is None else context.wording
            if self._read_only:
                return steps.ready_to_send(self._state, wanted, wording).request()
            self._commit(lambda state: steps.prompt(state, wanted, wording), context)
            return self._state.window.request()

    def record(self, items: Any) -> None:
        """Append the model's output and tool results: a response, a message, or several."""
        output = given.from_items(self._shape, items)
        with self._hold:
            if compaction.after_last_compaction_item(self._shape, output):
                _report_unpaired(self._state.window, output)
                retention, wording = self._retention, self._wording
                self._commit(
                    lambda state: compaction.by_provider(state, output, retention, wording)
                )
            else:
                self._commit(lambda state: steps.append(state, "record", output))

    def add_input(self, input: Input) -> None:
        """Append more from the user within the current turn."""
        new = given.from_input(self._shape, input, self._wording)
        self._commit(lambda state: steps.append(state, "input", new))

    def inject(self, *fragments: Fragment) -> None:
        """Append event fragments, a message each."""
        new = [given.from_fragment(self._shape, one, self._wording) for one in fragments]
        self._commit(lambda state: steps.append(state, "inject", new))

    def release(self, source: str) -> None:
        """End the durable `InternalContext` of `source`. The next request says so, once."""
        self._commit(lambda state: steps.release(state, source))

    def update(self, context: TurnContext) -> None:
        """Log new settings now. They are stated with the next request."""
        wanted = render_context(context)
        self._commit(lambda state: steps.update(state, wanted), context)

    def interrupt(self) -> None:
        """Abort the open tool calls, and tell the model that the user stopped the turn."""
        self._commit(lambda state: steps.interrupt(state, self._wording))

    def compact(
        self, summary: Replacement | Callable[[list[Item]], Replacement], *, mid_turn: bool = False
    ) -> None:
        """Replace the history with recent user messages and a summary, or with a list of items.

        A callable gets `pending_request()` and returns either.
        """
        with self._hold:
            shown = self._shown_to_summariser()
            if callable(summary):
                summary = compaction.checked_result(summary(shown.request()))
            self._compact(summary, mid_turn, shown)

    def _shown_to_summariser(self) -> History:
        self._writable_log()  # refuse before a summary is paid for
        return compaction.shown_to_summariser(self._state, self._wording)

    def _compact(self, summary: Replacement, mid_turn: bool, shown: History) -> None:
        with self._hold:
            # The summariser may itself have changed the settings, and looked again.
            state = compaction.having_shown(self._state, shown, self._shown_to_summariser())
            wording = self._wording
            if isinstance(summary, str):
                record = compaction.with_summary(state, summary, self._retention, mid_turn, wording)
            else:
                history = given.from_items(self._shape, summary)
                record = compaction.with_history(state, shown, history, mid_turn, wording)
            self._commit(lambda _: record)

    def adopt(self, history: Iterable[Any], context: TurnContext) -> None:
        """Replace the history with one that was kept elsewhere. The next request corrects it."""
        new, wanted = given.from_items(self._shape, history), render_context(context)
        self._commit(lambda state: compaction.adopt(state, new, wanted), context)

    def rollback(self, turns: int = 1) -> None:
        """Restore the history as it was before the last `turns` turns. Settings stay current."""
        with self._hold:
            left = self.turns - self._checked_turn(turns, lowest=0, name="turns to roll back")
            if left < self._state.turns_before_window:
                earlier = self._start_of_turn(left + 1).before.window
                self._commit(lambda state: steps.rollback_to(state, left, earlier))
            elif turns:
                self._commit(lambda state: steps.rollback(state, left))

    def fork(
        self, name: Name | None = None, *, turn: int | None = None, store: Store | None = None
    ) -> Self:
        """A new session with the first `turn` turns, or all of them, and the current settings.

        It lives in memory if it has no name, and otherwise in `store` or beside this one.
        """
        with self._hold:
            log, state = self._open_log(), self._state
            lines = log.read()
            if turn is not None and self._checked_turn(turn, lowest=0) < self.turns:
                cut = self._start_of_turn(turn + 1)
                lines, state = takewhile(lambda line: line[0] < cut.position, lines), cut.before
            last = branching.forked(state, self._state.settings, self._origin("fork", state))
            own = chain((line for _, line in lines), [encode_record(last)])
            return self._branch(name, store, own, self._wording)

    def spawn(
        self,
        context: TurnContext,
        input: Input = None,
        *,
        name: Name | None = None,
        store: Store | None = None,
    ) -> Self:
        """A session for a sub-agent, in its first turn. `name` and `store` are as for `fork`.

        It has this history without the open tool calls, and is told that no goal or other durable
        context in it is its own.
        """
        with self._hold:
            self._open_log()
            wanted, wording, state = render_context(context), context.wording, self._state
            new = given.from_input(self._shape, input, wording)
            records = branching.spawned(state, wanted, new, wording, self._origin("spawn", state))
            lines = [header_for(self._shape), *(as_stored(record)[0] for record in records)]
            return self._branch(name, store, lines, wording)

    @property
    def turns(self) -> int:
        """How many turns there are, compacted ones included and rolled-back ones not."""
        return self._state.turns

    @property
    def dialect(self) -> Dialect:
        return build_dialect(self._shape)

    @property
    def baseline(self) -> TurnContextItem:
        """What the history has told the model."""
        state = self._state
        return build_baseline(state.window.standing.told, state.settings)

    @property
    def context(self) -> TurnContext:
        """The values of the last context given."""
        return self._context_of(self._state)

    def history(self) -> list[Item]:
        """The items as they stand. Unlike a request, they may lack updates and tool outputs."""
        return entries.items_of(self._state.window.everything())

    def pending_request(self) -> list[Item]:
        """What `prompt()` would return, with nothing logged."""
        state = self._state
        return steps.ready_to_send(state, state.settings, self._wording).request()

    def request_at(self, turn: int) -> list[Item]:
        """The first request of a turn, counting from 1 as `turns` does."""
        with self._hold:
            sent = self._at_first_request(turn)
            return steps.ready_to_send(sent, sent.settings, self._wording).request()

    def context_at(self, turn: int) -> TurnContext:
        """The settings of a turn's first request. Ask before you roll that turn back."""
        with self._hold:
            return self._context_of(self._at_first_request(turn))

    def visible(self) -> list[TurnItem]:
        """The live history as a person should see it, going by who wrote each item."""
        return entries.visible_items(self._shape, self._state.window.everything())

    def estimate_tokens(self, input: Input = None) -> int:
        """The size of the next request, with the updates that it needs and any coming `input`."""
        with self._hold:
            window = steps.ready_to_send(self._state, self._state.settings, self._wording)
            coming = window.entries[len(self._state.window.entries) :]
            coming += given.from_input(self._shape, input, self._wording)
            return self._meter.total(self._state.window.entries) + self._meter.count(coming)

    def should_compact(
        self, context_window: int, input: Input = None, *, share: float = 0.9
    ) -> bool:
        """Whether the next request would fill at least `share` of the model's window."""
        for name, number in (("context_window", context_window), ("share", share)):
            if not isinstance(number, int | float) or number <= 0:
                raise invalid(name, number, "a number above 0")
        return self.estimate_tokens(input) >= context_window * share

    def _commit(
        self, step: Callable[[SessionState], Record | None], context: TurnContext | None = None
    ) -> None:
        with self._hold:
            log = self._writable_log()
            if record := step(self._state):
                line, stored = as_stored(record)
                before, after = self._state, apply(self._state, stored)
                log.append(line)
                self._hold.seq, self._state = after.seq, after
                if stored.op in ("turn", "input", "record"):
                    _report_unpaired(before.window, stored.entries)
            if context is not None:
                self._wording = context.wording

    @property
    def _shape(self) -> Shape:
        return self._state.window.shape

    def _context_of(self, state: SessionState) -> TurnContext:
        return restore_context(state.settings).replace(wording=self._wording)

    def _origin(self, kind: Literal["fork", "spawn"], state: SessionState) -> Origin:
        # A path need not be valid Unicode, but a log must be.
        name = self._name.encode(errors="replace").decode()
        return Origin(kind, None if self._store is None else name, state.turns)

    def _saved_as(self, name: Name | None, store: Store | None) -> Self:
        """This very session under a name, which unlike a fork comes from no other."""
        lines = (line for _, line in self._open_log().read())
        return self._branch(name, store, lines, self._wording)

    def _branch(
        self, name: Name | None, store: Store | None, lines: Iterable[bytes], wording: Wording
    ) -> Self:
        if name is None and store is not None:
            raise invalid("name", name, "a name for the new session in that store")
        target = MemoryStore() if name is None else store_or_files(store or self._store)
        key = "session" if name is None else checked_name(name)
        target.create(key, lines)
        branch = self.open(
            key,
            store=target,
            dialect=self.dialect,
            count_tokens=self._retention.count_tokens,
            keep_user_tokens=self._retention.tokens,
        )
        branch._wording = wording
        branch._store = None if name is None else target
        return branch

    def _at_first_request(self, turn: int) -> SessionState:
        log = self._open_log()
        start = self._start_of_turn(self._checked_turn(turn, lowest=1), stacklevel=5)
        later = (line for _, line in islice(log.read(start.position), 1, None))
        return replay.at_first_request(start, later)

    def _start_of_turn(self, turn: int, stacklevel: int = 4) -> replay.ReplayedLine:
        start, damage = replay.start_of_turn(self._open_log(), self._shape, turn)
        self._warn_of(damage, stacklevel)
        return start

    def _warn_of(self, damage: list[replay.Damage], stacklevel: int = 3) -> None:
        for position, problem in damage[:_MOST_WARNINGS]:
            message = (
                f"{self._name}, line {self._open_log().line_number(position)} is damaged: "
                f"{problem}. Every setting will be restated. Pass your context with the next "
                "request, in case a change was lost."
            )
            warnings.warn(message, LogDamageWarning, stacklevel=stacklevel)

    def _open_log(self) -> Log:
        return self._hold.log_at(self._state.seq)

    def _writable_log(self) -> Log:
        if self._read_only:
            raise SessionError("this session was opened read-only; fork it to continue")
        return self._open_log()

    def _checked_turn(self, number: int, lowest: int, name: str = "turn") -> int:
        if type(number) is not int or not lowest <= number <= self.turns:
            raise NoSuchTurn(f"{name}: got {number!r}, but the session has {self.turns} turn(s)")
        return number


def _report_unpaired(window: History, new: Iterable[LogEntry]) -> None:
    for result in find_stray_results(window, new):
        message = "the output for call %r answers no open call, and will not be sent"
        logging.getLogger("turncontext").warning(message, result.label)
