"""Writes a scripted reply in each API's format, both whole and as a stream of events."""

from tests.integrations import converse_api
from tests.integrations.wire_rules import MADE_WITH

_SIGNATURE = "c2lnbmVk"
_SEARCH = {"name": "web_search", "input": {"query": "q"}}
_RESPONSES_USAGE = {
    "input_tokens": 10,
    "output_tokens": 1,
    "total_tokens": 11,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 0},
}


def write(api, reply, number, model, receipt=None):
    """A `claude.Receipt` gives an Anthropic reply its signature and its usage."""
    writers = {"responses": _responses, "chat": _chat, "anthropic": _anthropic, "gemini": _gemini}
    writers["converse"] = converse_api.write
    calls = {f"call_{number}_{index}": name for index, name in enumerate(reply.calls)}
    if receipt:
        return _anthropic(reply, calls, number, model, receipt.signature, receipt.usage)
    return writers[api](reply, calls, number, model)


def compacted(items, number):
    """The answer of /responses/compact: the user's messages, then the compaction item."""
    kept = [
        {**item, "id": f"msg_{number}_{index}", "status": "completed"}
        for index, item in enumerate(items)
        if item.get("role") == "user"
    ]
    return {
        "id": f"resp_{number}",
        "object": "response.compaction",
        "created_at": 1,
        "output": [*kept, _compaction_item(number)],
        "usage": _RESPONSES_USAGE,
    }


def _compaction_item(number):
    return {"type": "compaction", "id": f"cmp_{number}", "encrypted_content": f"opaque-{number}"}


def _responses(reply, calls, number, model):
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    done = {"status": "completed"}
    output = [
        {"type": "function_call", "id": f"fc_{key}", "call_id": key, "name": name}
        | {"arguments": reply.arguments, **done}
        for key, name in calls.items()
    ] or [{"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]} | done]
    if reply.thinks:
        thought = {"type": "reasoning", "id": f"rs_{number}", "encrypted_content": _SIGNATURE}
        output = [item | {"id": item["id"] + MADE_WITH + thought["id"]} for item in output]
        output.insert(0, thought | {"summary": []})
    if reply.compacts:
        output.insert(0, _compaction_item(number))
    whole = {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": model,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _RESPONSES_USAGE,
        **done,
    }
    begun = whole | {"output": [], "status": "in_progress", "usage": None}
    events = [("created", {"response": begun})]
    for index, item in enumerate(output):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        events.append(("output_item.added", at | {"item": item | empty}))
        if item["type"] == "message":
            at |= {"content_index": 0, "logprobs": []}
            events.append(("content_part.added", at | {"part": part | {"text": ""}}))
            events.append(("output_text.delta", at | {"delta": reply.text}))
            events.append(("output_text.done", at | {"text": reply.text}))
        elif item["type"] == "function_call":
            events.append(("function_call_arguments.delta", at | {"delta": reply.arguments}))
        events.append(("output_item.done", at | {"item": item}))
    events.append(("completed", {"response": whole}))
    return whole, [
        {"type": f"response.{name}", "sequence_number": index, **fields}
        for index, (name, fields) in enumerate(events)
    ]


def _chat(reply, calls, number, model):
    message = {"role": "assistant", "content": None if calls else reply.text}
    tool_calls = [
        {"id": key, "type": "function", "function": {"name": name, "arguments": "{}"}}
        for key, name in calls.items()
    ]
    delta = dict(message)
    if calls:
        message["tool_calls"] = tool_calls
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(tool_calls)]
    finish = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": model}
    usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11}}
    chunk = head | {"object": "chat.completion.chunk"}
    whole = head | usage | {"object": "chat.completion", "choices": [finish | {"message": message}]}
    return whole, [
        chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        chunk | usage | {"choices": [finish | {"delta": {}}]},
    ]


def _anthropic(reply, calls, number, model, signature=_SIGNATURE, input_usage=None):
    content = [
        {"type": "tool_use", "id": key, "name": name, "input": {}} for key, name in calls.items()
    ] or ([{"type": "text", "text": reply.text}] if reply.text else [])
    if reply.searches:
        content.append({"type": "server_tool_use", "id": "srvtoolu_1"} | _SEARCH)
    if reply.finds:
        found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
        content.insert(0, found)
    if reply.thinks:
        content.insert(0, {"type": "thinking", "thinking": "Hm.", "signature": signature})
    if reply.compacts:
        content.insert(0, {"type": "compaction", "content": "A summary."})
    reason = "tool_use" if calls else "pause_turn" if reply.searches else "end_turn"
    stop = {"stop_reason": reason, "stop_sequence": None}
    usage = {"usage": {"input_tokens": 10, "output_tokens": 1} | (input_usage or {})}
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model} | usage
    events = [{"type": "message_start", "message": head | {"content": []}}]
    for index, block in enumerate(content):
        start, delta = {
            "text": ({"text": ""}, {"type": "text_delta", "text": reply.text}),
            "tool_use": ({}, {"type": "input_json_delta", "partial_json": "{}"}),
            "thinking": ({"signature": ""}, {"type": "signature_delta", "signature": signature}),
            "compaction": ({"content": None}, block | {"type": "compaction_delta"}),
        }.get(block["type"], ({}, None))
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": stop} | usage, {"type": "message_stop"}]
    return head | stop | {"content": content}, events


def _gemini(reply, calls, number, model):
    parts = [
        {"functionCall": {"id": key, "name": name, "args": {}}} for key, name in calls.items()
    ] or [{"text": reply.text}]
    if reply.thinks:
        parts = [
            {"text": "Hm.", "thought": True},
            parts[0] | {"thoughtSignature": _SIGNATURE},
            *parts[1:],
        ]
    whole = {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 1, "totalTokenCount": 11},
        "modelVersion": model,
        "responseId": f"reply-{number}",
    }
    return whole, [whole]
