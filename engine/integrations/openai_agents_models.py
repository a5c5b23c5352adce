"""Finds the server behind the model that the Agents SDK is about to use."""

from functools import cached_property
from typing import Any

from agents import Agent, Model, ModelProvider, MultiProvider, RunConfig

from turncontext.integrations import servers

_ROUTERS = ("LitellmModel", "AnyLLMModel")  # by name, since each needs an extra of the SDK's


class ServerFinder:
    """For one run. It picks the model as the SDK does, which shows a filter only the agent."""

    def __init__(self, config: RunConfig | dict[str, Any] | None) -> None:
        self._config = vars(config) if isinstance(config, RunConfig) else config or {}
        self._by_name: dict[str | None, servers.Server] = {}

    def server_of(self, agent: Agent[Any]) -> servers.Server:
        model = self._config.get("model") or agent.model
        if model is not None and not isinstance(model, str):
            return _behind(model)
        if model not in self._by_name:
            self._by_name[model] = _behind(self._provider.get_model(model))
        return self._by_name[model]

    @cached_property
    def _provider(self) -> ModelProvider:
        return self._config.get("model_provider") or MultiProvider()


def _behind(model: Any, outer: tuple[int, ...] = ()) -> servers.Server:
    """A model of the user's own may hold clients, or other models to wrap or to fall back on."""
    if any(kind.__name__ in _ROUTERS for kind in type(model).__mro__):
        return servers.identify_by_route(model.model, model.base_url)
    found, outer = [], (*outer, id(model))
    for value in getattr(model, "__dict__", {}).values():
        for held in value if isinstance(value, list | tuple) else [value]:
            if server := servers.identify_by_client(held):
                found.append(server)
            elif isinstance(held, Model) and id(held) not in outer:
                found.append(_behind(held, outer))
    return servers.find_common_kind(found)
