"""The rules that providers enforce on a request's history, beyond the pairing of calls.

It imports nothing from turncontext, so that the mends are not judged by their own code. Where only
some models have a rule, the model's name turns it on.
"""

import json
import re
from itertools import groupby, pairwise

# A Chat model whose template wants the user and the assistant to take turns.
ALTERNATING = "alternating"
# A Gemini model that wants a signature on the first call of each reply.
SIGNING = "gemini-3"
# The id of a Responses item that was made with reasoning ends in this, and that reasoning's id.
MADE_WITH = "_with_"

_THINKING = ("thinking", "redacted_thinking")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


class Refused(Exception):
    """The provider would answer 400."""


def check(api, body):
    """Raise `Refused` if the request breaks a rule of its API."""
    checks = {"responses": _responses, "chat": _chat, "anthropic": _anthropic, "gemini": _gemini}
    if api in checks:
        checks[api](body)


def _require(condition, complaint):
    if not condition:
        raise Refused(complaint)


def _require_json_object(arguments):
    try:
        parsed = json.loads(arguments)
    except (TypeError, ValueError):
        parsed = None
    _require(isinstance(parsed, dict), "a call's arguments are no JSON object")


def _require_ids(ids, pattern):
    for call_id in ids:
        _require(re.fullmatch(pattern, call_id or ""), f"the call id {call_id!r} is ill-formed")
    _require(len(set(ids)) == len(ids), "call ids are not unique")


def _count_cache_marks(value):
    if isinstance(value, list):
        return sum(map(_count_cache_marks, value))
    if not isinstance(value, dict):
        return 0
    inner = [value.get(key) for key in ("system", "tools", "messages", "content")]
    own = 1 if value.get("cache_control") else 0
    return own + _count_cache_marks(inner)


def _responses(body):
    items = body.get("input", [])
    if isinstance(items, str):
        return
    reasoning = set()
    results = {}  # The type of result that the latest call with each id takes.
    for item, following in pairwise([*items, None]):
        kind = item.get("type")
        if kind == "reasoning":
            reasoning.add(item.get("id"))
            _require(_is_from_the_model(following), "reasoning comes without its following item")
        elif kind == "compaction_trigger":
            _require(following is None, "a compaction trigger is not the last item")
        elif kind in ("function_call", "custom_tool_call"):
            _require_ids([item.get("call_id")], ".{1,64}")
            results[item["call_id"]] = f"{kind}_output"
        elif kind in ("function_call_output", "custom_tool_call_output"):
            is_right = results.get(item.get("call_id"), kind) == kind
            _require(is_right, "a result's type is not that of its call")
        if kind == "function_call":
            _require_json_object(item.get("arguments"))
        needed = str(item.get("id")).partition(MADE_WITH)[2]
        _require(not needed or needed in reasoning, "an item comes without its reasoning")


def _is_from_the_model(item):
    if item is None or item.get("type", "").endswith("_output"):
        return False
    return item.get("role", "assistant") == "assistant"


def _chat(body):
    _require(_count_cache_marks(body) <= 4, "there are more than four cache marks")
    waiting = []
    for turn in body["messages"]:
        if turn["role"] == "tool":
            _require(turn.get("tool_call_id") in waiting, "a tool message follows no such call")
            waiting.remove(turn["tool_call_id"])
            continue
        _require(not waiting, "tool messages do not follow their calls at once")
        calls = turn.get("tool_calls")
        _require(calls != [], "the list of tool calls is empty")
        if turn["role"] == "assistant":
            says = any(turn.get(key) for key in ("content", "refusal", "audio", "function_call"))
            _require(says or calls, "a reply has neither content nor calls")
        else:
            _require(turn.get("content") not in (None, []), "a message has no content")
        waiting = [call.get("id") for call in calls or ()]
        _require_ids(waiting, ".{1,40}")
        for call in calls or ():
            if "function" in call:
                _require_json_object(call["function"].get("arguments"))
    if body.get("model") == ALTERNATING:
        for first, second in pairwise(turn["role"] for turn in body["messages"]):
            takes_turns = first != second or first not in ("user", "assistant")
            _require(takes_turns, "the user and the assistant do not alternate")


