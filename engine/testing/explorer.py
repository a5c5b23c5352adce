"""The explorer: plays random stories against a harness, and shrinks the first one that fails.

A fault shows when one section and one operation meet several times. So each story changes many
sections at a time, and uses only a few of the operations. Steps are drawn freely, and
`_build_story` then drops or completes those that make no sense where they stand. Shrinking relies
on that too: it can cut any steps out, and still has a valid story.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, combinations
from random import Random
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from turncontext.fragments.checks import invalid
from turncontext.testing import edits, samples
from turncontext.testing.errors import Unsupported
from turncontext.testing.harness import MakeHarness, Traits, read_traits
from turncontext.testing.scenario import Scenario
from turncontext.testing.steps import (
    ChangeStep,
    CompactStep,
    CrashStep,
    ForkStep,
    InjectStep,
    ModelErrorStep,
    ModelStep,
    Plot,
    ReasonStep,
    ReleaseStep,
    ResumeStep,
    RewriteStep,
    RollbackStep,
    SpawnStep,
    Step,
    SwitchStep,
    ToolCallStep,
    TurnStep,
    UndoStep,
)

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_MAX_LENGTH = 200  # each request is read whole, so a story's cost grows with its square
_MAX_OPERATION_GROUPS = 4  # in one story

_ALLOW_AMENDMENTS = ChangeStep({"amend": True})
_INJECT_GOAL = InjectStep(samples.GOAL)
_GOAL_STEPS = (_INJECT_GOAL, ReleaseStep(samples.GOAL.source))


def explore(make_harness: MakeHarness, *, seed: int = 0, runs: int = 100, length: int = 24) -> int:
    """Play random stories made of the operations that the harness has.

    Args:
        make_harness: A class or function that takes an empty folder and returns a harness.
        seed: The same seed gives the same stories.
        runs: How many stories to draw.
        length: About how many steps each has, at most 200.

    Returns:
        The number of different stories that passed.

    Raises:
        BrokenPromise: A story failed. It is shrunk, and a note holds the scenario to paste. An
            error of the harness's own is treated in the same way.
        Unsupported: The harness skipped every story.
    """
    __tracebackhide__ = True
    if type(runs) is not int or runs < 1:
        raise invalid("runs", runs, "1 or more")
    _require_length(length)
    traits = _probe_traits(make_harness)
    random = Random(seed)
    trials = _Trials(make_harness)
    for _ in range(runs):
        story = _draw_story(random, traits, length)
        if trials.fails(story):
            shortest = _shrink(story, trials.fails)
            error = trials.failures[str(shortest)]
            error.add_note(f"\nFound with seed {seed}. To run it again:\n\n{shortest}")
            raise error
    if not trials.passed:
        raise Unsupported("the harness supports none of the stories that were tried")
    return len(trials.passed)


def random_scenarios(make_harness: MakeHarness, *, length: int = 24) -> "SearchStrategy[Scenario]":
    """Return the explorer's stories as a Hypothesis strategy, for property tests of your own.

    Args:
        length: About how many steps the longest story has, at most 200.

    Raises:
        ModuleNotFoundError: Hypothesis is not installed.
    """
    try:
        from hypothesis import strategies
    except ModuleNotFoundError as error:
        advice = "random_scenarios() needs hypothesis; install turncontext with the extra [testing]"
        raise ModuleNotFoundError(advice, name=error.name) from error
    _require_length(length)
    traits = _probe_traits(make_harness)

    # Every choice is a list's element, so Hypothesis shrinks a story by deleting elements.
    changes = _list_changes(traits)
    settings = strategies.lists(strategies.sampled_from(changes or [{}]), max_size=6)
    operations = [None, *chain.from_iterable(_list_operation_groups(traits))]
    if traits.has("inject") and traits.has("release"):
        operations += _GOAL_STEPS
    scenes = strategies.builds(
        _build_scene,
        settings,
        skips_turn=strategies.booleans(),
        operation=strategies.sampled_from(operations),
        resumes=strategies.booleans() if traits.has("resume") else strategies.just(False),
    )
    openings = [strategies.sampled_from([None, step]) for step in _list_openings(traits)]

    def assemble(opening: Sequence[Step | None], drawn: Iterable[list[Step]]) -> Scenario:
        steps = [step for step in chain(opening, *drawn) if step is not None]
        return _build_story(steps[:length])

    return strategies.builds(
        assemble, strategies.tuples(*openings), strategies.lists(scenes, max_size=length)
    )


class _Trials:
    """Plays each story once, since shrinking reaches the same one in many ways.

    Stories are known by their source.
    """

    def __init__(self, make_harness: MakeHarness) -> None:
        self._make_harness = make_harness
        self.passed: set[str] = set()
        self.failures: dict[str, Exception] = {}

    def fails(self, story: Scenario) -> bool:
        """Whether the harness fails the story. One that it skips has neither passed nor failed."""
        __tracebackhide__ = True
        source = str(story)
        if source not in self.passed and source not in self.failures:
            try:
                story.run(self._make_harness)
            except Unsupported:
                pass
            except Exception as error:
                self.failures[source] = error
            else:
                self.passed.add(source)
        return source in self.failures


def _require_length(length: int) -> None:
    if type(length) is not int or not 1 <= length <= _MAX_LENGTH:
        raise invalid("length", length, f"1 to {_MAX_LENGTH}")


def _probe_traits(make_harness: MakeHarness) -> Traits:
    """Return the harness's traits, and add the gaps that show only when a turn is played.

    Every story that met such a gap would be skipped, and its run wasted.
    """
    traits = read_traits(make_harness)
    one_turn = Scenario().turn()
    probes = {
        "steer": one_turn.tool_call(steer=True),
        "mid_turn_compaction": one_turn.tool_call(compact=True),
        "parallel_calls": one_turn.tool_call(calls=2),
        "spawn": one_turn.spawn(),
        "reasoning": Scenario().reason().turn().turn(),
        "provider_compaction": one_turn.rewrite(edits.add_compaction_item),
    }
    for ability, probe in probes.items():
        try:
            probe.run(make_harness)
        except Unsupported:
            traits.lacks |= {ability}
        except Exception:
            continue  # the stories will find this failure too, and shrink it
    return traits


# Drawing a story


def _draw_story(random: Random, traits: Traits, length: int) -> Scenario:
    sections = [section for section in samples.PAIRS if section in traits.sections]
    groups = _list_operation_groups(traits)
    group_count = min(len(groups), random.randint(1, _MAX_OPERATION_GROUPS))
    chosen_groups = random.sample(groups, group_count)

    steps = _draw_opening(random, traits)
    values = dict(samples.PAIRS)
    if _ALLOW_AMENDMENTS in steps:
        values.update(samples.AMENDED)
    if _INJECT_GOAL in steps:
        chosen_groups.append(list(_GOAL_STEPS))

    while len(steps) < length:
        share_changed = random.choice((0.15, 0.6))
        settings = {
            section: random.choice((None, *values[section]))
            for section in sections
            if random.random() < share_changed
        }
        operation: Step = TurnStep()
        if chosen_groups:
            operation = random.choice(random.choice(chosen_groups))
        step = random.choice([TurnStep(), ChangeStep(settings), operation])
        if isinstance(step, ToolCallStep | SpawnStep) and random.random() < 0.5:
            step = replace(step, settings=settings)
        is_summarised = step == CompactStep(summariser=True)
        if is_summarised and traits.has("rollback") and random.random() < 0.5:
            # A rollback leaves updates due, which a summariser may see. Then those sections go.
            steps += [ChangeStep(settings), TurnStep(), RollbackStep(1), step]
            step = ChangeStep(dict.fromkeys(settings))
        if isinstance(step, ReleaseStep) and random.random() < 0.5:
            # The ending is due only until the next request, so an operation has to follow at once.
            steps.append(step)
            step = random.choice(random.choice(chosen_groups))
        steps.append(step)
    return _build_story(steps)


def _draw_opening(random: Random, traits: Traits) -> list[Step]:
    """Draw the steps that set up a whole story: some of the openings, and a goal."""
    steps = [step for step in _list_openings(traits) if random.random() < 0.4]
    if traits.has("inject") and traits.has("release") and random.random() < 0.5:
        steps += [TurnStep(), _INJECT_GOAL]
    return steps


def _list_openings(traits: Traits) -> list[Step]:
    """Return the steps that turn on reasoning, amendments and `always_state`, where they can be."""
    built_in = [one for one in samples.PAIRS if one in traits.sections and one != "extra"]
    openings: dict[str, Step] = {
        "reasoning": ReasonStep(),
        "amendments": _ALLOW_AMENDMENTS,
        "always_state": ChangeStep({"always_state": built_in[1::2]}),
    }
    return [step for ability, step in openings.items() if traits.has(ability)]


def _list_changes(traits: Traits) -> list[dict[str, Any]]:
    """Return each way to give one section another value, or to remove it."""
    changes: list[dict[str, Any]] = []
    for section, pair in samples.PAIRS.items():
        values = [*pair, None]
        if traits.has("amendments"):
            values += samples.AMENDED.get(section, ())
        if section in traits.sections:
            changes += [{section: value} for value in values]
    return changes


def _build_scene(
    changes: Iterable[dict[str, Any]], *, skips_turn: bool, operation: Step | None, resumes: bool
) -> list[Step]:
    """Return a change, a turn, an operation and a resume, each of which may be left out.

    With no turn, a tool call makes the change. The resume shows whether the operation was saved.
    """
    settings: dict[str, Any] = {}
    for change in changes:
        settings |= change
    steps: list[Step] = []
    if skips_turn and isinstance(operation, ToolCallStep | SpawnStep):
        operation = replace(operation, settings=settings)
    elif settings:
        steps.append(ChangeStep(settings))
    if not skips_turn:
        steps.append(TurnStep())
    if operation is not None:
        steps.append(operation)
    if resumes:
        steps.append(ResumeStep())
    return steps


def _list_operation_groups(traits: Traits) -> list[list[Step]]:
    """Return the steps that the harness can play, in groups that a story takes or leaves whole."""
    compactors = (edits.drop_statements, edits.keep_tail, edits.add_compaction_item)
    manglers = (edits.join_parts, edits.merge_messages, edits.change_roles)
    trimmers = (edits.drop_first_statement, edits.drop_last_statement)
    look_alikes = (samples.FULL_ACCESS.render(), samples.ELSEWHERE.render())
    every_group: list[list[Step]] = [
        [CompactStep()],
        [RollbackStep(1), RollbackStep(2)],
        [ResumeStep(), ResumeStep(), ResumeStep(bare=True)],  # a plain one is twice as likely
        [ToolCallStep(), ToolCallStep(steer=True)],
        [ToolCallStep(compact=True)],
        [ForkStep(), SwitchStep()],
        [ModelErrorStep(), CrashStep()],
        [RewriteStep(edit) for edit in compactors],
        [TurnStep(text) for text in look_alikes],
        [ToolCallStep(calls=2), ToolCallStep(steer=True, calls=3), CrashStep(calls=2)],
        [RewriteStep(edit) for edit in manglers if traits.has("mangling")],
        [RewriteStep(edit) for edit in trimmers if traits.has("amendments")],
        [SpawnStep()],
        [CompactStep(summariser=True)],
        [UndoStep()],
    ]
    groups = []
    for group in every_group:
        playable = [step for step in group if not traits.find_missing(step.list_needs())]
        if playable:
            groups.append(playable)
    return groups


def _build_story(drawn: Iterable[Step]) -> Scenario:
    """Return a valid story that ends with a request.

    A resume is added after a crash, and a turn before a step that needs one. Any other step that
    cannot stand where it was drawn is left out.
    """
    steps: list[Step] = []
    plot = Plot()

    def add(step: Step) -> None:
        steps.append(step)
        step.advance(plot)

    for step in drawn:
        if plot.has_crashed and not isinstance(step, ResumeStep):
            add(ResumeStep())
        if isinstance(step, ModelStep) and not plot.is_in_turn:
            add(TurnStep())
        if step.find_objection(plot) is None and step.is_fair(plot):
            add(step)
    if plot.has_crashed:
        add(ResumeStep())
    if not plot.is_in_turn:
        add(TurnStep())
    return Scenario(steps=tuple(steps))


# Shrinking a story


def _shrink(story: Scenario, fails: Callable[[Scenario], bool]) -> Scenario:
    """Move to the first smaller story that still fails, until there is none."""
    while True:
        size = _measure(story)
        for candidate in map(_build_story, _propose_simpler(story.steps)):
            if _measure(candidate) < size and fails(candidate):
                story = candidate
                break
        else:
            return story


def _propose_simpler(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """Yield variations of the steps, with the largest cuts first."""
    width = len(steps) // 2
    while width:
        for start in reversed(range(0, len(steps), width)):
            yield [*steps[:start], *steps[start + width :]]
        width //= 2
    for index, step in enumerate(steps):
        for plainer in step.simplify():
            yield [*steps[:index], plainer, *steps[index + 1 :]]
    # Some steps can only go together, such as a turn and the rollback that takes it back.
    for pair in combinations(range(len(steps)), 2):
        yield [step for index, step in enumerate(steps) if index not in pair]
    # A change that moves earlier often leaves a turn with nothing to do, which can then be cut.
    for index, step in enumerate(steps):
        if isinstance(step, ChangeStep):
            for earlier in range(index):
                yield [*steps[:earlier], step, *steps[earlier:index], *steps[index + 1 :]]


def _measure(story: Scenario) -> tuple[int, int, int]:
    """Return a key by which fewer steps, then shorter source, then earlier changes are smaller."""
    changes = [index for index, step in enumerate(story.steps) if isinstance(step, ChangeStep)]
    return len(story.steps), len(str(story)), sum(changes)
