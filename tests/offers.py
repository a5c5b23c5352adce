"""Writes tool definitions, and judges which tools a body offers. It imports no turncontext."""

import hashlib
import json
import re

APIS = ("responses", "chat", "anthropic", "gemini", "converse")
_REMOVED = re.compile(r"have been removed\.[^:]*: (.*?)\.\\n")


def define(api, name, description="Does it."):
    schema = {
        "type": "object",
        "properties": {"why": {"type": "string"}, "how": {"type": "string"}},
    }
    named = {"name": name, "description": description}
    return {
        "responses": {"type": "function", **named, "parameters": schema, "strict": False},
        "chat": {"type": "function", "function": named | {"parameters": schema}},
        "anthropic": named | {"input_schema": schema},
        "gemini": {"function_declarations": [named | {"parameters_json_schema": schema}]},
        "converse": {"toolSpec": named | {"inputSchema": {"json": schema}}},
    }[api]


def pass_fixed(api, tools):
    """The client's keywords for a tool list."""
    nested = {"gemini": {"config": {"tools": tools}}, "converse": {"toolConfig": {"tools": tools}}}
    return nested.get(api, {"tools": tools})


def get_messages(body):
    return body.get("input") or body.get("contents") or body["messages"]


def find_offer(body):
    """The description of each tool that the model may call, by name."""
    holder = body if "tools" in body else body.get("config") or body.get("toolConfig") or {}
    listed = [pair for entry in holder.get("tools", ()) for pair in _read(entry)]
    offer = dict(listed)
    assert len(offer) == len(listed), "the tool list has a name twice"
    fixed = dict(offer)
    banned = set()  # Responses cannot remove a tool, so there the words count.
    for message in get_messages(body):
        assert "turncontext_tools" not in message
        if message.get("type") == "compaction":
            offer = dict(fixed)
        elif message.get("type") == "additional_tools":
            offer.update(pair for entry in message["tools"] for pair in _read(entry))
        elif "input" in body:
            for block in json.dumps(message).split("<context_section")[1:]:
                for names in _REMOVED.findall(block):
                    banned.update(names.split(", "))
                for names in re.findall(r"You can call these tools:\\n(.*?)\\n", block):
                    banned.difference_update(names.split(", "))
        elif isinstance(message.get("content"), list):
            for block in message["content"]:
                if block.get("type") == "compaction":
                    offer = dict(fixed)
                for change in block.get("tool_changes", [block]):
                    if change.get("type") == "tool_addition":
                        offer.update(_read(change["tool"]["definition"]))
                    elif change.get("type") == "tool_removal":
                        del offer[change["tool"]["name"]]
    return {name: text for name, text in offer.items() if name in fixed or name not in banned}


def _read(entry):
    if "cachePoint" in entry:
        return []
    functions = entry.get("function_declarations") or entry.get("functionDeclarations")
    functions = functions or [entry.get("function") or entry.get("toolSpec") or entry]
    return [(function["name"], function["description"]) for function in functions]


def list_blocks(messages):
    """Anthropic's messages as one list of blocks with their roles, and without cache marks."""
    blocks = []
    for message in messages:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            unmarked = {key: block[key] for key in block if key != "cache_control"}
            blocks.append((message["role"], unmarked))
    return blocks


def sign(body, blocks=None):
    """The signature of thinking that follows `blocks`, by default all of an Anthropic body's."""
    blocks = list_blocks(body["messages"]) if blocks is None else blocks
    tools = list_blocks([{"role": "tools", "content": body.get("tools", [])}])
    prefix = [block for block in tools + blocks if block[1].get("type") != "thinking"]
    return hashlib.sha256(json.dumps(prefix).encode()).hexdigest()


def list_thinking(body):
    """For each thinking block of an Anthropic body, whether it is behind its own prefix."""
    blocks = list_blocks(body["messages"])
    return [
        block["signature"] == sign(body, blocks[:at])
        for at, (_, block) in enumerate(blocks)
        if block["type"] == "thinking"
    ]
