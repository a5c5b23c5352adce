"""Reads each API's request as Responses items, and applies its ordering rules.

`wire_rules` has the other rules. Neither imports anything from turncontext, so that the dialects
are not judged by their own code.
"""

import re

from tests.integrations import converse_api
from tests.integrations.wire_rules import Refused, check

# Pictures are read as this text, so that their place in the conversation is checked too.
PICTURE = "[picture]"
_PICTURE_OF = {"input_text": "input_image", "text": "image_url"}


def read(api, body, earlier=()):
    """The system prompt and the conversation. `earlier` is history that the server holds."""
    readers = {"responses": _responses, "chat": _chat, "anthropic": _anthropic, "gemini": _gemini}
    readers["converse"] = converse_api.read
    if api == "gemini":
        body = _in_camel_case(body)
    check(api, body)
    system, items = readers[api](body)
    items = [*earlier, *items]
    if not items:
        raise Refused("the conversation is empty")
    _check_pairs(items)
    return system, items


def _in_camel_case(body):
    """Gemini takes a field in either spelling. LiteLLM sends some in snake case."""

    def respell(record):
        return {re.sub("_(.)", lambda m: m[1].upper(), key): record[key] for key in record}

    turns = [one | {"parts": list(map(respell, one.get("parts", ())))} for one in body["contents"]]
    return respell(body) | {"contents": turns}


def message(role, texts):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": t} for t in texts]}


def _call(call_id, name):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": "{}"}


def _output(call_id, output):
    return {"type": "function_call_output", "call_id": call_id, "output": str(output)}


def _add_text(items, start, text):
    """Neighbouring texts of the turn that begins at `start` make one message."""
    if len(items) > start and items[-1]["type"] == "message":
        items[-1]["content"] += text["content"]
    else:
        items.append(text)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _texts(content, kind):
    for block in _blocks(content):
        if block["type"] == _PICTURE_OF.get(kind):
            yield PICTURE
        elif isinstance(content, str) or block["type"] == kind:
            yield block["text"]
        else:
            raise Refused(f"a part has the type {block['type']}; expected {kind}")


def _require_role(role, *allowed):
    if role not in allowed:
        raise Refused(f"a message has the role {role}; expected one of {allowed}")


def _check_pairs(items):
    waiting = []
    for item in items:
        if item["type"] == "function_call":
            waiting.append(item["call_id"])
        elif item["type"] == "function_call_output":
            if item["call_id"] not in waiting:
                raise Refused(f"the result of {item['call_id']} follows no such call")
            waiting.remove(item["call_id"])
        elif waiting and item.get("role") not in (None, "assistant"):
            raise Refused(f"a {item['role']} message comes between {waiting[0]} and its result")
    if waiting:
        raise Refused(f"the call {waiting[0]} has no result")


def _responses(body):
    given = body.get("input", [])
    items = []
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        if item.get("type") == "additional_tools":
            _require_role(item["role"], "developer")
            items.append(item)
        elif "role" in item:
            _require_role(item["role"], "user", "assistant", "developer", "system")
            if unknown := set(item) - {"type", "role", "content", "id", "status", "phase"}:
                raise Refused(f"a message has the unknown fields {unknown}")
            if not item.get("id", "msg").startswith(("msg", "item")):
                raise Refused(f"a message has the id {item['id']}, which the server never gave out")
            kind = "output_text" if item["role"] == "assistant" else "input_text"
            items.append(message(item["role"], _texts(item["content"], kind)))
        elif item["type"] in ("function_call", "custom_tool_call"):
            items.append(_call(item["call_id"], item["name"]))
        elif item["type"] in ("function_call_output", "custom_tool_call_output"):
            items.append(_output(item["call_id"], item["output"]))
        else:
            items.append(item)
    return body.get("instructions"), items


def _chat(body):
    items = []
    for turn in body["messages"]:
        _require_role(turn["role"], "user", "assistant", "developer", "system", "tool")
        if turn["role"] == "tool":
            items.append(_output(turn["tool_call_id"], turn["content"]))
        elif turn["role"] != "assistant" or turn.get("content"):
            items.append(message(turn["role"], _texts(turn["content"], "text")))
        items += [_call(c["id"], c["function"]["name"]) for c in turn.get("tool_calls") or ()]
    return None, items


def _anthropic(body):
    items = []
    roles = [None, *(turn["role"] for turn in body["messages"]), None]
    for before, turn, after in zip(roles, body["messages"], roles[2:], strict=False):
        role = turn["role"]
        _require_role(role, "user", "assistant", "system")
        if role == "system" and "with-system" not in body["model"]:
            raise Refused("this model takes no system turn among the messages")
        if role == "system" and (before not in ("user", "system") or after == "user"):
            raise Refused(f"a system turn stands between {before} and {after}")
        if not turn["content"]:
            raise Refused("a turn is empty")
        start = len(items)
        for block in _blocks(turn["content"]):
            if block["type"] in ("server_tool_use", "web_search_tool_result"):
                items.append({"type": "web_search_call"})
            elif block["type"] == "tool_use":
                items.append(_call(block["id"], block["name"]))
            elif block["type"] == "tool_result":
                items.append(_output(block["tool_use_id"], block["content"]))
            elif block["type"] == "compaction":
                items += [{"type": "compaction"}] if block["content"] else []
            elif block["type"] == "thinking":
                items.append({"type": "reasoning"})
            elif block["type"] in ("tool_addition", "tool_removal"):
                _require_role(role, "system")
            elif block["type"] == "image":
                _add_text(items, start, message(role, [PICTURE]))
            elif block["type"] != "fallback":
                _add_text(items, start, message(role, _texts([block], "text")))
    return body.get("system"), items


def _gemini(body):
    items, waiting, calls = [], [], 0
    for turn in body["contents"]:
        role = turn.get("role", "user")
        _require_role(role, "user", "model")
        responses = [part for part in turn["parts"] if "functionResponse" in part]
        if len(responses) != len(waiting):
            raise Refused(f"a turn has {len(responses)} responses to {len(waiting)} calls")
        start = len(items)
        for part in turn["parts"]:
            if "functionCall" in part:
                calls += 1
                waiting.append(f"call_{calls}")
                items.append(_call(waiting[-1], part["functionCall"]["name"]))
            elif "functionResponse" in part:
                items.append(_output(waiting.pop(0), part["functionResponse"]["response"]))
            elif "executableCode" in part or "codeExecutionResult" in part:
                items.append({"type": "code_interpreter_call"})
            elif part.get("thought"):
                items.append({"type": "reasoning"})
            else:
                text = PICTURE if "inlineData" in part else part["text"]
                _add_text(items, start, message("assistant" if role == "model" else role, [text]))
    return body.get("systemInstruction"), items
