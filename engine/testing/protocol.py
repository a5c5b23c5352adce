"""What the kit asks of a harness."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from turncontext.testing.turn import Turn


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
        release(source)    end that source's durable context, and tell the model once
        context_at(turn)   return the settings with which a turn began, counting from 1
        saved_context()    return the settings that were stored, after `resume`
        close()            release what the harness holds
        states(text, section, value)
                           for wording of your own: whether `text` states this value of the
                           section or, if `value` is None, withdraws the section

    The optional attributes:

        dialect    the dialect of its requests, in which the model then replies
        lacks      operations to skip: the methods above, and "tool_call", "parallel_calls",
                   "mid_turn_compaction", "steer", "spawn", "model_error", "crash", "look_alike"
        supports   abilities that are tried only on request: "mangling", "amendments",
                   "always_state", "summariser"
        sections   the `TurnContext` fields that it takes from the turn, if not all of them
        waives     promises not to check: "P2", "P3", "P4"
        strict     true to be held to all that a `Session` does after a compaction or rollback
    """

    def run_turn(self, turn: Turn) -> object:
        """Run a whole turn for `turn.text`, with `turn.respond` as the model."""


# It is given an empty folder, which is deleted after the scenario.
MakeHarness = Callable[[Path], Harness]
