"""Read, replay and audit Codex rollouts. docs/reference/codex.md has each release's rules."""

from turncontext.reports.codex.errors import NotARollout, UnreadableRollout
from turncontext.reports.codex.importing import import_rollout
from turncontext.reports.findings import FileReport, Finding
from turncontext.reports.replay import Replay
from turncontext.reports.sources import audit, replay, timeline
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
