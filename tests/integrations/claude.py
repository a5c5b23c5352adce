"""Simulates what a newer Claude model remembers between requests: its thinking and its cache.

It follows Anthropic's documented rules, and imports nothing from turncontext. The prompt is one
row of blocks: the tools, the system prompt, and then the messages. A string equals one text block,
and a cache mark is no part of its block.

Thinking
    A signature covers every earlier block that is not thinking. Earlier thinking may have been
    dropped from the start, but not from the middle, and none may have come back. A block that
    fails is refused, or left out if the request asks for `drop_block`. With `thinking` on, a reply
    whose calls the request answers must still have its thinking. That is stricter than the
    documents, which only advise it.

Cache
    A request may have four marks. It writes a prefix only at a mark, and only from 1,024 tokens up.
    It reads the longest stored prefix that ends within 20 blocks of a mark. A run of calls, or of
    results, counts as one block there, except on Bedrock. A read renews the prefix's lifetime.

A token is four bytes of a block's JSON, without its signature.
"""

import hashlib
import json
import math
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

from tests.integrations.wire_rules import Refused

MAX_MARKS = 4
LOOK_BACK = 20
MIN_TOKENS = 1024
LIFETIME_SECONDS = {"5m": 300, "1h": 3600}
# Prices are multiples of that of an input token which the cache has no part in.
WRITE_PRICES = {"5m": 1.25, "1h": 2.0}
READ_PRICE = 0.1

BINDING_BETA = "thinking-binding-controls-2026-08-01"
INLINE_TOOLS_BETA = "inline-tools-2026-09-15"
TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"


class Block(NamedTuple):
    place: str  # "tools", "prompt" for the system prompt, or the role of its message
    fields: dict  # without marks
    lifetime: str | None  # of its mark

    @property
    def kind(self):
        return self.fields.get("type")


class Receipt(NamedTuple):
    """What the model makes of a request that it accepts."""

    usage: dict  # as in a response
    signature: str  # for the thinking of the reply
    thoughts: int  # how many thinking blocks reached the model
    tools: dict  # the definition of each tool on offer, by name


class _Origin(NamedTuple):
    """What came before a thinking block when it was made."""

    prefix: bytes
    signatures: list[str]


class _Entry(NamedTuple):
    lifetime: str
    used_at: float


@dataclass
class Claude:
    on_bedrock: bool = False
    now: float = 0  # Seconds. Only the caller moves this clock.
    _origins: dict = field(default_factory=dict)  # by signature
    _thinking_calls: set = field(default_factory=set)  # ids of calls that came with thinking
    _cache: dict = field(default_factory=dict)  # entries by the digest of their prefix

    def receive(self, body, betas=()):
        """Return the `Receipt` of a request's JSON body. Raises `Refused` in place of a 400."""
        blocks = _list_blocks(body)
        _check_marks(blocks)
        tools = _find_offered_tools(blocks, betas)
        self._check_open_round(body)
        blocks, origin = self._check_thinking(blocks, _asks_to_drop(body, betas))
        signature = f"signed{len(self._origins)}"
        self._origins[signature] = origin
        return Receipt(self._use_cache(body, blocks), signature, len(origin.signatures), tools)

    def note_reply(self, content):
        """Remember which calls were made with thinking."""
        if any(block["type"] == "thinking" for block in content):
            self._thinking_calls.update(_list_call_ids(content))

    def _check_open_round(self, body):
        replies = [turn["content"] for turn in body["messages"] if turn["role"] == "assistant"]
        if not replies or body.get("thinking", {}).get("type", "disabled") == "disabled":
            return
        content = _as_list(replies[-1])
        had_thinking = self._thinking_calls.intersection(_list_call_ids(content))
        if had_thinking and not any(block["type"] == "thinking" for block in content):
            raise Refused("a reply in an open tool round has lost its thinking")

    def _check_thinking(self, blocks, drops):
        """Return the blocks that reach the model, and the origin of its next thinking."""
        prefix = hashlib.sha256()
        signatures = []
        kept = []
        for block in blocks:
            if block.kind != "thinking":
                prefix.update(_encode(block))
            elif self._is_bound(block.fields["signature"], prefix.digest(), signatures):
                signatures.append(block.fields["signature"])
            elif drops:
                continue
            else:
                raise Refused(f"{block.fields['signature']} belongs to a different conversation")
            kept.append(block)
        return kept, _Origin(prefix.digest(), signatures)

    def _is_bound(self, signature, prefix, earlier):
        origin = self._origins.get(signature)
        if origin is None or origin.prefix != prefix:
            return False
        return not earlier or origin.signatures[-len(earlier) :] == earlier

    def _use_cache(self, body, blocks):
        """Read and write the cache, and return the usage."""
        keys = _digest_prefixes(body, blocks)
        sizes = list(accumulate(map(_count_tokens, blocks)))
        marks = [at for at, block in enumerate(blocks) if block.lifetime]
        read = 0
        for mark in marks:
            hit = self._find_hit(blocks, keys, mark)
            if hit is not None:
                self._cache[keys[hit]] = self._cache[keys[hit]]._replace(used_at=self.now)
                read = max(read, sizes[hit])
        written = dict.fromkeys(LIFETIME_SECONDS, 0)
        cached = read
        for mark in marks:
            if sizes[mark] > cached and sizes[mark] >= MIN_TOKENS:
                self._cache[keys[mark]] = _Entry(blocks[mark].lifetime, self.now)
                written[blocks[mark].lifetime] += sizes[mark] - cached
                cached = sizes[mark]
        return {
            "input_tokens": sizes[-1] - cached,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": cached - read,
            "cache_creation": {f"ephemeral_{key}_input_tokens": written[key] for key in written},
        }

    def _find_hit(self, blocks, keys, mark):
        """Return the position at which the longest live prefix within reach of a mark ends."""
        looked_at = 0
        for at in range(mark, -1, -1):
            is_tool_block = blocks[at].kind in ("tool_use", "tool_result")
            is_in_run = at < mark and is_tool_block and blocks[at].kind == blocks[at + 1].kind
            if self.on_bedrock or not is_in_run:
                looked_at += 1
            if looked_at > LOOK_BACK:
                break
            entry = self._cache.get(keys[at])
            if entry and self.now - entry.used_at < LIFETIME_SECONDS[entry.lifetime]:
                return at
        return None


