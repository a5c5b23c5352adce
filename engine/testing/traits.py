"""What a harness says of itself, and so which steps it can take part in."""

from typing import Any

from turncontext.dialects import DIALECTS, Dialect
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.checks import invalid
from turncontext.testing.readers import States

# Operations that are methods of the same name, and those that happen within `run_turn`.
METHODS = (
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
IN_TURN = (
    "tool_call",
    "parallel_calls",
    "mid_turn_compaction",
    "steer",
    "spawn",
    "model_error",
    "crash",
    "look_alike",
)
# A correct harness may lack these with nothing to show for it, so it has to claim them.
ON_REQUEST = ("mangling", "amendments", "always_state", "summariser")
WAIVABLE = ("P2", "P3", "P4")


class Traits:
    """What a harness says of itself, checked once."""

    def __init__(self, harness: object) -> None:
        if not callable(getattr(harness, "run_turn", None)):
            raise invalid("harness", harness, "an object with a run_turn(turn) method")
        self.lacks = _names(harness, "lacks", (*METHODS, *IN_TURN), default=())
        self.lacks |= {name for name in METHODS if getattr(harness, name, None) is None}
        self.lacks |= set(ON_REQUEST) - _names(harness, "supports", ON_REQUEST, default=())
        self.sections = _names(harness, "sections", (*SECTIONS, "extra"), (*SECTIONS, "extra"))
        self.waives = _names(harness, "waives", WAIVABLE, default=())
        self.strict = bool(getattr(harness, "strict", False))
        self.states: States | None = getattr(harness, "states", None)
        # A harness may use the name for something else. Requests that need one will say so.
        dialect = getattr(harness, "dialect", None)
        self.dialect: Dialect | None = dialect if isinstance(dialect, DIALECTS) else None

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
