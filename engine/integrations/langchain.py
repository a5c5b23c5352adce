"""Middleware for LangChain's `create_agent`.

An update belongs to the reply that it preceded, and is put back in front of that reply in each
later request. So it is trimmed and rolled back with the reply, a failed call leaves nothing behind,
and no UI or other middleware takes it for something that the user wrote.

If a checkpointer keeps the agent's state between runs, updates are stored in a private key of that
state, by the id of their reply. Otherwise only the messages reach the next run, so each reply
carries its updates in its metadata.
"""

import uuid
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, NotRequired

from turncontext.context import TurnContext
from turncontext.fragments.base import Item, Role
from turncontext.integrations import servers
from turncontext.integrations.adapter import TAG, ContextSource, GetContext, needs_extra
from turncontext.integrations.history import (
    LabelledUpdate,
    find_due_updates,
    find_in_force,
    read_history,
)
from turncontext.rules.reading import read_beliefs
from turncontext.wire.format import WireRole
from turncontext.wire.request import build_request
from turncontext.wire.shape import Placement, Shape

with needs_extra("langchain"):
    from langchain.agents.middleware.types import (
        AgentMiddleware,
        AgentState,
        ExtendedModelResponse,
        ModelRequest,
        ModelResponse,
        PrivateStateAttr,
    )
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AnyMessage
    from langchain_core.runnables import Runnable, RunnableWithFallbacks, ensure_config
    from langchain_core.runnables.base import RunnableBindingBase
    from langchain_core.runnables.config import var_child_runnable_config
    from langchain_core.runnables.configurable import DynamicRunnable
    from langgraph.constants import CONFIG_KEY_CHECKPOINTER
    from langgraph.types import Command

    from turncontext.integrations import langchain_replies as formats
    from turncontext.integrations.langchain_messages import (
        is_paused,
        restore_message,
        view_messages,
        write_updates,
    )

__all__ = ["TurnContextMiddleware"]

_Request = ModelRequest[Any]
_Response = ModelResponse[Any]
# LangChain's names for its integrations.
_OPENAI_INTEGRATIONS = ("openai-chat", "azure-openai-chat")
_GEMINI_INTEGRATION = "chat-google-generative-ai"
# The updates that one step has yet to save. It is a key of the step's own copy of the state only.
_UNSAVED = "turncontext_unsaved"


class _State(AgentState[Any]):
    # The updates that preceded each reply, by the reply's id.
    turncontext_updates: NotRequired[Annotated[dict[str, list[Item]], PrivateStateAttr]]
    # It outlives the messages, so that a section is withdrawn even if only a summary speaks of it.
    turncontext_in_force: NotRequired[Annotated[dict[str, Role], PrivateStateAttr]]


class _Prepared(NamedTuple):
    """A request that is ready to send, and what to store if it succeeds."""

    request: _Request
    updates: list[LabelledUpdate]  # Those in the request that are new.
    in_force: dict[str, Role]

    def store_in(self, response: _Response) -> _Response | ExtendedModelResponse[Any]:
        """Return the response with all that the step has to store.

        A paused turn takes several calls in one step, and LangChain applies only the last one's
        command. So a command has the changes of the earlier calls too.
        """
        if not response.result:
            return response
        state: Any = self.request.state
        is_state_kept = _is_state_kept()
        if self.updates:
            reply, *rest = response.result
            items = write_updates(self.updates)
            # It is copied, since a cache may hand out the same reply again.
            reply = reply.model_copy(update={"id": reply.id or str(uuid.uuid4())})
            if is_state_kept:
                state.setdefault(_UNSAVED, {})[reply.id] = items
            else:
                reply.response_metadata = reply.response_metadata | {TAG: items}
            response = replace(response, result=[reply, *rest])
        changes = _save_updates(state) if is_state_kept else {}
        if self.in_force != _get_stored_in_force(self.request):
            changes["turncontext_in_force"] = self.in_force
        if not changes:
            return response
        return ExtendedModelResponse(response, Command(update=changes))


