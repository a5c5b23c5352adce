"""Loads, checks and renders the jinja2 templates that hold every word the model reads.

jinja2 is imported on first use, so a program that only recognises fragments never loads it.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import TemplateError
from turncontext.fragments.markers import escape_field

if TYPE_CHECKING:
    import jinja2

_SUFFIX = ".j2"
# A file with a template's name and one of these endings was surely meant as an override.
_MISTAKEN_ENDINGS = ("jinja", "jinja2", "txt", "md", "j2.txt")


class Wording:
    """The built-in templates, with some of them replaced. It is immutable and hashable.

    Args:
        overrides: jinja2 source by the name of the template that it replaces, such as
            "permissions". An override may use the variables of that built-in template.

    Raises:
        TemplateError: A name is unknown, or a source has a syntax error or an unknown variable.
        InvalidValue: `overrides` is not a mapping of names to strings.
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
        """Take each `NAME.j2` in `folder` as an override. Later edits need a new `Wording`.

        Raises:
            TemplateError: An override is bad or not UTF-8, or has an ending such as `.jinja`.
            OSError: The folder or a file cannot be read.
        """
        overrides = {}
        for file in sorted(Path(folder).iterdir()):
            name, _, ending = file.name.partition(".")
            if not name:  # a hidden file
                continue
            if file.suffix.lower() == _SUFFIX:
                overrides[file.stem] = _read_override(file)
            elif name in cls.names() and ending in _MISTAKEN_ENDINGS:
                raise TemplateError(f"{file} would have no effect; rename it to {name}{_SUFFIX}")
        return cls(overrides)

    @staticmethod
    def names() -> tuple[str, ...]:
        """Return the names of the templates that can be overridden."""
        return tuple(_load_built_in())

    def replaces(self, name: str | None) -> bool:
        """Return whether the template of that name is overridden."""
        return name in self._overrides

    def render(self, name: str, variables: Mapping[str, object]) -> str:
        """Render the override of that name, or else the built-in template. Nothing is escaped.

        Raises:
            TemplateError: The template fails with these variables.
        """
        source = self._overrides.get(name)
        if source is None:
            source = _load_built_in()[name]
        return render_source(name, source, variables)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Wording) and self._overrides == other._overrides

    def __hash__(self) -> int:
        return hash(frozenset(self._overrides.items()))

    def __repr__(self) -> str:
        return f"<Wording overriding {', '.join(self._overrides) or 'nothing'}>"


BUILT_IN_WORDING = Wording()


def get_overrides(wording: Wording) -> dict[str, str]:
    """Return the source of each of a wording's overrides, by name. Do not change the result."""
    return wording._overrides


def measure_overrides(wording: Wording) -> int:
    """Return the total length of a wording's overrides, in characters."""
    return sum(map(len, wording._overrides.values()))


def list_template_variables(name: str) -> list[str]:
    """Return the variables of a built-in template, which are those that an override may use."""
    return sorted(_find_variables(_load_built_in()[name]))


def render_source(name: str, source: str, variables: Mapping[str, object]) -> str:
    """Render jinja2 source, or raise a `TemplateError` that calls the template `name`."""
    template = _compile(name, source)
    try:
        text = template.render(variables)
    except Exception as error:  # a template's expressions can raise anything
        raise TemplateError(f"template {name}: {error}; it has: {', '.join(variables)}") from error
    # jinja2 drops a template's final newline, but not when the last line of text is in a block.
    ends_in_block = source.rstrip().endswith("%}")
    if ends_in_block:
        return text.removesuffix("\n")
    return text


def check_source(name: str, source: object, allowed: Collection[str] | None) -> None:
    """Refuse a template that does not compile, or that uses an unknown variable.

    Args:
        allowed: The variables that it may use, or None if they are not known.
    """
    if not isinstance(source, str):
        raise invalid(f"template {name}", source, "a string")
    if "\0" in source:
        raise TemplateError(f"template {name} holds NUL bytes, as UTF-16 does; save it as UTF-8")
    _compile(name, source)
    if allowed is None:
        return
    unknown = _find_variables(source).difference(allowed)
    if unknown:
        raise TemplateError(
            f"template {name}: unknown variable {min(unknown)!r}; "
            f"allowed: {', '.join(allowed) or 'none'}"
        )


def _check_override(name: str, source: object) -> None:
    names = Wording.names()
    if name not in names:
        raise TemplateError(f"there is no template {name!r}; allowed: {', '.join(names)}")
    check_source(name, source, list_template_variables(name))


def _read_override(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig").rstrip()
    except UnicodeDecodeError as error:
        raise TemplateError(f"{file} is not UTF-8 text: {error}") from None


@lru_cache(maxsize=512)
def _compile(name: str, source: str) -> jinja2.Template:
    import jinja2

    try:
        template = _make_environment().from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(f"template {name}, line {error.lineno}: {error.message}") from None
    # Each render copies the globals. As a ChainMap, they would take most of a short render's time.
    template.globals = dict(template.globals)
    return template


def _find_variables(source: str) -> set[str]:
    from jinja2.meta import find_undeclared_variables

    return find_undeclared_variables(_make_environment().parse(source))


@cache
def _make_environment() -> jinja2.Environment:
    """Return the one environment in which every template is compiled.

    Its sandbox keeps a template from reaching the rest of the process through Python's internals.
    """
    import jinja2
    from jinja2.sandbox import SandboxedEnvironment

    environment = SandboxedEnvironment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["xml"] = escape_field
    return environment


@cache
def _load_built_in() -> Mapping[str, str]:
    """Return the source of each built-in template, by name."""
    from importlib.resources import files

    sources = {}
    for file in sorted(files("turncontext.templates").iterdir(), key=lambda file: file.name):
        if file.name.endswith(_SUFFIX):
            sources[file.name.removesuffix(_SUFFIX)] = file.read_text(encoding="utf-8")
    return sources
