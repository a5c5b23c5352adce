"""What one run of the Agents SDK remembers, and the hooks and guardrails that share in it.

The SDK forgets what a filter adds to a request, so the run keeps each request with its updates.
An agent that is used as a tool inherits the filter but not the hooks. So a request is the run's own
if `on_llm_start` follows it, and only then do its updates go to the session.
"""

import copy
import functools
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from agents import (
    Agent,
    InputGuardrail,
    InputGuardrailResult,
    RunHooks,
    RunResult,
    RunResultStreaming,
    RunState,
)
from agents.lifecycle import RunHooksBase

from turncontext.integrations.openai_agents_history import (
    carry_updates,
    convert_roles,
    extends,
    identify,
    overlaps,
    read_input,
    without_updates,
    write_items,
)
from turncontext.integrations.openai_agents_session import SessionView
from turncontext.wire.message import Message
from turncontext.wire.shape import Shape

Input = str | list[Any] | RunState[Any]
_ResultT = TypeVar("_ResultT", RunResult, RunResultStreaming)

# Guardrails and the configs of agent tools are shared between runs. This tells them theirs.
CURRENT_RUN: ContextVar["Run | None"] = ContextVar("turncontext_run", default=None)
_GUARDRAILS_LOCK = threading.Lock()  # Runs in several threads may share a guardrail.


@dataclass(eq=False)
class Request:
    """A request that the filter has built."""

    agent: Agent[Any]
    shape: Shape
    kept: list[Message]  # the conversation with all its updates, before the user's filter
    new_updates: list[Message]
    ahead_of: int  # how many messages follow the new updates in `kept`
    plain: list[Any]  # what `Runner` would have sent
    sent: list[Any]


class Run:
    """What one run remembers between its requests."""

    def __init__(self, input: Input) -> None:
        self._is_resumed = isinstance(input, RunState)
        self._input_length = len(input) if isinstance(input, list) else 1
        self.has_input = not self._is_resumed and self._input_length > 0
        self.session: SessionView | None = None
        self._guardrails: dict[int, InputGuardrail[Any]] = {}  # those that it has wrapped, by id
        self._own: Request | None = None  # the last request of the run itself
        self._others: list[Request] = []  # the last request of each run of an agent tool
        self._has_replied = False
        self._has_handed_off = False

    async def recall(self, agent: Agent[Any], given: list[Message]) -> tuple[list[Message], int]:
        """Find the conversation that `given` continues.

        Returns:
            Its messages with their updates, and how many of the last messages of `given` a new
            update may go ahead of. An update cannot go ahead of what a session has stored.
        """
        own = self._own
        if own is not None:
            if self._has_handed_off or (agent is own.agent and overlaps(own.kept, given)):
                movable = len(given) if self.session is None else 0
                return own.kept, movable
        elif self.session is not None and self._is_resumed:
            # A resumed run does not read its session, and may begin inside an agent tool.
            stored = await self.session.read_again(len(given))
            if overlaps(stored, given):
                return stored, 0
        elif self.session is not None:
            movable = self._input_length if self.session.is_input_unwritten else 0
            return self.session.last_read, movable

        for other in reversed(self._others):
            if agent is other.agent and extends(other.kept, given):
                self._others.remove(other)
                return other.kept, len(given)
        return [], len(given)

    def remember(self, request: Request) -> None:
        """Keep a request. It counts as an agent tool's, unless `on_llm_start` follows."""
        self._others.append(request)

    async def on_llm_start(self, context: Any, agent: Agent[Any], *_: Any) -> None:
        """Take the agent's latest request for the run's own, and store its new updates."""
        self._own = next(other for other in reversed(self._others) if other.agent is agent)
        self._others.remove(self._own)
        self._has_handed_off = False
        if self.session is not None:
            is_inline = self._own.shape.placement == "inline"
            self.session.note_request(self._own.plain, is_inline=is_inline)
            await self.session.add_updates(self._own.new_updates, self._own.ahead_of)

    async def on_llm_end(self, *_: Any) -> None:
        self._has_replied = True
        if self.session is not None:
            self.session.stop_expecting_input()

    async def on_handoff(self, *_: Any, **__: Any) -> None:
        self._has_handed_off = True

    def wrap_guardrails(self, guardrails: Iterable[InputGuardrail[Any]]) -> None:
        """Make these guardrails miss the run's updates, until `unwrap_guardrails`.

        The SDK takes guardrails from the agent itself, and has no hook between a request and the
        guardrails that check it. A copy of the agent would show in results and hooks.
        """
        with _GUARDRAILS_LOCK:
            for guardrail in guardrails:
                check = vars(guardrail).get("run")
                if not isinstance(check, _HidingCheck):
                    check = _HidingCheck(guardrail)
                    vars(guardrail)["run"] = check
                check.runs.add(self)
                self._guardrails[id(guardrail)] = guardrail

    def unwrap_guardrails(self) -> None:
        """Leave each guardrail as it was, unless another run still needs it wrapped."""
        with _GUARDRAILS_LOCK:
            for guardrail in self._guardrails.values():
                check = vars(guardrail).get("run")
                if isinstance(check, _HidingCheck):
                    check.release(self)
            self._guardrails.clear()

    def hide_updates(self, agent: Agent[Any], items: list[Any]) -> list[Any]:
        """Return what an input guardrail would get under `Runner`, in place of `items`."""
        messages = read_input(items)
        may_follow_handoff = self._has_replied or self._is_resumed
        if may_follow_handoff:
            # After a handoff, the SDK checks a copy of the request, less any repeated items.
            identities = set(map(identify, messages))
            for request in reversed([self._own, *self._others]):
                if request is None or request.agent is not agent:
                    continue
                if identities == set(map(identify, read_input(request.sent))):
                    return copy.deepcopy(request.plain)
        return without_updates(messages)

    def adapt_result(self, result: _ResultT) -> _ResultT:
        """Make `to_input_list` include the updates, for callers who keep the history themselves."""
        plain = result.to_input_list

        @functools.wraps(plain)
        def to_input_list(**options: Any) -> list[Any]:
            if self._own is None:
                return plain(**options)
            messages = carry_updates(self._own.kept, read_input(plain(**options)))
            return write_items(convert_roles(messages, self._own.shape))

        result.to_input_list = to_input_list  # type: ignore[method-assign]
        return result


