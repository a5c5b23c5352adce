"""The settings that scenarios start from and change to.

Values of a section differ in their first field, so a simple `Harness.states` tells them apart.
"""

from collections.abc import Mapping
from types import MappingProxyType

from turncontext.context import TurnContext
from turncontext.fragments.extras import Section
from turncontext.fragments.listings import Apps, Plugins, Skills
from turncontext.fragments.settings import (
    CollaborationMode,
    DeveloperInstructions,
    Model,
    Permissions,
    Personality,
    Realtime,
)
from turncontext.fragments.workspace import Environment, UserInstructions

FIRST_MODEL = Model("model-a", "Be exact.", in_system_prompt=True)
OTHER_MODEL = Model("model-b", "Be quick.")
READ_ONLY = Permissions("read-only", "never")
WRITABLE = Permissions("workspace-write", "on-request", writable_roots=["/repo"])
FULL_ACCESS = Permissions("danger-full-access", "never")
PLAN = CollaborationMode("plan")
DEFAULT_MODE = CollaborationMode("default")
FRIENDLY = Personality("friendly")
TABS = UserInstructions("Indent with tabs.", "/repo")
SPACES = UserInstructions("Indent with spaces.", "/repo")
REPO = Environment("/repo", "bash", "2026-01-31")
ELSEWHERE = Environment("/srv/site", "bash", "2026-01-31")

START = TurnContext(
    model=FIRST_MODEL, permissions=READ_ONLY, user_instructions=TABS, environment=REPO
)

# Two values of each field that need stating and differ from `START`.
PAIRS: Mapping[str, tuple[object, object]] = MappingProxyType(
    {
        "permissions": (WRITABLE, FULL_ACCESS),
        "collaboration_mode": (PLAN, CollaborationMode("review", "Comment, and edit nothing.")),
        "model": (OTHER_MODEL, Model("model-c", "Be thorough.")),
        "realtime": (Realtime(True), Realtime(False)),
        "personality": (FRIENDLY, Personality("pragmatic")),
        "developer_instructions": (
            DeveloperInstructions("Answer in English."),
            DeveloperInstructions("Answer in French."),
        ),
        "skills": (Skills(["pdf"]), Skills(["csv"])),
        "plugins": (Plugins(["lint"]), Plugins(["deploy"])),
        "apps": (Apps(["mail"]), Apps(["calendar"])),
        "user_instructions": (SPACES, UserInstructions("Run the linter.", "/srv/site")),
        "environment": (ELSEWHERE, Environment("/home/docs", "zsh", "2026-02-01")),
        "extra": ({"todo": Section("Write the tests.")}, {"todo": Section("Ship it.")}),
    }
)
