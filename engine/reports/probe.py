"""Finds out which shapes of an update reach a model, from refusals and counts of prompt tokens.

There are two short chats: a later turn, and a tool loop. Each is sent plain, and then once in each
shape with two updates in it, one after the greeting and one at the end. The model's reply is
ignored. A shape is carried if the prompt grew by at least the text of both updates.

For example, the plain chat counts 30 tokens, and the text of one update 60. A shape whose request
counts 150 or more is carried. One that counts 100 is dropped, since an update was lost.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from turncontext.context import TurnContext
from turncontext.dialects import ChatCompletions
from turncontext.fragments.base import Item
from turncontext.fragments.extras import Section
from turncontext.reports.probe_client import ChatClient, ProbeError, Refusal
from turncontext.wire.chat import CHAT
from turncontext.wire.shape import Shape

Verdict = Literal["carried", "dropped", "refused"]

# The best comes first. A role of its own keeps an update apart from what users and tools say. A
# user message is last, since in a tool loop it makes some templates erase the turn's reasoning.
_SHAPES = (
    Shape(CHAT, "developer", "before"),
    Shape(CHAT, "system", "before"),
    Shape(CHAT, "user", "inline"),
    Shape(CHAT, "user", "before"),
)

# The text of an update. It must take more tokens than a block's markers and two message headers,
# or those could make up for a lost update.
_FILLER = " ".join(["one two three four five six seven eight nine ten"] * 6)
_FILLER_WORDS = len(_FILLER.split())
_FIRST_CONTEXT = TurnContext(extra={"a": Section(_FILLER)})
_SECOND_CONTEXT = TurnContext(extra={"a": Section(_FILLER), "b": Section(_FILLER)})

_CALL_ID = "call00001"  # Mistral's templates insist on nine letters or digits.
_TOOL_NAME = "now"
_TOOL: Item = {
    "type": "function",
    "function": {
        "name": _TOOL_NAME,
        "description": "The time.",
        "parameters": {"type": "object", "properties": {}},
    },
}


class Trial(NamedTuple):
    """How one shape fared in each of the two chats."""

    shape: Shape
    later_turn: Verdict
    tool_loop: Verdict | None  # None if the server takes no tool loop at all

    @property
    def verdict(self) -> Verdict:
        """The worse of the two verdicts."""
        verdicts = (self.later_turn, self.tool_loop)
        if "refused" in verdicts:
            return "refused"
        if "dropped" in verdicts:
            return "dropped"
        return "carried"


class _Chat(NamedTuple):
    """A greeting from the user, and what comes around it."""

    has_system_prompt: bool
    after_greeting: Sequence[Item] = ()
    tools: Sequence[Item] = ()
    greeting: str = "Hi."
    shape: Shape | None = None  # of the two updates, or None for a plain chat

    def build_messages(self, request_number: int) -> list[Item]:
        # Some servers count only the tokens that their cache lacks, so no two requests begin alike.
        label = f"{request_number:02}"
        opening = []
        if self.has_system_prompt:
            opening.append(CHAT.build_message("system", f"{label} Be brief."))
        opening.append(CHAT.build_message("user", f"{label} {self.greeting}"))
        if self.shape is None:
            return [*opening, *self.after_greeting]
        dialect = ChatCompletions(role=self.shape.role, placement=self.shape.placement)
        history = [*dialect.prepare(opening, _FIRST_CONTEXT), *self.after_greeting]
        return dialect.request(dialect.prepare(history, _SECOND_CONTEXT))


def probe_server(client: ChatClient) -> list[Trial]:
    """Try every shape, and return the trials with the most desirable shape first.

    Raises:
        ProbeError: The server cannot be reached, refuses a plain chat, or gives no usable counts.
    """
    chat = _Chat(has_system_prompt=True, after_greeting=_build_later_turn())
    answer = _send(client, chat)
    if isinstance(answer, Refusal):  # Some templates take no system prompt.
        chat = chat._replace(has_system_prompt=False)
        answer = _send(client, chat)
    chat_tokens = _require_count(answer)
    update_tokens = 2 * _measure_filler(client, chat.has_system_prompt)

    loop = _Chat(chat.has_system_prompt, after_greeting=_build_tool_loop(), tools=[_TOOL])
    loop_answer = _send(client, loop)
    if isinstance(loop_answer, Refusal):  # Some servers take calls and results, but no tool list.
        loop = loop._replace(tools=())
        loop_answer = _send(client, loop)

    trials = []
    for shape in _SHAPES:
        later_turn = _judge(client, chat._replace(shape=shape), chat_tokens + update_tokens)
        tool_loop = None
        if not isinstance(loop_answer, Refusal):
            tool_loop = _judge(client, loop._replace(shape=shape), loop_answer + update_tokens)
        trials.append(Trial(shape, later_turn, tool_loop))

    if any(trial.verdict == "refused" for trial in trials):
        # A server that broke down halfway seems to refuse too. Check that it still answers.
        _require_count(_send(client, chat))
    return trials


def choose_shape(trials: list[Trial]) -> Shape | None:
    """Return the first shape that was carried in every chat tried, or None."""
    for trial in trials:
        if trial.verdict == "carried":
            return trial.shape
    return None


def _build_later_turn() -> list[Item]:
    return [CHAT.build_reply("Hello."), CHAT.build_message("user", "Hi.")]


def _build_tool_loop() -> list[Item]:
    [reply] = CHAT.build_calls(_TOOL_NAME, [_CALL_ID])
    [call] = CHAT.read(reply).calls
    # The reply gets an empty text, since a chat template may fail on content that is null.
    return [CHAT.replace_content(reply, ""), CHAT.build_result(call, "Noon.")]


def _measure_filler(client: ChatClient, has_system_prompt: bool) -> int:
    """Return how many tokens the text of one update takes on this server."""
    short = _require_count(_send(client, _Chat(has_system_prompt)))
    long = _require_count(_send(client, _Chat(has_system_prompt, greeting=f"Hi. {_FILLER}")))
    if long - short < _FILLER_WORDS // 2:
        raise ProbeError(
            f"the server's usage does not follow the prompt: it counts {short} tokens for a "
            f"greeting, and {long} with {_FILLER_WORDS} words more"
        )
    return long - short


def _judge(client: ChatClient, chat: _Chat, tokens_if_carried: int) -> Verdict:
    answer = _send(client, chat)
    if isinstance(answer, Refusal):
        return "refused"
    if answer < tokens_if_carried:
        return "dropped"
    return "carried"


def _send(client: ChatClient, chat: _Chat) -> int | Refusal:
    return client.count_tokens(chat.build_messages, chat.tools)


def _require_count(answer: int | Refusal) -> int:
    if isinstance(answer, Refusal):
        raise ProbeError(f"the server refuses a chat that holds no update: {answer.reason}")
    return answer