class _HidingCheck:
    """Stands in for a guardrail's `run` method. Only the runs that asked for it are affected."""

    def __init__(self, guardrail: InputGuardrail[Any]) -> None:
        self.runs: set[Run] = set()
        self._fields = vars(guardrail)
        self._had_own_method = "run" in self._fields
        self._method = guardrail.run

    async def __call__(self, agent: Agent[Any], input: Any, context: Any) -> InputGuardrailResult:
        run = CURRENT_RUN.get()
        if run is not None and run in self.runs and isinstance(input, list):
            input = run.hide_updates(agent, input)
        return await self._method(agent, input, context)

    def release(self, run: Run) -> None:
        """Forget a run, and put the guardrail's own method back after the last."""
        self.runs.discard(run)
        if self.runs:
            return
        if self._had_own_method:
            self._fields["run"] = self._method
        else:
            del self._fields["run"]


def chain_hooks(users: RunHooks[Any] | None, run: Run) -> RunHooks[Any]:
    """Return hooks that call the run's, and then the user's."""
    if users is not None and not isinstance(users, RunHooksBase):
        return users  # for the SDK to refuse
    hooks: RunHooks[Any] = RunHooks()
    if users is not None:
        for name in dir(hooks):
            if name.startswith("on_"):
                setattr(hooks, name, getattr(users, name))

    def precede(name: str, ours: Callable[..., Awaitable[None]]) -> None:
        theirs = getattr(hooks, name)

        async def both(*arguments: Any, **keywords: Any) -> None:
            await ours(*arguments, **keywords)
            await theirs(*arguments, **keywords)

        setattr(hooks, name, both)

    precede("on_llm_start", run.on_llm_start)
    precede("on_llm_end", run.on_llm_end)
    precede("on_handoff", run.on_handoff)
    return hooks
