"""The keywords of each provider's client for a model, a system prompt and a tool."""

from tests.integrations.loopback import NEW_CLAUDE

SYSTEM = "Weigh with care."
SCHEMA = {"type": "object", "properties": {}}


def define_tool(api, name):
    return {
        "responses": {"type": "function", "name": name, "parameters": SCHEMA},
        "chat": {"type": "function", "function": {"name": name, "parameters": SCHEMA}},
        "anthropic": {"name": name, "input_schema": SCHEMA},
        "gemini": {"function_declarations": [{"name": name, "parameters_json_schema": SCHEMA}]},
        "converse": {"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}},
    }[api]


def build_arguments(api):
    tools = [define_tool(api, "weigh")]
    claude = {"model": NEW_CLAUDE, "max_tokens": 9, "thinking": {"type": "adaptive"}}
    return {
        "responses": {"model": "m", "instructions": SYSTEM, "tools": tools},
        "chat": {"model": "m", "tools": tools},
        "anthropic": claude | {"system": SYSTEM, "tools": tools},
        "gemini": {"model": "m", "config": {"system_instruction": SYSTEM, "tools": tools}},
        "converse": {"modelId": "m", "system": [{"text": SYSTEM}], "toolConfig": {"tools": tools}},
    }[api]
