"""The fragment contract: one piece of text that the harness adds to a conversation."""

import re
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import msgspec

from turncontext.fragments.checks import Checked, invalid
from turncontext.fragments.errors import TemplateError
from turncontext.fragments.markers import UNMARKED, Markers, defuse, enclosed
from turncontext.fragments.wording import BUILT_IN_WORDING, Wording, check_source, render_source

Role = Literal["developer", "user"]
Item = dict[str, Any]
ROLES: tuple[Role, ...] = ("developer", "user")


class Fragment(Checked, frozen=True):
    """Subclass it, declare fields, and give a `template` that uses them.

    role: whose message it goes in.
    markers: the start and end marker. Without them it renders but is never recognised.
    template: jinja2 source. Built-in fragments name a file in `template_name` instead.
    own_message: true if it must not share a message with other fragments.
    """

    role: ClassVar[Role] = "developer"
    markers: ClassVar[tuple[str, str]] = UNMARKED
    template: ClassVar[str | None] = None
    template_name: ClassVar[str | None] = None
    own_message: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        _check_class(cls)
        # A user's own `replace` is kept, even in a mixin that is listed after `Fragment`.
        own = [vars(base)["replace"] for base in cls.__mro__ if "replace" in vars(base)]
        if own[0] is Checked.replace and own[1:]:
            cls.replace = own[1]  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.role not in ROLES:  # a class may make it a field
            raise invalid(f"{type(self).__name__}.role", self.role, "developer or user")

    def variables(self) -> dict[str, object]:
        """What the template sees. The default is the fields as they are."""
        return msgspec.structs.asdict(self)

    def body(self, wording: Wording = BUILT_IN_WORDING) -> str:
        """The text between the markers, with look-alikes of markers defused."""
        name = type(self).__name__
        if self.template is not None:
            text = render_source(name, self.template, self.variables())
            # `defuse` knows the built-in markers, but not those of a user's class.
            for marker in filter(None, self.markers):
                text = re.sub(re.escape(marker), _escape_first, text, flags=re.IGNORECASE)
        elif self.template_name is not None:
            text = wording.render(self.template_name, self.variables())
        else:
            raise TemplateError(f"{name} has no wording; give the class a `template`")
        return defuse(text)

    def frame(self) -> tuple[str, str]:
        """The exact text before and after the body."""
        start, end = self.markers
        return (f"{start}\n", f"\n{end}") if start else UNMARKED

    def render(self, wording: Wording = BUILT_IN_WORDING) -> str:
        head, tail = self.frame()
        return head + self.body(wording) + tail

    def to_item(self, wording: Wording = BUILT_IN_WORDING) -> Item:
        return build_message(self.role, [self.render(wording)])

    @classmethod
    def matches(cls, text: str) -> bool:
        """Whether `text` is one whole fragment of this kind."""
        return enclosed(text.strip(), Markers(*cls.markers))


def _check_class(kind: type[Fragment]) -> None:
    name = kind.__name__
    # msgspec has not filled in `__struct_fields__` yet.
    fields = [field for base in kind.__mro__ for field in vars(base).get("__slots__", ())]
    for field in fields:
        if field in vars(Fragment) and field not in ("role", "own_message"):
            raise invalid(f"a field of {name}", field, "a name that Fragment does not use itself")
    for method in ("body", "render"):  # an override would skip the escaping
        if method in vars(kind):
            raise TemplateError(f"{name} overrides {method}; give it a `template` and `variables`")
    if "role" not in fields and kind.role not in ROLES:
        raise invalid(f"{name}.role", kind.role, "developer or user")
    markers: object = kind.markers
    is_pair = isinstance(markers, tuple) and [type(marker) for marker in markers] == [str, str]
    if not is_pair or bool(kind.markers[0]) != bool(kind.markers[1]):
        raise invalid(f"{name}.markers", markers, "a start and an end marker")
    if kind.template is not None:
        check_source(name, kind.template, fields if kind.variables is Fragment.variables else None)


def _escape_first(match: re.Match[str]) -> str:
    first = match[0][0]
    return ("&lt;" if first == "<" else f"&#{ord(first)};") + match[0][1:]


def build_message(role: str, texts: Iterable[str]) -> Item:
    content = [{"type": "input_text", "text": text} for text in texts]
    return {"type": "message", "role": role, "content": content}


def group_into_messages(parts: Iterable[tuple[Role, str, bool]]) -> list[Item]:
    """Neighbours of one role share a message, unless one of them needs its own."""
    groups: list[tuple[Role, list[str]]] = []
    open_role = None
    for role, text, own_message in parts:
        if own_message or role != open_role:
            groups.append((role, []))
        groups[-1][1].append(text)
        open_role = None if own_message else role
    return [build_message(role, texts) for role, texts in groups]


def to_items(fragments: Iterable[Fragment], wording: Wording = BUILT_IN_WORDING) -> list[Item]:
    """The messages that carry `fragments`, in order, one part each."""
    return group_into_messages((f.role, f.render(wording), f.own_message) for f in fragments)
