"""Middleware for LangChain's `create_agent`.

An update is stored in the metadata of the reply that it preceded, and put back in front of that
reply in each later request. So it is saved, trimmed and rolled back with the reply, a failed call
leaves nothing behind, and no UI or other middleware takes it for something that the user wrote.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, NotRequired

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
    content_of,
    in_force,
    missing_from,
    texts_in,
)
from turncontext.wire.chat import CHAT
from turncontext.wire.format import WireRole

with needs_extra("langchain"):
    from langchain.agents.middleware.types import (
        AgentMiddleware,
        AgentState,
        ExtendedModelResponse,
        ModelRequest,
        ModelResponse,
        PrivateStateAttr,
    )
    from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage
    from langgraph.types import Command

__all__ = ["TurnContextMiddleware"]

_Request = ModelRequest[Any]
_Response = ModelResponse[Any]
_REPLIES = ("ai", "AIMessageChunk")
_OPENAI_CLIENTS = ("openai-chat", "azure-openai-chat")
_GEMINI_CLIENT = "chat-google-generative-ai"


class _State(AgentState[Any]):
    # Outlives the messages, so that a section is withdrawn even if only a summary speaks of it.
    turncontext_in_force: NotRequired[Annotated[dict[str, Role], PrivateStateAttr]]


class TurnContextMiddleware(AgentMiddleware[_State, Any, Any]):
    """Tells the model what has changed before each call. List it last, to see the final request.

    get_context: returns the current `TurnContext`. It may take the `ModelRequest`.
    role: the role of developer sections. By default "developer" for OpenAI, otherwise "user".
        Gemini always gets "user".
    """

    state_schema = _State

    def __init__(self, get_context: GetContext[_Request], *, role: WireRole | None = None) -> None:
        self._source = ContextSource[_Request](get_context)
        self._role = checked_role(role, "developer", "system", "user")

    def wrap_model_call(
        self, request: _Request, handler: Callable[[_Request], _Response]
    ) -> _Response | ExtendedModelResponse[Any]:
        messages, updates = self._prepare(request, self._source.get(request))
        return _recorded(request, updates, handler(request.override(messages=messages)))

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response | ExtendedModelResponse[Any]:
        messages, updates = self._prepare(request, await self._source.aget(request))
        return _recorded(request, updates, await handler(request.override(messages=messages)))

    def _prepare(
        self, request: _Request, context: TurnContext
    ) -> tuple[list[AnyMessage], list[Item]]:
        """The messages to send, and the updates among them that are new."""
        role = self._role_for(request.model)
        updates = missing_from(_said(request.messages), context, role, _earlier(request))
        messages: list[AnyMessage] = []
        for message in request.messages:
            if message.type in _REPLIES and TAG in message.response_metadata:
                messages += _as_messages(message.response_metadata[TAG], role, messages)
            messages.append(message)
        return messages + _as_messages(updates, role, messages), updates

    def _role_for(self, model: object) -> WireRole:
        client = getattr(model, "_llm_type", None)
        if client == _GEMINI_CLIENT:
            return "user"  # it has no other role, and LangChain may drop a system message unsent
        return self._role or ("developer" if client in _OPENAI_CLIENTS else "user")


def _earlier(request: _Request) -> Any:
    return request.state.get("turncontext_in_force")


def _said(messages: Sequence[AnyMessage]) -> Iterator[Said]:
    """It goes by `type`, since `isinstance` is slow for pydantic's classes."""
    for message in messages:
        kind, content = message.type, message.content
        if kind in _REPLIES:
            for update in message.response_metadata.get(TAG, ()):
                for text in texts_in(update):
                    yield update["role"], text
            if not isinstance(content, str) and any(map(_is_compaction, content)):
                yield COMPACTED
        elif kind == "human" or kind == "system":
            role: Role = "user" if kind == "human" else "developer"
            if isinstance(content, str):
                yield role, content
            else:
                yield from ((role, text) for text in CHAT.texts_in(content))


def _is_compaction(block: str | dict[str, Any]) -> bool:
    if isinstance(block, str):
        return False
    native = block["value"] if block.get("type") == "non_standard" else block
    summary = native.get("content") or native.get("encrypted_content")  # neither, if it failed
    return native.get("type") == "compaction" and bool(summary)


def _as_messages(updates: list[Item], role: WireRole, before: list[AnyMessage]) -> list[AnyMessage]:
    if role == "system":
        # Anthropic takes a system turn only between a user turn and the reply.
        updates = sorted(updates, key=lambda update: update["role"] == "developer")
    messages: list[AnyMessage] = []
    for update in updates:
        content = content_of(update, "text")
        follows_user = any(last.type not in _REPLIES for last in (messages or before)[-1:])
        # These are never stored, so they can share an id. Making one up is most of their cost.
        if update["role"] == role == "developer":
            marked = {"__openai_role__": role}
            messages.append(SystemMessage(content, id=TAG, additional_kwargs=marked))
        elif update["role"] == "developer" and role == "system" and follows_user:
            messages.append(SystemMessage(content, id=TAG))
        else:
            messages.append(HumanMessage(content, id=TAG))
    return messages


def _recorded(
    request: _Request, updates: list[Item], response: _Response
) -> _Response | ExtendedModelResponse[Any]:
    if not updates or not response.result:
        return response
    reply, *rest = response.result
    # A copy, since a cache or a fake model may hand out the same message again.
    reply = reply.model_copy(update={"response_metadata": reply.response_metadata | {TAG: updates}})
    response = replace(response, result=[reply, *rest])
    sections = in_force(updates, _earlier(request))
    if sections == _earlier(request):
        return response
    return ExtendedModelResponse(response, Command(update={"turncontext_in_force": sections}))
