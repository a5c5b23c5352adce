"""`Setting`, the base of the built-in sections, and the sections that have the developer's role."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, ClassVar

from turncontext.fragments.base import Fragment
from turncontext.fragments.checks import (
    Checked,
    Expected,
    Flag,
    Name,
    OptionalPath,
    OptionalText,
    StrPath,
    Text,
    allow_any_name,
    allow_list_of,
    allow_none,
    allow_only,
    build_record,
    check_command,
    check_flag,
    check_path,
    checked_by,
)
from turncontext.fragments.markers import Frame, escape_field, escape_line, make_tags

SANDBOX_MODES = ("read-only", "workspace-write", "danger-full-access", "external-sandbox")
APPROVAL_POLICIES = ("untrusted", "on-failure", "on-request", "granular", "never")

_Sandbox = Annotated[str, checked_by(allow_only(*SANDBOX_MODES))]
_Approval = Annotated[str, checked_by(allow_only(*APPROVAL_POLICIES))]
_ModeName = Annotated[str, checked_by(allow_any_name("plan", "default"))]
_StyleName = Annotated[str, checked_by(allow_any_name("friendly", "pragmatic", "none"))]
_OptionalFlag = Annotated[bool | None, checked_by(allow_none(check_flag))]
_Paths = Annotated[Collection[StrPath], checked_by(allow_list_of(check_path))]
_Commands = Annotated[Collection[str | Sequence[str]], checked_by(allow_list_of(check_command))]


class Setting(Fragment, frozen=True):
    """A section of the library's own: a fragment that holds until it is replaced or withdrawn."""

    # Markers under which Codex states the same setting. They are read and never written.
    _other_markers: ClassVar[tuple[tuple[str, str], ...]] = ()

    def _is_implied(self) -> bool:
        """Return whether a model that was told nothing already assumes this value."""
        return False

    def _is_empty(self) -> bool:
        """Return whether this value says nothing, and so counts as no section at all."""
        return False

    @classmethod
    def _withdrawal_frame(cls) -> Frame:
        """Return the frame for a withdrawal, which has no value to take attributes from."""
        start, end = cls.markers
        return Frame(f"{start}\n", f"\n{end}")


class Model(Setting, frozen=True):
    """The model in use.

    Attributes:
        name: The name that the model is told.
        instructions: What this model should follow, in place of another model's instructions.
        in_system_prompt: True for the one model whose instructions the system prompt holds. That
            model is implied: it is stated only to correct an earlier statement.
    """

    markers = make_tags("model_switch")
    _other_markers = (make_tags("model_instructions"),)
    _template_name = "model"

    name: Name
    instructions: OptionalText = None
    in_system_prompt: Flag = False

    def variables(self) -> dict[str, object]:
        variables = _prepare_name_and_instructions(self.name, self.instructions)
        return variables | {"in_system_prompt": self.in_system_prompt}

    def _is_implied(self) -> bool:
        return self.in_system_prompt


class Permissions(Setting, frozen=True):
    """What the agent's commands may do. The model is told this; your harness has to enforce it.

    Attributes:
        sandbox: "read-only", "workspace-write", "danger-full-access" or "external-sandbox".
        approval: When the user is asked: "untrusted", "on-failure", "on-request", "granular" or
            "never".
        network_access: Whether commands reach the network. None means that they do only under
            "danger-full-access".
        writable_roots: The folders that commands may write in, in any order. They are stated only
            under "workspace-write".
        approved_prefixes: The starts of commands that need no approval, in any order. Each is a
            string or a list of words.
    """

    markers = make_tags("permissions instructions")
    _template_name = "permissions"

    sandbox: _Sandbox = "read-only"
    approval: _Approval = "on-request"
    network_access: _OptionalFlag = None
    writable_roots: _Paths = ()
    approved_prefixes: _Commands = ()

    def variables(self) -> dict[str, object]:
        network_access = self.network_access
        if network_access is None:
            network_access = self.sandbox == "danger-full-access"
        writable_roots = self.writable_roots if self.sandbox == "workspace-write" else ()
        return {
            "sandbox": self.sandbox,
            "approval": self.approval,
            "network_access": network_access,
            "writable_roots": escape_and_sort(writable_roots),
            "approved_prefixes": escape_and_sort(self.approved_prefixes),
        }


class CollaborationMode(Setting, frozen=True):
    """How the agent works with the user.

    Every mode is stated, "default" included, since a summary may speak of another in plain words.

    Attributes:
        name: "plan" or "default", which have built-in instructions, or a name of your own.
        instructions: What the mode asks of the model, in place of the built-in instructions.
    """

    markers = make_tags("collaboration_mode")
    _template_name = "collaboration_mode"

    name: _ModeName
    instructions: OptionalText = None

    def variables(self) -> dict[str, object]:
        return _prepare_name_and_instructions(self.name, self.instructions)


