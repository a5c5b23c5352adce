"""Tells what kind of server a framework's model talks to, and which shape arrives there."""

import os
from collections.abc import Iterable
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from turncontext.fragments.checks import invalid
from turncontext.wire.format import Format, WireRole
from turncontext.wire.shape import PLACEMENTS, Placement, Shape

#   openai     takes instructions anywhere in a conversation
#   templated  renders a chat template, which may drop or refuse any message that is added
#   other      Anthropic, Gemini, or one that cannot be told
Server = Literal["openai", "templated", "other"]

_OPENAI_DOMAINS = (
    "api.openai.com",
    "chatgpt.com",
    "api.cognitive.microsoft.com",
    *(
        f"{service}.azure.{cloud}"
        for service in ("openai", "cognitiveservices", "services.ai")
        for cloud in ("com", "us", "cn")
    ),
)
# Parts of the names of integrations that serve open weights through a client of their own.
_TEMPLATED_CLIENTS = (
    *("ollama", "llamacpp", "llama-cpp", "vllm", "huggingface", "mlx", "nvidia"),
    *("groq", "mistral", "together", "fireworks", "cerebras", "sambanova", "openrouter"),
)
# The providers, as LiteLLM and any-llm name them, that have an API of their own.
_OTHER_ROUTES = ("anthropic", "gemini", "vertex_ai", "vertex_ai_beta", "vertexai", "bedrock")


class ShapeOptions(NamedTuple):
    """An adapter's `role` and `placement`. What is None follows from the server."""

    role: WireRole | None
    placement: Placement | None

    def checked(self, *roles: WireRole) -> "ShapeOptions":
        for name, given, allowed in zip(self._fields, self, (roles, PLACEMENTS), strict=True):
            if given is not None and given not in allowed:
                raise invalid(name, given, " or ".join(allowed))
        return self

    def shape(self, format: Format, server: Server, openai_role: WireRole) -> Shape:
        """A role asks for messages in that role, so only a placement can then make it inline."""
        if self.placement == "inline" or (server == "templated" and not any(self)):
            return Shape(format, "developer", "inline")
        role = self.role or (openai_role if server == "openai" else "user")
        return Shape(format, role, self.placement or "before")


def common_to(servers: Iterable[Server]) -> Server:
    """The kind whose shape all of them carry, for a request that may go to any."""
    kinds = set(servers)
    return "templated" if "templated" in kinds else "openai" if kinds == {"openai"} else "other"


def behind_client(client: object) -> Server | None:
    """None if it is no client of the `openai` package, which need not be installed."""
    classes = {kind.__name__ for kind in type(client).__mro__}
    if "BaseAzureClient" in classes:
        return "openai"
    if classes.isdisjoint(("OpenAI", "AsyncOpenAI")):
        return None
    return _at(getattr(client, "base_url", None))


def behind_integration(name: str) -> Server:
    return "templated" if any(part in name for part in _TEMPLATED_CLIENTS) else "other"


def behind_router(model: str, base_url: object, provider: str | None = None) -> Server:
    """For LiteLLM and any-llm, which take a model as "provider/name"."""
    provider = provider or (model.partition("/")[0] if "/" in model else None)
    if provider is None:  # only the large vendors' models go without one
        return _at(base_url) if base_url else "other"
    if provider == "openai":
        return _at(base_url or os.getenv("OPENAI_BASE_URL") or os.getenv("OPENAI_API_BASE"))
    if provider in ("azure", "azureopenai"):
        return "openai"
    return "other" if provider in _OTHER_ROUTES else "templated"


def _at(base_url: object) -> Server:
    host = "." + (urlsplit(str(base_url)).hostname or "").rstrip(".")
    is_openai = not base_url or any(host.endswith(f".{domain}") for domain in _OPENAI_DOMAINS)
    return "openai" if is_openai else "templated"
