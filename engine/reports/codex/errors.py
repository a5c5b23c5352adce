"""Why a file cannot be read. A damaged line is not an error: it is a finding."""

from turncontext.fragments.errors import TurnContextError


class UnreadableRollout(TurnContextError, ValueError):
    """The file is past a limit, or a parent that it needs is missing or unusable.

    Attributes:
        path: The file.
        problem: What is wrong. It quotes no path and no content, so a redacted report can show it.
        detail: More about the problem, which may quote both. It may be empty.
    """

    def __init__(self, path: str, problem: str, detail: str = "") -> None:
        super().__init__(path, problem, detail)
        self.path = path
        self.problem = problem
        self.detail = detail

    def __str__(self) -> str:
        if self.detail:
            return f"{self.path}: {self.problem} ({self.detail})"
        return f"{self.path}: {self.problem}"


class NotARollout(UnreadableRollout):
    """The file is neither a Codex rollout nor a turncontext log."""


def nested_too_deeply(path: str) -> UnreadableRollout:
    """Return the error to raise when decoding a line ends in a `RecursionError`."""
    return UnreadableRollout(path, "a line is nested too deeply, past Python's recursion limit")


def parent_too_short(child: str, parent: str) -> UnreadableRollout:
    """Return the error to raise when a fork continues more bytes than its parent has."""
    return UnreadableRollout(child, "its parent is shorter than the part that it continues", parent)
