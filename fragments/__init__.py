"""The values that are put into words for the model, and the code that finds those words again.

A fragment is one piece of text that a harness adds to a conversation. A section is a fragment that
holds until it is replaced or withdrawn. An event reports something that happened, and is sent once.

This package exports the events. The sections are exported by `turncontext`.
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
    Temporary,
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
    "Temporary",
    "TurnAborted",
    "UserShellCommand",
    "is_contextual_developer_fragment",
    "is_contextual_user_fragment",
    "list_fragments",
    "to_items",
]
