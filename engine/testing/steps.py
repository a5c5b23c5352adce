"""The steps of a scenario. One class holds all that the kit knows of each.

A step has the name of the `Scenario` method that adds it, and that method says what it means:
`crash()` adds a `CrashStep`, whose tag is "crash". The class says where the step may stand, what it
needs of a harness, how it is played, how it is written down and how it can be made simpler.

There are four kinds:

- A `TurnStep` starts a turn.
- A `ModelStep` is something that the model does within that turn. It becomes a `Cue`.
- An `Expectation` is about the latest request of that turn.
- An `Operation` happens between turns.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from dataclasses import replace as replace_fields
from functools import partial
from inspect import isfunction, signature
from typing import Any

import msgspec
from msgspec.structs import replace

from turncontext.fragments.base import Fragment, Item
from turncontext.fragments.blocks import find_section_blocks
from turncontext.testing.edits import add_compaction_item
from turncontext.testing.errors import BrokenPromise, make_printable
from turncontext.testing.judge import Judge
from turncontext.testing.runner import Branch, Runner
from turncontext.testing.source import select_changed_fields, write_arguments
from turncontext.testing.turn import Cue, change_settings


@dataclass
class Plot:
    """Where a story stands after some steps, as far as that is known without playing it.

    Attributes:
        turns: For each turn of the current branch, whether it surely ended well.
        other_turns: The same for the other side of the latest fork, or None if there is no fork.
        is_in_turn: The model can still act in the latest turn.
        has_crashed: The process has died, and has not been resumed.
    """

    turns: list[bool] = field(default_factory=list)
    other_turns: list[bool] | None = None
    is_in_turn: bool = False
    has_crashed: bool = False


class Step(msgspec.Struct, frozen=True):
    """What every step can be asked. The defaults suit a step that stands between turns."""

    @property
    def name(self) -> str:
        """The name of the `Scenario` method that adds it."""
        return str(self.__struct_config__.tag)

    def get_settings(self) -> Mapping[str, Any]:
        """Return the fields of the `TurnContext` that it changes."""
        return getattr(self, "settings", {})

    def list_needs(self) -> list[str]:
        """Return the abilities and the `TurnContext` fields that a harness must have for it."""
        return [self.name, *self.get_settings()]

    def find_objection(self, plot: Plot) -> str | None:
        """Return why it cannot come next in the story, or None if it can."""
        if plot.has_crashed:
            return "after crash() comes resume()"
        return None

    def is_fair(self, plot: Plot) -> bool:
        """Whether a random story may have it next: it acts, and correct harnesses agree on how."""
        return True

    def advance(self, plot: Plot) -> None:
        """Update `plot` with what it does."""
        plot.is_in_turn = False

    def simplify(self) -> Iterator["Step"]:
        """Yield plainer steps that the explorer can try in its place."""
        settings = self.get_settings()
        for kept in settings:
            yield replace(self, settings={kept: settings[kept]})
        for dropped in settings:
            yield replace(self, settings={key: settings[key] for key in settings if key != dropped})

    def collect_arguments(self) -> dict[str, Any]:
        """Return the arguments of the `Scenario` method that adds it, without the defaults."""
        arguments = select_changed_fields(self)
        arguments.pop("settings", None)
        return {**arguments, **self.get_settings()}

    def write_call(self) -> str:
        """Return the call that adds it to a scenario, such as `rollback(2)`."""
        first_field = next(iter(self.__struct_fields__), None)
        return f"{self.name}({write_arguments(self.collect_arguments(), first_field)})"

    def describe(self) -> str:
        """Return its line in a transcript."""
        return make_printable(self.write_call().removesuffix("()"), 80)


class Operation(Step, frozen=True):
    """A step between turns."""

    def play(self, runner: Runner) -> None:
        """Call the harness, and update what its next request owes."""
        raise NotImplementedError


class InTurnStep(Step, frozen=True):
    """A step that belongs to the turn before it."""

    def find_objection(self, plot: Plot) -> str | None:
        if not plot.is_in_turn:
            return "it must follow turn(), tool_call() or model_error()"
        return None

    def advance(self, plot: Plot) -> None:
        """Leave the turn open."""


class ModelStep(InTurnStep, frozen=True):
    """The model's answer to one request, other than the text that ends the turn."""

    def build_cue(self) -> Cue:
        """Return what the scripted model and tool are to do."""
        raise NotImplementedError

    def describe(self) -> str:
        return "  " + super().describe()


class Expectation(InTurnStep, frozen=True):
    """Something that a scenario expects of the latest request, beyond the promises."""

    def verify(self, latest: Judge) -> None:
        """Raise `BrokenPromise` if the request does not meet it."""
        raise NotImplementedError

    def _build_failure(
        self, found: str, section: str | None = None, index: int | None = None
    ) -> BrokenPromise:
        return BrokenPromise("expectation", f"{self.write_call()}: {found}", section, index)


