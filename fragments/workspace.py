"""The user-role settings: project instructions and the environment."""

import datetime
import ntpath
from collections.abc import Collection
from typing import Annotated

from turncontext.fragments import checks
from turncontext.fragments.checks import (
    Checked,
    Names,
    OptionalPath,
    PathText,
    Text,
    checked_by,
)
from turncontext.fragments.markers import PROJECT_INSTRUCTIONS, defuse, escape_field, tag
from turncontext.fragments.settings import Setting, escaped_set, is_blank

AGENTS_FILES = ("AGENTS.override.md", "AGENTS.md")


class InstructionFile(Checked, frozen=True):
    """Where instructions were read from. It is recorded with the value."""

    path: PathText
    sha256: Text


def _file(value: object) -> InstructionFile:
    if isinstance(value, InstructionFile):
        return value
    return checks.from_mapping(InstructionFile, value, "UserInstructions.files")


_Files = Annotated[Collection[InstructionFile], checked_by(checks.list_of(_file))]
_Date = Annotated[str | datetime.date | None, checked_by(checks.optional(checks.date))]
_Zone = Annotated[str | datetime.tzinfo | None, checked_by(checks.optional(checks.zone))]


class UserInstructions(Setting, frozen=True):
    """The project's instructions, usually from AGENTS.md."""

    role = "user"
    markers = PROJECT_INSTRUCTIONS
    other_markers = (tag("user_instructions"),)
    template_name = "user_instructions"

    text: Text
    directory: OptionalPath = None
    files: _Files = ()

    def is_empty(self) -> bool:
        return is_blank(self.text)

    def variables(self) -> dict[str, object]:
        # The marker says AGENTS.md whatever the files are called. ntpath splits at either slash.
        names = dict.fromkeys(ntpath.basename(file.path) for file in self.files)
        is_named_by_marker = names.keys() <= set(AGENTS_FILES)
        return {
            "text": defuse(self.text, "instructions"),
            "filenames": [] if is_named_by_marker else list(map(escape_field, names)),
        }

    def frame(self) -> tuple[str, str]:
        return _project_frame(self.directory)

    @classmethod
    def withdrawal_frame(cls) -> tuple[str, str]:
        return _project_frame(None)


def _project_frame(directory: object) -> tuple[str, str]:
    start, end = PROJECT_INSTRUCTIONS
    place = f" for {defuse(escape_field(directory))}" if directory else ""
    return f"{start}{place}\n\n<INSTRUCTIONS>\n", f"\n{end}"


class Environment(Setting, frozen=True):
    """Where and when the agent runs, and its network rules."""

    role = "user"
    markers = tag("environment_context")
    template_name = "environment"

    cwd: OptionalPath = None
    shell: OptionalPath = None
    current_date: _Date = None
    timezone: _Zone = None
    allowed_domains: Names = ()
    denied_domains: Names = ()

    def is_empty(self) -> bool:
        return not any(getattr(self, field) for field in self.__struct_fields__)

    def variables(self) -> dict[str, object]:
        facts = ("cwd", "shell", "current_date", "timezone")
        return {
            **{fact: escape_field(getattr(self, fact) or "") for fact in facts},
            "allowed_domains": escaped_set(self.allowed_domains),
            "denied_domains": escaped_set(self.denied_domains),
        }
