"""The library's errors. Each message names what is wrong and what would be accepted."""


class TurnContextError(Exception):
    """The base of every error that turncontext raises on purpose."""


class InvalidValue(TurnContextError, ValueError):
    """A setting, an item or a stored value cannot be used."""


class InvalidSource(InvalidValue):
    """The source of an `InternalContext` is not a lower-case identifier.

    Attributes:
        source: The value that was refused.
    """

    def __init__(self, source: object) -> None:
        super().__init__(source)
        self.source = source

    def __str__(self) -> str:
        return f"InternalContext.source: got {self.source!r}; it must match [a-z][a-z0-9_]*"


class SectionTooLarge(InvalidValue):
    """A section is longer than `TurnContext.max_section_bytes`, or a file than its limit."""


class TemplateError(InvalidValue):
    """A template cannot be loaded or rendered."""


class Unfit(Exception):
    """An amendment cannot express a change, or does not fit the text that it is applied to.

    It never reaches a user: the library catches it and states the section whole.
    """
