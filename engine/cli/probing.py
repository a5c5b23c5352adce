"""Finds out which shapes of an update reach a model, from refusals and prompt token counts.

Each short chat is sent plain, and then with two updates in each shape. The updates arrived if the
prompt grew by as many tokens as their text takes.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Literal, NamedTuple

from turncontext.context import TurnContext
from turncontext.fragments.base import Item
from turncontext.fragments.errors import TurnContextError
from turncontext.fragments.extras import Section
from turncontext.integrations import ChatCompletions

Verdict = Literal["carried", "dropped", "refused"]


class ProbeError(TurnContextError):
    """The server gave nothing to judge by."""


class Refusal(NamedTuple):
    reason: str


# From a request's messages and tools to the server's count of its prompt tokens.
CountTokens = Callable[[list[Item], list[Item]], int | Refusal]


class Shape(NamedTuple):
    role: Literal["developer", "system", "user"]
    placement: Literal["before", "inline"]


# The best first. A role of its own keeps an update apart from what users and tools say, and a user
# message in a tool loop makes some templates erase the turn's reasoning.
SHAPES = (
    Shape("developer", "before"),
    Shape("system", "before"),
    Shape("user", "inline"),
    Shape("user", "before"),
)


class Trial(NamedTuple):
    shape: Shape
    later_turn: Verdict
    tool_loop: Verdict | None  # None if the server takes no tool loop at all

    @property
    def verdict(self) -> Verdict:
        seen = (self.later_turn, self.tool_loop)
        return "refused" if "refused" in seen else "dropped" if "dropped" in seen else "carried"


# It must outweigh a block's markers and two message headers, or they could pass for a lost block.
_FILLER = " ".join(["one two three four five six seven eight nine ten"] * 6)
_FIRST = TurnContext(extra={"a": Section(_FILLER)})
_SECOND = TurnContext(extra={"a": Section(_FILLER), "b": Section(_FILLER)})

_GREETING = {"role": "user", "content": "Hi."}
_LATER_TURN: list[Item] = [{"role": "assistant", "content": "Hello."}, _GREETING]
_CALL_ID = "call00001"  # Mistral's templates insist on nine letters or digits
_CALL = {"id": _CALL_ID, "type": "function", "function": {"name": "now", "arguments": "{}"}}
_TOOL_LOOP: list[Item] = [
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _CALL_ID, "content": "Noon."},
]
_NO_PARAMETERS = {"type": "object", "properties": {}}
_TOOL = {
    "type": "function",
    "function": {"name": "now", "description": "The time.", "parameters": _NO_PARAMETERS},
}


class _Chat(NamedTuple):
    """A greeting and what follows it."""

    rest: list[Item]
    has_system_prompt: bool
    tools: list[Item]

    def messages(self, number: int, shape: Shape | None, padding: str) -> list[Item]:
        # Some servers count only what their cache lacks, so no two requests begin alike.
        label = f"{number:02} "
        messages: list[Any] = [{"role": "user", "content": f"{label}Hi.{padding}"}]
        if self.has_system_prompt:
            messages.insert(0, {"role": "system", "content": f"{label}Be brief."})
        if shape is None:
            return messages + self.rest
        dialect = ChatCompletions(role=shape.role, placement=shape.placement)
        messages = dialect.prepare(messages, _FIRST) + self.rest
        return dialect.request(dialect.prepare(messages, _SECOND))


class _Prober:
    def __init__(self, count_tokens: CountTokens) -> None:
        self._count_tokens = count_tokens
        self._numbers: Iterator[int] = count(1)

    def send(self, chat: _Chat, shape: Shape | None = None, padding: str = "") -> int | Refusal:
        return self._count_tokens(chat.messages(next(self._numbers), shape, padding), chat.tools)

    def first_taken(self, preferred: _Chat, fallback: _Chat) -> tuple[_Chat, int | Refusal]:
        tokens = self.send(preferred)
        if isinstance(tokens, Refusal):
            return fallback, self.send(fallback)
        return preferred, tokens

    def filler_tokens(self, chat: _Chat) -> int:
        greeting = chat._replace(rest=[])
        short, long = (_required(self.send(greeting, padding=p)) for p in ("", f" {_FILLER}"))
        if long - short < len(_FILLER.split()) // 2:
            raise ProbeError(
                f"the server's usage does not follow the prompt: it counts {short} tokens for a "
                f"greeting, and {long} with {len(_FILLER.split())} words more"
            )
        return long - short

    def judge(self, chat: _Chat, shape: Shape, needed: int) -> Verdict:
        tokens = self.send(chat, shape)
        if isinstance(tokens, Refusal):
            return "refused"
        return "carried" if tokens >= needed else "dropped"


def probe(count_tokens: CountTokens) -> list[Trial]:
    prober = _Prober(count_tokens)
    chat = _Chat(_LATER_TURN, has_system_prompt=True, tools=[])
    chat, answer = prober.first_taken(chat, chat._replace(has_system_prompt=False))
    chat_tokens = _required(answer)
    growth = 2 * prober.filler_tokens(chat)
    loop = chat._replace(rest=_TOOL_LOOP)
    loop, loop_tokens = prober.first_taken(loop._replace(tools=[_TOOL]), loop)

    trials = []
    for shape in SHAPES:
        trial = Trial(shape, prober.judge(chat, shape, chat_tokens + growth), None)
        if not isinstance(loop_tokens, Refusal):
            trial = trial._replace(tool_loop=prober.judge(loop, shape, loop_tokens + growth))
        trials.append(trial)
    if any(trial.verdict == "refused" for trial in trials):
        _required(prober.send(chat))  # a server that broke down halfway seems to refuse too
    return trials


def recommended(trials: list[Trial]) -> Shape | None:
    return next((trial.shape for trial in trials if trial.verdict == "carried"), None)


def _required(answer: int | Refusal) -> int:
    if isinstance(answer, Refusal):
        raise ProbeError(f"the server refuses a chat that holds no update: {answer.reason}")
    return answer