def compute_cost(usage):
    """Return the price of a request's input, in uncached tokens."""
    cost = usage["input_tokens"] + READ_PRICE * usage["cache_read_input_tokens"]
    for lifetime, price in WRITE_PRICES.items():
        cost += price * usage["cache_creation"][f"ephemeral_{lifetime}_input_tokens"]
    return cost


def _as_list(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _list_call_ids(content):
    return [block["id"] for block in content if block["type"] == "tool_use"]


def _list_blocks(body):
    """A mark on the whole request counts as one on its last block."""
    groups = [("tools", body.get("tools")), ("prompt", body.get("system"))]
    groups += [(turn["role"], turn["content"]) for turn in body["messages"]]
    blocks = []
    for place, content in groups:
        blocks += [_read_block(place, fields) for fields in _as_list(content)]
    if body.get("cache_control"):
        blocks[-1] = blocks[-1]._replace(lifetime=body["cache_control"].get("ttl", "5m"))
    return blocks


def _read_block(place, given):
    """A mark inside a result counts as one on the result."""
    fields = {key: value for key, value in given.items() if value is not None}
    mark = fields.pop("cache_control", None)
    lifetime = mark.get("ttl", "5m") if mark else None
    if fields.get("type") == "tool_result":
        parts = [_read_block(place, part) for part in _as_list(fields.get("content"))]
        fields["content"] = [part.fields for part in parts]
        for part in parts:
            lifetime = lifetime or part.lifetime
    return Block(place, fields, lifetime)


def _check_marks(blocks):
    marked = [block for block in blocks if block.lifetime]
    if len(marked) > MAX_MARKS:
        raise Refused("there are more than four cache marks")
    if any(block.kind == "thinking" for block in marked):
        raise Refused("thinking has a cache mark")
    if ("5m", "1h") in pairwise(block.lifetime for block in marked):
        raise Refused("a mark for an hour follows one for five minutes")


def _find_offered_tools(blocks, betas):
    declared = {}
    offered = {}
    for block in blocks:
        if block.place == "tools":
            name = block.fields["name"]
            if name in declared:
                raise Refused(f"two tools have the name {name}")
            declared[name] = block.fields
            if not block.fields.get("defer_loading"):
                offered[name] = block.fields
        elif block.kind in ("tool_addition", "tool_removal"):
            tool = block.fields["tool"]
            if tool["type"] == "tool_definition":
                _require_beta(betas, INLINE_TOOLS_BETA)
                name = tool["definition"]["name"]
                declared[name] = tool["definition"]
            else:
                _require_beta(betas, TOOL_CHANGES_BETA, INLINE_TOOLS_BETA)
                name = tool["name"]
            if name not in declared:
                raise Refused(f"a tool change names {name}, which has no definition")
            if block.kind == "tool_addition":
                offered[name] = declared[name]
            else:
                offered.pop(name, None)
    return offered


def _asks_to_drop(body, betas):
    binding = body.get("thinking", {}).get("block_binding")
    if not binding:
        return False
    _require_beta(betas, BINDING_BETA)
    return binding.get("prefix_mismatch_behavior") == "drop_block"


def _require_beta(betas, *enough):
    if set(betas).isdisjoint(enough):
        raise Refused(f"the request needs the beta {enough[0]}")


def _encode(block):
    return json.dumps([block.place, block.fields], sort_keys=True).encode()


def _count_tokens(block):
    shown = {key: value for key, value in block.fields.items() if key != "signature"}
    return math.ceil(len(json.dumps(shown, ensure_ascii=False).encode()) / 4)


def _digest_prefixes(body, blocks):
    """Return a key for the prefix that ends with each block."""
    thinking = dict(body.get("thinking", {}))
    thinking.pop("block_binding", None)
    # A change of these settings loses the messages, but not the tools or the system prompt.
    settings = json.dumps([thinking, body.get("tool_choice")], sort_keys=True).encode()
    prefix = hashlib.sha256(body["model"].encode())
    keys = []
    for block in blocks:
        if block.place not in ("tools", "prompt"):
            prefix.update(settings)
        prefix.update(_encode(block))
        keys.append(prefix.digest())
    return keys
