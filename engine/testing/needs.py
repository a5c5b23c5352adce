"""What steps need of a harness, and so which of them it can take part in."""

from collections.abc import Iterable, Iterator

from turncontext.context import TurnContext
from turncontext.fragments.blocks import find_section_blocks
from turncontext.fragments.catalog import SECTIONS
from turncontext.testing import edits
from turncontext.testing import steps as s
from turncontext.testing.traits import Traits

_FIELDS = (*SECTIONS, "extra")


def unmet_needs(steps: Iterable[s.Step], traits: Traits) -> list[str]:
    lacking = traits.lacks.union(_FIELDS) - traits.sections
    return sorted({need for step in steps for need in _needs(step) if need in lacking})


def restricted(context: TurnContext, traits: Traits) -> TurnContext:
    """`context` without the sections that the harness does not state."""
    return s.changed(context, dict.fromkeys(set(_FIELDS) - traits.sections))


def _needs(step: s.Step) -> Iterator[str]:
    yield step.name
    if isinstance(step, s.ToolCall | s.Die) and step.calls > 1:
        yield "parallel_calls"
    match step:
        case s.Requires():
            yield step.ability
        case s.Rewrite(edit=edits.add_compaction_item):
            yield "provider_compaction"
        case s.ChangeSettings():
            yield from (*step.settings, *step.settings.get("always_state", ()))
        case s.Spawn():
            yield from ("tool_call", *step.settings)
        case s.Compact(summariser=True):
            yield "summariser"
        case s.Undo():
            yield from ("rollback", "context_at")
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
    return bool(find_section_blocks(text or ""))
