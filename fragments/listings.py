"""Lists of what the agent can use: skills, plugins and apps."""

from collections.abc import Collection, Iterable, Mapping
from typing import Annotated

from turncontext.fragments import checks
from turncontext.fragments.checks import Checked, Name, OptionalPath, OptionalText, Text
from turncontext.fragments.markers import escape_line, tag
from turncontext.fragments.settings import Setting, is_blank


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
