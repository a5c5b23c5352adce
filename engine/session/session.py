"""`Session`: runs the pure steps of `steps.py` and `compaction.py` against a store's log.

Every operation that writes goes through `_commit`. It asks a step for a record, works out the next
state, appends the record's line, and only then takes that state. So a failure changes nothing.
"""

import hashlib
import logging
import os
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, Literal, Self

from msgspec.structs import replace

from turncontext.baseline import TurnContextItem, build_baseline
from turncontext.context import TurnContext, render_context, restore_context
from turncontext.dialects import Dialect, build_dialect, choose_shape, get_shape
from turncontext.fragments.base import Fragment, Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.wording import BUILT_IN_WORDING, Wording
from turncontext.rules.offers import build_offer, refuse_tools
from turncontext.rules.statements import Statements
from turncontext.session import branches, compaction, given_lists, replay, steps
from turncontext.session.compaction import Compaction
from turncontext.session.conversation import read_conversation
from turncontext.session.entries import (
    build_event_entry,
    decode_items,
    get_entry,
    list_pieces,
    parse_items,
    parse_user_input,
    read_messages,
)
from turncontext.session.errors import LogDamageWarning, NoSuchTurn, SessionError
from turncontext.session.history import History, find_stray_results
from turncontext.session.meter import Report, TokenMeter, find_report
from turncontext.session.records import (
    LogEntry,
    Origin,
    Record,
    check_header,
    encode_header,
    round_trip,
)
from turncontext.session.recovery import awaits_usage, drop_recorded
from turncontext.session.requests import replay_request
from turncontext.session.retention import Retention
from turncontext.session.sizing import Sizer
from turncontext.session.state import (
    LostSettings,
    SessionState,
    apply_record,
    apply_resume,
    build_empty_state,
    inherit_resume,
)
from turncontext.session.stores.access import (
    Hold,
    Name,
    UnnamedStore,
    checked_name,
    create_log,
    store_or_files,
)
from turncontext.session.stores.interface import Log, Store
from turncontext.session.summarising import Summarising
from turncontext.tokens import estimate_item_tokens
from turncontext.visibility import TurnItem
from turncontext.wire.bodies import build_body, parse_arguments
from turncontext.wire.repeats import is_whole_response
from turncontext.wire.shape import Shape

# Text, content parts, messages, fragments, or a list of these.
Input = Any
# A summary, or a whole replacement history.
Replacement = str | Iterable[Any]
TokenCounter = Callable[[Item], int]

# Each warning names its line, and finding a line's number means reading all that comes before it.
_MOST_WARNINGS = 20
_CACHE_KEY_LENGTH = 32  # OpenAI takes at most 64 characters.


