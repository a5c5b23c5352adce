"""Which sections are amended, and in which form. The rest are always stated whole."""

from turncontext.fragments.base import Fragment
from turncontext.fragments.listings import Apps, Plugins, Skills
from turncontext.fragments.settings import (
    CollaborationMode,
    Model,
    Permissions,
    Personality,
    Realtime,
)
from turncontext.fragments.state import State
from turncontext.fragments.wording import Wording
from turncontext.fragments.workspace import Environment
from turncontext.rules.amendments import Form, lists


def form_of(fragment: Fragment, wording: Wording, amend: bool) -> Form | None:
    """Data and lists can be found only in our own wording. Quoting lines is true of any text."""
    is_our_wording = fragment.template is None and not wording.replaces(fragment.template_name)
    if isinstance(fragment, State):
        is_our_layout = is_our_wording and type(fragment).variables is State.variables
        return "data" if is_our_layout else "prose"
    if not amend or isinstance(fragment, Model | CollaborationMode | Realtime | Personality):
        return None
    if isinstance(fragment, Permissions | Environment):
        return "lists" if is_our_wording else None
    if isinstance(fragment, Skills | Plugins | Apps) and is_our_wording:
        return "prose" if lists.ends_in_a_list(fragment.instructions or "") else "lists"
    return "prose"
