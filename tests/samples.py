"""Two different values for every section."""

from turncontext import (
    Apps,
    CollaborationMode,
    DeveloperInstructions,
    Entry,
    Environment,
    Model,
    Permissions,
    Personality,
    Plugins,
    Realtime,
    Skills,
    TurnContext,
    UserInstructions,
)

PAIRS = {
    "model": (Model("model-a", "Be exact."), Model("model-b", "Be quick.")),
    "permissions": (
        Permissions("read-only", "never"),
        Permissions("workspace-write", "on-request", True, ["/repo"], ["git status"]),
    ),
    "collaboration_mode": (CollaborationMode("plan"), CollaborationMode("default")),
    "realtime": (Realtime(True), Realtime(False)),
    "personality": (Personality("friendly"), Personality("pragmatic")),
    "developer_instructions": (DeveloperInstructions("One."), DeveloperInstructions("Two.")),
    "skills": (Skills(["pdf"]), Skills([Entry("csv", "Reads tables", "/skills/csv.md")])),
    "plugins": (Plugins(["lint"]), Plugins(["lint", "deploy"])),
    "apps": (Apps(["mail"]), Apps(["mail"], "Ask before sending.")),
    "user_instructions": (UserInstructions("Tabs.", "/repo"), UserInstructions("Spaces.")),
    "environment": (
        Environment(
            "/repo", "bash", "2026-01-31", "UTC", ["a.example", "b.example"], ["c.example"]
        ),
        Environment("/repo", "zsh"),
    ),
}
FIRST = TurnContext(**{section: pair[0] for section, pair in PAIRS.items()})
SECOND = TurnContext(**{section: pair[1] for section, pair in PAIRS.items()})
