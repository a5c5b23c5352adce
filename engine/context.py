"""`TurnContext`: the settings that are in force now."""

import copy
from collections.abc import Collection, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
from pyrsistent import thaw

from turncontext.fragments import checks
from turncontext.fragments.base import Fragment
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.checks import ReadOnlyDict, from_mapping, invalid, refuse_unknown_keys
from turncontext.fragments.errors import SectionTooLarge
from turncontext.fragments.extras import Section, State
from turncontext.fragments.markers import EXTRA_ID, frame_extra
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
from turncontext.fragments.wording import BUILT_IN_WORDING, Wording
from turncontext.fragments.workspace import Environment, UserInstructions
from turncontext.rules.statements import Options, Statements, is_value_of, render_section

_NO_EXTRAS: Mapping[str, Fragment] = ReadOnlyDict()
_IDS = tuple(SECTIONS)
_values_of = attrgetter(*_IDS)
_DATA_KEYS = (*_IDS, "extra", "max_section_bytes", "amend", "always_state")


class TurnContext(msgspec.Struct, frozen=True, kw_only=True, repr_omit_defaults=True):
    """An immutable set of sections, all optional, and how to word them.

    extra: sections of your own by id, each a `Section`, a `State` or your own `Fragment`.
    wording: overrides for the built-in templates.
    max_section_bytes: a longer section is refused, never cut.
    amend: send only what changed in the built-in lists and in prose, as for a `State`.
    always_state: ids of sections to state even if implied, and to withdraw even if never stated.
    """

    model: Model | None = None
    permissions: Permissions | None = None
    collaboration_mode: CollaborationMode | None = None
    realtime: Realtime | None = None
    personality: Personality | None = None
    developer_instructions: DeveloperInstructions | None = None
    skills: Skills | None = None
    plugins: Plugins | None = None
    apps: Apps | None = None
    user_instructions: UserInstructions | None = None
    environment: Environment | None = None
    extra: Mapping[str, Fragment] = _NO_EXTRAS
    wording: Wording = BUILT_IN_WORDING
    max_section_bytes: int = 1_000_000
    amend: bool = False
    always_state: Collection[str] = ()

    def __post_init__(self) -> None:
        for section, kind in SECTIONS.items():
            value = getattr(self, section)
            if value is not None and not isinstance(value, kind):
                raise invalid(f"TurnContext.{section}", value, f"{kind.__name__}(…) or None")
        if self.extra is not _NO_EXTRAS:
            msgspec.structs.force_setattr(self, "extra", _checked_extras(self.extra))
        if not isinstance(self.wording, Wording):
            raise invalid("TurnContext.wording", self.wording, "Wording.from_folder(…)")
        if type(self.max_section_bytes) is not int or self.max_section_bytes < 1:
            raise invalid("TurnContext.max_section_bytes", self.max_section_bytes, "1 or more")
        if not isinstance(self.amend, bool):
            raise invalid("TurnContext.amend", self.amend, "true or false")
        if self.always_state != ():
            msgspec.structs.force_setattr(self, "always_state", _checked_ids(self.always_state))
        # A quick refusal. The exact check is on the rendered text.
        for section, fragment in self.sections():
            prose = getattr(fragment, "text", None) or getattr(fragment, "instructions", None)
            if isinstance(prose, str) and len(prose) * 4 > self.max_section_bytes:
                self.check_size(section, len(prose.encode(errors="replace")))

    def replace(self, **changes: Any) -> "TurnContext":
        """A copy with some fields changed. `None` removes a section."""
        refuse_unknown_keys("TurnContext", changes, self.__struct_fields__)
        return TurnContext(**msgspec.structs.asdict(self) | changes)

    def sections(self) -> list[tuple[str, Fragment]]:
        """The id and value of each section that is set, extras included."""
        built_in = zip(_IDS, _values_of(self), strict=True)
        return [pair for pair in built_in if pair[1] is not None] + list(self.extra.items())

    def check_size(self, section: str, size: int) -> None:
        if size > self.max_section_bytes:
            raise SectionTooLarge(
                f"{section}: got {size:,} bytes or more; at most {self.max_section_bytes:,} are "
                "allowed. Shorten it, or raise TurnContext.max_section_bytes"
            )

    @classmethod
    def from_dict(cls, data: object) -> "TurnContext":
        """Build a context from plain data keyed like its fields, as in a settings file."""
        if not isinstance(data, Mapping):
            raise invalid("settings", data, f"a table with keys among {', '.join(_DATA_KEYS)}")
        refuse_unknown_keys("settings", data, _DATA_KEYS)
        fields = {key: value for key, value in data.items() if value is not None}
        for section, kind in SECTIONS.items():
            if section in fields:
                fields[section] = _fragment_from(kind, fields[section], section)
        if isinstance(fields.get("extra"), Mapping):
            fields["extra"] = {
                section: _extra_from(value, f"extra.{section}")
                for section, value in fields["extra"].items()
                if value is not None
            }
        return cls(**fields)


