"""Random scenarios for the explorer, and how to make a failing one short."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from random import Random

from msgspec.structs import replace

from turncontext.testing import edits, samples
from turncontext.testing import steps as s
from turncontext.testing.needs import unmet_needs
from turncontext.testing.scenario import Scenario, live_turns, why_not
from turncontext.testing.traits import Traits

_AMEND = s.ChangeSettings({"amend": True})
_PURSUE = s.Inject(samples.GOAL)


def random_story(random: Random, traits: Traits, length: int) -> Scenario:
    """A fault needs one section and one operation to meet several times. So a story changes many
    sections at a time, and leaves out most of the operations.
    """
    sections = [section for section in samples.PAIRS if section in traits.sections]
    operations = [
        supported
        for kind in _operations(traits)
        if (supported := [step for step in kind if not unmet_needs([step], traits)])
    ]
    chosen = random.sample(operations, min(len(operations), random.randint(1, 4)))
    steps = _opening(random, traits, sections)
    values = {**samples.PAIRS, **(samples.AMENDED if _AMEND in steps else {})}
    if _PURSUE in steps:
        chosen.append([_PURSUE, s.Release(samples.GOAL.source)])
    while len(steps) < length:
        share = random.choice((0.15, 0.6))
        settings = {
            section: random.choice((None, *values[section]))
            for section in sections
            if random.random() < share
        }
        operation = random.choice(random.choice(chosen)) if chosen else s.StartTurn()
        step = random.choice([s.StartTurn(), s.ChangeSettings(settings), operation])
        if isinstance(step, s.ToolCall | s.Spawn) and random.random() < 0.5:
            step = replace(step, settings=settings)
        steps.append(step)
    return _story(steps)


def shortened(scenario: Scenario, fails: Callable[[Scenario], bool]) -> Scenario:
    """Take the first simpler story that still fails, until there is none."""
    while True:
        simpler = (_story(steps) for steps in _simpler(scenario.steps))
        smaller = (story for story in simpler if _size(story) < _size(scenario))
        if (found := next(filter(fails, smaller), None)) is None:
            return scenario
        scenario = found


def _opening(random: Random, traits: Traits, sections: Sequence[str]) -> list[s.Step]:
    """What holds for a whole story."""
    steps: list[s.Step] = []
    if "amendments" not in traits.lacks and random.random() < 0.4:
        steps.append(_AMEND)
    if "always_state" not in traits.lacks and random.random() < 0.2:
        named = [section for section in sections if section != "extra"]
        steps.append(s.ChangeSettings({"always_state": random.sample(named, len(named) // 2)}))
    if traits.lacks.isdisjoint(("inject", "release")) and random.random() < 0.5:
        steps += [s.StartTurn(), _PURSUE]
    return steps


def _operations(traits: Traits) -> list[list[s.Step]]:
    compactors = (edits.drop_statements, edits.keep_tail, edits.add_compaction_item)
    stores = (edits.join_parts, edits.merge_messages, edits.change_roles)
    trimmers = (edits.drop_first_statement, edits.drop_last_statement)
    return [
        [s.Compact()],
        [s.Rollback(1), s.Rollback(2)],
        [s.Resume(), s.Resume(), s.Resume(bare=True)],
        [s.ToolCall(), s.ToolCall(steer=True)],
        [s.ToolCall(compact=True)],
        [s.Fork(), s.Switch()],
        [s.FailRequest(), s.Die()],
        [s.Rewrite(edit) for edit in compactors],
        [s.StartTurn(value.render()) for value in (samples.FULL_ACCESS, samples.ELSEWHERE)],
        [s.ToolCall(calls=2), s.ToolCall(steer=True, calls=3), s.Die(calls=2)],
        [s.Rewrite(edit) for edit in stores if "mangling" not in traits.lacks],
        [s.Rewrite(edit) for edit in trimmers if "amendments" not in traits.lacks],
        [s.Spawn()],
        [s.Compact(summariser=True)],
        [s.Undo()],
    ]


def _story(drawn: Iterable[s.Step]) -> Scenario:
    """The steps that make sense where they stand, ending with a request."""
    steps: list[s.Step] = []
    for step in drawn:
        if steps and isinstance(steps[-1], s.Die) and not isinstance(step, s.Resume):
            steps.append(s.Resume())
        if isinstance(step, s.InTurn) and why_not(steps, step):
            steps.append(s.StartTurn())
        if not why_not(steps, step) and _is_fair(steps, step):
            steps.append(step)
    if steps and isinstance(steps[-1], s.Die):
        steps.append(s.Resume())
    if not steps or not isinstance(steps[-1], s.StartTurn | s.InTurn):
        steps.append(s.StartTurn())
    return Scenario(steps=tuple(steps))


def _is_fair(steps: Sequence[s.Step], step: s.Step) -> bool:
    """Whether every correct harness would agree on what `step` does here."""
    match step:
        case s.ChangeSettings():
            return bool(step.settings)
        case s.Undo():  # turns are numbered from the first
            return all(live_turns(steps))
        case s.Rollback():  # a turn that failed may or may not count
            return all(live_turns(steps)[-step.turns :])
        case s.Compact() | s.Rewrite() | s.Resume() | s.Inject():
            return bool(live_turns(steps))
    return True


def _simpler(steps: Sequence[s.Step]) -> Iterator[list[s.Step]]:
    """The boldest cuts first."""
    width = len(steps)
    while width := width // 2:
        for start in reversed(range(0, len(steps), width)):
            yield [*steps[:start], *steps[start + width :]]
    for index, step in enumerate(steps):
        for plainer in _plainer(step):
            yield [*steps[:index], plainer, *steps[index + 1 :]]
    # Some steps can only go together, as a turn and the rollback that takes it back.
    for pair in combinations(range(len(steps)), 2):
        yield [step for index, step in enumerate(steps) if index not in pair]
    # A change that moves ahead often leaves a turn with nothing to do.
    for index, step in enumerate(steps):
        if isinstance(step, s.ChangeSettings):
            for earlier in range(index):
                yield [*steps[:earlier], step, *steps[earlier:index], *steps[index + 1 :]]


def _plainer(step: s.Step) -> Iterator[s.Step]:
    if isinstance(step, s.ChangeSettings | s.ToolCall | s.Spawn):
        settings = step.settings
        yield from (replace(step, settings={key: settings[key]}) for key in settings)
        for key in settings:
            yield replace(step, settings={k: v for k, v in settings.items() if k != key})
    if isinstance(step, s.ToolCall):
        yield replace(step, compact=False)
        yield replace(step, steer=False)
        yield replace(step, calls=1)
        yield s.ChangeSettings(step.settings)
    elif isinstance(step, s.StartTurn | s.Rollback | s.Resume | s.Die):
        yield type(step)()


def _size(scenario: Scenario) -> tuple[int, int, int]:
    changes = (
        index for index, step in enumerate(scenario.steps) if isinstance(step, s.ChangeSettings)
    )
    return len(scenario.steps), len(str(scenario)), sum(changes)