class Realtime(Setting, frozen=True):
    """Whether a live voice conversation is going on. That none is going on is implied.

    Attributes:
        active: True during such a conversation.
        instructions: What applies while it is active, in place of the built-in instructions.
    """

    markers = make_tags("realtime_conversation")
    _template_name = "realtime"

    active: Flag
    instructions: OptionalText = None

    def _is_implied(self) -> bool:
        return not self.active


class Personality(Setting, frozen=True):
    """The style of the model's replies. The style "none" with no instructions is implied.

    Attributes:
        name: "friendly", "pragmatic" or "none", which have built-in instructions, or your own.
        instructions: A description of the style, in place of the built-in instructions.
    """

    markers = make_tags("personality_spec")
    _template_name = "personality"

    name: _StyleName
    instructions: OptionalText = None

    def variables(self) -> dict[str, object]:
        return _prepare_name_and_instructions(self.name, self.instructions)

    def _is_implied(self) -> bool:
        return self.name == "none" and is_blank(self.instructions)


class DeveloperInstructions(Setting, frozen=True):
    """The application's own instructions.

    Attributes:
        text: The instructions. Blank text counts as no section.
    """

    markers = make_tags("developer_instructions")
    _template_name = "developer_instructions"

    text: Text

    def _is_empty(self) -> bool:
        return is_blank(self.text)


class Entry(Checked, frozen=True):
    """One skill, plugin or app in a list.

    Attributes:
        name: What the model calls it.
        description: What it is for. It is stated on the same line as the name.
        location: Its file, id or address.
    """

    name: Name
    description: Text = ""
    location: OptionalPath = None


def _check_entry(value: object) -> Entry:
    if isinstance(value, Entry):
        return value
    if isinstance(value, str):
        return Entry(value)
    if isinstance(value, Mapping):
        return build_record(Entry, value, "Entry")
    raise Expected("an Entry, a table of its fields, or a name")


# What a caller may give for an entry. The check turns each into an `Entry`.
GivenEntry = Entry | str | Mapping[str, str]
Entries = Annotated[Collection[GivenEntry], checked_by(allow_list_of(_check_entry))]


class _Listing(Setting, frozen=True):
    """A list of things that the agent can use, under a line of advice."""

    entries: Entries = ()
    instructions: OptionalText = None

    def variables(self) -> dict[str, object]:
        return {"entries": escape_entries(self.entries), "instructions": self.instructions}

    def _is_empty(self) -> bool:
        return not self.entries and is_blank(self.instructions)


class Skills(_Listing, frozen=True):
    """The skills that are available. With neither field, it counts as no section.

    Attributes:
        entries: For each skill an `Entry`, a table of an entry's fields, or a name.
        instructions: How to use the skills, in place of the built-in advice.
    """

    markers = make_tags("skills_instructions")
    _template_name = "skills"


class Plugins(_Listing, frozen=True):
    """The plugins that are enabled. With neither field, it counts as no section.

    Attributes:
        entries: For each plugin an `Entry`, a table of an entry's fields, or a name.
        instructions: How to use the plugins, in place of the built-in advice.
    """

    markers = make_tags("plugins_instructions")
    _template_name = "plugins"


class Apps(_Listing, frozen=True):
    """The apps that are connected. With neither field, it counts as no section.

    Attributes:
        entries: For each app an `Entry`, a table of an entry's fields, or a name.
        instructions: How to use the apps, in place of the built-in advice.
    """

    markers = make_tags("apps_instructions")
    _template_name = "apps"


def is_blank(text: str | None) -> bool:
    """Return whether `text` is None, empty or only white space."""
    return not text or text.isspace()


def escape_and_sort(values: Collection[object]) -> list[str]:
    """Escape values, sort them and drop repeats, so that reordering a list sends nothing (P2)."""
    return sorted({escape_line(value) for value in values})


def escape_entries(entries: Iterable[GivenEntry]) -> list[dict[str, str]]:
    """Return the escaped fields of each checked entry. A field that is not set becomes ""."""
    escaped = []
    for entry in entries:
        fields = {name: escape_line(getattr(entry, name) or "") for name in Entry.__struct_fields__}
        escaped.append(fields)
    return escaped


def _prepare_name_and_instructions(name: str, instructions: str | None) -> dict[str, object]:
    """Return these two fields as a template's variables. Blank instructions count as none."""
    if is_blank(instructions):
        instructions = None
    return {"name": escape_field(name), "instructions": instructions}
