"""The keywords of each provider's client for a model, a system prompt and a tool."""

from tests.integrations.loopback import NEW_CLAUDE
from tests.offers import define

SYSTEM = "Weigh with care."


def build_arguments(api):
    tools = [define(api, "weigh")]
    claude = {"model": NEW_CLAUDE, "max_tokens": 9, "thinking": {"type": "adaptive"}}
    return {
        "responses": {"model": "m", "instructions": SYSTEM, "tools": tools},
        "chat": {"model": "m", "tools": tools},
        "anthropic": claude | {"system": SYSTEM, "tools": tools},
        "gemini": {"model": "m", "config": {"system_instruction": SYSTEM, "tools": tools}},
        "converse": {"modelId": "m", "system": [{"text": SYSTEM}], "toolConfig": {"tools": tools}},
    }[api]
