"""A runner for the OpenAI Agents SDK.

No one hook of the SDK is enough. `call_model_input_filter` sees every request, but what it adds is
forgotten at once. So each run also gets a session that stores those additions, and hooks that tell
its own requests from those of an agent used as a tool, which inherits the filter.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from turncontext.dialects import Responses
from turncontext.fragments.errors import InvalidValue
from turncontext.integrations import history, servers
from turncontext.integrations.adapter import ContextSource, GetContext, needs_extra
from turncontext.integrations.insertions import Insertions, position_after
from turncontext.integrations.openai_agents_items import FalseTurns, stored, viewed
from turncontext.integrations.openai_agents_session import SavingSession, vouch_for
from turncontext.wire.format import WireRole
from turncontext.wire.placing import move_to_labelled_sides
from turncontext.wire.request import build_request
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Placement, Shape

with needs_extra("openai-agents"):
    from agents import Agent, RunConfig, RunHooks, Runner, RunResult, RunResultStreaming, RunState
    from agents.lifecycle import RunHooksBase
    from agents.run_config import CallModelData, CallModelInputFilter, ModelInputData

    from turncontext.integrations.openai_agents_models import ServerFinder

__all__ = ["TurnContextRunner"]

_Input = str | list[Any] | RunState[Any]
_ResultT = TypeVar("_ResultT", RunResult, RunResultStreaming)
_SERVER_HELD = ("previous_response_id", "auto_previous_response_id", "conversation_id")


class TurnContextRunner:
    """Stands in for `agents.Runner`, and tells the model what has changed before each call.

    get_context: returns the current `TurnContext`. It may take the SDK's `CallModelData`, which
        has the `agent` about to run and your `context`.
    role: the role of developer sections. By default "developer".
    placement: "before" the user's message, "after" it, or "inline". By default "before", but
        "inline" for a server of open-weight models, unless you give a `role`.
    """

    def __init__(
        self,
        get_context: GetContext[CallModelData[Any]],
        *,
        role: WireRole | None = None,
        placement: Placement | None = None,
    ) -> None:
        self._source = ContextSource[CallModelData[Any]](get_context)
        self._options = servers.parse_options(role, placement, RESPONSES.roles)

    async def run(self, starting_agent: Agent[Any], input: _Input, **options: Any) -> RunResult:
        run = _Run(self._source, self._options, input, options)
        return run.completed(await Runner.run(starting_agent, input, **run.options))

    def run_sync(self, starting_agent: Agent[Any], input: _Input, **options: Any) -> RunResult:
        run = _Run(self._source, self._options, input, options)
        return run.completed(Runner.run_sync(starting_agent, input, **run.options))

    def run_streamed(
        self, starting_agent: Agent[Any], input: _Input, **options: Any
    ) -> RunResultStreaming:
        run = _Run(self._source, self._options, input, options)
        return run.completed(Runner.run_streamed(starting_agent, input, **run.options))

    def visible(self, items: Iterable[Any]) -> list[Any]:
        """A session's items, or a result's input list, without injected context."""
        return Responses(role=self._options.role).visible(items)


class _Request(NamedTuple):
    agent: Agent[Any] | None = None
    insertions: Insertions = Insertions()
    updates: Sequence[Any] = ()  # those among the insertions that were new
    shape: Shape = Shape()
    kept: Sequence[Any] = ()  # its items, in the form and order in which they are stored


class _Run:
    """What one run has added to its requests."""

    def __init__(
        self,
        source: ContextSource[CallModelData[Any]],
        shape_options: servers.ShapeOptions,
        input: _Input,
        options: dict[str, Any],
    ) -> None:
        _refuse_server_held_history(options)
        self._source, self._options = source, shape_options
        self._servers = ServerFinder(options.get("run_config"))
        config, self._users_filter = _with_filter(options.get("run_config"), self._filter)
        self._session = options.get("session")
        self._resumed = isinstance(input, RunState)
        self._own = _Request()  # this run's last
        self._nested: list[_Request] = []  # the last of each run of an agent as a tool
        self._handed_off = False
        self._unsaved: list[Any] = []
        self.options: dict[str, Any] = options | {
            "run_config": config,
            "hooks": _hooks(
                options.get("hooks"),
                on_llm_start=self._on_request,
                on_llm_end=self._on_response,
                on_handoff=self._on_handoff,
            ),
            "session": None
            if self._session is None
            else SavingSession(self._session, self._to_save),
        }

    def completed(self, result: _ResultT) -> _ResultT:
        """Make `to_input_list` include the updates, for callers who keep the history themselves."""
        plain = result.to_input_list

        @functools.wraps(plain)
        def to_input_list(**options: Any) -> list[Any]:
            items, insertions = plain(**options), self._own.insertions
            items = insertions.put_into(items) if insertions.fit(items) else items
            return [view.raw for view in move_to_labelled_sides(viewed(items, self._own.shape))]

        result.to_input_list = to_input_list  # type: ignore[method-assign]
        return result

    async def _filter(self, data: CallModelData[Any]) -> ModelInputData:
        given = data.model_data.input
        insertions = await self._insertions_for(data.agent, given)
        request = ModelInputData(insertions.put_into(given), data.model_data.instructions)
        # What a handoff's filter or the user's takes out may live on in a summary.
        earlier = self._own.insertions.request() if self._handed_off else []
        if self._users_filter is not None:
            earlier += request.input
            false_turns = FalseTurns(request.input)
            request.input = false_turns.hidden(request.input)
            filtered = self._users_filter(replace(data, model_data=request))
            request = await filtered if inspect.isawaitable(filtered) else filtered
            if not isinstance(request, ModelInputData):
                return request  # for the SDK to refuse
            request = ModelInputData(false_turns.brought_back(request.input), request.instructions)
        context = await self._source.aget(replace(data, model_data=request))

        shape = self._shape_for(data.agent)
        views = viewed(request.input, shape)
        in_force = history.find_in_force(history.read_history(shape, viewed(earlier, shape)))
        beliefs = history.read_history(shape, views, in_force)
        updates = [stored(*new) for new in history.find_due_updates(shape, views, beliefs, context)]
        views += viewed(updates, shape)
        # It counts as a nested run's, unless `_on_request` follows.
        insertions = insertions.extended(given, updates)
        kept = [*request.input, *updates]
        self._nested.append(_Request(data.agent, insertions, updates, shape, kept))
        return ModelInputData(build_request(shape, views, kept="labelled"), request.instructions)

    def _shape_for(self, agent: Agent[Any]) -> Shape:
        """The SDK's items are OpenAI's, so a model that cannot be told counts as one of those."""
        is_settled = self._options.role or self._options.placement == "inline"
        is_templated = not is_settled and self._servers.server_of(agent) == "templated"
        return self._options.choose_shape(
            RESPONSES, "templated" if is_templated else "openai", "developer"
        )

    async def _insertions_for(self, agent: Agent[Any], given: list[Any]) -> Insertions:
        """What earlier requests added to the conversation that `given` continues."""
        own = self._own
        if (agent is own.agent or self._handed_off) and own.insertions.fit(given):
            return own.insertions
        for index, last in enumerate(self._nested):
            goes_on = len(given) > len(last.insertions.items)
            if agent is last.agent and goes_on and last.insertions.fit(given):
                return self._nested.pop(index).insertions
        if self._resumed and self._session is not None and own.agent is None:
            # A `RunState` lacks what was added before the interruption, but the session has it.
            saved, dialect = await self._session.get_items(), Responses(role=self._options.role)
            return Insertions.recovered(given, saved, lambda item: not dialect.visible([item]))
        return Insertions()

    def _on_request(self, *_: Any, **__: Any) -> None:
        """Follows the filter directly, and only for a request of this run's own."""
        self._own = self._nested.pop()
        self._unsaved += self._own.updates
        self._handed_off = False

    def _on_response(self, context: Any, agent: Agent[Any], response: Any) -> None:
        vouch_for(self._own.kept, self._session, context, response)

    def _on_handoff(self, *_: Any, **__: Any) -> None:
        self._handed_off = True

    def _to_save(self, items: list[Any]) -> list[Any]:
        """A streamed run saves the user's input after the filter, and the updates follow that."""
        unsaved, self._unsaved = self._unsaved, []
        before = self._own.insertions.items
        at = position_after(before[-1], items) if unsaved and before else 0
        return [*items[:at], *unsaved, *items[at:]]


