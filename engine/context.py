"""`TurnContext`, the settings that are in force now, and the ways to and from its statements."""

import copy
import json
from collections.abc import Collection, Mapping
from operator import attrgetter
from typing import Any

import msgspec
from pyrsistent import thaw

from turncontext.fragments.base import Fragment
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.checks import (
    Expected,
    ReadOnlyDict,
    allow_list_of,
    build_record,
    check_text,
    invalid,
    invalid_type,
    refuse_unknown_keys,
)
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
from turncontext.fragments.wording import BUILT_IN_WORDING, Wording, get_overrides
from turncontext.fragments.workspace import Environment, UserInstructions
from turncontext.rules.statements import Options, Statement, Statements, is_value_of, render_section
from turncontext.rules.tools import Tools, get_json_by_name, require_distinct_names

DEFAULT_MAX_SECTION_BYTES = 1_000_000

_MOST_BYTES_PER_CHARACTER = 4  # in UTF-8
_NO_EXTRAS: Mapping[str, Fragment] = ReadOnlyDict()
_get_built_in_values = attrgetter(*SECTIONS)
# The fields that plain data can give, which are all but `wording`.
_DATA_KEYS = (*SECTIONS, "extra", "max_section_bytes", "amend", "always_state")


class TurnContext(msgspec.Struct, frozen=True, kw_only=True, repr_omit_defaults=True):
    """The settings that are in force now: an immutable set of sections, and how to word them.

    Every section is optional. One that the model was told of and that is None here is withdrawn.

    Attributes:
        model: The model in use, and its instructions.
        permissions: The sandbox, the approval policy and what they allow.
        collaboration_mode: How the agent works with the user, such as by planning only.
        realtime: Whether a voice conversation is going on.
        personality: The style of the replies.
        developer_instructions: The application's own instructions.
        skills: The skills that are available.
        plugins: The plugins that are enabled.
        apps: The apps that are connected.
        user_instructions: The project's instructions, usually from AGENTS.md.
        environment: The directory, shell, date, time zone and network rules.
        extra: Sections of your own by id, each a `Section`, `State`, `Tools` or your own
            `Fragment`. An id is 1 to 128 letters, digits or `_.:/-`, and no name from above.
        wording: Overrides for the built-in templates.
        max_section_bytes: The most UTF-8 bytes that one rendered section may have. A longer one is
            refused, and never cut.
        amend: If true, only what changed in the built-in lists and in prose is sent, as it always
            is for a `State`.
        always_state: The ids of sections to state even if their value is implied, and to withdraw
            even if they were never stated. Use it if a history may speak of them in other words.

    Raises:
        InvalidValue: A field has the wrong type, an id is not allowed, or two tools have one name.
        SectionTooLarge: A section's text alone is past the limit. The whole rendered section is
            checked when the context is first used.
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
    max_section_bytes: int = DEFAULT_MAX_SECTION_BYTES
    amend: bool = False
    always_state: Collection[str] = ()

    def __post_init__(self) -> None:
        for section, kind in SECTIONS.items():
            value = getattr(self, section)
            if value is not None and not isinstance(value, kind):
                raise invalid(f"TurnContext.{section}", value, f"{kind.__name__}(…) or None")
        if self.extra is not _NO_EXTRAS:
            msgspec.structs.force_setattr(self, "extra", _check_extras(self.extra))
        if not isinstance(self.wording, Wording):
            raise invalid("TurnContext.wording", self.wording, "Wording.from_folder(…)")
        if type(self.max_section_bytes) is not int or self.max_section_bytes < 1:
            raise invalid("TurnContext.max_section_bytes", self.max_section_bytes, "1 or more")
        if not isinstance(self.amend, bool):
            raise invalid("TurnContext.amend", self.amend, "true or false")
        if self.always_state != ():
            msgspec.structs.force_setattr(self, "always_state", _check_ids(self.always_state))
        _refuse_oversized_prose(self)

    def replace(self, **changes: Any) -> "TurnContext":
        """Return a copy with some fields changed, checked as a new one is. None removes a section.

        Raises:
            InvalidValue: A field is unknown, or a new value is bad.
        """
        refuse_unknown_keys("TurnContext", changes, self.__struct_fields__)
        return TurnContext(**msgspec.structs.asdict(self) | changes)

    def sections(self) -> list[tuple[str, Fragment]]:
        """Return the id and value of each section that is set: the built-in ones, then extras."""
        built_in = zip(SECTIONS, _get_built_in_values(self), strict=True)
        sections = [(section, value) for section, value in built_in if value is not None]
        sections += self.extra.items()
        return sections

    @classmethod
    def from_dict(cls, data: object) -> "TurnContext":
        """Build a context from plain data, as a settings file holds it.

        Args:
            data: A mapping whose keys are the fields, except `wording`. A section is a table of its
                own fields. A string may stand for its name or text, and a list for its entries. An
                extra section is a `State` if it has a `value`, a `Tools` if it has `definitions`,
                and otherwise a `Section`.

        Raises:
            InvalidValue: A key is unknown or missing, or a value is bad.
        """
        if not isinstance(data, Mapping):
            raise invalid_type("settings", data, f"a table with keys among {', '.join(_DATA_KEYS)}")
        refuse_unknown_keys("settings", data, _DATA_KEYS)
        fields = {key: value for key, value in data.items() if value is not None}
        for section, kind in SECTIONS.items():
            if section in fields:
                fields[section] = _build_section(kind, fields[section], section)
        if isinstance(fields.get("extra"), Mapping):
            fields["extra"] = {
                section: _build_extra(value, f"extra.{section}")
                for section, value in fields["extra"].items()
                if value is not None
            }
        return cls(**fields)


def require_context(context: object) -> TurnContext:
    """Return a caller's argument if it is a `TurnContext`, and otherwise raise `InvalidValue`."""
    if not isinstance(context, TurnContext):
        raise invalid_type("context", context, "a TurnContext")
    return context


