"""Read, replay and audit Codex rollouts. docs/codex.md has the rules, release by release."""

from importlib import import_module
from typing import TYPE_CHECKING

from turncontext.codex.errors import NotARollout, UnreadableRollout
from turncontext.codex.sources import audit, replay, timeline
from turncontext.reports.findings import FileReport, Finding
from turncontext.reports.replay import Replay

if TYPE_CHECKING:
    from turncontext.codex.importing import import_rollout
    from turncontext.reports.timeline import Timeline

__all__ = [
    "FileReport",
    "Finding",
    "NotARollout",
    "Replay",
    "Timeline",
    "UnreadableRollout",
    "audit",
    "import_rollout",
    "replay",
    "timeline",
]

# These bring in the engine, which `replay` and `audit` start without.
_HOMES = {"import_rollout": "codex.importing", "Timeline": "reports.timeline"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"turncontext.{_HOMES[name]}"), name)
