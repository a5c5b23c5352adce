"""Errors. Each message names what is wrong and what would be accepted."""


class TurnContextError(Exception):
    """The base of every error that turncontext raises on purpose."""


class InvalidValue(TurnContextError, ValueError):
    """A setting, an item or a stored value cannot be used."""


class InvalidSource(InvalidValue):
    """An `InternalContext` source is not a lower-case identifier. `source` is the bad value."""

    def __init__(self, source: object) -> None:
        super().__init__(source)
        self.source = source

    def __str__(self) -> str:
        return f"InternalContext.source: got {self.source!r}; it must match [a-z][a-z0-9_]*"


class SectionTooLarge(InvalidValue):
    """A section is past `TurnContext.max_section_bytes`."""


class TemplateError(InvalidValue):
    """A template cannot be loaded or rendered."""


class Unfit(Exception):
    """A change and a text do not go together, so the section has to be stated whole."""