def render_context(context: TurnContext) -> Statements:
    """Return the statement of each section that has something to say.

    Raises:
        SectionTooLarge: A statement is past the context's limit.
        InvalidValue: `context` is no context, or a section cannot be rendered.
    """
    statements = {}
    wording = _get_templates(require_context(context).wording)
    for section, fragment in context.sections():
        rendered = render_section(section, fragment, wording, context.amend)
        if isinstance(context.wording, _RestoredWording):
            rendered = context.wording.prefer_logged(section, fragment, rendered)
        if rendered is not None:
            statement, size = rendered
            _check_size(section, size, context.max_section_bytes)
            statements[section] = statement
    options = Options(context.amend, tuple(context.always_state), get_overrides(wording))
    return Statements(statements, options)


def render_tools(context: TurnContext) -> dict[str, Statement]:
    """Return the statements of the context's `Tools` alone, which is all that a body needs."""
    statements = {}
    for section, fragment in require_context(context).extra.items():
        if isinstance(fragment, Tools):
            rendered = render_section(section, fragment, BUILT_IN_WORDING, amend=False)
            if rendered is not None:
                statements[section] = rendered[0]
    return statements


def restore_context(statements: Statements, wording: Wording) -> TurnContext:
    """Return a context with the values that `statements` were rendered from.

    It has the same wording, and renders to the same texts. Statements hold neither classes nor the
    size limit. So a user's own fragment comes back as a `Section` with its text, and the limit is
    the default or else what the longest statement needs.

    Args:
        wording: One that the caller gave. If it is the logged one, it is not checked again.
    """
    options = statements.options
    data: dict[str, Any] = {
        "extra": {},
        "amend": options.amend,
        "always_state": options.always_state,
    }
    size_limit = DEFAULT_MAX_SECTION_BYTES
    for section, statement in statements.items():
        if section in SECTIONS:
            data[section] = _restore_built_in(SECTIONS[section], statement)
        else:
            data["extra"][section] = _restore_extra(section, statement)
        size_limit = max(size_limit, len(statement.text.encode()))
    context = TurnContext.from_dict({**data, "max_section_bytes": size_limit})
    if get_overrides(wording) != options.wording:
        wording = Wording(options.wording)
    restored = _RestoredWording(_get_templates(wording), statements, dict(context.sections()))
    return context.replace(wording=restored)


class _RestoredWording(Wording):
    """A wording that also knows the logged statement of each restored value.

    Its templates may not give that text: a user's class has its own, and older logs hold none.
    """

    __slots__ = ("_statements", "_values", "templates")

    def __init__(
        self, templates: Wording, statements: Statements, values: Mapping[str, Fragment]
    ) -> None:
        self._overrides = get_overrides(templates)
        self.templates = templates
        self._statements = statements
        self._values = values

    def prefer_logged(
        self, section: str, fragment: Fragment, rendered: tuple[Statement, int] | None
    ) -> tuple[Statement, int] | None:
        """Return the logged statement and its size for an unchanged value, or else `rendered`."""
        restored = self._values.get(section)
        # Equal `State` values may differ, since Python takes 1 for True.
        is_equal = fragment == restored and not isinstance(fragment, State)
        if fragment is not restored and not is_equal:
            return rendered
        logged = self._statements[section]
        if rendered is not None and rendered[0].replacing == logged.replacing:
            return rendered  # the same words, and it follows the context's `amend`
        return logged, len(logged.text.encode())


