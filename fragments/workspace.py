"""The built-in sections that have the user's role: project instructions and the environment."""

import datetime
import ntpath
from collections.abc import Collection
from typing import Annotated

from turncontext.fragments.checks import (
    Checked,
    Names,
    OptionalPath,
    PathText,
    Text,
    allow_list_of,
    allow_none,
    build_record,
    check_date,
    check_zone,
    checked_by,
)
from turncontext.fragments.markers import (
    PROJECT_INSTRUCTIONS,
    Frame,
    defuse_value,
    escape_field,
    make_tags,
)
from turncontext.fragments.settings import Setting, escape_and_sort, is_blank

# The usual names of a project's instruction file, in order of preference.
AGENTS_FILES = ("AGENTS.override.md", "AGENTS.md")


class InstructionFile(Checked, frozen=True):
    """A file that project instructions were read from.

    Attributes:
        path: Where the file is.
        sha256: The hex digest of the text that was taken from it. The model does not see it.
    """

    path: PathText
    sha256: Text


def _check_file(value: object) -> InstructionFile:
    if isinstance(value, InstructionFile):
        return value
    return build_record(InstructionFile, value, "UserInstructions.files")


_Files = Annotated[Collection[InstructionFile], checked_by(allow_list_of(_check_file))]
_Date = Annotated[str | datetime.date | None, checked_by(allow_none(check_date))]
_Zone = Annotated[str | datetime.tzinfo | None, checked_by(allow_none(check_zone))]


class UserInstructions(Setting, frozen=True):
    """The project's instructions, usually from AGENTS.md. See `read_project_instructions`.

    Attributes:
        text: The instructions. Blank text counts as no section.
        directory: The folder that they apply to, which the heading names.
        files: The files that they came from. The model is told the files' names if one of them is
            neither AGENTS.md nor AGENTS.override.md.
    """

    role = "user"
    markers = PROJECT_INSTRUCTIONS
    _other_markers = (make_tags("user_instructions"),)
    _template_name = "user_instructions"

    text: Text
    directory: OptionalPath = None
    files: _Files = ()

    def variables(self) -> dict[str, object]:
        # ntpath splits at both kinds of slash, so the text is the same on every platform.
        names = dict.fromkeys(ntpath.basename(file.path) for file in self.files)
        # The heading says AGENTS.md whatever the files are called, so the body gives other names.
        filenames = []
        if any(name not in AGENTS_FILES for name in names):
            filenames = [escape_field(name) for name in names]
        return {"text": defuse_value(self.text, "instructions"), "filenames": filenames}

    def _is_empty(self) -> bool:
        return is_blank(self.text)

    def _frame(self) -> Frame:
        return _frame_instructions(self.directory)

    @classmethod
    def _withdrawal_frame(cls) -> Frame:
        return _frame_instructions(directory=None)


def _frame_instructions(directory: object) -> Frame:
    heading = PROJECT_INSTRUCTIONS.start
    if directory:
        heading += f" for {defuse_value(escape_field(directory))}"
    return Frame(f"{heading}\n\n<INSTRUCTIONS>\n", f"\n{PROJECT_INSTRUCTIONS.end}")


class Environment(Setting, frozen=True):
    """Where and when the agent runs, and its network rules. See `current_environment`.

    Only the fields that are set are stated. With none set, it counts as no section.

    Attributes:
        cwd: The working directory.
        shell: The name or path of the shell.
        current_date: A string or a date. A datetime loses its time of day.
        timezone: A string or a `tzinfo`.
        allowed_domains: The domains that the agent may reach, in any order.
        denied_domains: The domains that it may not reach, in any order.
    """

    role = "user"
    markers = make_tags("environment_context")
    _template_name = "environment"

    cwd: OptionalPath = None
    shell: OptionalPath = None
    current_date: _Date = None
    timezone: _Zone = None
    allowed_domains: Names = ()
    denied_domains: Names = ()

    def variables(self) -> dict[str, object]:
        return {
            "cwd": escape_field(self.cwd or ""),
            "shell": escape_field(self.shell or ""),
            "current_date": escape_field(self.current_date or ""),
            "timezone": escape_field(self.timezone or ""),
            "allowed_domains": escape_and_sort(self.allowed_domains),
            "denied_domains": escape_and_sort(self.denied_domains),
        }

    def _is_empty(self) -> bool:
        return not any(getattr(self, field) for field in self.__struct_fields__)
