"""A runner for the OpenAI Agents SDK, built on its public hooks.

It behaves as `agents.Runner` does, apart from the updates. Each run gets:

- A `call_model_input_filter`, which adds the updates to each request. The SDK forgets what a filter
  adds, so the run remembers it. An agent that is used as a tool inherits the filter.
- Hooks, which such an agent does not inherit. They tell which requests are the run's own.
- A view of the session, which stores the updates of those requests and hides them from the SDK.

Input guardrails and the user's own filter are shown the conversation without the updates.
"""

import asyncio
import copy
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from turncontext.context import TurnContext
from turncontext.dialects import Responses
from turncontext.fragments.errors import InvalidValue
from turncontext.integrations import history, servers
from turncontext.integrations.adapter import ContextSource, GetContext, needs_extra
from turncontext.integrations.openai_agents_history import (
    SessionView,
    carry_updates,
    convert_roles,
    count_updates,
    extends,
    identify,
    insert_updates,
    overlaps,
    read_input,
    read_stored,
    without_updates,
)
from turncontext.wire.format import WireRole
from turncontext.wire.items import refusing_malformed, require_items
from turncontext.wire.message import Message
from turncontext.wire.request import build_request
from turncontext.wire.responses import RESPONSES
from turncontext.wire.shape import Placement, Shape

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        InputGuardrail,
        InputGuardrailResult,
        Model,
        MultiProvider,
        RunConfig,
        RunHooks,
        Runner,
        RunResult,
        RunResultStreaming,
        RunState,
    )
    from agents.lifecycle import RunHooksBase
    from agents.run_config import CallModelData, CallModelInputFilter, ModelInputData

__all__ = ["TurnContextRunner"]

_Input = str | list[Any] | RunState[Any]
_Config = RunConfig | dict[str, Any]
_ResultT = TypeVar("_ResultT", RunResult, RunResultStreaming)

_SERVER_HELD = ("previous_response_id", "auto_previous_response_id", "conversation_id")
_ROUTERS = ("LitellmModel", "AnyLLMModel")  # by name, since each needs an extra of the SDK's

# Guardrails and the configs of agent tools are shared between runs. This tells them theirs.
_current_run: ContextVar["_Run | None"] = ContextVar("turncontext_run", default=None)


