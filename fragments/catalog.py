"""The table of built-in fragments, and what the rules need to know about a section."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from turncontext.fragments import events, settings, workspace
from turncontext.fragments.base import Fragment, Role
from turncontext.fragments.internal import InternalContext
from turncontext.fragments.markers import WITHDRAWN, Frame, frame_extra
from turncontext.fragments.settings import Setting
from turncontext.fragments.wording import Wording

# The built-in sections, in the order in which they are sent (P4). The key is the section's id, and
# also the name of its field in `TurnContext`.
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
    events.Temporary,
    events.NetworkRuleSaved,
    events.CommandPrefixSaved,
    events.RecommendedPlugins,
    InternalContext,
)

_POSITIONS = MappingProxyType({section: index for index, section in enumerate(SECTIONS)})


class CatalogEntry(NamedTuple):
    """The description of one built-in kind of fragment.

    Attributes:
        fragment: Its class.
        section: The id of the section that it states, or None for an event.
        role: The role of the message that it goes in.
        markers: Its start and end marker, which are empty if it has none.
        template: The name under which a `Wording` can override its template.
    """

    fragment: type[Fragment]
    section: str | None
    role: Role
    markers: tuple[str, str]
    template: str | None


def list_fragments() -> list[CatalogEntry]:
    """Describe the built-in sections, in the order in which they are sent, and then the events."""
    entries = [_describe(kind, section) for section, kind in SECTIONS.items()]
    entries += [_describe(kind, None) for kind in EVENTS]
    return entries


def _describe(kind: type[Fragment], section: str | None) -> CatalogEntry:
    return CatalogEntry(kind, section, kind.role, kind.markers, kind._template_name)


def rank_for_sending(section: str, role: Role) -> tuple[bool, int, str]:
    """Return the sort key that puts sections in the order in which they are sent.

    The developer's come before the user's. In each role the built-in sections come first, and then
    the extra ones by id.
    """
    return role == "user", _POSITIONS.get(section, len(_POSITIONS)), section


def frame_section(section: str, fragment: Fragment) -> Frame:
    """Return the frame of a statement. An extra section is marked by its id, whatever its class."""
    if section in SECTIONS:
        return fragment._frame()
    return frame_extra(section)


def frame_withdrawal(section: str) -> Frame:
    """Return the frame of a section's withdrawal, whose head ends in the token that marks one."""
    if section in SECTIONS:
        head, tail = SECTIONS[section]._withdrawal_frame()
    else:
        head, tail = frame_extra(section)
    return Frame(f"{head}{WITHDRAWN}\n", tail)


def is_empty(fragment: Fragment) -> bool:
    """Return whether a value says nothing, such as blank text, and so counts as no section."""
    return isinstance(fragment, Setting) and fragment._is_empty()


def is_implied(fragment: Fragment) -> bool:
    """Return whether a model that was told nothing already assumes this value."""
    return isinstance(fragment, Setting) and fragment._is_implied()


def uses_built_in_template(fragment: Fragment, wording: Wording) -> bool:
    """Return whether neither the fragment's class nor `wording` brings a template for it."""
    return fragment.template is None and not wording.replaces(fragment._template_name)