# A turn, and what the model does in it


class TurnStep(Step, frozen=True, tag="turn"):
    text: str | None = None

    def list_needs(self) -> list[str]:
        if self.text is not None and find_section_blocks(self.text):
            return ["look_alike"]
        return []

    def advance(self, plot: Plot) -> None:
        plot.turns.append(True)
        plot.is_in_turn = True

    def simplify(self) -> Iterator[Step]:
        yield TurnStep()

    def describe(self) -> str:
        if self.text is None:
            return self.name
        return f'{self.name} "{make_printable(self.text, 40)}"'

    def play(self, runner: Runner, within: Sequence[InTurnStep]) -> None:
        """Have the harness run the turn, and then judge its requests step by step."""
        __tracebackhide__ = True
        cues = [step.build_cue() for step in within if isinstance(step, ModelStep)]
        played = runner.run_turn(self.text, cues)
        runner.judge_next_requests(played)
        for step in within:
            if isinstance(step, Expectation):
                if played.latest is not None:
                    step.verify(played.latest)
            elif played.cues_judged == played.script.cues_used:
                break  # the harness gave the turn up before this step
            else:
                played.cues_judged += 1
                runner.transcript.lines.append(step.describe())
                runner.judge_next_requests(played)
        runner.end_turn(played)


class ToolCallStep(ModelStep, frozen=True, tag="tool_call"):
    output: str | None = None
    compact: bool = False
    steer: bool = False
    settings: Mapping[str, Any] = {}
    calls: int = 1

    def list_needs(self) -> list[str]:
        needs = super().list_needs()
        if self.calls > 1:
            needs.append("parallel_calls")
        if self.compact:
            needs.append("mid_turn_compaction")
        if self.steer:
            needs.append("steer")
        return needs

    def simplify(self) -> Iterator[Step]:
        yield from super().simplify()
        yield replace(self, compact=False)
        yield replace(self, steer=False)
        yield replace(self, calls=1)
        yield ChangeStep(self.settings)

    def describe(self) -> str:
        words = [self.name]
        if self.calls > 1:
            words.append(f"x{self.calls}")
        if self.compact:
            words.append("compact")
        if self.steer:
            words.append("steer")
        if self.settings:
            words += ["change", *self.settings]
        return "  " + " ".join(words)

    def build_cue(self) -> Cue:
        return Cue(
            calls=self.calls,
            output=self.output,
            settings=self.settings,
            steers=self.steer,
            compacts=self.compact,
        )


class SpawnStep(ModelStep, frozen=True, tag="spawn"):
    settings: Mapping[str, Any] = {}

    def list_needs(self) -> list[str]:
        return [*super().list_needs(), "tool_call"]

    def describe(self) -> str:
        return "  " + " ".join([self.name, *self.settings])

    def build_cue(self) -> Cue:
        return Cue(sub_agent_settings=self.settings)


class ModelErrorStep(ModelStep, frozen=True, tag="model_error"):
    def advance(self, plot: Plot) -> None:
        plot.turns[-1] = False

    def build_cue(self) -> Cue:
        return Cue(fails=True)


class CrashStep(ModelStep, frozen=True, tag="crash"):
    calls: int = 1

    def list_needs(self) -> list[str]:
        needs = [self.name, "tool_call", "resume"]
        if self.calls > 1:
            needs.append("parallel_calls")
        return needs

    def advance(self, plot: Plot) -> None:
        plot.turns[-1] = False
        plot.is_in_turn = False
        plot.has_crashed = True

    def simplify(self) -> Iterator[Step]:
        yield CrashStep()

    def build_cue(self) -> Cue:
        return Cue(calls=self.calls, crashes=True)


# Operations between turns


class RequiresStep(Operation, frozen=True, tag="requires"):
    ability: str

    def list_needs(self) -> list[str]:
        return [self.ability]

    def play(self, runner: Runner) -> None:
        """Do nothing: the needs of all steps are checked before the first is played."""


class ReasonStep(Operation, frozen=True, tag="reason"):
    def list_needs(self) -> list[str]:
        return ["reasoning"]

    def play(self, runner: Runner) -> None:
        runner.model_reasons = True


class ChangeStep(Operation, frozen=True, tag="change"):
    settings: Mapping[str, Any]

    def list_needs(self) -> list[str]:
        return [*self.settings, *self.settings.get("always_state", ())]

    def is_fair(self, plot: Plot) -> bool:
        return bool(self.settings)

    def describe(self) -> str:
        return " ".join([self.name, *self.settings])

    def play(self, runner: Runner) -> None:
        runner.context = change_settings(runner.context, self.settings)


class HistoryOperation(Operation, frozen=True):
    """An operation that a harness may refuse on a conversation with no turn."""

    def is_fair(self, plot: Plot) -> bool:
        return bool(plot.turns)


