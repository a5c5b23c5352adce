"""Keep an LLM agent's picture of its settings true by appending only what changed."""

from typing import TYPE_CHECKING

from turncontext.lazy import lazy_exports

if TYPE_CHECKING:
    from turncontext.baseline import TurnContextItem
    from turncontext.changes import Change, FieldChange, diff
    from turncontext.context import TurnContext
    from turncontext.fragments.base import Fragment
    from turncontext.fragments.errors import (
        InvalidSource,
        InvalidValue,
        SectionTooLarge,
        TemplateError,
        TurnContextError,
    )
    from turncontext.fragments.extras import Section
    from turncontext.fragments.internal import Ending, Goal, InternalContext
    from turncontext.fragments.listings import Apps, Entry, Plugins, Skills
    from turncontext.fragments.recognition import is_contextual_user_fragment
    from turncontext.fragments.settings import (
        CollaborationMode,
        DeveloperInstructions,
        Model,
        Permissions,
        Personality,
        Realtime,
    )
    from turncontext.fragments.state import State
    from turncontext.fragments.wording import Wording
    from turncontext.fragments.workspace import Environment, UserInstructions
    from turncontext.host import current_environment, read_project_instructions
    from turncontext.session.aio import AsyncSession
    from turncontext.session.errors import SessionConflict
    from turncontext.session.session import Session
    from turncontext.settings_file import load_settings
    from turncontext.tokens import estimate_tokens
    from turncontext.updates import build_initial_context, build_settings_update_items
    from turncontext.visibility import parse_turn_item

__all__ = [
    "Apps",
    "AsyncSession",
    "Change",
    "CollaborationMode",
    "DeveloperInstructions",
    "Ending",
    "Entry",
    "Environment",
    "FieldChange",
    "Fragment",
    "Goal",
    "InternalContext",
    "InvalidSource",
    "InvalidValue",
    "Model",
    "Permissions",
    "Personality",
    "Plugins",
    "Realtime",
    "Section",
    "SectionTooLarge",
    "Session",
    "SessionConflict",
    "Skills",
    "State",
    "TemplateError",
    "TurnContext",
    "TurnContextError",
    "TurnContextItem",
    "UserInstructions",
    "Wording",
    "build_initial_context",
    "build_settings_update_items",
    "current_environment",
    "diff",
    "estimate_tokens",
    "is_contextual_user_fragment",
    "load_settings",
    "parse_turn_item",
    "read_project_instructions",
]

# Modules load on first use, so that a command starts quickly and pays only for what it needs.
_HOMES = {
    "baseline": ("TurnContextItem",),
    "changes": ("Change", "FieldChange", "diff"),
    "context": ("TurnContext",),
    "fragments.base": ("Fragment",),
    "fragments.errors": (
        "InvalidSource",
        "InvalidValue",
        "SectionTooLarge",
        "TemplateError",
        "TurnContextError",
    ),
    "fragments.extras": ("Section",),
    "fragments.internal": ("Ending", "Goal", "InternalContext"),
    "fragments.listings": ("Apps", "Entry", "Plugins", "Skills"),
    "fragments.recognition": ("is_contextual_user_fragment",),
    "fragments.settings": (
        "CollaborationMode",
        "DeveloperInstructions",
        "Model",
        "Permissions",
        "Personality",
        "Realtime",
    ),
    "fragments.state": ("State",),
    "fragments.wording": ("Wording",),
    "fragments.workspace": ("Environment", "UserInstructions"),
    "host": ("current_environment", "read_project_instructions"),
    "session.aio": ("AsyncSession",),
    "session.errors": ("SessionConflict",),
    "session.session": ("Session",),
    "settings_file": ("load_settings",),
    "tokens": ("estimate_tokens",),
    "updates": ("build_initial_context", "build_settings_update_items"),
    "visibility": ("parse_turn_item",),
}

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(globals(), _HOMES)
