"""Why a file cannot be read. A damaged line is not an error: it is a finding."""

from turncontext.fragments.errors import TurnContextError


class UnreadableRollout(TurnContextError, ValueError):
    """The file is past a limit, or a parent that it needs is missing or unusable.

    `problem` holds no path and nothing from the file, so a redacted report can show it.
    """

    def __init__(self, path: str, problem: str, detail: str = "") -> None:
        super().__init__(path, problem, detail)
        self.path, self.problem, self.detail = path, problem, detail

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}" + (f" ({self.detail})" if self.detail else "")


class NotARollout(UnreadableRollout):
    """The file is neither a Codex rollout nor a turncontext log."""
