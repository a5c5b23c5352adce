"""What steps need of a harness, and so which of them it can take part in."""

from collections.abc import Iterable, Iterator

from turncontext.context import TurnContext
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.recognition import section_of
from turncontext.testing.harnesses.protocol import Traits
from turncontext.testing.scenarios import steps as s

_FIELDS = (*SECTIONS, "extra")


def unmet_needs(steps: Iterable[s.Step], traits: Traits) -> list[str]:
    lacking = traits.lacks.union(_FIELDS) - traits.sections
    return sorted({need for step in steps for need in _needs(step) if need in lacking})


def restricted(context: TurnContext, traits: Traits) -> TurnContext:
    """`context` without the sections that the harness does not state."""
    return s.changed(context, dict.fromkeys(set(_FIELDS) - traits.sections))


def _needs(step: s.Step) -> Iterator[str]:
    yield step.name
    match step:
        case s.ChangeSettings():
            yield from step.settings
        case s.StartTurn() if _is_look_alike(step.text):
            yield "look_alike"
        case s.ToolCall():
            yield from step.settings
            if step.compact:
                yield "mid_turn_compaction"
            if step.steer:
                yield "steer"
        case s.Die():
            yield from ("tool_call", "resume")
        case s.Resume(bare=True):
            yield "saved_context"
        case s.ExpectSent():
            yield from step.sections
        case s.ExpectCopies():
            yield step.section


def _is_look_alike(text: str | None) -> bool:
    return any(section_of(role, text or "") for role in ("developer", "user"))
