"""Tells what kind of server a framework's model talks to, and which shape arrives there."""

import os
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from turncontext.fragments.checks import invalid
from turncontext.wire.format import Format, WireRole
from turncontext.wire.shape import PLACEMENTS, Placement, Shape

# The kinds of server:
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

    def choose_shape(self, format: Format, server: Server, openai_role: WireRole) -> Shape:
        """Return the shape for one request.

        Args:
            openai_role: The role in which this framework best carries instructions to OpenAI.
        """
        has_no_choice = self.role is None and self.placement is None
        if self.placement == "inline" or (server == "templated" and has_no_choice):
            return Shape(format, "developer", "inline")
        default_role = openai_role if server == "openai" else "user"
        return Shape(format, self.role or default_role, self.placement or "before")


def parse_options(
    role: WireRole | None, placement: Placement | None, roles: Sequence[WireRole]
) -> ShapeOptions:
    """Return an adapter's options, or raise `InvalidValue`. `roles` are those that it can send."""
    if role is not None and role not in roles:
        raise invalid("role", role, " or ".join(roles))
    if placement is not None and placement not in PLACEMENTS:
        raise invalid("placement", placement, " or ".join(PLACEMENTS))
    return ShapeOptions(role, placement)


def find_common_kind(servers: Iterable[Server]) -> Server:
    """Return the kind whose shape all of `servers` carry, for a request that may go to any."""
    kinds = set(servers)
    if "templated" in kinds:
        return "templated"
    return "openai" if kinds == {"openai"} else "other"


def identify_by_client(client: object) -> Server | None:
    """Return the server behind a client of the `openai` package, or None for any other object."""
    # It goes by name, since that package need not be installed.
    classes = {kind.__name__ for kind in type(client).__mro__}
    if not classes.isdisjoint(("AzureOpenAI", "AsyncAzureOpenAI")):
        return "openai"
    if classes.isdisjoint(("OpenAI", "AsyncOpenAI")):
        return None
    return _identify_by_url(getattr(client, "base_url", None))


def identify_by_integration(name: str) -> Server:
    """Return the server behind a framework's integration that has a client of its own."""
    return "templated" if any(part in name for part in _TEMPLATED_CLIENTS) else "other"


def identify_by_route(model: str, base_url: object, provider: str | None = None) -> Server:
    """Return the server behind LiteLLM or any-llm, which take a model as "provider/name"."""
    if not provider and "/" in model:
        provider = model.partition("/")[0]
    if not provider:
        # Only the large vendors' models go without a provider.
        return _identify_by_url(base_url) if base_url else "other"
    if provider == "openai":
        base_url = base_url or os.getenv("OPENAI_BASE_URL") or os.getenv("OPENAI_API_BASE")
        return _identify_by_url(base_url)
    if provider in ("azure", "azureopenai"):
        return "openai"
    return "other" if provider in _OTHER_ROUTES else "templated"


def _identify_by_url(base_url: object) -> Server:
    """An OpenAI client that is pointed anywhere else most likely talks to open weights."""
    if not base_url:
        return "openai"
    host = (urlsplit(str(base_url)).hostname or "").rstrip(".")
    is_openai = any(f".{host}".endswith(f".{domain}") for domain in _OPENAI_DOMAINS)
    return "openai" if is_openai else "templated"
