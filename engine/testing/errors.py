"""The kit's exceptions, and the helpers that quote text in their messages."""

from itertools import takewhile
from unittest import SkipTest

from turncontext.fragments.errors import TurnContextError

LINE_WIDTH = 160


class BrokenPromise(TurnContextError, AssertionError):
    """A request is wrong, or the harness did not play its part.

    Attributes:
        promise: "P1" to "P5", "pairs", "history", "expectation" or "harness".
        problem: What is wrong, in words.
        section: The section that is at fault, if there is one.
        index: The position in the request of the item that is at fault, if there is one.
    """

    def __init__(
        self, promise: str, problem: str, section: str | None = None, index: int | None = None
    ) -> None:
        super().__init__(promise, problem, section, index)  # pickle rebuilds it from these
        self.promise = promise
        self.problem = problem
        self.section = section
        self.index = index

    def __str__(self) -> str:
        return f"{self.promise}: {self.problem}"


class Unsupported(TurnContextError, SkipTest):
    """The harness lacks an operation. pytest and unittest report it as a skip."""


class ModelError(TurnContextError):
    """The scripted model failed this request. The harness may retry, or let the turn fail."""


class Crash(TurnContextError):
    """Stands for the death of the process. Let it end the turn; `resume` is called next."""


def make_printable(text: str, width: int = LINE_WIDTH) -> str:
    """Return the start of `text` as one line that cannot control a terminal."""
    shown = "".join(map(_escape_character, text[:width]))
    if len(text) > width:
        return shown + "..."
    return shown


def format_detail(label: str, text: str) -> str:
    """Return an indented line of a failure's message, such as `  told:   some text`."""
    return f"  {label + ':':7} {make_printable(text)}"


def format_difference(labels: tuple[str, str], first: str, second: str) -> list[str]:
    """Return a line for each text, which starts shortly before their first difference."""
    equal_pairs = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    common_length = sum(1 for _ in equal_pairs)
    start = max(0, common_length - LINE_WIDTH // 2)
    if start:
        first = "..." + first[start:]
        second = "..." + second[start:]
    return [format_detail(labels[0], first), format_detail(labels[1], second)]


def _escape_character(character: str) -> str:
    if character.isprintable():
        return character
    return repr(character)[1:-1]
