"""Hidden context from the harness itself, and the goal steering that travels in it."""

import re
from typing import Annotated

from turncontext.fragments import checks
from turncontext.fragments.base import Fragment
from turncontext.fragments.checks import Checked, Count, Flag, Name, Text, checked_by
from turncontext.fragments.errors import InvalidSource
from turncontext.fragments.markers import WITHDRAWN, Markers, escape_text
from turncontext.fragments.wording import BUILT_IN_WORDING, Wording

_SOURCE = "[a-z][a-z0-9_]*"


def _source(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(_SOURCE, value):
        raise InvalidSource(value)
    return checks.text(value)


class InternalContext(Fragment, frozen=True):
    """Text for the model that a UI hides, labelled with the feature that it comes from.

    A `Session` carries the latest `durable` one of each source through every compaction.
    """

    role = "user"
    markers = Markers("<codex_internal_context", "</codex_internal_context>")
    template_name = "internal_context"

    source: Annotated[str, checked_by(_source)]
    text: Text
    durable: Flag = False

    def frame(self) -> tuple[str, str]:
        start, end = self.markers
        return f'{start} source="{self.source}">\n', f"\n{end}"

    @classmethod
    def matches(cls, text: str) -> bool:
        start, end = cls.markers
        text = text.strip()
        return text.endswith(end) and re.match(f'{start} source="{_SOURCE}">', text) is not None


class Ending(InternalContext, frozen=True):
    """Says that a source's internal context no longer applies. A `Session` stops carrying it."""

    def frame(self) -> tuple[str, str]:
        head, tail = super().frame()
        return f"{head}{WITHDRAWN}\n", tail

    @classmethod
    def of(cls, source: str, wording: Wording = BUILT_IN_WORDING) -> "Ending":
        """The one that `Session.release` sends."""
        return cls(source, wording.render("context_ended", {"source": source}))


def read_source(text: str) -> tuple[str, bool] | None:
    """The source of a rendered `InternalContext`, and whether it is that source's ending."""
    found = re.match(f'{InternalContext.markers[0]} source="({_SOURCE})">(\n{WITHDRAWN})?', text)
    return (found[1], bool(found[2])) if found else None


def end_inherited_context(source: str, wording: Wording) -> Ending:
    """Tells a sub-agent that a context in its history was its parent's."""
    return Ending(source, wording.render("context_not_inherited", {"source": source}))


class Goal(Checked, frozen=True):
    """An objective that the agent pursues across turns. Each prompt is a durable context."""

    objective: Name
    tokens_used: Count = 0
    token_budget: Annotated[int | None, checked_by(checks.optional(checks.count))] = None
    time_used_seconds: Count = 0

    @property
    def remaining_tokens(self) -> int | None:
        return None if self.token_budget is None else max(0, self.token_budget - self.tokens_used)

    def continuation(self, wording: Wording = BUILT_IN_WORDING) -> InternalContext:
        """Starts a turn that no user asked for, to carry the goal further."""
        return self._prompt("goal_continuation", wording)

    def budget_limit(self, wording: Wording = BUILT_IN_WORDING) -> InternalContext:
        """Asks the model to wrap up, once the budget is used."""
        return self._prompt("goal_budget_limit", wording)

    def objective_updated(self, wording: Wording = BUILT_IN_WORDING) -> InternalContext:
        """Redirects a running turn after the goal was set or edited."""
        return self._prompt("goal_objective_updated", wording)

    def completed(self, wording: Wording = BUILT_IN_WORDING) -> Ending:
        """Ends the goal as achieved."""
        return self._ending("completed", wording)

    def cancelled(self, wording: Wording = BUILT_IN_WORDING) -> Ending:
        """Ends the goal as given up."""
        return self._ending("cancelled", wording)

    def _ending(self, outcome: str, wording: Wording) -> Ending:
        variables = {"outcome": outcome, "objective": escape_text(self.objective)}
        return Ending("goal", wording.render("goal_ended", variables))

    def _prompt(self, template: str, wording: Wording) -> InternalContext:
        unlimited = self.token_budget is None
        variables = {
            "objective": escape_text(self.objective),
            "tokens_used": self.tokens_used,
            "token_budget": "none" if unlimited else self.token_budget,
            "remaining_tokens": "unbounded" if unlimited else self.remaining_tokens,
            "time_used_seconds": self.time_used_seconds,
        }
        return InternalContext("goal", wording.render(template, variables), durable=True)
