"""The kit's side of a turn, which `Turn` works through and the runner then judges."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from turncontext.context import TurnContext
from turncontext.dialects import Dialect
from turncontext.testing.sent import SentRequest
from turncontext.testing.steps import Die, InTurn, Spawn, ToolCall


@dataclass
class ReceivedRequest:
    """One request as it arrived, and what happened around it."""

    sent: SentRequest
    context: TurnContext
    step: int  # how many of the turn's scripted steps came before it
    rewritten: bool
    new_texts: list[str]  # given to the harness since the request before
    answered: bool = True


@dataclass
class Script:
    """What is still to happen, and what has happened."""

    steps: deque[InTurn]
    numbers: Iterator[int]  # makes every call id and text of a run unique
    apply: Callable[[TurnContext, ToolCall | Spawn], TurnContext]
    dialect: Dialect | None = None
    requests: list[ReceivedRequest] = field(default_factory=list)
    new_texts: list[str] = field(default_factory=list)
    done: int = 0
    calling: ToolCall | Die | None = None
    open_calls: int = 0
    spawning: Spawn | None = None  # until the harness takes the sub-agent's task
    sub_agents: dict[int, "Script"] = field(default_factory=dict)  # by the number of their step
    summary: str | None = None
    input: str | None = None
    rewritten: bool = False
    crashed: bool = False
    finished: bool = False
    misuse: str | None = None
    ignored: str | None = None  # an operation that the harness never asked about