class TurnContextMiddleware(AgentMiddleware[_State, Any, Any]):
    """Tells the model what has changed before each call. List it last, to see the final request.

    Args:
        get_context: Returns the current `TurnContext`. It may take the `ModelRequest`, and may be
            async if the agent is run asynchronously.
        role: The role of developer sections. By default "developer" for OpenAI, and otherwise
            "user". Gemini always gets "user".
        placement: "before" the user's message, "after" it, or "inline". By default "before", but
            "inline" for a server of open-weight models, unless you give a `role`.

    Raises:
        InvalidValue: An argument is none of these.
    """

    state_schema = _State

    def __init__(
        self,
        get_context: GetContext[_Request],
        *,
        role: WireRole | None = None,
        placement: Placement | None = None,
    ) -> None:
        self._source = ContextSource[_Request](get_context)
        self._options = servers.parse_options(role, placement, formats.FOR_OPENAI.roles)

    def wrap_model_call(
        self, request: _Request, handler: Callable[[_Request], _Response]
    ) -> _Response | ExtendedModelResponse[Any]:
        """LangChain's hook. Send the request with its updates, and store the new ones."""
        prepared = self._prepare(request, self._source.get(request))
        return prepared.store_in(handler(prepared.request))

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response | ExtendedModelResponse[Any]:
        """`wrap_model_call`, for an agent that is run asynchronously."""
        prepared = self._prepare(request, await self._source.aget(request))
        return prepared.store_in(await handler(prepared.request))

    def _prepare(self, request: _Request, context: TurnContext) -> _Prepared:
        shape = self._choose_shape(request.model)
        history = view_messages(request.messages, _get_stored_updates(request.state), shape)
        beliefs = read_history(shape, history, _get_stored_in_force(request))
        updates = find_due_updates(shape, history, beliefs, context)
        if is_paused(request.messages):
            updates = []
        added = [update.to_message(shape) for update in updates]
        views = build_request(shape, history + added, kept="labelled")
        return _Prepared(
            request=request.override(messages=[restore_message(view) for view in views]),
            updates=updates,
            in_force=find_in_force(read_beliefs(beliefs, added, shape)),
        )

    def _choose_shape(self, runnable: object) -> Shape:
        """Return a shape that suits every model that may get the request."""
        options = self._options
        kinds = []
        format = formats.FOR_OTHERS
        for model in _find_models(runnable):
            integration = _name_integration(model)
            kinds.append(_identify_server(model, integration))
            if integration == _GEMINI_INTEGRATION:
                format = formats.FOR_GEMINI
                if options.role:
                    # That integration may silently drop a system message in mid-conversation.
                    options = options._replace(role="user")
        if "other" not in kinds:
            format = formats.FOR_OPENAI
        elif options.role == "system" and options.placement != "inline":
            format = formats.WITH_SYSTEM_TURNS
        return options.choose_shape(format, servers.find_common_kind(kinds), "developer")


def visible(messages: Iterable[AnyMessage]) -> list[AnyMessage]:
    """Return `messages` without the updates that replies carry in their metadata, for a UI.

    Only an agent with no checkpointer needs it. Pass the agent the whole history, and not this.
    """
    return [_remove_updates(message) for message in messages]


def _remove_updates(message: AnyMessage) -> AnyMessage:
    if TAG not in message.response_metadata:
        return message
    metadata = {key: value for key, value in message.response_metadata.items() if key != TAG}
    return message.model_copy(update={"response_metadata": metadata})


def _is_state_kept() -> bool:
    """Return whether a checkpointer keeps the running agent's state for its next run."""
    settings = (var_child_runnable_config.get() or {}).get("configurable", {})
    if not settings.get(CONFIG_KEY_CHECKPOINTER):
        return False
    # The namespace is like "outer:task|model:task". Under an outer task's id, state lasts one call.
    outer, _, _ = settings.get("checkpoint_ns", "").rpartition("|")
    return ":" not in outer


def _save_updates(state: Any) -> dict[str, Any]:
    """Return the changes that leave every update in the private key, and none in a message."""
    messages = state["messages"]
    carriers = [message for message in messages if TAG in message.response_metadata]
    if not carriers and _UNSAVED not in state:
        return {}
    present = {message.id for message in messages}
    stored = state.get("turncontext_updates") or {}
    updates = {reply_id: items for reply_id, items in stored.items() if reply_id in present}
    updates |= {reply.id: reply.response_metadata[TAG] for reply in carriers}
    changes: dict[str, Any] = {"turncontext_updates": updates | state.get(_UNSAVED, {})}
    if carriers:
        changes["messages"] = visible(carriers)  # Each replaces the message that has its id.
    return changes


def _get_stored_updates(state: Any) -> dict[str, list[Item]]:
    return {**(state.get("turncontext_updates") or {}), **state.get(_UNSAVED, {})}


def _get_stored_in_force(request: _Request) -> Any:
    return request.state.get("turncontext_in_force") or {}


def _find_models(runnable: Any) -> list[Any]:
    """Return each chat model within a runnable that may get the request."""
    if isinstance(runnable, BaseChatModel):
        return [runnable]
    if isinstance(runnable, RunnableWithFallbacks):
        return [model for inner in runnable.runnables for model in _find_models(inner)]
    if isinstance(runnable, RunnableBindingBase):
        return _find_models(runnable.bound)
    if isinstance(runnable, DynamicRunnable):
        chosen, _ = runnable.prepare(ensure_config())
        return _find_models(chosen)
    if isinstance(runnable, Runnable):
        # A configurable model from `init_chat_model` forwards the methods that it lacks to the
        # model that the config selects. Such a method leads to that model.
        method = getattr(runnable.with_config(ensure_config()), "asdict", None)
        return [getattr(method, "__self__", runnable)]
    return [runnable]


def _name_integration(model: object) -> str:
    if not isinstance(model, BaseChatModel):
        return ""
    return str(model.asdict().get("_type", ""))


def _identify_server(model: Any, integration: str) -> servers.Server:
    server: servers.Server | None
    if "litellm" in integration:
        fields = vars(model)
        name = fields.get("model_name") or fields.get("model") or ""
        provider = fields.get("custom_llm_provider")
        server = servers.identify_by_route(name, fields.get("api_base"), provider)
    else:
        server = servers.identify_by_client(getattr(model, "root_async_client", None))
    if server == "templated":
        return server
    if integration in _OPENAI_INTEGRATIONS:
        return "openai"
    return servers.identify_by_integration(integration)
