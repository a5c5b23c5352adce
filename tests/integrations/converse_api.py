"""Bedrock's Converse API for the loopback provider: the rules of a request, and a scripted reply.

Shapes are judged by botocore's own service model. The rules of order are written here.
"""

import functools
import re
from itertools import pairwise

from tests.integrations.wire_rules import Refused

MAX_CACHE_POINTS = 4


@functools.cache
def get_operation():
    import botocore.session

    return (
        botocore.session.Session().get_service_model("bedrock-runtime").operation_model("Converse")
    )


def check_shape(value, shape):
    """Refuse what the service model does not allow, even where boto3 would let it through."""
    from botocore.validate import ParamValidator

    report = ParamValidator().validate(value, shape)
    if report.has_errors():
        raise Refused(report.generate_report())
    _check_strings(value, shape)


def _check_strings(value, shape):
    if shape.type_name == "list":
        for member in value:
            _check_strings(member, shape.member)
    elif shape.type_name == "structure" and not shape.is_document_type:
        for name, field in value.items():
            _check_strings(field, shape.members[name])
    elif shape.type_name == "string":
        limits = shape.metadata
        is_listed = not shape.enum or value in shape.enum
        is_short = len(value) <= limits.get("max", len(value))
        fits = "pattern" not in limits or re.fullmatch(limits["pattern"], value)
        if not (is_listed and is_short and fits):
            raise Refused(f"{value!r} is no {shape.name}")


def read(body):
    """The system prompt, and the conversation as Responses items."""
    keywords = {name: value for name, value in body.items() if name != "model"}  # From the path.
    check_shape({"modelId": "m", **keywords}, get_operation().input_shape)
    turns = body.get("messages", [])
    _check_order([turn["role"] for turn in turns])
    _check_cache_points(body)
    items = []
    waiting = []
    used_ids = set()
    for turn in turns:
        _check_content(turn["content"])
        if turn["role"] == "user":
            _check_results(turn["content"], waiting)
        waiting = _list_open_calls(turn["content"], used_ids)
        items += _read_turn(turn)
    return body.get("system"), items


def _check_order(roles):
    if roles and roles[0] != "user":
        raise Refused("the first turn is not the user's")
    for before, role in pairwise(roles):
        if role == before != "system":
            raise Refused(f"two {role} turns are neighbours")
        if (before, role) in (("assistant", "system"), ("system", "user")):
            raise Refused(f"a {role} turn follows a {before} turn")


def _check_cache_points(body):
    lists = [body.get("system", []), body.get("toolConfig", {}).get("tools", [])]
    lists += [turn["content"] for turn in body.get("messages", [])]
    count = sum("cachePoint" in block for blocks in lists for block in blocks)
    if count > MAX_CACHE_POINTS:
        raise Refused(f"the request has {count} cache points")


def _check_content(blocks):
    said = [block for block in blocks if "cachePoint" not in block]
    if not said:
        raise Refused("a turn is empty")
    if "reasoningContent" in said[-1]:
        raise Refused("a reply ends in reasoning")
    has_document = any("document" in block for block in blocks)
    for block in blocks:
        # Beside a document, Bedrock has accepted text that is only white space.
        if "text" in block and not (block["text"] if has_document else block["text"].strip()):
            raise Refused("a text block is blank")
        if "toolUse" in block and not isinstance(block["toolUse"]["input"], dict):
            raise Refused("a call's input is no JSON object")
        if "toolResult" in block:
            _check_output(block["toolResult"]["content"])


def _check_output(blocks):
    if any(not block.get("text", "not text").strip() for block in blocks):
        raise Refused("a result has blank text")
    if len({"searchResult" in block for block in blocks}) > 1:
        raise Refused("a result mixes search results with other content")


def _check_results(blocks, waiting):
    results = [block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block]
    if sorted(results) != sorted(waiting):
        raise Refused(f"a turn has the results {results} for the calls {waiting}")
    said = [block for block in blocks if "cachePoint" not in block]
    if not all("toolResult" in block for block in said[: len(results)]):
        raise Refused("a result follows other content")


def _list_open_calls(blocks, used_ids):
    open_calls = []
    for block in blocks:
        if "toolUse" in block:
            call_id = block["toolUse"]["toolUseId"]
            if call_id in used_ids:
                raise Refused(f"two calls have the id {call_id}")
            used_ids.add(call_id)
            open_calls.append(call_id)
        elif "toolResult" in block and block["toolResult"]["toolUseId"] in open_calls:
            open_calls.remove(block["toolResult"]["toolUseId"])  # The server ran it.
    return open_calls


def _read_turn(turn):
    items = []
    for block in turn["content"]:
        ((kind, value),) = block.items()
        if kind == "toolUse":
            call = {"call_id": value["toolUseId"], "name": value["name"], "arguments": "{}"}
            items.append({"type": "function_call", **call})
        elif kind == "toolResult":
            output = "\n\n".join(one.get("text") or str(one) for one in value["content"])
            result = {"call_id": value["toolUseId"], "output": output}
            items.append({"type": "function_call_output", **result})
        elif kind == "reasoningContent":
            items.append({"type": "reasoning"})
        elif kind != "cachePoint":
            if not items or items[-1]["type"] != "message":
                items.append({"type": "message", "role": turn["role"], "content": []})
            text = {"text": value, "image": "[picture]"}.get(kind, f"[{kind}]")
            text_type = "output_text" if turn["role"] == "assistant" else "input_text"
            items[-1]["content"].append({"type": text_type, "text": text})
    return items


def write(reply, calls, number, model):
    """The whole response, and no events, since Converse's binary stream is not served."""
    content = [
        {"toolUse": {"toolUseId": call_id, "name": name, "input": {}}}
        for call_id, name in calls.items()
    ] or [{"text": reply.text}]
    if reply.thinks:
        signed = {"reasoningText": {"text": "Hm.", "signature": "c2lnbmVk"}}
        redacted = {"redactedContent": "AP/+aGlkZGVu"}  # The bytes 00 FF FE, and "hidden".
        content = [{"reasoningContent": signed}, {"reasoningContent": redacted}, *content]
    whole = {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "tool_use" if calls else "end_turn",
        "usage": {"inputTokens": 10, "outputTokens": 1, "totalTokens": 11},
        "metrics": {"latencyMs": 1},
    }
    return whole, None
