"""Renders a context into what the model should have been told."""

from collections.abc import Mapping
from typing import Any

import msgspec
from pyrsistent import freeze

from turncontext.fragments import checks
from turncontext.fragments.base import Fragment, Role
from turncontext.fragments.caching import cached_by_size
from turncontext.fragments.catalog import SECTIONS
from turncontext.fragments.errors import InvalidValue
from turncontext.fragments.extras import Section, State
from turncontext.fragments.markers import WITHDRAWN, defuse, frame_extra
from turncontext.fragments.settings import Setting, is_blank
from turncontext.fragments.wording import Wording, size_of
from turncontext.rules.amendments import Form, choose_form, lists, write_amendment

# Values of these types are deeply immutable, so equal ones always render alike.
_BUILT_IN_TYPES = frozenset({*SECTIONS.values(), Section})


class Statement(msgspec.Struct, frozen=True, omit_defaults=True):
    """One section's complete text. Session logs store it, so its fields are part of that format.

    The replacing form is `text` with `notice` put in at `body_at`. `form` says how the text may
    be amended. The `value` of such a section is left as plain data, which nobody may change: it
    can be large and differ on every turn, and freezing it would take most of that turn.
    """

    role: Role
    text: str
    notice: str
    body_at: int
    value: Any
    implied: bool = False
    own_message: bool = False
    form: Form | None = None
    preface: str = ""  # the line of wording that opens an amendment

    @property
    def head(self) -> str:
        return self.text[: self.body_at]

    @property
    def tail(self) -> str:
        return self.text[self.text.rindex("\n") :]

    @property
    def replacing(self) -> str:
        return self.head + self.notice + self.text[self.body_at :]

    def is_told_by(self, text: str | None) -> bool:
        """Whether a statement, or the fold of one and its amendments, says just this."""
        if text == self.text or text == self.replacing:
            return True
        if text is None or self.form != "lists":
            return False
        return lists.in_any_order(text) in map(lists.in_any_order, (self.text, self.replacing))

    def write_amendment(self, told: str) -> str | None:
        """The amendment that turns the statement `told` into this one, if there can be one."""
        if self.form is None:
            return None
        return write_amendment(self.form, told, self.text, self.head, self.notice, self.preface)


class Options(msgspec.Struct, frozen=True, omit_defaults=True):
    """The fields of a context that say how its sections are told. Session logs store it."""

    amend: bool = False
    always_state: tuple[str, ...] = ()


class Statements(dict[str, Statement]):
    """All that a context wants the model to know: a statement by section, and its options."""

    def __init__(self, by_section: Mapping[str, Statement], options: Options) -> None:
        super().__init__(by_section)
        self.options = options


def is_value_of(kind: type[Fragment], value: object) -> bool:
    """A stored value does not name its class, so its fields have to tell."""
    return isinstance(value, Mapping) and set(value) == set(kind.__struct_fields__)


def freeze_value(value: Any) -> Any:
    """`freeze` for JSON values. Equal ones usually share a result, which makes `==` immediate."""
    return _frozen_json(msgspec.json.encode(value, order="sorted"))


def render_notice(section: str, wording: Wording) -> str:
    """The line that makes a statement its replacing form."""
    return _sentence("supersedes", section, wording) + "\n"


def render_withdrawal(section: str, wording: Wording) -> str:
    head, tail = _withdrawal_frame(section)
    return head + _sentence("withdrawal", section, wording) + tail


def is_withdrawal(section: str, text: str) -> bool:
    return text.startswith(_withdrawal_frame(section)[0])


def _withdrawal_frame(section: str) -> tuple[str, str]:
    kind = SECTIONS.get(section)
    head, tail = kind.withdrawal_frame() if kind else frame_extra(section)
    return f"{head}{WITHDRAWN}\n", tail


def _render(
    section: str, fragment: Fragment, wording: Wording, amend: bool
) -> tuple[Statement, int] | None:
    """The statement and its size in bytes, or None if the value says nothing."""
    if isinstance(fragment, Setting) and fragment.is_empty():
        return None
    body = fragment.body(wording)
    if section not in SECTIONS and is_blank(body):
        return None
    head, tail = fragment.frame() if section in SECTIONS else frame_extra(section)
    text = head + body + tail
    try:
        size = len(text.encode())
        value = _plain_value(fragment)
    except UnicodeEncodeError as error:
        bad = error.object[error.start]
        raise InvalidValue(f"{section}: got the lone surrogate {bad!r}; expected Unicode") from None
    except (TypeError, checks.Expected):  # a user's class with a field that JSON cannot hold
        value = None
    form = choose_form(fragment, wording, amend)
    statement = Statement(
        role=fragment.role,
        text=text,
        notice=render_notice(section, wording),
        body_at=len(head),
        value=value if form else freeze_value(value),
        implied=isinstance(fragment, Setting) and fragment.is_implied(),
        own_message=fragment.own_message,
        form=form,
        preface=_sentence("amendment", section, wording) if form else "",
    )
    return statement, size


def _plain_value(fragment: Fragment) -> Any:
    if type(fragment) is State:  # it is plain and read-only already
        return msgspec.structs.asdict(fragment)
    return msgspec.json.decode(msgspec.json.encode(fragment, enc_hook=checks.path))


def _weigh_rendering(
    rendered: tuple[Statement, int] | None, _: str, fragment: Fragment, wording: Wording, __: bool
) -> int:
    # The fragment and its frozen value are kept too, however little of them a template shows.
    return 4 * (rendered[1] if rendered else 0) + 8 * len(repr(fragment)) + size_of(wording)


def _render_sentence(template: str, section: str, wording: Wording) -> str:
    return defuse(wording.render(template, {"section": section, "built_in": section in SECTIONS}))


def _freeze_json(text: bytes) -> Any:
    return freeze(msgspec.json.decode(text))


_render_cached = cached_by_size(_render, _weigh_rendering)
_sentence = cached_by_size(_render_sentence, lambda _, template, section, words: 2 * size_of(words))
_frozen_json = cached_by_size(_freeze_json, lambda _, text: 5 * len(text) + 1000 * text.count(b"{"))


def render_section(
    section: str, fragment: Fragment, wording: Wording, amend: bool
) -> tuple[Statement, int] | None:
    render = _render_cached if type(fragment) in _BUILT_IN_TYPES else _render
    return render(section, fragment, wording, amend)
