"""`Turn`: the user, the model, the tool and the settings, as a harness meets them in one turn."""

from collections import deque
from collections.abc import Iterable
from copy import deepcopy

from msgspec.structs import replace

from turncontext.context import TurnContext
from turncontext.fragments.base import Item
from turncontext.testing.errors import BrokenPromise, Crash, ModelError
from turncontext.testing.script import ReceivedRequest, Script
from turncontext.testing.sent import dialect_of, read_request, with_known_roles
from turncontext.testing.steps import Die, FailRequest, Spawn, ToolCall
from turncontext.wire.items import require_items
from turncontext.wire.replies import calls_reply, text_reply

_MOST_UNSCRIPTED_REQUESTS = 10


class Turn:
    """What `Harness.run_turn` is given. Its methods may be called from any one thread at a time.

    text: the user's message.
    context: the settings now. Read it before every request, since a tool call may change it.
    """

    TOOL = "work"  # the one tool that the model calls; it takes no arguments

    def __init__(self, text: str, context: TurnContext, script: Script) -> None:
        self.text, self.context, self._script = text, context, script

    def respond(self, request: Iterable[object], *, parallel: bool = False) -> list[Item]:
        """The model. It gives a list of one message: a tool call, or the text that ends the turn.

        With `parallel` it may make several calls, which in Responses are an item each. It raises
        `ModelError` where the scenario has the request fail. The request is judged after the turn,
        so no failed check passes through the harness.
        """
        script = self._script
        if script.crashed:
            raise Crash("the process has died")
        self._note_what_was_left_undone()
        items = deepcopy(list(require_items(request)))
        sent = with_known_roles(read_request(items, dialect_of(items, script.dialect)))
        received = ReceivedRequest(
            sent, self.context, script.done, script.rewritten, script.new_texts
        )
        script.requests.append(received)
        script.rewritten, script.new_texts = False, []
        if not script.steps:
            script.finished = True
            script.new_texts.append(text := f"Reply {next(script.numbers)}.")
            return [text_reply(sent.shape.format, text)]
        step = script.steps.popleft()
        script.done += 1
        if isinstance(step, FailRequest):
            next(script.numbers)
            received.answered = False
            script.new_texts += received.new_texts  # a retry has to hold them too
            raise ModelError("the model is unavailable")
        if isinstance(step, Spawn):
            script.spawning, step = step, ToolCall()
        if step.calls > 1 and not parallel:
            script.ignored, step = "parallel_calls", replace(step, calls=1)
        script.calling, script.open_calls = step, step.calls
        ids = [f"call_{next(script.numbers)}" for _ in range(step.calls)]
        return calls_reply(sent.shape.format, self.TOOL, ids)

    def run_tool(self) -> str:
        """The tool, to be run once for each call. It raises `Crash` where the scenario has one."""
        script = self._script
        if script.calling is None or not script.open_calls:
            raise BrokenPromise("harness", "turn.run_tool() was called with no call open")
        step, is_first = script.calling, script.open_calls == script.calling.calls
        script.open_calls -= 1
        if isinstance(step, Die) and not script.open_calls:
            script.crashed = True
            raise Crash("the process died during a tool call")
        number = next(script.numbers)
        if not isinstance(step, Die):
            if is_first:  # so that whatever is added too soon comes between two results
                self.context = script.apply(self.context, step)
                script.input = f"Steering {number}." if step.steer else None
            if step.compact and not script.open_calls:
                script.summary = f"Summary {number}."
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

    def take_task(self) -> "Turn | None":
        """Ask before you add each tool output. If there is a turn, run it in a sub-agent."""
        script = self._script
        step, script.spawning = script.spawning, None
        if step is None:
            return None
        # What a sub-agent inherited by mistake shows most clearly once it has compacted.
        own = Script(deque([ToolCall(compact=True)]), script.numbers, script.apply, script.dialect)
        own.new_texts.append(task := f"Task {next(script.numbers)}.")
        script.sub_agents[script.done] = own
        return Turn(task, script.apply(self.context, step), own)

    def history_rewritten(self) -> None:
        """Say that the harness trimmed or summarised of its own accord before the next request."""
        self._script.rewritten = True

    def _note_what_was_left_undone(self) -> None:
        script = self._script
        if script.open_calls:
            script.misuse = "a tool call was not run: call turn.run_tool() for each call"
        if script.summary is not None:
            script.ignored = "mid_turn_compaction"
        if script.input is not None:
            script.ignored = "steer"
        if script.spawning is not None:
            script.ignored = "spawn"
        unscripted = sum(request.step == script.done for request in script.requests)
        if script.finished and unscripted > _MOST_UNSCRIPTED_REQUESTS:
            raise BrokenPromise("harness", "the turn goes on after the model's last message")
