"""Read, replay and audit Codex rollouts. docs/codex.md has the rules, release by release."""

from typing import TYPE_CHECKING

from turncontext.codex.errors import NotARollout, UnreadableRollout
from turncontext.codex.reports import FileReport, Finding, Replay, Timeline
from turncontext.codex.sources import audit, replay, timeline

if TYPE_CHECKING:
    from turncontext.codex.continuing import import_rollout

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

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name != "import_rollout":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from turncontext.codex.continuing import import_rollout  # it brings in all of sessions

        return import_rollout
