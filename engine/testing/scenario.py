"""`Scenario`: builds a conversation's story step by step, and plays it against a harness."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Self

from turncontext.context import TurnContext, require_context
from turncontext.fragments.base import Fragment, Item
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.internal import Ending
from turncontext.testing.errors import BrokenPromise, Unsupported
from turncontext.testing.harness import OPT_IN_ABILITIES, Driver, MakeHarness, Traits
from turncontext.testing.losses import check_saved_compaction
from turncontext.testing.requests import dump_json
from turncontext.testing.runner import Runner, Transcript
from turncontext.testing.samples import START
from turncontext.testing.session_harness import SessionHarness
from turncontext.testing.skips import report_lack
from turncontext.testing.source import write_imports, write_value
from turncontext.testing.steps import (
    ChangeStep,
    CompactStep,
    CrashStep,
    ExpectCopiesStep,
    ExpectQuietStep,
    ExpectSentStep,
    ExpectStep,
    ExpectTextStep,
    ForkStep,
    InjectStep,
    ModelErrorStep,
    ReasonStep,
    ReleaseStep,
    RequiresStep,
    ResumeStep,
    RewriteStep,
    RollbackStep,
    SpawnStep,
    Step,
    SwitchStep,
    ToolCallStep,
    TurnStep,
    UndoStep,
    drop_reloads_after_compactions,
    play_steps,
    trace_plot,
)
from turncontext.testing.turn import Cue, change_settings, has_reply_with_thinking

_MAX_CALLS = 100


@dataclass(frozen=True, repr=False)
class Scenario:
    """A story that `run` plays against a harness, checking every promise on every request.

    A scenario never changes. Each method that adds a step returns a longer scenario, or raises
    `InvalidValue` if the step has a bad argument or cannot come next. `str()` gives the Python that
    builds the scenario.

    Attributes:
        context: The settings at the start. The default has a model, permissions, project
            instructions and an environment.
        name: What a `Report` calls it.
    """

    context: TurnContext = START
    name: str | None = field(default=None, kw_only=True)
    steps: tuple[Step, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        require_context(self.context)

    def requires(self, ability: str) -> Self:
        """Skip the story unless the harness names `ability` in its `supports`."""
        if ability not in OPT_IN_ABILITIES:
            raise invalid("ability", ability, " or ".join(OPT_IN_ABILITIES))
        return self._add(RequiresStep(ability))

    def reason(self) -> Self:
        """Have the model think before each later reply, in its format's own way.

        A harness that never sends thinking back fails if its bodies ask for thinking, or if its
        `supports` has "reasoning". Otherwise it skips the story.
        """
        return self._add(ReasonStep())

    def change(self, **settings: Any) -> Self:
        """Change fields of the `TurnContext` between turns. None removes a section."""
        return self._add(ChangeStep(settings))

    def turn(self, text: str | None = None) -> Self:
        """Have the user send a message. The model answers after any tool calls that follow.

        Args:
            text: Leave it out to get a numbered text, which the kit follows through later requests.
        """
        _require_optional_text("text", text)
        return self._add(TurnStep(text))

    def tool_call(
        self,
        output: str | None = None,
        *,
        compact: bool = False,
        steer: bool = False,
        calls: int = 1,
        **settings: Any,
    ) -> Self:
        """Have the model call the tool in this turn, so that another request follows.

        Args:
            output: What the tool returns. Leave it out to get a numbered text, as in `turn`.
            compact: The history is compacted before the next request.
            steer: The user types more during the first call.
            calls: How many calls the model makes at once, from 1 to 100.
            settings: Fields of the `TurnContext` that change during the first call.
        """
        _require_optional_text("output", output)
        _require_call_count(calls)
        return self._add(ToolCallStep(output, compact, steer, settings, calls))

    def spawn(self, **settings: Any) -> Self:
        """Have the model call a tool that runs a sub-agent, whose settings differ by `settings`.

        The sub-agent calls a tool, compacts and answers.
        """
        return self._add(SpawnStep(settings))

    def model_error(self) -> Self:
        """Make the latest request fail. The harness may retry it, or give the turn up."""
        return self._add(ModelErrorStep())

    def crash(self, calls: int = 1) -> Self:
        """Have the model make tool calls, and the process die in the last. `resume` comes next."""
        _require_call_count(calls)
        return self._add(CrashStep(calls))

    def resume(self, *, bare: bool = False) -> Self:
        """Load the conversation as a new process would.

        Args:
            bare: The harness must also have stored the last settings that it was given.
        """
        return self._add(ResumeStep(bare))

    def compact(self, *, summariser: bool = False) -> Self:
        """Have the harness compact between turns.

        Args:
            summariser: Give the harness a function from a request to a summary, and not a summary.
        """
        return self._add(CompactStep(summariser))

    def rewrite(self, edit: Callable[[list[Item]], list[Item]]) -> Self:
        """Replace the history with `edit(history)`, as a foreign compactor or a store does.

        If `edit` has a parameter `dialect`, it is given the harness's.
        """
        return self._add(RewriteStep(edit))

    def rollback(self, turns: int = 1) -> Self:
        """Take back the last turns. The settings stay as they are."""
        return self._add(RollbackStep(turns))

    def undo(self, turns: int = 1) -> Self:
        """Take back the last turns, and bring back the settings with which the first one began."""
        return self._add(UndoStep(turns))

    def fork(self) -> Self:
        """Go on in a copy of the conversation."""
        return self._add(ForkStep())

    def switch(self) -> Self:
        """Move to the other side of the latest fork, and keep the current settings."""
        return self._add(SwitchStep())

    def inject(self, fragment: Fragment) -> Self:
        """Have the harness add an event fragment between turns."""
        if not isinstance(fragment, Fragment):
            raise invalid("fragment", fragment, "a Fragment, such as InternalContext(…)")
        return self._add(InjectStep(fragment))

    def release(self, source: str) -> Self:
        """End the durable context, such as a goal, that was injected for `source`."""
        checked_source = Ending.of(source).source
        return self._add(ReleaseStep(checked_source))

    def expect_sent(self, section: str, *more: str) -> Self:
        """Expect that the latest request added updates of these sections, and of no others."""
        return self._add(ExpectSentStep((section, *more)))

    def expect_quiet(self) -> Self:
        """Expect that the latest request added nothing about any section."""
        return self._add(ExpectQuietStep())

    def expect_copies(self, section: str, count: int) -> Self:
        """Expect that the whole latest request speaks of `section` this many times."""
        return self._add(ExpectCopiesStep(section, count))

    def expect_text(self, text: str, count: int = 1) -> Self:
        """Expect `text` this many times in the latest request's messages and tool outputs."""
        return self._add(ExpectTextStep(text, count))

    def expect(self, check: Callable[[list[Item]], object]) -> Self:
        """Expect that `check`, given a copy of the latest request, returns None or a true value."""
        return self._add(ExpectStep(check))

    def run(self, make_harness: MakeHarness = SessionHarness) -> Transcript:
        """Play the story against a new harness, and return what it sent.

        If a resume or a fork follows a compaction at once, a second harness plays the story without
        it, and both must send the same texts.

        Args:
            make_harness: A class or function that takes an empty folder and returns a harness.

        Raises:
            BrokenPromise: A request is wrong. A note lists the steps up to it, as it does on any
                error of the harness's own.
            Unsupported: The harness lacks something that the story needs.
            InvalidValue: The story has no turn, or the harness is not one.
        """
        __tracebackhide__ = True
        if not any(isinstance(step, TurnStep) for step in self.steps):
            raise InvalidValue("this scenario has no turn, so there is no request to check")
        try:
            transcript = self._play(make_harness)
        except Unsupported:
            raise
        except Exception:
            if ReasonStep() in self.steps and not _uses_thinking(make_harness):
                raise report_lack(["reasoning"]) from None
            raise

        uninterrupted = replace(self, steps=drop_reloads_after_compactions(self.steps))
        if uninterrupted.steps != self.steps:
            expected = uninterrupted._play(make_harness).requests
            if failure := check_saved_compaction(transcript.requests, expected):
                failure.add_note(f"\nIt happened in these steps:\n{transcript}")
                raise failure
        return transcript

    def __str__(self) -> str:
        values: list[object] = [step.collect_arguments() for step in self.steps]
        opening = "Scenario()"
        if self.context != START:
            values.append(self.context)
            opening = f"Scenario({write_value(self.context)})"
        calls = [f"    .{step.write_call()}" for step in self.steps]
        return "\n".join(
            [*write_imports(values), "", "scenario = (", f"    {opening}", *calls, ")"]
        )

    def __repr__(self) -> str:
        return f"<Scenario {self.name or 'without a name'}, {len(self.steps)} step(s)>"

    def _play(self, make_harness: MakeHarness) -> Transcript:
        __tracebackhide__ = True
        with ExitStack() as cleanup:
            driver = Driver(cleanup, make_harness)
            needs = [need for step in self.steps for need in step.list_needs()]
            if missing := driver.traits.find_missing(needs):
                raise report_lack(missing)
            runner = Runner(driver, self._list_contexts(driver.traits))
            try:
                play_steps(runner, self.steps)
            except Unsupported:
                raise
            except Exception as error:
                error.add_note(f"\nIt happened at the last of these steps:\n{runner.transcript}")
                raise
            return runner.transcript

    def _add(self, step: Step) -> Self:
        if settings := step.get_settings():
            change_settings(self.context, settings)  # raises on an unknown field or a bad value
        if objection := step.find_objection(trace_plot(self.steps)):
            raise InvalidValue(f"step {len(self.steps) + 1}, {step.name}(): {objection}")
        return replace(self, steps=(*self.steps, step))

    def _list_contexts(self, traits: Traits) -> list[TurnContext]:
        """Return the first settings, and those after each step that changes some."""
        contexts = [traits.restrict(self.context)]
        for step in self.steps:
            if settings := step.get_settings():
                contexts.append(change_settings(contexts[-1], settings))
        return contexts


