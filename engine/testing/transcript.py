"""`Transcript`: what a scenario's run sent, one line a step."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from turncontext.fragments.base import Item
from turncontext.rules.amendments import is_amendment
from turncontext.testing.explaining import printable
from turncontext.testing.mentions import Mention
from turncontext.testing.source import step_source
from turncontext.testing.steps import ChangeSettings, Spawn, StartTurn, Step, ToolCall


@dataclass
class Transcript:
    """`str()` gives the lines. They hold no path, time, id or wording, so they suit a snapshot.

    After `->` come the sections that a request added: `+` stated, `~` amended, `-` withdrawn.
    """

    requests: list[list[Item]] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(self.lines)


def step_line(step: Step) -> str:
    if isinstance(step, ChangeSettings):
        return " ".join(["change", *step.settings])
    if isinstance(step, ToolCall):
        events = [name for name in ("compact", "steer") if getattr(step, name)]
        changes = ["change", *step.settings] if step.settings else []
        calls = [f"x{step.calls}"] if step.calls > 1 else []
        return " ".join(["  tool_call", *calls, *events, *changes])
    if isinstance(step, Spawn):
        return " ".join(["  spawn", *step.settings])
    if isinstance(step, StartTurn):
        return "turn" if step.text is None else f'turn "{printable(step.text, 40)}"'
    indent = "  " if step.name in ("model_error", "crash") else ""
    return indent + printable(step_source(step).removesuffix("()"), 80)


def sent_text(sent: Sequence[Mention]) -> str:
    signed = (_sign(mention) + mention.section for mention in sent)
    return f" -> {' '.join(signed) or 'nothing'}"


def _sign(mention: Mention) -> str:
    return "-" if mention.withdraws else "~" if is_amendment(mention.text) else "+"
