"""Tells injected text from what a person typed, by its markers alone."""

from collections.abc import Iterable, Mapping

from turncontext.fragments.base import Fragment
from turncontext.fragments.blocks import opening_block
from turncontext.fragments.catalog import EVENTS
from turncontext.fragments.markers import Markers, enclosed, opens, tag

_USER_EVENTS = tuple(event for event in EVENTS if event.role == "user")
_MESSAGE_BOARD = tag("agent_message_board_notification")

# Forms that older Codex releases wrote. They are case-sensitive, read and never written.
_LEGACY_USER_FORMS = (
    tag("goal_context"),
    Markers("Warning: The maximum number of unified exec processes you can keep open is", ""),
    Markers(
        "Warning: apply_patch was requested via ",
        "Use the apply_patch tool instead of exec_command.",
    ),
    Markers("Warning: Your account was flagged for potentially high-risk cyber activity", ""),
)
# Developer blocks that Codex writes and turncontext only recognises.
_FOREIGN_DEVELOPER_TAGS = (
    "managed_developer_instructions",
    "persistent_mode",
    "multi_agent_role",
    "multi_agent_mode",
    "environments_instructions",
    "git_attribution",
    "tools",
    "token_budget",
    "context_window",
    "context_window_guidance",
    "rollout_budget",
)
_OTHER_DEVELOPER_STARTS = (
    "Approved command prefix saved:",
    *(tag(name).start for name in _FOREIGN_DEVELOPER_TAGS),
)


def is_contextual_user_fragment(part: object, also: Iterable[type[Fragment]] = ()) -> bool:
    """Whether a part of a user message is injected context. `also` adds kinds of your own."""
    text = _input_text(part).strip()
    if any(kind.matches(text) for kind in also):
        return True
    if not text.startswith(("<", "#", "Warning: ")):
        return False
    section = opening_block("user", text)
    return (
        (section is not None and section.whole)
        or any(event.matches(text) for event in _USER_EVENTS)
        or enclosed(text, _MESSAGE_BOARD)
        or any(text.startswith(start) and text.endswith(end) for start, end in _LEGACY_USER_FORMS)
    )


def is_contextual_developer_fragment(part: object) -> bool:
    """Whether a part of a developer message is injected context. It needs no end marker."""
    text = _input_text(part).lstrip()
    return opening_block("developer", text) is not None or any(
        opens(text, start) for start in _OTHER_DEVELOPER_STARTS
    )


def _input_text(part: object) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, Mapping):
        kind, text = part.get("type"), part.get("text")
    else:
        kind, text = getattr(part, "type", None), getattr(part, "text", None)
    return text if kind == "input_text" and isinstance(text, str) else ""
