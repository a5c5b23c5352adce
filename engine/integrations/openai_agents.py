"""A runner for the OpenAI Agents SDK, built on its public hooks.

It behaves as `agents.Runner` does, apart from the updates. Each run gets:

- A `call_model_input_filter`, which adds the updates to each request. The SDK forgets what a filter
  adds, so the run remembers it. An agent that is used as a tool inherits the filter.
- Hooks, which such an agent does not inherit. They tell which requests are the run's own.
- A view of the session, which stores the updates of those requests and hides them from the SDK.

Input guardrails and the user's own filter are shown the conversation without the updates.
"""

import asyncio
import functools
import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

from turncontext.context import TurnContext
from turncontext.dialects import Responses
from turncontext.fragments.errors import InvalidValue
from turncontext.integrations import history, servers
from turncontext.integrations.adapter import ContextSource, GetContext, needs_extra
from turncontext.integrations.openai_agents_history import (
    carry_updates,
    convert_roles,
    insert_updates,
    is_look_alike,
    read_input,
    read_stored,
    without_updates,
)
from turncontext.wire.format import WireRole
from turncontext.wire.items import refusing_malformed, require_items
from turncontext.wire.message import Message
from turncontext.wire.request import build_request
from turncontext.wire.responses import RESPONSES
from turncontext.wire.responses_as_chat import RESPONSES_AS_CHAT
from turncontext.wire.shape import Placement, Shape

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        Model,
        MultiProvider,
        OpenAIResponsesModel,
        RunConfig,
        RunContextWrapper,
        Runner,
        RunResult,
        RunResultStreaming,
    )
    from agents.run_config import CallModelData, CallModelInputFilter, ModelInputData

    from turncontext.integrations.openai_agents_run import (
        CURRENT_RUN,
        Input,
        Request,
        Run,
        chain_hooks,
    )
    from turncontext.integrations.openai_agents_session import SessionView, unpack_updates

__all__ = ["TurnContextRunner"]

_Config = RunConfig | dict[str, Any]

_SERVER_HELD = ("previous_response_id", "auto_previous_response_id", "conversation_id")
_ROUTERS = ("LitellmModel", "AnyLLMModel")  # by name, since each needs an extra of the SDK's


