"""Renders the value of a section into a `Statement`: the text that the model should have read.

A section is put into words in one of four ways. For `collaboration_mode`, the text between its
markers is:

    statement        The collaboration mode is plan. …
    replacing form   This supersedes whatever was said earlier about …, and then the statement
    withdrawal       <withdrawn/>, and then a line that says that it no longer applies
    amendment        <amended/>, and then only what changed (see `amendments`)

This module makes the texts, and `updates` decides which one to send. Equal values in equal wording
give the same bytes, so it is the text, and not the value, that decides whether a section changed.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

import msgspec
from pyrsistent import freeze

from turncontext.fragments.base import Fragment, Role
from turncontext.fragments.catalog import (
    SECTIONS,
    frame_section,
    frame_withdrawal,
    is_empty,
    is_implied,
)
from turncontext.fragments.checks import Expected, check_path
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.extras import Section, State
from turncontext.fragments.json_text import encode_sorted
from turncontext.fragments.markers import defuse
from turncontext.fragments.settings import is_blank
from turncontext.fragments.tool_blocks import (
    frame_tools_withdrawal,
    read_names,
    read_version,
    write_removal,
)
from turncontext.fragments.wording import Wording, measure_overrides
from turncontext.rules.amendments import Form, choose_form, lists, write_amendment
from turncontext.rules.tools import Tools, convert_to_value, frame_statement

ResultT = TypeVar("ResultT")

# Equal values of these classes always render alike, so their statements can be cached. That is not
# so for a user's class, which may be mutable, nor for a `State`, where Python takes 1 for True.
_CACHEABLE_CLASSES = frozenset({*SECTIONS.values(), Section})

_ESCAPED_BRACKET = r"\u003c"

# The length of a packed value is a quick measure of the memory that caching it keeps alive.
_pack = msgspec.msgpack.Encoder().encode


class Statement(msgspec.Struct, frozen=True, omit_defaults=True):
    """One section's complete text. Session logs store it, so its fields are part of their format.

    Attributes:
        role: The role of the message that it goes in.
        text: The statement, with its markers.
        notice: The line that the replacing form has before the body.
        body_at: The offset in `text` at which the body starts.
        value: The fragment's fields as JSON data, or None if they are not known. They are frozen,
            unless the section has a `form`. Such a value can be large and differ on every turn, so
            that freezing it would take most of the turn. Nobody may change it either.
        implied: True if a model that was told nothing already assumes the value.
        own_message: True if it must not share a message with other sections.
        form: How it may be amended, or None if it is always stated whole.
        preface: The line of wording that opens an amendment.
    """

    role: Role
    text: str
    notice: str
    body_at: int
    value: Any
    implied: bool = False
    own_message: bool = False
    form: Form | None = None
    preface: str = ""

    @property
    def head(self) -> str:
        """The text before the body."""
        return self.text[: self.body_at]

    @property
    def tail(self) -> str:
        """The text after the body: a line break and the end marker."""
        return self.text[self.text.rindex("\n") :]

    @property
    def replacing(self) -> str:
        """The replacing form, which also says that earlier statements are superseded."""
        return self.head + self.notice + self.text[self.body_at :]

    @property
    def tool_names(self) -> tuple[str, ...]:
        """The names of its tools, if it states a `Tools`."""
        return read_names(self.text)

    def is_told_by(self, text: str | None) -> bool:
        """Return whether `text`, a statement with its amendments folded in, says just this."""
        if text is None:
            return False
        if text == self.text or text == self.replacing:
            return True
        if read_version(self.text) is not None:
            # Before its body, a statement of tools also says which came and went.
            return text.startswith(self.head) and text.endswith(self.text[self.body_at :])
        if self.form == "data" and _ESCAPED_BRACKET in text:
            # JSON has two spellings of "<", and a stored thread may have either.
            spellings = (self.text, self.replacing)
            return _unescape_brackets(text) in map(_unescape_brackets, spellings)
        if self.form != "lists":
            return False
        return lists.matches_in_any_order(text, [self.text, self.replacing])

    def write_amendment(self, told: str) -> str | None:
        """Return the amendment that turns the statement `told` into this one, if one can."""
        if self.form is None:
            return None
        return write_amendment(self.form, told, self.text, self.head, self.notice, self.preface)


class Options(msgspec.Struct, frozen=True, omit_defaults=True):
    """The fields of a `TurnContext` that say how its sections are sent. Session logs store it."""

    amend: bool = False
    always_state: tuple[str, ...] = ()
    wording: dict[str, str] = {}  # the source of each overridden template, by name


class Statements(dict[str, Statement]):
    """A rendered context: the statement of each section by its id, and the context's `options`."""

    def __init__(self, by_section: Mapping[str, Statement], options: Options) -> None:
        super().__init__(by_section)
        self.options = options


def render_section(
    section: str, fragment: Fragment, wording: Wording, amend: bool
) -> tuple[Statement, int] | None:
    """Return a section's statement and its size in bytes, or None if the value says nothing.

    Raises:
        InvalidValue: The value holds a lone surrogate, which no request could carry.
        TemplateError: The section's template fails.
    """
    if type(fragment) not in _CACHEABLE_CLASSES:
        return _render_section(section, fragment, wording, amend)
    try:
        size = len(_pack(fragment)) + measure_overrides(wording)
    except UnicodeEncodeError:  # leave it to the rendering to name the fault
        return _render_section(section, fragment, wording, amend)
    return _SECTION_CACHE.select(size)(section, fragment, wording, amend)


