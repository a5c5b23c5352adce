"""A capability for pydantic-ai.

Updates are worked out as the request goes to the model, after history processors and compaction.
They are stored as tagged user text, and developer sections become system prompt parts only on the
way out: a stored one would make `ReinjectSystemPrompt` believe that the agent's prompt is there.
"""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from turncontext.context import TurnContext
from turncontext.fragments.base import Item, Role
from turncontext.integrations.adapter import (
    TAG,
    ContextSource,
    GetContext,
    checked_role,
    needs_extra,
)
from turncontext.integrations.reading import (
    COMPACTED,
    Said,
    missing_from,
    texts_in,
)
from turncontext.wire.format import WireRole

with needs_extra("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler
    from pydantic_ai.messages import (
        ModelMessage,
        ModelRequest,
        ModelRequestPart,
        ModelResponse,
        SystemPromptPart,
        TextContent,
        UserPromptPart,
    )
    from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters
    from pydantic_ai.models.wrapper import WrapperModel

__all__ = ["TurnContextCapability", "visible"]

_OPENAI_PROVIDERS = ("openai", "azure")


@dataclass
class _Step:
    """One model request, over all the attempts at it."""

    context: TurnContext
    history: list[ModelMessage]  # the run's own list, which trimming and compaction edit
    said_before: list[Said]  # what it said before they did
    added: list[ModelRequestPart] = field(default_factory=list)  # by the latest attempt

    def updated(self, messages: list[ModelMessage], role: WireRole) -> list[ModelMessage]:
        """`messages` with what they lack, which is added to the run's history too."""
        if not messages or not isinstance(last := messages[-1], ModelRequest):
            return messages  # a paused turn has to go back as it came
        if self.added:
            last = replace(last, parts=self._own_parts(last))
            messages = [*messages[:-1], last]
        said = _said(messages)
        if said != self.said_before:
            # What this step trimmed or compacted may live on in a summary.
            said = [*self.said_before, COMPACTED, *said]
        updates = missing_from(said, self.context, role)
        added = list(map(_stored_part, updates))
        if added:  # a new list makes pydantic-ai check the whole history again
            messages = [*messages[:-1], replace(last, parts=[*last.parts, *added])]
        # Now, and in place, as pydantic-ai records its own changes: `run_stream` copies the list
        # before the request is over, and a compaction replaces all but this message.
        if self.history and isinstance(stored := self.history[-1], ModelRequest):
            stored.parts = [*self._own_parts(stored), *added]
        self.added = added
        return messages

    def _own_parts(self, request: ModelRequest) -> list[ModelRequestPart]:
        added = set(map(id, self.added))
        return [part for part in request.parts if id(part) not in added]


# `get_wrapper_model` is given no run context, and a copy of the capability for each run is slow.
_STEP: ContextVar[_Step | None] = ContextVar("turncontext_step", default=None)


class TurnContextCapability(AbstractCapability[Any]):
    """Tells the model what has changed before each request.

    get_context: returns the current `TurnContext`. It may take the `RunContext`.
    role: the role of developer sections. By default "system" for OpenAI, otherwise "user".
    """

    def __init__(
        self, get_context: GetContext[RunContext[Any]], *, role: WireRole | None = None
    ) -> None:
        super().__init__()
        self._source = ContextSource[RunContext[Any]](get_context)
        self._role = checked_role(role, "system", "user")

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
        token = _STEP.set(_Step(context, ctx.messages, _said(ctx.messages)))
        try:
            return await handler(request_context)
        finally:
            _STEP.reset(token)

    def get_wrapper_model(self, model: Model) -> Model | None:
        step = _STEP.get()
        if step is None:  # a durable execution's worker, which gets the finished request
            return None
        role = self._role or ("system" if model.system in _OPENAI_PROVIDERS else "user")
        return _Updating(model, step, role)


class _Updating(WrapperModel):
    def __init__(self, wrapped: Model, step: _Step, role: WireRole) -> None:
        super().__init__(wrapped)
        self._step = step
        self._role: WireRole = role

    def prepare_messages(
        self,
        messages: list[ModelMessage],
        model_request_parameters: ModelRequestParameters | None = None,
    ) -> list[ModelMessage]:
        messages = self._step.updated(messages, self._role)
        if self._role == "system":
            messages = list(map(_with_system_parts, messages))
        return super().prepare_messages(messages, model_request_parameters)


def visible(messages: Iterable[ModelMessage]) -> list[ModelMessage]:
    """`messages` without what the capability added. Pass the agent the whole history, not this."""
    shown = []
    for message in messages:
        if isinstance(message, ModelRequest) and any(map(_tagged_role, message.parts)):
            message = replace(message, parts=[p for p in message.parts if not _tagged_role(p)])
        shown.append(message)
    return shown


def _stored_part(update: Item) -> ModelRequestPart:
    tag = {TAG: update["role"]}
    return UserPromptPart([TextContent(text, metadata=tag) for text in texts_in(update)])


def _tagged_role(part: object) -> Any:
    """The role of an update, or None for any other part."""
    if not isinstance(part, UserPromptPart) or isinstance(part.content, str) or not part.content:
        return None
    metadata = getattr(part.content[0], "metadata", None)
    return metadata.get(TAG) if isinstance(metadata, dict) else None


def _texts(part: UserPromptPart) -> list[str]:
    texts = (each.content if isinstance(each, TextContent) else each for each in part.content)
    return [text for text in texts if isinstance(text, str)]


def _said(messages: list[ModelMessage]) -> list[Said]:
    """It goes by `part_kind`, which is quicker than `isinstance`."""
    said: list[Said] = []
    for message in messages:
        for part in message.parts:
            if part.part_kind == "user-prompt":
                if isinstance(part.content, str):
                    said.append(("user", part.content))
                else:
                    role: Role = _tagged_role(part) or "user"
                    said += [(role, text) for text in _texts(part)]
            elif part.part_kind == "system-prompt":
                said.append(("developer", part.content))
            elif part.part_kind == "compaction" and (part.content or part.encrypted_content):
                said.append(COMPACTED)
    return said


def _with_system_parts(message: ModelMessage) -> ModelMessage:
    if message.kind != "request" or "developer" not in map(_tagged_role, message.parts):
        return message
    parts: list[ModelRequestPart] = []
    for part in message.parts:
        if isinstance(part, UserPromptPart) and _tagged_role(part) == "developer":
            parts += (SystemPromptPart(text, timestamp=part.timestamp) for text in _texts(part))
        else:
            parts.append(part)
    return replace(message, parts=parts)
