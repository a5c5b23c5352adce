"""Every built-in fragment, in the order in which sections are sent (P4)."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from turncontext.fragments import events, settings, workspace
from turncontext.fragments.base import Fragment, Role
from turncontext.fragments.internal import InternalContext
from turncontext.fragments.settings import Setting

# Keyed by the name of the `TurnContext` field, which is also the section's id.
SECTIONS: Mapping[str, type[Setting]] = MappingProxyType(
    {
        "model": settings.Model,
        "permissions": settings.Permissions,
        "collaboration_mode": settings.CollaborationMode,
        "realtime": settings.Realtime,
        "personality": settings.Personality,
        "developer_instructions": settings.DeveloperInstructions,
        "skills": settings.Skills,
        "plugins": settings.Plugins,
        "apps": settings.Apps,
        "user_instructions": workspace.UserInstructions,
        "environment": workspace.Environment,
    }
)

EVENTS: tuple[type[Fragment], ...] = (
    events.InvokedSkill,
    events.UserShellCommand,
    events.TurnAborted,
    events.SubagentNotification,
    events.HookPrompt,
    events.HookContext,
    events.ExternalContext,
    events.NetworkRuleSaved,
    events.CommandPrefixSaved,
    events.RecommendedPlugins,
    InternalContext,
)

_POSITIONS = MappingProxyType({section: index for index, section in enumerate(SECTIONS)})


class CatalogEntry(NamedTuple):
    fragment: type[Fragment]
    section: str | None  # None for an event
    role: Role
    markers: tuple[str, str]
    template: str | None


def list_fragments() -> list[CatalogEntry]:
    kinds = [*SECTIONS.items(), *((None, event) for event in EVENTS)]
    return [
        CatalogEntry(kind, section, kind.role, kind.markers, kind.template_name)
        for section, kind in kinds
    ]


def send_order(section: str, role: Role) -> tuple[bool, int, str]:
    """A sort key: developer before user, and in each role the built-in sections, then extras."""
    return role == "user", _POSITIONS.get(section, len(_POSITIONS)), section
