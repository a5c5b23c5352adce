"""Turns templates into text. jinja2 is imported on first use, so recognition stays quick."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from turncontext.fragments.caching import cached_by_size
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import TemplateError
from turncontext.fragments.markers import escape_field

if TYPE_CHECKING:
    import jinja2

_SUFFIX = ".j2"


class Wording:
    """The built-in templates with some replaced. An immutable value, checked when it is made.

    `overrides` maps a template's name, such as "permissions", to jinja2 source.
    """

    __slots__ = ("_overrides",)

    def __init__(self, overrides: Mapping[str, str] | None = None) -> None:
        if overrides is not None and not isinstance(overrides, Mapping):
            expected = "a mapping of names to source; for a folder, use Wording.from_folder"
            raise invalid("Wording.overrides", overrides, expected)
        self._overrides = dict(overrides or {})
        for name, source in self._overrides.items():
            _check_override(name, source)

    @classmethod
    def from_folder(cls, folder: str | os.PathLike[str]) -> Wording:
        """Read each `NAME.j2` in `folder`, once. Later edits need a new `Wording`."""
        overrides = {}
        for file in sorted(Path(folder).iterdir()):
            name, _, suffix = file.name.partition(".")
            if name and file.suffix.lower() == _SUFFIX:
                try:
                    overrides[file.stem] = file.read_text(encoding="utf-8-sig").rstrip()
                except UnicodeDecodeError as error:
                    raise TemplateError(f"{file} is not UTF-8 text: {error}") from None
            elif name in cls.names() and suffix in ("jinja", "jinja2", "txt", "md", "j2.txt"):
                raise TemplateError(f"{file} would have no effect; rename it to {name}{_SUFFIX}")
        return cls(overrides)

    @staticmethod
    def names() -> tuple[str, ...]:
        """The templates that can be overridden."""
        return tuple(_built_in())

    def replaces(self, name: str | None) -> bool:
        """Whether the template of that name is overridden."""
        return name in self._overrides

    def render(self, name: str, variables: Mapping[str, object]) -> str:
        source = self._overrides.get(name)
        return render_source(name, _built_in()[name] if source is None else source, variables)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Wording) and self._overrides == other._overrides

    def __hash__(self) -> int:
        return hash(frozenset(self._overrides.items()))

    def __repr__(self) -> str:
        return f"<Wording overriding {', '.join(self._overrides) or 'nothing'}>"


BUILT_IN_WORDING = Wording()


def size_of(wording: Wording) -> int:
    """The most bytes that its overrides can take in memory."""
    return 4 * sum(map(len, wording._overrides.values()))


def render_source(name: str, source: str, variables: Mapping[str, object]) -> str:
    template = _compiled(name, source)
    try:
        text = template.render(variables)
    except Exception as error:  # a template's expressions can raise anything
        raise TemplateError(f"template {name}: {error}; it has: {', '.join(variables)}") from error
    # jinja2 drops a template's final newline, but not when its last line sits in a block.
    return text.removesuffix("\n") if source.rstrip().endswith("%}") else text


def _compile(name: str, source: str) -> jinja2.Template:
    import jinja2

    try:
        template = _environment().from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(f"template {name}, line {error.lineno}: {error.message}") from None
    template.globals = dict(template.globals)  # copying its ChainMap is most of a short render
    return template


# A template keeps its source, and the code made of it.
_compiled = cached_by_size(_compile, lambda _, name, source: 10_000 + 20 * len(source))


def list_template_variables(name: str) -> list[str]:
    """What an override may use: the variables of the built-in template of that name."""
    return sorted(_variables(_built_in()[name]))


def _check_override(name: str, source: object) -> None:
    if name not in _built_in():
        raise TemplateError(f"there is no template {name!r}; allowed: {', '.join(_built_in())}")
    check_source(name, source, list_template_variables(name))


def check_source(name: str, source: object, allowed: Collection[str] | None) -> None:
    """Refuse a template that does not compile, or that uses a variable outside `allowed`."""
    if not isinstance(source, str):
        raise invalid(f"template {name}", source, "a string")
    if "\0" in source:
        raise TemplateError(f"template {name} holds NUL bytes, as UTF-16 does; save it as UTF-8")
    _compiled(name, source)
    if allowed is not None and (unknown := _variables(source).difference(allowed)):
        raise TemplateError(
            f"template {name}: unknown variable {min(unknown)!r}; "
            f"allowed: {', '.join(allowed) or 'none'}"
        )


def _variables(source: str) -> set[str]:
    from jinja2.meta import find_undeclared_variables

    return find_undeclared_variables(_environment().parse(source))


@cache
def _environment() -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["xml"] = escape_field
    return environment


@cache
def _built_in() -> Mapping[str, str]:
    from importlib.resources import files

    return {
        file.name.removesuffix(_SUFFIX): file.read_text(encoding="utf-8")
        for file in sorted(files("turncontext.templates").iterdir(), key=lambda file: file.name)
        if file.name.endswith(_SUFFIX)
    }
