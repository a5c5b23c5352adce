"""Sections of the user's own. They carry their id in the marker, so reading needs no registry."""

import re
from typing import Annotated

from turncontext.fragments import checks
from turncontext.fragments.base import ROLES, Role
from turncontext.fragments.checks import Flag, Text, checked_by
from turncontext.fragments.markers import Markers
from turncontext.fragments.settings import Setting, is_blank

EXTRA_MARKERS = Markers('<context_section id="', "</context_section>")
EXTRA_ID = re.compile(r"[\w.:/-]{1,128}")

ChosenRole = Annotated[Role, checked_by(checks.one_of(*ROLES))]


class Section(Setting, frozen=True):
    """Plain text for `TurnContext.extra`, which supplies its id and markers."""

    template_name = "section"

    text: Text
    role: ChosenRole = "developer"  # type: ignore[misc]  # chosen for each instance here
    own_message: Flag = False  # type: ignore[misc]

    def is_empty(self) -> bool:
        return is_blank(self.text)


def extra_frame(section: str) -> tuple[str, str]:
    return f'{EXTRA_MARKERS.start}{section}">\n', f"\n{EXTRA_MARKERS.end}"
