"""Plays steps against a harness, and has every request judged."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import isfunction, signature
from itertools import count
from typing import Any

from turncontext.context import TurnContext, render_context, require_context
from turncontext.dialects import Dialect
from turncontext.testing import steps as s
from turncontext.testing.driver import Driver
from turncontext.testing.errors import BrokenPromise, Unsupported
from turncontext.testing.expectations import unmet
from turncontext.testing.history import shown_as_aborted
from turncontext.testing.judge import Judge
from turncontext.testing.mentions import in_force
from turncontext.testing.needs import restricted, unmet_needs
from turncontext.testing.obligations import Obligations
from turncontext.testing.protocol import Harness, MakeHarness
from turncontext.testing.readers import reader_for
from turncontext.testing.script import ReceivedRequest, Script
from turncontext.testing.sent import dialect_of, read_request
from turncontext.testing.transcript import Transcript, sent_text, step_line
from turncontext.testing.turn import Turn
from turncontext.wire.items import require_items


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
    owed: Obligations = field(default_factory=Obligations)
    context: TurnContext | None = None  # the last that the harness was given


class _Performance:
    def __init__(self, driver: Driver, context: TurnContext, steps: Sequence[s.Step]) -> None:
        self._driver, self._traits = driver, driver.traits
        self._context = restricted(context, self._traits)
        contexts = [self._context]
        for step in steps:
            if isinstance(step, s.ChangeSettings | s.ToolCall | s.Spawn):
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
                summary = f"Summary {next(self._numbers)}."
                summariser = partial(self._summarised, summary)
                self._call("compact", summariser if step.summariser else summary)
                branch.owed = branch.owed.compacted()
            case s.Rewrite():
                self._call("rewrite", _in_dialect(step.edit, self._traits.dialect))
                branch.owed = branch.owed.compacted()
            case s.Rollback():
                if isinstance(step, s.Undo):
                    self._restore_settings(len(branch.owed.turns) - step.turns + 1)
                self._call("rollback", step.turns)
                # A harness that compacts just before a request may still have that to do.
                is_due = branch.owed.rewritten and not self._traits.strict
                restored = branch.owed.after_rollback(step.turns)
                branch.owed = restored.compacted() if is_due else restored
            case s.Inject():
                self._call("inject", step.fragment)
                branch.owed = replace(branch.owed, sources=branch.owed.sources.after(step.fragment))
            case s.Release():
                self._call("release", step.source)
                sources = branch.owed.sources.released(step.source)
                branch.owed = replace(branch.owed, sources=sources)
            case s.Fork():
                self._fork()
            case s.Switch():
                self._branch, self._other = self._other, branch
                self._branch.owed = self._branch.owed.beside(branch.owed)
            case s.Resume():
                self._call("resume")
                if step.bare and branch.context is not None:
                    self._check_kept(branch.context, self._call("saved_context"), "a bare resume")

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
        self._branch = _Branch(self._driver.adopt(harness), parent.owed, parent.context)

    def _summarised(self, summary: str, request: Iterable[object]) -> str:
        """The summariser. Its summary may repeat whatever it is shown."""
        items, owed = list(require_items(request)), self._branch.owed
        shown = self._reader.read(read_request(items, dialect_of(items, self._traits.dialect)))
        previewed = filter(self._traits.covers, in_force(shown.mentions) - owed.in_force)
        self._branch.owed = replace(owed, previewed=owed.previewed.union(previewed))
        return summary

    def _restore_settings(self, turn: int) -> None:
        __tracebackhide__ = True
        self._context = self._branch.owed.turns[turn - 1].context
        self._check_kept(self._context, self._call("context_at", turn), f"context_at({turn})")

    def _check_kept(self, given: TurnContext, returned: object, by: str) -> None:
        __tracebackhide__ = True
        saved = restricted(require_context(returned), self._traits)
        before, after = render_context(given), render_context(saved.replace(wording=given.wording))
        for section in sorted({*before, *after}):
            was, now = before.get(section), after.get(section)
            if (was and was.text) != (now and now.text):
                problem = f"{section} was {'changed' if now else 'lost'} by {by}"
                raise BrokenPromise("P5", problem, section)

    def _turn(self, start: s.StartTurn, rest: list[s.Step]) -> None:
        __tracebackhide__ = True
        scripted = [step for step in rest if isinstance(step, s.InTurn)]
        script = Script(
            deque(scripted),
            self._numbers,
            lambda now, call: self._changed(now, call.settings),
            self._traits.dialect,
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
        began_with, self._context, branch = self._context, turn.context, self._branch
        for one in (script, *script.sub_agents.values()):
            if one.ignored:
                raise Unsupported(f"the harness lacks {one.ignored}")
            if one.misuse:
                raise BrokenPromise("harness", one.misuse) from error
        branch.owed = branch.owed.starting_turn(began_with)
        self._judge_turn(script, rest)
        if script.crashed or (script.requests and not script.requests[-1].answered):
            if not self._traits.strict:
                compacted = any(received.rewritten for received in script.requests)
                branch.owed = branch.owed.turn_given_up(compacted=compacted)
        elif error is not None:
            raise error
        elif not all(one.finished for one in (script, *script.sub_agents.values())):
            problem = "run_turn returned early: call turn.respond until it gives a message"
            raise BrokenPromise("harness", problem)
        else:
            branch.owed = branch.owed.given(script.new_texts, kept=script.new_texts)

    def _judge_turn(self, script: Script, rest: list[s.Step]) -> None:
        """Go through the turn's steps again, each with the requests that followed it."""
        __tracebackhide__ = True
        requests, done, latest = deque(script.requests), 0, None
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
                if done in script.sub_agents:
                    self._judge_sub_agent(script.sub_agents[done])
            while requests and requests[0].step == done:
                latest = self._judged(self._branch, requests.popleft())

    def _judge_sub_agent(self, script: Script) -> None:
        __tracebackhide__ = True
        parent = self._branch
        own = _Branch(parent.harness, parent.owed.of_a_sub_agent().starting_turn(self._context))
        for received in script.requests:
            self.transcript.lines.append("    sub-agent" + " compact" * received.rewritten)
            self._judged(own, received)
            if failure := shown_as_aborted(received.sent, parent.owed):
                raise failure
        parent.owed = parent.owed.beside(own.owed)
        self.transcript.lines.append("    parent")

    def _judged(self, branch: _Branch, received: ReceivedRequest) -> Judge:
        __tracebackhide__ = True
        owed = branch.owed.compacted() if received.rewritten else branch.owed
        judge = Judge(self._reader, self._traits, self._typed, owed, received)
        self.transcript.requests.append(received.sent.items)
        self.transcript.lines[-1] += sent_text(judge.sent)
        if failure := judge.first_failure():
            raise failure
        branch.owed, branch.context = judge.owed_afterwards(), received.context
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


def _in_dialect(edit: Callable[..., Any], dialect: Dialect | None) -> Callable[..., Any]:
    takes_one = dialect is not None and isfunction(edit) and "dialect" in signature(edit).parameters
    return partial(edit, dialect=dialect) if takes_one else edit
