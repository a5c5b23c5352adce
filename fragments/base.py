"""`Fragment`, the base class of every section and event, and the message that carries one."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal

import msgspec

from turncontext.fragments.checks import Checked, invalid
from turncontext.fragments.errors import TemplateError
from turncontext.fragments.markers import (
    UNMARKED,
    Frame,
    defuse_unmarked,
    defuse_value,
    is_enclosed,
)
from turncontext.fragments.wording import BUILT_IN_WORDING, Wording, check_source, render_source

Role = Literal["developer", "user"]
ROLES: tuple[Role, ...] = ("developer", "user")

# One entry of a conversation, as plain data.
Item = dict[str, Any]


class Fragment(Checked, frozen=True):
    """One immutable piece of text that a harness adds to a conversation.

    For a kind of your own, subclass it, declare fields, and give a `template` that uses them. A
    class that could not work raises `InvalidValue` or `TemplateError` when it is defined.

    Attributes:
        role: The role of the message that it goes in, "developer" or "user".
        markers: Its start and end marker. Without them it renders but is never recognised.
        template: jinja2 source for the text between the markers.
        own_message: True if it must not share a message with other fragments.
    """

    role: ClassVar[Role] = "developer"
    markers: ClassVar[tuple[str, str]] = UNMARKED
    template: ClassVar[str | None] = None
    own_message: ClassVar[bool] = False

    # A built-in fragment has no `template`. It names a file in `templates/`, which a `Wording` can
    # override. Members with an underscore are shared within this package and hidden from users.
    _template_name: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        _check_class(cls)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.role not in ROLES:  # a subclass may make the role a field
            raise invalid(f"{type(self).__name__}.role", self.role, "developer or user")

    def variables(self) -> dict[str, object]:
        """Return what the template sees: by default, the fields. Override it to compute more."""
        return msgspec.structs.asdict(self)

    def body(self, wording: Wording = BUILT_IN_WORDING) -> str:
        """Return the text between the markers, in which look-alikes of markers are escaped.

        Raises:
            TemplateError: The class has no template, or its template fails.
        """
        name = type(self).__name__
        if self.template is not None:
            text = render_source(name, self.template, self.variables())
            text = _escape_own_markers(text, self.markers)
        elif self._template_name is not None:
            text = wording.render(self._template_name, self.variables())
        else:
            raise TemplateError(f"{name} has no wording; give the class a `template`")
        return defuse_value(text)

    def render(self, wording: Wording = BUILT_IN_WORDING) -> str:
        """Return the whole text that the model reads: the body within its markers."""
        head, tail = self._frame()
        if not head:
            return defuse_unmarked(self.body(wording))
        return head + self.body(wording) + tail

    def to_item(self, wording: Wording = BUILT_IN_WORDING) -> Item:
        """Return a message that holds just this fragment, as an item of the Responses API."""
        return build_message(self.role, [self.render(wording)])

    @classmethod
    def matches(cls, text: str) -> bool:
        """Return whether `text`, apart from outer white space, is one fragment of this class."""
        return is_enclosed(text.strip(), cls.markers)

    @classmethod
    def _could_render(cls, text: str) -> bool:
        """Return whether a text that `matches` is also laid out as `render` lays one out."""
        start, end = cls.markers
        return text.startswith(start) and text.endswith(f"\n{end}")

    def _frame(self) -> Frame:
        """Return the text around the body. By default each marker has a line to itself."""
        start, end = self.markers
        if not start:
            return Frame("", "")
        return Frame(f"{start}\n", f"\n{end}")


def _check_class(kind: type[Fragment]) -> None:
    """Refuse a subclass of `Fragment` that could not work."""
    name = kind.__name__
    fields: list[str] = []
    for base in kind.__mro__:  # msgspec has not filled in `__struct_fields__` yet
        fields += vars(base).get("__slots__", ())

    for field in fields:
        if field in vars(Fragment) and field not in ("role", "own_message"):
            raise invalid(f"a field of {name}", field, "a name that Fragment does not use itself")
    for method in ("body", "render"):
        if method in vars(kind):  # an override would skip the escaping
            raise TemplateError(f"{name} overrides {method}; give it a `template` and `variables`")
    if "role" not in fields and kind.role not in ROLES:
        raise invalid(f"{name}.role", kind.role, "developer or user")
    if not _are_valid_markers(kind.markers):
        raise invalid(f"{name}.markers", kind.markers, "a start and an end marker")
    if kind.template is not None:
        # What an overridden `variables` returns is not known until it runs.
        sees_only_fields = kind.variables is Fragment.variables
        check_source(name, kind.template, allowed=fields if sees_only_fields else None)


def _are_valid_markers(markers: object) -> bool:
    """Return whether `markers` is a pair of strings, of which both or neither are empty."""
    if not isinstance(markers, tuple) or list(map(type, markers)) != [str, str]:
        return False
    start, end = markers
    return bool(start) == bool(end)


def _escape_own_markers(text: str, markers: tuple[str, str]) -> str:
    """Escape the markers of a user's class in `text`. `defuse_value` knows only built-in ones."""
    for marker in markers:
        if marker:
            text = re.sub(re.escape(marker), _escape_first_character, text, flags=re.IGNORECASE)
    return text


def _escape_first_character(match: re.Match[str]) -> str:
    marker = match[0]
    if marker.startswith("<"):
        return "&lt;" + marker[1:]
    return f"&#{ord(marker[0])};" + marker[1:]


def to_items(fragments: Iterable[Fragment], wording: Wording = BUILT_IN_WORDING) -> list[Item]:
    """Return Responses API messages that carry `fragments` in order, each as one content part.

    Neighbours of one role share a message, unless one of them has `own_message`.
    """
    return group_into_messages(
        (fragment.role, fragment.render(wording), fragment.own_message) for fragment in fragments
    )


def group_into_messages(parts: Iterable[tuple[Role, str, bool]]) -> list[Item]:
    """Group rendered texts as `to_items` does. A part is a role, a text and its `own_message`."""
    groups: list[tuple[Role, list[str]]] = []
    joinable_role = None  # the role of the last group, if more texts may join it
    for role, text, own_message in parts:
        if own_message or role != joinable_role:
            groups.append((role, []))
        groups[-1][1].append(text)
        joinable_role = None if own_message else role
    return [build_message(role, texts) for role, texts in groups]


# `Fragment.to_item` returns a message of the Responses API, and `is_contextual_user_fragment` takes
# a part of one. The two functions below are all that this package knows of a provider's shapes.
_TEXT_PART_TYPE = "input_text"


def build_message(role: str, texts: Iterable[str]) -> Item:
    """Return a message with one content part for each text."""
    content = [{"type": _TEXT_PART_TYPE, "text": text} for text in texts]
    return {"type": "message", "role": role, "content": content}


def read_input_text(part: object) -> str:
    """Return the text of a content part, or "" if the part is not input text.

    The part may be a mapping, an SDK's object or a bare string.
    """
    if isinstance(part, str):
        return part
    if isinstance(part, Mapping):
        part_type = part.get("type")
        text = part.get("text")
    else:
        part_type = getattr(part, "type", None)
        text = getattr(part, "text", None)
    if part_type == _TEXT_PART_TYPE and isinstance(text, str):
        return text
    return ""
