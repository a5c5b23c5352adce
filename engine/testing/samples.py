"""The settings that scenarios start from and change to.

Values of a section differ in their first field, so a simple `Harness.states` tells them apart.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from turncontext.context import TurnContext
from turncontext.fragments.extras import Section, State
from turncontext.fragments.internal import Goal
from turncontext.fragments.settings import (
    Apps,
    CollaborationMode,
    DeveloperInstructions,
    Model,
    Permissions,
    Personality,
    Plugins,
    Realtime,
    Skills,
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

OBJECTIVE = "Make the build pass."
GOAL = Goal(OBJECTIVE).continuation()

# The default settings of a scenario.
START = TurnContext(
    model=FIRST_MODEL, permissions=READ_ONLY, user_instructions=TABS, environment=REPO
)

# Two values for each field of a `TurnContext`. Both differ from `START`, and neither goes unsaid.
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

_CART = [{"sku": f"item-{number}", "count": 1} for number in range(12)]
_SKILLS = [f"skill-for-the-task-{number}" for number in range(24)]
_RULES = [f"Rule {number}: keep module {number} free of side effects." for number in range(50)]


def _build_shop(cart: list[dict[str, object]], **more: object) -> dict[str, State]:
    return {"shop": State({"cart": cart, **more}, keys={"cart": "sku"})}


def _build_long_instructions(*middle_lines: str) -> UserInstructions:
    return UserInstructions("\n".join([*_RULES[:20], *middle_lines, *_RULES[20:]]), "/repo")


# One field for each form of amendment: data, a list and lines of text. Each of its three values is
# so like the one before that the change is sent as an amendment.
AMENDED: Mapping[str, tuple[Any, ...]] = MappingProxyType(
    {
        "extra": (
            _build_shop(_CART, coupon="spring"),
            _build_shop([{"sku": "item-0", "count": 2}, *_CART[1:]], coupon=None),
            _build_shop([*_CART[1:], {"sku": "gift", "count": 1}]),
        ),
        "skills": (Skills(_SKILLS), Skills([*_SKILLS, "pdf"]), Skills([*_SKILLS[1:], "csv"])),
        "user_instructions": (
            _build_long_instructions("Indent with tabs."),
            _build_long_instructions("Indent with spaces."),
            _build_long_instructions(),
        ),
    }
)
