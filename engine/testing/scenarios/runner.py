"""Plays steps against a harness, and has every request judged."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from turncontext.context import TurnContext, require_context
from turncontext.statements import statements_of
from turncontext.testing.assertions.mentions import reader_for
from turncontext.testing.errors import BrokenPromise, Unsupported
from turncontext.testing.harnesses.driver import Driver
from turncontext.testing.harnesses.protocol import Harness, MakeHarness
from turncontext.testing.harnesses.turn import ReceivedRequest, Script, Turn
from turncontext.testing.scenarios import steps as s
from turncontext.testing.scenarios.expectations import unmet
from turncontext.testing.scenarios.judge import Judge
from turncontext.testing.scenarios.needs import restricted, unmet_needs
from turncontext.testing.scenarios.obligations import Obligations
from turncontext.testing.scenarios.transcript import Transcript, sent_text, step_line


def play(context: TurnContext, steps: Sequence[s.Step], make: MakeHarness) -> Transcript:
    __tracebackhide__ = True
    with ExitStack() as stack:
        driver = Driver(stack, make)
        if missing := unmet_needs(steps, driver.traits):
            raise Unsupported(f"the harness lacks {', '.join(missing)}")
        run = _Performance(driver, context, steps)
        try:
            for group in _grouped(steps):
                run.play(group)
        except Unsupported:
            raise
        except Exception as error:
            error.add_note(f"\nIt happened at the last of these steps:\n{run.transcript}")
            raise
        return run.transcript


@dataclass
class _Branch:
    harness: Harness
    memory: Obligations = field(default_factory=Obligations)
    context: TurnContext | None = None  # the last that the harness was given


class _Performance:
    def __init__(self, driver: Driver, context: TurnContext, steps: Sequence[s.Step]) -> None:
        self._driver, self._traits = driver, driver.traits
        self._context = restricted(context, self._traits)
        contexts = [self._context]
        for step in steps:
            if isinstance(step, s.ChangeSettings | s.ToolCall):
                contexts.append(self._changed(contexts[-1], step.settings))
        self._reader = reader_for(contexts, self._traits.states)
        self._typed: set[str] = set()
        self._branch = self._other = _Branch(driver.first)
        self._numbers = count(1)
        self.transcript = Transcript()

    def play(self, group: list[s.Step]) -> None:
        __tracebackhide__ = True
        step, branch = group[0], self._branch
        self.transcript.lines.append(step_line(step))
        match step:
            case s.StartTurn():
                self._turn(step, group[1:])
            case s.ChangeSettings():
                self._context = self._changed(self._context, step.settings)
            case s.Compact():
                self._call("compact", f"Summary {next(self._numbers)}.")
                branch.memory = branch.memory.compacted()
            case s.Rewrite():
                self._call("rewrite", step.edit)
                branch.memory = branch.memory.compacted()
            case s.Rollback():
                self._call("rollback", step.turns)
                # A harness that compacts just before a request may still have that to do.
                is_due = branch.memory.rewritten and not self._traits.strict
                restored = branch.memory.after_rollback(step.turns)
                branch.memory = restored.compacted() if is_due else restored
            case s.Inject():
                self._call("inject", step.fragment)
            case s.Fork():
                self._fork()
            case s.Switch():
                self._branch, self._other = self._other, branch
                self._branch.memory = self._branch.memory.beside(branch.memory)
            case s.Resume():
                self._call("resume")
                if step.bare:
                    self._check_saved_settings()

    def _call(self, method: str, *arguments: object) -> Any:
        __tracebackhide__ = True
        return self._driver.call(self._branch.harness, method, *arguments)

    def _changed(self, context: TurnContext, settings: Mapping[str, Any]) -> TurnContext:
        return restricted(s.changed(context, settings), self._traits)

    def _fork(self) -> None:
        parent, harness = self._branch, self._call("fork")
        if harness is parent.harness or not hasattr(harness, "run_turn"):
            raise BrokenPromise("harness", f"fork() must return a new harness, not {harness!r}")
        self._other = parent
        self._branch = _Branch(self._driver.adopt(harness), parent.memory, parent.context)

    def _check_saved_settings(self) -> None:
        __tracebackhide__ = True
        given = self._branch.context
        if given is None:
            return
        saved = restricted(require_context(self._call("saved_context")), self._traits)
        before, after = statements_of(given), statements_of(saved.replace(wording=given.wording))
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
        self._typed.add(text.strip())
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
        branch = self._branch
        branch.memory = branch.memory.starting_turn()
        self._judge_turn(script, rest)
        if script.crashed or (script.exchanges and not script.exchanges[-1].answered):
            if not self._traits.strict:
                compacted = any(exchange.rewritten for exchange in script.exchanges)
                branch.memory = branch.memory.turn_given_up(compacted=compacted)
        elif error is not None:
            raise error
        elif not script.finished:
            problem = "run_turn returned early: call turn.respond until it gives a message"
            raise BrokenPromise("harness", problem)
        else:
            branch.memory = branch.memory.given(script.new_texts, kept=script.new_texts)

    def _judge_turn(self, script: Script, rest: list[s.Step]) -> None:
        """Go through the turn's steps again, each with the requests that followed it."""
        __tracebackhide__ = True
        exchanges, done, latest = deque(script.exchanges), 0, None
        for step in (None, *rest):
            if isinstance(step, s.Expectation):
                if latest and (failure := unmet(step, latest.request, latest.said, latest.sent)):
                    raise failure
                continue
            if step is not None:
                done += 1
                if done > script.done:
                    return  # the harness gave the turn up
                self.transcript.lines.append(step_line(step))
            while exchanges and exchanges[0].step == done:
                latest = self._judged(exchanges.popleft())

    def _judged(self, exchange: ReceivedRequest) -> Judge:
        __tracebackhide__ = True
        branch = self._branch
        memory = branch.memory.compacted() if exchange.rewritten else branch.memory
        judge = Judge(self._reader, self._traits, self._typed, memory, exchange)
        self.transcript.requests.append(exchange.request)
        self.transcript.lines[-1] += sent_text(judge.sent)
        if failure := judge.first_failure():
            raise failure
        branch.memory, branch.context = judge.memory_afterwards(), exchange.context
        return judge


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
