"""What the kit asks of a harness."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.checks import invalid
from turncontext.testing.assertions.mentions import States
from turncontext.testing.harnesses.turn import Turn

# Operations that are methods of the same name, and those that happen within `run_turn`.
METHODS = ("compact", "rollback", "fork", "resume", "rewrite", "inject", "saved_context")
IN_TURN = ("tool_call", "mid_turn_compaction", "steer", "model_error", "crash", "look_alike")
WAIVABLE = ("P2", "P3", "P4")


class Harness(Protocol):
    """One conversation in the code under test. Only `run_turn` is required.

    Any method may be `async`, and may raise `Unsupported`. A scenario that needs a method which
    is absent is skipped. The optional methods:

        compact(summary)   summarise or trim between turns, now or before the next request
        rollback(turns)    take back the last turns
        fork()             return a harness for a copy of the conversation
        resume()           forget all that is in memory, and load what was stored
        rewrite(edit)      replace the history with `edit(history)`, as a foreign compactor does
        inject(fragment)   add an event fragment; a durable one must survive compaction
        saved_context()    return the settings that were stored, after `resume`
        close()            release what the harness holds
        states(text, section, value)
                           for wording of your own: whether `text` states this value of the
                           section or, if `value` is None, withdraws the section

    The optional attributes:

        lacks      operations to skip: the methods above, and "tool_call", "mid_turn_compaction",
                   "steer", "model_error", "crash", "look_alike"
        sections   the `TurnContext` fields that it takes from the turn, if not all of them
        waives     promises not to check: "P2", "P3", "P4"
        strict     true to be held to all that a `Session` does after a compaction or rollback
    """

    def run_turn(self, turn: Turn) -> object:
        """Run a whole turn for `turn.text`, with `turn.respond` as the model."""


# It is given an empty folder, which is deleted after the scenario.
MakeHarness = Callable[[Path], Harness]


class Traits:
    """What a harness says of itself, checked once."""

    def __init__(self, harness: object) -> None:
        if not callable(getattr(harness, "run_turn", None)):
            raise invalid("harness", harness, "an object with a run_turn(turn) method")
        self.lacks = _names(harness, "lacks", (*METHODS, *IN_TURN), default=())
        self.lacks |= {name for name in METHODS if getattr(harness, name, None) is None}
        self.sections = _names(harness, "sections", (*SECTIONS, "extra"), (*SECTIONS, "extra"))
        self.waives = _names(harness, "waives", WAIVABLE, default=())
        self.strict = bool(getattr(harness, "strict", False))
        self.states: States | None = getattr(harness, "states", None)

    def covers(self, section: str) -> bool:
        """Whether the scenario decides this section, and not the harness."""
        return (section if section in SECTIONS else "extra") in self.sections


def _names(
    harness: object, attribute: str, allowed: tuple[str, ...], default: tuple[str, ...]
) -> frozenset[str]:
    names: Any = getattr(harness, attribute, default)
    if not isinstance(names, set | frozenset | list | tuple) or not set(names) <= set(allowed):
        where = f"{type(harness).__name__}.{attribute}"
        raise invalid(where, names, f"a set of names among {', '.join(allowed)}")
    return frozenset(names)
