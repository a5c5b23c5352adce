"""Signed thinking goes only behind the prefix that it was made after."""

import pytest
from msgspec.structs import replace

from turncontext.wire.anthropic import ANTHROPIC
from turncontext.wire.binding import find_unbound
from turncontext.wire.chat import CHAT
from turncontext.wire.converse import CONVERSE
from turncontext.wire.request import build_request
from turncontext.wire.shape import Shape


def build_thinking_reply(format, signature):
    reply = format.build_reply("Done.")
    block = {"type": "thinking", "thinking": "Hm.", "signature": signature}
    if format is CHAT:
        return reply | {"thinking_blocks": [block]}
    if format is CONVERSE:
        block = {"reasoningContent": {"redactedContent": signature.encode()}}
    return format.to_json(reply | {"content": [block, *reply["content"]]})


@pytest.mark.parametrize("format", [ANTHROPIC, CHAT, CONVERSE], ids=lambda format: format.name)
def test_only_the_thinking_after_a_change_is_left_out(format):
    shape = Shape(format, "user")

    def read(second_input):
        raws = []
        for text, signature in (("One.", "first"), (second_input, "second"), ("Three.", "third")):
            raws += [format.build_input([text]), build_thinking_reply(format, signature)]
        return shape.read(raws)

    earlier = build_request(shape, read("Two."), "before")
    history = read("Changed.")
    unbound = find_unbound(format, history, build_request(shape, history, "before"), earlier)
    assert unbound == [history[3], history[5]]

    marked = [replace(message, is_unbound=message in unbound) for message in history]
    request = build_request(shape, marked, "before")
    assert request[:2] == earlier[:2]
    assert request[3] == request[5] == format.build_reply("Done.")