def _get_templates(wording: Wording) -> Wording:
    """Return a wording without any logged statements, which a cache must not keep alive."""
    if isinstance(wording, _RestoredWording):
        return wording.templates
    return wording


def _restore_built_in(kind: type[Fragment], statement: Statement) -> object:
    """Return the fields that `kind` has, without any that a user's subclass added."""
    value = thaw(statement.value)
    if not value:  # it was lost with a damaged line of a log
        return value
    return {field: value[field] for field in kind.__struct_fields__ if field in value}


def _restore_extra(section: str, statement: Statement) -> object:
    value = thaw(statement.value)
    if is_value_of(Section, value) or is_value_of(State, value):
        return value
    if tools := get_json_by_name(value):
        return {"definitions": list(map(json.loads, tools.values()))}
    body = statement.text[statement.body_at :].removesuffix(frame_extra(section).tail)
    return {"text": body, "role": statement.role, "own_message": statement.own_message}


def _build_section(kind: type[Fragment], data: object, where: str) -> Fragment:
    """Build a section from a table of its fields, or from the bare value of its first field."""
    first_field = kind.__struct_fields__[0]
    is_bare_text = isinstance(data, str) and first_field in ("name", "text")
    is_bare_list = isinstance(data, list) and first_field == "entries"
    if is_bare_text or is_bare_list:
        data = {first_field: data}
    return build_record(kind, data, where)


def _build_extra(data: object, where: str) -> Fragment:
    if not isinstance(data, Mapping) or "text" in data:
        return _build_section(Section, data, where)
    if "definitions" in data:
        return build_record(Tools, data, where)
    if "value" not in data:
        raise invalid_type(where, data, "a table with `text`, or with its data under `value`")
    return build_record(State, data, where)


def _check_extras(extra: object) -> Mapping[str, Fragment]:
    """Return a read-only copy of `TurnContext.extra`, without the ids that are mapped to None."""
    field = "TurnContext.extra"
    if not isinstance(extra, Mapping):
        raise invalid_type(field, extra, "a mapping of ids to sections")
    checked = {}
    for section, fragment in extra.items():
        if not isinstance(section, str) or not EXTRA_ID.fullmatch(section):
            raise invalid(field, section, "an id of 1 to 128 letters, digits or _.:/-")
        if section in SECTIONS:
            raise invalid(field, section, "an id that no built-in section has")
        if fragment is None:
            continue
        if not isinstance(fragment, Fragment):
            expected = "a Section or a Fragment; for data, use State(…)"
            raise invalid_type(f"{field}[{section!r}]", fragment, expected)
        if type(fragment) not in (Section, State, Tools):
            # A user's own class may hold lists that the caller goes on changing.
            fragment = copy.deepcopy(fragment)
        checked[section] = fragment
    if not checked:
        return _NO_EXTRAS
    require_distinct_names(checked)
    return ReadOnlyDict(checked)


def _check_ids(given: object) -> tuple[str, ...]:
    """Return the ids of `TurnContext.always_state`, sorted and without repeats."""
    try:
        return tuple(sorted(set(allow_list_of(_check_id)(given))))
    except Expected:
        expected = 'a list of ids, such as ["collaboration_mode"]'
        raise invalid("TurnContext.always_state", given, expected) from None


def _check_id(given: object) -> str:
    section = check_text(given)
    if not EXTRA_ID.fullmatch(section):  # the ids of built-in sections match it too
        raise Expected("an id")
    return section


def _refuse_oversized_prose(context: TurnContext) -> None:
    """Refuse a section whose text or instructions alone are too long, without rendering it."""
    limit = context.max_section_bytes
    for section, fragment in context.sections():
        prose = getattr(fragment, "text", None) or getattr(fragment, "instructions", None)
        if isinstance(prose, str) and len(prose) * _MOST_BYTES_PER_CHARACTER > limit:
            _check_size(section, len(prose.encode(errors="replace")), limit)


def _check_size(section: str, size: int, limit: int) -> None:
    if size > limit:
        raise SectionTooLarge(
            f"{section}: got {size:,} bytes or more; at most {limit:,} are allowed. "
            "Shorten it, or raise TurnContext.max_section_bytes"
        )