class CompactStep(HistoryOperation, frozen=True, tag="compact"):
    summariser: bool = False

    def list_needs(self) -> list[str]:
        if self.summariser:
            return [self.name, "summariser"]
        return [self.name]

    def play(self, runner: Runner) -> None:
        __tracebackhide__ = True
        summary = f"Summary {next(runner.numbers)}."

        def summarise(request: Iterable[object]) -> str:
            runner.note_summariser_request(request)
            return summary

        runner.call("compact", summarise if self.summariser else summary)
        runner.branch.owed = runner.branch.owed.rewrite()


class RewriteStep(HistoryOperation, frozen=True, tag="rewrite"):
    edit: Callable[..., list[Item]]

    def list_needs(self) -> list[str]:
        if self.edit is add_compaction_item:
            return [self.name, "provider_compaction"]
        return [self.name]

    def play(self, runner: Runner) -> None:
        __tracebackhide__ = True
        edit = self.edit
        takes_dialect = isfunction(edit) and "dialect" in signature(edit).parameters
        if takes_dialect and runner.traits.dialect is not None:
            edit = partial(edit, dialect=runner.traits.dialect)
        runner.call("rewrite", edit)
        # The edit is the scenario's, so the harness is not to blame if it takes the system prompt.
        runner.branch.owed = replace_fields(runner.branch.owed.rewrite(), system_prompt=())


class ResumeStep(HistoryOperation, frozen=True, tag="resume"):
    bare: bool = False

    def list_needs(self) -> list[str]:
        if self.bare:
            return [self.name, "saved_context"]
        return [self.name]

    def find_objection(self, plot: Plot) -> str | None:
        return None

    def advance(self, plot: Plot) -> None:
        super().advance(plot)
        plot.has_crashed = False

    def simplify(self) -> Iterator[Step]:
        yield ResumeStep()

    def play(self, runner: Runner) -> None:
        __tracebackhide__ = True
        runner.call("resume")
        given = runner.branch.last_context
        if self.bare and given is not None:
            runner.require_same_settings(given, runner.call("saved_context"), "a bare resume")


class InjectStep(HistoryOperation, frozen=True, tag="inject"):
    fragment: Fragment

    def play(self, runner: Runner) -> None:
        __tracebackhide__ = True
        runner.call("inject", self.fragment)
        owed = runner.branch.owed
        if owed.system_prompt is None:  # An event that opens the history would pass for one.
            owed = replace_fields(owed, system_prompt=())
        runner.branch.owed = replace_fields(owed, sources=owed.sources.inject(self.fragment))


class ReleaseStep(Operation, frozen=True, tag="release"):
    source: str

    def play(self, runner: Runner) -> None:
        __tracebackhide__ = True
        runner.call("release", self.source)
        owed = runner.branch.owed
        runner.branch.owed = replace_fields(owed, sources=owed.sources.release(self.source))


class RollbackStep(Operation, frozen=True, tag="rollback"):
    turns: int = 1

    def find_objection(self, plot: Plot) -> str | None:
        if objection := super().find_objection(plot):
            return objection
        if type(self.turns) is not int or not 1 <= self.turns <= len(plot.turns):
            return f"got {self.turns!r}, but the conversation has {len(plot.turns)} turn(s)"
        return None

    def is_fair(self, plot: Plot) -> bool:
        # One harness counts a turn that failed, and another does not.
        return all(plot.turns[-self.turns :])

    def advance(self, plot: Plot) -> None:
        super().advance(plot)
        del plot.turns[-self.turns :]

    def simplify(self) -> Iterator[Step]:
        yield replace(self, turns=1)

    def play(self, runner: Runner) -> None:
        __tracebackhide__ = True
        runner.call("rollback", self.turns)
        branch = runner.branch
        # A harness that compacts just before a request may still have that compaction to do.
        compaction_may_be_due = branch.owed.was_rewritten and not runner.traits.strict
        branch.owed = branch.owed.roll_back(self.turns)
        if compaction_may_be_due:
            branch.owed = branch.owed.rewrite()


class UndoStep(RollbackStep, frozen=True, tag="undo"):
    def list_needs(self) -> list[str]:
        return ["rollback", "context_at"]

    def is_fair(self, plot: Plot) -> bool:
        # `context_at` counts from the first turn, so no earlier turn may be in doubt either.
        return all(plot.turns)

    def play(self, runner: Runner) -> None:
        __tracebackhide__ = True
        past_turns = runner.branch.owed.turns
        number = len(past_turns) - self.turns + 1
        runner.context = past_turns[number - 1].context
        returned = runner.call("context_at", number)
        runner.require_same_settings(runner.context, returned, f"context_at({number})")
        super().play(runner)


