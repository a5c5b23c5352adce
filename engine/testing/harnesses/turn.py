"""`Turn`: the user, the model, the tool and the settings, as a harness meets them in one turn."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field

from turncontext.context import TurnContext
from turncontext.fragments.base import Item
from turncontext.testing.assertions.mentions import readable_items
from turncontext.testing.errors import BrokenPromise, Crash, ModelError
from turncontext.testing.scenarios.steps import Die, FailRequest, InTurn, ToolCall

_MOST_UNSCRIPTED_REQUESTS = 10


@dataclass
class ReceivedRequest:
    """One request as it arrived, and what happened around it."""

    request: list[Item]
    context: TurnContext
    step: int  # how many of the turn's scripted steps came before it
    rewritten: bool
    new_texts: list[str]  # given to the harness since the request before
    answered: bool = True


@dataclass
class Script:
    """The kit's side of a turn: what is still to happen, and what has happened."""

    steps: deque[InTurn]
    numbers: Iterator[int]  # makes every call id and text of a run unique
    apply: Callable[[TurnContext, ToolCall], TurnContext]
    exchanges: list[ReceivedRequest] = field(default_factory=list)
    new_texts: list[str] = field(default_factory=list)
    done: int = 0
    open_call: ToolCall | Die | None = None
    summary: str | None = None
    input: str | None = None
    rewritten: bool = False
    crashed: bool = False
    finished: bool = False
    misuse: str | None = None
    ignored: str | None = None  # an operation that the harness never asked about


class Turn:
    """What `Harness.run_turn` is given. Its methods may be called from any one thread at a time.

    text: the user's message.
    context: the settings now. Read it before every request, since a tool call may change it.
    """

    TOOL = "work"  # the one tool that the model calls; it takes no arguments

    def __init__(self, text: str, context: TurnContext, script: Script) -> None:
        self.text, self.context, self._script = text, context, script

    def respond(self, request: Iterable[object]) -> list[Item]:
        """The model: one `function_call`, or one assistant message, which ends the turn.

        It raises `ModelError` where the scenario has the request fail. The request is judged
        after the turn, so no failed check passes through the harness.
        """
        script = self._script
        if script.crashed:
            raise Crash("the process has died")
        self._note_what_was_left_undone()
        exchange = ReceivedRequest(
            deepcopy(readable_items(request)),
            self.context,
            script.done,
            script.rewritten,
            script.new_texts,
        )
        script.exchanges.append(exchange)
        script.rewritten, script.new_texts = False, []
        number = next(script.numbers)
        if not script.steps:
            script.finished = True
            script.new_texts.append(text := f"Reply {number}.")
            content = [{"type": "output_text", "text": text}]
            return [{"type": "message", "role": "assistant", "content": content}]
        step = script.steps.popleft()
        script.done += 1
        if isinstance(step, FailRequest):
            exchange.answered = False
            script.new_texts += exchange.new_texts  # a retry has to hold them too
            raise ModelError("the model is unavailable")
        script.open_call = step
        call_id = f"call_{number}"
        return [{"type": "function_call", "call_id": call_id, "name": self.TOOL, "arguments": "{}"}]

    def run_tool(self) -> str:
        """The tool, to be run once for each call. It raises `Crash` where the scenario has one."""
        script = self._script
        step, script.open_call = script.open_call, None
        if step is None:
            raise BrokenPromise("harness", "turn.run_tool() was called with no call open")
        if isinstance(step, Die):
            script.crashed = True
            raise Crash("the process died during a tool call")
        number = next(script.numbers)
        self.context = script.apply(self.context, step)
        script.summary = f"Summary {number}." if step.compact else None
        script.input = f"Steering {number}." if step.steer else None
        if step.output is not None:
            return step.output
        script.new_texts.append(output := f"Result {number}.")
        return output

    def take_summary(self) -> str | None:
        """Ask after each tool output. If there is a summary, compact before the next request."""
        summary, self._script.summary = self._script.summary, None
        if summary is not None:
            self.history_rewritten()
        return summary

    def take_input(self) -> str | None:
        """Ask after each tool output. It is what the user typed meanwhile, within this turn."""
        script = self._script
        text, script.input = script.input, None
        if text is not None:
            script.new_texts.append(text)
        return text

    def history_rewritten(self) -> None:
        """Say that the harness trimmed or summarised of its own accord before the next request."""
        self._script.rewritten = True

    def _note_what_was_left_undone(self) -> None:
        script = self._script
        if script.open_call is not None:
            script.misuse = "a tool call was not run: call turn.run_tool() for each function_call"
        if script.summary is not None:
            script.ignored = "mid_turn_compaction"
        if script.input is not None:
            script.ignored = "steer"
        unscripted = sum(exchange.step == script.done for exchange in script.exchanges)
        if script.finished and unscripted > _MOST_UNSCRIPTED_REQUESTS:
            raise BrokenPromise("harness", "the turn goes on after the model's last message")
