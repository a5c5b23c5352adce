"""The ways of telling a model its settings that the benchmarks on a real server compare."""

from typing import NamedTuple

from turncontext import TurnContext, TurnContextItem, build_settings_update_items
from turncontext.integrations import ChatCompletions

SHAPES = ("inline", "before", "after", "rewritten")
SYSTEM = "You are an assistant. Answer in a few words."


class Turn(NamedTuple):
    context: TurnContext
    user: str
    reply: str = "OK."  # scripted, so that every shape has the same history


def requests(turns, shape):
    """The Chat Completions messages of each turn's request."""
    messages = [{"role": "system", "content": SYSTEM}]
    for turn in turns:
        messages.append({"role": "user", "content": turn.user})
        if shape == "rewritten":
            yield [{"role": "system", "content": _system_prompt(turn.context)}, *messages[1:]]
        else:
            dialect = ChatCompletions(placement=shape)
            messages = dialect.prepare(messages, turn.context)
            yield dialect.request(messages)
        messages = [*messages, {"role": "assistant", "content": turn.reply}]


def _system_prompt(context):
    items = build_settings_update_items(TurnContextItem(), context)
    return "\n\n".join([SYSTEM, *(part["text"] for item in items for part in item["content"])])
