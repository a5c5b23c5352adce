"""The providers' own clients, pointed at the loopback server."""

import functools
import ssl

import httpx2

from tests.integrations.loopback import KEY

# The loopback server lets a system turn through only for an Anthropic model with this name.
CLAUDE_WITH_SYSTEM = "claude-with-system"


def openai_options(url):
    return {"base_url": f"{url}/v1", "api_key": KEY, "max_retries": 0}


def posing_as(host, url, kind=httpx2.AsyncClient):
    """Options for an OpenAI client that has `host` for its own, but only ever connects to `url`."""
    transport = (_AsyncDetour if kind is httpx2.AsyncClient else _Detour)(
        verify=_unused_tls_context()
    )
    transport.to = httpx2.URL(url)
    http_client = kind(transport=transport, trust_env=False)
    return openai_options(f"https://{host}") | {"http_client": http_client}


def options_for(api, url, kind=httpx2.AsyncClient):
    """OpenAI's APIs are at OpenAI's host, unless their name ends in "-elsewhere"."""
    if api.endswith("-elsewhere"):
        return openai_options(url)
    return posing_as("api.openai.com", url, kind)


def _detoured(request, to):
    request.url = request.url.copy_with(scheme=to.scheme, host=to.host, port=to.port)
    return request


class _Detour(httpx2.HTTPTransport):
    def handle_request(self, request):
        return super().handle_request(_detoured(request, self.to))


class _AsyncDetour(httpx2.AsyncHTTPTransport):
    async def handle_async_request(self, request):
        return await super().handle_async_request(_detoured(request, self.to))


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


@functools.cache
def bedrock_client(url):
    import boto3
    from botocore.config import Config

    session = boto3.Session(KEY, KEY, region_name="us-east-1")
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    return session.client("bedrock-runtime", endpoint_url=url, config=config)