class ForkStep(Operation, frozen=True, tag="fork"):
    def advance(self, plot: Plot) -> None:
        super().advance(plot)
        plot.other_turns = list(plot.turns)

    def play(self, runner: Runner) -> None:
        __tracebackhide__ = True
        parent = runner.branch
        harness = runner.call("fork")
        if harness is parent.harness or not hasattr(harness, "run_turn"):
            raise BrokenPromise("harness", f"fork() must return a new harness, not {harness!r}")
        runner.driver.close_later(harness)
        runner.other_branch = parent
        owed = replace_fields(parent.owed, was_forked=True)
        runner.branch = Branch(harness, owed, parent.last_context)


class SwitchStep(Operation, frozen=True, tag="switch"):
    def find_objection(self, plot: Plot) -> str | None:
        if objection := super().find_objection(plot):
            return objection
        if plot.other_turns is None:
            return "there is no fork() to switch sides of"
        return None

    def advance(self, plot: Plot) -> None:
        super().advance(plot)
        left = plot.turns
        plot.turns = plot.other_turns or []
        plot.other_turns = left

    def play(self, runner: Runner) -> None:
        left = runner.branch
        runner.branch = runner.other_branch
        runner.other_branch = left
        runner.branch.owed = runner.branch.owed.forbid_texts_of(left.owed)


# Expectations


class ExpectSentStep(Expectation, frozen=True, tag="expect_sent"):
    sections: tuple[str, ...]

    def list_needs(self) -> list[str]:
        return list(self.sections)

    def write_call(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.sections))})"

    def verify(self, latest: Judge) -> None:
        __tracebackhide__ = True
        added = [mention.section for mention in latest.added]
        if sorted(added) == sorted(self.sections):
            return
        section = min(set(added) ^ set(self.sections), default=None)
        index = next((one.index for one in latest.added if one.section == section), None)
        found = f"the request added {', '.join(added) or 'nothing'}"
        raise self._build_failure(found, section, index)


class ExpectQuietStep(ExpectSentStep, frozen=True, tag="expect_quiet"):
    sections: tuple[str, ...] = ()


class ExpectCopiesStep(Expectation, frozen=True, tag="expect_copies"):
    section: str
    count: int

    def list_needs(self) -> list[str]:
        return [self.section]

    def verify(self, latest: Judge) -> None:
        __tracebackhide__ = True
        indexes = [one.index for one in latest.own_mentions if one.section == self.section]
        if len(indexes) != self.count:
            raise self._build_failure(f"found {len(indexes)}, at the items {indexes}", self.section)


class ExpectTextStep(Expectation, frozen=True, tag="expect_text"):
    text: str
    count: int = 1

    def verify(self, latest: Judge) -> None:
        __tracebackhide__ = True
        found = 0
        for index in range(len(latest.request.messages)):
            for text in latest.request.list_all_texts(index):
                found += text.count(self.text)
        if found != self.count:
            raise self._build_failure(f"found {found}")


class ExpectStep(Expectation, frozen=True, tag="expect"):
    check: Callable[[list[Item]], object]

    def verify(self, latest: Judge) -> None:
        __tracebackhide__ = True
        result = self.check(deepcopy(latest.request.items))
        if result is not None and not result:
            raise self._build_failure(f"it returned {result!r}")


def trace_plot(steps: Iterable[Step]) -> Plot:
    """Return where a story stands after these steps."""
    plot = Plot()
    for step in steps:
        step.advance(plot)
    return plot


def drop_reloads_after_compactions(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Return the steps without each resume or fork between a compaction and the next turn.

    Either may rightly forget a turn that failed, so all that come after one stay. A story that
    switches sides keeps its forks.
    """
    reloads = ResumeStep if SwitchStep() in steps else ResumeStep | ForkStep
    kept = []
    has_just_compacted = False
    has_failed = False
    for step in steps:
        if isinstance(step, CompactStep | RewriteStep | TurnStep):
            has_just_compacted = not isinstance(step, TurnStep)
        has_failed = has_failed or isinstance(step, ModelErrorStep)
        if not isinstance(step, reloads) or not has_just_compacted or has_failed:
            kept.append(step)
    return tuple(kept)


def play_steps(runner: Runner, steps: Sequence[Step]) -> None:
    """Play each operation, and each turn together with the steps that belong to it."""
    __tracebackhide__ = True
    for index, step in enumerate(steps):
        if isinstance(step, Operation):
            runner.transcript.lines.append(step.describe())
            step.play(runner)
        elif isinstance(step, TurnStep):
            runner.transcript.lines.append(step.describe())
            step.play(runner, list(_take_steps_within_turn(steps[index + 1 :])))


def _take_steps_within_turn(following: Iterable[Step]) -> Iterator[InTurnStep]:
    for step in following:
        if not isinstance(step, InTurnStep):
            return
        yield step