def _anthropic(body):
    _require(_count_cache_marks(body) <= 4, "there are more than four cache marks")
    # Messages in a row that have one role are one turn.
    turns = [
        (role, [block for message in messages for block in _list_blocks(message["content"])])
        for role, messages in groupby(body["messages"], lambda message: message["role"])
    ]
    blocks = [block for _, turn in turns for block in turn]
    _require_no_blank_text(blocks)
    _require_ids([one.get("id") for one in blocks if one["type"] == "tool_use"], "[A-Za-z0-9_-]+")
    compactions = [block for block in blocks if block["type"] == "compaction"]
    if any(block.get("signature") for block in compactions):
        _require(compactions == blocks[:1], "a signed compaction block is not the first and only")

    waiting = []
    running = set()  # The server's own calls that have no result.
    for role, turn in turns:
        results = [block for block in turn if block["type"] == "tool_result"]
        answered = sorted(str(block.get("tool_use_id")) for block in results)
        _require(answered == sorted(waiting), f"a turn answers {answered}; expected {waiting}")
        _require(results == turn[: len(results)], "something precedes a result in its turn")
        for result in results:
            _check_anthropic_output(result.get("content"))
        waiting = [block["id"] for block in turn if block["type"] == "tool_use"]
        if role == "assistant":
            _check_anthropic_reply(turn, running)
        else:
            _require(not running or results == turn, "text follows the server's own open call")


def _list_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _require_no_blank_text(blocks):
    texts = (block["text"] for block in blocks if block["type"] == "text")
    _require(all(text.strip() for text in texts), "a text block is blank")


def _check_anthropic_output(output):
    if not isinstance(output, list):
        return
    _require_no_blank_text(output)
    kinds = {block["type"] for block in output}
    stands_alone = kinds & {"tool_reference", "search_result"}
    _require(not stands_alone or len(kinds) == 1, f"a result mixes {sorted(kinds)}")


def _check_anthropic_reply(turn, running):
    kinds = [block["type"] for block in turn]
    _require(not kinds or kinds[-1] not in _THINKING, "a reply ends in thinking")
    # This provider never writes two in a row, so something that stood between them is gone.
    _require(("thinking", "thinking") not in pairwise(kinds), "thinking was modified")
    for at, block in enumerate(turn):
        if block["type"] == "tool_use":
            _require(isinstance(block.get("input"), dict), "a call's input is no object")
        elif block["type"] in _SERVER_CALLS:
            running.add(block["id"])
        elif "tool_use_id" in block:
            _require(block["tool_use_id"] in running, "the server's result follows no such call")
            running.remove(block["tool_use_id"])
        elif block["type"] == "fallback":
            is_left_out = not running and {*_THINKING, "tool_use"}.isdisjoint(kinds[:at])
            _require(is_left_out, "thinking or an open call precedes a fallback")


def _gemini(body):
    previous_role = None
    for turn in body["contents"]:
        role = turn.get("role", "user")
        parts = turn.get("parts")
        _require(parts and all(parts), "a turn or a part is empty")
        texts = [part["text"] for part in parts if "text" in part]
        _require(role == "model" or all(texts), "the user's text is empty")
        has_responses = any("functionResponse" in part for part in parts)
        _require(not (has_responses and texts), "function responses share a turn with text")
        calls = [part for part in parts if "functionCall" in part]
        _require(all(part["functionCall"].get("name") for part in calls), "a call has no name")
        if calls:
            _require(previous_role == "user", "a function call must follow a user turn")
        if calls and SIGNING in body.get("model", ""):
            _require(calls[0].get("thoughtSignature"), "a reply's first call has no signature")
        previous_role = role