def render_notice(section: str, wording: Wording) -> str:
    """Return the line that turns a section's statement into its replacing form."""
    return _get_sentence("supersedes", section, wording) + "\n"


def render_withdrawal(section: str, wording: Wording) -> str:
    """Return the block that tells the model that a section no longer applies."""
    head, tail = frame_withdrawal(section)
    return head + _get_sentence("withdrawal", section, wording) + tail


def render_move(section: str, wording: Wording) -> str:
    """Return the withdrawal of a developer's section that goes on in the user's role."""
    head, tail = frame_withdrawal(section)
    return head + _get_sentence("moved", section, wording) + tail


def render_tools_change(
    section: str,
    statement: Statement | None,
    added: Sequence[str],
    removed: Sequence[str],
    wording: Wording,
) -> str:
    """Return the block that says which tools came and went, and then states or withdraws them."""
    variables = {"section": section, "added": added, "removed": removed, "withdrawn": not statement}
    words = defuse(wording.render("tools_changed", variables)).strip()
    words = (write_removal(removed) + words).strip()
    if statement is None:
        head, tail = frame_tools_withdrawal(section)
        return head + words + tail
    notice = f"{statement.notice}{words}\n" if words else statement.notice
    return statement.head + notice + statement.text[statement.body_at :]


def is_withdrawal(section: str, text: str) -> bool:
    """Return whether a block of that section is its withdrawal, in any wording."""
    return text.startswith(frame_withdrawal(section).head)


def is_value_of(kind: type[Fragment], value: object) -> bool:
    """Return whether a `Statement.value` has just the fields of `kind`. It names no class."""
    return isinstance(value, Mapping) and set(value) == set(kind.__struct_fields__)


def freeze_value(value: Any) -> Any:
    """Return JSON data as pyrsistent's maps and vectors.

    Equal data usually gives the very same object, so that comparing two results is immediate.
    """
    json = encode_sorted(value)
    return _FROZEN_CACHE.select(len(json))(json)


def _render_section(
    section: str, fragment: Fragment, wording: Wording, amend: bool
) -> tuple[Statement, int] | None:
    if is_empty(fragment):
        return None
    body = fragment.body(wording)
    if isinstance(fragment, Tools):
        head, tail = frame_statement(section, fragment)
    elif section not in SECTIONS and is_blank(body):
        return None
    else:
        head, tail = frame_section(section, fragment)
    text = head + body + tail
    try:
        size = len(text.encode())
        value = _convert_to_data(fragment)
    except UnicodeEncodeError as error:
        bad = error.object[error.start]
        raise InvalidValue(f"{section}: got the lone surrogate {bad!r}; expected Unicode") from None

    form = choose_form(fragment, wording, amend)
    if isinstance(fragment, Tools):
        form = None
        size += len(_pack(value))
    preface = ""
    if form is None:
        value = freeze_value(value)
    else:
        preface = _get_sentence("amendment", section, wording)
    statement = Statement(
        role=fragment.role,
        text=text,
        notice=render_notice(section, wording),
        body_at=len(head),
        value=value,
        implied=is_implied(fragment),
        own_message=fragment.own_message,
        form=form,
        preface=preface,
    )
    return statement, size


def _convert_to_data(fragment: Fragment) -> Any:
    """Return a fragment's fields as JSON data, or None for a user's class that JSON cannot hold."""
    if type(fragment) is State:  # its fields are plain and read-only already
        return msgspec.structs.asdict(fragment)
    if isinstance(fragment, Tools):
        return convert_to_value(fragment)
    try:
        return msgspec.json.decode(msgspec.json.encode(fragment, enc_hook=check_path))
    except (TypeError, Expected):
        return None


def _get_sentence(template: str, section: str, wording: Wording) -> str:
    """Return a line of wording about a section, from the cache if it is there."""
    return _SENTENCE_CACHE.select(measure_overrides(wording))(template, section, wording)


def _render_sentence(template: str, section: str, wording: Wording) -> str:
    variables = {"section": section, "built_in": section in SECTIONS}
    return defuse(wording.render(template, variables))


def _unescape_brackets(json: str) -> str:
    return json.replace(_ESCAPED_BRACKET, "<")


def _freeze_json(json: bytes) -> Any:
    return freeze(msgspec.json.decode(json))


class _CacheBySize(Generic[ResultT]):
    """Caches a pure function, and keeps many results for small arguments but few for large ones.

    One `lru_cache` counts only its entries, and a section may have ten bytes or a million. So each
    range of sizes has an `lru_cache` of its own, which keeps at most 4 MiB of arguments alive.
    """

    def __init__(self, function: Callable[..., ResultT]) -> None:
        self._uncached = function
        self._caches = [
            (most_bytes, lru_cache(maxsize=2**22 // most_bytes)(function))
            for most_bytes in (2**9, 2**12, 2**16, 2**20)
        ]

    def select(self, size: int) -> Callable[..., ResultT]:
        """Return the function to call with arguments of about `size` bytes."""
        for most_bytes, cached in self._caches:
            if size <= most_bytes:
                return cached
        return self._uncached


_SECTION_CACHE = _CacheBySize(_render_section)
_SENTENCE_CACHE = _CacheBySize(_render_sentence)
_FROZEN_CACHE = _CacheBySize(_freeze_json)
