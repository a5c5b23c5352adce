"""Middleware for LangChain's `create_agent`.

An update is stored in the metadata of the reply that it preceded, and put back in front of that
reply in each later request. So it is saved, trimmed and rolled back with the reply, a failed call
leaves nothing behind, and no UI or other middleware takes it for something that the user wrote.
"""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, NotRequired

from turncontext.context import TurnContext
from turncontext.fragments.base import Item, Role
from turncontext.integrations import history, servers
from turncontext.integrations.adapter import TAG, ContextSource, GetContext, needs_extra
from turncontext.integrations.view import VIEW
from turncontext.rules.reading import read_beliefs
from turncontext.wire.format import WireRole
from turncontext.wire.shape import Placement

with needs_extra("langchain"):
    from langchain.agents.middleware.types import (
        AgentMiddleware,
        AgentState,
        ExtendedModelResponse,
        ModelRequest,
        ModelResponse,
        PrivateStateAttr,
    )
    from langchain_core.runnables import RunnableWithFallbacks, ensure_config
    from langchain_core.runnables.base import RunnableBindingBase
    from langchain_core.runnables.configurable import DynamicRunnable
    from langgraph.types import Command

    from turncontext.integrations.langchain_messages import (
        is_paused,
        restored,
        viewed,
        viewed_updates,
        with_system_turns_last,
    )

__all__ = ["TurnContextMiddleware"]

_Request = ModelRequest[Any]
_Response = ModelResponse[Any]
_OPENAI_CLIENTS = ("openai-chat", "azure-openai-chat")
_GEMINI_CLIENT = "chat-google-generative-ai"


class _AgentStateInForce(AgentState[Any]):
    # Outlives the messages, so that a section is withdrawn even if only a summary speaks of it.
    turncontext_in_force: NotRequired[Annotated[dict[str, Role], PrivateStateAttr]]


class _Prepared(NamedTuple):
    request: _Request
    updates: list[Item]  # those in the request that are new
    in_force: dict[str, Role]

    def recorded(self, response: _Response) -> _Response | ExtendedModelResponse[Any]:
        if not response.result:
            return response
        if self.updates:
            reply, *rest = response.result
            # A copy, since a cache or a fake model may hand out the same message again.
            metadata = reply.response_metadata | {TAG: self.updates}
            reply = reply.model_copy(update={"response_metadata": metadata})
            response = replace(response, result=[reply, *rest])
        # Even with no updates: of the calls in a paused turn, only the last one's command counts.
        if self.in_force == _earlier(self.request):
            return response
        command: Command[Any] = Command(update={"turncontext_in_force": self.in_force})
        return ExtendedModelResponse(response, command)


class TurnContextMiddleware(AgentMiddleware[_AgentStateInForce, Any, Any]):
    """Tells the model what has changed before each call. List it last, to see the final request.

    get_context: returns the current `TurnContext`. It may take the `ModelRequest`.
    role: the role of developer sections. By default "developer" for OpenAI, otherwise "user".
        Gemini always gets "user".
    placement: "before" the user's message, "after" it, or "inline". By default "before", but
        "inline" for a server of open-weight models, unless you give a `role`.
    """

    state_schema = _AgentStateInForce

    def __init__(
        self,
        get_context: GetContext[_Request],
        *,
        role: WireRole | None = None,
        placement: Placement | None = None,
    ) -> None:
        self._source = ContextSource[_Request](get_context)
        self._options = servers.ShapeOptions(role, placement).checked("developer", "system", "user")

    def wrap_model_call(
        self, request: _Request, handler: Callable[[_Request], _Response]
    ) -> _Response | ExtendedModelResponse[Any]:
        prepared = self._prepare(request, self._source.get(request))
        return prepared.recorded(handler(prepared.request))

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response | ExtendedModelResponse[Any]:
        prepared = self._prepare(request, await self._source.aget(request))
        return prepared.recorded(await handler(prepared.request))

    def _prepare(self, request: _Request, context: TurnContext) -> _Prepared:
        models, shape_options = list(_models_in(request.model)), self._options
        if shape_options.role and _GEMINI_CLIENT in map(_client_of, models):
            shape_options = shape_options._replace(
                role="user"
            )  # LangChain may drop a system message unsent
        kinds = list(map(_server_of, models))
        shape = shape_options.shape(VIEW, servers.common_to(kinds), "developer")

        views = viewed(request.messages, shape)
        told = history.told_by(views, shape, _earlier(request))
        updates = history.updates_for(told, context)
        if updates and history.takes_text(VIEW, views) and not is_paused(request.messages):
            updates = [update | {"placement": history.side_for(shape)} for update in updates]
            added = viewed_updates(updates, shape, views)
            views, told = views + added, read_beliefs(told, added, shape)
        else:
            updates = []

        views = history.placed(views)
        if shape.role == "system" and "other" in kinds:
            views = with_system_turns_last(views)
        messages = list(map(restored, history.request_of(shape, views)))
        return _Prepared(request.override(messages=messages), updates, history.in_force(told))


def _earlier(request: _Request) -> Any:
    return request.state.get("turncontext_in_force") or {}


def _models_in(model: Any) -> Iterator[Any]:
    """Each chat model that may get the request."""
    if isinstance(model, RunnableWithFallbacks):
        inner = list(model.runnables)
    elif isinstance(model, RunnableBindingBase):
        inner = [model.bound]
    elif isinstance(model, DynamicRunnable):
        inner = [model.prepare(ensure_config())[0]]
    elif type(model).__name__ == "_ConfigurableModel":  # from `init_chat_model`
        inner = [model._model()]
    else:
        inner = []
        yield model
    for one in inner:
        yield from _models_in(one)


def _client_of(model: object) -> str:
    return str(getattr(model, "_llm_type", ""))


def _server_of(model: Any) -> servers.Server:
    client = _client_of(model)
    server = servers.behind_client(getattr(model, "root_async_client", None))
    if "litellm" in client:
        field = vars(model).get
        name = field("model_name") or field("model") or ""
        server = servers.behind_router(name, field("api_base"), field("custom_llm_provider"))
    if server == "templated":
        return server
    return "openai" if client in _OPENAI_CLIENTS else servers.behind_integration(client)