class TurnContextRunner:
    """Stands in for `agents.Runner`, and tells the model what has changed before each call.

    Args:
        get_context: Returns the current `TurnContext`, and may be async. It may take the SDK's
            `CallModelData`, which has the `agent` about to run and your `context`.
        role: The role of developer sections. By default "developer".
        placement: "before" the user's message, "after" it, or "inline". By default "before", but
            "inline" for a server of open-weight models, or a route of LiteLLM's that does not name
            OpenAI, unless you give a `role`.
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

    async def run(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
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

    def run_sync(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        """Like `run`, for `Runner.run_sync`."""
        with self._start(starting_agent, input, options, is_streamed=False) as run:
            try:
                return run.adapt_result(Runner.run_sync(starting_agent, input, **options))
            finally:
                if run.session is not None and run.session.needs_flush:
                    # The SDK ran on this thread's default loop, and has left it open.
                    asyncio.get_event_loop().run_until_complete(run.session.flush())

    def run_streamed(
        self, starting_agent: Agent[Any], input: Input, **options: Any
    ) -> RunResultStreaming:
        """Like `run`, for `Runner.run_streamed`."""
        with self._start(starting_agent, input, options, is_streamed=True) as run:
            result = Runner.run_streamed(starting_agent, input, **options)
            if result.run_loop_task is not None:
                result.run_loop_task.add_done_callback(lambda _: run.unwrap_guardrails())
            return run.adapt_result(result)

    def run_config(self, config: _Config | None = None) -> _Config:
        """Return a copy of `config` under which an agent tool gets its updates.

        An agent tool with a config of its own inherits nothing from the run, so give it
        `agent.as_tool(..., run_config=runner.run_config(RunConfig(...)))`.
        """
        return _set_filter(config, _Filter(self._source, self._options, _get_fields(config), None))

    def visible(self, items: Iterable[Any]) -> list[Any]:
        """Return a session's items, or a result's input list, without injected context."""
        with refusing_malformed():
            messages = read_stored(unpack_updates(list(require_items(items))))
        # Another server may have got developer sections as user text, even if no role was given.
        role = self._options.choose_shape(RESPONSES, "templated", "developer").role
        dialect = Responses(role=role)
        shown: list[Any] = []
        for is_typed, group in groupby(messages, is_look_alike):
            own = without_updates(list(group))
            shown += own if is_typed else dialect.visible(own)
        return shown

    @contextmanager
    def _start(
        self, agent: Agent[Any], input: Input, options: dict[str, Any], *, is_streamed: bool
    ) -> Iterator["Run"]:
        """Begin a run, and put its filter, hooks and session into `options`."""
        for name in _SERVER_HELD:
            if options.get(name):
                raise InvalidValue(
                    f"{name}: the server would hold the history, so the runner could not read "
                    "what the model was told. Use a session or to_input_list() instead"
                )
        run = Run(input)
        fields = _get_fields(options.get("run_config"))
        ours = _Filter(self._source, self._options, fields, run)
        if options.get("session") is not None:
            find_early = functools.partial(ours.find_updates_early, agent, options.get("context"))
            run.session = SessionView(
                options["session"],
                has_input=run.has_input,
                find_updates=None if is_streamed else find_early,
            )
        options["run_config"] = _set_filter(options.get("run_config"), ours)
        options["hooks"] = chain_hooks(options.get("hooks"), run)
        options["session"] = run.session

        token = CURRENT_RUN.set(run)
        goes_on_in_a_task = False
        try:
            if not isinstance(input, str):  # It may hold updates, from `to_input_list`.
                run.wrap_guardrails(agent.input_guardrails)
                run.wrap_guardrails(fields.get("input_guardrails") or ())
            yield run
            goes_on_in_a_task = is_streamed
        finally:
            CURRENT_RUN.reset(token)
            if not goes_on_in_a_task:
                run.unwrap_guardrails()


class _Filter:
    """The `call_model_input_filter` of a config with these fields. It calls the user's first.

    With no `run`, it serves whichever run calls the agent tool that has the config.
    """

    def __init__(
        self,
        source: ContextSource[CallModelData[Any]],
        options: servers.ShapeOptions,
        fields: dict[str, Any],
        run: Run | None,
    ) -> None:
        self._run = run
        self._source = source
        self._options = options
        self._fields = fields
        self._models: dict[str | None, Model] = {}  # by name
        self._users_filter: CallModelInputFilter | None = fields.get("call_model_input_filter")
        if isinstance(self._users_filter, _Filter):  # the config came from `run_config`
            self._users_filter = self._users_filter._users_filter

    async def __call__(self, data: CallModelData[Any]) -> ModelInputData:
        run = self._run or CURRENT_RUN.get()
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
        sent = self._build_request(data.agent, shape, filtered)

        run.remember(Request(data.agent, shape, kept, updates, ahead_of, plain.input, sent))
        if self._fields.get("run_handoff_input_guardrails"):
            run.wrap_guardrails(data.agent.input_guardrails)
        return ModelInputData(sent, plain.instructions)

    async def find_updates_early(
        self, agent: Agent[Any], users_context: Any, messages: list[Message]
    ) -> list[Message]:
        """Return the updates that `messages` lack, before the SDK has prepared any request."""
        if isinstance(users_context, RunContextWrapper):
            users_context = users_context.context
        instructions = agent.instructions if isinstance(agent.instructions, str) else None
        plain = ModelInputData(without_updates(messages), instructions)
        context = await self._source.aget(CallModelData(plain, agent, users_context))
        shape = self._choose_shape(agent)
        return _find_updates(shape, convert_roles(messages, shape), context, earlier_forms=())

    def _choose_shape(self, agent: Agent[Any]) -> Shape:
        """The SDK's items are OpenAI's, so a model that cannot be told counts as one of those."""
        is_settled = self._options.role or self._options.placement == "inline"
        if not is_settled and _find_server_behind(self._find_model(agent)) == "templated":
            return self._options.choose_shape(RESPONSES, "templated", "developer")
        return self._options.choose_shape(RESPONSES, "openai", "developer")

    def _build_request(self, agent: Agent[Any], shape: Shape, history: list[Message]) -> list[Any]:
        if not isinstance(self._find_model(agent), OpenAIResponsesModel):
            shape = Shape(RESPONSES_AS_CHAT, shape.role, shape.placement)
            history = list(map(RESPONSES_AS_CHAT.mark_empty, history))
        return build_request(shape, history, kept="labelled")

    def _find_model(self, agent: Agent[Any]) -> Any:
        """Pick the model as the SDK does, which shows a filter only the agent."""
        model = self._fields.get("model") or agent.model
        if model is not None and not isinstance(model, str):
            return model
        if model not in self._models:
            provider = self._fields.get("model_provider") or MultiProvider()
            self._models[model] = provider.get_model(model)
        return self._models[model]


def _get_fields(config: _Config | None) -> dict[str, Any]:
    if isinstance(config, RunConfig):
        return vars(config)
    return config or {}


def _set_filter(config: _Config | None, ours: _Filter) -> _Config:
    if isinstance(config, RunConfig):
        return replace(config, call_model_input_filter=ours)
    # It stays a dict, since only then does the SDK close the model provider after the run.
    return _get_fields(config) | {"call_model_input_filter": ours}


def _count_updates(messages: list[Message]) -> int:
    return len(messages) - len(without_updates(messages))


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
        if _count_updates(form) > _count_updates(messages):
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
        # For any other provider, a router moves an opening developer message into the system
        # prompt, where it would outrank its own withdrawal. So those get updates inline too.
        is_openai = servers.identify_by_route(model.model, model.base_url) == "openai"
        return "openai" if is_openai else "templated"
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
