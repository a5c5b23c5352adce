"""The providers' own clients, pointed at the loopback server."""

import functools
import ssl

from tests.integrations.loopback import KEY

# The loopback server lets a system turn through only for an Anthropic model with this name.
CLAUDE_WITH_SYSTEM = "claude-with-system"


def openai_options(url):
    return {"base_url": f"{url}/v1", "api_key": KEY, "max_retries": 0}


def anthropic_options(url):
    return {"base_url": url, "api_key": KEY, "max_retries": 0}


def gemini_client(url):
    from google import genai

    tls = {"verify": _unused_tls_context()}
    options = {"base_url": url, "client_args": tls, "async_client_args": tls}
    return genai.Client(api_key=KEY, vertexai=False, http_options=options)


@functools.cache
def _unused_tls_context():
    """Loading the certificates for each client would take longer than the tests."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def gemini_options(url):
    tls = {"verify": _unused_tls_context()}
    return {"base_url": url, "api_key": KEY, "vertexai": False, "client_args": tls}