class Session:
    """A conversation whose every request states the current settings.

    `Session()` lives in memory, and `Session.open` keeps its log in a store. Messages go in and
    come out as copies. A call that raises has changed nothing, except that after
    `StoreUnavailable` the write may have been stored.

    A method that writes raises `SessionError` if the session is closed or read-only, and
    `SessionConflict` if another writer has advanced it. A method that takes messages raises
    `InvalidValue` for one that is malformed, is in another format, or cannot be stored as JSON.

    Args:
        dialect: The format of the messages, and the role and placement of updates. The default
            is `Responses()`.
        count_tokens: Returns the tokens of one message. The default is an estimate.
        keep_user_tokens: How much of the user's recent messages a compaction keeps. The default
            is an eighth of the history, and from 1,000 to 20,000.

    Raises:
        InvalidValue: `dialect` is no dialect, or `keep_user_tokens` is no whole number from 0 up.
    """

    def __init__(
        self,
        *,
        dialect: Dialect | None = None,
        count_tokens: TokenCounter = estimate_item_tokens,
        keep_user_tokens: int | None = None,
    ) -> None:
        is_a_count = type(keep_user_tokens) is int and keep_user_tokens >= 0
        if keep_user_tokens is not None and not is_a_count:
            raise invalid("keep_user_tokens", keep_user_tokens, "a whole number, 0 or more")
        shape = get_shape(dialect)
        self._given_dialect = dialect  # It has the options that are not logged, such as `cache`.
        self._cache_key: str | None = None
        self._retention = Retention(keep_user_tokens, count_tokens)
        self._meter = TokenMeter(count_tokens)
        store = UnnamedStore()
        self._name = UnnamedStore.NAME
        # It has the open log, and `with self._hold` takes the session's lock.
        self._hold = Hold(store.open_with(self._name, encode_header(shape)))
        self._store: Store = store
        self._read_only = False
        self._state = build_empty_state(shape, shape)
        self._wording: Wording = BUILT_IN_WORDING  # that of the last context given
        self._prompted_at: int | None = None  # the state's `seq` at this turn's last `prompt`

    @classmethod
    def open(
        cls,
        name: Name,
        *,
        store: Store | None = None,
        read_only: bool = False,
        dialect: Dialect | None = None,
        count_tokens: TokenCounter = estimate_item_tokens,
        keep_user_tokens: int | None = None,
    ) -> Self:
        """Create a session, or resume it from its log's last checkpoint.

        Each damaged line gives a `LogDamageWarning`, and the session opens without it. A tool
        call that is open may have run. Unless you record its result, the model is told that.

        Args:
            name: The session's name in the store. In the default store it is a file's path.
            store: Where the log is kept. The default is `FileStore()`.
            read_only: Never write, and take no lock, so that it works beside a writer.
            dialect: For a stored log, it must have the log's format. If it names a role or a
                placement, the session goes on in the dialect's shape, which is logged with the
                next write. Otherwise the session keeps the log's latest shape. It keeps the log's
                `tools` too, unless the dialect names that.
            count_tokens: As for `Session`.
            keep_user_tokens: As for `Session`.

        Raises:
            InvalidValue: `dialect` has another format than the log.
            SessionConflict: Another writer has the file open.
            SessionNotFound: It does not exist and `read_only` is set, or its folder is missing.
            UnreadableLog: It is no session log, or a newer release wrote it.
        """
        session = cls(dialect=dialect, count_tokens=count_tokens, keep_user_tokens=keep_user_tokens)
        session._store = store_or_files(store)
        session._name = checked_name(name)
        session._read_only = read_only
        shape = get_shape(dialect)
        if read_only:
            log = session._store.open(session._name, read_only=True)
        else:
            log = session._store.open_with(session._name, encode_header(shape))
        session._hold.log = log
        try:
            _, header = next(log.read())
            header_shape = check_header(header, session._name)
            if dialect is not None and shape.format is not header_shape.format:
                raise InvalidValue(
                    f"{session._name} holds messages of dialect={header_shape.format.dialect}(), "
                    f"not of {shape.format.dialect}; a session cannot change its format"
                )
            choose = partial(choose_shape, dialect)
            state, lines = replay.read_latest_state(log, header_shape, choose)
            session._state = apply_resume(state)
            session._hold.seq = session._state.seq
            session._hold.is_damaged = any(line.damage for line in lines)
            session._warn_of_damage(lines, stacklevel=3)
        except BaseException:
            log.close()
            raise
        return session

    def close(self) -> None:
        """Release the log and its lock. Nothing is left to write, and closing again is harmless."""
        with self._hold:
            self._hold.close(self._state, self._state.seq)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start_turn(self, context: TurnContext, input: Input = None) -> None:
        """Start a turn: log `context`, append the updates that it needs, and then `input`.

        An open tool call is answered with "aborted", unless `input` holds its result.

        Args:
            context: All the settings that are in force. One that is left out is withdrawn.
            input: Text, content parts, messages, event fragments, or a list of these. Whatever
                has the user's role counts as the user's, however it looks.
        """
        with self._hold:
            wanted = self._render(context)
            wording = context.wording
            entries = parse_user_input(self._shape, input, wording)
            self._commit(lambda state: steps.start_turn(state, wanted, entries, wording), context)

    def prompt(self, context: TurnContext | None = None) -> list[Item]:
        """Append whatever the model is missing, and return the messages to send.

        An open tool call is answered with "aborted" first. A read-only session returns the same
        messages and logs nothing.

        Args:
            context: Settings that replace the logged ones, for a change in mid-turn.

        Raises:
            InvalidValue: The context has a `Tools` whose tools belong in the tool list. Use `body`.
            SessionError: There is no `context`, and damage may have taken a change of settings.
        """
        with self._hold:
            wanted = self._choose_settings(context)
            if self._shape.tools == "rewrite":
                refuse_tools(wanted, "whose tools these messages would lack; use `body`")
            return self._complete_history(wanted, context).build_request()

    def body(self, context: TurnContext | None = None, /, **arguments: Any) -> Item:
        """Do what `prompt` does, and return the keywords for the provider's official client.

        They are the messages, your `arguments`, the context's tools and the cache marks. On
        Responses they include a `prompt_cache_key` for this session, unless you give one. Pass them
        with `**`. None of your arguments is changed.

        Args:
            context: As for `prompt`.
            arguments: The client's other keywords, such as the model and the system prompt.

        Raises:
            InvalidValue: An argument would replace the messages, or a tool's name is used twice.
            SessionError: As for `prompt`.
        """
        with self._hold:
            format = self._shape.format
            wanted = self._choose_settings(context)
            offer = build_offer(self._shape, wanted)
            arguments = parse_arguments(self._shape, arguments, offer)
            messages = self._complete_history(wanted, context).read_for_request()
            if format.cache_key_argument is not None:
                arguments = {format.cache_key_argument: self._derive_cache_key()} | arguments
            return build_body(self._shape, messages, "before", arguments, offer, self.dialect.cache)

    def record(self, items: Any) -> None:
        """Append the model's output or tool results.

        A result that answers no call is logged and reported to the "turncontext" logger, but never
        sent. A provider's compaction item among the output compacts the history. A
        response's usage is logged too, for `estimate_tokens` and the timeline. A response that is
        recorded twice counts once.

        Args:
            items: The client's response, a message, or a list of messages.
        """
        pieces = list_pieces(items)
        output = parse_items(self._shape, pieces)
        report = find_report(self._shape, pieces)
        is_whole = len(pieces) == 1 and is_whole_response(self._shape.format, pieces[0])
        self._commit(lambda state: self._build_output_record(state, output, report, is_whole))

    def add_input(self, input: Input) -> None:
        """Append more from the user to the current turn. It waits for an open call's result.

        Args:
            input: As for `start_turn`.
        """
        entries = parse_user_input(self._shape, input, self._wording)
        self._commit(lambda state: steps.append(state, "input", entries))

    def inject(self, *fragments: Fragment) -> None:
        """Append events, one message each. During a tool call they wait for the result.

        Raises:
            InvalidValue: One is no `Fragment`, or is a setting, which belongs in the context.
        """
        entries = [build_event_entry(self._shape, event, self._wording) for event in fragments]
        self._commit(lambda state: steps.append(state, "inject", entries))

    def release(self, source: str) -> None:
        """End a durable `InternalContext`. The next request tells the model so, once.

        Args:
            source: The context's source, such as "goal". If it is not active, nothing happens.

        Raises:
            InvalidValue: `source` is no string.
        """
        self._commit(lambda state: steps.release(state, source))

    def update(self, context: TurnContext) -> None:
        """Log new settings at once, so that they survive a crash. The next request states them."""
        wanted = self._render(context)
        self._commit(lambda state: steps.update(state, wanted, context.wording), context)

    def interrupt(self) -> None:
        """Abort the open tool calls, and tell the model that the user stopped the turn."""
        self._commit(lambda state: steps.interrupt(state, self._wording))

    def compact(
        self,
        summary: Replacement | Callable[[list[Item]], Replacement],
        *,
        mid_turn: bool = False,
        context_window: int | None = None,
    ) -> None:
        """Replace the history with a shorter one. The next request restates every setting.

        It keeps the system or developer messages that open the history, changes of tools, open
        calls, durable contexts such as a goal, and input or events that no reply has followed.

        Args:
            summary: A string or a model's response, whose text follows the user's recent messages;
                or messages, which take the place of both; or a function that is given a request
                for the conversation and returns any of those. If it raises, the history stays.
            mid_turn: Restate the settings inside the new history, before the user's last message,
                so that the summary follows them.
            context_window: The most tokens of each request to the function, and of the next
                request to the model. A conversation that is larger goes to the function in parts,
                and each later part opens with the summary so far.

        Raises:
            InvalidValue: The summary is empty or a failed response, the function is async, or the
                settings and all else that is kept cannot fit `context_window`.
        """
        with self._hold:
            summarising = self._begin_compaction(mid_turn, context_window)
            if callable(summary):
                while (request := summarising.build_next_request()) is not None:
                    summarising.take(summary(request))
            else:
                summarising.take(summary)
            self._finish_compaction(summarising, mid_turn)

    def adopt(self, history: Iterable[Any], context: TurnContext) -> None:
        """Replace the history with one that was kept elsewhere, and log `context`.

        The next request states whatever that history lacks or has wrong. A call that the history
        went on without gets an aborted result. The count of turns does not change.
        """
        entries = parse_items(self._shape, history)
        wanted = self._render(context)
        self._commit(lambda state: given_lists.adopt(state, entries, wanted), context)

    def rollback(self, turns: int = 1) -> None:
        """Restore the history as it was before the last `turns` turns, even across a compaction.

        The settings and the shape stay as they are, so the next request states whatever the
        restored history lacks. The log keeps the rolled-back text.

        Raises:
            NoSuchTurn: The session has fewer turns, or damage took the start of the oldest.
        """
        with self._hold:
            self._check_turn(turns, lowest=0, name="turns to roll back")
            left = self.turns - turns
            if not turns:
                return
            if left < self._state.turns_at_checkpoint:
                earlier = self._read_state_before(left + 1)
                record = steps.roll_back_across_checkpoint(self._state, left, earlier.history)
            else:
                record = steps.roll_back(self._state, left)
            if left == 0:
                revived = branches.find_revived_sources(self._get_log())
                record = replace(record, released=(*record.released, *revived))
            self._commit(lambda _: record)

    def fork(
        self, name: Name | None = None, *, turn: int | None = None, store: Store | None = None
    ) -> Self:
        """Return a new, open session with this one's turns, and its current settings and shape.

        Its log holds nothing of a turn that was rolled back. This session does not change, and may
        be read-only.

        Args:
            name: The new session's name. With none, it lives in memory.
            turn: How many turns to take, from the first on. The default is all of them.
            store: Where to keep it. The default is this session's store, or else files.

        Raises:
            InvalidValue: There is a `store` but no `name`.
            NoSuchTurn: The session has fewer turns, or damage took the place to cut at.
            SessionExists: The name is taken.
        """
        with self._hold:
            log = self._get_log()
            if turn is None:
                turn = self.turns
            self._check_turn(turn, lowest=0)
            if turn < self.turns:
                # This raises if damage took the place to cut at.
                self._warn_of_damage(replay.read_up_to_turn(log, turn + 1), stacklevel=3)
            origin = self._build_origin("fork", turn)
            lines = branches.write_fork(log, self._state, self._wording, origin)
            fork = self._create_branch(name, store, lines, self._wording)
            fork._state = inherit_resume(fork._state, self._state)
            return fork

    def spawn(
        self,
        context: TurnContext,
        input: Input = None,
        *,
        name: Name | None = None,
        store: Store | None = None,
    ) -> Self:
        """Return a new, open session for a sub-agent, in its first turn.

        It has this session's shape, and its history without the open tool calls, but with what the
        user said during them. It is told that no goal or other durable context in that history is
        its own. This session does not change.

        Args:
            context: The sub-agent's own settings.
            input: The input of its first turn, as for `start_turn`.
            name: As for `fork`.
            store: As for `fork`.

        Raises:
            InvalidValue: There is a `store` but no `name`.
            SessionExists: The name is taken.
        """
        with self._hold:
            self._get_log()  # a closed session refuses
            wanted = self._render(context)
            wording = context.wording
            entries = parse_user_input(self._shape, input, wording)
            origin = self._build_origin("spawn", self.turns)
            lines = branches.write_sub_agent(self._state, wanted, entries, wording, origin)
            return self._create_branch(name, store, lines, wording)

    @property
    def turns(self) -> int:
        """How many turns there are. Compacted ones count, and rolled-back ones do not."""
        return self._state.turns

    @property
    def dialect(self) -> Dialect:
        """The format of the messages, with the role and placement of the next request."""
        return build_dialect(self._shape, like=self._given_dialect)

    @property
    def baseline(self) -> TurnContextItem:
        """What the history has told the model so far."""
        state = self._state
        return build_baseline(state.history.ledger.beliefs, state.settings)

    @property
    def context(self) -> TurnContext:
        """The values of the last context given. A fragment of your own class is a `Section`.

        When it is passed back, each section whose value is unchanged keeps its logged wording.

        Raises:
            SessionError: Damage may have taken a change of settings, and no context has come since.
        """
        return self._restore_context(self._state)

    def history(self) -> list[Item]:
        """Return the messages as they are kept since the last compaction.

        Do not send them: unlike a request, they may lack updates and tool results.
        """
        history = self._state.history
        return list(map(history.shape.format.from_json, decode_items(history.list_all_entries())))

    def pending_request(self) -> list[Item]:
        """Return the messages of the next request, and log nothing.

        Raises:
            SessionError: As for `prompt`.
        """
        self._require_settings(self._state)
        return self._preview_prompt(self._state).build_request()

    def request_at(self, turn: int, request: int = 1) -> list[Item]:
        """Return one of a turn's requests, in the role and placement in which it was sent.

        If a request was retried, only the one that drew output counts.

        Args:
            turn: Its number among the surviving turns, of which the first is 1.
            request: Counted from 1 within the turn.

        Raises:
            NoSuchTurn: The turn or the request does not exist, or damage took the turn's start.
            SessionError: The session is closed.
        """
        with self._hold:
            return self._preview_prompt(self._read_state_at_request(turn, request)).build_request()

    def context_at(self, turn: int) -> TurnContext:
        """Return the settings in force at a turn's first request.

        To bring them back with an undo, ask before you roll that turn back.

        Args:
            turn: Its number among the surviving turns, of which the first is 1.

        Raises:
            NoSuchTurn: There is no such turn, or its first record is damaged.
            SessionError: The session is closed, or damage may have taken a change of the settings.
        """
        with self._hold:
            return self._restore_context(self._read_state_at_request(turn, 1))

    def visible(self) -> list[TurnItem]:
        """Return the whole surviving conversation as a person should see it, across compactions.

        Updates and injected context are hidden. What the user typed is shown, however it looks.
        Each item has its `turn`. This reads the whole log.
        """
        with self._hold:
            if self._hold.log is not None:
                return self._read_conversation(self._get_log())
            with closing(self._store.open(self._name, read_only=True)) as log:
                return self._read_conversation(log)

    def estimate_tokens(self, input: Input = None) -> int:
        """Return the size of the next request, with the updates that it needs.

        It is the provider's count in the last response recorded, which includes the system prompt
        and the tools, plus `count_tokens` of what came since. After a compaction, or with no
        count to go by, it is `count_tokens` of the history and of the context's `Tools`.

        Args:
            input: Input that is about to be added, as for `start_turn`. It is only counted.
        """
        with self._hold:
            history = self._state.history
            coming = self._preview_prompt(self._state).list_entries(start=history.size)
            coming += parse_user_input(self._shape, input, self._wording)
            return self._meter.measure(self._state, coming)

    def should_compact(
        self, context_window: int, input: Input = None, *, share: float = 0.9
    ) -> bool:
        """Return whether the next request would fill at least `share` of the model's window.

        Args:
            context_window: The most tokens that the model takes.
            input: As for `estimate_tokens`.
            share: The part of the window at which to compact.

        Raises:
            InvalidValue: `context_window` or `share` is no number above 0.
        """
        for name, number in (("context_window", context_window), ("share", share)):
            if not isinstance(number, int | float) or number <= 0:
                raise invalid(name, number, "a number above 0")
        return self.estimate_tokens(input) >= context_window * share

    # `AsyncSession` calls the next two methods, and awaits the summariser between them.

    def _begin_compaction(self, mid_turn: bool, window: int | None) -> Summarising:
        """Refuse a compaction that cannot succeed, before a summary is paid for."""
        if window is not None and (type(window) is not int or window <= 0):
            raise invalid("context_window", window, "a whole number above 0")
        with self._hold:
            self._get_writable_log()
            state = self._state
            sizer = Sizer(self._shape, self._retention.count_tokens, self._wording)
            compaction.require_room(Compaction(state, self._retention, sizer, mid_turn, window))
            return Summarising(state.history, self._preview_prompt(state), window, sizer)

    def _finish_compaction(self, summarising: Summarising, mid_turn: bool) -> None:
        """Replace the history with the summariser's last result."""
        with self._hold:
            # The summariser may itself have changed the settings and looked at the session again.
            shown = summarising.shown
            shown_since = self._preview_prompt(self._state)
            state = compaction.doubt_shown_sections(self._state, shown, shown_since)
            sizer = Sizer(self._shape, self._retention.count_tokens, self._wording)
            job = Compaction(state, self._retention, sizer, mid_turn, summarising.window)
            if isinstance(summarising.result, str):
                record = compaction.compact_to_summary(job, summarising.result)
            else:
                requests = summarising.list_shown_entries()
                record = compaction.compact_to_entries(job, requests, summarising.result)
            said = [entry for entry in record.entries if entry.by == "summary"]
            if not isinstance(summarising.result, str):
                earlier = state.history.list_all_entries()
                said = [entry for entry in said if entry not in earlier]
            self._commit(lambda _: replace(record, said=tuple(said[-1:])))

    def _build_output_record(
        self, state: SessionState, output: list[LogEntry], report: Report | None, is_whole: bool
    ) -> Record | None:
        """Return what `record` logs. `is_whole` says that `output` is one finished response."""
        messages = read_messages(self._shape, output)
        new = drop_recorded(state.history, messages, is_whole_response=is_whole)
        if len(new) < len(messages) and not awaits_usage(state.history):
            report = None
        output = [get_entry(message) for message in new]
        record: Record | None
        if any(message.compacts for message in new):
            _report_stray_results(state.history, output)
            record = compaction.compact_by_provider(state, output, self._retention, self._wording)
            usage = report.footprint.usage if report else None
            record = replace(record, usage=usage, said=tuple(output))
        elif report is None:
            record = steps.append(state, "record", output)
        else:
            size = self._meter.measure_response(state, report)
            record = steps.record_response(state, output, report.footprint.usage, size)
        has_reply = any(message.speaker == "model" for message in new)
        if record is None or self._prompted_at is None or not has_reply:
            return record
        return replace(record, since_request=state.seq - self._prompted_at)

    def _commit(
        self, step: Callable[[SessionState], Record | None], context: TurnContext | None = None
    ) -> None:
        """Log and apply the record that `step` returns, and take over the wording of `context`."""
        with self._hold:
            log = self._get_writable_log()
            record = step(self._state)
            if record is not None:
                line, stored = round_trip(record)
                before = self._state
                after = apply_record(before, stored)
                log.append(line)
                self._hold.seq = after.seq
                self._state = after
                if stored.kind in ("turn", "interrupt", "rollback", "adoption"):
                    self._prompted_at = None
                if stored.op in ("turn", "input", "record"):
                    _report_stray_results(before.history, stored.entries)
            if context is not None:
                self._wording = context.wording

    @property
    def _shape(self) -> Shape:
        return self._state.history.shape

    def _render(self, context: TurnContext) -> Statements:
        """Return the statements of `context`. Raises for a tool that no body could offer."""
        wanted = render_context(context)
        if context.extra:
            build_offer(self._shape, wanted)
        return wanted

    def _choose_settings(self, context: TurnContext | None) -> Statements:
        return self._require_settings(self._state) if context is None else self._render(context)

    def _complete_history(self, wanted: Statements, context: TurnContext | None) -> History:
        """Append what the next request lacks, and return the history to make that request of."""
        wording = self._wording if context is None else context.wording
        if self._read_only:
            return steps.preview_prompt(self._state, wanted, wording)
        self._commit(lambda state: steps.prompt(state, wanted, wording), context)
        self._meter.note_request(self._state)
        self._prompted_at = self._state.seq
        return self._state.history

    def _preview_prompt(self, state: SessionState) -> History:
        return steps.preview_prompt(state, state.settings, self._wording)

    def _require_settings(self, state: SessionState) -> Statements:
        if isinstance(state.settings, LostSettings):
            raise SessionError(
                f"{self._name} is damaged, and may have lost a change of settings; pass your own "
                "context to start_turn, prompt or update"
            )
        return state.settings

    def _restore_context(self, state: SessionState) -> TurnContext:
        return restore_context(self._require_settings(state), self._wording)

    def _derive_cache_key(self) -> str:
        """Return a key that stays the same when the session is resumed, from any folder.

        A hash of the name alone could be guessed, so the log's first record goes in too.
        """
        if self._cache_key is not None:
            return self._cache_key
        first_record = [line for _, line in islice(self._get_log().read(), 1, 2)]
        name = os.fsencode(os.path.basename(self._name))
        key = hashlib.sha256(b"".join([name, *first_record])).hexdigest()[:_CACHE_KEY_LENGTH]
        if first_record:
            self._cache_key = key
        return key

    def _build_origin(self, kind: Literal["fork", "spawn"], turns: int) -> Origin:
        if isinstance(self._store, UnnamedStore):
            return Origin(kind, None, turns)
        name = self._name.encode(errors="replace").decode()  # a path need not be valid Unicode
        return Origin(kind, name, turns)

    def _create_branch(
        self, name: Name | None, store: Store | None, lines: Iterable[bytes], wording: Wording
    ) -> Self:
        """Store `lines` as a new log, and open it with this session's options."""
        if name is not None and store is None and not isinstance(self._store, UnnamedStore):
            store = self._store
        name, store = create_log(name, store, lines)
        branch = self.open(
            name,
            store=store,
            dialect=self.dialect,
            count_tokens=self._retention.count_tokens,
            keep_user_tokens=self._retention.tokens,
        )
        branch._wording = wording
        return branch

    def _read_state_before(self, turn: int) -> SessionState:
        """Return the state before a turn, in the current shape."""
        lines = replay.read_up_to_turn(self._get_log(), turn)
        self._warn_of_damage(lines, stacklevel=4)
        empty = build_empty_state(self._state.shapes.header, self._shape)
        return replay.apply_lines(empty, lines[:-1])

    def _read_state_at_request(self, turn: int, request: int) -> SessionState:
        """Return the state at one of a turn's requests, in the shape of that request."""
        log = self._get_log()
        self._check_turn(turn, lowest=1)
        lines = replay.read_up_to_turn(log, turn)
        self._warn_of_damage(lines, stacklevel=4)
        later_lines = replay.read_lines_after(log, lines[-1])
        return replay_request(self._state.shapes.header, lines, later_lines, request)

    def _read_conversation(self, log: Log) -> list[TurnItem]:
        """Read up to this session's last record. A closed session's log may have gone on."""
        lines = []
        for line in replay.read_lines(log.read()):
            if line.record is not None and line.record.seq > self._state.seq:
                break
            lines.append(line)
        self._warn_of_damage(lines, stacklevel=4, log=log)
        return read_conversation(self._shape, lines)

    def _warn_of_damage(
        self, lines: Iterable[replay.Line], stacklevel: int, log: Log | None = None
    ) -> None:
        log = log or self._get_log()
        damaged = (line for line in lines if line.damage)
        for line in islice(damaged, _MOST_WARNINGS):
            message = (
                f"{self._name}, line {log.line_number(line.position)} is damaged: "
                f"{line.damage}. Every setting will be restated. Pass your context with the next "
                "request, in case a change was lost."
            )
            warnings.warn(message, LogDamageWarning, stacklevel=stacklevel)

    def _get_log(self) -> Log:
        """Return the log. Raises if the session is closed, or a copy of it has advanced the log."""
        return self._hold.log_at(self._state.seq)

    def _get_writable_log(self) -> Log:
        if self._read_only:
            raise SessionError("this session was opened read-only; fork it to continue")
        return self._get_log()

    def _check_turn(self, number: int, lowest: int, name: str = "turn") -> None:
        if type(number) is not int or not lowest <= number <= self.turns:
            raise NoSuchTurn(f"{name}: got {number!r}, but the session has {self.turns} turn(s)")


def _report_stray_results(history: History, entries: Iterable[LogEntry]) -> None:
    for result in find_stray_results(history, entries):
        message = "the output for call %r answers no open call, and will not be sent"
        logging.getLogger("turncontext").warning(message, result.label)
