"""The developer-role settings: model, permissions, mode, realtime, personality, instructions."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, ClassVar

from turncontext.fragments import checks
from turncontext.fragments.base import Fragment
from turncontext.fragments.checks import (
    Checked,
    Flag,
    Name,
    OptionalPath,
    OptionalText,
    StrPath,
    Text,
    checked_by,
)
from turncontext.fragments.markers import escape_field, escape_line, tag

SANDBOX_MODES = ("read-only", "workspace-write", "danger-full-access", "external-sandbox")
APPROVAL_POLICIES = ("untrusted", "on-failure", "on-request", "granular", "never")

_Sandbox = Annotated[str, checked_by(checks.one_of(*SANDBOX_MODES))]
_Approval = Annotated[str, checked_by(checks.one_of(*APPROVAL_POLICIES))]
_Mode = Annotated[str, checked_by(checks.name_or("plan", "default"))]
_Style = Annotated[str, checked_by(checks.name_or("friendly", "pragmatic", "none"))]
_OptionalFlag = Annotated[bool | None, checked_by(checks.optional(checks.flag))]
_Paths = Annotated[Collection[StrPath], checked_by(checks.list_of(checks.path))]
_Commands = Annotated[Collection[str | Sequence[str]], checked_by(checks.list_of(checks.command))]


class Setting(Fragment, frozen=True):
    """A fragment that holds until it is replaced or withdrawn."""

    # Markers under which Codex states the same setting. They are read and never written.
    other_markers: ClassVar[tuple[tuple[str, str], ...]] = ()

    def is_implied(self) -> bool:
        """Whether a model that was told nothing already assumes this value."""
        return False

    def is_empty(self) -> bool:
        """Whether this value says nothing, and so counts as no setting at all."""
        return False

    @classmethod
    def withdrawal_frame(cls) -> tuple[str, str]:
        start, end = cls.markers
        return f"{start}\n", f"\n{end}"


class Model(Setting, frozen=True):
    """The model in use. `in_system_prompt` says that the system prompt holds its instructions."""

    markers = tag("model_switch")
    other_markers = (tag("model_instructions"),)
    template_name = "model"

    name: Name
    instructions: OptionalText = None
    in_system_prompt: Flag = False

    def is_implied(self) -> bool:
        return self.in_system_prompt

    def variables(self) -> dict[str, object]:
        return _named(self.name, self.instructions) | {"in_system_prompt": self.in_system_prompt}


class Permissions(Setting, frozen=True):
    """What commands may do. `network_access=None` is on for danger-full-access, else off."""

    markers = tag("permissions instructions")
    template_name = "permissions"

    sandbox: _Sandbox = "read-only"
    approval: _Approval = "on-request"
    network_access: _OptionalFlag = None
    writable_roots: _Paths = ()
    approved_prefixes: _Commands = ()

    def variables(self) -> dict[str, object]:
        network = self.network_access
        roots = self.writable_roots if self.sandbox == "workspace-write" else ()
        return {
            "sandbox": self.sandbox,
            "approval": self.approval,
            "network_access": self.sandbox == "danger-full-access" if network is None else network,
            "writable_roots": escaped_set(roots),
            "approved_prefixes": escaped_set(self.approved_prefixes),
        }


class CollaborationMode(Setting, frozen=True):
    """How the agent works with the user. "plan" and "default" have built-in instructions."""

    markers = tag("collaboration_mode")
    template_name = "collaboration_mode"

    name: _Mode
    instructions: OptionalText = None

    def is_implied(self) -> bool:
        return self.name == "default" and is_blank(self.instructions)

    def variables(self) -> dict[str, object]:
        return _named(self.name, self.instructions)


class Realtime(Setting, frozen=True):
    """Whether a live voice conversation is going on. `instructions` apply while it is."""

    markers = tag("realtime_conversation")
    template_name = "realtime"

    active: Flag
    instructions: OptionalText = None

    def is_implied(self) -> bool:
        return not self.active


class Personality(Setting, frozen=True):
    """The style of replies. "friendly", "pragmatic" and "none" have built-in instructions."""

    markers = tag("personality_spec")
    template_name = "personality"

    name: _Style
    instructions: OptionalText = None

    def is_implied(self) -> bool:
        return self.name == "none" and is_blank(self.instructions)

    def variables(self) -> dict[str, object]:
        return _named(self.name, self.instructions)


class DeveloperInstructions(Setting, frozen=True):
    """The application's own instructions."""

    markers = tag("developer_instructions")
    template_name = "developer_instructions"

    text: Text

    def is_empty(self) -> bool:
        return is_blank(self.text)


def is_blank(text: str | None) -> bool:
    return not text or text.isspace()


def escaped_set(values: Collection[object]) -> list[str]:
    """Sorted and without repeats, so that reordering a list sends nothing (P2)."""
    return sorted({escape_line(value) for value in values})


def _named(name: str, instructions: str | None) -> dict[str, object]:
    return {
        "name": escape_field(name),
        "instructions": None if is_blank(instructions) else instructions,
    }


class Entry(Checked, frozen=True):
    """One skill, plugin or app. `location` is its file, id or address."""

    name: Name
    description: Text = ""
    location: OptionalPath = None


def _entry(value: object) -> Entry:
    if isinstance(value, Entry):
        return value
    if isinstance(value, str):
        return Entry(value)
    if isinstance(value, Mapping):
        return checks.from_mapping(Entry, value, "Entry")
    raise checks.Expected("an Entry, a table of its fields, or a name")


GivenEntry = Entry | str | Mapping[str, str]
Entries = Annotated[Collection[GivenEntry], checks.checked_by(checks.list_of(_entry))]


def escaped_entries(entries: Iterable[GivenEntry]) -> list[dict[str, str]]:
    return [
        {field: escape_line(getattr(entry, field) or "") for field in Entry.__struct_fields__}
        for entry in entries
    ]


class _Listing(Setting, frozen=True):
    entries: Entries = ()
    instructions: OptionalText = None

    def is_empty(self) -> bool:
        return not self.entries and is_blank(self.instructions)

    def variables(self) -> dict[str, object]:
        return {"entries": escaped_entries(self.entries), "instructions": self.instructions}


class Skills(_Listing, frozen=True):
    """The skills that are available. `instructions` replace the built-in advice on using them."""

    markers = tag("skills_instructions")
    template_name = "skills"


class Plugins(_Listing, frozen=True):
    """The plugins that are enabled."""

    markers = tag("plugins_instructions")
    template_name = "plugins"


class Apps(_Listing, frozen=True):
    """The apps that are connected."""

    markers = tag("apps_instructions")
    template_name = "apps"