class TurnContextRunner:
    """Stands in for `agents.Runner`, and tells the model what has changed before each call.

    Args:
        get_context: Returns the current `TurnContext`, and may be async. It may take the SDK's
            `CallModelData`, which has the `agent` about to run and your `context`.
        role: The role of developer sections. By default "developer".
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
        """Call `Runner.run` with these options.

        Raises:
            InvalidValue: An option, such as `conversation_id`, leaves the history on the server.
        """
        with self._start(starting_agent, input, options, is_streamed=False) as run:
            try:
                return run.adapt_result(await Runner.run(starting_agent, input, **options))
            finally:
                if run.session is not None:
                    await run.session.flush()

    def run_sync(self, starting_agent: Agent[Any], input: _Input, **options: Any) -> RunResult:
        """Like `run`, for `Runner.run_sync`."""
        with self._start(starting_agent, input, options, is_streamed=False) as run:
            try:
                return run.adapt_result(Runner.run_sync(starting_agent, input, **options))
            finally:
                if run.session is not None and run.session.needs_flush:
                    # The SDK ran on this thread's default loop, and has left it open.
                    asyncio.get_event_loop().run_until_complete(run.session.flush())

    def run_streamed(
        self, starting_agent: Agent[Any], input: _Input, **options: Any
    ) -> RunResultStreaming:
        """Like `run`, for `Runner.run_streamed`."""
        with self._start(starting_agent, input, options, is_streamed=True) as run:
            return run.adapt_result(Runner.run_streamed(starting_agent, input, **options))

    def run_config(self, config: _Config | None = None) -> _Config:
        """Return a copy of `config` under which an agent tool gets its updates.

        An agent tool with a config of its own inherits nothing from the run, so give it
        `agent.as_tool(..., run_config=runner.run_config(RunConfig(...)))`.
        """
        return self._add_filter(config, None)

    def visible(self, items: Iterable[Any]) -> list[Any]:
        """Return a session's items, or a result's input list, without injected context."""
        with refusing_malformed():
            messages = read_stored(list(require_items(items)))
        # Another server may have got developer sections as user text, even if no role was given.
        role = self._options.choose_shape(RESPONSES, "templated", "developer").role
        return Responses(role=role).visible(without_updates(messages))

    def _add_filter(self, config: _Config | None, run: "_Run | None") -> _Config:
        ours = _Filter(self._source, self._options, _get_fields(config), run)
        if isinstance(config, RunConfig):
            return replace(config, call_model_input_filter=ours)
        # It stays a dict, since only then does the SDK close the model provider after the run.
        return _get_fields(config) | {"call_model_input_filter": ours}

    @contextmanager
    def _start(
        self, agent: Agent[Any], input: _Input, options: dict[str, Any], *, is_streamed: bool
    ) -> Iterator["_Run"]:
        """Begin a run, and put its filter, hooks and session into `options`."""
        for name in _SERVER_HELD:
            if options.get(name):
                raise InvalidValue(
                    f"{name}: the server would hold the history, so the runner could not read "
                    "what the model was told. Use a session or to_input_list() instead"
                )
        run = _Run(input, options.get("session"), is_streamed=is_streamed)
        config = self._add_filter(options.get("run_config"), run)
        options["run_config"] = config
        options["hooks"] = _chain_hooks(options.get("hooks"), run)
        options["session"] = run.session

        _wrap_guardrails(agent.input_guardrails)
        _wrap_guardrails(_get_fields(config).get("input_guardrails") or ())
        token = _current_run.set(run)
        try:
            yield run
        finally:
            _current_run.reset(token)


@dataclass(eq=False)
class _Request:
    """A request that the filter has built."""

    agent: Agent[Any]
    shape: Shape
    kept: list[Message]  # the conversation with all its updates, before the user's filter
    new_updates: list[Message]
    ahead_of: int  # how many messages follow the new updates in `kept`
    plain: list[Any]  # what `Runner` would have sent
    sent: list[Any]


class _Run:
    """What one run remembers between its requests."""

    def __init__(self, input: _Input, session: Any, *, is_streamed: bool) -> None:
        self._is_resumed = isinstance(input, RunState)
        self._input_length = len(input) if isinstance(input, list) else 1
        self.session: SessionView | None = None
        if session is not None:
            has_input = not self._is_resumed and self._input_length > 0
            self.session = SessionView(session, has_input=has_input, holds_input=not is_streamed)
        self._own: _Request | None = None  # the last request of the run itself
        self._others: list[_Request] = []  # the last request of each run of an agent tool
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

    def remember(self, request: _Request) -> None:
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
            updates = [update.raw for update in self._own.new_updates]
            await self.session.add_updates(updates, self._own.ahead_of)

    async def on_llm_end(self, *_: Any) -> None:
        self._has_replied = True
        if self.session is not None:
            self.session.stop_expecting_input()

    async def on_handoff(self, *_: Any, **__: Any) -> None:
        self._has_handed_off = True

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
            return [message.raw for message in convert_roles(messages, self._own.shape)]

        result.to_input_list = to_input_list  # type: ignore[method-assign]
        return result


class _Filter:
    """The `call_model_input_filter` of a config with these fields. It calls the user's first.

    With no `run`, it serves whichever run calls the agent tool that has the config.
    """

    def __init__(
        self,
        source: ContextSource[CallModelData[Any]],
        options: servers.ShapeOptions,
        fields: dict[str, Any],
        run: _Run | None,
    ) -> None:
        self._run = run
        self._source = source
        self._options = options
        self._fields = fields
        self._servers: dict[str | None, servers.Server] = {}  # by the name of the model
        self._users_filter: CallModelInputFilter | None = fields.get("call_model_input_filter")
        if isinstance(self._users_filter, _Filter):  # the config came from `run_config`
            self._users_filter = self._users_filter._users_filter

    async def __call__(self, data: CallModelData[Any]) -> ModelInputData:
        run = self._run or _current_run.get()
        if run is None:
            raise InvalidValue(
                "run_config: a config from TurnContextRunner.run_config works only inside a run "
                "of a TurnContextRunner. Start the outer run with one, in place of Runner"
            )
        given = read_input(data.model_data.input)
        recalled, movable = await run.recall(data.agent, given)
        kept = carry_updates(recalled, given)

        plain = ModelInputData(without_updates(kept), data.model_data.instructions)
        filtered = kept
        if self._users_filter is not None:
            result = self._users_filter(replace(data, model_data=plain))
            plain = await result if inspect.isawaitable(result) else result
            if not isinstance(plain, ModelInputData):
                return plain  # for the SDK to refuse
            filtered = carry_updates(kept, read_input(plain.input))
        context = await self._source.aget(replace(data, model_data=plain))

        shape = self._choose_shape(data.agent)
        filtered = convert_roles(filtered, shape)
        updates = _find_updates(shape, filtered, context, earlier_forms=[recalled, kept])
        filtered, _ = insert_updates(filtered, updates, movable)
        kept, ahead_of = insert_updates(kept, updates, movable)
        sent = build_request(shape, filtered, kept="labelled")

        run.remember(_Request(data.agent, shape, kept, updates, ahead_of, plain.input, sent))
        _wrap_guardrails(data.agent.input_guardrails)
        return ModelInputData(sent, plain.instructions)

    def _choose_shape(self, agent: Agent[Any]) -> Shape:
        """The SDK's items are OpenAI's, so a model that cannot be told counts as one of those."""
        is_settled = self._options.role or self._options.placement == "inline"
        if not is_settled and self._find_server(agent) == "templated":
            return self._options.choose_shape(RESPONSES, "templated", "developer")
        return self._options.choose_shape(RESPONSES, "openai", "developer")

    def _find_server(self, agent: Agent[Any]) -> servers.Server:
        """Pick the model as the SDK does, which shows a filter only the agent."""
        model = self._fields.get("model") or agent.model
        if model is not None and not isinstance(model, str):
            return _find_server_behind(model)
        if model not in self._servers:
            provider = self._fields.get("model_provider") or MultiProvider()
            self._servers[model] = _find_server_behind(provider.get_model(model))
        return self._servers[model]


def _get_fields(config: _Config | None) -> dict[str, Any]:
    if isinstance(config, RunConfig):
        return vars(config)
    return config or {}


def _find_updates(
    shape: Shape,
    messages: list[Message],
    context: TurnContext,
    earlier_forms: Iterable[list[Message]],
) -> list[Message]:
    """Return the updates that `messages` lack.

    `earlier_forms` is the conversation before a handoff or a filter changed it. The sections that
    these took out may live on in a summary, so they are restated or withdrawn.
    """
    earlier: list[Message] = []
    for form in earlier_forms:
        if count_updates(form) > count_updates(messages):
            earlier += convert_roles(form, shape)
    in_force = history.find_in_force(history.read_history(shape, earlier))
    beliefs = history.read_history(shape, messages, in_force)
    due = history.find_due_updates(shape, messages, beliefs, context)
    return [update.to_message(shape) for update in due]


def _find_server_behind(model: Any, outer: tuple[int, ...] = ()) -> servers.Server:
    """A model of the user's own may hold clients, or other models to wrap or to fall back on.

    `outer` has the ids of the models that hold this one, in case it refers back to them.
    """
    if any(kind.__name__ in _ROUTERS for kind in type(model).__mro__):
        return servers.identify_by_route(model.model, model.base_url)
    outer = (*outer, id(model))
    found = []
    for value in getattr(model, "__dict__", {}).values():
        members = value if isinstance(value, list | tuple) else [value]
        for member in members:
            server = servers.identify_by_client(member)
            if server is not None:
                found.append(server)
            elif isinstance(member, Model) and id(member) not in outer:
                found.append(_find_server_behind(member, outer))
    return servers.find_common_kind(found)


def _wrap_guardrails(guardrails: Iterable[InputGuardrail[Any]]) -> None:
    """Make each guardrail's `run` hide the updates of the current run, if there is one.

    The SDK takes guardrails from the agent itself, and a copy of the agent would show in results
    and hooks. So the guardrail is wrapped in place, once. Outside a run it behaves as before.
    """
    for guardrail in guardrails:
        is_wrapped = getattr(guardrail.run, "func", None) is _run_guardrail
        if not is_wrapped:
            guardrail.run = functools.partial(_run_guardrail, guardrail.run)  # type: ignore[method-assign]


async def _run_guardrail(
    check: Callable[..., Awaitable[InputGuardrailResult]],
    agent: Agent[Any],
    input: str | list[Any],
    context: Any,
) -> InputGuardrailResult:
    run = _current_run.get()
    if run is not None and isinstance(input, list):
        input = run.hide_updates(agent, input)
    return await check(agent, input, context)


def _chain_hooks(users: RunHooks[Any] | None, run: _Run) -> RunHooks[Any]:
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