def _uses_thinking(make_harness: MakeHarness) -> bool:
    """Whether the harness says so, asks for thinking, or sends some back in its next request.

    Otherwise it may be written for a model that does not think, and has no thinking to lose.
    """
    with ExitStack() as cleanup:
        driver = Driver(cleanup, make_harness)
        traits = driver.traits
        if "reasoning" in traits.supports:
            return True
        runner = Runner(driver, [traits.restrict(START)])
        runner.model_reasons = True
        cues = [Cue()] if traits.has("tool_call") else []
        # A harness that waives P3 may keep thinking only until its turn ends.
        needs_next_turn = not cues or "P3" in traits.waives
        try:
            script = runner.run_turn(None, cues).script
            if needs_next_turn and script.has_finished:
                script = runner.run_turn(None, []).script
        except BrokenPromise:
            return False  # It took the reasoning for the reply, and left the call unrun.
    for received in script.requests:
        body = received.request.body
        if body is not None and body.asks_for_thinking and "P3" not in traits.waives:
            return True
        if has_reply_with_thinking(dump_json(received.request.items)):
            return True
    return False


def _require_optional_text(name: str, text: object) -> None:
    has_words = isinstance(text, str) and text.strip()
    if text is not None and not has_words:
        raise invalid(name, text, "some text, or None")


def _require_call_count(calls: object) -> None:
    if type(calls) is not int or not 1 <= calls <= _MAX_CALLS:
        raise invalid("calls", calls, f"1 to {_MAX_CALLS}")
