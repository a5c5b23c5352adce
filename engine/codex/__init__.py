"""Read, replay and audit Codex rollouts. docs/codex.md has the rules, release by release."""

from typing import TYPE_CHECKING

from turncontext.codex.errors import NotARollout, UnreadableRollout
from turncontext.codex.sources import audit, replay, timeline
from turncontext.lazy import lazy_exports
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
_HOMES = {"codex.importing": ("import_rollout",), "reports.timeline": ("Timeline",)}

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(globals(), _HOMES)
