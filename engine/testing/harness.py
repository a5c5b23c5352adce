"""The kit's side of a harness: what it asks of one, what one can do, and how one is called."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from turncontext.context import TurnContext
from turncontext.dialects import DIALECTS, Dialect
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.checks import invalid
from turncontext.testing.mentions import States
from turncontext.testing.turn import Turn, change_settings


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
                   "mid_turn_compaction", "steer", "spawn", "model_error", "crash", "look_alike",
                   "reasoning"
        supports   abilities that are tried only on request: "mangling", "amendments",
                   "always_state", "summariser"; and "reasoning", which is then never skipped
        sections   the `TurnContext` fields that it takes from the turn, if not all of them
        waives     promises not to check: "P2", "P3", "P4"
        strict     true to be held to all that a `Session` does after a compaction or rollback
    """

    def run_turn(self, turn: Turn) -> object:
        """Run a whole turn for `turn.text`, with `turn.respond` as the model."""


# It is given an empty folder, which is deleted after the scenario.
MakeHarness = Callable[[Path], Harness]

# A harness has each of these abilities if it has a method of that name.
_METHODS = (
    "compact",
    "rollback",
    "fork",
    "resume",
    "rewrite",
    "inject",
    "release",
    "saved_context",
    "context_at",
)
# These happen within `run_turn`. A harness is taken to have them unless `lacks` names them.
_IN_TURN_ABILITIES = (
    "tool_call",
    "parallel_calls",
    "mid_turn_compaction",
    "steer",
    "spawn",
    "model_error",
    "crash",
    "look_alike",
    "reasoning",
)
# The kit cannot tell that a correct harness lacks one of these, so `supports` has to name them.
OPT_IN_ABILITIES = ("mangling", "amendments", "always_state", "summariser")
_WAIVABLE_PROMISES = ("P2", "P3", "P4")
_FIELDS = (*SECTIONS, "extra")


class Traits:
    """What a harness says of itself through the methods and attributes that `Harness` lists.

    Attributes:
        lacks: Every ability that it does not have, whichever way it says so.

    Raises:
        InvalidValue: It has no `run_turn`, or an attribute holds something unknown.
    """

    def __init__(self, harness: object) -> None:
        if not callable(getattr(harness, "run_turn", None)):
            raise invalid("harness", harness, "an object with a run_turn(turn) method")
        declined = _read_names(harness, "lacks", (*_METHODS, *_IN_TURN_ABILITIES))
        absent = {name for name in _METHODS if getattr(harness, name, None) is None}
        self.supports = _read_names(harness, "supports", (*OPT_IN_ABILITIES, "reasoning"))
        unclaimed = set(OPT_IN_ABILITIES) - self.supports
        self.lacks = declined | absent | unclaimed
        self.sections = _read_names(harness, "sections", _FIELDS, default=_FIELDS)
        self.waives = _read_names(harness, "waives", _WAIVABLE_PROMISES)
        self.strict = bool(getattr(harness, "strict", False))
        self.states: States | None = getattr(harness, "states", None)
        self.dialect = _read_dialect(harness)
        self._ignored_fields = frozenset(_FIELDS) - self.sections

    def has(self, ability: str) -> bool:
        """Whether the harness has an ability, such as "rollback" or "amendments"."""
        return ability not in self.lacks

    def find_missing(self, needs: Iterable[str]) -> list[str]:
        """Return the abilities and `TurnContext` fields among `needs` that the harness lacks."""
        return sorted((self.lacks | self._ignored_fields).intersection(needs))

    def covers(self, section: str) -> bool:
        """Whether the scenario decides this section, and not the harness."""
        field = section if section in SECTIONS else "extra"
        return field in self.sections

    def restrict(self, context: TurnContext) -> TurnContext:
        """Return `context` without the sections that the harness does not take from a scenario."""
        return change_settings(context, dict.fromkeys(self._ignored_fields))


class Driver:
    """Makes a harness and calls its methods, whether or not they are async.

    Closing `cleanup` closes the harness, its forks and their event loop, and deletes their folder.
    """

    def __init__(self, cleanup: ExitStack, make_harness: MakeHarness) -> None:
        if not callable(make_harness):
            raise invalid("make_harness", make_harness, "a class or a function, not an instance")
        self._cleanup = cleanup
        folder = cleanup.enter_context(TemporaryDirectory(prefix="turncontext-"))
        # A Runner makes its event loop on first use, so a synchronous harness never gets one.
        self._event_loop = asyncio.Runner()
        cleanup.callback(self._event_loop.close)
        self.harness: Harness = self._wait_for(make_harness(Path(folder)))
        self.close_later(self.harness)
        self.traits = Traits(self.harness)

    def close_later(self, harness: Harness) -> None:
        """Have the harness's `close` called at the end, if it has one."""
        if hasattr(harness, "close"):
            self._cleanup.callback(self.call, harness, "close")

    def call(self, harness: Harness, method: str, *arguments: object) -> Any:
        """Call a method of the harness or of one of its forks, and return the finished result."""
        __tracebackhide__ = True
        return self._wait_for(getattr(harness, method)(*arguments))

    def _wait_for(self, result: Any) -> Any:
        __tracebackhide__ = True
        if inspect.isawaitable(result):
            return self._event_loop.run(_await(result))
        return result


def read_traits(make_harness: MakeHarness) -> Traits:
    """Make one harness, read its traits, and close it."""
    with ExitStack() as cleanup:
        return Driver(cleanup, make_harness).traits


async def _await(result: Awaitable[Any]) -> Any:
    """Turn any awaitable into a coroutine, which is all that `asyncio.Runner` takes."""
    __tracebackhide__ = True
    return await result


def _read_names(
    harness: object, attribute: str, allowed: tuple[str, ...], default: tuple[str, ...] = ()
) -> frozenset[str]:
    names: Any = getattr(harness, attribute, default)
    is_collection = isinstance(names, set | frozenset | list | tuple)
    if not is_collection or not set(names) <= set(allowed):
        where = f"{type(harness).__name__}.{attribute}"
        raise invalid(where, names, f"a set of names among {', '.join(allowed)}")
    return frozenset(names)


def _read_dialect(harness: object) -> Dialect | None:
    dialect = getattr(harness, "dialect", None)
    if dialect is None or isinstance(dialect, DIALECTS):
        return dialect
    where = f"{type(harness).__name__}.dialect"
    raise invalid(where, dialect, "the dialect of its requests, such as Responses(), or None")