def _fragment_from(kind: type[Fragment], data: object, where: str) -> Fragment:
    first = kind.__struct_fields__[0]
    is_bare_text = isinstance(data, str) and first in ("name", "text")
    if is_bare_text or (isinstance(data, list) and first == "entries"):
        data = {first: data}
    return from_mapping(kind, data, where)


def _extra_from(data: object, where: str) -> Fragment:
    if not isinstance(data, Mapping) or "text" in data:
        return _fragment_from(Section, data, where)
    if "value" not in data:
        raise invalid(where, data, "a table with `text`, or with its data under `value`")
    return from_mapping(State, data, where)


def _checked_extras(extra: object) -> Mapping[str, Fragment]:
    if not isinstance(extra, Mapping):
        raise invalid("TurnContext.extra", extra, "a mapping of ids to sections")
    checked = {}
    for section, fragment in extra.items():
        if not isinstance(section, str) or not EXTRA_ID.fullmatch(section):
            raise invalid(
                "TurnContext.extra", section, "an id of 1 to 128 letters, digits or _.:/-"
            )
        if section in SECTIONS:
            raise invalid("TurnContext.extra", section, "an id that no built-in section has")
        if fragment is None:
            continue
        if not isinstance(fragment, Fragment):
            expected = "a Section or a Fragment; for data, use State(…)"
            raise invalid(f"TurnContext.extra[{section!r}]", fragment, expected)
        # The user's own class may hold lists that its caller goes on changing.
        is_ours = type(fragment) in (Section, State)
        checked[section] = fragment if is_ours else copy.deepcopy(fragment)
    return ReadOnlyDict(checked) if checked else _NO_EXTRAS


def _checked_ids(ids: object) -> tuple[str, ...]:
    with suppress(checks.Expected):
        given = checks.list_of(checks.text)(ids)
        if all(map(EXTRA_ID.fullmatch, given)):
            return tuple(sorted(set(given)))
    raise invalid("TurnContext.always_state", ids, 'a list of ids, such as ["collaboration_mode"]')


def require_context(context: object) -> TurnContext:
    if not isinstance(context, TurnContext):
        raise invalid("context", context, "a TurnContext")
    return context


def render_context(context: TurnContext) -> Statements:
    """The statement of each section that has something to say."""
    statements = {}
    for section, fragment in require_context(context).sections():
        if rendered := render_section(section, fragment, context.wording, context.amend):
            statements[section], size = rendered
            context.check_size(section, size)
    return Statements(statements, Options(context.amend, tuple(context.always_state)))


def restore_context(statements: Statements) -> TurnContext:
    """The values behind `statements`. A user's own fragment comes back as a `Section`."""
    data: dict[str, Any] = {"extra": {}, **msgspec.structs.asdict(statements.options)}
    for section, statement in statements.items():
        value = thaw(statement.value)
        if kind := SECTIONS.get(section):
            # It has no value if that was lost with a damaged line of a log.
            data[section] = value and {
                key: value[key] for key in kind.__struct_fields__ if key in value
            }
        elif is_value_of(Section, value) or is_value_of(State, value):
            data["extra"][section] = value
        else:
            body = statement.text[statement.body_at :].removesuffix(frame_extra(section)[1])
            fields = (body, statement.role, statement.own_message)
            data["extra"][section] = dict(zip(Section.__struct_fields__, fields, strict=True))
    sizes = (len(statement.text.encode()) for statement in statements.values())
    limit = max(TurnContext().max_section_bytes, max(sizes, default=0))
    return TurnContext.from_dict({**data, "max_section_bytes": limit})
