"""The fragment contract, the event fragments, the catalog and recognition.

The settings themselves are exported by `turncontext`.
"""

from turncontext.fragments.base import Fragment, to_items
from turncontext.fragments.blocks import (
    is_contextual_developer_fragment,
    is_contextual_user_fragment,
)
from turncontext.fragments.catalog import CatalogEntry, list_fragments
from turncontext.fragments.events import (
    CommandPrefixSaved,
    ExternalContext,
    HookContext,
    HookPrompt,
    InvokedSkill,
    NetworkRuleSaved,
    RecommendedPlugins,
    SubagentNotification,
    TurnAborted,
    UserShellCommand,
)
from turncontext.fragments.internal import Ending, Goal, InternalContext

__all__ = [
    "CatalogEntry",
    "CommandPrefixSaved",
    "Ending",
    "ExternalContext",
    "Fragment",
    "Goal",
    "HookContext",
    "HookPrompt",
    "InternalContext",
    "InvokedSkill",
    "NetworkRuleSaved",
    "RecommendedPlugins",
    "SubagentNotification",
    "TurnAborted",
    "UserShellCommand",
    "is_contextual_developer_fragment",
    "is_contextual_user_fragment",
    "list_fragments",
    "to_items",
]
