"""A capability for pydantic-ai.

Updates are worked out as the request goes to the model, after history processors and compaction.
They are stored as tagged user text, and developer sections become system prompt parts only on the
way out: a stored one would make `ReinjectSystemPrompt` believe that the agent's prompt is there.
"""

from collections.abc import AsyncGenerator, Iterable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from turncontext.context import TurnContext
from turncontext.fragments.base import Item
from turncontext.integrations import history, servers
from turncontext.integrations.adapter import ContextSource, GetContext, needs_extra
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

__all__ = ["TurnContextCapability", "visible"]

_OPENAI_PROVIDERS = ("openai", "azure")


@dataclass
class _ModelCall:
    """One model request, over all the attempts at it."""

    context: TurnContext
    history: list[ModelMessage]  # the run's own list, which trimming and compaction edit
    parts_before: list[Any]  # what it held before they did
    added: list[ModelRequestPart] = field(default_factory=list)  # by the latest attempt

    def updated(
        self, messages: list[ModelMessage], shape: Shape, system_is_last: bool
    ) -> list[ModelMessage]:
        """`messages` with what they lack, which is added to the run's history too."""
        if not messages or not isinstance(last := messages[-1], ModelRequest):
            return messages  # a paused turn has to go back as it came
        if self.added:
            last = replace(last, parts=self._own_parts(last))
            messages = [*messages[:-1], last]
        added = _as_stored(self._missing_from(messages, shape), shape, system_is_last)
        if added:  # a new list makes pydantic-ai check the whole history again
            messages = [*messages[:-1], replace(last, parts=[*last.parts, *added])]
        # Now, and in place, as pydantic-ai records its own changes: `run_stream` copies the list
        # before the request is over, and a compaction replaces all but this message.
        if self.history and isinstance(stored := self.history[-1], ModelRequest):
            stored.parts = [*self._own_parts(stored), *added]
        self.added = added
        return messages

    def _missing_from(self, messages: list[ModelMessage], shape: Shape) -> list[Item]:
        now, earlier = parts.all_in(messages), None
        if now != self.parts_before:
            # What this step trimmed or compacted may live on in a summary.
            before = parts.said_in(self.parts_before, shape)
            earlier = history.in_force(history.told_by(before, shape))
        said = parts.said_in(now, shape)
        updates = history.updates_for(history.told_by(said, shape, earlier), self.context)
        return updates if updates and history.takes_text(VIEW, said) else []

    def _own_parts(self, request: ModelRequest) -> list[ModelRequestPart]:
        added = set(map(id, self.added))
        return [part for part in request.parts if id(part) not in added]


# `get_wrapper_model` is given no run context, and a copy of the capability for each run is slow.
_STEP: ContextVar[_ModelCall | None] = ContextVar("turncontext_step", default=None)


class TurnContextCapability(AbstractCapability[Any]):
    """Tells the model what has changed before each request.

    get_context: returns the current `TurnContext`. It may take the `RunContext`.
    role: the role of developer sections. By default "system" for OpenAI, otherwise "user".
    placement: "before" the user's message, "after" it, or "inline". By default "before", but
        "inline" for a server of open-weight models, unless you give a `role`.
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
        self._options = servers.ShapeOptions(role, placement).checked("system", "user")

    @classmethod
    def get_serialization_name(cls) -> None:
        """It holds a function, so an agent spec cannot describe it."""

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        context = await self._source.aget(ctx)
        token = _STEP.set(_ModelCall(context, ctx.messages, parts.all_in(ctx.messages)))
        try:
            return await handler(request_context)
        finally:
            _STEP.reset(token)

    def get_wrapper_model(self, model: Model) -> Model | None:
        step = _STEP.get()
        if step is None:  # a durable execution's worker, which gets the finished request
            return None
        return _Updating(model, step, self._options)


class _Updating(WrapperModel):
    def __init__(
        self, wrapped: Model, step: _ModelCall, shape_options: servers.ShapeOptions
    ) -> None:
        super().__init__(wrapped)
        self._step, self._has_prepared = step, False
        self._server = _server_of(wrapped)
        self._shape = shape_options.shape(VIEW, self._server, "system")
        # As Anthropic takes them: one only, between a user turn and a reply.
        self._sends_system_turns = self._shape.role == "system" and self._server == "other"

    def prepare_messages(
        self,
        messages: list[ModelMessage],
        model_request_parameters: ModelRequestParameters | None = None,
    ) -> list[ModelMessage]:
        self._has_prepared = True
        messages = self._step.updated(messages, self._shape, self._sends_system_turns)
        return self._projected(messages, model_request_parameters)

    def _projected(
        self, messages: list[ModelMessage], parameters: ModelRequestParameters | None
    ) -> list[ModelMessage]:
        shape = self._shape
        prepared = super().prepare_messages(parts.placed(messages, shape), parameters)
        if shape.placement == "inline":
            # Only now have retries and pydantic-ai's own notes become text that can be joined.
            return parts.inlined(prepared, shape, flags_errors=self._server == "other")
        if self._sends_system_turns:
            prepared = parts.without_empty_replies(prepared)
        return parts.without_spacer(prepared)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        messages = self._as_first_sent(messages, model_request_parameters)
        return await super().request(messages, model_settings, model_request_parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        messages = self._as_first_sent(messages, model_request_parameters)
        async with super().request_stream(
            messages, model_settings, model_request_parameters, run_context
        ) as stream:
            yield stream

    def _as_first_sent(
        self, messages: list[ModelMessage], parameters: ModelRequestParameters
    ) -> list[ModelMessage]:
        """A run that takes up a paused turn skips `prepare_messages`."""
        return messages if self._has_prepared else self._projected(messages, parameters)


def visible(messages: Iterable[ModelMessage]) -> list[ModelMessage]:
    """`messages` without what the capability added. Pass the agent the whole history, not this."""
    return list(map(parts.without_updates, messages))


def _as_stored(updates: list[Item], shape: Shape, system_is_last: bool) -> list[ModelRequestPart]:
    side = history.side_for(shape)
    if not system_is_last:
        return [parts.stored(update, side) for update in updates]
    users = [parts.stored(update, side) for update in updates if update["role"] == "user"]
    return users + [parts.stored(update, "after") for update in updates if update["role"] != "user"]


def _server_of(model: Model) -> servers.Server:
    if isinstance(model, WrapperModel):
        return _server_of(model.wrapped)
    if isinstance(model, FallbackModel):
        # It prepares the messages again for each of its models, and user text suits them all.
        return servers.common_to(["other", *map(_server_of, model.models)])
    server = servers.behind_client(getattr(model, "client", None))
    if server == "templated" and model.system != "azure":
        return server
    is_openai = model.system in _OPENAI_PROVIDERS
    return "openai" if is_openai else servers.behind_integration(model.system)