def _with_filter(
    config: RunConfig | dict[str, Any] | None, ours: CallModelInputFilter
) -> tuple[RunConfig | dict[str, Any], CallModelInputFilter | None]:
    """`config` with our filter, and the filter that it had."""
    if isinstance(config, RunConfig):
        return replace(config, call_model_input_filter=ours), config.call_model_input_filter
    # It stays a dict, since only then does the SDK close the model provider after the run.
    config = config or {}
    return config | {"call_model_input_filter": ours}, config.get("call_model_input_filter")


def _hooks(users: RunHooks[Any] | None, **ours: Callable[..., None]) -> RunHooks[Any]:
    if users is not None and not isinstance(users, RunHooksBase):
        return users  # for the SDK to refuse
    hooks: RunHooks[Any] = RunHooks()
    for name in dir(hooks) if users is not None else ():
        if name.startswith("on_"):
            setattr(hooks, name, getattr(users, name))
    for name, first in ours.items():
        setattr(hooks, name, _preceded(getattr(hooks, name), first))
    return hooks


def _preceded(hook: Callable[..., Awaitable[None]], first: Callable[..., None]) -> Any:
    def both(*arguments: Any, **named: Any) -> Awaitable[None]:
        first(*arguments, **named)  # before any other task can run
        return hook(*arguments, **named)

    return both


def _refuse_server_held_history(options: dict[str, Any]) -> None:
    for name in filter(options.get, _SERVER_HELD):
        raise InvalidValue(
            f"{name}: the server would hold the history, so the runner could not read what the "
            "model was told. Use a session or to_input_list() instead"
        )
