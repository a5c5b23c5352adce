"""Plays steps against a harness, and has every request judged."""

import asyncio
import inspect
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from turncontext.context import TurnContext
from turncontext.fragments.base import Item
from turncontext.statements import statements_of
from turncontext.testing import steps as s
from turncontext.testing.errors import BrokenPromise, Unsupported
from turncontext.testing.expectations import unmet
from turncontext.testing.harness import Harness, MakeHarness, Traits
from turncontext.testing.judge import Judge, Memory
from turncontext.testing.needs import restricted, unmet_needs
from turncontext.testing.reading import Mention, reader_for
from turncontext.testing.transcript import Transcript, sent_text, step_line
from turncontext.testing.turn import Exchange, Script, Turn


def play(context: TurnContext, steps: Sequence[s.Step], make: MakeHarness) -> Transcript:
    __tracebackhide__ = True
    with ExitStack() as stack:
        stage = Stage(stack, make)
        if missing := unmet_needs(steps, stage.traits):
            raise Unsupported(f"the harness lacks {', '.join(missing)}")
        run = _Run(stage, context, steps)
        try:
            for group in _grouped(steps):
                run.play(group)
        except Unsupported:
            raise
        except Exception as error:
            error.add_note(f"\nIt happened at the last of these steps:\n{run.transcript}")
            raise
        return run.transcript


def traits_of(make: MakeHarness) -> Traits:
    with ExitStack() as stack:
        return Stage(stack, make).traits


class Stage:
    """Makes a harness and calls it, and leaves its folder, loop and closing to `stack`."""

    def __init__(self, stack: ExitStack, make: MakeHarness) -> None:
        self._stack = stack
        folder = stack.enter_context(TemporaryDirectory(prefix="turncontext-"))
        self._loop = asyncio.Runner()  # it makes its event loop only when first used
        stack.callback(self._loop.close)
        self.first = self.adopt(self._finished(make(Path(folder))))
        self.traits = Traits(self.first)

    def adopt(self, harness: Harness) -> Harness:
        if hasattr(harness, "close"):
            self._stack.callback(self.call, harness, "close")
        return harness

    def call(self, harness: Harness, method: str, *arguments: object) -> Any:
        __tracebackhide__ = True
        return self._finished(getattr(harness, method)(*arguments))

    def _finished(self, result: Any) -> Any:
        __tracebackhide__ = True
        return self._loop.run(result) if inspect.iscoroutine(result) else result


@dataclass
class _Branch:
    harness: Harness
    memory: Memory = field(default_factory=Memory)
    request: list[Item] = field(default_factory=list)
    sent: list[Mention] = field(default_factory=list)


