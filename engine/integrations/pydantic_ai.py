"""A capability for pydantic-ai.

Updates are worked out as the request goes to the model, after history processors and compaction.
They are stored as parts of our own kind, and become user or system prompts only on the way out. A
UI would show a stored prompt, and `ReinjectSystemPrompt` would take a system one for the agent's.
"""

from collections.abc import AsyncGenerator, Iterable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from turncontext.context import TurnContext
from turncontext.integrations import servers
from turncontext.integrations.adapter import ContextSource, GetContext, needs_extra
from turncontext.integrations.history import (
    LabelledUpdate,
    find_due_updates,
    find_in_force,
    read_history,
)
from turncontext.integrations.view import VIEW
from turncontext.wire.format import WireRole
from turncontext.wire.shape import Placement, Shape

with needs_extra("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler
    from pydantic_ai.messages import ModelMessage, ModelRequest, ModelRequestPart, ModelResponse
    from pydantic_ai.models import (
        Model,
        ModelRequestContext,
        ModelRequestParameters,
        StreamedResponse,
    )
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.settings import ModelSettings

    from turncontext.integrations import pydantic_ai_parts as parts
    from turncontext.integrations.pydantic_ai_mends import mend_messages

__all__ = ["TurnContextCapability", "visible"]

_OPENAI_PROVIDERS = ("openai", "azure")


@dataclass
class _Step:
    """One step of a run: a model request, over all the attempts at it.

    Attributes:
        history: The run's own list of messages, which trimming and compaction edit.
        parts_before: The parts that it held when the step began.
        added: The updates that the latest attempt added. Another attempt replaces them, since it
            may go to a model that needs another shape.
    """

    context: TurnContext
    history: list[ModelMessage]
    parts_before: list[Any]
    added: list[ModelRequestPart] = field(default_factory=list)

    def add_updates(
        self, messages: list[ModelMessage], shape: Shape, system_turn_is_last: bool
    ) -> list[ModelMessage]:
        """Return `messages` with the updates that they lack. The run's history gets those too."""
        if not messages or not isinstance(messages[-1], ModelRequest):
            return messages  # A paused turn has to go back as it came.
        last = messages[-1]
        if self.added:
            last = replace(last, parts=self._get_own_parts(last))
            messages = [*messages[:-1], last]
        updates = self._find_updates(messages, shape)
        if system_turn_is_last:
            updates = _put_system_turn_last(updates)
        added = [parts.store_update(update) for update in updates]
        if added:  # Only then, since a new list makes pydantic-ai check the whole history again.
            messages = [*messages[:-1], replace(last, parts=[*last.parts, *added])]
        # They are stored at once and in place, as pydantic-ai stores its own changes. `run_stream`
        # copies the list before the request is over, and a compaction keeps only this message.
        stored = self.history[-1] if self.history else None
        if isinstance(stored, ModelRequest):
            stored.parts = [*parts.hide_tagged_prompts(self._get_own_parts(stored)), *added]
        self.added = added
        self._hide_tagged_prompts()
        return messages

    def _hide_tagged_prompts(self) -> None:
        """Convert the updates that the history has as user text, so that no UI shows them."""
        for at, message in enumerate(self.history):
            if message.kind == "request":
                hidden = parts.hide_tagged_prompts(message.parts)
                if hidden is not message.parts:
                    self.history[at] = replace(message, parts=hidden)

    def _find_updates(self, messages: list[ModelMessage], shape: Shape) -> list[LabelledUpdate]:
        parts_now = parts.list_parts(messages)
        earlier = None
        if parts_now != self.parts_before:
            # What this step trimmed or compacted may live on in a summary.
            before = parts.read_parts(self.parts_before, shape)
            earlier = find_in_force(read_history(shape, before))
        history = parts.read_parts(parts_now, shape)
        return find_due_updates(shape, history, read_history(shape, history, earlier), self.context)

    def _get_own_parts(self, request: ModelRequest) -> list[ModelRequestPart]:
        """Return the parts of `request` that no earlier attempt added."""
        added = set(map(id, self.added))
        return [part for part in request.parts if id(part) not in added]


# Carries the step to `get_wrapper_model`, which is given no run context. It is set only while a
# request is under way, and each task has its own. Copying the capability for each run is slower.
_STEP: ContextVar[_Step | None] = ContextVar("turncontext_step", default=None)


class TurnContextCapability(AbstractCapability[Any]):
    """Tells the model what has changed before each request.

    Args:
        get_context: Returns the current `TurnContext`. It may take the `RunContext`, and may be
            async.
        role: The role of developer sections. By default "system" for OpenAI, and otherwise "user".
        placement: "before" the user's message, "after" it, or "inline". By default "before", but
            "inline" for a server of open-weight models, unless you give a `role`.

    Raises:
        InvalidValue: An argument is none of these.
    """

    def __init__(
        self,
        get_context: GetContext[RunContext[Any]],
        *,
        role: WireRole | None = None,
        placement: Placement | None = None,
    ) -> None:
        super().__init__()
        self._source = ContextSource[RunContext[Any]](get_context)
        self._options = servers.parse_options(role, placement, ("system", "user"))

    @classmethod
    def get_serialization_name(cls) -> None:
        """pydantic-ai's hook. There is no name, since an agent spec cannot hold a function."""

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        """pydantic-ai's hook. Fetch the context, and note the history before anything trims it."""
        context = await self._source.aget(ctx)
        token = _STEP.set(_Step(context, ctx.messages, parts.list_parts(ctx.messages)))
        try:
            return await handler(request_context)
        finally:
            _STEP.reset(token)

    def get_wrapper_model(self, model: Model) -> Model | None:
        """pydantic-ai's hook. Wrap the model in one that adds the updates to the final messages."""
        step = _STEP.get()
        if step is None:  # This is a durable execution's worker, which gets the finished request.
            return None
        return _UpdatingModel(model, step, self._options)


class _UpdatingModel(WrapperModel):
    """Adds one step's updates to the messages, and places all updates, on the way to a model."""

    def __init__(self, wrapped: Model, step: _Step, options: servers.ShapeOptions) -> None:
        super().__init__(wrapped)
        self._step = step
        self._has_prepared = False
        self._server = _identify_server(wrapped)
        self._shape = options.choose_shape(VIEW, self._server, "system")
        # Anthropic takes a system turn only between a user turn and a reply.
        self._system_turn_is_last = self._shape.role == "system" and self._server == "other"

    def prepare_messages(
        self,
        messages: list[ModelMessage],
        model_request_parameters: ModelRequestParameters | None = None,
    ) -> list[ModelMessage]:
        self._has_prepared = True
        messages = self._step.add_updates(messages, self._shape, self._system_turn_is_last)
        return self._place_updates(messages, model_request_parameters)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        messages = self._place_if_skipped(messages, model_request_parameters)
        return await super().request(messages, model_settings, model_request_parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        messages = self._place_if_skipped(messages, model_request_parameters)
        async with super().request_stream(
            messages, model_settings, model_request_parameters, run_context
        ) as stream:
            yield stream

    def _place_updates(
        self, messages: list[ModelMessage], parameters: ModelRequestParameters | None
    ) -> list[ModelMessage]:
        """The wrapped model's own preparation goes between placing and inlining.

        It has to see system parts, to turn them into what its provider takes. And only after it
        are retries and pydantic-ai's own notes text that can be merged.
        """
        messages = mend_messages(messages, self._server, self.system)
        prepared = super().prepare_messages(parts.place_updates(messages, self._shape), parameters)
        if self._shape.placement == "inline":
            return parts.inline_updates(prepared, self._shape, flags_errors=self._server == "other")
        return parts.drop_spacer(prepared)

    def _place_if_skipped(
        self, messages: list[ModelMessage], parameters: ModelRequestParameters
    ) -> list[ModelMessage]:
        """A run that takes up a paused turn skips `prepare_messages`."""
        if self._has_prepared:
            return messages
        return self._place_updates(messages, parameters)


def visible(messages: Iterable[ModelMessage]) -> list[ModelMessage]:
    """Return `messages` without the capability's updates, for a UI.

    Pass the agent the whole history, and not this.
    """
    return [parts.strip_updates(message) for message in messages]


def _put_system_turn_last(updates: list[LabelledUpdate]) -> list[LabelledUpdate]:
    """Send developer sections after both the user's prompt and the user's sections."""
    users = [update for update in updates if update.role == "user"]
    developers = [update._replace(side="after") for update in updates if update.role != "user"]
    return users + developers


def _identify_server(model: Model) -> servers.Server:
    if isinstance(model, WrapperModel):
        return _identify_server(model.wrapped)
    if isinstance(model, FallbackModel):
        # It prepares the messages again for each of its models, and user text suits them all.
        return servers.find_common_kind(["other", *map(_identify_server, model.models)])
    server = servers.identify_by_client(getattr(model, "client", None))
    if server == "templated" and model.system != "azure":
        return server
    if model.system in _OPENAI_PROVIDERS:
        return "openai"
    return servers.identify_by_integration(model.system)