class _Run:
    def __init__(self, stage: Stage, context: TurnContext, steps: Sequence[s.Step]) -> None:
        self._stage, self._traits = stage, stage.traits
        self._context = restricted(context, self._traits)
        contexts = [self._context]
        for step in steps:
            if isinstance(step, s.Change | s.ToolCall):
                contexts.append(self._changed(contexts[-1], step.settings))
        self._judge = Judge(reader_for(contexts, self._traits.states), self._traits)
        self._branch = self._other = _Branch(stage.first)
        self._numbers = count(1)
        self.transcript = Transcript()

    def play(self, group: list[s.Step]) -> None:
        __tracebackhide__ = True
        step, branch = group[0], self._branch
        if isinstance(step, s.Expectation):
            return self._expect(step)
        self.transcript.lines.append(step_line(step))
        match step:
            case s.StartTurn():
                self._turn(step, group[1:])
            case s.Change():
                self._context = self._changed(self._context, step.settings)
            case s.Compact():
                self._call("compact", f"Summary {next(self._numbers)}.")
                branch.memory = branch.memory.compacted()
            case s.Rewrite():
                self._call("rewrite", step.edit)
                branch.memory = branch.memory.compacted()
            case s.Rollback():
                self._call("rollback", step.turns)
                branch.memory = branch.memory.after_rollback(step.turns, self._traits.strict)
            case s.Inject():
                self._call("inject", step.fragment)
            case s.Fork():
                self._fork()
            case s.Switch():
                self._branch, self._other = self._other, branch
            case s.Resume():
                self._call("resume")
                if step.bare:
                    self._check_saved_settings()

    def _call(self, method: str, *arguments: object) -> Any:
        __tracebackhide__ = True
        return self._stage.call(self._branch.harness, method, *arguments)

    def _changed(self, context: TurnContext, settings: Mapping[str, Any]) -> TurnContext:
        return restricted(s.changed(context, settings), self._traits)

    def _fork(self) -> None:
        parent, harness = self._branch, self._call("fork")
        if harness is parent.harness or not hasattr(harness, "run_turn"):
            raise BrokenPromise("harness", f"fork() must return a new harness, not {harness!r}")
        self._other = parent
        self._branch = _Branch(self._stage.adopt(harness), parent.memory, parent.request)

    def _check_saved_settings(self) -> None:
        __tracebackhide__ = True
        saved = self._call("saved_context").replace(wording=self._context.wording)
        before, after = statements_of(self._context), statements_of(saved)
        for section in sorted({*before, *after}):
            was, now = before.get(section), after.get(section)
            if (was and was.text) != (now and now.text):
                problem = f"{section} was {'changed' if now else 'lost'} by a bare resume"
                raise BrokenPromise("P5", problem, section)

    def _turn(self, start: s.StartTurn, rest: list[s.Step]) -> None:
        __tracebackhide__ = True
        scripted = [step for step in rest if isinstance(step, s.InTurn)]
        script = Script(
            deque(scripted), self._numbers, lambda now, call: self._changed(now, call.settings)
        )
        text = start.text
        if text is None:
            script.new_texts.append(text := f"Message {next(self._numbers)}.")
        self._judge.typed.add(text.strip())
        turn, error = Turn(text, self._context, script), None
        try:
            self._call("run_turn", turn)
        except Unsupported:
            raise
        except Exception as raised:
            error = raised
        self._context = turn.context
        if script.ignored:
            raise Unsupported(f"the harness lacks {script.ignored}")
        if script.misuse:
            raise BrokenPromise("harness", script.misuse) from error
        self._branch.memory = self._branch.memory.starting_turn()
        self._judge_turn(script, rest)
        gave_up = script.crashed or (script.exchanges and not script.exchanges[-1].answered)
        if error is not None and not gave_up:
            raise error
        if not script.finished and not gave_up:
            problem = "run_turn returned before the model's last message; call turn.respond until "
            raise BrokenPromise("harness", problem + "it gives one")
        self._branch.memory = self._branch.memory.given(script.new_texts)

    def _judge_turn(self, script: Script, rest: list[s.Step]) -> None:
        """Go through the turn's steps again, each with the requests that followed it."""
        __tracebackhide__ = True
        exchanges, done = deque(script.exchanges), 0
        for step in (None, *rest):
            if isinstance(step, s.Expectation):
                self._expect(step)
                continue
            if step is not None:
                done += 1
                if done > script.done:
                    return  # the harness gave the turn up
                self.transcript.lines.append(step_line(step))
            while exchanges and exchanges[0].step == done:
                self._judge_request(exchanges.popleft())

    def _judge_request(self, exchange: Exchange) -> None:
        __tracebackhide__ = True
        branch, judge = self._branch, self._judge
        if exchange.rewritten:
            branch.memory = branch.memory.compacted()
        branch.request, branch.sent = exchange.request, judge.sent(branch.memory, exchange.request)
        self.transcript.requests.append(exchange.request)
        self.transcript.lines[-1] += sent_text(branch.sent)
        if failure := judge.first_failure(branch.memory, exchange):
            raise failure
        branch.memory = judge.remember(branch.memory, exchange)

    def _expect(self, step: s.Expectation) -> None:
        __tracebackhide__ = True
        request = self._branch.request
        if failure := unmet(step, request, self._judge.mentions(request), self._branch.sent):
            raise failure


def _grouped(steps: Sequence[s.Step]) -> list[list[s.Step]]:
    """A turn with all that happens within it, and every other step alone."""
    groups: list[list[s.Step]] = []
    for step in steps:
        in_turn = bool(groups) and isinstance(groups[-1][0], s.StartTurn)
        if in_turn and isinstance(step, s.InTurn | s.Expectation):
            groups[-1].append(step)
        else:
            groups.append([step])
    return groups
